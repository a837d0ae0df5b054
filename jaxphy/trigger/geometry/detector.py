"""The tank and its photosensors."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from jaxphy._core import checks
from jaxphy._core.struct import Struct, static
from jaxphy.trigger.times import split_time

MAX_LENGTH = 1e6  # cm
MAX_TIME_OFFSET = 1e6  # ns
MAX_DARK_RATE = 1e8  # Hz


class Detector(Struct):
    """A cylindrical tank of PMTs, centred on the origin, with its axis along z.

    All but `height` and `radius` may be traced.

    Args:
        positions: `[pmt, 3]`, in cm. PMTs are numbered from 0 in this order.
        height: Of the tank, in cm. None is just enough for the PMTs.
        radius: Likewise.
        dark_rate: The noise of one PMT, in Hz. It sets the noise allowance of the thresholds.
        live: `[pmt]`, False for a dead or hot PMT, whose hits are ignored. See also `without`.
        time_offsets: `[pmt]`, in ns, to be taken off each PMT's times.
    """

    positions: Float[Array, "pmt 3"]
    height: float = static()
    radius: float = static()
    dark_rate: Float[Array, ""]
    live: Bool[Array, " pmt"]
    # Whole ns and fractions: as one float32, 2.7 ns would not cancel the 0.7 of a hit at 12.7.
    _offsets: tuple[Float[Array, " pmt"], ...]

    def __init__(
        self,
        positions: ArrayLike,
        height: float | None = None,
        radius: float | None = None,
        *,
        dark_rate: ArrayLike,
        live: ArrayLike = True,
        time_offsets: ArrayLike = 0.0,
    ) -> None:
        if checks.is_traced(positions) and height is not None and radius is not None:
            points = _check_shape("positions", checks.array("positions", positions, "iuf"))
        else:
            points = check_points("positions", positions)
            height = 2 * abs(points[:, 2]).max() if height is None else height
            radius = np.hypot(*points[:, :2].T).max() if radius is None else radius
        offsets = _per_pmt("time_offsets", time_offsets, "iuf", len(points))
        checks.reals_in("time_offsets", offsets, -MAX_TIME_OFFSET, MAX_TIME_OFFSET)
        is_traced = checks.is_traced(offsets)
        offsets = offsets.astype(np.float32) if is_traced else np.asarray(offsets, float)
        rate = checks.reals_in("dark_rate", dark_rate, 0, MAX_DARK_RATE)
        if rate.ndim:
            raise ValueError(
                f"dark_rate must be one number, the PMTs' mean, got shape {rate.shape}"
            )
        self._set(
            positions=checks.leaf(points, np.float32),
            height=checks.static_real("height", height, 0, MAX_LENGTH),
            radius=checks.static_real("radius", radius, 0, MAX_LENGTH),
            dark_rate=checks.leaf(rate, np.float32),
            live=checks.leaf(_per_pmt("live", live, "b", len(points)), bool),
            _offsets=tuple(checks.leaf(x, np.float32, (len(points),)) for x in split_time(offsets)),
        )

    @property
    def num_pmts(self) -> int:
        return self.positions.shape[-2]

    @property
    def time_offsets(self) -> Any:
        """`[pmt]`, in ns; float64 on the host unless they are traced."""
        whole, fraction = self._offsets
        if checks.is_traced(whole):
            return whole + fraction
        return np.asarray(whole, np.float64) + np.asarray(fraction)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some of the constructor's arguments changed."""
        given = vars(self) | {"time_offsets": self.time_offsets} | changes
        del given["_offsets"]
        return type(self)(**given)

    def without(self, pmts: ArrayLike) -> "Detector":
        """Return a copy in which the PMTs with these numbers are masked too."""
        if not np.size(pmts):
            return self
        pmts = checks.integers("pmts", pmts, 0, self.num_pmts - 1)
        xp = jnp if checks.is_traced(pmts, self.live) else np
        masked = xp.isin(np.arange(self.num_pmts, dtype=np.int32), pmts)
        return self.replace(live=xp.asarray(self.live) & ~masked)

    def expected_noise(self, duration: Any) -> Any:
        """The mean number of dark hits on the live PMTs in `duration` ns."""
        if checks.is_traced(self.dark_rate, self.live):
            return self.dark_rate * self.live.sum(dtype=jnp.float32) * (duration / 1e9)
        return float(self.dark_rate) * np.count_nonzero(np.asarray(self.live)) * duration / 1e9


def check_detector(detector: Any) -> None:
    checks.instance("detector", detector, Detector, "make one, or pass search.detector")


def check_points(name: str, value: Any) -> np.ndarray:
    """Return float64 `[n, 3]` on the host."""
    points = _check_shape(name, checks.host_array(name, value, "iuf").astype(np.float64))
    if (wrong := points[~(abs(points) <= MAX_LENGTH)]).size:
        raise ValueError(f"{name} must be within ±{MAX_LENGTH:g} cm, got {wrong[0]}")
    return points


def _check_shape(name: str, points: Any) -> Any:
    if points.ndim != 2 or points.shape[1] != 3 or not len(points):
        raise ValueError(f"{name} must have shape [n, 3] with n above 0, got {points.shape}")
    return points


def _per_pmt(name: str, value: Any, kinds: str, num_pmts: int) -> Any:
    values = checks.array(name, value, kinds)
    if values.shape not in ((), (num_pmts,)):
        raise ValueError(f"{name} needs one entry for each of {num_pmts} PMTs, got {values.shape}")
    return (jnp if checks.is_traced(values) else np).broadcast_to(values, (num_pmts,))

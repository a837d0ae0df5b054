"""The tank and its photosensors."""

from typing import Any

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from jaxphy._core import checks
from jaxphy._core.struct import Struct, static

MAX_LENGTH = 1e6  # cm
MAX_TIME_OFFSET = 1e6  # ns
MAX_DARK_RATE = 1e8  # Hz


class Detector(Struct):
    """A cylindrical tank of PMTs, centred on the origin, with its axis along z.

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
    time_offsets: Float[Array, " pmt"]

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
        points = check_points("positions", positions)
        height = 2 * abs(points[:, 2]).max() if height is None else height
        radius = np.hypot(*points[:, :2].T).max() if radius is None else radius
        offsets = _per_pmt("time_offsets", time_offsets, "iuf", len(points))
        if (wrong := offsets[~(abs(offsets) <= MAX_TIME_OFFSET)]).size:
            raise ValueError(f"time_offsets must be within ±{MAX_TIME_OFFSET:g} ns, got {wrong[0]}")
        rate = checks.static_real("dark_rate", dark_rate, 0, MAX_DARK_RATE)
        self._set(
            positions=checks.leaf(points, np.float32),
            height=checks.static_real("height", height, 0, MAX_LENGTH),
            radius=checks.static_real("radius", radius, 0, MAX_LENGTH),
            dark_rate=checks.leaf(rate, np.float32, ()),
            live=checks.leaf(_per_pmt("live", live, "b", len(points)), bool),
            time_offsets=checks.leaf(offsets, np.float32),
        )

    @property
    def num_pmts(self) -> int:
        return self.positions.shape[-2]

    def without(self, pmts: ArrayLike) -> "Detector":
        """Return a copy in which the PMTs with these numbers are masked too."""
        live = np.array(self.live)
        if np.size(pmts):
            live[checks.integers("pmts", pmts, 0, self.num_pmts - 1)] = False
        return self.replace(live=live)

    def expected_noise(self, duration: Any) -> Any:
        """The mean number of dark hits on the live PMTs in `duration` ns."""
        rate = checks.static_real("dark_rate", self.dark_rate, 0, MAX_DARK_RATE)
        return rate * np.count_nonzero(self.live) * duration / 1e9


def check_detector(detector: Any) -> None:
    checks.instance("detector", detector, Detector, "make one, or pass search.detector")


def check_points(name: str, value: Any) -> np.ndarray:
    """Return float64 `[n, 3]` on the host."""
    points = checks.host_array(name, value, "iuf").astype(np.float64)
    if points.ndim != 2 or points.shape[1] != 3 or not len(points):
        raise ValueError(f"{name} must have shape [n, 3] with n above 0, got {points.shape}")
    if (wrong := points[~(abs(points) <= MAX_LENGTH)]).size:
        raise ValueError(f"{name} must be within ±{MAX_LENGTH:g} cm, got {wrong[0]}")
    return points


def _per_pmt(name: str, value: Any, kinds: str, num_pmts: int) -> np.ndarray:
    values = checks.host_array(name, value, kinds)
    if values.shape not in ((), (num_pmts,)):
        raise ValueError(f"{name} needs one entry for each of {num_pmts} PMTs, got {values.shape}")
    return np.broadcast_to(values, num_pmts)

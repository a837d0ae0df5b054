"""Antenna arrays of TR 38.901 §7.3: where the elements are, and what each makes of a ray."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core import checks
from jaxphy._core.phasors import direction, phasor, turns_of
from jaxphy._core.struct import Struct, static
from jaxphy.nr.channels import ranges
from jaxphy.nr.channels.protocol import MAX_ANTENNAS

_SLANTS_DEG = {"V": (0,), "VH": (0, 90), "cross": (-45, 45)}
_PATTERNS = ("omni", "38.901")
_RANGES = dict.fromkeys(("spacing", "vertical_spacing"), (0, 100, " wavelengths"))
_PEAK_DB, _DEPTH_DB, _BEAM_WIDTH_DEG = 8, 30, 65  # Table 7.3-1

Vector = tuple[Array, Array, Array]  # x, y and z


class PanelArray(Struct):
    """A rectangle of elements in the y-z plane, facing +x.

    The element in row i (from the top) and column j (along +y), with polarisation p, has the
    index `i + rows * j + rows * columns * p`.

    Attributes:
        rows, columns: Static.
        polarisation: "V" for one vertical element in each place, "VH" for a vertical and a
            horizontal one, or "cross" for −45° and +45°. Static.
        pattern: "omni", or "38.901" for a sector element of 8 dBi and 65°. Static.
        spacing: Between columns, in wavelengths. An array makes a batch.
        vertical_spacing: Between rows. None is the same as `spacing`.

    >>> PanelArray(1, 2, "cross").slants_deg.tolist()
    [-45.0, -45.0, 45.0, 45.0]
    """

    rows: int = static()
    columns: int = static()
    polarisation: str = static()
    pattern: str = static()
    spacing: Float32[Array, "..."]
    vertical_spacing: Float32[Array, "..."] | None

    def __init__(
        self,
        rows: int,
        columns: int,
        polarisation: str = "V",
        pattern: str = "omni",
        spacing: Any = 0.5,
        *,
        vertical_spacing: Any = None,
    ) -> None:
        checks.choice("polarisation", polarisation, _SLANTS_DEG)
        checks.choice("pattern", pattern, _PATTERNS)
        if isinstance(spacing, list | tuple):
            raise ValueError(
                f"spacing must be a number, or an array for a batch, got {spacing!r}; rows take "
                "their own as vertical_spacing"
            )
        vertical = {} if vertical_spacing is None else {"vertical_spacing": vertical_spacing}
        self._set(
            rows=checks.static_int("rows", rows, 1, MAX_ANTENNAS),
            columns=checks.static_int("columns", columns, 1, MAX_ANTENNAS),
            polarisation=polarisation,
            pattern=pattern,
            **{"vertical_spacing": None}
            | ranges.scalar_leaves(_RANGES, spacing=spacing, **vertical),
        )
        checks.static_int("rows × columns × polarisations", self.num_elements, 1, MAX_ANTENNAS)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.spacing.shape

    @property
    def num_elements(self) -> int:
        return self.rows * self.columns * len(_SLANTS_DEG[self.polarisation])

    @property
    def positions(self) -> Float32[Array, "... element 3"]:
        """x, y and z from the array's centre, in wavelengths."""
        return jnp.concatenate([_places(self)] * len(_SLANTS_DEG[self.polarisation]), axis=-2)

    @property
    def slants_deg(self) -> Float32[np.ndarray, " element"]:
        """From the vertical."""
        slants = np.array(_SLANTS_DEG[self.polarisation], np.float32)
        return np.repeat(slants, self.rows * self.columns)


def is_valid(array: PanelArray) -> Bool[Array, ""]:
    return ranges.is_in_range(array, _RANGES)


def rotation(orientation_deg: Float32[Array, "3"]) -> Float32[Array, "3 3"]:
    """Rz(bearing)·Ry(downtilt)·Rx(roll). Its columns are the array's own axes."""
    angles = jnp.deg2rad(orientation_deg)
    (ca, cb, cc), (sa, sb, sc) = jnp.cos(angles), jnp.sin(angles)
    return jnp.array(
        [
            [ca * cb, ca * sb * sc - sa * cc, ca * sb * cc + sa * sc],
            [sa * cb, sa * sb * sc + ca * cc, sa * sb * cc - ca * sc],
            [-sb, cb * sc, cb * cc],
        ]
    )


def unit_vectors(azimuth: Any, zenith: Any) -> tuple[Vector, Vector, Vector]:
    """r̂, θ̂ and φ̂, from angles in radians. NumPy's angles stay on the host."""
    xp: Any = np if isinstance(azimuth, np.ndarray) else jnp
    ca, sa, cz, sz = xp.cos(azimuth), xp.sin(azimuth), xp.cos(zenith), xp.sin(zenith)
    return (sz * ca, sz * sa, cz), (cz * ca, cz * sa, -sz), (-sa, ca, xp.zeros_like(ca))


def along(axis: Float32[Array, "3"], vector: Vector) -> Array:
    return axis[0] * vector[0] + axis[1] * vector[1] + axis[2] * vector[2]


@jax.numpy_rank_promotion("allow")
def steering(array: PanelArray, axes: Array, ray: Vector) -> Complex64[Array, "place ..."]:
    """exp(2πj·r̂·d/λ), once for each place: its polarisations share it."""
    places = _places(array).reshape(-1, 3, *(1,) * ray[0].ndim)
    return phasor(places[:, 1] * along(axes[:, 1], ray) + places[:, 2] * along(axes[:, 2], ray))


def fields(
    array: PanelArray, axes: Array, ray: Vector, theta: Vector, phi: Vector
) -> Float32[Array, "polarisation 2 ..."]:
    """F_θ and F_φ of each polarisation, for an array that `rotation` has given these axes."""
    down = _down(axes, theta, phi)
    vertical = direction(down) * jnp.sqrt(_gain(array, axes, ray, down)).astype(jnp.complex64)
    slants = np.exp(1j * np.deg2rad(_SLANTS_DEG[array.polarisation])).astype(np.complex64)
    slanted = jnp.stack([slant * vertical for slant in slants])
    return jnp.stack([slanted.real, slanted.imag], axis=1)


def field_moments(
    array: PanelArray, axes: Array, ray: Vector, theta: Vector, phi: Vector
) -> Float32[Array, "2 2 ..."]:
    """The mean of F·Fᵀ over the elements, and over the last two axes of the directions."""
    down = _down(axes, theta, phi)
    gain = _gain(array, axes, ray, down)
    power = gain.mean(axis=(-2, -1))
    # Two slants at a right angle favour neither θ̂ nor φ̂.
    lean = jnp.zeros(power.shape, jnp.complex64)
    if array.polarisation == "V":
        lean = (direction(down) ** 2 * gain.astype(jnp.complex64)).mean(axis=(-2, -1))
    return jnp.array([[power + lean.real, lean.imag], [lean.imag, power - lean.real]]) / 2


def _down(axes: Array, theta: Vector, phi: Vector) -> Complex64[Array, "..."]:
    """The array's -z seen across a ray, as θ + jφ. A vertical element's field points that way."""
    return -lax.complex(along(axes[:, 2], theta), along(axes[:, 2], phi))


def _gain(array: PanelArray, axes: Array, ray: Vector, down: Array) -> Float32[Array, "..."]:
    if array.pattern == "omni":
        return jnp.ones(down.shape, jnp.float32)
    x, y, z = (along(axis, ray) for axis in axes.T)
    off_axis = turns_of(lax.complex(x, y)) ** 2 + turns_of(lax.complex(abs(down), z)) ** 2
    loss_db = jnp.minimum(12 * (360 / _BEAM_WIDTH_DEG) ** 2 * off_axis, _DEPTH_DB)
    return jnp.exp(math.log(10) / 10 * (_PEAK_DB - loss_db))


@jax.numpy_rank_promotion("allow")
def _places(array: PanelArray) -> Float32[Array, "... place 3"]:
    column, row = np.indices((array.columns, array.rows), np.float32).reshape(2, -1)
    vertical = array.spacing if array.vertical_spacing is None else array.vertical_spacing
    y = array.spacing[..., None] * (column - (array.columns - 1) / 2)
    z = vertical[..., None] * ((array.rows - 1) / 2 - row)
    return jnp.stack([jnp.zeros_like(y), y, z], axis=-1)

"""How much of the noise the antennas share.

A mean over the antennas smooths only the noise that differs between them. An interferer from one
direction, or a single live antenna, leaves peaks in the spectrum that would pass for echoes.
"""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import squared_magnitude
from jaxphy.nr.srs.homes import ramp
from jaxphy.nr.srs.windows import Band, row_starts

# Of the circle of delays. On either comb it leads from a cyclic shift to between two others.
_APART = 11 / 24
_BEYOND_CHANCE = 2.0, 4.0  # in standard deviations
_FADES = 1.5  # In a cell where the interferer fades, the likeness reads low. Fitted.
_SILENCE = 1e-8


def likeness(
    band: Band,
    cells: Complex64[Array, "port antenna hop segment cell"],
    spectra: Float32[Array, "port hop segment cell"],
) -> Float32[Array, " port"]:
    """The squared cosine between the antennas' values at two delays, on average.

    If either holds only independent noise, it is one over the antennas, whatever the other holds.
    `spectra` is the cells' mean power over the antennas.
    """
    step, cell = band.num_cells // band.segment, np.arange(band.segment, dtype=np.int32)
    pair = step * cell, step * ((cell - round(_APART * band.segment)) % band.segment)
    (one, other), (first, second) = (
        [x.take(jnp.asarray(row_starts(x))[..., None] + index, mode="clip") for index in pair]
        for x in (cells, spectra + _SILENCE / cells.shape[1])
    )
    cosines = squared_magnitude(jnp.mean(one * other.conj(), axis=1)) / first / second
    return cosines.mean(axis=(1, 2, 3))


def independent_part(shared: Array, num_antennas: Array | int) -> Array:
    """Of the antennas: so many would smooth the noise as much, if they shared none of it."""
    return 1 / (1 + (num_antennas - 1) * shared**2)


def shared_part(alike: Float32[Array, " ue"], num_antennas: int, num_pilots: float) -> Array:
    """From 0 to 1: the part of the noise that is one wave, given the `likeness` on those pilots."""
    if num_antennas == 1:
        return jnp.zeros_like(alike)
    excess = jnp.maximum(num_antennas * alike - 1, 0) / (num_antennas - 1)
    # The taper leaves half as many independent cells as pilots.
    deviation = math.sqrt(2 / (num_pilots * (num_antennas**2 - 1)))
    credible = ramp(excess / deviation, *_BEYOND_CHANCE) * excess
    return jnp.sqrt(jnp.clip(_FADES * credible, 1e-12, 1))

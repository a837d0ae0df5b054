"""What the pilots show at each delay.

Delays lie on a grid from −1/2 to 3/2 periods. A period is 1 / pair_spacing: delays that far apart
look the same to a pair of pilots, so a frequency cover code cannot tell them apart.
"""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.fourier import fft
from jaxphy._core.phasors import squared_magnitude
from jaxphy.nr.adaptive.observation import Observation

FEWEST_CELLS = 256  # in a period
_OVERSAMPLING = 2.4


def grid(cells_per_period: int) -> Float32[np.ndarray, " cell"]:
    return np.arange(2 * cells_per_period, dtype=np.float32) / cells_per_period - np.float32(0.5)


def periodogram(
    observation: Observation, mean_mode: Complex64[Array, "ue layer antenna block pilot"]
) -> Float32[Array, "ue cell"]:
    """White noise gives its variance."""
    comb, num_pilots = observation.comb, observation.num_pilots
    taper = jnp.cos(2 * math.pi * observation.subcarriers / (comb.pair_spacing * num_pilots)) ** 2
    # Every other pair changes its sign, which starts the transform at −1/2 periods.
    signs = np.resize(np.float32([1, 1, -1, -1]), mean_mode.shape[-1])
    tapered = mean_mode * (signs * taper / jnp.sqrt(3 / 8 * num_pilots))
    first, second = jnp.unstack(_transform_pairs(tapered), axis=-2)

    energy = (squared_magnitude(first) + squared_magnitude(second)).sum((1, 2, 3))
    product = (first * second.conj()).sum((1, 2, 3))
    turn = np.exp(2j * math.pi * comb.pilot_gap / comb.pair_spacing * grid(energy.shape[-1]))
    energy = jnp.tile(energy, 2) + 2 * (jnp.tile(product, 2) * turn.astype(np.complex64)).real
    return jnp.maximum(observation.seats.pooled(energy), 0) / observation.num_snapshots[:, None]


def _num_cells(num_pairs: int) -> int:
    return max(2 ** math.ceil(math.log2(_OVERSAMPLING * num_pairs)), FEWEST_CELLS)


def _transform_pairs(pilots: Complex64[Array, "... pilot"]) -> Complex64[Array, "... 2 cell"]:
    """The conjugate of Σ pilots[2n + half]·exp(2πj·n·cell/size), which needs no scaling pass."""
    halves = pilots.conj().reshape(*pilots.shape[:-1], -1, 2).mT
    return fft(halves, _num_cells(halves.shape[-1]))

"""What the pilots show at each delay.

Delays lie on a grid from −1/2 to 3/2 periods. A period is 1 / pair_spacing: delays that far apart
look the same to a pair of pilots, so a frequency cover code cannot tell them apart.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax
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
    # Without the barrier, XLA would find the taper again for each antenna and layer.
    tapered = mean_mode * lax.optimization_barrier(signs * taper / jnp.sqrt(3 / 8 * num_pilots))
    # One transform of all pilots holds the sum and the difference of those of each pair's halves.
    size = _num_cells(mean_mode.shape[-1] // 2)
    sums, differences = jnp.split(fft(tapered.conj(), 2 * size), 2, axis=-1)
    of_sums, of_differences, crossed = (
        x.sum((1, 2, 3))
        for x in (*map(squared_magnitude, (sums, differences)), (sums * differences.conj()).imag)
    )
    energy = (of_sums + of_differences) / 2
    product = lax.complex((of_sums - of_differences) / 4, crossed / 2)
    # The transform took the halves to be half a pair apart.
    assumed = np.tile(np.arange(size), 2) / (2 * size)
    turns = assumed - comb.pilot_gap / comb.pair_spacing * grid(size)
    turn = np.exp(2j * math.pi * turns).astype(np.complex64)
    energy = jnp.tile(energy, 2) + 2 * (jnp.tile(product, 2) * turn).real
    return jnp.maximum(observation.seats.pooled(energy), 0) / observation.num_snapshots[:, None]


def _num_cells(num_pairs: int) -> int:
    return max(2 ** math.ceil(math.log2(_OVERSAMPLING * num_pairs)), FEWEST_CELLS)

"""Where a UE's taps go: close together wherever the slot shows power, and sparse elsewhere."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float32

from jaxphy._core.phasors import squared_magnitude
from jaxphy.nr.adaptive.first_guess import CELLS_PER_PERIOD, GRID, LEAST_NOISE, FirstGuess
from jaxphy.nr.adaptive.observation import AtPilots, Observation
from jaxphy.nr.adaptive.waves import Waves
from jaxphy.nr.grid.dmrs import comb_of
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB

_MAX_TAPS = 128
_LEAD = 0.12  # periods that are searched before the first path
_SPAN_ALONE = 1.4  # periods that are searched if no port has the other frequency code
_EVEN_SHARE = 0.15  # of the taps
_GUESS_SHARE = 0.1
_FLOOR = 0.02  # the SNR of power spread over all delays, so that a missed path can grow
_QUIET_CELLS = 32


def place_taps(
    observation: Observation, despread: AtPilots, guess: FirstGuess
) -> tuple[Array, Array]:
    """Return the delay and the first power of each tap, both `[ue, tap]`."""
    num_taps = min(32 + 8 * observation.num_prb, _MAX_TAPS)
    num_pilots = len(observation.subcarriers)
    searched = _searched(observation, guess)
    cells_per_resolution = CELLS_PER_PERIOD / (num_pilots / 2)
    guessed_snr = guess.profile * cells_per_resolution * num_pilots / guess.noise_var
    noise_peaks = 1 + 3 / np.sqrt(observation.num_snapshots)[:, None]
    spectrum = _periodogram(observation, despread)
    # The guess takes weak paths for noise; the emptiest stretch of delays does not.
    quietest = spectrum.reshape(len(spectrum), -1, _QUIET_CELLS).mean(-1).min(-1, keepdims=True)
    noise_var = jnp.minimum(guess.noise_var, quietest + LEAST_NOISE)
    seen_snr = jnp.maximum(spectrum / noise_var - noise_peaks, 0)

    def normalised(weights: Array) -> Array:
        weights = searched * (weights + 1e-4) + 1e-8
        return weights / weights.sum(-1, keepdims=True)

    even = normalised(jnp.ones_like(searched))
    density = (
        _EVEN_SHARE * even
        + _GUESS_SHARE * normalised(jnp.log1p(guessed_snr))
        + (1 - _EVEN_SHARE - _GUESS_SHARE) * normalised(jnp.log1p(seen_snr))
    )
    floor = _FLOOR * guess.noise_var / num_pilots
    profile = searched * guess.profile + floor * even
    # On a GPU, XLA would fuse the sums above and below into a kernel that takes 8 s to compile.
    before, density, profile = lax.optimization_barrier(
        (jnp.cumsum(density, axis=-1) - density, density, profile)
    )

    def cells_below(quantiles: np.ndarray) -> Float32[Array, "ue quantile cell"]:
        """How much of each cell lies below each quantile of the density."""
        return jnp.clip((quantiles[:, None] - before[:, None]) / density[:, None], 0, 1)

    edges = np.linspace(0, 1, num_taps + 1, dtype=np.float32)
    middles = cells_below((edges[1:] + edges[:-1]) / 2).sum(-1)
    delays = (GRID[0] + (middles - 0.5) / CELLS_PER_PERIOD) / comb_of(observation.dmrs).pair_spacing
    own_cells = cells_below(edges[1:]) - cells_below(edges[:-1])
    return delays, jnp.sum(own_cells * profile[:, None], axis=-1)


def _searched(observation: Observation, guess: FirstGuess) -> Float32[Array, "ue cell"]:
    """All UEs search the same period. Otherwise one could take another's paths for its own."""
    paired = observation.seats.sharing(frequency_code=False, time_code=True).any((1, 2, 3))
    first = jnp.maximum(guess.start.min() - _LEAD, GRID[0])
    last = first + jnp.where(paired, 1, jnp.float32(_SPAN_ALONE))[:, None]
    return jnp.clip(CELLS_PER_PERIOD * jnp.minimum(GRID - first, last - GRID), 0, 1)


def _periodogram(observation: Observation, despread: AtPilots) -> Float32[Array, "ue cell"]:
    """The power at each delay, where white noise gives its variance."""
    subcarriers, dmrs = observation.subcarriers, observation.dmrs
    taper = np.cos(math.pi * subcarriers / (SUBCARRIERS_PER_PRB * observation.num_prb)) ** 2
    waves = Waves(jnp.asarray(GRID[None] / comb_of(dmrs).pair_spacing), subcarriers)
    at_positions = despread.reshape(len(despread), -1, dmrs.length, *despread.shape[2:]).sum(2)
    spectra = waves.match(at_positions[None] * (taper / np.linalg.norm(taper)))[0]
    energy = squared_magnitude(spectra).sum((1, 2, 3, 4))
    return energy / (observation.num_snapshots[:, None] * len(dmrs.symbols))

"""Where a UE's taps go: close together wherever the slot shows power, and sparse elsewhere."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float32

from jaxphy.nr.adaptive.first_guess import LEAST_NOISE, FirstGuess
from jaxphy.nr.adaptive.observation import Observation
from jaxphy.nr.adaptive.spectrum import grid
from jaxphy.nr.coding.packed import take
from jaxphy.nr.slot.parts import count

_MAX_TAPS = 128
_LEAD = 0.12  # periods that are searched before the first path
_SPAN_ALONE = 1.4  # periods that are searched if no port has the other frequency code
_EVEN_SHARE = 0.15  # of the taps
_GUESS_SHARE = 0.1
_FLOOR = 0.02  # the SNR of power spread over all delays, so that a missed path can grow
_NUM_STRETCHES = 16
_SHOWS_NOISE = 100.0  # pilots, from which the periodogram knows it better than the guess
# Between these, it takes over the first powers. With few pilots, side lobes fill every delay.
_FEW_PILOTS, _MANY_PILOTS = 48, 350
_PEAK_CELLS = 9
_RUN = 32  # cells
_AMPLE_SNR = 3000.0  # A stronger path needs no more taps.


def count_taps(observation: Observation) -> int:
    return min(32 + 8 * observation.room, _MAX_TAPS)


def place_taps(
    observation: Observation, spectrum: Float32[Array, "ue cell"], guess: FirstGuess
) -> tuple[Array, Array, Array]:
    """Return the delay and the first power of each tap, both `[ue, tap]`, and the noise."""
    num_pilots, cells_per_period = observation.num_pilots, spectrum.shape[-1] // 2
    searched = _searched(observation, guess, cells_per_period)
    cells_per_resolution = cells_per_period / (num_pilots / 2)
    finer = spectrum.shape[-1] // guess.profile.shape[-1]
    guessed = jnp.repeat(guess.profile, finer, axis=-1) / finer
    guessed_snr = guessed * cells_per_resolution * num_pilots / guess.noise_var
    stretches = spectrum.reshape(len(spectrum), _NUM_STRETCHES, -1).mean(-1)
    quietest = stretches.min(axis=-1, keepdims=True)
    quietest = jnp.maximum(quietest, observation.least_noise) + LEAST_NOISE
    # The guess takes weak paths for noise, and is far off either way if its profile does not fit.
    resolves = observation.resolves(_SHOWS_NOISE)
    noise_var = jnp.minimum(guess.noise_var, quietest) ** (1 - resolves) * quietest**resolves
    least = noise_var.min(where=observation.seats.in_use[:, None], initial=1e3)
    first_noise = guess.noise_var ** (1 - resolves) * least**resolves
    snapshots = observation.num_snapshots[:, None]
    noise_peaks = 1 + 3 / jnp.sqrt(snapshots) + 3 / snapshots
    seen_snr = jnp.maximum(spectrum / noise_var - noise_peaks, 0)
    shown = jnp.clip((num_pilots - _FEW_PILOTS) / (_MANY_PILOTS - _FEW_PILOTS), 0, 1)
    demand = jnp.log1p(seen_snr / (1 + seen_snr / _AMPLE_SNR)) * _peakiness(spectrum) ** shown

    def normalised(weights: Array) -> Array:
        weights = searched * (weights + 1e-4) + 1e-8
        return weights / lax.optimization_barrier(weights.sum(-1, keepdims=True))

    even = normalised(jnp.ones_like(searched))
    density = (
        _EVEN_SHARE * even
        + _GUESS_SHARE * normalised(jnp.log1p(guessed_snr))
        + (1 - _EVEN_SHARE - _GUESS_SHARE) * normalised(demand)
    )
    seen = seen_snr * noise_var / (num_pilots * cells_per_resolution)
    floor = _FLOOR * first_noise / num_pilots
    profile = searched * (guessed + shown * (seen - guessed)) + floor * even
    cells, powers = _deal_out(density, profile, count_taps(observation))
    delays = ((cells - 0.5) / cells_per_period - 0.5) / observation.comb.pair_spacing
    return delays, powers, first_noise


def _deal_out(
    density: Float32[Array, "ue cell"], profile: Float32[Array, "ue cell"], num_taps: int
) -> tuple[Float32[Array, "ue tap"], Float32[Array, "ue tap"]]:
    """Give each tap an equal share of the density. Return its middle, and the profile on it."""
    # On a GPU, XLA would fuse the sums before and after into a kernel that takes 8 s to compile.
    before, density, profile = (
        x.reshape(len(x), -1, _RUN)
        for x in lax.optimization_barrier(
            (jnp.cumsum(density, axis=-1) - density, density, profile)
        )
    )
    # Edges and middles in turn. Each is looked for among runs of cells, and then within one.
    quantiles = np.linspace(0, 1, 2 * num_taps + 1, dtype=np.float32)[:, None]
    run = (before[:, None, 1:, 0] <= quantiles).sum(axis=-1, dtype=jnp.int32)
    starts, widths, powers = (jax.vmap(take)(x, run) for x in (before, density, profile))
    below = jnp.clip((quantiles - starts) / widths, 0, 1)
    middles = _RUN * run[:, 1::2].astype(jnp.float32) + below[:, 1::2].sum(axis=-1)

    lower, upper, index = slice(None, -1, 2), slice(2, None, 2), count(before.shape[1])
    ends_there = (run[:, lower] == run[:, upper])[..., None]
    own = powers[:, lower] * (jnp.where(ends_there, below[:, upper], 1) - below[:, lower])
    own += jnp.where(ends_there, 0, powers[:, upper] * below[:, upper])
    between = (index > run[:, lower, None]) & (index < run[:, upper, None])
    return middles, own.sum(axis=-1) + jnp.where(between, profile.sum(axis=-1)[:, None], 0).sum(-1)


def _peakiness(spectrum: Float32[Array, "ue cell"]) -> Array:
    """1 on a peak and less on its skirts, which need no taps of their own."""
    nearby = lax.reduce_window(spectrum, -jnp.inf, lax.max, (1, _PEAK_CELLS), (1, 1), "SAME")
    return jnp.sqrt((spectrum + LEAST_NOISE) / (nearby + LEAST_NOISE))


def _searched(observation: Observation, guess: FirstGuess, cells_per_period: int) -> Array:
    """All UEs search the same period. Otherwise one could take another's paths for its own."""
    cells = grid(cells_per_period)
    first = jnp.maximum(guess.start - _LEAD, cells[0])
    last = first + jnp.where(observation.seats.paired, 1, jnp.float32(_SPAN_ALONE))[:, None]
    return jnp.clip(cells_per_period * jnp.minimum(cells - first, last - cells), 0, 1)

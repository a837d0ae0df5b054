"""A first delay profile for each UE: exponentials of any start and spread, weighted by their odds.

Profiles lie on a fixed grid of delays. Its unit is the period, 1 / pair_spacing: delays that far
apart look the same to a pair of pilots, so a frequency cover code cannot tell them apart.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import phasor
from jaxphy.nr.adaptive.blocks import overlapping
from jaxphy.nr.adaptive.observation import AtPilots, Observation
from jaxphy.nr.grid.dmrs import comb_of

CELLS_PER_PERIOD = 256
GRID = (np.arange(2 * CELLS_PER_PERIOD, dtype=np.float32) / CELLS_PER_PERIOD) - np.float32(0.5)
LEAST_NOISE = 1e-7  # against the power received

_STARTS = GRID[:CELLS_PER_PERIOD]
_SPREADS = np.geomspace(1e-3, 0.2, 13)
_SNRS = 10 ** (np.linspace(-15, 45, 16) / 10)
_MAX_PAIRS = 24  # A window this wide already shows the shape.
_ON_TIME = 0.7  # the prior chance that the first path has no delay
_TIMING_SPREAD = 0.03  # of the others, in turns per subcarrier: 1 µs at 30 kHz


class FirstGuess(NamedTuple):
    profile: Float32[Array, "ue cell"]  # the power in mode 0 at each delay of `GRID`
    start: Float32[Array, " ue"]  # in periods
    noise_var: Float32[Array, ""]


def first_guess(
    observation: Observation, despread: AtPilots, frequency_offset: Array
) -> FirstGuess:
    pairs = _pair_sums(observation, despread)
    turns = frequency_offset[:, None] * np.array(observation.dmrs.symbols, np.float32)
    mean_mode = jnp.einsum("uslabp,us->ulabp", pairs, phasor(-turns)) / math.sqrt(turns.shape[1])

    width = min(pairs.shape[-1], _MAX_PAIRS)
    windows = jnp.stack(
        [mean_mode[..., s : s + width] for s in overlapping(pairs.shape[-1], width)]
    )
    count = observation.num_snapshots * len(windows)
    covariance = jnp.einsum("wulabp,wulabq->upq", windows, windows.conj()) / count[:, None, None]
    fit = functools.partial(_fit, comb_of(observation.dmrs).pair_spacing)
    profile, start, noise_var = jax.vmap(fit)(covariance, count)
    # A pair holds twice the power of a pilot. A stronger neighbour can only add to the noise.
    return FirstGuess(profile / 2, start, noise_var.min() + LEAST_NOISE)


def _pair_sums(
    observation: Observation, despread: AtPilots
) -> Complex64[Array, "ue symbol layer antenna block pair"]:
    """Add the pilots of each pair, turned so that the port on the other code cancels best."""
    comb = comb_of(observation.dmrs)
    first, second = despread[..., 0::2], despread[..., 1::2]
    plain = first + second
    step = jnp.sum(plain[..., 1:] * plain[..., :-1].conj(), axis=(1, 3, 4, 5))
    step = jnp.broadcast_to(step.sum(1, keepdims=True), step.shape)  # one for each UE
    partners = observation.seats.sharing(frequency_code=False, time_code=True)
    theirs = jnp.where(partners, step, 0).sum((2, 3))
    turns = -_turns(jnp.where(partners.any((2, 3)), theirs, step))
    delay = jnp.where(turns < -0.4, turns + 1, turns) / comb.pair_spacing
    turn = phasor(comb.pilot_gap * delay)[:, None, :, None, None, None]
    return (first + turn * second) / math.sqrt(2)


def _turns(correlation: Array) -> Array:
    # The nudge gives silence an angle, and a finite gradient.
    return jnp.arctan2(correlation.imag, correlation.real + 1e-9) / (2 * math.pi)


def _fit(pair_spacing: int, covariance: Array, count: Array) -> tuple[Array, Array, Array]:
    """Average over the candidates, each with its likeliest noise level."""
    width = len(covariance)
    inverses, log_determinants = _candidates(width)
    # tr(C⁻¹R) at every start, from its sums along diagonals. Lags below zero are conjugates.
    lags = np.arange(width)
    diagonals = jnp.stack(
        [jnp.pad(jnp.diagonal(covariance, -lag), (0, lag)) for lag in range(width)]
    )
    by_lag = jnp.einsum("snlp,lp->snl", inverses, diagonals)
    rotations = np.exp(2j * math.pi * np.outer(lags, _STARTS)).astype(np.complex64)
    least = 1e-6 * jnp.trace(covariance).real / width + 1e-12
    noise_var = jnp.maximum((by_lag @ rotations).real / width, least)

    log_likelihood = -count * (log_determinants[..., None] + width * jnp.log(noise_var))
    log_odds = log_likelihood + _log_prior(pair_spacing)
    weights = jax.nn.softmax(log_odds, axis=None)
    powers = jnp.sum(weights * noise_var * _SNRS.astype(np.float32)[:, None], axis=1)
    return _profile(powers), jnp.sum(weights * _STARTS), jnp.sum(weights * noise_var)


def _profile(powers: Float32[Array, "spread start"]) -> Float32[Array, " cell"]:
    """Add up the exponentials, doubling their length at each step.

    An FFT would do it too, but XLA's is reported to deadlock in batches on a CPU.
    """
    shapes = _shapes().astype(np.float32)
    lengths = 2 ** np.arange(round(math.log2(CELLS_PER_PERIOD)), dtype=np.int32)

    def double(profiles: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        length, decay = step
        return profiles + decay[:, None] * jnp.roll(profiles, length, axis=1), None

    peaks = jnp.pad(powers * shapes[:, :1], [(0, 0), (0, len(GRID) - len(_STARTS))])
    decays = shapes[:, lengths] / shapes[:, :1]
    return lax.scan(double, peaks, (jnp.asarray(lengths), jnp.asarray(decays.T)))[0].sum(0)


def _log_prior(pair_spacing: int) -> np.ndarray:
    """Short channels are the more common."""
    timing = _STARTS / (pair_spacing * _TIMING_SPREAD)
    off_time = (1 + timing**2 / 3) ** -2
    prior = (1 - _ON_TIME) * off_time / off_time.sum() + _ON_TIME * (_STARTS == 0)
    return np.log(prior / _SPREADS[:, None, None]).astype(np.float32)


def _shapes() -> np.ndarray:
    shapes = np.exp(-np.arange(CELLS_PER_PERIOD) / (CELLS_PER_PERIOD * _SPREADS[:, None]))
    return shapes / shapes.sum(axis=1, keepdims=True)


@functools.cache
def _candidates(width: int) -> tuple[np.ndarray, np.ndarray]:
    """C⁻¹ by its diagonals, and log det C, for each spread and SNR at unit noise."""
    lags = np.subtract.outer(np.arange(width), np.arange(width))
    correlations = np.fft.fft(_shapes())[:, lags]
    covariances = _SNRS[:, None, None] * correlations[:, None] + np.eye(width)
    inverses = np.linalg.inv(covariances)
    diagonals = np.zeros_like(inverses, np.complex64)
    for lag in range(width):
        diagonals[..., lag, : width - lag] = (2 if lag else 1) * np.diagonal(inverses, lag, 2, 3)
    return diagonals, np.linalg.slogdet(covariances)[1].astype(np.float32)

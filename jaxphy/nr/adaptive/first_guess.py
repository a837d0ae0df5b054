"""A first delay profile for each UE: a mean of exponentials, weighted by their odds."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import phasor
from jaxphy.nr.adaptive.blocks import WINDOW_PRB
from jaxphy.nr.adaptive.observation import Observation
from jaxphy.nr.adaptive.products import real_product
from jaxphy.nr.adaptive.spectrum import FEWEST_CELLS, grid
from jaxphy.nr.coding.packed import take
from jaxphy.nr.slot.parts import count
from jaxphy.nr.tracking.patterns import padded
from pallas_kernels.shared.sizes import ceil_div

LEAST_NOISE = 1e-7  # against the power received

_STARTS = grid(FEWEST_CELLS)[:FEWEST_CELLS]
_MAX_RUNS = 256  # over all snapshots
_SPREADS = np.geomspace(1e-3, 0.2, 13)
_SNRS = 10 ** (np.linspace(-15, 45, 16) / 10)
_MAX_PAIRS = 24  # A run this long already shows the shape.
_ON_TIME = 0.7  # the prior chance that the first path has no delay
_TIMING_SPREAD = 0.03  # of the others, in turns per subcarrier: 1 µs at 30 kHz


class FirstGuess(NamedTuple):
    profile: Float32[Array, "ue cell"]  # the power in mode 0 at each delay of the coarsest grid
    start: Float32[Array, ""]  # of the earliest UE, in periods
    noise_var: Float32[Array, ""]


def first_guess(
    observation: Observation, mean_mode: Complex64[Array, "ue layer antenna block pilot"]
) -> FirstGuess:
    pairs, per_prb = _pair_sums(observation, mean_mode), observation.comb.pilots_per_prb // 2
    most, total = min(pairs.shape[-1], _MAX_PAIRS), per_prb * observation.num_prb
    widths = range(min(per_prb * observation.fewest_prb, most), most + 1, per_prb)
    width = jnp.minimum(total, most)
    # The fewest runs of pairs that cover the window, or enough of them.
    limit = min(ceil_div(pairs.shape[-1], most), ceil_div(_MAX_RUNS, math.prod(pairs.shape[1:4])))
    num_runs, run = jnp.minimum(ceil_div(total, width), limit), count(limit)[:, None]
    starts = per_prb * observation.first_prb + run * (total - width) // jnp.maximum(num_runs - 1, 1)
    runs = jnp.take(pairs, starts + count(most), axis=-1, mode="clip")
    runs = jnp.where((run < num_runs) & (count(most) < width), runs, 0)

    size = observation.num_snapshots * num_runs.astype(jnp.float32)
    covariance = observation.seats.pooled(jnp.einsum("ulabrp,ulabrq->upq", runs, runs.conj()))
    step = 1 if observation.fewest_prb <= WINDOW_PRB else 2  # There the periodogram takes over.
    which = (width - widths[0]) // per_prb if len(widths) > 1 else 0
    tables = tuple(take(x[:, ::step, ::step], which) for x in _all_candidates(widths))
    fit = functools.partial(
        _fit, observation.comb.pair_spacing, step, width.astype(jnp.float32), tables
    )
    profile, start, noise_var = jax.vmap(fit)(covariance / size[:, None, None], size)
    # A stronger neighbour can only add to the noise.
    start, noise_var = (
        x.min(where=observation.seats.in_use, initial=1e3) for x in (start, noise_var)
    )
    # A pair holds twice the power of a pilot.
    return FirstGuess(profile / 2, start, noise_var + LEAST_NOISE)


def _pair_sums(
    observation: Observation, mean_mode: Array
) -> Complex64[Array, "ue layer antenna block pair"]:
    """Add the pilots of each pair, turned so that the port on the other code cancels best."""
    comb, seats = observation.comb, observation.seats
    first, second = mean_mode[..., 0::2], mean_mode[..., 1::2]
    plain = first + second
    step = seats.pooled(jnp.sum(plain[..., 1:] * plain[..., :-1].conj(), axis=(1, 2, 3, 4)))[
        :, None
    ]
    partners = seats.partners
    theirs = jnp.where(partners, step, 0).sum((2, 3))
    turns = -_turns(jnp.where(partners.any((2, 3)), theirs, step))
    delay = jnp.where(turns < -0.4, turns + 1, turns) / comb.pair_spacing
    turn = phasor(comb.pilot_gap * delay)[:, :, None, None, None]
    return (first + turn * second) / math.sqrt(2)


def _turns(correlation: Array) -> Array:
    # The nudge gives silence an angle, and a finite gradient.
    return jnp.arctan2(correlation.imag, correlation.real + 1e-9) / (2 * math.pi)


def _fit(
    pair_spacing: int,
    step: int,
    width: Array,
    candidates: tuple[Array, ...],
    covariance: Array,
    size: Array,
) -> tuple[Array, Array, Array]:
    """Average over every `step`th spread, SNR and start, each with its likeliest noise level."""
    inverses, log_determinants = candidates
    # tr(C⁻¹R) at every start, from its sums along diagonals. Lags below zero are conjugates.
    lags = np.arange(len(covariance), dtype=np.int32)
    diagonals = take(covariance, lags[:, None] + lags, lags)
    by_lag = jnp.einsum("snlp,lp->snl", inverses, diagonals)
    rotations = np.exp(2j * math.pi * np.outer(lags, _STARTS[::step])).astype(np.complex64)
    least = 1e-6 * jnp.trace(covariance).real / width + 1e-12
    noise_var = jnp.maximum((by_lag @ rotations).real / width, least)

    log_likelihood = -size * (log_determinants[..., None] + width * jnp.log(noise_var))
    log_odds = log_likelihood + _log_prior(pair_spacing)[::step, :, ::step]
    # Over the SNRs first, which takes two passes over the candidates instead of five.
    peaks = lax.stop_gradient(log_odds.max(axis=1))
    odds, snrs = jnp.exp(log_odds - peaks[:, None]), _SNRS.astype(np.float32)[::step, None]
    sums = jnp.stack([x.sum(axis=1) for x in (odds, odds * noise_var, odds * noise_var * snrs)])
    sums *= jnp.exp(peaks - peaks.max())
    weights, noise, powers = sums / sums[0].sum()
    return _profile(powers, step), jnp.sum(weights * _STARTS[::step]), noise.sum()


def _profile(powers: Float32[Array, "spread start"], step: int) -> Float32[Array, " cell"]:
    """Add up the exponentials."""
    by_lag = real_product(powers.T, _shapes()[::step].astype(np.float32))
    by_lag = jnp.pad(by_lag, [(0, 0), (0, FEWEST_CELLS + step)])
    # Read with rows a step shorter, each start moves a step further.
    return by_lag.ravel()[: 2 * FEWEST_CELLS * len(by_lag)].reshape(len(by_lag), -1).sum(0)


def _log_prior(pair_spacing: int) -> np.ndarray:
    """Short channels are the more common."""
    timing = _STARTS / (pair_spacing * _TIMING_SPREAD)
    off_time = (1 + timing**2 / 3) ** -2
    prior = (1 - _ON_TIME) * off_time / off_time.sum() + _ON_TIME * (_STARTS == 0)
    return np.log(prior / _SPREADS[:, None, None]).astype(np.float32)


def _shapes() -> np.ndarray:
    shapes = np.exp(-np.arange(FEWEST_CELLS) / (FEWEST_CELLS * _SPREADS[:, None]))
    return shapes / shapes.sum(axis=1, keepdims=True)


@functools.cache
def _all_candidates(widths: range) -> tuple[np.ndarray, np.ndarray]:
    inverses, log_determinants = zip(*map(_candidates, widths), strict=True)
    return np.stack([padded(x, widths[-1], 2, 3) for x in inverses]), np.stack(log_determinants)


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

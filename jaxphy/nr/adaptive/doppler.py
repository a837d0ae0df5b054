"""What a filtered slot says about each UE's Doppler shift and frequency offset."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float32

from jaxphy._core.phasors import squared_magnitude
from jaxphy.nr.adaptive.model import Model, Taps, rotation
from jaxphy.nr.adaptive.observation import Observation
from jaxphy.nr.adaptive.wiener import Filter
from jaxphy.nr.coding.packed import take
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from jaxphy.nr.slot.parts import count
from jaxphy.nr.tracking.motion import DOPPLERS, LOG_PRIOR, Motion

_LOG_DOPPLERS = np.log(DOPPLERS).astype(np.float32)
# Priors, in turns per symbol.
_IN_TUNE = 0.9  # the chance that a UE has the expected frequency offset
_OFFSET_SPREAD = 0.02  # of the others
_LIKELY, _CERTAIN = 0.6, 0.9  # the default estimator's chances of an offset
_SLOPE_MARGIN = 1.3  # The slope's power may be that much above what the slot shows.
_DOUBT = 1.0  # The slope's old power counts as this many values against the slot's.
# By the number of positions: with fewer, an offset passes for fading.
_FEW_SNAPSHOTS = np.float32([0, 0, 4, 16, 16])


class Offsets(NamedTuple):
    """Each UE's frequency offset, as the default estimator sees it."""

    expected: Float32[Array, " ue"]
    measured: Float32[Array, " ue"]
    chance: Float32[Array, " ue"]  # that the measured one holds


class Speed(NamedTuple):
    mode_powers: Float32[Array, "ue mode"]
    log_doppler: Float32[Array, " ue"]
    growth: Float32[Array, "ue mode"]  # of the energy to expect in each mode


def motion_tables(observation: Observation) -> Motion:
    return observation.symbols.motion(observation.seats.coded)


def sees_motion(observation: Observation) -> Bool[Array, " ue"]:
    return observation.symbols.sees_motion(observation.seats.coded)


def at_doppler(table: Float32[Array | np.ndarray, "ue doppler ..."], log_doppler: Array) -> Array:
    step = _LOG_DOPPLERS[1] - _LOG_DOPPLERS[0]
    weights = jnp.maximum(1 - jnp.abs(log_doppler[:, None] - _LOG_DOPPLERS) / step, 0)
    return jnp.sum(weights.reshape(*weights.shape, *[1] * (table.ndim - 2)) * table, axis=1)


def likely_speed(
    model: Model,
    lone: Filter,
    whitened: Taps,
    energy: Float32[Array, "ue mode"],
    freedom: Float32[Array, "ue mode"],
) -> Speed:
    """Weigh each Doppler shift by how well it explains the energy in the modes after the first.

    A mode is taken as `size` values of one SNR, chosen to give its likelihood the right slope and
    curvature.
    """
    observation, old_powers = model.observation, model.statistics.mode_powers
    fastest = _fastest(model, lone, whitened, freedom)
    kept = _mean_shrinkage(observation, lone, freedom)[:, 1:]
    energy, freedom = energy[:, 1:], freedom[:, 1:]
    size, snr, power = freedom / kept, kept / (1 - kept), energy / freedom / (1 - kept)

    snrs = (snr / old_powers[:, 1:])[:, None] * motion_tables(observation).powers[:, :, 1:]
    costs = size[:, None] * (jnp.log1p(snrs) - power[:, None] * snrs / (1 + snrs))
    weights = jax.nn.softmax(LOG_PRIOR - costs.sum(-1))
    mean_snr = jnp.expm1(jnp.sum(weights[..., None] * jnp.log1p(snrs), axis=1))
    log_doppler = jnp.minimum(jnp.sum(weights * _LOG_DOPPLERS, axis=-1), fastest)

    def with_first_mode(ratios: Array) -> Array:
        return jnp.pad(ratios, [(0, 0), (1, 0)], constant_values=1)

    return Speed(
        old_powers * with_first_mode(mean_snr / snr),
        jnp.where(sees_motion(observation), log_doppler, _LOG_DOPPLERS[0]),
        with_first_mode((1 + mean_snr) / (1 + snr)),
    )


def _fastest(
    model: Model, lone: Filter, whitened: Taps, freedom: Float32[Array, "ue mode"]
) -> Array:
    """The highest log Doppler shift that the slope's whole power allows.

    The other time code's curvature looks like a slope, and on faint taps like a steep one.
    """
    observation, statistics = model
    if not observation.symbols.may_be_double or whitened.shape[1] == 1:
        return jnp.float32(_LOG_DOPPLERS[-1])
    found = jnp.sum((whitened.conj() * lone.rematch(whitened)).real, axis=(2, 3, 4, 5))
    heard = jnp.maximum(observation.seats.pooled(found), 0) / statistics.noise_var + freedom
    powers = lax.cummax(jnp.asarray(motion_tables(observation).powers[:, :, 1]), axis=1)
    most = _SLOPE_MARGIN * heard[:, 1:2] / heard[:, :1]
    below = jnp.clip((most - powers[:, :-1]) / (jnp.diff(powers) + 1e-12), 0, 1).sum(axis=1)
    fastest = _LOG_DOPPLERS[0] + below * (_LOG_DOPPLERS[1] - _LOG_DOPPLERS[0])
    return jnp.where(observation.seats.coded, fastest, _LOG_DOPPLERS[-1])


def likely_offset(
    model: Model,
    lone: Filter,
    whitened: Taps,
    energy: Float32[Array, "ue mode"],
    freedom: Float32[Array, "ue mode"],
    offsets: Offsets,
) -> Float32[Array, " ue"]:
    """An offset puts j times the mean into the slope. Regress on that; keep what is credible."""
    observation, old, expected = model.observation, model.statistics, offsets.expected
    if whitened.shape[1] == 1:
        return old.frequency_offset
    radians_per_offset = observation.symbols.slope_per_offset
    mean, slope = whitened[:, :1], whitened[:, 1:2]

    def total(products: Array) -> Array:
        return observation.seats.pooled(products.sum((1, 2, 3, 4, 5))) / old.noise_var

    # With every mode's matrix, which saves copying the slope's out.
    explained = mean - lone.times(jnp.broadcast_to(mean, whitened.shape), lone.covariance)[:, 1:2]
    weight = jnp.maximum(total((mean.conj() * explained).real), 0) + 1e-5
    turned = total((mean.conj() * slope).imag)
    unit = jnp.sqrt(old.mode_powers[:, 1]) / radians_per_offset
    seen = old.frequency_offset - expected + unit * turned / weight

    # Judge it against the slope that it would leave. The old Doppler shift may stand for an offset.
    size = (freedom / _mean_shrinkage(observation, lone, freedom))[:, 1]
    left = jnp.maximum(energy[:, 1] - turned**2 / weight, 0) / freedom[:, 1]
    left = (size * left + _DOUBT) / (size + _DOUBT)
    # Once that slope is as strong as the mean, turning one into the other changes nothing.
    coherence = jnp.maximum(1 - left * old.mode_powers[:, 1], 1e-3)
    error, spread = left * unit**2 / (2 * weight * coherence**2), _OFFSET_SPREAD**2
    kept = spread / (spread + error)
    turn = jnp.minimum(abs(seen) * radians_per_offset, math.pi / 4)
    evidence = kept * (jnp.sin(2 * turn) / (2 * radians_per_offset)) ** 2 / (2 * error)
    weighed = size + _DOUBT
    log_odds = weighed * jnp.log1p(evidence / weighed) - jnp.log1p(spread / error) / 2
    chance = jax.nn.sigmoid(log_odds + math.log((1 - _IN_TUNE) / _IN_TUNE))
    # That holds for a small turn. The default estimator weighed one of any size.
    certain = jnp.clip((offsets.chance - _LIKELY) / (_CERTAIN - _LIKELY), 0, 1)
    credited = certain + (1 - certain) * kept * chance
    return expected + jnp.where(sees_motion(observation), seen * credited, 0)


def offset_risk(
    observation: Observation, inferred: Float32[Array, " ue"], offsets: Offsets
) -> Float32[Array, " ue"]:
    """The error to expect, as a share of the power, from preferring `inferred` to the measured one.

    The positions fit either offset, so the error is that of a curve through the rest of the turn.
    """
    symbols, departure = observation.symbols, offsets.measured - inferred
    through = rotation(departure, symbols.numbers) @ symbols.curve.T
    missed = squared_magnitude(rotation(departure, count(SYMBOLS_PER_SLOT)) - through)
    few = take(_FEW_SNAPSHOTS, symbols.num_positions)
    return (few / observation.num_snapshots) ** 2 * offsets.chance * missed.mean(axis=1)


def _mean_shrinkage(
    observation: Observation, lone: Filter, freedom: Array
) -> Float32[Array, "ue mode"]:
    """The share of a value that the filter keeps, on average over a mode's degrees of freedom."""
    kept = observation.num_snapshots[:, None] * jnp.sum(lone.shrinkage**2, axis=(2, 3)) / freedom
    return jnp.clip(kept, 1e-9, 1 - 1e-4)

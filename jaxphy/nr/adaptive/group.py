"""The adaptive estimator on one group of a slot, from its pilots to its results."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core.dispatch import Implementation
from jaxphy._core.phasors import squared_magnitude
from jaxphy.nr.adaptive.blend import blend
from jaxphy.nr.adaptive.blocks import WINDOW_PRB, cut, sample, window
from jaxphy.nr.adaptive.doppler import offset_risk, sees_motion
from jaxphy.nr.adaptive.evidence import Known
from jaxphy.nr.adaptive.factored import Factored
from jaxphy.nr.adaptive.filtering import Filtered, filter_blocks
from jaxphy.nr.adaptive.gathering import gather
from jaxphy.nr.adaptive.history import ArrayStatistics, rescaled
from jaxphy.nr.adaptive.inference import Inferred, infer, unexplained
from jaxphy.nr.adaptive.model import Model, Statistics
from jaxphy.nr.adaptive.observation import Observation
from jaxphy.nr.adaptive.preview import Preview
from jaxphy.nr.adaptive.seats import seating
from jaxphy.nr.adaptive.spreading import row_numbers
from jaxphy.nr.adaptive.synthesis import across_time
from jaxphy.nr.coding.packed import take
from jaxphy.nr.slot.parts import Part
from jaxphy.nr.tracking.channel import cut_estimate

_LATEST_ECHO = 0.6  # periods
_LEAST_NOISE = 3e-6  # against the pilots' power
_CLEAR_SNR = 2500.0  # of a layer's pilots together. Below it, faint paths can hide in the noise.
_MOST_MISSED = 0.05  # of the error
_FAINT = 3.0  # times less signal than the mean, which fading alone seldom gives
_MOST_UNEQUAL = 30.0  # antennas, in noise or in SNR
_LEAST_WHITENESS = 0.5
_FEWEST_VALUES = 4  # With fewer, a fast channel can look still at two positions.


class Measured(NamedTuple):
    """Delays are in turns per subcarrier, and frequencies in turns per symbol."""

    noise_var: Float32[Array, " antenna"]
    trusted: Bool[Array, ""]
    doppler: Float32[Array, " ue"]
    frequency_offset: Float32[Array, " ue"]
    tap_delays: Float32[Array, "ue tap"]
    tap_shares: Float32[Array, "ue tap"]
    power: Float32[Array, " ue"]
    history: ArrayStatistics


class GroupEstimate(NamedTuple):
    h: Complex64[Array, "antenna layer 14 subcarrier"]
    error_var: Float32[Array, "layer 14 subcarrier"]
    measured: Measured


def estimate_group(
    implementation: Implementation,
    part: Part,
    row: Array,
    seen: Preview,
    known: Known,
    unit: Float32[Array, ""],
) -> GroupEstimate:
    """`part` begins with the group. The results are scaled by `unit`."""
    slot, (whole, level, default_noise) = part.slot, gather(implementation, part, row, seen)
    seats, exists = seating(slot)
    ue, layer = (index.astype(np.int32) for index in np.nonzero(exists))
    offsets = jax.tree.map(lambda x: take(x, row, seats[:, 0]), seen.offsets)
    kinds = cut(whole, len(part.group), slot.group.prg_size if slot.group else None)
    sampled, weaker = sample(kinds[0], default_noise)
    inferred = infer(sampled, offsets, default_noise)
    if sampled is not kinds[0]:
        statistics = inferred.statistics
        statistics = statistics._replace(tap_powers=weaker * statistics.tap_powers)
        inferred = Inferred(statistics, inferred.num_windows, None, None)
    ratios, relative = whole.noise_ratios, jnp.sqrt(whole.noise_ratios)
    known = known._replace(history=rescaled(known.history, 1 / relative))

    def filtered(blocks: Observation) -> Filtered:
        start = inferred if blocks is kinds[0] else inferred._replace(gains=None, matched=None)
        return filter_blocks(blocks, start, known)

    found, statistics = list(map(filtered, kinds)), inferred.statistics
    modes, errors = _join(found)
    weights, missed = across_time(Model(whole, statistics))
    boost = take(slot.rows.num_cdm_groups_without_data, row).astype(jnp.float32)
    sizes, gains = whole.live * ratios * level**2 / boost, found[0].gains
    power, error_unit = jnp.mean(sizes * gains, axis=1), sizes.mean() * found[0].error_left
    ours = Factored(
        modes.reshape(-1, modes.shape[-1]),
        row_numbers(modes.shape[:-1])[ue, :, layer].transpose(2, 0, 1),
        weights[ue] * (level * relative / jnp.sqrt(boost))[:, None, None, None],
        errors[ue, :, layer, : len(part.subcarrier)],
        squared_magnitude(weights[ue]) * error_unit[ue, None, None],
        (missed * power[:, None])[ue, :, None],
    )
    risk = offset_risk(whole, statistics.frequency_offset, offsets)[ue, None, None]
    is_wide = whole.num_prb > WINDOW_PRB
    risk += jnp.where(is_wide, unexplained(whole.live_mean(found[0].noise_var), default_noise), 0)
    default = _default(part, row, seen)
    # The default filters every antenna for their mean noise and signal.
    suits = jnp.minimum(ratios, 1) * jnp.minimum(_FAINT * gains[ue], 1)
    h, error_var, passed_on, guessed = blend(
        implementation, ours, default, risk, suits.T, whole.num_prb, unit
    )

    # Between the pilots, a part of the channel may move far faster than the whole.
    in_use = whole.seats.taken[ue, layer, None, None]
    trusted = guessed.sum(where=in_use) <= _MOST_MISSED * passed_on.sum(where=in_use)
    # The pilots of one PRB cannot show how the channel bends between them.
    trusted &= window(kinds[0], 0, inferred.num_windows).num_prb > 1
    # The mean error of such antennas is that of a few.
    spreads = (x.max(-1) / x.min(-1) for x in (ratios, gains))
    trusted &= jnp.all(jnp.maximum(*spreads) < _MOST_UNEQUAL, where=whole.seats.in_use)
    # Noise that the antennas share is learned as paths, and does not average out over them.
    trusted &= whole.whiteness > _LEAST_WHITENESS
    total = statistics.tap_powers.sum(-1)
    of_modes = statistics.mode_powers.sum(1) / whole.symbols.exists.sum(dtype=jnp.float32)
    unlisted = take(seen.unlisted.power, row) * whole.num_antennas / whole.num_live
    noise_var = found[0].noise_var * ratios * level**2 + unlisted
    measured = Measured(
        whole.live * noise_var * unit**2,
        trusted & _shows_variances(whole, statistics),
        jnp.where(sees_motion(whole), jnp.exp(statistics.log_doppler), 0),
        statistics.frequency_offset,
        statistics.tap_delays,
        statistics.tap_powers / total[:, None],
        total * of_modes * power * unit**2,
        rescaled(found[0].history, relative),
    )
    return GroupEstimate(h, error_var, measured)


def _join(found: list[Filtered]) -> tuple[Array, Array]:
    """The blocks end to end."""
    modes = [x.modes.reshape(*x.modes.shape[:-2], -1) for x in found]
    errors = [jnp.tile(x.errors, x.modes.shape[-2]) for x in found]
    return jnp.concatenate(modes, axis=-1), jnp.concatenate(errors, axis=-1)


def _default(part: Part, row: Array, seen: Preview) -> Factored:
    channel, errors, divisors = seen.channel, seen.channel.errors, seen.divisors(part.slot, row)
    weights, passed_on, missed = (
        take(x, row) for x in (channel.weights, errors.passed_on, errors.missed)
    )
    h, spread = cut_estimate(part, channel.h), part.cut(errors.spread)
    weights, passed_on = weights * divisors[:, None, None, None], passed_on * jnp.mean(divisors**2)
    terms = h.reshape(-1, h.shape[-1]), row_numbers(h.shape[:-1])
    return Factored(*terms, weights, spread, passed_on[..., None], missed[..., None])


def _shows_variances(observation: Observation, statistics: Statistics) -> Array:
    # Where such late echoes show, later ones may pass for the other port's, or for noise.
    late = statistics.tap_delays * observation.comb.pair_spacing > _LATEST_ECHO
    late_power = jnp.sum(statistics.tap_powers, axis=1, where=late)
    power = jnp.sum(statistics.tap_powers, axis=1) * statistics.mode_powers.sum(axis=1)
    snr = observation.num_pilots * power / statistics.noise_var
    clear = sees_motion(observation) & (snr > _CLEAR_SNR) & (late_power < statistics.noise_var / 2)
    clear &= (observation.symbols.num_positions > 2) | (observation.num_snapshots >= _FEWEST_VALUES)
    return clear.all(where=observation.seats.in_use) & (statistics.noise_var > _LEAST_NOISE)

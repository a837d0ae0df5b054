"""The receiver's first look at a slot, whatever its estimator: who is there, and how well tuned.

Most slots need one look. Leakage between subcarriers or a strong interferer calls for a second.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float32

from jaxphy._core.branches import update_if
from jaxphy._core.dispatch import Implementation
from jaxphy._core.phasors import TINY
from jaxphy.nr.auto.estimate import filter_slot
from jaxphy.nr.auto.summary import judge_ues, summarise_slot
from jaxphy.nr.auto.trust import Trust
from jaxphy.nr.measurement.jamming import (
    Whitening,
    find_whitening,
    is_jammed,
    mix_estimate,
    mix_grid,
)
from jaxphy.nr.measurement.leakage import shows_leakage, undo_leakage
from jaxphy.nr.measurement.residual import mean_residual, measure_residual
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import whole
from jaxphy.nr.tracking.channel import Channel, no_errors
from jaxphy.nr.tracking.follow import OfLayers, follow_smoothly, follow_straight, read_channel
from jaxphy.nr.tracking.moments import Reading

# On a wide allocation the second look goes by parts, since its memory is set aside in any case.
_SECOND_PART_PRB = 48


class Look(NamedTuple):
    channel: Channel
    reading: Reading
    detected: Bool[Array, "group layer"]
    # The default estimator's own; None if the channel is known.
    noise_var: Float32[Array, " group"] | None
    trust: Trust | None


class Sounding(NamedTuple):
    rx_grid: Array  # without leakage
    retuned: Bool[Array, " group"]  # whether it had any
    look: Look
    residual: Float32[Array, " group"]  # the power that the channel leaves on the pilots


def sound(
    slot: Slot,
    rx_grid: Array,
    expected: OfLayers,
    true_h: Array | None,
    *,
    turns: bool,
    implementation: Implementation,
) -> Sounding:
    """`expected` is the frequency offset as far as it is known. `turns` follows the true one."""
    look = _look_at(slot, rx_grid, expected, true_h, turns, implementation)
    residual = measure_residual(implementation, slot, rx_grid, look.channel, look.reading.rotation)
    leaks = shows_leakage(slot, residual) & turns
    jammed = is_jammed(slot, residual, look.channel, look.reading.rsrp)
    first = Sounding(rx_grid, leaks, look, mean_residual(slot, residual))
    if true_h is not None and not turns:
        return first
    again = functools.partial(_look_again, turns=turns, implementation=implementation)
    return update_if(jnp.any(leaks | jammed), again, first, slot, expected, true_h, jammed)


def _look_again(
    first: Sounding,
    slot: Slot,
    expected: OfLayers,
    true_h: Array | None,
    jammed: Bool[Array, " group"],
    *,
    turns: bool,
    implementation: Implementation,
) -> Sounding:
    (tuned, leaks, look, power), by_parts = first, slot.in_parts(_SECOND_PART_PRB)
    if turns:
        tuned = undo_leakage(by_parts, tuned, look.channel, look.reading, power, leaks)
    if true_h is None:
        # With an interferer nulled, the UEs' delays and offsets show through it.
        whitening = find_whitening(by_parts, first.rx_grid, look.channel, jammed)
        whitened = mix_grid(by_parts, tuned, whitening.forth, jammed)
        white = _look_at(slot, whitened, expected, None, turns, implementation)
        look = _coloured(by_parts, white, look, whitening, jammed)
    left = measure_residual(implementation, slot, tuned, look.channel, look.reading.rotation)
    return Sounding(tuned, leaks, look, mean_residual(slot, left))


@functools.partial(jax.jit, static_argnums=(4, 5))
def _look_at(
    slot: Slot,
    rx_grid: Array,
    expected: OfLayers,
    true_h: Array | None,
    turns: bool,
    implementation: Implementation,
) -> Look:
    """Both looks share its trace."""
    if true_h is None:
        return _estimate(implementation, slot, rx_grid, expected, turns)
    reading = read_channel(slot, true_h, expected)
    rotation = reading.rotation if turns else jnp.zeros_like(expected)
    channel = follow_straight(slot, true_h, no_errors(slot), rotation)
    return Look(channel, reading, reading.rsrp > 0, None, None)


def _estimate(
    implementation: Implementation, slot: Slot, rx_grid: Array, expected: OfLayers, turns: bool
) -> Look:
    filtered = filter_slot(implementation, slot, rx_grid)
    summary, errors = summarise_slot(slot, filtered)
    channel, reading, _ = follow_smoothly(
        implementation, slot, filtered.h, errors, summary.error_var, expected, turns=turns
    )
    rsrp, detected = judge_ues(slot, summary)
    # The estimator's own power is unbiased, but it rests on a sample of a wide allocation.
    lost = slot.sum_over_ue(summary.error_var)
    total = reading.rsrp + lost
    unit = lax.stop_gradient(1 / jnp.maximum(total, TINY))
    doubt = lost * unit / jnp.maximum(total * unit, 1e-6)
    reading = reading._replace(rsrp=(1 - doubt) * total + doubt * rsrp)
    return Look(channel, reading, detected, summary.noise_var, summary.trust)


@jax.numpy_rank_promotion("allow")
def _coloured(slot: Slot, white: Look, first: Look, whitening: Whitening, jammed: Array) -> Look:
    """Bring a look at a whitened grid back to the antennas."""
    assert white.noise_var is not None
    errors, earlier = white.channel.errors, first.channel.errors
    loss = jnp.where(jammed, whitening.loss, 1)
    rsrp = jnp.where(jammed[:, None], first.reading.rsrp, white.reading.rsrp)
    gain = lax.stop_gradient(rsrp / jnp.maximum(white.reading.rsrp, TINY))
    # Whitening spreads an unlisted port over the noise, though it never reached the error.
    errors = errors._replace(
        spread=jnp.minimum(errors.spread * whole(slot).spread(loss), earlier.spread),
        mean_spread=jnp.minimum(errors.mean_spread * loss[:, None, None], earlier.mean_spread),
        missed=errors.missed * gain[..., None],
    )
    h = mix_estimate(slot, white.channel.h, whitening.back, jammed)
    return white._replace(
        channel=white.channel._replace(h=h, errors=errors),
        reading=white.reading._replace(rsrp=rsrp),
        noise_var=white.noise_var * loss,
    )

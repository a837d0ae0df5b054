"""Straight lines between the DM-RS positions, as in cuPHY's model."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import phasor
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import count
from jaxphy.nr.tracking.channel import Channel, no_errors
from jaxphy.nr.tracking.patterns import position_times


@jax.numpy_rank_promotion("allow")
@jax.numpy_dtype_promotion("standard")
def line_weights(
    slot: Slot, rotation: Float32[Array, "group layer"]
) -> Complex64[Array, "group layer 14 position"]:
    """Each symbol lies on the line through the two nearest positions, in a frame that turns.

    A double symbol counts at its first symbol, and has the phase of its middle.
    """
    positions, last = slot.rows.dmrs_positions[:, None], slot.rows.num_positions[:, None, None] - 1
    symbol, index = count(SYMBOLS_PER_SLOT)[:, None], count(slot.limits.max_positions)
    passed = ((positions <= symbol) & (index > 0) & (index < last)).sum(axis=2, keepdims=True)
    is_before, is_after = index == passed, index == jnp.minimum(passed + 1, last)
    before, after = ((x * positions).sum(axis=2, keepdims=True) for x in (is_before, is_after))
    progress = (symbol - before).astype(jnp.float32) / jnp.maximum(after - before, 1).astype(
        jnp.float32
    )
    shares = jnp.where(last == 0, is_before, is_before * (1 - progress) + is_after * progress)
    lags = symbol.astype(jnp.float32) - position_times(slot)[:, None]
    return shares[:, None] * phasor(rotation[..., None, None] * lags[:, None])


def held_channel(slot: Slot, h: Array) -> Channel:
    """Each position's estimate holds until the next, which is all that its own pilots need."""
    if h.shape[2] == SYMBOLS_PER_SLOT:
        return Channel(h, None, no_errors(slot))
    symbol = count(SYMBOLS_PER_SLOT)[None, :, None]
    begun = (slot.rows.dmrs_positions[:, None] <= symbol) & slot.has_position[:, None]
    weights = begun & ~jnp.pad(begun[..., 1:], [(0, 0), (0, 0), (0, 1)])
    weights = jnp.repeat(weights[:, None].astype(jnp.complex64), h.shape[1], axis=1)
    return Channel(h, weights, no_errors(slot))

"""Sums of products of an estimate, from which its power, motion and timing follow."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import squared_magnitude
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.slot.geometry import Slot, leading
from jaxphy.nr.slot.parts import Part, stage, sum_parts
from jaxphy.nr.tracking.channel import cut_estimate


class Moments(NamedTuple):
    """Means over the antennas and the subcarriers, summed over the layers of each layer's UE."""

    correlation: Complex64[Array, "group layer position position"]
    step: Complex64[Array, "group layer"]  # a subcarrier times the conjugate of the next
    step_power: Float32[Array, "group layer"]  # the mean power of those two


class Reading(NamedTuple):
    """Of each layer's UE."""

    rsrp: Float32[Array, "group layer"]
    rotation: Float32[Array, "group layer"]  # in turns per symbol
    slope: Float32[Array, "group layer"]  # in turns per subcarrier


@stage
def measure_moments(slot: Slot, h: Complex64[Array, "antenna layer position _"]) -> Moments:
    def add_up(part: Part) -> Moments:
        own = cut_estimate(part, h)
        products = jnp.sum(own[:, :, :, None] * own[:, :, None].conj(), axis=0)
        # Pairs stay within a PRB, as a precoder may change between two.
        following, paired = jnp.roll(own, -1, axis=3), part.subcarrier < SUBCARRIERS_PER_PRB - 1
        power = (squared_magnitude(own) + squared_magnitude(following)) / 2
        steps = (jnp.where(paired, x.sum(axis=(0, 2)), 0) for x in (own * following.conj(), power))
        return Moments(*map(part.total, (products, *steps)))

    num_prb = (len(h) * jnp.maximum(slot.rows.num_prb, 1)).astype(jnp.float32)
    num_pairs = (SUBCARRIERS_PER_PRB - 1) * num_prb * slot.rows.num_positions
    counts = SUBCARRIERS_PER_PRB * num_prb, num_pairs, num_pairs
    sums = zip(sum_parts(slot, add_up), counts, strict=True)
    return Moments(*(slot.sum_over_ue(x) * leading(1 / count, x) for x, count in sums))

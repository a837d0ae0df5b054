"""The first pass of a tracked delay: sums of products of neighbouring pilots.

A lane takes one sample, a pilot or a pair, and gets its neighbour from the next lane. Each block
leaves one partial sum, and the filtering kernel adds them up, so no atomics are needed and the
result is the same on every run.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.pilots import Despreader, read_layer
from pallas_kernels.channel_estimation.plan import SUBCARRIERS_PER_PRB, Plan, Slot
from pallas_kernels.channel_estimation.work import Split, split_work
from pallas_kernels.complex_pair import Complex
from pallas_kernels.launch import LANES_PER_WARP
from pallas_kernels.sizes import ceil_div

_PRODUCTS_PER_WARP = LANES_PER_WARP - 1  # The last lane has no neighbour.
_ANTENNAS_AT_ONCE = 4
_SMALLEST_PEAK = 2.0**-126


class Scaled(NamedTuple):
    """A sum of products, divided by the square of `_unit(peak)` to stay in float32's range."""

    total: Complex
    peak: Array

    def rescaled(self, peak: Array) -> Complex:
        ratio = _unit(self.peak) * _inverse_unit(peak)
        return self.total * (ratio * ratio)


def sum_lag_products(plan: Plan, batch: launch.Shape, slot: Slot) -> Array:
    """Return `[*batch, block, 4]` partial sums for `tracked_slope`."""
    num_stretches = ceil_div(_num_samples(plan) - 1, _PRODUCTS_PER_WARP)
    # A warp takes every antenna: fewer blocks leave fewer sums for each filtering warp to read.
    split = split_work(plan, num_stretches, plan.num_antennas, _ANTENNAS_AT_ONCE)
    (partial_sums,) = launch.run(
        functools.partial(_sum_block, plan, split),
        [slot],
        [jax.ShapeDtypeStruct((split.num_blocks, 4), jnp.float32)],
        batch=batch,
        num_blocks=split.num_blocks,
        name="sum_lag_products",
    )
    return partial_sums


def tracked_slope(plan: Plan, partial_sums: Any) -> Array:
    """The group's delay in turns per subcarrier. Every warp adds up the partial sums itself."""
    num_sums = partial_sums.shape[0]
    block = (
        LANES_PER_WARP * lanes.iota((ceil_div(num_sums, LANES_PER_WARP),)) + lanes.lane_in_warp()
    )
    re, im, peak, _ = lanes.gather_vector(partial_sums, 4 * block, 4, mask=block < num_sums)
    highest = lanes.warp_reduce(jnp.maximum, _fold(jnp.maximum, peak))
    terms = Scaled(Complex(re, im), peak).rescaled(highest)
    total = jax.tree.map(lambda x: lanes.warp_reduce(operator.add, _fold(operator.add, x)), terms)
    assert plan.lag_spacing
    return slope_of(total, plan.lag_spacing)


def slope_of(lag_product: Complex, spacing: int) -> Array:
    silent = (lag_product.re == 0) & (lag_product.im == 0)
    angle = jnp.arctan2(-lag_product.im, jnp.where(silent, jnp.float32(1), lag_product.re))
    return angle * (1 / (2 * math.pi * spacing))


def _sum_block(plan: Plan, split: Split, block: Array, slot: Slot, partial_sums: Any) -> None:
    assert plan.lag_spacing
    task = split.task(block)
    layer = read_layer(plan, slot, task.layer)
    lane = lanes.lane_in_warp()
    sample = task.stretch * _PRODUCTS_PER_WARP + lane
    last_sample = _num_samples(plan) - 1
    per_block = plan.lag_block_subcarriers // plan.lag_spacing
    _, place = launch.unravel(sample, (-1, per_block))
    has_neighbour = (lane < _PRODUCTS_PER_WARP) & (sample < last_sample) & (place < per_block - 1)
    counted = task.active & has_neighbour

    pilots_per_sample = 2 if plan.lag_spacing == plan.pair_spacing else 1
    pilot = pilots_per_sample * jnp.minimum(sample, last_sample) + lanes.iota((pilots_per_sample,))
    despreader = Despreader(plan, slot, layer, task.position, pilot, Complex(1.0, 0.0))

    def add_antennas(step: Array, sums: Scaled) -> Scaled:
        first = task.first_antenna + step * split.antennas_at_once
        samples = [
            jax.tree.map(functools.partial(_fold, operator.add), despreader.read(first + i))
            for i in range(split.antennas_at_once)
        ]
        return _add_products(sums, samples)

    zero = lanes.spread(jnp.float32(0))
    sums = lanes.loop(split.num_steps, add_antennas, Scaled(Complex(zero, zero), zero))

    peak = lanes.spread(jnp.max(sums.peak))
    total = jax.tree.map(lambda x: jnp.sum(jnp.where(counted, x, zero)), sums.rescaled(peak))
    first_lane = lanes.lane_index() == 0
    for offset, value in enumerate((total.re, total.im, peak, zero)):
        lanes.scatter(partial_sums, 4 * block + offset, value, first_lane)


def _add_products(sums: Scaled, samples: Sequence[Complex]) -> Scaled:
    next_lane = (lanes.lane_in_warp() + 1) & (LANES_PER_WARP - 1)

    def from_next_lane(value: Array) -> Array:
        return lanes.shuffle(value, next_lane)

    own_peak = functools.reduce(jnp.maximum, map(abs, jax.tree.leaves(samples)), sums.peak)
    peak = jnp.maximum(own_peak, from_next_lane(own_peak))
    total, inverse = sums.rescaled(peak), _inverse_unit(peak)
    for sample in samples:
        total += (sample * inverse).conj() * (jax.tree.map(from_next_lane, sample) * inverse)
    return Scaled(total, peak)


def _num_samples(plan: Plan) -> int:
    assert plan.lag_spacing
    return SUBCARRIERS_PER_PRB * plan.num_prb // plan.lag_spacing


def _fold(combine: Callable[[Array, Array], Array], value: Array) -> Array:
    return functools.reduce(combine, lanes.unstack(value))


def _exponent_bits(peak: Array) -> Array:
    return lax.bitcast_convert_type(jnp.maximum(peak, _SMALLEST_PEAK), jnp.int32) & 0x7F800000


def _unit(peak: Array) -> Array:
    """The power of two at or below `peak`."""
    return lax.bitcast_convert_type(_exponent_bits(peak), jnp.float32)


def _inverse_unit(peak: Array) -> Array:
    return lax.bitcast_convert_type(0x7F000000 - _exponent_bits(peak), jnp.float32)

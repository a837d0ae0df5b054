"""The first pass of a tracked delay: sums of products of neighbouring pilots.

A lane takes one sample, a pilot or a pair, and gets its neighbour from the next lane. Each block
leaves one partial sum, and the filtering kernel adds them up, so no atomics are needed and the
result is the same on every run.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.pilots import Despreader, Layer, read_layer
from pallas_kernels.channel_estimation.plan import SUBCARRIERS_PER_PRB, Plan, Slot
from pallas_kernels.channel_estimation.work import Task, Walk, split_work
from pallas_kernels.complex_pair import Complex
from pallas_kernels.launch import LANES_PER_WARP
from pallas_kernels.sizes import ceil_div

PRODUCTS_PER_WARP = LANES_PER_WARP - 1  # The last lane has no neighbour.
ANTENNAS_AT_ONCE = 4
_SMALLEST_PEAK = 2.0**-126


class Scaled(NamedTuple):
    """A sum of products, divided by the square of `_unit(peak)` to stay in float32's range."""

    total: Complex
    peak: Array

    def rescaled(self, peak: Array) -> Complex:
        ratio = _unit(self.peak) * _inverse_unit(peak)
        return self.total * (ratio * ratio)


class Samples(NamedTuple):
    """A layer's samples at one position: static for a lone group, and per-lane in a schedule."""

    total: Any
    per_block: Any  # Neighbours in different blocks are not compared.
    paired: Any  # 1 if a sample is the sum of two pilots, else 0


def sum_lag_products(plan: Plan, batch: launch.Shape, slot: Slot) -> Array:
    """Return `[*batch, block, 4]` partial sums for `tracked_slope`."""
    assert plan.lag_spacing
    samples = Samples(
        total=SUBCARRIERS_PER_PRB * plan.num_prb // plan.lag_spacing,
        per_block=plan.lag_block_subcarriers // plan.lag_spacing,
        paired=int(plan.lag_spacing == plan.pair_spacing),
    )
    num_stretches = ceil_div(samples.total - 1, PRODUCTS_PER_WARP)
    # A warp takes every antenna: fewer blocks leave fewer sums for each filtering warp to read.
    split = split_work(plan, num_stretches, plan.num_antennas, ANTENNAS_AT_ONCE)

    def sum_block(block: Array, slot: Slot, partial_sums: Any) -> None:
        task = split.task(block)
        layer = read_layer(plan, slot, task.layer)
        store_sum(partial_sums, block, sum_tasks(plan, split.walk, task, slot, layer, samples))

    (partial_sums,) = launch.run(
        sum_block,
        [slot],
        [jax.ShapeDtypeStruct((split.num_blocks, 4), jnp.float32)],
        batch=batch,
        num_blocks=split.num_blocks,
        name="sum_lag_products",
    )
    return partial_sums


def tracked_slope(partial_sums: Any, spacing: Any, first: Any = 0, count: Any = None) -> Array:
    """A group's delay in turns per subcarrier. Every warp adds up the partial sums itself.

    They are `[..., block, 4]`, of which the group has `count` from `first` on, by default all.
    """
    capacity = partial_sums.shape[-2]
    block = (
        LANES_PER_WARP * lanes.iota((ceil_div(capacity, LANES_PER_WARP),)) + lanes.lane_in_warp()
    )
    written = block < (capacity if count is None else count)
    re, im, peak, _ = lanes.gather_vector(partial_sums, 4 * (first + block), 4, written)
    highest = lanes.warp_reduce(jnp.maximum, lanes.fold(jnp.maximum, peak))
    terms = Scaled(Complex(re, im), peak).rescaled(highest)
    total = terms.map(lambda x: lanes.warp_reduce(operator.add, lanes.fold(operator.add, x)))
    return slope_of(total, spacing)


def slope_of(lag_product: Complex, spacing: Any) -> Array:
    silent = (lag_product.re == 0) & (lag_product.im == 0)
    angle = jnp.arctan2(-lag_product.im, jnp.where(silent, jnp.float32(1), lag_product.re))
    return angle * (1 / (2 * math.pi * spacing))


def sum_tasks(
    plan: Plan, walk: Walk, task: Task, slot: Any, layer: Layer, samples: Samples
) -> Scaled:
    """The sum over the tasks of a block's warps."""
    lane = lanes.lane_in_warp()
    sample, last_sample = task.stretch * PRODUCTS_PER_WARP + lane, samples.total - 1
    in_block = lanes.divide(sample, samples.per_block)[1] < samples.per_block - 1
    counted = task.active & (lane < PRODUCTS_PER_WARP) & (sample < last_sample) & in_block

    # Where pairs and single pilots mix, a single one is read twice.
    num_reads = 1 + samples.paired if isinstance(samples.paired, int) else 2
    first_pilot = jnp.minimum(sample, last_sample) << samples.paired
    pilot = first_pilot + samples.paired * lanes.iota((num_reads,))
    despreader = Despreader(plan, slot, layer, task.position, pilot, Complex(1.0, 0.0))

    def add_antennas(step: Array, sums: Scaled) -> Scaled:
        first = task.first_antenna + step * walk.antennas_at_once
        heard = [
            despreader.read(first + i).map(functools.partial(lanes.fold, operator.add))
            for i in range(walk.antennas_at_once)
        ]
        return _add_products(sums, heard)

    zero = lanes.spread(jnp.float32(0))
    sums = lanes.loop(walk.num_steps, add_antennas, Scaled(Complex(zero, zero), zero))
    peak = lanes.spread(jnp.max(sums.peak))
    return Scaled(sums.rescaled(peak).map(lambda x: jnp.sum(jnp.where(counted, x, zero))), peak)


def store_sum(partial_sums: Any, index: Array, sums: Scaled) -> None:
    values = [sums.total.re, sums.total.im, sums.peak, jnp.float32(0)]
    lanes.scatter_vector(partial_sums, 4 * index, values, lanes.lane_index() == 0)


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


def _exponent_bits(peak: Array) -> Array:
    return lax.bitcast_convert_type(jnp.maximum(peak, _SMALLEST_PEAK), jnp.int32) & 0x7F800000


def _unit(peak: Array) -> Array:
    """The power of two at or below `peak`."""
    return lax.bitcast_convert_type(_exponent_bits(peak), jnp.float32)


def _inverse_unit(peak: Array) -> Array:
    return lax.bitcast_convert_type(0x7F000000 - _exponent_bits(peak), jnp.float32)

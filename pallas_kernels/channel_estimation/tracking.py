"""The first pass of a tracked delay: sums of products of neighbouring pilots.

A lane takes one pair of pilots, and gets its neighbour from the next lane. Each block leaves one
partial sum, and the filtering kernel adds them up, so no atomics are needed and the result is the
same on every run. A lone layer needs the further sums of `delay_rules`, and so twice the room.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.pilots import Despreader, Layer, read_layer
from pallas_kernels.channel_estimation.plan import Plan, Slot
from pallas_kernels.channel_estimation.work import Task, Walk, split_work
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.delay_rules import LoneSums, lone_slope, lone_terms, slope_of
from pallas_kernels.shared.resource_map import SUBCARRIERS_PER_PRB
from pallas_kernels.shared.sizes import LANES_PER_WARP, ceil_div
from pallas_kernels.shared.transforms import Shape

PRODUCTS_PER_WARP = LANES_PER_WARP - 1  # The last lane has no neighbour.
ANTENNAS_AT_ONCE = 4
SUM_WIDTH, LONE_SUM_WIDTH = 4, 8  # floats in a partial sum
_SMALLEST_PEAK = 2.0**-126


class Scaled(NamedTuple):
    """Sums of products, divided by the square of `_unit(peak)` to stay in float32's range."""

    total: Any  # `Complex`, or `LoneSums`
    peak: Array

    def rescaled(self, peak: Array) -> Any:
        ratio = _unit(self.peak) * _inverse_unit(peak)
        square = ratio * ratio
        return jax.tree.map(lambda x: x * square, self.total)


class Pairs(NamedTuple):
    """A layer's pairs at one position: static for a lone group, and per-lane in a schedule."""

    total: Any
    per_block: Any  # Neighbours in different blocks are not compared.


def sum_lag_products(plan: Plan, batch: Shape, slot: Slot) -> Array:
    """Return `[*batch, block, width]` partial sums for `tracked_slope`."""
    pairs, lone = _pairs(plan), plan.num_layers == 1
    num_stretches = ceil_div(pairs.total - 1, PRODUCTS_PER_WARP)
    # A warp takes every antenna: fewer blocks leave fewer sums for each filtering warp to read.
    split = split_work(plan, num_stretches, plan.num_antennas, ANTENNAS_AT_ONCE)

    def sum_block(block: Array, slot: Slot, partial_sums: Any) -> None:
        task = split.task(block)
        layer = read_layer(plan, slot, task.layer)
        sums = sum_tasks(plan, split.walk, task, slot, layer, pairs, lone=lone)
        store_sum(partial_sums, block, sums)

    width = LONE_SUM_WIDTH if lone else SUM_WIDTH
    (partial_sums,) = launch.run(
        sum_block,
        [slot],
        [jax.ShapeDtypeStruct((split.num_blocks, width), jnp.float32)],
        batch=batch,
        num_blocks=split.num_blocks,
        name="sum_lag_products",
    )
    return partial_sums


def tracked_slope(plan: Plan, partial_sums: Any) -> Array:
    """A group's delay in turns per subcarrier. Every warp adds up the partial sums itself."""
    if plan.num_layers > 1:
        return slope_of(add_up(partial_sums, lone=False), plan.pair_spacing)
    pairs, num_rows = _pairs(plan), plan.num_antennas * len(plan.positions)
    num_blocks = ceil_div(pairs.total, pairs.per_block)
    counts = float(num_rows * (pairs.total - num_blocks)), float(num_rows * num_blocks)
    return lone_slope(add_up(partial_sums, lone=True), *counts, plan.pilot_gap, plan.pair_spacing)


def add_up(partial_sums: Any, first: Any = 0, count: Any = None, *, lone: bool) -> Any:
    """The total of `count` of the `[..., block, width]` sums from `first` on, by default of all."""
    capacity, width = partial_sums.shape[-2:]
    block = (
        LANES_PER_WARP * lanes.iota((ceil_div(capacity, LANES_PER_WARP),)) + lanes.lane_in_warp()
    )
    written = block < (capacity if count is None else count)
    start = width * (first + block)
    re, im, peak, power = lanes.gather_vector(partial_sums, start, 4, written)
    terms: Any = Complex(re, im)
    if lone:
        rest = lanes.gather_vector(partial_sums, start + 4, 4, written)
        terms = LoneSums(terms, Complex(*rest[:2]), Complex(*rest[2:]), power)
    highest = lanes.warp_reduce(jnp.maximum, lanes.fold(jnp.maximum, peak))
    return jax.tree.map(
        lambda x: lanes.warp_reduce(operator.add, lanes.fold(operator.add, x)),
        Scaled(terms, peak).rescaled(highest),
    )


def sum_tasks(
    plan: Plan, walk: Walk, task: Task, slot: Any, layer: Layer, pairs: Pairs, *, lone: bool
) -> Scaled:
    """The sum over the tasks of a block's warps."""
    lane = lanes.lane_in_warp()
    pair, last_pair = task.stretch * PRODUCTS_PER_WARP + lane, pairs.total - 1
    place, last_place = lanes.divide(pair, pairs.per_block)[1], pairs.per_block - 1
    counted = task.active & (lane < PRODUCTS_PER_WARP) & (pair < last_pair) & (place < last_place)
    pilot = (jnp.minimum(pair, last_pair) << 1) + lanes.iota((2,))
    despreader = Despreader(plan, slot, layer, task.position, pilot, Complex(1.0, 0.0))

    def read(antenna: Array) -> list[Complex]:
        pilots = despreader.read(antenna)
        both = list(map(Complex, lanes.unstack(pilots.re), lanes.unstack(pilots.im)))
        return both if lone else [both[0] + both[1]]

    def multiply(own: list[Complex], following: list[Complex]) -> Any:
        if lone:
            return lone_terms(own, following, (place + 1 == last_place) | (pair + 1 == last_pair))
        return own[0].conj() * following[0]

    def add_antennas(step: Array, sums: Scaled) -> Scaled:
        first = task.first_antenna + step * walk.antennas_at_once
        heard = [read(first + i) for i in range(walk.antennas_at_once)]
        return _add_products(sums, heard, multiply)

    zero = lanes.spread(jnp.float32(0))
    nothing = Complex(zero, zero)
    start = Scaled(LoneSums(nothing, nothing, nothing, zero) if lone else nothing, zero)
    sums = lanes.loop(walk.num_steps, add_antennas, start)
    peak = lanes.spread(jnp.max(sums.peak))
    total = jax.tree.map(lambda x: jnp.sum(jnp.where(counted, x, zero)), sums.rescaled(peak))
    return Scaled(total, peak)


def store_sum(partial_sums: Any, index: Array, sums: Scaled, mask: Array | None = None) -> None:
    start, first_lane = partial_sums.shape[-1] * index, lanes.lane_index() == 0
    if mask is not None:
        first_lane &= mask
    own, power = sums.total, jnp.float32(0)
    if isinstance(sums.total, LoneSums):
        own, other, single, power = sums.total
        rest = [other.re, other.im, single.re, single.im]
        lanes.scatter_vector(partial_sums, start + 4, rest, first_lane)
    lanes.scatter_vector(partial_sums, start, [own.re, own.im, sums.peak, power], first_lane)


def _pairs(plan: Plan) -> Pairs:
    return Pairs(
        total=SUBCARRIERS_PER_PRB * plan.num_prb // plan.pair_spacing,
        per_block=plan.lag_block_subcarriers // plan.pair_spacing,
    )


def _add_products(
    sums: Scaled, heard: Sequence[list[Complex]], multiply: Callable[..., Any]
) -> Scaled:
    next_lane = (lanes.lane_in_warp() + 1) & (LANES_PER_WARP - 1)

    def from_next_lane(value: Array) -> Array:
        return lanes.shuffle(value, next_lane)

    own_peak = functools.reduce(jnp.maximum, map(abs, jax.tree.leaves(heard)), sums.peak)
    peak = jnp.maximum(own_peak, from_next_lane(own_peak))
    total, inverse = sums.rescaled(peak), _inverse_unit(peak)
    for samples in heard:
        following = jax.tree.map(from_next_lane, samples)
        terms = multiply([x * inverse for x in samples], [x * inverse for x in following])
        total = jax.tree.map(operator.add, total, terms)
    return Scaled(total, peak)


def _exponent_bits(peak: Array) -> Array:
    return lax.bitcast_convert_type(jnp.maximum(peak, _SMALLEST_PEAK), jnp.int32) & 0x7F800000


def _unit(peak: Array) -> Array:
    """The power of two at or below `peak`."""
    return lax.bitcast_convert_type(_exponent_bits(peak), jnp.float32)


def _inverse_unit(peak: Array) -> Array:
    return lax.bitcast_convert_type(0x7F000000 - _exponent_bits(peak), jnp.float32)

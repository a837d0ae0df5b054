"""The first pass of a schedule's tracked delays. A block's warps take four tasks of one group."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.plan import Plan
from pallas_kernels.channel_estimation.scheduled.queue import Queue, read_own_groups
from pallas_kernels.channel_estimation.scheduled.rows import (
    Capacity,
    Group,
    ScheduledSlot,
    read_group,
    read_layer,
)
from pallas_kernels.channel_estimation.tracking import (
    ANTENNAS_AT_ONCE,
    LONE_SUM_WIDTH,
    PRODUCTS_PER_WARP,
    Pairs,
    add_up,
    store_sum,
    sum_tasks,
)
from pallas_kernels.channel_estimation.work import Task, Walk, largest_divisor
from pallas_kernels.lanes import choose
from pallas_kernels.shared.delay_rules import lone_slope, slope_of
from pallas_kernels.shared.resource_map import SUBCARRIERS_PER_PRB
from pallas_kernels.shared.schedule_table import Columns
from pallas_kernels.shared.sizes import WARPS_PER_BLOCK, ceil_div
from pallas_kernels.shared.transforms import Shape

_BLOCKS_PER_MULTIPROCESSOR = {1: 8, 2: 6}  # by DM-RS length, for up to 64 or 80 registers
_LONE_ANTENNAS_AT_ONCE = 1  # More would cost every group registers, and so warps in flight.


def sum_schedule_lags(capacity: Capacity, batch: Shape, slot: ScheduledSlot) -> Array:
    """Return `[*batch, row, block, 8]` partial sums. A row fills only as many as it needs."""
    most_sums = ceil_div(_most_tasks(capacity, capacity.plan.num_prb), WARPS_PER_BLOCK)
    in_all_cells = _most_tasks(capacity, capacity.num_cells * capacity.num_grid_prb)
    most_tasks = in_all_cells + capacity.num_rows * _most_tasks(capacity, 1)
    num_blocks = capacity.num_blocks(
        batch, _BLOCKS_PER_MULTIPROCESSOR[capacity.plan.length], most_tasks
    )
    (partial_sums,) = launch.run(
        functools.partial(_sum_block, capacity, num_blocks),
        [slot],
        [jax.ShapeDtypeStruct((capacity.num_rows, most_sums, LONE_SUM_WIDTH), jnp.float32)],
        batch=batch,
        num_blocks=num_blocks,
        shared=Queue.buffers(capacity),
        name="sum_schedule_lags",
    )
    return partial_sums


def group_slope(plan: Plan, partial_sums: Any, group: Group) -> Array:
    """A group's delay in turns per subcarrier; 0 if it has no place."""
    first = group.row_index * partial_sums.shape[1]
    count = choose(group.placed, _count_sums(plan, group.row), 0)

    def of_one_layer() -> Array:
        pairs, num_rows = _pairs(plan, group.row), plan.num_antennas * group.row.num_positions
        num_blocks, _ = lanes.divide(pairs.total + pairs.per_block - 1, pairs.per_block)
        counts = [
            (num_rows * n).astype(jnp.float32) for n in (pairs.total - num_blocks, num_blocks)
        ]
        sums = add_up(partial_sums, first, count, lone=True)
        return lone_slope(sums, counts[0], counts[1], plan.pilot_gap, plan.pair_spacing)

    def of_several() -> Array:
        return slope_of(add_up(partial_sums, first, count, lone=False), plan.pair_spacing)

    return lanes.either(group.row.num_layers == 1, of_one_layer, of_several)


def _sum_block(
    capacity: Capacity,
    num_blocks: int,
    block: Array,
    slot: ScheduledSlot,
    partial_sums: Any,
    *shared: Any,
) -> None:
    plan, queue, groups = capacity.plan, Queue(*shared), read_own_groups(capacity, slot)
    total = queue.fill(groups, _count_sums(plan, groups.row))

    def take_turn(number: Array) -> None:
        index, which_sum = queue.find(lanes.spread(number))
        group = read_group(capacity, slot, index)
        pairs = _pairs(plan, group.row)
        warp = WARPS_PER_BLOCK * which_sum + lanes.warp_index()
        last = _count_tasks(plan, group.row) - 1
        rest, layer_index = lanes.divide(jnp.minimum(warp, last), group.row.num_layers)
        stretch, position = lanes.divide(rest, group.row.num_positions)
        task = Task(
            layer_index, position, stretch, group.row.cell * plan.num_antennas, warp <= last
        )
        layer = read_layer(capacity, slot, group, layer_index, position)
        is_lone = group.row.num_layers == 1

        def add(lone: bool) -> None:
            most = _LONE_ANTENNAS_AT_ONCE if lone else ANTENNAS_AT_ONCE
            at_once = largest_divisor(plan.num_antennas, most)
            walk = Walk(at_once, plan.num_antennas // at_once)
            sums = sum_tasks(plan, walk, task, slot, layer, pairs, lone=lone)
            store_sum(
                partial_sums,
                index * partial_sums.shape[1] + which_sum,
                sums,
                is_lone if lone else ~is_lone,
            )

        # The block's warps share a group, so all of them reach the barriers of a sum.
        lanes.either(is_lone, lambda: add(lone=True), lambda: add(lone=False))

    lanes.take_turns(block, total, num_blocks, take_turn)


def _pairs(plan: Plan, row: Columns) -> Pairs:
    """The plan's blocks are those of a group with one precoder."""
    per_prb = plan.pilots_per_prb // 2
    longest_block = plan.lag_block_subcarriers // SUBCARRIERS_PER_PRB
    block_prb = choose(row.prg_size > 0, jnp.minimum(row.prg_size, longest_block), longest_block)
    return Pairs(per_prb * row.num_prb, per_prb * block_prb)


def _count_tasks(plan: Plan, row: Columns) -> Array:
    num_products = _pairs(plan, row).total - 1
    num_stretches, _ = lanes.divide(num_products + (PRODUCTS_PER_WARP - 1), PRODUCTS_PER_WARP)
    return num_stretches * row.num_layers * row.num_positions


def _count_sums(plan: Plan, row: Columns) -> Array:
    return lanes.divide(_count_tasks(plan, row) + (WARPS_PER_BLOCK - 1), WARPS_PER_BLOCK)[0]


def _most_tasks(capacity: Capacity, num_prb: int) -> int:
    plan = capacity.plan
    num_stretches = ceil_div(plan.pilots_per_prb // 2 * num_prb - 1, PRODUCTS_PER_WARP)
    return num_stretches * plan.num_layers * capacity.limits.max_positions

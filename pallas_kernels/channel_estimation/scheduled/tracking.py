"""The first pass of a schedule's tracked delays. A block's warps take four tasks of one group."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.plan import SUBCARRIERS_PER_PRB, Plan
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
    PRODUCTS_PER_WARP,
    Samples,
    store_sum,
    sum_tasks,
    tracked_slope,
)
from pallas_kernels.channel_estimation.work import Task, Walk, largest_divisor
from pallas_kernels.lanes import choose
from pallas_kernels.launch import WARPS_PER_BLOCK
from pallas_kernels.schedule_table import Columns
from pallas_kernels.sizes import ceil_div

_BLOCKS_PER_MULTIPROCESSOR = {1: 8, 2: 6}  # by DM-RS length, which takes 64 or 80 registers


def sum_schedule_lags(capacity: Capacity, batch: launch.Shape, slot: ScheduledSlot) -> Array:
    """Return `[*batch, row, block, 4]` partial sums. A row fills only as many as it needs."""
    most_sums = ceil_div(_most_tasks(capacity, capacity.plan.num_prb), WARPS_PER_BLOCK)
    in_all_cells = _most_tasks(capacity, capacity.num_cells * capacity.num_grid_prb)
    most_tasks = in_all_cells + capacity.num_rows * _most_tasks(capacity, 1)
    num_blocks = capacity.num_blocks(
        batch, _BLOCKS_PER_MULTIPROCESSOR[capacity.plan.length], most_tasks
    )
    (partial_sums,) = launch.run(
        functools.partial(_sum_block, capacity, num_blocks),
        [slot],
        [jax.ShapeDtypeStruct((capacity.num_rows, most_sums, 4), jnp.float32)],
        batch=batch,
        num_blocks=num_blocks,
        shared=Queue.buffers(capacity),
        name="sum_schedule_lags",
    )
    return partial_sums


def group_slope(plan: Plan, partial_sums: Any, group: Group) -> Array:
    """A group's delay in turns per subcarrier; 0 if it has no place."""
    spacing = choose(_samples(plan, group.row).paired == 1, plan.pair_spacing, plan.pilot_gap)
    first = group.row_index * partial_sums.shape[1]
    count = choose(group.placed, _count_sums(plan, group.row), 0)
    return tracked_slope(partial_sums, spacing.astype(jnp.float32), first, count)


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
    at_once = largest_divisor(plan.num_antennas, ANTENNAS_AT_ONCE)
    walk = Walk(at_once, plan.num_antennas // at_once)

    def take_turn(number: Array) -> None:
        index, which_sum = queue.find(lanes.spread(number))
        group = read_group(capacity, slot, index)
        samples = _samples(plan, group.row)
        warp = WARPS_PER_BLOCK * which_sum + lanes.warp_index()
        last = _count_tasks(plan, group.row) - 1
        rest, layer_index = lanes.divide(jnp.minimum(warp, last), group.row.num_layers)
        stretch, position = lanes.divide(rest, group.row.num_positions)
        task = Task(
            layer_index, position, stretch, group.row.cell * plan.num_antennas, warp <= last
        )
        layer = read_layer(capacity, slot, group, layer_index, position)
        sums = sum_tasks(plan, walk, task, slot, layer, samples)
        store_sum(partial_sums, index * partial_sums.shape[1] + which_sum, sums)

    lanes.take_turns(block, total, num_blocks, take_turn)


def _samples(plan: Plan, row: Columns) -> Samples:
    """The plan's spacing and blocks are those of a lone layer with one precoder."""
    paired = choose(row.num_layers == 1, int(plan.lag_spacing == plan.pair_spacing), 1)
    per_prb = plan.pilots_per_prb >> paired
    longest_block = plan.lag_block_subcarriers // SUBCARRIERS_PER_PRB
    block_prb = choose(row.prg_size > 0, jnp.minimum(row.prg_size, longest_block), longest_block)
    return Samples(per_prb * row.num_prb, per_prb * block_prb, paired)


def _count_tasks(plan: Plan, row: Columns) -> Array:
    num_products = _samples(plan, row).total - 1
    num_stretches, _ = lanes.divide(num_products + (PRODUCTS_PER_WARP - 1), PRODUCTS_PER_WARP)
    return num_stretches * row.num_layers * row.num_positions


def _count_sums(plan: Plan, row: Columns) -> Array:
    return lanes.divide(_count_tasks(plan, row) + (WARPS_PER_BLOCK - 1), WARPS_PER_BLOCK)[0]


def _most_tasks(capacity: Capacity, num_prb: int) -> int:
    plan = capacity.plan
    assert plan.lag_spacing
    lone, paired = (
        ceil_div(SUBCARRIERS_PER_PRB * num_prb // spacing - 1, PRODUCTS_PER_WARP)
        for spacing in (plan.lag_spacing, plan.pair_spacing)
    )
    return max(lone, paired * plan.num_layers) * capacity.limits.max_positions

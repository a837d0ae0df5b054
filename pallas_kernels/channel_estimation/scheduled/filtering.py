"""The pass that writes a schedule's estimate. A task is one strip of one layer."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.filtering import (
    ANTENNAS_AT_ONCE,
    delay_seconds,
    filter_strip,
    nan_unless,
)
from pallas_kernels.channel_estimation.plan import Plan, Tables
from pallas_kernels.channel_estimation.scheduled.claims import Claims
from pallas_kernels.channel_estimation.scheduled.queue import Queue, read_own_groups
from pallas_kernels.channel_estimation.scheduled.rows import (
    Capacity,
    ScheduledSlot,
    has_legal_pilots,
    read_group,
    read_layer,
)
from pallas_kernels.channel_estimation.scheduled.strips import clusters_of
from pallas_kernels.channel_estimation.scheduled.tracking import group_slope
from pallas_kernels.channel_estimation.work import Task, Walk, largest_divisor
from pallas_kernels.lanes import choose
from pallas_kernels.launch import WARPS_PER_BLOCK

_REGISTERS_PER_LANE = {1: 128, 2: 168}  # at most, as assembled for each DM-RS length
_MAX_DOUBLINGS = 5


class _Inputs(NamedTuple):
    slot: ScheduledSlot
    partial_sums: Any
    tables: Tables


class _Progress(NamedTuple):
    task: Array
    first_tap: Array


class _Part(NamedTuple):
    """A task, or half of one whose window has 8 PRBs. Whole, it would take too many registers."""

    row: Array
    number: Array  # among the row's tasks
    doublings: Array
    first_tap: Array
    active: Array


class _Reports(NamedTuple):
    delay: Any
    valid: Any
    overlapping: Any

    def write(self, row: Array, values: "_Reports", mask: Array) -> None:
        for ref, value in zip(self, values, strict=True):
            lanes.scatter(ref, row, value, mask)


def filter_schedule(
    capacity: Capacity,
    batch: launch.Shape,
    slot: ScheduledSlot,
    partial_sums: Array | None,
    tables: Tables,
    into: Array | None,
) -> tuple[Array, ...]:
    """Return the estimate and the `_Reports`. Unclaimed PRBs are those of `into`, or else zero."""
    plan, limits = capacity.plan, capacity.limits
    planes = (plan.num_antennas, plan.num_layers, limits.max_positions)
    h = jax.ShapeDtypeStruct((capacity.num_cells, *planes, plan.grid_subcarriers), jnp.complex64)
    reports = [jax.ShapeDtypeStruct((capacity.num_rows,), t) for t in (jnp.float32, bool, bool)]
    num_prb = capacity.num_cells * capacity.num_grid_prb
    most_strips = 2 * min(capacity.num_rows, num_prb) + num_prb * limits.max_positions // 8
    most_tasks = most_strips * plan.num_layers << _most_doublings(plan)
    num_blocks = capacity.num_blocks(batch, _REGISTERS_PER_LANE[plan.length], most_tasks)
    return launch.run(
        functools.partial(_filter_block, capacity, num_blocks, into is None),
        [_Inputs(slot, partial_sums, tables)],
        [h, *reports] if into is None else reports,
        updated=[] if into is None else [into],
        batch=batch,
        num_blocks=num_blocks,
        shared=[Claims.buffer(capacity), *Queue.buffers(capacity)],
        name="filter_schedule",
    )


def _filter_block(
    capacity: Capacity,
    num_blocks: int,
    clear: bool,
    block: Array,
    inputs: _Inputs,
    h: Any,
    *refs: Any,
) -> None:
    reports, claims, queue = _Reports(*refs[:3]), Claims(capacity, refs[3]), Queue(*refs[4:])
    groups = read_own_groups(capacity, inputs.slot)
    claims.fill(groups)
    total = queue.fill(groups, clusters_of(groups.row).num_strips * groups.row.num_layers)

    padding = groups.row.num_prb == 0
    without_tasks = (block == 0) & ~groups.placed & (groups.index < capacity.num_rows)
    unplaced = _Reports(0 * nan_unless(padding), padding, groups.placed)
    reports.write(groups.index, unplaced, without_tasks)

    num_warps = WARPS_PER_BLOCK * num_blocks
    doublings = _choose_doublings(capacity.plan, total, num_warps)
    total <<= doublings

    def take_turn(progress: _Progress) -> _Progress:
        task, first_tap = progress
        row, number = queue.find(jnp.minimum(task, total - 1), doublings)
        part = _Part(row, number, doublings, first_tap, active=task < total)
        next_tap = _filter_part(capacity, inputs, claims, h, reports, part)
        return _Progress(choose(next_tap == 0, task + num_warps, task), next_tap)

    start = _Progress(WARPS_PER_BLOCK * block + lanes.warp_index(), lanes.spread(jnp.int32(0)))
    lanes.while_any(lambda progress: progress.task < total, lanes.unhoisted(take_turn), start)
    if clear:
        claims.clear_the_rest(h, block, num_blocks)


def _filter_part(
    capacity: Capacity, inputs: _Inputs, claims: Claims, h: Any, reports: _Reports, part: _Part
) -> Array:
    """Return the tap at which the task's next part begins, or 0 if it is done."""
    plan, (slot, partial_sums, tables), doublings = capacity.plan, inputs, part.doublings
    group = read_group(capacity, slot, part.row)
    # Layers come last, so that a block's warps find each other's pilots in the L1 cache.
    rest, layer_index = lanes.divide(part.number, group.row.num_layers)
    run, strip_index = rest & ((1 << doublings) - 1), rest >> doublings
    strip, position = clusters_of(group.row).strip(strip_index)
    layer = read_layer(capacity, slot, group, layer_index, position)

    overlapping = claims.overlap(group)
    valid = has_legal_pilots(capacity.limits, slot, group) & ~overlapping
    slope = None if partial_sums is None else group_slope(plan, partial_sums, group)
    reporter = part.active & (part.number == 0) & (lanes.lane_in_warp() == 0)

    def report(_: None) -> None:
        seconds = delay_seconds(tables, slope) * nan_unless(valid)
        reports.write(part.row, _Reports(seconds, valid, overlapping), reporter)

    lanes.if_any(reporter, report, None)

    first_antenna = group.row.cell * plan.num_antennas + run * (plan.num_antennas >> doublings)
    task = Task(layer_index, position, strip_index, first_antenna, part.active)
    at_once = largest_divisor(plan.num_antennas, ANTENNAS_AT_ONCE)
    walk = Walk(at_once, (plan.num_antennas // at_once) >> doublings)
    gain = _pilot_gain(plan, group.row.num_cdm_groups_without_data) * nan_unless(valid)
    place = layer.first_subcarrier, part.first_tap
    filter_strip(plan, walk, task, slot, tables, layer, strip, slope, gain, h, *place)
    next_tap = part.first_tap + plan.pilots_per_prb * plan.window_prb
    return choose(next_tap < plan.pilots_per_prb * strip.window_size, next_tap, 0)


def _most_doublings(plan: Plan) -> int:
    """How often a task can be cut into two, each with half of its antennas."""
    num_steps = plan.num_antennas // largest_divisor(plan.num_antennas, ANTENNAS_AT_ONCE)
    return min((num_steps & -num_steps).bit_length() - 1, _MAX_DOUBLINGS)


def _choose_doublings(plan: Plan, num_tasks: Array, num_warps: int) -> Array:
    """Spread a light load's antennas over the warps that would be idle."""
    fitting = (num_tasks <= num_warps >> n for n in range(1, _most_doublings(plan) + 1))
    return sum((choose(fits, 1, 0) for fits in fitting), jnp.int32(0))


def _pilot_gain(plan: Plan, num_cdm_groups: Array) -> Array:
    """What brings the pilots to the energy of 2 that the filters expect."""
    gain = jnp.float32(math.sqrt(2))
    for count in range(2, plan.num_cdm_groups + 1):
        gain = jnp.where(num_cdm_groups == count, jnp.float32(math.sqrt(2 / count)), gain)
    return gain

"""The pass that writes a schedule's estimate. A task is one strip of one layer."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.coefficients import Coefficients, Designed, Rotated
from pallas_kernels.channel_estimation.design.layer import Designs
from pallas_kernels.channel_estimation.filtering import (
    ANTENNAS_AT_ONCE,
    filter_strip,
    nan_unless,
)
from pallas_kernels.channel_estimation.pilots import Layer
from pallas_kernels.channel_estimation.plan import Plan, Tables
from pallas_kernels.channel_estimation.scheduled.claims import Claims
from pallas_kernels.channel_estimation.scheduled.queue import Queue, read_own_groups
from pallas_kernels.channel_estimation.scheduled.reports import Inputs, Reports, examine
from pallas_kernels.channel_estimation.scheduled.rows import (
    Capacity,
    ScheduledSlot,
    prg_size_of,
    read_group,
    read_layer,
    unboost,
)
from pallas_kernels.channel_estimation.scheduled.strips import clusters_of
from pallas_kernels.channel_estimation.strips import (
    NARROW_WINDOW_PRB,
    TILE_WIDTH,
    WIDE_WINDOW_PRB,
    Strip,
)
from pallas_kernels.channel_estimation.work import Task, Walk, largest_divisor
from pallas_kernels.lanes import choose
from pallas_kernels.shared.delay_profile import windows_of
from pallas_kernels.shared.resource_map import SUBCARRIERS_PER_PRB
from pallas_kernels.shared.sizes import WARPS_PER_BLOCK, is_power_of_two
from pallas_kernels.shared.transforms import Shape

# By DM-RS length. Three blocks fit at once, or two with double symbols, whose long tasks a second
# round of blocks evens out.
_BLOCKS_PER_MULTIPROCESSOR = {1: 3, 2: 4}
_MAX_DOUBLINGS = 5


class _Assignment(NamedTuple):
    row: Array
    number: Array  # among the row's tasks
    doublings: Array  # how often every task is cut into two, each with half of the antennas
    active: Array


def filter_schedule(
    capacity: Capacity,
    batch: Shape,
    slot: ScheduledSlot,
    partial_sums: Array | None,
    tables: Tables | Designs,
    wide_bank: Array | None,
    into: Array | None,
) -> tuple[Array, ...]:
    """Return the estimate and the `Reports`. Unclaimed PRBs are those of `into`, or else zero.

    With `ScheduledSlot.places` there are no reports, and unclaimed PRBs are not written.
    """
    plan, limits = capacity.plan, capacity.limits
    planes = (plan.num_antennas, plan.num_layers, limits.max_positions)
    shape: Shape = (capacity.num_cells, *planes, plan.grid_subcarriers)
    reports = Reports.buffers(capacity)
    if capacity.max_prb:
        shape, reports = (*planes, SUBCARRIERS_PER_PRB * capacity.max_prb), []
    h = jax.ShapeDtypeStruct(shape, jnp.complex64)
    num_prb = capacity.max_prb or capacity.num_cells * capacity.num_grid_prb
    most_strips = 2 * min(capacity.num_rows, num_prb) + num_prb * limits.max_positions // 8
    most_tasks = most_strips * plan.num_layers << _most_doublings(plan)
    num_blocks = capacity.num_blocks(batch, _BLOCKS_PER_MULTIPROCESSOR[plan.length], most_tasks)
    return launch.run(
        functools.partial(_filter_block, capacity, num_blocks, into is None),
        [Inputs(slot, partial_sums, tables, wide_bank)],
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
    inputs: Inputs,
    h: Any,
    *refs: Any,
) -> None:
    *report_refs, claimed, ends, warp_totals = refs
    reports = Reports(*report_refs) if report_refs else None
    claims, queue = Claims(capacity, claimed), Queue(ends, warp_totals)
    groups = read_own_groups(capacity, inputs.slot)
    if reports:
        claims.fill(groups)
    num_strips = clusters_of(groups.row, wide=inputs.wide).num_strips
    total = queue.fill(groups, num_strips * groups.row.num_layers)
    if reports:
        reports.write_unplaced(capacity, groups, block == num_blocks - 1)

    num_warps = WARPS_PER_BLOCK * num_blocks
    doublings = _choose_doublings(capacity.plan, total, num_warps)
    total <<= doublings

    def take_turn(first_task: Array) -> None:
        task = first_task + lanes.warp_index()
        found = queue.find(jnp.minimum(task, total - 1), doublings)
        assignment = _Assignment(*found, doublings, active=task < total)
        _filter_task(capacity, inputs, claims, h, assignment)

    lanes.take_turns(WARPS_PER_BLOCK * block, total, num_warps, take_turn)
    if reports:
        reports.write_placed(capacity, inputs, claims, block, num_blocks)
    if reports and clear:
        claims.clear_the_rest(h, block, num_blocks)


def _filter_task(
    capacity: Capacity, inputs: Inputs, claims: Claims, h: Any, assignment: _Assignment
) -> None:
    plan, slot, (row, number, doublings, active) = capacity.plan, inputs.slot, assignment
    group = read_group(capacity, slot, row)
    # Layers come last, so that a block's warps find each other's pilots in the L1 cache.
    rest, layer_index = lanes.divide(number, group.row.num_layers)
    share, strip_index = rest & ((1 << doublings) - 1), rest >> doublings
    clusters = clusters_of(group.row, wide=inputs.wide)
    tiles = clusters.tiles(strip_index, _most_doublings(plan) - doublings)
    layer = read_layer(capacity, slot, group, layer_index, tiles.position)
    slope, gain, first_output = None, unboost(plan, group.row), layer.first_subcarrier
    if group.place is None:
        slope, valid, _ = examine(capacity, inputs, claims, group)
        gain *= nan_unless(valid)
    else:
        # Antennas are counted through all cells, but here the cells share their rows of `h`.
        # Both terms may wrap, and their sum is right.
        first_output = SUBCARRIERS_PER_PRB * group.place - group.row.cell * math.prod(h.shape)

    num_antennas = plan.num_antennas >> (doublings + tiles.doublings)
    share = (share << tiles.doublings) + tiles.share
    first_antenna = group.row.cell * plan.num_antennas + share * num_antennas
    task = Task(layer_index, tiles.position, strip_index, first_antenna, active)
    coefficients: Coefficients
    if isinstance(inputs.tables, Designs):
        usual_size = windows_of(lanes.divide, group.row.num_prb, prg_size_of(group.row)).size
        number = row * plan.num_layers + layer_index
        coefficients = Designed(inputs.tables.weights, number, usual_size)
    else:
        # These filters expect pilots of energy 2.
        coefficients, gain = Rotated(inputs.tables, slope), gain * math.sqrt(2)
    _filter_by_window(
        plan, inputs, task, num_antennas, layer, tiles.strip, coefficients, gain, h, first_output
    )


def _filter_by_window(
    plan: Plan,
    inputs: Inputs,
    task: Task,
    num_antennas: Array,
    layer: Layer,
    strip: Strip,
    coefficients: Coefficients,
    gain: Array,
    h: Any,
    first_output: Array,
) -> None:
    """A window of 8 PRBs has code of its own, with one antenna at a time to save registers."""
    wide = strip.window_size == WIDE_WINDOW_PRB

    def run(
        plan: Plan, walk: Walk, task: Task, used: Coefficients, layer: Layer, strip: Strip
    ) -> None:
        filter_strip(plan, walk, task, inputs.slot, used, layer, strip, gain, h, first_output)

    def filter_narrow() -> None:
        # Of two shares with one antenna each, the first takes both.
        at_once = _antennas_at_once(plan)
        _, surplus = lanes.divide(task.first_antenna, at_once)
        active = task.active & ~wide & (surplus == 0)
        own_task = task._replace(first_antenna=task.first_antenna - surplus, active=active)
        walk = Walk(at_once, lanes.divide(num_antennas + (at_once - 1), at_once)[0])
        own = strip._replace(width=choose(wide, 0, strip.width))
        run(plan._replace(window_prb=NARROW_WINDOW_PRB), walk, own_task, coefficients, layer, own)

    def filter_wide() -> None:
        # The choices keep a narrow strip in bounds, as `either` asks.
        own_layer = layer._replace(
            first_subcarrier=choose(wide, layer.first_subcarrier, 0),
            first_pilot=choose(wide, layer.first_pilot, 0),
        )
        window_prb = choose(wide, strip.window_prb, 0)
        own = strip._replace(window_prb=window_prb, width=TILE_WIDTH, window_size=WIDE_WINDOW_PRB)
        assert isinstance(coefficients, Rotated)
        tables = coefficients.tables._replace(bank=inputs.wide_bank, small_bank=None)
        used = coefficients._replace(tables=tables)
        own_task = task._replace(active=task.active & wide)
        walk = Walk(1, num_antennas)
        run(plan._replace(window_prb=WIDE_WINDOW_PRB), walk, own_task, used, own_layer, own)

    if plan.num_prb < WIDE_WINDOW_PRB or not inputs.wide:
        filter_narrow()
    else:
        lanes.either(wide, filter_wide, filter_narrow)


def _antennas_at_once(plan: Plan) -> int:
    return largest_divisor(plan.num_antennas, ANTENNAS_AT_ONCE)


def _most_doublings(plan: Plan) -> int:
    """How often a task can be cut into two, each with half of its antennas."""
    at_least = 1 if is_power_of_two(plan.num_antennas) else _antennas_at_once(plan)
    num_steps = plan.num_antennas // at_least
    return min((num_steps & -num_steps).bit_length() - 1, _MAX_DOUBLINGS)


def _choose_doublings(plan: Plan, num_tasks: Array, num_warps: int) -> Array:
    """Spread a light load's antennas over the warps that would be idle."""
    fitting = (num_tasks <= num_warps >> n for n in range(1, _most_doublings(plan) + 1))
    return sum((choose(fits, 1, 0) for fits in fitting), jnp.int32(0))

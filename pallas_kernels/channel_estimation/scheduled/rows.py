"""A schedule's rows, as the kernels read and judge them."""

import functools
import math
import operator
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from pallas_kernels import gpus, lanes
from pallas_kernels.channel_estimation.pilots import Layer, clamp, sends_own_pilots, split_port
from pallas_kernels.channel_estimation.plan import Plan
from pallas_kernels.shared import schedule_rules as rules
from pallas_kernels.shared.delay_profile import WINDOW_PRB
from pallas_kernels.shared.resource_map import SUBCARRIERS_PER_PRB
from pallas_kernels.shared.schedule_rules import Limits
from pallas_kernels.shared.schedule_table import ENTRIES_PER_LOAD, PER_LAYER, Columns
from pallas_kernels.shared.sizes import WARPS_PER_BLOCK, ceil_div
from pallas_kernels.shared.transforms import Shape


class Capacity(NamedTuple):
    plan: Plan
    limits: Limits
    num_cells: int
    num_rows: int
    max_prb: int | None = None  # the length of an estimate with `ScheduledSlot.places`

    @property
    def num_grid_prb(self) -> int:
        return self.plan.grid_subcarriers // SUBCARRIERS_PER_PRB

    def num_blocks(self, batch: Shape, per_multiprocessor: int, most_tasks: int) -> int:
        """For each schedule of a batch: enough to fill the device, unless it cannot use them."""
        wanted = per_multiprocessor * gpus.target_gpu().num_multiprocessors
        share = max(wanted // max(math.prod(batch), 1), 1)
        return min(share, ceil_div(most_tasks, WARPS_PER_BLOCK))


class ScheduledSlot(NamedTuple):
    rx_grid: Any  # complex64 [cell, antenna, 14, subcarrier], or float16 with a last axis of 2
    grid_start_prb: Any  # int32 [cell or 1]
    gold_masks: Any  # as in `Slot`
    low_papr: Any  # likewise; None for DM-RS type 2
    table: Any  # int32 [row, entry], as `schedule_table` lays it out
    # int32 [row], if the caller has judged the rows: where each has its first PRB in an estimate
    # without an axis of cells, or −1 to skip it.
    places: Any = None


class Group(NamedTuple):
    """A row of the table. Its lists, such as `ports`, are None."""

    row_index: Array
    row: Columns
    first_prb: Array  # in its cell's grid
    placed: Array  # has a legal size, and lies in the grid
    place: Array | None


def read_group(capacity: Capacity, slot: ScheduledSlot, index: Array) -> Group:
    layout = capacity.limits.layout
    first, num_scalars = layout.width * index, layout.offset("ports")
    entries = [
        entry
        for offset in range(0, num_scalars, ENTRIES_PER_LOAD)
        for entry in lanes.gather_vector(slot.table, first + offset, ENTRIES_PER_LOAD)
    ]
    row = Columns(*entries[:num_scalars], **dict.fromkeys(layout.list_lengths))
    last_origin = slot.grid_start_prb.shape[0] - 1
    origin = lanes.gather(slot.grid_start_prb, clamp(row.cell, last_origin) if last_origin else 0)
    if slot.places is not None:
        place = lanes.gather(slot.places, index)
        return Group(index, row, row.start_prb - origin, place >= 0, place)
    placed = functools.reduce(operator.and_, rules.size_rules(capacity.limits, row).values())
    placed &= rules.is_inside(row, origin, capacity.num_cells, capacity.num_grid_prb)
    return Group(index, row, row.start_prb - origin, placed, None)


def read_layer(
    capacity: Capacity, slot: ScheduledSlot, group: Group, layer: Array, position: Array
) -> Layer:
    """A layer of a placed group, at one position. Wrong entries are clamped."""
    plan, limits, row = capacity.plan, capacity.limits, group.row
    port, n_id, n_scid = _identity(limits, slot, group, layer)
    length = 1 + clamp(row.dmrs_length - 1, plan.length - 1) if plan.length > 1 else 1
    symbol = clamp(_first_symbol(limits, slot, group, position), limits.symbols_per_slot - length)
    return Layer(
        *split_port(plan, port),
        first_subcarrier=SUBCARRIERS_PER_PRB * group.first_prb,
        first_pilot=plan.pilots_per_prb * row.start_prb,
        slot_number=row.slot_number,
        n_id=n_id,
        n_scid=n_scid,
        num_prb=row.num_prb,
        positions=(symbol,),
        length=length,
        transform_precoding=slot.low_papr is not None and row.transform_precoding != 0,
        hopping=row.hopping,
    )


def prg_size_of(row: Columns) -> Array:
    """A wrong one is clamped."""
    return clamp(row.prg_size, WINDOW_PRB)


def unboost(plan: Plan, row: Columns) -> Array:
    """What brings a row's pilots to unit energy."""
    gain = jnp.float32(1)
    for count in range(2, plan.num_cdm_groups + 1):
        gain = jnp.where(row.num_cdm_groups_without_data == count, jnp.float32(count**-0.5), gain)
    return gain


def has_legal_pilots(limits: Limits, slot: ScheduledSlot, group: Group) -> Array:
    """Whether a placed group's DM-RS obeys the rules. Each lane checks a layer and a position."""
    _, layer = lanes.divide(lanes.lane_in_warp(), limits.max_layers)
    _, position = lanes.divide(lanes.lane_in_warp(), limits.max_positions)
    symbol = _first_symbol(limits, slot, group, position)
    identity = dict(zip(PER_LAYER, _identity(limits, slot, group, layer), strict=True))
    row = group.row._replace(dmrs_positions=symbol, **identity)
    previous = lanes.shuffle(symbol, jnp.maximum(position - 1, 0))
    obeyed = list(rules.pilot_rules(jnp, limits, row, layer, position, previous).values())
    obeyed.append(sends_own_pilots(row, layer, limits.max_layers))
    return lanes.warp_all(functools.reduce(operator.and_, obeyed))


def _identity(limits: Limits, slot: ScheduledSlot, group: Group, layer: Array) -> list[Array]:
    entry = limits.layout.width * group.row_index + layer
    return [lanes.gather(slot.table, entry + limits.layout.offset(name)) for name in PER_LAYER]


def _first_symbol(limits: Limits, slot: ScheduledSlot, group: Group, position: Array) -> Array:
    entry = limits.layout.width * group.row_index + position
    return lanes.gather(slot.table, entry + limits.layout.offset("dmrs_positions"))

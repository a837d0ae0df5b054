"""A schedule's UEs as the coders take them: blocks, code words and control information."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from jaxphy.nr.coding.layout import MAX_CAPACITY
from jaxphy.nr.coding.packed import take
from jaxphy.nr.coding.table import BlockTable, with_leads
from jaxphy.nr.control.placement import Placement
from jaxphy.nr.grid.numerology import MODULATION_ORDERS, SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.slot.blocks import claimed_sizes, contents_of
from jaxphy.nr.slot.codewords import Codewords
from jaxphy.nr.slot.geometry import Placed, Slot, room_for_prbs
from jaxphy.nr.slot.schedule import Schedule
from pallas_kernels.shared.sizes import ceil_div


class Coded(NamedTuple):
    table: BlockTable  # a row for each UE. Those of a wrong group, or without data, are not valid.
    codewords: Codewords
    placement: Placement | None = None
    only_control: Bool[Array, " ue"] | None = None  # valid, and without data


def code_schedule(slot: Slot) -> Coded:
    schedule = slot.placed.source
    assert isinstance(schedule, Schedule)
    rows = slot.limits.layout.unpack(schedule.table)
    group, own, exists = slot.ues
    contents = contents_of(jnp, rows, slot.limits.config_type)
    contents.blocks["size"] = claimed_sizes(jnp, rows, contents.blocks["size"])
    blocks, word, control, lead = jax.tree.map(
        lambda x: take(jnp.broadcast_to(x, rows.mcs.shape), group, own), contents
    )
    is_valid = exists & take(slot.valid, group)
    table = _block_table(slot, blocks, exists, is_valid)
    if control is None:
        orders = jnp.where(table.valid, table.modulation_order, 0)
        return Coded(table, _codewords(slot, table, orders, MODULATION_ORDERS[1:]))

    only_control = is_valid & (blocks["size"] == 0)
    table = with_leads(table, jnp.where(table.valid | only_control, lead, 0))
    orders = jnp.where(table.valid | only_control, table.modulation_order, 0)
    codewords = _codewords(slot, table, orders, MODULATION_ORDERS).with_maps(
        slot, rows, slice(None)
    )
    placement = Placement.of(control, word, orders, table.num_layers, table.first_coded_bit)
    codewords, placement = lax.optimization_barrier((codewords, placement))
    return Coded(table, codewords, placement, only_control)


def room_for_bits(placed: Placed) -> tuple[int, int]:
    """For the blocks, and for their coded bits."""
    schedule = placed.source
    assert isinstance(schedule, Schedule)
    num_prb = min(placed.num_cells * placed.num_grid_prb, room_for_prbs(placed))
    num_elements = num_prb * SUBCARRIERS_PER_PRB * SYMBOLS_PER_SLOT * schedule.max_layers
    coded = num_elements * max(MODULATION_ORDERS)
    if coded > MAX_CAPACITY:
        raise ValueError(
            f"{placed.num_cells} cells of {placed.num_grid_prb} PRBs and max_layers="
            f"{schedule.max_layers} can carry {coded} bits, and the limit is {MAX_CAPACITY}; split "
            "the cells among several schedules"
        )
    return schedule.max_bits or coded, coded


def _codewords(slot: Slot, table: BlockTable, own: Array, orders: tuple[int, ...]) -> Codewords:
    return Codewords.of_ues(slot, own, table.first_coded_bit, orders, table.max_coded_bits)


def _block_table(
    slot: Slot, columns: dict[str, Array], exists: Array, is_valid: Array
) -> BlockTable:
    size = jnp.where(exists, columns["size"], 0)
    max_bits, max_coded_bits = room_for_bits(slot.placed)

    def all_fit(chosen: Array) -> Array:
        num_bytes = jnp.where(chosen, ceil_div(size, 8), 0).sum(dtype=jnp.int32)
        return num_bytes <= ceil_div(max_bits, 8)

    # Without room for all, wrong rows give up their bytes, and then blocks that are larger than
    # their allocations: the default has room for all others.
    is_valid &= all_fit(is_valid) | (size <= columns["num_coded_bits"])
    has_bytes = is_valid | all_fit(exists) & (size > 0)
    columns = columns | {
        "size": jnp.where(has_bytes, size, -exists.astype(jnp.int32)),
        "num_coded_bits": jnp.where(is_valid, columns["num_coded_bits"], 0),
    }
    # XLA would otherwise find the sizes again for each term of the table's sums.
    return BlockTable(
        **lax.optimization_barrier(columns), max_bits=max_bits, max_coded_bits=max_coded_bits
    )

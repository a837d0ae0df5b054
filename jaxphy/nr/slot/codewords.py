"""Where the bits of each layer's symbols lie among a slot's coded bits."""

from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int32

from jaxphy._core.struct import Struct, static
from jaxphy.nr.coding.block import TransportBlock
from jaxphy.nr.coding.layout import MAX_CAPACITY
from jaxphy.nr.coding.packed import take
from jaxphy.nr.coding.table import BlockTable
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.grid.resources import count_ones
from jaxphy.nr.slot.blocks import block_columns, claimed_sizes
from jaxphy.nr.slot.geometry import Placed, Slot, room_for_prbs
from jaxphy.nr.slot.parts import Part, count, widen
from jaxphy.nr.slot.schedule import Schedule
from pallas_kernels.shared.sizes import ceil_div

_ORDERS_OF_MCS = (2, 4, 6, 8)


class Codewords(Struct):
    """The UEs' code words lie end to end."""

    modulation_order: Int32[Array, "group layer"]  # 0 for a layer that sends no data
    first_bit: Int32[Array, "group layer"]  # of its first symbol
    step: Int32[Array, "group layer"]  # from one symbol to the next
    orders: tuple[int, ...] = static()  # those that may occur
    length: int = static()

    @classmethod
    def of_blocks(cls, slot: Slot, blocks: Sequence[TransportBlock]) -> Self:
        orders = [block.modulation_order for block in blocks]
        return cls._of_constants(slot, orders, [block.num_coded_bits for block in blocks])

    @classmethod
    def of_symbols(cls, slot: Slot, lengths: Sequence[int]) -> Self:
        """With a place for each symbol, and not for each bit."""
        return cls._of_constants(slot, [1] * len(lengths), lengths)

    @classmethod
    def of_table(cls, slot: Slot, table: BlockTable) -> Self:
        orders = jnp.where(table.valid, table.modulation_order, 0)
        return cls._of_ues(
            slot, orders, table.first_coded_bit, _ORDERS_OF_MCS, table.max_coded_bits
        )

    @classmethod
    def _of_constants(cls, slot: Slot, orders: Sequence[int], lengths: Sequence[int]) -> Self:
        ends, distinct = np.cumsum([0, *lengths], dtype=np.int32), tuple(sorted(set(orders)))
        return cls._of_ues(slot, np.array(orders, np.int32), ends[:-1], distinct, int(ends[-1]))

    @classmethod
    def _of_ues(
        cls,
        slot: Slot,
        order: Array | np.ndarray,
        first: Array | np.ndarray,
        orders: tuple[int, ...],
        length: int,
    ) -> Self:
        layers = slot.layers
        own = jnp.where(layers.in_use, slot.to_layers(order), 0)
        first_bit = slot.to_layers(first) + own * layers.place_in_ue
        return cls(own, first_bit, own * layers.num_in_ue, orders, length)

    def places(self, part: Part, width: int) -> Int32[Array, "layer 14 subcarrier bit"]:
        """Of the first `width` bits of each element. Those that are not sent lie past the end."""
        symbol, bit = count(SYMBOLS_PER_SLOT)[:, None], count(width)
        index = part.resources.data_index(count_ones, symbol, widen(part.offset), part.subcarrier)
        order, first, step = (
            part.spread(x)[:, None] for x in (self.modulation_order, self.first_bit, self.step)
        )
        is_sent = part.has_data[..., None] & (bit < order[..., None])
        return jnp.where(is_sent, (first + step * index)[..., None] + bit, self.length)


def block_table(slot: Slot) -> BlockTable:
    """A row for each UE of a schedule. Those of a wrong group are not valid."""
    schedule = slot.placed.source
    assert isinstance(schedule, Schedule)
    rows = slot.limits.layout.unpack(schedule.table)
    group, own, exists = slot.ues
    columns = block_columns(jnp, rows, slot.limits.config_type)
    columns["size"] = claimed_sizes(jnp, rows, columns["size"])
    columns = {name: take(column, group, own) for name, column in columns.items()}
    is_valid, size = exists & take(slot.valid, group), jnp.where(exists, columns["size"], 0)
    max_bits, max_coded_bits = room_for_bits(slot.placed)

    def all_fit(chosen: Array) -> Array:
        num_bytes = jnp.where(chosen, ceil_div(size, 8), 0).sum(dtype=jnp.int32)
        return num_bytes <= ceil_div(max_bits, 8)

    # Without room for all, wrong rows give up their bytes, and then blocks that are larger than
    # their allocations: the default has room for all others.
    is_valid &= all_fit(is_valid) | (size <= columns["num_coded_bits"])
    has_bytes = is_valid | all_fit(exists) & (size > 0)
    columns["size"] = jnp.where(has_bytes, size, -exists.astype(jnp.int32))
    columns["num_coded_bits"] = jnp.where(is_valid, columns["num_coded_bits"], 0)
    # XLA would otherwise find the sizes again for each term of the table's sums.
    return BlockTable(
        **lax.optimization_barrier(columns), max_bits=max_bits, max_coded_bits=max_coded_bits
    )


def room_for_bits(placed: Placed) -> tuple[int, int]:
    """For the blocks, and for their coded bits."""
    schedule = placed.source
    assert isinstance(schedule, Schedule)
    num_prb = min(placed.num_cells * placed.num_grid_prb, room_for_prbs(placed))
    num_elements = num_prb * SUBCARRIERS_PER_PRB * SYMBOLS_PER_SLOT * schedule.max_layers
    coded = num_elements * max(_ORDERS_OF_MCS)
    if coded > MAX_CAPACITY:
        raise ValueError(
            f"{placed.num_cells} cells of {placed.num_grid_prb} PRBs and max_layers="
            f"{schedule.max_layers} can carry {coded} bits, and the limit is {MAX_CAPACITY}; split "
            "the cells among several schedules"
        )
    return schedule.max_bits or coded, coded

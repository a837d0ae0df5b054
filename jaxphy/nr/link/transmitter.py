"""The transmitter, for one UE group or a schedule."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64, PRNGKeyArray, UInt8

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy.nr.coding.mixed import encode_table, pack_rows
from jaxphy.nr.coding.packed import take
from jaxphy.nr.coding.table import BlockTable
from jaxphy.nr.coding.transport import encode
from jaxphy.nr.grid.group import one_for_each_ue
from jaxphy.nr.grid.numerology import MAX_COMMON_PRB
from jaxphy.nr.link.arguments import check_room, host_table
from jaxphy.nr.modulation.mapping import map_bits, map_symbols, on_carriers
from jaxphy.nr.modulation.qam import modulate
from jaxphy.nr.slot.cells import place_schedule
from jaxphy.nr.slot.codewords import Codewords, block_table
from jaxphy.nr.slot.geometry import Placed, Slot
from jaxphy.nr.slot.pusch import Pusch, check_pusch, transmissions_of
from jaxphy.nr.slot.schedule import Schedule, check_coded
from pallas_kernels.shared.sizes import ceil_div

_MAX_CELLS = 2**16


def transmit(
    bits: ArrayLike | Sequence[ArrayLike], pusch: Pusch
) -> Complex64[Array, "... layer 14 subcarrier"]:
    """Return what each layer sends over the allocation, DM-RS included.

    `bits` has a transport block `[..., size]` for each UE; a lone UE's may come bare. Their leading
    axes broadcast with those of `pusch`.
    """
    check_pusch(pusch)
    blocks, sent = (
        one_for_each_ue("bits", bits, pusch.group),
        transmissions_of(pusch, pusch.batch_shape),
    )
    symbols = [
        modulate(encode(own, block, *transmission), block.modulation_order)
        for own, block, transmission in zip(blocks, pusch.blocks, sent, strict=True)
    ]
    return map_symbols(symbols, pusch.group)


def transmit_schedule(
    bits: ArrayLike | Sequence[ArrayLike],
    schedule: Schedule,
    num_prb: int,
    *,
    num_cells: int = 1,
    grid_start_prb: ArrayLike = 0,
    packed: bool = False,
) -> Complex64[Array, "... cell layer 14 subcarrier"]:
    """`transmit` every group of a schedule, in its first layers and at its place in its cell.

    A new schedule of the same capacities never recompiles. A traced row that breaks a rule sends
    nothing. Leading axes broadcast together.

    Args:
        bits: A list with an array of bits for each UE, in the order of the groups. A lone UE's
            may come bare.
        schedule: The groups, with an MCS for each UE.
        num_prb: The width of each cell's grid.
        num_cells: The number of grids.
        grid_start_prb: The common resource block at which they begin: one, or `[..., cell]`.
        packed: Whether `bits` is instead uint8 `[..., byte]`, with each block from its
            `schedule.first_byte` on, as `np.packbits` packs it. This form also works under `jit`.
            Bytes that are missing at the end are zeros.
    """
    check_coded(schedule)
    num_cells = checks.static_int("num_cells", num_cells, 1, _MAX_CELLS)
    num_prb = checks.static_int("num_prb", num_prb, 1, MAX_COMMON_PRB)
    placed = place_schedule(schedule, grid_start_prb, num_cells, num_prb)
    check_room(placed)
    if not checks.flag("packed", packed):
        if checks.is_traced(bits, schedule) or schedule.batch_shape:
            raise ValueError(
                "under jit or for a batch of schedules, pack the blocks end to end as uint8 "
                "[..., byte], and pass packed=True"
            )
        of_ues: Any = bits if isinstance(bits, list | tuple) else [bits]
        bits = pack_rows(of_ues, host_table(placed))
    data = checks.array("bits", bits, "biuf")
    if data.dtype != np.uint8 or not data.ndim or not data.shape[-1]:
        raise ValueError(
            f"packed bits must be uint8 [..., byte], got {data.dtype}{list(data.shape)}"
        )
    return _transmit_batch(data, placed)


@jax.jit
def _transmit_batch(data: Array, placed: Placed) -> Array:
    def send(data: Array, schedule: Schedule, origins: Array) -> Array:
        slot = Slot.of(placed.replace(source=schedule, origins=origins))
        table = block_table(slot)
        coded = encode_table(
            _as_in_table(data, take(schedule.first_byte, *slot.ues[:2]), table), table
        )
        return on_carriers(slot, map_bits(slot, Codewords.of_table(slot, table), coded))

    return map_batch_axes(send, bits=(data, data.shape[:-1]), **placed.batches)


def _as_in_table(data: Array, first_byte: Array, table: BlockTable) -> Array:
    """Close the gaps of wrong rows for which the table has no room."""
    steps = jnp.diff(first_byte - table.first_byte, prepend=jnp.int32(0))
    places = jnp.arange(ceil_div(table.max_bits, 8), dtype=jnp.int32)
    shifts = (
        jnp.zeros_like(places).at[table.first_byte].add(steps, mode="drop").cumsum(dtype=jnp.int32)
    )
    return jnp.take(data, places + shifts, mode="fill", fill_value=0)


def random_bits(key: PRNGKeyArray, pusch: Pusch) -> tuple[UInt8[Array, "... size"], ...]:
    """Draw a transport block for each UE. An array of keys gives a batch."""
    check_pusch(pusch)
    return _draw_batch(checks.random_keys("key", key), tuple(b.size for b in pusch.blocks))


@functools.partial(jax.jit, static_argnames="sizes")
def _draw_batch(key: PRNGKeyArray, sizes: tuple[int, ...]) -> tuple[Array, ...]:
    def draw(key: PRNGKeyArray) -> tuple[Array, ...]:
        pairs = zip(jax.random.split(key, len(sizes)), sizes, strict=True)
        return tuple(jax.random.bits(own, (size,), jnp.uint8) & 1 for own, size in pairs)

    return map_batch_axes(draw, key=(key, key.shape))

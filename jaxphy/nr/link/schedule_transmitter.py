"""The transmitter for a schedule."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy.nr.coding.mixed import encode_table
from jaxphy.nr.coding.packed import take
from jaxphy.nr.coding.table import BlockTable, sent_in
from jaxphy.nr.control.multiplexing import multiplex
from jaxphy.nr.grid.codebook import MAX_ANTENNA_PORTS
from jaxphy.nr.grid.numerology import MAX_COMMON_PRB, MAX_LAYERS
from jaxphy.nr.link import payloads
from jaxphy.nr.link.arguments import check_ports, check_room
from jaxphy.nr.link.payloads import Bits
from jaxphy.nr.modulation.mapping import map_bits, on_carriers
from jaxphy.nr.modulation.precoding import precode, precoding_matrices
from jaxphy.nr.slot.cells import place_schedule
from jaxphy.nr.slot.coded import code_schedule, room_for_bits
from jaxphy.nr.slot.geometry import Placed, Slot
from jaxphy.nr.slot.schedule import Schedule, check_coded, columns_of
from pallas_kernels.shared.sizes import ceil_div

_MAX_CELLS = 2**16


def transmit_schedule(
    bits: Bits,
    schedule: Schedule,
    num_prb: int,
    *,
    ack_bits: Bits = None,
    csi1_bits: Bits = None,
    csi2_bits: Bits = None,
    num_cells: int = 1,
    num_antenna_ports: int | None = None,
    grid_start_prb: ArrayLike = 0,
    packed: bool = False,
) -> Complex64[Array, "... cell layer 14 subcarrier"]:
    """`transmit` every group of a schedule, in its first layers and at its place in its cell.

    A new schedule of the same capacities never recompiles. A traced row that breaks a rule sends
    nothing. Leading axes broadcast together.

    Args:
        bits: A list with an array of bits for each UE, in the order of the groups. A lone UE's
            may come bare, and one without data has None.
        schedule: The groups, with an MCS for each UE.
        num_prb: The width of each cell's grid.
        ack_bits, csi1_bits, csi2_bits: Likewise.
        num_cells: The number of grids.
        num_antenna_ports: The length of the result's axis of layers, which with a `tpmi` holds a
            group's antenna ports. None is the schedule's `max_layers`.
        grid_start_prb: The common resource block at which they begin: one, or `[..., cell]`.
        packed: Whether `bits` is instead uint8 `[..., byte]`, with each block from its
            `schedule.first_byte` on, as `np.packbits` packs it, and the control information is
            `[..., ue, byte]`. This form also works under `jit`. Missing bytes are zeros.
    """
    check_coded(schedule)
    num_cells = checks.static_int("num_cells", num_cells, 1, _MAX_CELLS)
    num_prb = checks.static_int("num_prb", num_prb, 1, MAX_COMMON_PRB)
    placed = place_schedule(schedule, grid_start_prb, num_cells, num_prb)
    check_room(placed)
    num_ports = schedule.max_layers if num_antenna_ports is None else num_antenna_ports
    most = MAX_LAYERS * MAX_ANTENNA_PORTS
    num_ports = checks.static_int("num_antenna_ports", num_ports, schedule.max_layers, most)
    check_ports(schedule, num_ports)
    packed = checks.flag("packed", packed)
    data = payloads.data_of_schedule(bits, schedule, packed, room_for_bits(placed)[0])
    control = payloads.control_of_schedule((ack_bits, csi1_bits, csi2_bits), schedule, packed)
    return _transmit_batch(data, control, placed, num_ports)


@functools.partial(jax.jit, static_argnames="num_ports")
def _transmit_batch(data: Array, control: Array | None, placed: Placed, num_ports: int) -> Array:
    def send(data: Array, control: Any, schedule: Schedule, origins: Array) -> Array:
        slot = Slot.of(placed.replace(source=schedule, origins=origins))
        table, codewords, placement, _ = code_schedule(slot)
        coded = encode_table(
            _as_in_table(data, take(schedule.first_byte, *slot.ues[:2]), table), table
        )
        if placement:
            coded = multiplex(coded, control, placement, sent_in(table))
        sent = map_bits(slot, codewords, coded)
        if schedule.whole_pusch:
            matrices = precoding_matrices(slot, columns_of(schedule), num_ports=num_ports)
            sent = precode(slot, matrices, sent)
        return on_carriers(slot, jnp.pad(sent, [(0, num_ports - len(sent)), (0, 0), (0, 0)]))

    return map_batch_axes(
        send,
        bits=(data, data.shape[:-1]),
        control=(control, () if control is None else control.shape[:-3]),
        **placed.batches,
    )


def _as_in_table(data: Array, first_byte: Array, table: BlockTable) -> Array:
    """Close the gaps of wrong rows for which the table has no room."""
    steps = jnp.diff(first_byte - table.first_byte, prepend=jnp.int32(0))
    places = jnp.arange(ceil_div(table.max_bits, 8), dtype=jnp.int32)
    shifts = (
        jnp.zeros_like(places).at[table.first_byte].add(steps, mode="drop").cumsum(dtype=jnp.int32)
    )
    return jnp.take(data, places + shifts, mode="fill", fill_value=0)

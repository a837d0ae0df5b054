"""The transmitter for one UE group."""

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
from jaxphy.nr.coding.transport import encode_blocks
from jaxphy.nr.coding.words import Transmission
from jaxphy.nr.control.multiplexing import multiplex
from jaxphy.nr.grid.codebook import count_antenna_ports
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import MAX_COMMON_PRB
from jaxphy.nr.grid.received import check_origin
from jaxphy.nr.link import payloads
from jaxphy.nr.link.payloads import Bits
from jaxphy.nr.modulation.mapping import map_joined, on_carriers
from jaxphy.nr.modulation.precoding import precode, precoding_matrices
from jaxphy.nr.modulation.qam import modulate
from jaxphy.nr.slot.codewords import Codewords
from jaxphy.nr.slot.form import Form
from jaxphy.nr.slot.geometry import Placed, Slot
from jaxphy.nr.slot.pieces import join_pieces
from jaxphy.nr.slot.pusch import Pusch, block_sizes, check_pusch, form_of, transmissions_of


def transmit(
    bits: Bits,
    pusch: Pusch,
    *,
    ack_bits: Bits = None,
    csi1_bits: Bits = None,
    csi2_bits: Bits = None,
    num_prb: int | None = None,
    grid_start_prb: ArrayLike = 0,
) -> Complex64[Array, "... layer 14 subcarrier"]:
    """Return what each layer sends, pilots included; with a `tpmi`, each antenna port.

    Leading axes broadcast together.

    Args:
        bits: A transport block `[..., size]` for each UE; a lone UE's may come bare. A UE without
            data has None.
        pusch: How to send them.
        ack_bits, csi1_bits, csi2_bits: Likewise, in the sizes of each UE's `uci`.
        num_prb: The width of a grid to place the PUSCH in. None gives just the group's PRBs, which
            a PUSCH that hops cannot have.
        grid_start_prb: The common resource block at which that grid begins.
    """
    check_pusch(pusch)
    control, sent = (ack_bits, csi1_bits, csi2_bits), transmissions_of(pusch, pusch.batch_shape)
    return send_pusch(bits, control, pusch, sent, num_prb, grid_start_prb)


def send_pusch(
    bits: Bits,
    parts: Sequence[Bits],
    pusch: Pusch,
    sent: tuple[Transmission, ...],
    num_prb: int | None,
    grid_start_prb: ArrayLike,
) -> Array:
    """`sent` takes the place of the PUSCH's identities and versions."""
    form, pieces = form_of(pusch), pusch.pieces
    if num_prb is not None:
        num_prb = checks.static_int("num_prb", num_prb, 1, MAX_COMMON_PRB)
        origin, *_ = (check_origin(piece, grid_start_prb, num_prb, "the grid") for piece in pieces)
    elif pusch.second_hop_prb is None:
        origin = None
    else:
        raise ValueError(
            "a PUSCH that hops lies in two places; pass num_prb, the width of a grid for both"
        )
    control = payloads.control_of_pusch(pusch, parts)
    data = payloads.bits_of_ues("bits", bits, block_sizes(pusch), pusch)
    coded = [
        np.zeros(lead, np.uint8) if block is None else encode_blocks(own, block, lead, transmission)
        for own, block, lead, transmission in zip(data, pusch.blocks, form.leads, sent, strict=True)
    ]
    return _send_batch(coded, control, pieces, sent, origin, form, num_prb or pusch.group.num_prb)


@functools.partial(jax.jit, static_argnames="num_prb")
def _send_batch(
    coded: list[Array],
    control: list[Array],
    pieces: tuple[UeGroup, ...],
    sent: tuple[Transmission, ...],
    origin: Array | None,
    form: Form,
    num_prb: int,
) -> Array:
    def send(pieces: Any, each_ue: Any, origin: Array | None, *arrays: Array) -> Array:
        sent = Transmission.stack(each_ue)
        symbols = _modulate(form, sent, arrays[: len(coded)], arrays[len(coded) :])
        grids = []
        for index, piece in enumerate(pieces):
            slot = (
                Slot.of_allocation(piece)
                if origin is None
                else Slot.of(Placed(piece, origin, 1, num_prb))
            )
            codewords = Codewords.of_form(slot, form, index, sent.rnti).for_symbols(slot, form)
            grid = _to_antenna_ports(slot, form, map_joined(slot, codewords, symbols))
            grids.append(grid if origin is None else on_carriers(slot, grid)[0])
            if slot.may_precode:
                # The second hop waits for the first: on a CPU, two FFTs side by side can deadlock.
                symbols += 0 * grid[0, 0, 0]
        if origin is None:
            return join_pieces(form.pieces, num_prb, grids)
        return functools.reduce(jnp.add, grids)

    return map_batch_axes(
        send,
        pusch=(pieces, pieces[0].batch_shape),
        identities=(sent, sent[0].rv.shape),
        grid_start_prb=(origin, () if origin is None else origin.shape),
        **{f"UE {ue}": (own, own.shape[:-1]) for ue, own in enumerate(coded)},
        **{f"control part {i}": (own, own.shape[:-1]) for i, own in enumerate(control)},
    )


def _modulate(
    form: Form, sent: Transmission, coded: Sequence[Array], control: Sequence[Array]
) -> Complex64[Array, " symbol"]:
    """The UEs' whole code words, end to end."""
    if placement := form.placement:
        bits = jnp.concatenate(control)
        joined = multiplex(
            jnp.concatenate(coded), payloads.pack_control(bits, placement), placement, sent
        )
        are_bits = sent.valid.all() & (bits <= 1).all()
        coded = form.split(jnp.where(are_bits, joined, checks.NOT_A_BIT))
    return jnp.concatenate(list(map(modulate, coded, form.orders)))


def _to_antenna_ports(slot: Slot, form: Form, layers: Array) -> Array:
    if form.rows.tpmi is None:
        return layers
    rows = jax.tree.map(lambda x: x[:1], form.rows)
    num_ports = int(count_antenna_ports(np, rows).sum())
    return precode(slot, precoding_matrices(slot, rows, num_ports=num_ports), layers)


def random_bits(key: PRNGKeyArray, pusch: Pusch) -> tuple[UInt8[Array, "... size"], ...]:
    """Draw a transport block for each UE. An array of keys gives a batch."""
    check_pusch(pusch)
    return draw_bits(checks.random_keys("key", key), block_sizes(pusch))


@functools.partial(jax.jit, static_argnames="sizes")
def draw_bits(key: PRNGKeyArray, sizes: tuple[int, ...]) -> tuple[Array, ...]:
    def draw(key: PRNGKeyArray) -> tuple[Array, ...]:
        pairs = zip(jax.random.split(key, len(sizes)), sizes, strict=True)
        return tuple(jax.random.bits(own, (size,), jnp.uint8) & 1 for own, size in pairs)

    return map_batch_axes(draw, key=(key, key.shape))

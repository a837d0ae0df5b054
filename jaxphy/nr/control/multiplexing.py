"""Control information into and out of a slot's scrambled code words (TS 38.212 §6.2.7).

The LDPC coder has a UE's data at the end of its code word, scrambled for those places. Most of it
belongs there, so only the bits up to the last symbol with control information are moved.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int32, UInt8

from jaxphy._core.dispatch import Implementation
from jaxphy.nr.coding import scrambling
from jaxphy.nr.coding.packed import WIDTH, first_bits, put, take
from jaxphy.nr.coding.scrambling import flip_at
from jaxphy.nr.coding.words import Transmission
from jaxphy.nr.control import codes
from jaxphy.nr.control.placement import CSI1, CSI2, DATA, Placement, fold_elements, look_up
from jaxphy.nr.control.uci import PARTS
from jaxphy.nr.control.words import array_module, largest
from jaxphy.nr.grid.numerology import MAX_LAYERS_PER_UE, MODULATION_ORDERS
from pallas_kernels.shared.transforms import varying_like

_MAX_WIDTH = MAX_LAYERS_PER_UE * max(MODULATION_ORDERS)


class Control(NamedTuple):
    """What was decoded of each UE's three parts."""

    data: UInt8[Array, "... ue part byte"]
    ok: Bool[Array, "... ue part"]  # False for one that is absent
    num_bits: Int32[Array, "... ue part"]

    @property
    def report_ok(self) -> Bool[Array, "... ue"]:
        """Both parts of the CSI, or the only one."""
        return self.ok[..., CSI1] & (self.ok[..., CSI2] | (self.num_bits[..., CSI2] == 0))


class _Bits(NamedTuple):
    """`[element, bit]`."""

    ue: Array
    exists: Array
    is_lost: Array
    first: Array  # of the UE's code word
    sent: Array  # the place in that
    number: Array  # among the bits of its own part


def multiplex(
    coded: UInt8[Array, " coded_bit"],
    payloads: UInt8[Array, "ue part byte"],
    placement: Placement,
    sent: Transmission,
) -> UInt8[Array, " coded_bit"]:
    seeds = scrambling.seeds(sent.rnti, sent.n_id)
    words, xp = placement.words, array_module(placement)
    payloads = _cut(payloads, placement.num_bits)
    encoded = codes.encode_words(
        payloads.reshape(-1, payloads.shape[-1]), words, placement.max_bits
    )

    def spread_data(ue: Any, rank: Any, exists: Any, coded: Array) -> Array:
        bits = _bits_of(placement, ue, DATA, rank, exists)
        packed, flips = _as_packed(placement, seeds, bits, len(coded))
        values = take(coded, packed) ^ flips.astype(jnp.uint8)
        return put(coded, bits.first + bits.sent, values, bits.exists)

    def add_control(word: Any, rank: Any, exists: Any, coded: Array) -> Array:
        bits = _bits_of(placement, word // len(PARTS), word % len(PARTS), rank, exists)
        own = codes.coded_bits(encoded, jnp.asarray(word)[:, None], bits.number)
        values = (own == 1) ^ flip_at(seeds, bits.ue, bits.sent, len(coded))
        values = jnp.where(own == codes.PLACEHOLDER_Y, jnp.roll(values, 1, axis=1), values)
        values |= own == codes.PLACEHOLDER_X
        return put(coded, bits.first + bits.sent, values, bits.exists & ~bits.is_lost)

    coded = varying_like(coded, (seeds, encoded))
    coded = fold_elements(placement.num_displaced, spread_data, coded, backwards=False)
    counts = words.num_coded_bits // xp.repeat(xp.maximum(placement.width, 1), len(PARTS))
    return fold_elements(counts, add_control, coded, backwards=False)


def demultiplex(
    llr: Float[Array, " coded_bit"],
    placement: Placement,
    sent: Transmission,
    false_alarm: float,
    implementation: Implementation,
) -> tuple[Float[Array, " coded_bit"], Control]:
    """Decode the control information, and `separate_data`."""
    llr = lax.stop_gradient(llr)
    data, ok = codes.decode_words(
        _read,
        (llr, placement, scrambling.seeds(sent.rnti, sent.n_id)),
        placement.words,
        placement.max_bits,
        false_alarm=false_alarm,
        implementation=implementation,
    )
    # The LLRs can move within their array only after that.
    llr, data, ok = lax.optimization_barrier((llr, data, ok))
    num_bits = jnp.asarray(placement.num_bits)
    ok = ok.reshape(num_bits.shape) & (num_bits > 0) & sent.valid[:, None]
    control = Control(_cut(data.reshape(*num_bits.shape, -1), num_bits), ok, num_bits)
    return separate_data(llr, placement, sent), control


def separate_data(
    llr: Float[Array, " coded_bit"], placement: Placement, sent: Transmission
) -> Float[Array, " coded_bit"]:
    """The LLRs as the LDPC decoder takes them. Those that an ACK overwrote are 0."""
    seeds = scrambling.seeds(sent.rnti, sent.n_id)

    def gather_data(ue: Any, rank: Any, exists: Any, llr: Array) -> Array:
        bits = _bits_of(placement, ue, DATA, rank, exists)
        packed, flips = _as_packed(placement, seeds, bits, len(llr))
        values = take(llr, bits.first + bits.sent)
        values = jnp.where(bits.is_lost, 0, jnp.where(flips, -values, values))
        # Written only once all are read, they can stay in the same array.
        values = lax.optimization_barrier(values)
        if isinstance(ue, np.ndarray):  # One UE's are adjacent, and a scatter is slow on a GPU.
            start = int((placement.first_bit + placement.num_taken * placement.width)[ue[0]])
            return llr.at[start : start + values.size].set(values.ravel())
        return put(llr, packed, values, bits.exists)

    llr = varying_like(llr, seeds)
    return fold_elements(placement.num_displaced, gather_data, llr, backwards=True)


def _cut(data: UInt8[Array, "ue part byte"], num_bits: Any) -> Array:
    """Clear what follows each part's bits."""
    first = 8 * jnp.arange(data.shape[-1], dtype=jnp.int32)[None, None]
    return data & (first_bits(num_bits[..., None] - first) >> WIDTH - 8).astype(jnp.uint8)


def _read(operands: tuple[Array, Placement, Array], word: Any, index: Any) -> Array:
    llr, placement, seeds = operands
    xp = array_module((placement, word, index))
    word, index = xp.broadcast_arrays(word, index)
    ue, part = divmod(word, len(PARTS))
    width, first = (look_up(xp, x, ue) for x in (placement.width, placement.first_bit))
    num_bits, _, order = (look_up(xp, x, word) for x in placement.words)
    rank, bit = divmod(index, xp.maximum(width, 1))
    element, is_lost = placement.locate(ue, part, rank)
    # A placeholder y repeats the scrambled bit before it, and an x is sent as 1.
    in_symbol = bit % xp.maximum(order, 1)
    is_y, is_x = (num_bits == 1) & (in_symbol == 1), (num_bits <= 2) & (in_symbol > 1)
    sent = width * element + bit
    values = take(llr, first + sent).astype(jnp.float32)
    flips = flip_at(seeds, ue, jnp.asarray(xp.where(is_y, sent - 1, sent)), len(llr))
    return jnp.where(is_lost, 0, jnp.where(flips | is_x, -values, values))


def _bits_of(placement: Placement, ue: Any, kind: Any, rank: Any, exists: Any) -> _Bits:
    xp = array_module((placement, ue))
    width, first = (look_up(xp, x, ue) for x in (placement.width, placement.first_bit))
    element, is_lost = placement.locate(ue, kind, rank)
    bit = jnp.arange(largest(width, _MAX_WIDTH), dtype=jnp.int32)[None]
    columns = ue, xp.where(exists, width, 0), is_lost, first, width * element, width * rank
    # XLA would otherwise locate an element again for each of its bits.
    ue, width, is_lost, first, sent, number = (
        x[:, None] for x in lax.optimization_barrier(tuple(map(jnp.asarray, columns)))
    )
    return _Bits(ue, bit < width, is_lost, first, sent + bit, number + bit)


def _as_packed(placement: Placement, seeds: Array, bits: _Bits, length: int) -> tuple[Array, Array]:
    """Where the LDPC coder has bits of data, and whether it scrambles them differently there."""
    place = take(placement.num_taken * placement.width, bits.ue) + bits.number
    flips = flip_at(seeds, bits.ue, place, length) ^ flip_at(seeds, bits.ue, bits.sent, length)
    return bits.first + place, flips

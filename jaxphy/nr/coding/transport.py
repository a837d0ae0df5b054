"""The public calls that code and decode transport blocks of one size: a table of equal rows."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float32, Int32, UInt8

from jaxphy._core import checks
from jaxphy._core.dispatch import Implementation, check_implementation
from jaxphy._core.struct import Struct
from jaxphy.nr.coding import packed, scrambling
from jaxphy.nr.coding.block import TransportBlock, check_block
from jaxphy.nr.coding.decoding import DecodedRows, SoftBuffers, as_llr, check_effort, decode_rows
from jaxphy.nr.coding.encoding import encode_rows
from jaxphy.nr.coding.equal_rows import EqualRows, over_rows
from jaxphy.nr.coding.soft_sums import as_sum_of
from jaxphy.nr.coding.words import MAX_RV, Transmission
from pallas_kernels.shared.ldpc.code import Effort
from pallas_kernels.shared.sizes import ceil_div


class Decoded(Struct):
    """The result of `decode`.

    Attributes:
        bits: The transport block. Trust it only where `crc_ok`.
        crc_ok: Whether every CRC holds. It is False if an LLR was NaN, if the LLRs leave a bit
            undecided, as zeros do, or if a traced identity or version is out of range.
        code_block_ok: The same for each code block.
        num_iterations: How many each code block took.
        soft_buffer: The LLRs so far, to pass on with a retransmission. NaN adds nothing to them.
    """

    bits: UInt8[Array, "... size"]
    crc_ok: Bool[Array, "..."]
    code_block_ok: Bool[Array, "... code_block"]
    num_iterations: Int32[Array, "... code_block"]
    soft_buffer: Float32[Array, "... code_block n"]


def encode(
    bits: ArrayLike,
    block: TransportBlock,
    rnti: ArrayLike = 1,
    n_id: ArrayLike = 1,
    rv: ArrayLike = 0,
) -> UInt8[Array, "... coded_bit"]:
    """Attach CRCs, segment, LDPC-encode, rate-match and scramble transport blocks.

    Leading axes of `bits`, `rnti`, `n_id` and `rv` broadcast together. A block with a traced value
    out of range comes out as 255s, which `modulate` turns into NaN.

    Args:
        bits: `[..., block.size]`, zeros and ones.
        block: The sizes.
        rnti: The UE's identity, 0 to 65535.
        n_id: The data scrambling identity or the cell ID, 0 to 1023.
        rv: The redundancy version, 0 to 3.
    """
    check_block(block)
    bits = checks.bits("bits", bits)
    _check_last_axes("bits", bits, (block.size,), "block.size")
    return encode_blocks(bits, block, 0, _check_transmission(rnti, n_id, rv))


def encode_blocks(bits: Any, block: TransportBlock, lead: int, sent: Transmission) -> Array:
    """`encode`, after `lead` zeros that the scrambling counts."""
    return over_rows(_encode, block, lead, sent, bits=(bits, 1))


def decode(
    llr: ArrayLike,
    block: TransportBlock,
    rnti: ArrayLike = 1,
    n_id: ArrayLike = 1,
    rv: ArrayLike = 0,
    soft_buffer: ArrayLike | None = None,
    *,
    num_iterations: int = 20,
    early_stop: bool = True,
    implementation: Implementation = "auto",
) -> Decoded:
    """Undo `encode`, with a layered min-sum decoder. Leading axes broadcast together.

    Args:
        llr: `[..., block.num_coded_bits]`, still scrambled. Positive means 0.
        block, rnti, n_id, rv: As in `encode`.
        soft_buffer: That of the last result for the same transport block, to combine with.
        num_iterations: The most to spend on a code block. Static.
        early_stop: Whether to end a code block as soon as its first four rows of checks and its
            CRC hold.
        implementation: "xla", "pallas", or "auto" for the kernel wherever it can run.
    """
    check_block(block)
    check_implementation(implementation)
    llr = as_llr("llr", llr)
    _check_last_axes("llr", llr, (block.num_coded_bits,), "block.num_coded_bits")
    soft_buffer = check_soft_buffer(soft_buffer, block)
    sent, effort = _check_transmission(rnti, n_id, rv), check_effort(num_iterations, early_stop)
    result = decode_blocks(
        llr, block, 0, sent, soft_buffer, effort, implementation, keeps_sums=True
    )
    if not checks.is_transformed(llr, soft_buffer):
        return result
    return result.replace(soft_buffer=as_sum_of(block, result.soft_buffer, llr, soft_buffer, sent))


def decode_blocks(
    llr: Array,
    block: TransportBlock,
    lead: int,
    sent: Transmission,
    earlier: Array | None,
    effort: Effort,
    implementation: Implementation,
    *,
    keeps_sums: bool = False,
) -> Decoded:
    """Undo `encode_blocks`, without derivatives. Only `keeps_sums` gives a `soft_buffer`."""
    if checks.is_transformed(llr, earlier):
        llr, earlier = lax.stop_gradient((llr, earlier))
    arrays = {"llr": (llr, 1), "soft_buffer": (earlier, 2)}
    return over_rows(_decode, block, lead, sent, effort, implementation, keeps_sums, **arrays)


def check_soft_buffer(soft_buffer: Any, block: TransportBlock | None) -> Any:
    if soft_buffer is None:
        return None
    if block is None:
        raise ValueError("a UE without data has no soft_buffer; pass None for it")
    values = as_llr("soft_buffer", soft_buffer)
    _check_last_axes("soft_buffer", values, block.soft_buffer_shape, "block.soft_buffer_shape")
    return values


def _check_transmission(rnti: Any, n_id: Any, rv: Any) -> Transmission:
    return Transmission(
        *scrambling.check_identities(rnti, n_id), checks.integers("rv", rv, 0, MAX_RV)
    )


def _check_last_axes(name: str, value: Any, shape: tuple[int, ...], source: str) -> None:
    if value.shape[-len(shape) :] != shape:
        wanted = ", ".join(map(str, shape))
        raise ValueError(f"{name} must be [..., {wanted}], as in {source}, got shape {value.shape}")


def _encode(rows: EqualRows, sent: Transmission, bits: Array) -> Array:
    data, sent, valid = _before_encoding(rows, sent, bits)
    return _after_encoding(rows, encode_rows(data, rows.layout, sent, valid), valid)


@jax.jit
def _before_encoding(rows: EqualRows, sent: Transmission, bits: Array) -> Any:
    sent, bits = rows.flatten(sent, 0), rows.flatten(bits, 1)
    data = jnp.packbits(bits & 1, axis=1)
    valid = rows.pad_rows(sent.valid & (bits <= 1).all(axis=1))
    return rows.pad(data, rows.capacities.max_bytes), rows.pad_rows(sent), valid


@jax.jit
def _after_encoding(rows: EqualRows, coded: Array, valid: Array) -> Array:
    length = rows.length
    bits = rows.unflatten(packed.split(coded, 1, rows.count * length), length)
    return jnp.where(rows.unflatten(valid, 1), bits, checks.NOT_A_BIT)


def _decode(
    rows: EqualRows,
    sent: Transmission,
    llr: Array,
    earlier: Array | None,
    effort: Effort,
    implementation: Implementation,
    keeps_sums: bool,
) -> Decoded:
    llr, sent, valid, soft = _before_decoding(rows, sent, llr, earlier, keeps_sums)
    result = decode_rows(llr, rows.layout, sent, valid, soft, effort, implementation)
    return _after_decoding(rows, result if keeps_sums else result._replace(soft_values=None), valid)


@functools.partial(jax.jit, static_argnames="keeps_sums")
def _before_decoding(
    rows: EqualRows, sent: Transmission, llr: Array, earlier: Array | None, keeps_sums: bool
) -> Any:
    sent, has_buffers = rows.flatten(sent, 0), keeps_sums or earlier is not None
    if earlier is None:
        values = lax.empty((rows.max_soft_values if has_buffers else rows.room or 1,), jnp.float32)
    else:
        values = rows.pad(rows.flatten(earlier, 2), rows.max_soft_values)
    starts = math.prod(rows.block.soft_buffer_shape) * jnp.arange(rows.max_rows, dtype=jnp.int32)
    starts = starts if has_buffers else jnp.full_like(starts, -1)
    # A shared program also serves calls that combine.
    may_combine = earlier is not None or rows.room is not None
    combine = jnp.full(rows.max_rows, earlier is not None) if may_combine else None
    soft = SoftBuffers(values, starts, combine)
    llr = rows.pad(rows.flatten(llr, 1), rows.capacities.max_coded_bits)
    return llr, rows.pad_rows(sent), rows.pad_rows(sent.valid), soft


@jax.jit
def _after_decoding(rows: EqualRows, result: DecodedRows, valid: Array) -> Decoded:
    block, length = rows.block, 8 * ceil_div(rows.block.size, 8)
    bits = rows.unflatten(packed.split(result.bits, 1, rows.count * length), length)
    return Decoded(
        bits[..., : block.size],
        rows.unflatten(result.crc_ok),
        rows.unflatten(result.code_block_ok, block.num_code_blocks) & rows.unflatten(valid, 1),
        rows.unflatten(result.num_iterations, block.num_code_blocks),
        jax.tree.map(lambda x: rows.unflatten(x, *block.soft_buffer_shape), result.soft_values),
    )

"""The public calls that code and decode transport blocks."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float32, Int32, UInt8

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.dispatch import Implementation, check_implementation
from jaxphy._core.struct import Struct
from jaxphy.nr.coding import scrambling
from jaxphy.nr.coding.block import TransportBlock, check_block, message_length
from jaxphy.nr.coding.graphs import NUM_PUNCTURED_COLUMNS, lifted
from jaxphy.nr.coding.ldpc_decoder import decode_words
from jaxphy.nr.coding.ldpc_encoder import encode_words
from jaxphy.nr.coding.levels import to_levels
from jaxphy.nr.coding.rate_matching import MAX_RV, rate_match, rate_recover, rows_reached
from jaxphy.nr.coding.segmentation import join, segment
from pallas_kernels.ldpc.code import Effort

_MAX_ITERATIONS = 10_000
_MAX_LLR = 1e30  # Infinities of both signs would add up to NaN.


class Decoded(Struct):
    """The result of `decode`.

    Attributes:
        bits: The transport block. Trust it only where `crc_ok`.
        crc_ok: Whether every CRC holds. It is False if an LLR was NaN, if the LLRs leave a bit
            undecided, as zeros do, or if a traced identity is out of range.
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
    bits: ArrayLike, block: TransportBlock, rnti: ArrayLike = 1, n_id: ArrayLike = 1, rv: int = 0
) -> UInt8[Array, "... coded_bit"]:
    """Attach CRCs, segment, LDPC-encode, rate-match and scramble transport blocks.

    Leading axes of `bits`, `rnti` and `n_id` broadcast together. A block with a traced value out
    of range comes out as 255s, which `modulate` turns into NaN.

    Args:
        bits: `[..., block.size]`, zeros and ones.
        block: The sizes.
        rnti: The UE's identity, 0 to 65535.
        n_id: The data scrambling identity or the cell ID, 0 to 1023.
        rv: The redundancy version, 0 to 3. Static.
    """
    check_block(block)
    bits = checks.bits("bits", bits)
    _check_last_axes("bits", bits, (block.size,), "block.size")
    rv = checks.static_int("rv", rv, 0, MAX_RV)
    return _encode_batch(bits, *scrambling.check_identities(rnti, n_id), block, rv)


def decode(
    llr: ArrayLike,
    block: TransportBlock,
    rnti: ArrayLike = 1,
    n_id: ArrayLike = 1,
    rv: int = 0,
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
        early_stop: Whether to end a code block after an iteration that satisfies every parity
            check, flips no bit and leaves none undecided.
        implementation: "xla", "pallas", or "auto" for the kernel wherever it can run.
    """
    check_block(block)
    check_implementation(implementation)
    llr = _as_llr("llr", llr)
    _check_last_axes("llr", llr, (block.num_coded_bits,), "block.num_coded_bits")
    if soft_buffer is not None:
        soft_buffer = _as_llr("soft_buffer", soft_buffer)
        shape = block.soft_buffer_shape
        _check_last_axes("soft_buffer", soft_buffer, shape, "block.soft_buffer_shape")
    rv = checks.static_int("rv", rv, 0, MAX_RV)
    effort = Effort(
        checks.static_int("num_iterations", num_iterations, 1, _MAX_ITERATIONS),
        checks.flag("early_stop", early_stop),
    )
    identities = scrambling.check_identities(rnti, n_id)
    return _decode_batch(llr, soft_buffer, *identities, block, rv, effort, implementation)


def _as_llr(name: str, value: Any) -> Any:
    llr = checks.array(name, value, "iuf")
    if llr.dtype.kind == "u":
        raise ValueError(f"{name} must be signed, got {llr.dtype}; for bits, pass 1.0 - 2.0 * bits")
    with np.errstate(over="ignore"):
        return llr.astype(np.float32)


def _check_last_axes(name: str, value: Any, shape: tuple[int, ...], source: str) -> None:
    if value.shape[-len(shape) :] != shape:
        wanted = ", ".join(map(str, shape))
        raise ValueError(f"{name} must be [..., {wanted}], as in {source}, got shape {value.shape}")


@functools.partial(jax.jit, static_argnames="rv")
def _encode_batch(bits: Array, rnti: Array, n_id: Array, block: TransportBlock, rv: int) -> Array:
    code = lifted(block.base_graph, block.lifting_size, rows_reached(block, rv))

    def encode_one(bits: Array, rnti: Array, n_id: Array) -> Array:
        words = encode_words(segment(bits, block), code)
        coded = rate_match(words[:, NUM_PUNCTURED_COLUMNS * code.lifting_size :], block, rv)
        scrambled = coded ^ scrambling.flips(rnti, n_id, len(coded)).astype(jnp.uint8)
        valid = scrambling.are_valid(rnti, n_id) & (bits <= 1).all()
        return jnp.where(valid, scrambled, checks.NOT_A_BIT)

    return map_batch_axes(
        encode_one, bits=(bits, bits.shape[:-1]), rnti=(rnti, rnti.shape), n_id=(n_id, n_id.shape)
    )


@functools.partial(jax.jit, static_argnames=("rv", "effort", "implementation"))
def _decode_batch(
    llr: Array,
    earlier: Array | None,
    rnti: Array,
    n_id: Array,
    block: TransportBlock,
    rv: int,
    effort: Effort,
    implementation: Implementation,
) -> Decoded:
    # A row whose own parity bits were never sent tells nothing.
    num_rows = rows_reached(block, rv) if earlier is None else None
    code = lifted(block.base_graph, block.lifting_size, num_rows)

    def decode_one(llr: Array, earlier: Array | None, rnti: Array, n_id: Array) -> Decoded:
        llr = jnp.where(scrambling.are_valid(rnti, n_id), llr, jnp.nan)
        valid = ~jnp.isnan(llr).any()
        descrambled = jnp.where(scrambling.flips(rnti, n_id, len(llr)), -llr, llr)
        buffers = rate_recover(_finite(descrambled), block, rv)
        if earlier is not None:
            valid &= ~jnp.isnan(earlier).any()
            buffers += _finite(earlier)

        levels = to_levels(lax.stop_gradient(buffers), block, code)
        beliefs, counts = decode_words(levels, code, effort, implementation)
        beliefs = beliefs[:, : message_length(block)]
        bits, all_hold, each_holds = join((beliefs < 0).astype(jnp.uint8), block)
        # Undecided bits read as zeros, and a block of zeros passes every CRC.
        decided = valid & (beliefs != 0).all(axis=1)
        return Decoded(bits, all_hold & decided.all(), each_holds & decided, counts, buffers)

    return map_batch_axes(
        decode_one,
        llr=(llr, llr.shape[:-1]),
        soft_buffer=(earlier, () if earlier is None else earlier.shape[:-2]),
        rnti=(rnti, rnti.shape),
        n_id=(n_id, n_id.shape),
    )


def _finite(llr: Array) -> Array:
    return jnp.where(jnp.isnan(llr), 0, jnp.clip(llr, -_MAX_LLR, _MAX_LLR))

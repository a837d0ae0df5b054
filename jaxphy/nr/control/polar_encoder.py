"""From a segment's payload to its polar codeword."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int32, UInt8

from jaxphy.nr.coding.packed import take
from jaxphy.nr.control.polar_code import PARITY_PERIOD, Code, Segments, crc_terms, input_roles
from jaxphy.nr.control.words import array_module


def encode_segments(
    data: UInt8[Array, "word byte"], word: Any, segments: Segments, max_bits: int
) -> Int32[Array, "segment turn"]:
    """The bits in the order of rate matching, which repeat after the code's length."""
    xp = array_module(segments)
    code = Code.of(xp, segments)
    width = code.capacity(max_bits).length
    is_message, is_parity = input_roles(xp, code, width)
    place = xp.cumsum(is_message, axis=1, dtype=xp.int32) - 1

    source = place + segments.first_bit[:, None]
    bits = take(data, word[:, None], source >> 3).astype(jnp.int32) >> 7 - (source & 7) & 1
    payload = jnp.where(is_message & (place < code.num_bits) & (source >= 0), bits, 0)
    terms = crc_terms(xp, code, place)
    crc = lax.reduce_xor(payload * terms, (1,))[:, None]
    # The term of a bit of the CRC is that bit's place in the remainder.
    is_set = is_message & (place >= code.num_bits) & (crc & terms != 0)
    inputs = payload | is_set.astype(jnp.int32)
    codeword = _transform(jnp.where(is_parity, _running_parity(inputs), inputs))
    turns = np.arange(width, dtype=np.int32)[None]
    return jnp.take_along_axis(codeword, code.sent_bit(xp, turns), axis=1, mode="clip")


def _running_parity(bits: Array) -> Array:
    count, width = bits.shape
    rows = jnp.pad(bits, ((0, 0), (0, -width % PARITY_PERIOD))).reshape(count, -1, PARITY_PERIOD)
    return jnp.cumsum(rows, axis=1, dtype=jnp.int32).reshape(count, -1)[:, :width] & 1


def _transform(bits: Array) -> Array:
    """Input i reaches each output whose index has ones only where i has. Zeros may follow a code.

    The matrix is a Kronecker product, so it acts on the rows and the columns of a rectangle.
    """
    count, width = bits.shape
    index = np.arange(32)
    reaches = (index[None] & ~index[:, None] == 0).astype(np.float32)
    rows = bits.reshape(count, -1, 32).astype(jnp.float32)
    across = reaches[: width // 32, : width // 32]
    sums = jnp.einsum("sij,ik,jl->skl", rows, across, reaches, precision="highest")
    return sums.astype(jnp.int32).reshape(count, width) & 1

"""Rate recovery for one bit of a word (TS 38.212 §5.4.2). The kernel and XLA share it."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from pallas_kernels.shared.ldpc.code import (
    NUM_PUNCTURED_COLUMNS,
    Word,
    num_columns,
    num_message_columns,
)

_NEVER = 2**30
# No sum of LLRs between these is infinite, or so small that only some devices flush it to zero.
_LEAST_LLR, _MOST_LLR = 1e-30, 1e30


def wrapped(value: Array, step: Array) -> Array:
    """`value - step` if that is not negative. A GPU does it in one instruction."""
    least = jnp.minimum(value.astype(jnp.uint32), (value + -step).astype(jnp.uint32))
    return least.astype(jnp.int32)


def first_copy(word: Word, position: Array, is_parity: Array) -> Array:
    """How many bits are selected before one that is not punctured.

    Further copies come a ring's length apart.
    """
    num_punctured = NUM_PUNCTURED_COLUMNS * word.lifting_size
    num_fillers = num_message_columns(word.base_graph) * word.lifting_size - word.message_length
    in_ring = position - jnp.where(is_parity, num_punctured + num_fillers, num_punctured)
    before_fillers = jnp.minimum(word.message_length - num_punctured, word.ring_length)
    is_sent = in_ring < jnp.where(is_parity, word.ring_length, before_fillers)
    copy = wrapped(in_ring + (word.ring_length - word.ring_start), word.ring_length)
    return jnp.where(is_sent, copy, _NEVER)


def reach(word: Word) -> Array:
    """A position from which on a word has nothing to add up."""
    whole, message = (
        f(word.base_graph) * word.lifting_size for f in (num_columns, num_message_columns)
    )
    in_ring = word.ring_start + word.num_coded_bits
    end = in_ring + NUM_PUNCTURED_COLUMNS * word.lifting_size + (message - word.message_length)
    return jnp.where(word.combines != 0, whole, jnp.minimum(end, whole))


def interleaved(word: Word, copy: Array) -> Array:
    """The place of a selected bit among the word's coded bits."""
    # A transposition multiplies indices, modulo the last. The product is below 8 times that.
    last, place = word.num_coded_bits - 1, copy * word.modulation_order
    for multiple in (4, 2, 1):
        place = wrapped(place, multiple * last)
    return jnp.where(copy == last, copy, place)


def descrambled(llr: Array, flips: Array, index: Array) -> Array:
    """`flips` is the uint32 that holds bit `index` of the sequences, counted from the top."""
    sign = flips << (index & 31).astype(jnp.uint32) & jnp.uint32(2**31)
    return lax.bitcast_convert_type(lax.bitcast_convert_type(llr, jnp.uint32) ^ sign, jnp.float32)


def finite(llr: Array) -> Array:
    """NaN becomes zero."""
    return jnp.where(abs(llr) > _LEAST_LLR, jnp.minimum(jnp.maximum(llr, -_MOST_LLR), _MOST_LLR), 0)


def as_kept(llr: Array, dtype: DTypeLike) -> Array:
    """What a soft buffer of this type holds of a sum."""
    return llr if dtype == jnp.float32 else narrowed(llr)


def narrowed(llr: Array) -> Array:
    """Cut to bfloat16, by hand because XLA may skip a cast that is undone."""
    return lax.bitcast_convert_type(
        lax.bitcast_convert_type(llr, jnp.int32) & -0x10000, jnp.float32
    )

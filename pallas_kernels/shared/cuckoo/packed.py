"""A uint32 word as 4, 2 or 1 slots of `bits` bits, all handled at once."""

import functools
import operator
from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax import Array


def replicate(value: Array, bits: int) -> Array:
    """Put `value` in every slot."""
    return value * _bottoms(bits)


def has_zero(word: Array, bits: int) -> Array:
    return any_has_zero([word], bits)


def any_has_zero(words: Iterable[Array], bits: int) -> Array:
    # A borrow also flags the 1s above a zero, so these flags must not be counted or located.
    flags = ((word - _bottoms(bits)) & ~word for word in words)
    return functools.reduce(operator.or_, flags) & _tops(bits) != 0


def zero_mask(word: Array, bits: int) -> Array:
    """The top bit of exactly the slots that are zero."""
    rest = ~_tops(bits)
    return ~((word & rest) + rest | word | rest)


def first_zero(word: Array, bits: int) -> Array:
    """The bottom bit of the lowest slot that is zero."""
    flags = zero_mask(word, bits)
    return (flags & (~flags + 1)) >> (bits - 1)


def count_zeros(word: Array, bits: int) -> Array:
    # The product adds up the flags in the top slot.
    flags = zero_mask(word, bits) >> (bits - 1)
    return (flags * _bottoms(bits) >> (32 - bits)).astype(jnp.int32)


def replace(word: Array, bottom: Array, value: Array | int, bits: int) -> Array:
    """Put `value` in the slot whose bottom bit is `bottom`."""
    return word & ~(bottom * slot_mask(bits)) | bottom * value


def slot_mask(bits: int) -> np.uint32:
    return np.uint32(2**bits - 1)


def _bottoms(bits: int) -> np.uint32:
    return np.uint32((2**32 - 1) // (2**bits - 1))


def _tops(bits: int) -> np.uint32:
    return _bottoms(bits) << np.uint32(bits - 1)

"""XXH64 of one 64-bit value, in 32-bit arithmetic. The algorithm is Yann Collet's."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

MultiplyHigh = Callable[[Array, Any], Array]
Wide = tuple[Array, Array]  # low word, high word

_PRIME_1 = 0x9E3779B185EBCA87
_PRIME_2 = 0xC2B2AE3D27D4EB4F
_PRIME_3 = 0x165667B19E3779F9
_PRIME_4 = 0x85EBCA77C2B2AE63
_PRIME_5 = 0x27D4EB2F165667C5
PRIMES = _PRIME_1, _PRIME_2, _PRIME_3, _PRIME_4, _PRIME_5


def multiply_by_halves(value: Array, factor: np.uint32) -> Array:
    """The high word of a product. `lax.mulhi` fails on sharded arrays before JAX 0.12."""
    low, high, bottom, top = value & 0xFFFF, value >> 16, factor & 0xFFFF, factor >> 16
    middle = high * bottom + (low * bottom >> 16)
    return high * top + (middle >> 16) + (low * top + (middle & 0xFFFF) >> 16)


def xxh64(low: Array, high: Array, multiply_high: MultiplyHigh = multiply_by_halves) -> Wide:
    """Hash 8 little-endian bytes with seed 0. No two values have the same hash."""

    def times(low: Array, high: Array, factor: int) -> Wide:
        bottom, top = _words(factor)
        return low * bottom, multiply_high(low, bottom) + low * top + high * bottom

    low, high = times(*_rotate(*times(low, high, _PRIME_2), 31), _PRIME_1)
    bottom, top = _words(_PRIME_5 + 8)
    low, high = _plus(*times(*_rotate(low ^ bottom, high ^ top, 27), _PRIME_1), _PRIME_4)
    low, high = times(low ^ high >> 1, high, _PRIME_2)
    low, high = times(low ^ (low >> 29 | high << 3), high ^ high >> 29, _PRIME_3)
    return low ^ high, high


def scramble(word: Array) -> Array:
    """A cheaper hash, of 32 bits. Its top bits are the good ones."""
    word = word * _words(_PRIME_1)[1]
    return (word ^ word >> 15) * _words(_PRIME_4)[1]


def _words(value: int) -> tuple[np.uint32, np.uint32]:
    return np.uint32(value & 0xFFFFFFFF), np.uint32(value >> 32)


def _rotate(low: Array, high: Array, by: int) -> Wide:
    return low << by | high >> (32 - by), high << by | low >> (32 - by)


def _plus(low: Array, high: Array, addend: int) -> Wide:
    bottom, top = _words(addend)
    low, high = low + bottom, high + top
    return low, jnp.where(low < bottom, high + 1, high)

"""Yann Collet's XXH64 with seed 0, for many inputs at once, in the host's 64-bit arithmetic."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int32, UInt64

_PRIME_1 = np.uint64(0x9E3779B185EBCA87)
_PRIME_2 = np.uint64(0xC2B2AE3D27D4EB4F)
_PRIME_3 = np.uint64(0x165667B19E3779F9)
_PRIME_4 = np.uint64(0x85EBCA77C2B2AE63)
_PRIME_5 = np.uint64(0x27D4EB2F165667C5)
_SEEDS = np.array([0x60EA27EEADC0B5D6, _PRIME_2, 0, 0x61C8864E7A143579], np.uint64)
_CACHED = 2**14  # NumPy's temporary arrays of this length stay in the cache.


def of_integers(values: np.ndarray) -> np.ndarray:
    """Hash each uint64 as 8 little-endian bytes, with NumPy."""
    flat, hashes = values.reshape(-1), np.empty(values.size, np.uint64)
    for start in range(0, values.size, _CACHED):
        part = slice(start, start + _CACHED)
        hashes[part] = _avalanche(_add_word(_PRIME_5 + np.uint64(8), flat[part]))
    return hashes.reshape(values.shape)


def of_spans(
    words: UInt64[Array, " word"], starts: Int32[Array, " n"], lengths: Int32[Array, " n"]
) -> UInt64[Array, " n"]:
    """Hash spans of the bytes of `words`, which must go on for 40 bytes after each. Needs x64."""
    shift = 8 * (starts & 7).astype(np.uint64)
    num_stripes, lanes = lengths >> 5, np.arange(4, dtype=np.int32)[:, None]

    def read(index: Array) -> Array:
        """Word `index` of each span, which lies across two of `words`."""
        low, high = (
            words.at[(starts >> 3) + index + i].get(
                mode="promise_in_bounds", wrap_negative_indices=False
            )
            for i in range(2)
        )
        return low >> shift | high << 1 << (63 - shift)

    def add_stripe(state: tuple[Array, Array]) -> tuple[Array, Array]:
        stripe, sums = state
        index = 4 * jnp.minimum(stripe, num_stripes) + lanes
        return stripe + 1, jnp.where(stripe < num_stripes, _round(sums, read(index)), sums)

    most, seeds = num_stripes.max(), jnp.broadcast_to(_SEEDS[:, None], (4, len(starts)))
    _, sums = lax.while_loop(lambda state: state[0] < most, add_stripe, (jnp.int32(0), seeds))
    h = _rotate(sums[0], 1) + _rotate(sums[1], 7) + _rotate(sums[2], 12) + _rotate(sums[3], 18)
    for lane in range(4):
        h = (h ^ _round(0, sums[lane])) * _PRIME_1 + _PRIME_4
    h = jnp.where(num_stripes > 0, h, _PRIME_5) + lengths.astype(np.uint64)

    for i in range(3):
        h = jnp.where(i < (lengths >> 3 & 3), _add_word(h, read(4 * num_stripes + i)), h)
    rest, has_half = read(lengths >> 3), (lengths & 4) > 0
    h = jnp.where(has_half, _rotate(h ^ (rest << 32 >> 32) * _PRIME_1, 23) * _PRIME_2 + _PRIME_3, h)
    rest = jnp.where(has_half, rest >> 32, rest)
    for i in range(3):
        byte = rest >> 8 * i & 0xFF
        h = jnp.where(i < (lengths & 3), _rotate(h ^ byte * _PRIME_5, 11) * _PRIME_1, h)
    return _avalanche(h)


def _rotate(value: Any, by: int) -> Any:
    return value << by | value >> (64 - by)


def _round(total: Any, word: Any) -> Any:
    return _rotate(total + word * _PRIME_2, 31) * _PRIME_1


def _add_word(h: Any, word: Any) -> Any:
    return _rotate(h ^ _round(0, word), 27) * _PRIME_1 + _PRIME_4


def _avalanche(h: Any) -> Any:
    h = (h ^ h >> 33) * _PRIME_2
    h = (h ^ h >> 29) * _PRIME_3
    return h ^ h >> 32

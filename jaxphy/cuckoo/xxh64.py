"""Yann Collet's XXH64 with seed 0, for many inputs at once, in 64-bit arithmetic."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int32, UInt64

from pallas_kernels.shared.cuckoo import hashing

_PRIME_1, _PRIME_2, _PRIME_3, _PRIME_4, _PRIME_5 = map(np.uint64, hashing.PRIMES)
_SEEDS = np.array([0x60EA27EEADC0B5D6, _PRIME_2, 0, 0x61C8864E7A143579], np.uint64)
_CACHED = 2**14  # NumPy's temporary arrays of this length stay in the cache.


def of_words(values: Any) -> Any:
    """Hash each uint64, of NumPy or JAX, as 8 little-endian bytes."""
    return _avalanche(_add_word(_PRIME_5 + np.uint64(8), values))


def of_integers(values: np.ndarray) -> np.ndarray:
    """`of_words` for a long NumPy array."""
    flat, hashes = values.reshape(-1), np.empty(values.size, np.uint64)
    for start in range(0, values.size, _CACHED):
        part = slice(start, start + _CACHED)
        hashes[part] = of_words(flat[part])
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

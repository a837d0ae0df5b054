"""Bits packed 32 to a uint32, the first on top, and lookups in arrays whose used part is traced."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int32, UInt8, UInt32

from pallas_kernels.shared.sizes import ceil_div
from pallas_kernels.shared.transforms import varying_like

WIDTH = 32


def take(array: Any, *index: Any) -> Array:
    """`array[index]`, for an index that is out of range only where the value goes unused."""
    return jnp.asarray(array).at[index].get(mode="clip", wrap_negative_indices=False)


def put(array: Array, index: Array, values: Array, mask: Array) -> Array:
    """Set `array[index]` where the mask holds."""
    target = array.at[jnp.where(mask, index, len(array))]
    return target.set(values.astype(array.dtype), mode="drop", wrap_negative_indices=False)


def owner(ends: Int32[Array, " part"], index: Int32[Array, "..."]) -> Int32[Array, "..."]:
    """Which of some parts, laid end to end, holds an index."""
    return jnp.searchsorted(ends, index, side="right", method="scan_unrolled").astype(jnp.int32)


def map_used(
    function: Callable[[Int32[Array, " chunk"]], Any], num_used: Array, capacity: int, chunk: int
) -> Any:
    """`function(arange(capacity))`, of which only the first `num_used` entries are needed.

    A CPU takes them in chunks, so that its time follows the load.
    """
    if capacity <= chunk or jax.default_backend() != "cpu":
        return function(jnp.arange(capacity, dtype=jnp.int32))

    def step(number: Array, results: Any) -> Any:
        first = jnp.minimum(number * chunk, capacity - chunk)
        parts = function(first + jnp.arange(chunk, dtype=jnp.int32))
        return jax.tree.map(
            lambda x, y: lax.dynamic_update_slice_in_dim(x, y, first, 0), results, parts
        )

    # The first chunk's results say which axes of a mesh they vary over.
    start = function(jnp.arange(chunk, dtype=jnp.int32))
    blank = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape[1:]), x.dtype), start)
    blank = varying_like(blank, start)
    return lax.fori_loop(jnp.int32(0), ceil_div(num_used, chunk), step, blank)


def from_bytes(data: UInt8[Array, " byte"]) -> UInt32[Array, " element"]:
    quads = jnp.pad(data, (0, -len(data) % 4)).reshape(-1, 4).astype(jnp.uint32)
    return quads[:, 0] << 24 | quads[:, 1] << 16 | quads[:, 2] << 8 | quads[:, 3]


def split(packed: UInt32[Array, " element"], width: int, count: int) -> UInt8[Array, " count"]:
    """The first `count` bytes, for a `width` of 8, or bits, for 1."""
    # XLA stores bytes slowly on a GPU, so four at a time are put into a word, the first lowest.
    shifts = jnp.arange(WIDTH - 4 * width, -1, -4 * width, dtype=jnp.int32).astype(jnp.uint32)
    fours = packed[:, None] >> shifts[None]
    words = sum((fours >> width * (3 - i) & 2**width - 1) << 8 * i for i in range(4))
    return lax.bitcast_convert_type(words, jnp.uint8).ravel()[:count]


def join_bits(bits: UInt32[Array, "... 32"]) -> UInt32[Array, "..."]:
    places = lax.broadcasted_iota(jnp.uint32, bits.shape, bits.ndim - 1)
    return lax.reduce_or(bits << WIDTH - 1 - places, (bits.ndim - 1,))


def window(
    packed: UInt32[Array, " element"], first_bit: Int32[Array, "..."]
) -> UInt32[Array, "..."]:
    """The 32 bits from any bit on. Those outside the array are arbitrary."""
    element, offset = first_bit >> 5, first_bit & WIDTH - 1
    return moved(take(packed, element), -offset) | moved(take(packed, element + 1), WIDTH - offset)


def runs(flat: Array, firsts: Int32[Array, "..."], length: int) -> Array:
    """`[..., length]`: the entries from each of `firsts` on, which is clamped to fit."""
    axes = lax.GatherDimensionNumbers((firsts.ndim,), collapsed_slice_dims=(), start_index_map=(0,))
    return lax.gather(flat, firsts[..., None], axes, (length,), mode="clip")


def windows(
    packed: UInt32[Array, " element"], first_bit: Int32[Array, "..."], length: int
) -> Array:
    """`[..., length]`: so many elements of bits from any bit on. One more must be there."""
    element, offset = first_bit >> 5, (first_bit & WIDTH - 1).astype(jnp.uint32)[..., None]
    return (
        runs(packed, element, length) << offset
        | runs(packed, element + 1, length) >> WIDTH - offset
    )


def moved(value: UInt32[Array, "..."], later: Int32[Array, "..."]) -> UInt32[Array, "..."]:
    """Bits moved so many places later, or earlier if negative. Those that leave are lost."""
    distance = abs(later).astype(jnp.uint32)
    return jnp.where(later >= 0, value >> distance, value << distance)


def first_bits(count: Int32[Array, "..."]) -> UInt32[Array, "..."]:
    """A mask, for any count."""
    return ~(jnp.uint32(2**WIDTH - 1) >> jnp.maximum(count, 0).astype(jnp.uint32))


def mark_spans(
    starts: Int32[Array, " span"], stops: Array, length: int
) -> UInt32[Array, " element"]:
    """Ones in spans of bits that do not overlap."""
    # A span's ones are those before its stop, less those before its start. Whole elements of either
    # are all ones, which is −1.
    edges = jnp.concatenate([stops, starts])
    signs = jnp.repeat(jnp.array([1, -1], jnp.int32), len(starts)).astype(jnp.uint32)
    blank = jnp.zeros(length + 1, jnp.uint32)
    whole = jnp.cumsum(blank.at[edges >> 5].add(signs))
    return whole.at[edges >> 5].add(signs * first_bits(edges & WIDTH - 1))[:length]

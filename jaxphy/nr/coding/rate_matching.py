"""Bit selection, interleaving and scrambling (TS 38.212 §5.4.2), from and to packed bits."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, UInt32

from jaxphy.nr.coding import packed
from jaxphy.nr.coding.packed import WIDTH, take
from pallas_kernels.shared.ldpc.code import (
    MAX_MESSAGE_COLUMNS,
    NUM_PUNCTURED_COLUMNS,
    Word,
    num_message_columns,
)
from pallas_kernels.shared.ldpc.recovery import wrapped
from pallas_kernels.shared.sizes import ceil_div

_ELEMENTS_PER_CHUNK = 8
_CHUNKS_PER_STEP = 64


@jax.numpy_rank_promotion("allow")
def rate_match(
    columns: UInt32[Array, "word column element"], words: Word, flips: Array, max_coded_bits: int
) -> UInt32[Array, " element"]:
    """A table's coded bits, from its words as `encode_words` gives them."""
    # Each word fills the chunks that it touches, and those that two share are added.
    size = WIDTH * _ELEMENTS_PER_CHUNK
    first = words.first_coded_bit // size
    touched = ceil_div(words.first_coded_bit + words.num_coded_bits, size) - first
    counts = jnp.where(words.num_coded_bits > 0, touched, 0)
    ends = jnp.cumsum(counts, dtype=jnp.int32)

    def fill(index: Array) -> tuple[Array, Array]:
        number = packed.owner(ends, index)
        chunk = index + take(first + counts - ends, number)
        word = jax.tree.map(lambda field: take(field, number)[:, None], words)
        start = size * chunk[:, None] - word.first_coded_bit
        place = start + WIDTH * jnp.arange(_ELEMENTS_PER_CHUNK, dtype=jnp.int32)
        bits = _read(columns, word, start)
        own = packed.first_bits(word.num_coded_bits - place) & ~packed.first_bits(-place)
        scrambled = bits ^ packed.window(flips, word.first_flip + place)
        return chunk, jnp.where(index[:, None] < ends[-1], scrambled & own, 0)

    num_chunks = ceil_div(max_coded_bits, size)
    at, parts = packed.map_used(fill, ends[-1], num_chunks + len(counts), _CHUNKS_PER_STEP)
    blank = jnp.zeros((num_chunks, _ELEMENTS_PER_CHUNK), jnp.uint32)
    return blank.at[at].add(lax.optimization_barrier(parts), mode="drop").ravel()


def _read(columns: Array, word: Word, start: Array) -> UInt32[Array, "chunk element"]:
    """A word's coded bits from `start` on."""
    _, num_columns, num_elements = columns.shape
    order, ring_length, size = word.modulation_order, word.ring_length, word.lifting_size
    first_symbol, first_plane = jnp.divmod(start, order)
    first_parity = num_message_columns(word.base_graph)
    # A chunk takes true divisions, and each of its bits only products.
    first_plane, per_order, per_size, origin, plane_length, first_column = lax.optimization_barrier(
        (
            first_plane,
            ceil_div(2**12, order),
            ceil_div(2**24, size),
            (word.ring_start + first_symbol) % ring_length,
            word.num_coded_bits // order % ring_length,
            num_columns * word.number + MAX_MESSAGE_COLUMNS - first_parity,
        )
    )
    bit = first_plane + jnp.arange(WIDTH * _ELEMENTS_PER_CHUNK, dtype=jnp.int32)
    symbol = bit * per_order >> 12
    in_ring = origin + symbol + (bit - symbol * order) * plane_length
    for multiple in (16, 8, 4, 2, 1):
        in_ring = wrapped(in_ring, multiple * ring_length)
    position = in_ring + NUM_PUNCTURED_COLUMNS * size
    position += jnp.where(
        position >= word.message_length, first_parity * size - word.message_length, 0
    )
    # XLA writes this out for a GPU in any case, so it had better be narrow.
    position = lax.optimization_barrier(position.astype(jnp.int16)).astype(jnp.int32)
    column = position * per_size >> 24
    z = position - column * size
    elements = take(columns.ravel(), (first_column + column) * num_elements + (z >> 5))
    bits = elements >> (~z & WIDTH - 1).astype(jnp.uint32) & 1
    return packed.join_bits(bits.reshape(len(bits), -1, WIDTH))

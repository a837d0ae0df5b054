"""LDPC encoding of packed bits (TS 38.212 §5.3.2).

A word's columns are `[column, element]`, each padded with zeros. Base graph 2 starts 12 columns in,
so that both graphs have their parity in the same place.
"""

import collections
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, UInt32

from jaxphy.nr.coding import packed
from jaxphy.nr.coding.graphs import LIFTING_SETS, base_graphs
from jaxphy.nr.coding.packed import WIDTH, take
from pallas_kernels.shared.ldpc.code import (
    MAX_COLUMNS,
    MAX_MESSAGE_COLUMNS,
    NUM_CORE_ROWS,
    NUM_SHIFT_SETS,
    Word,
    num_message_columns,
)
from pallas_kernels.shared.sizes import ceil_div

_ABSENT = -1


@jax.numpy_rank_promotion("allow")
def encode_words(
    messages: UInt32[Array, "word element"], word: Word, max_lifting_size: int
) -> UInt32[Array, "word column element"]:
    """Whole code words, punctured columns included. Messages end in zeros."""
    size, (num_words, length) = word.lifting_size[:, None, None], messages.shape
    bit = WIDTH * jnp.arange(ceil_div(max_lifting_size, WIDTH), dtype=jnp.int32)
    in_column = packed.first_bits(size - bit)

    column = jnp.arange(-MAX_MESSAGE_COLUMNS, 0, dtype=jnp.int32)[:, None]
    column += num_message_columns(word.base_graph)[:, None, None]
    own = WIDTH * length * jnp.arange(num_words, dtype=jnp.int32)[:, None, None]
    message = packed.window(messages.ravel(), own + column * size + bit)
    message = jnp.where(column >= 0, message & in_column, 0)

    def sum_edges(columns: Array, edges: np.ndarray) -> Array:
        """`[word, row, element]`, from a table `[graph, shift set, row, edge]`."""
        twice = _twice(columns, size)
        own_edges = take(edges, word.base_graph - 1, word.shift_set)
        number = jnp.arange(num_words, dtype=jnp.int32)[:, None, None] * columns.shape[1]
        first = WIDTH * twice.shape[2] * (number + (own_edges >> 16)) + (own_edges & 0xFFFF) % size
        first, twice = lax.optimization_barrier((first, twice))
        terms = packed.windows(twice.ravel(), first, len(bit))
        return lax.reduce_xor(jnp.where(own_edges[..., None] >= 0, terms, 0), (2,)) & in_column

    core_edges, undoing, first_parity_edges, extension_edges = _edge_tables()
    sums = sum_edges(message, core_edges)
    # In the sum of the four rows, all parity cancels but one shift of the first column.
    first = sum_edges(lax.reduce_xor(sums, (1,))[:, None], undoing)
    # Each further row then has one unknown, which the next one shares. Neither is shifted.
    a, b, c, _ = jnp.split(sums ^ sum_edges(first, first_parity_edges), NUM_CORE_ROWS, axis=1)
    core = jnp.concatenate([message, first, a, a ^ b, a ^ b ^ c], axis=1)
    return jnp.concatenate([core, sum_edges(core, extension_edges)], axis=1)


def _twice(columns: Array, size: Array) -> Array:
    """Each column and then itself again, so that any rotation is a window."""
    num_words, num_columns, width = columns.shape
    once = lax.optimization_barrier(jnp.pad(columns, ((0, 0), (0, 0), (0, width + 1))))
    number = jnp.arange(num_words * num_columns, dtype=jnp.int32).reshape(num_words, -1, 1)
    place = WIDTH * jnp.arange(once.shape[2], dtype=jnp.int32) - size
    again = packed.window(once.ravel(), WIDTH * once.shape[2] * number + place)
    return once | again & ~packed.first_bits(-place)


@functools.cache
def _edge_tables() -> tuple[np.ndarray, ...]:
    """For each step of `encode_words`. An edge has its column above its shift."""
    graphs, num_rows = base_graphs(), MAX_COLUMNS - MAX_MESSAGE_COLUMNS
    edges = np.full((len(graphs), NUM_SHIFT_SETS, num_rows, MAX_MESSAGE_COLUMNS), _ABSENT, np.int32)
    of_first = np.full_like(edges[:, :, :NUM_CORE_ROWS, :1], _ABSENT)
    for index, graph in enumerate(graphs):
        first_parity = num_message_columns(index + 1)
        for row, own in enumerate(graph):
            for slot, (column, shifts) in enumerate(own):
                if column < first_parity or row >= NUM_CORE_ROWS:
                    place = column + MAX_MESSAGE_COLUMNS - first_parity
                    edges[index, :, row, slot] = np.add(shifts, place << 16)
                elif column == first_parity:
                    of_first[index, :, row, 0] = shifts

    undoing = np.empty_like(of_first[:, :, :1])
    for index, shift_set in np.ndindex(undoing.shape[:2]):
        counts = collections.Counter(of_first[index, shift_set].ravel().tolist())
        (lone,) = (shift for shift, count in counts.items() if count % 2 and shift != _ABSENT)
        largest = max(size for size, own in LIFTING_SETS.items() if own == shift_set)
        undoing[index, shift_set] = largest - lone  # Every size of the set divides its largest.

    core, extension = (
        rows[..., : (rows >= 0).sum(axis=-1).max()] for rows in np.split(edges, [NUM_CORE_ROWS], 2)
    )
    return core, undoing, of_first, extension

"""An iteration of layered min-sum in XLA, which defines it. All arithmetic is exact, in int16.

Words lie as in `side_by_side`, and all that they need is one array of runs of lanes: the columns,
and then each row's beliefs and messages as it left them. A row reads a column from the last row
that had it. That makes it one gather and one slice to update, and XLA's CPU runtime is only fast
on a loop of so few steps.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int16, Int32

from jaxphy.nr.coding.graphs import base_graphs
from jaxphy.nr.coding.packed import runs, take
from jaxphy.nr.coding.side_by_side import SideBySide
from pallas_kernels.shared.ldpc.code import (
    MAX_COLUMNS,
    NUM_CORE_ROWS,
    NUM_SHIFT_SETS,
    Word,
    extension_order,
    num_message_columns,
)
from pallas_kernels.shared.ldpc.levels import MAX_LEVEL, OFFSET

# By the largest graph: rows are padded to one of these degrees, each of which has a loop.
_WIDTHS = {1: (3, 4, 5, 6, 8, 10, 19), 2: (3, 4, 5, 10)}
_PADDING = -1
# Runs of the memory. A rotation reads up to a run before and after its own.
_ZEROS, _CERTAIN, _FIRST_COLUMN = 0, 1, 2

Memory = Int16[Array, "run lane"]


class Code(NamedTuple):
    """The rows in use, in the order of an iteration."""

    # For each width: runs to read, the row's own parity first, then where each wraps.
    reads: tuple[Int32[Array, "row entry"], ...]
    writes: Int32[Array, " row"]
    bounds: Int32[Array, " width_plus_1"]  # between rows of each width
    final_reads: Int32[Array, " entry"]  # of the core's columns, unrotated
    core_beliefs: Int32[Array, "core_row edge"]


class _Rows(NamedTuple):
    """Of the base graphs from the largest on."""

    columns: np.ndarray  # [graph, row, edge]
    shifts: np.ndarray  # [graph, shift set, row, edge]
    edges: np.ndarray  # [graph, row, column]
    widths: np.ndarray  # [graph, row]
    orders: np.ndarray  # [graph, columns in use, row]
    bounds: np.ndarray  # [graph, columns in use, width]


@jax.numpy_rank_promotion("allow")
def lift(word: Word, num_columns: Array, lanes: SideBySide) -> Code:
    num_words, width, largest = lanes.num_words, len(lanes.z), lanes.largest_graph
    rows, graph = _rows(largest), word.base_graph - largest
    num_lanes = word.lifting_size * num_words
    order, bounds = take(rows.orders, graph, num_columns), take(rows.bounds, graph, num_columns)
    columns, edges, widths = (
        take(x, graph, order) for x in (rows.columns, rows.edges, rows.widths)
    )
    shifts = take(rows.shifts, graph, word.shift_set, order) % word.lifting_size * num_words
    first_row = _FIRST_COLUMN + len(lanes.columns)
    writes = first_row + 2 * (jnp.cumsum(widths, dtype=jnp.int32) - widths)
    place, edge = (jnp.arange(n, dtype=jnp.int32) for n in columns.shape)

    # Where each column was left before each row: the last row that had it, above the edge.
    left = jnp.where(edges != _PADDING, (place[:, None] << 5) + edges, _PADDING)
    left = jnp.pad(lax.cummax(left), ((1, 0), (0, 0)), constant_values=_PADDING)

    def sources(row: Array, column: Array, shift: Array | int) -> list[Array]:
        last = take(left, row, column)
        run = jnp.where(last >= 0, take(writes, last >> 5) + (last & 31), _FIRST_COLUMN + column)
        turn = (shift - jnp.where(last >= 0, take(shifts, last >> 5, last & 31), 0)) % num_lanes
        first = jnp.where(column != _PADDING, width * run + turn, width * _CERTAIN)
        return [first, first - num_lanes, jnp.where(column != _PADDING, num_lanes - turn, width)]

    *firsts, ends = sources(place[:, None], columns, shifts)
    sent = jnp.where(columns != _PADDING, (writes + widths)[:, None] + edge, _ZEROS)
    first_parity = num_message_columns(word.base_graph)
    own = jnp.where(order >= NUM_CORE_ROWS, _FIRST_COLUMN + first_parity + order, _CERTAIN)
    entries = width * own[:, None], *firsts, width * sent, ends
    core, column = bounds[-1] - NUM_CORE_ROWS + place[:NUM_CORE_ROWS], place[: edges.shape[1]]
    return Code(
        tuple(jnp.concatenate([x[:, :n] for x in entries], axis=1) for n in _WIDTHS[largest]),
        writes,
        bounds,
        jnp.concatenate(sources(bounds[-1], column, 0)),
        jnp.where(take(columns, core) != _PADDING, take(writes, core)[:, None] + edge, _ZEROS),
    )


def start(levels: Int16[Array, "column lane"], largest_graph: int) -> Memory:
    num_runs = 2 * _rows(largest_graph).widths.sum(axis=1).max() + 1
    constants = jnp.zeros_like(levels[:2]).at[_CERTAIN].set(MAX_LEVEL)
    return jnp.pad(jnp.concatenate([constants, levels]), ((0, num_runs), (0, 0)))


def beliefs(memory: Memory, num_columns: int) -> Int16[Array, "column lane"]:
    return memory[_FIRST_COLUMN : _FIRST_COLUMN + num_columns]


def iterate(code: Code, memory: Memory) -> Memory:
    for index, reads in enumerate(code.reads):
        update = functools.partial(_update_row, reads, code)
        memory = lax.fori_loop(code.bounds[index], code.bounds[index + 1], update, memory)
    firsts, ends = jnp.split(code.final_reads, [2 * len(code.final_reads) // 3])
    before, wrapped = jnp.split(_runs(memory, firsts), 2)
    return _store(memory, _rotated(before, wrapped, ends), jnp.int32(_FIRST_COLUMN))


def is_satisfied(code: Code, memory: Memory) -> Bool[Array, " lane"]:
    """Whether each core row left its check satisfied."""
    left = _runs(memory, memory.shape[1] * code.core_beliefs.ravel())
    parities = lax.reduce_xor(left.reshape(*code.core_beliefs.shape, -1), (1,))
    return lax.reduce_or(lax.optimization_barrier(parities), (0,)) >= 0


@jax.numpy_rank_promotion("allow")
def _update_row(reads: Array, code: Code, row: Array, memory: Memory) -> Memory:
    entries, write = (
        lax.dynamic_index_in_dim(x, row, keepdims=False, allow_negative_indices=False)
        for x in (reads, code.writes)
    )
    degree = len(entries) // 4
    # Read with the rest, `own` gives the gather a second user. That keeps it unfused on JAX 0.10.
    gathered = _runs(memory, entries[:-degree])
    own, (before, wrapped, sent) = gathered[0], jnp.split(gathered[1:], 3)
    inputs = _rotated(before, wrapped, entries[-degree:]) - sent
    messages = _check_messages(inputs, own)
    # Beliefs, then messages. Some versions of XLA do not vectorise a concatenation.
    updated = messages + jnp.where(jnp.arange(2, dtype=jnp.int32)[:, None, None] == 0, inputs, 0)
    return _store(memory, updated.reshape(2 * degree, -1), write)


def _store(memory: Memory, updated: Int16[Array, "run lane"], first: Array) -> Memory:
    return lax.dynamic_update_slice_in_dim(memory, updated, first, 0, allow_negative_indices=False)


def _check_messages(inputs: Int16[Array, "edge lane"], own: Int16[Array, " lane"]) -> Array:
    """To each edge: the product of the others' signs, times their least magnitude, corrected."""

    def merge(one: tuple[Array, ...], other: tuple[Array, ...]) -> tuple[Array, ...]:
        second = jnp.minimum(jnp.maximum(one[0], other[0]), jnp.minimum(one[1], other[1]))
        return jnp.minimum(one[0], other[0]), second, one[2] ^ other[2]

    limit, magnitudes = np.int16(MAX_LEVEL), abs(inputs)
    least, second, signs = lax.reduce(
        (magnitudes, jnp.full_like(inputs, limit), inputs), (limit, limit, np.int16(0)), merge, (0,)
    )
    others = jnp.minimum(jnp.where(magnitudes == least, second, least), abs(own))
    flip = (signs ^ own ^ inputs) >> 15
    return (others - jnp.minimum(others >> 1, OFFSET) ^ flip) - flip


def _runs(memory: Memory, firsts: Int32[Array, " run"]) -> Int16[Array, "run lane"]:
    # Fused with what follows, this would not be vectorised, and an update would copy the memory.
    return lax.optimization_barrier(runs(memory.ravel(), firsts, memory.shape[1]))


def _rotated(before: Array, wrapped: Array, ends: Int32[Array, " run"]) -> Array:
    return jnp.where(
        jnp.arange(before.shape[1], dtype=jnp.int32)[None] < ends[:, None], before, wrapped
    )


@functools.cache
def _rows(largest_graph: int) -> _Rows:
    graphs, widths = base_graphs()[largest_graph - 1 :], _WIDTHS[largest_graph]
    num_core_columns = num_message_columns(largest_graph) + NUM_CORE_ROWS
    shape = len(graphs), max(map(len, graphs))
    rows = _Rows(
        np.full((*shape, widths[-1]), _PADDING, np.int32),
        np.zeros((len(graphs), NUM_SHIFT_SETS, shape[1], widths[-1]), np.int32),
        np.full((*shape, num_core_columns), _PADDING, np.int32),
        np.zeros(shape, np.int32),
        np.zeros((len(graphs), MAX_COLUMNS + 1, shape[1]), np.int32),
        np.zeros((len(graphs), MAX_COLUMNS + 1, len(widths) + 1), np.int32),
    )
    for index, graph in enumerate(graphs):
        for row, edges in enumerate(graph):
            columns = [edge.column for edge in edges]
            rows.columns[index, row, : len(edges)] = columns
            rows.shifts[index, :, row, : len(edges)] = np.transpose([edge.shifts for edge in edges])
            rows.edges[index, row, columns] = range(len(edges))
            degree = len(edges) if row >= NUM_CORE_ROWS else max(map(len, graph))
            rows.widths[index, row] = min(width for width in widths if width >= degree)
        for count in range(MAX_COLUMNS + 1):
            num_rows = count - num_message_columns(largest_graph + index)
            order = [row for row in extension_order(graph) if row < num_rows]
            order += range(NUM_CORE_ROWS)
            rows.orders[index, count, : len(order)] = order
            rows.bounds[index, count, 1:] = (rows.widths[index, order][:, None] <= widths).sum(
                axis=0
            )
    return rows

"""How words share the kernel's blocks, and the tables that a block reads.

A block takes a tile: words of one base graph and lifting size. Each two of them get a team of
whole warps, with a lane for each check of a row.

A lane's memory is a list of cells, each 32 bits with a half for either word. The first hold the
beliefs of the core's columns. Then each extension row has a record: its own bit's level and its
messages, a byte for each word.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from pallas_kernels.launch import LANES_PER_WARP
from pallas_kernels.ldpc.code import (
    MAX_COLUMNS,
    MAX_LIFTING_SIZE,
    NUM_CORE_ROWS,
    NUM_SHIFT_SETS,
    Graph,
    num_message_columns,
)
from pallas_kernels.sizes import ceil_div

NUM_LANES = MAX_LIFTING_SIZE
NUM_WARPS = NUM_LANES // LANES_PER_WARP
COLUMNS_PER_STEP = 4
ENTRIES_PER_LOAD = 4


def words_per_tile(lifting_size: Any) -> Any:
    return 2 * (NUM_WARPS // ceil_div(lifting_size, LANES_PER_WARP))


def record_size(degree: int) -> int:
    return ceil_div(degree + 1, 2)


def padded(num_entries: int, multiple: int = ENTRIES_PER_LOAD) -> int:
    return multiple * ceil_div(num_entries, multiple)


class Degree(NamedTuple):
    """The extension rows with so many edges into the core."""

    degree: int
    first_entry: int
    first_homes: tuple[int, ...]  # of the first one's record, in each base graph
    may_spill: bool  # whether any has its record beyond shared memory


class Tables(NamedTuple):
    """A block's `entries` start with each column's home: its cell, times the number of lanes.

    Rows follow. An edge is its shift above its column's home, and an extension row ends with the
    home of the next one's record.
    """

    entries: np.ndarray  # [base graph, shift set, entry]
    counts: np.ndarray  # [base graph, columns in use, degree]: the extension rows, as bytes
    extension: tuple[Degree, ...]
    core_rows: tuple[tuple[tuple[int, int], ...], ...]  # [base graph, row]: start and degree
    num_cells: int


@functools.cache
def build_tables(graphs: tuple[Graph, ...], num_shared_cells: int) -> Tables:
    degrees = np.zeros((len(graphs), MAX_COLUMNS), int)  # of the row that owns each column
    for index, graph in enumerate(graphs):
        first = num_message_columns(index + 1) + NUM_CORE_ROWS
        own = [len(row) for row in graph[NUM_CORE_ROWS:]]
        degrees[index, first : first + len(own)] = own
    in_use = np.unique(degrees[degrees > 0]).tolist()
    counts = np.pad(np.cumsum(degrees[..., None] == in_use, axis=1), ((0, 0), (1, 0), (0, 0)))

    num_homes = padded(MAX_COLUMNS + 1)
    # A loop reads one row ahead.
    sizes = (counts.max(axis=(0, 1)) + 1) * [padded(degree + 1) for degree in in_use]
    *firsts, first_core = np.cumsum([num_homes, *sizes]).tolist()
    stride = padded(max(len(row) for graph in graphs for row in graph))
    core_rows = tuple(
        tuple((first_core + stride * row, len(graph[row])) for row in range(NUM_CORE_ROWS))
        for graph in graphs
    )

    entries = np.zeros((len(graphs), NUM_SHIFT_SETS, first_core + NUM_CORE_ROWS * stride), np.int32)
    homes = np.stack(
        [
            NUM_LANES * _cells(np.pad(x, (0, num_homes - MAX_COLUMNS)), num_shared_cells)
            for x in degrees
        ]
    )
    entries[..., :num_homes] = homes[:, None]

    def enter(index: int, start: int, row: int, *more: int) -> None:
        edges = [np.left_shift(shifts, 16) | homes[index, c] for c, shifts in graphs[index][row]]
        edges += [np.full(NUM_SHIFT_SETS, entry) for entry in more]
        entries[index, :, start : start + len(edges)] = np.transpose(edges)

    for index, row in np.ndindex(len(graphs), NUM_CORE_ROWS):
        enter(index, core_rows[index][row][0], row)
    extension = []
    for degree, first in zip(in_use, firsts, strict=True):
        owners = [np.flatnonzero(own == degree) for own in degrees]
        for index, columns in enumerate(owners):
            for place, (column, following) in enumerate(
                zip(columns, np.roll(columns, -1), strict=True)
            ):
                row = column - num_message_columns(index + 1)
                enter(index, first + place * padded(degree + 1), row, homes[index, following])
        first_homes = tuple(
            int(x[columns[:1]].sum()) for x, columns in zip(homes, owners, strict=True)
        )
        last_home = homes[:, :MAX_COLUMNS][degrees == degree].max()
        extension.append(
            Degree(degree, first, first_homes, last_home >= NUM_LANES * num_shared_cells)
        )
    packed_counts = counts.astype(np.uint8).view(np.int32)
    return Tables(entries, packed_counts, tuple(extension), core_rows, homes.max() // NUM_LANES + 1)


def _cells(degrees: np.ndarray, num_shared_cells: int) -> np.ndarray:
    """Each column's first cell. Those past the graph's end share a spare one."""
    cells, free = [], 0
    for column, degree in enumerate(degrees):
        size = record_size(degree) if degrees[column:].any() else 0
        if free < num_shared_cells < free + size:  # A record cannot straddle two memories.
            free = num_shared_cells
        cells.append(free)
        free += size
    return np.array(cells)

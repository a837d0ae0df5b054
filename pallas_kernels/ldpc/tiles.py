"""How words share the kernel's blocks, and the tables that a block reads.

A block takes a tile: words of one base graph and lifting size. Each two of them get a team of
whole warps, with a lane for each check of a row.

A lane's memory is a list of cells, each 32 bits with a half for either word. The first hold the
beliefs of the core's columns. Then each extension row has a record: its own bit's level and its
messages, a byte for each word.
"""

import functools
from typing import NamedTuple

import numpy as np

from pallas_kernels.shared.ldpc.code import (
    MAX_COLUMNS,
    MAX_LIFTING_SIZE,
    NUM_CORE_ROWS,
    NUM_SHIFT_SETS,
    Graph,
    num_message_columns,
)
from pallas_kernels.shared.sizes import LANES_PER_WARP, ceil_div

NUM_LANES = MAX_LIFTING_SIZE
NUM_WARPS = NUM_LANES // LANES_PER_WARP
COLUMNS_PER_STEP = 4
ENTRIES_PER_LOAD = 4


def record_size(degree: int) -> int:
    return ceil_div(degree + 1, 2)


def padded(num_entries: int, multiple: int = ENTRIES_PER_LOAD) -> int:
    return multiple * ceil_div(num_entries, multiple)


def row_length(degree: int) -> int:
    """The entries of an extension row."""
    return padded(degree, 2) + 1


class Degree(NamedTuple):
    """The extension rows with so many edges into the core."""

    degree: int
    first_entry: int
    first_homes: tuple[int, ...]  # of the first one's record, in each base graph
    may_spill: bool  # whether any has its record beyond shared memory


class Tables(NamedTuple):
    """A block's `entries` start with each column's home: its cell, times the number of lanes.

    Rows follow, with two entries for each two edges. The first has their shifts as its halves. An
    edge starts at its home plus its shift: the second entry has the first edge's start, and in its
    upper half the other's start less that. An extension row ends with the home of the next record.

    Shifts depend on the lifting size, so a block adds them to the `homes` itself.
    """

    homes: np.ndarray  # [base graph, entry]
    shifts: np.ndarray  # [base graph, shift set, entry]: a pair's, for both of its entries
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
    sizes = (counts.max(axis=(0, 1)) + 1) * [padded(row_length(degree)) for degree in in_use]
    *firsts, first_core = np.cumsum([num_homes, *sizes]).tolist()
    stride = padded(max(len(row) for graph in graphs for row in graph))
    core_rows = tuple(
        tuple((first_core + stride * row, len(graph[row])) for row in range(NUM_CORE_ROWS))
        for graph in graphs
    )

    homes = np.zeros((len(graphs), first_core + NUM_CORE_ROWS * stride), np.int32)
    shifts = np.zeros((len(graphs), NUM_SHIFT_SETS, homes.shape[1]), np.int32)
    for own, x in zip(homes, degrees, strict=True):
        cells = _cells(np.pad(x, (0, num_homes - MAX_COLUMNS)), num_shared_cells)
        own[:num_homes] = NUM_LANES * cells

    def enter(index: int, start: int, row: int) -> None:
        edges = graphs[index][row]
        for place in range(0, len(edges), 2):
            first, second, at = edges[place], edges[min(place + 1, len(edges) - 1)], start + place
            low, high = homes[index, [first.column, second.column]]
            homes[index, at + 1] = low | (high - low) << 16
            pair = first.shifts | np.left_shift(second.shifts, 16)
            shifts[index, :, at : at + 2] = pair[:, None]

    for index, row in np.ndindex(len(graphs), NUM_CORE_ROWS):
        enter(index, core_rows[index][row][0], row)
    extension = []
    for degree, first in zip(in_use, firsts, strict=True):
        owners = [np.flatnonzero(own == degree) for own in degrees]
        for index, columns in enumerate(owners):
            for place, (column, following) in enumerate(
                zip(columns, np.roll(columns, -1), strict=True)
            ):
                start = first + place * padded(row_length(degree))
                enter(index, start, column - num_message_columns(index + 1))
                homes[index, start + row_length(degree) - 1] = homes[index, following]
        first_homes = tuple(
            int(x[columns[:1]].sum()) for x, columns in zip(homes, owners, strict=True)
        )
        last_home = homes[:, :MAX_COLUMNS][degrees == degree].max()
        extension.append(
            Degree(degree, first, first_homes, last_home >= NUM_LANES * num_shared_cells)
        )
    packed_counts = counts.astype(np.uint8).view(np.int32)
    num_cells = homes[:, :num_homes].max() // NUM_LANES + 1
    return Tables(homes, shifts, packed_counts, tuple(extension), core_rows, num_cells)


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

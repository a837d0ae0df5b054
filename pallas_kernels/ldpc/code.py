"""A quasi-cyclic LDPC code shaped like NR's, and the rules by which it is decoded.

Columns are the message, then parity for the first four rows, which together are the core. Each
later row ends in an unshifted parity column of its own.
"""

import collections
import dataclasses
import functools
import itertools
from typing import NamedTuple

import numpy as np

NUM_CORE_ROWS = 4
LEVELS_PER_UNIT = 8  # of an LLR
# A check's message is its least other input less this many levels, but at least half of it.
OFFSET = 4
_MAX_LEVEL = 127
_MAX_BELIEF = 2048  # Half precision holds every integer up to here.


class Effort(NamedTuple):
    num_iterations: int
    early_stop: bool


class Edge(NamedTuple):
    """Check z of a row reads bit `(z + shift) % lifting_size` of `column`."""

    column: int
    shift: int


class Layers(NamedTuple):
    """Rows of one degree, with their edges into the core as `[row, edge]`."""

    rows: np.ndarray
    columns: np.ndarray
    shifts: np.ndarray

    @property
    def have_own_column(self) -> bool:
        return bool(self.rows[0] >= NUM_CORE_ROWS)


@dataclasses.dataclass(frozen=True)
class Code:
    lifting_size: int
    num_message_columns: int
    rows: tuple[tuple[Edge, ...], ...]

    @property
    def num_message_bits(self) -> int:
        return self.num_message_columns * self.lifting_size

    @property
    def num_core_columns(self) -> int:
        return self.num_message_columns + NUM_CORE_ROWS

    @property
    def num_columns(self) -> int:
        return self.num_message_columns + len(self.rows)

    @functools.cached_property
    def max_level(self) -> int:
        """The limit on inputs and messages under which no sum of them needs one."""
        degrees = collections.Counter(edge.column for row in self.rows for edge in row)
        return min(_MAX_LEVEL, _MAX_BELIEF // (max(degrees.values()) + 1))

    @functools.cached_property
    def schedule(self) -> tuple[Layers, ...]:
        """The rows by rising degree, which converges an iteration sooner than their own order."""

        def kind(row: int) -> tuple[int, bool]:
            return len(self.rows[row]), row < NUM_CORE_ROWS

        schedule = []
        for (_, in_core), run in itertools.groupby(sorted(range(len(self.rows)), key=kind), kind):
            rows = np.array(list(run), np.int32)
            edges = np.array(
                [self.rows[r] if in_core else self.rows[r][:-1] for r in rows], np.int32
            )
            schedule.append(Layers(rows, edges[..., 0], edges[..., 1]))
        return tuple(schedule)

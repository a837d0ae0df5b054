"""The warps that decode two words together, and the memory that they use."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.ldpc.tiles import ENTRIES_PER_LOAD, NUM_WARPS, padded
from pallas_kernels.shared.ldpc.code import CrcTables, Word
from pallas_kernels.shared.sizes import LANES_PER_WARP

MAX_TOTALS = 4
BYTES_PER_CELL = 4
_LOW_THEN_BOTH = 0x0101_0001  # for `weigh_halves`


class Refs(NamedTuple):
    tiles: Any  # [tile, 2]: the first word, and how many
    words: Any  # [word, field of `Word`]
    llr: Any
    flips: Any
    all_homes: Any  # see `Tables`
    all_shifts: Any
    counts: Any
    crc: CrcTables
    soft: Any
    bits: Any  # see `Findings`
    outcomes: Any
    syndromes: Any
    spilled: Any  # [cell, lane]: those that do not fit in `cells`
    cells: Any  # shared: [cell, lane]
    entries: Any  # shared
    totals: Any  # shared: [value, warp]

    @property
    def memory(self) -> lanes.Spilling:
        return lanes.Spilling(self.cells, self.spilled)


def read_word(refs: Refs, index: Array) -> Word:
    width = padded(len(Word._fields))
    starts = range(0, width, ENTRIES_PER_LOAD)
    loads = (lanes.gather_vector(refs.words, width * index + i, ENTRIES_PER_LOAD) for i in starts)
    return Word(*[field for load in loads for field in load][: len(Word._fields)])


def read_entries(refs: Refs, first: Array | int, count: int) -> Array:
    starts = range(0, count, ENTRIES_PER_LOAD)
    loads = (lanes.gather_vector(refs.entries, first + i, ENTRIES_PER_LOAD) for i in starts)
    return lanes.stack([entry for load in loads for entry in load][:count])


class Addressing(NamedTuple):
    """How a lane gets from the entries of two edges to the bytes of their beliefs.

    A lane without a check has no weights, and so stays in its own first cell.
    """

    first_to_wrap: Array  # the least shift that takes z past the column's end, in both halves
    negative_size: Array
    weights: Array
    origin: Array
    own_byte: Array  # the lane's within a cell

    def places(self, entries: Array, degree: int) -> Array:
        """The byte of each edge's belief, from a row of `Tables`. Two take four instructions."""
        shifts, starts = lanes.unstack(
            lanes.rearrange(lambda _, x: x[: padded(degree, 2)].reshape(-1, 2).T, entries)
        )
        # The origin is a lifting size early, which an edge makes up for unless it wraps. What the
        # lower half then borrows from the upper one cancels in their sum.
        moved = starts + self.negative_size * lanes.halves_below(shifts, self.first_to_wrap)
        both = lanes.weigh_halves(moved.astype(jnp.uint32), self.weights, self.origin)
        return lanes.rearrange(lambda xp, *both: xp.stack(both, axis=1).ravel()[:degree], *both)


class Team(NamedTuple):
    """Teams of a block go their own ways. In the interpreter each also takes the others' steps."""

    refs: Refs
    number: Array
    num_warps: Array
    num_lanes: Array
    base_graph: Array
    lifting_size: Array
    first_word: Array
    num_words: Array  # 2, 1, or less for warps without work
    z: Array  # the lane's number in the team
    addressing: Addressing

    @classmethod
    def form(cls, refs: Refs, code: Word, first: Array, count: Array) -> "Team":
        """For a tile of `count` words, of which `code` is any."""
        lane, size = lanes.lane_index(), code.lifting_size
        num_warps = (size + (LANES_PER_WARP - 1)) >> 5
        # The compiler would otherwise work these out again for every row.
        number, z = map(lanes.opaque, lanes.divide(lane, LANES_PER_WARP * num_warps))
        num_words = jnp.minimum(count - 2 * number, 2)
        has_check = (z < size) & (num_words > 0)
        addressing = Addressing(
            0x10001 * jnp.maximum(size - z, 0),
            -size,
            lanes.choose(has_check, _LOW_THEN_BOTH * BYTES_PER_CELL, 0).astype(jnp.uint32),
            BYTES_PER_CELL * (lane - jnp.where(has_check, size, 0)),
            BYTES_PER_CELL * lane,
        )
        return cls(
            refs,
            number,
            num_warps,
            lanes.opaque(LANES_PER_WARP * num_warps),
            code.base_graph,
            size,
            first + 2 * number,
            num_words,
            z,
            jax.tree.map(lanes.opaque, addressing),
        )

    @property
    def has_check(self) -> Array:
        return (self.z < self.lifting_size) & (self.num_words > 0)

    def word(self, half: Array) -> Word:
        """The tile's first word where the team has none in that half."""
        offset = jnp.where(half < self.num_words, half, -2 * self.number)
        return read_word(self.refs, self.first_word + offset)

    def barrier(self) -> None:
        lanes.team_barrier(self.number, self.num_lanes)

    def total(self, operation: lanes.Total, values: Sequence[Array]) -> list[Array]:
        """Combine each of some int32 over the team. For "max" none may be negative."""
        rows, lane = NUM_WARPS * lanes.iota((len(values),)), lanes.lane_in_warp()
        in_warp = lanes.warp_total(operation, lanes.stack(values))
        lanes.scatter(self.refs.totals, rows + lanes.warp_index(), in_warp, lane == 0)
        self.barrier()
        warp = self.number * self.num_warps + lane
        mask = (lane < self.num_warps) & (self.num_words > 0)
        each = lanes.gather(self.refs.totals, rows + warp, mask)
        self.barrier()
        return lanes.unstack(lanes.warp_total(operation, each))

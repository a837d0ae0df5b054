"""Where each row of a table keeps its bits, and how its code blocks are grouped for decoding.

This follows from sizes alone. `xp` is NumPy if they are concrete, and else `jax.numpy`.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Int32

from jaxphy._core.struct import Struct, static
from jaxphy.nr.coding.graphs import LIFTING_SETS
from jaxphy.nr.coding.packed import owner
from jaxphy.nr.coding.segmentation import MAX_BITS, Segments, segment
from pallas_kernels.shared.ldpc.code import MAX_COLUMNS, MAX_LIFTING_SIZE, words_per_tile
from pallas_kernels.shared.sizes import ceil_div

MAX_CAPACITY = 2**30  # of any array, so that int32 can index it
FLIPS_PER_CHUNK = 512


class Capacities(NamedTuple):
    """All that is static about a table, besides its number of rows."""

    max_bytes: int
    max_coded_bits: int
    max_code_blocks: int
    max_lifting_size: int = MAX_LIFTING_SIZE
    largest_graph: int = 1  # 2 if no row has base graph 1


class Sizes(NamedTuple):
    """int32 `[row]`."""

    size: Any
    num_coded_bits: Any
    modulation_order: Any
    num_layers: Any
    base_graph: Any
    lbrm_size: Any  # 0 for none
    lead: Any  # The row's coded bits and its scrambling begin with so many that are not its own.


class Starts(NamedTuple):
    """int32 `[row]`."""

    byte: Any
    coded_bit: Any
    code_block: Any
    flip_chunk: Any


class Layout(Struct):
    capacities: Capacities = static()
    valid: Bool[Array, " row"]  # Other rows have no code blocks.
    columns: Int32[Array, "column row"]  # `Sizes`, `Segments` and `Starts`
    coded_end: Int32[Array, ""]
    rows: Int32[Array, " code_block"]  # that of each code block; past the last for padding
    flip_rows: Int32[Array, " chunk"]  # the same for each chunk of the scrambling sequences
    order: Int32[Array, " code_block"]  # Code blocks of one code are together, the longest first.
    code_ends: Int32[Array, " code_block"]  # where each one's code ends there; 0 for padding
    tiles: Int32[Array, "tile 2"]  # the first and the count in that order; the most work first

    @property
    def num_code_blocks(self) -> Int32[Array, ""]:
        return self.code_ends.max()

    @property
    def sizes(self) -> Sizes:
        return self.parts(self.columns)[0]

    @property
    def starts(self) -> Starts:
        return self.parts(self.columns)[2]

    @staticmethod
    def parts(columns: Any) -> tuple[Sizes, Segments, Starts]:
        each = (columns[..., index, :] for index in range(columns.shape[-2]))
        sizes, segments, starts = (
            [next(each) for _ in x._fields] for x in (Sizes, Segments, Starts)
        )
        return Sizes(*sizes), Segments(*segments), Starts(*starts)


def lay_out(xp: Any, sizes: Sizes, is_sound: Any, capacities: Capacities) -> Layout:
    """A row that is not sound still takes up its bits, so the others stay where they belong."""
    first_byte, _, bytes_fit = _end_to_end(xp, sizes.size, 8, capacities.max_bytes)
    length = sizes.lead + sizes.num_coded_bits
    first_coded, coded_end, coded_fit = _end_to_end(xp, length, 1, capacities.max_coded_bits)
    valid = is_sound & bytes_fit & coded_fit
    sizes = Sizes(*(xp.where(valid, x, 1) for x in sizes))
    segments = segment(xp, sizes.size, sizes.base_graph)
    counts = xp.where(valid, segments.num_code_blocks, 0)
    ends = xp.cumsum(counts, dtype="int32")
    num_chunks = xp.where(valid, ceil_div(length, FLIPS_PER_CHUNK), 0)
    flip_ends = xp.cumsum(num_chunks, dtype="int32")
    max_chunks = capacities.max_coded_bits // FLIPS_PER_CHUNK + len(valid)

    # Sent columns stand for the work of decoding.
    work = xp.minimum(
        sizes.num_coded_bits // (segments.num_code_blocks * segments.lifting_size), MAX_COLUMNS
    )
    keys = 128 * (2 * segments.lifting_size + sizes.base_graph - 1) + work
    order, code_ends, tiles = _group(xp, keys, counts, ends - counts, capacities)
    return Layout(
        capacities,
        valid,
        xp.stack(
            [*sizes, *segments, first_byte, first_coded, ends - counts, flip_ends - num_chunks]
        ),
        coded_end,
        _owners(xp, ends, capacities.max_code_blocks),
        _owners(xp, flip_ends, max_chunks),
        order,
        code_ends,
        tiles,
    )


def _end_to_end(xp: Any, num_bits: Any, unit: int, capacity: int) -> tuple[Any, ...]:
    """Each row's start in units, the end, and which fit. One that never could takes no room."""
    is_possible = (num_bits > 0) & (num_bits <= min(MAX_BITS, unit * capacity))
    lengths = xp.where(is_possible, ceil_div(num_bits, unit), 0)
    may_wrap = xp.cumsum(lengths.astype("float32")) > 1.5 * MAX_CAPACITY
    ends = xp.cumsum(lengths, dtype="int32")
    starts = xp.where(may_wrap, capacity, xp.minimum(ends - lengths, capacity))
    return (
        starts,
        xp.minimum(starts + lengths, capacity)[-1],
        is_possible & (starts + lengths <= capacity),
    )


def _num_tiles(capacities: Capacities, num_rows: int) -> int:
    """Only each code's last tile can be less than full."""
    num_codes = min(2 * len(LIFTING_SETS), num_rows)
    full = words_per_tile(capacities.max_lifting_size)
    return (capacities.max_code_blocks + (full - 1) * num_codes) // full


def _group(xp: Any, keys: Any, counts: Any, firsts: Any, capacities: Capacities) -> tuple[Any, ...]:
    """`Layout.order`, `.code_ends` and `.tiles`, from each row's key and code blocks."""
    by_key = xp.argsort(-keys, stable=True)
    keys, counts, firsts = keys[by_key], counts[by_key], firsts[by_key]
    ends, codes = xp.cumsum(counts, dtype="int32"), keys >> 7
    first_row, end_row = (_count_up_to(xp, -codes, -codes - x) for x in (1, 0))
    starts = ends - counts
    of_rows = xp.stack([keys, firsts - starts, starts[first_row], ends[end_row - 1]])

    place = xp.arange(capacities.max_code_blocks, dtype="int32")
    keys, shift, starts, ends = xp.pad(of_rows, [(0, 0), (0, 1)])[:, _owners(xp, ends, len(place))]
    full = words_per_tile(xp.maximum(keys >> 8, 1))
    counts = xp.where((place - starts) % full == 0, xp.clip(ends - place, 0, full), 0)
    work = xp.where(counts > 0, 1 + (keys & 127) * (keys >> 8) * ceil_div(counts, 2), 0)
    by_work = xp.argsort(-work, stable=True).astype("int32")
    firsts = by_work[: _num_tiles(capacities, len(by_key))]
    return place + shift, ends, xp.stack([firsts, counts[firsts]], axis=-1)


def _owners(xp: Any, ends: Any, length: int) -> Any:
    """For each of so many places, which of some parts laid end to end holds it."""
    if xp is not np:
        return owner(ends, xp.arange(length, dtype="int32"))
    counts = np.diff(np.minimum(ends, length), prepend=0, append=length)
    return np.repeat(np.arange(len(counts), dtype=np.int32), counts)


def _count_up_to(xp: Any, ascending: Any, limits: Any) -> Any:
    if xp is np:
        return np.searchsorted(ascending, limits, side="right").astype(np.int32)
    return owner(ascending, limits)

"""From a word's LLRs and soft buffer to levels in the lanes' cells.

The gain is known only once all are read, so they wait in their cells as bfloat16.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels import lanes
from pallas_kernels.ldpc import gains
from pallas_kernels.ldpc.checks import SIGNS
from pallas_kernels.ldpc.team import Team
from pallas_kernels.ldpc.tiles import COLUMNS_PER_STEP, NUM_LANES
from pallas_kernels.shared.ldpc import recovery
from pallas_kernels.shared.ldpc.code import (
    NUM_CORE_ROWS,
    NUM_PUNCTURED_COLUMNS,
    Word,
    num_columns,
    num_message_columns,
)
from pallas_kernels.shared.ldpc.levels import MAX_EXTENSION_LEVEL, MAX_LEVEL

_BYTES_PER_LINE = 128
_BOTH_128 = 0x4300_4300  # in bfloat16


class Loaded(NamedTuple):
    """Facts about the two words have a bit for each half."""

    num_columns: Array  # Later ones are all zero, so their rows would tell nothing.
    have_passed: Array
    are_spoiled: Array  # by NaN


def load(team: Team, remembers_passes: bool) -> Loaded:
    zero = lanes.spread(jnp.int32(0))

    def next_half(carry: tuple[Array, Loaded]) -> tuple[Array, Loaded]:
        half, both = carry
        own = _load_word(team, half, remembers_passes)
        return half + 1, Loaded(
            jnp.maximum(both.num_columns, own.num_columns),
            both.have_passed | own.have_passed << half,
            both.are_spoiled | own.are_spoiled << half,
        )

    core = num_message_columns(team.base_graph) + NUM_CORE_ROWS
    start = zero, Loaded(core, zero, zero)
    _, loaded = lanes.while_any(lambda carry: carry[0] < team.num_words, next_half, start)
    _convert(team, loaded.num_columns, gains.choose(team))
    return loaded


def prefetch(team: Team, half: int) -> None:
    word = team.word(lanes.spread(jnp.int32(half)))
    per_line = _BYTES_PER_LINE // team.refs.llr.dtype.itemsize

    def step(index: Array) -> Array:
        lanes.prefetch(team.refs.llr, word.first_coded_bit + index, index < word.num_coded_bits)
        return index + per_line * team.num_lanes

    lanes.while_any(lambda index: index < word.num_coded_bits, step, per_line * team.z)


def _load_word(team: Team, half: Array, remembers_passes: bool) -> Loaded:
    word, exists = team.word(half), half < team.num_words
    combines, has_passed = exists & (word.combines != 0), half < 0
    if remembers_passes:
        has_passed = abs(lanes.gather_float(team.refs.soft, word.first_soft, combines)) == jnp.inf
    flags = _recover(team, word, half, exists & ~has_passed & team.has_check)
    if remembers_passes:
        lanes.if_any(has_passed, lambda _: _recall(team, word, half, has_passed), None)
    num_in_use, spoiled = team.total("max", flags)
    return Loaded(num_in_use, has_passed.astype(jnp.int32), spoiled)


def _recover(team: Team, word: Word, half: Array, is_fresh: Array) -> tuple[Array, Array]:
    """Stage a word and update its soft buffer. Return a lane's columns in use and NaN."""
    soft, size, end = team.refs.soft, team.lifting_size, num_columns(team.base_graph)
    first_parity, keeps = num_message_columns(team.base_graph), is_fresh & (word.first_soft >= 0)
    combines, reach = keeps & (word.combines != 0), recovery.reach(word)
    word = word._replace(num_coded_bits=jnp.where(is_fresh, word.num_coded_bits, 0))
    first_soft = word.first_soft - NUM_PUNCTURED_COLUMNS * size

    def locate(first: Array) -> tuple[Array, Array]:
        columns = first + lanes.iota((COLUMNS_PER_STEP,))
        return columns, columns * size + team.z

    def fetch_first(first: Array) -> _Copies:
        return _fetch(
            team, word, recovery.first_copy(word, locate(first)[1], first >= first_parity)
        )

    def write(first: Array, llr: Array) -> None:
        columns, position = locate(first)
        kept = recovery.as_kept(llr, soft.dtype)
        lanes.scatter_float(soft, first_soft + position, kept, keeps & (columns < end))
        first_filler = jnp.where(first < first_parity, word.message_length, 2**30)
        _stage(team, first, half, jnp.where(position < first_filler, llr, jnp.inf))

    def step(state: tuple[Array, _Copies, Array, Array]) -> Any:
        first, copies, num_in_use, spoiled = state
        columns, position = locate(first)

        def add_earlier(sums: tuple[Array, Array]) -> tuple[Array, Array]:
            return _add(
                *sums, lanes.gather_float(soft, first_soft + position, combines & (columns < end))
            )

        sums = _sum_copies(team, word, copies, spoiled)
        # This arrives during the rest. After the branch, the compiler would put it last.
        following = fetch_first(first + COLUMNS_PER_STEP)
        llr, spoiled = lanes.if_any(combines, add_earlier, sums)
        write(first, llr)
        reached = lanes.fold(jnp.maximum, jnp.where(llr != 0, columns + 1, 0))
        return first + COLUMNS_PER_STEP, following, jnp.maximum(num_in_use, reached), spoiled

    zero = lanes.spread(jnp.int32(0))
    nothing, first = zero.astype(jnp.float32), zero + NUM_PUNCTURED_COLUMNS
    _stage(team, zero, half, lanes.stack([nothing] * NUM_PUNCTURED_COLUMNS))
    start = first, fetch_first(first), zero, zero
    first, _, num_in_use, spoiled = lanes.while_any(
        lambda state: state[0] * size < reach, step, start
    )
    _in_steps(
        first, end, lambda first, _: write(first, lanes.stack([nothing] * COLUMNS_PER_STEP)), None
    )
    return num_in_use, spoiled


class _Copies(NamedTuple):
    """One copy of each of a step's bits, as it was read."""

    number: Array  # as `recovery.first_copy` counts
    llr: Array
    flips: Array
    flip_index: Array


def _fetch(team: Team, word: Word, number: Array) -> _Copies:
    place, is_sent = recovery.interleaved(word, number), number < word.num_coded_bits
    llr = lanes.gather_float(team.refs.llr, word.first_coded_bit + place, is_sent, changes=False)
    flip_index = word.first_flip + place
    return _Copies(number, llr, lanes.gather(team.refs.flips, flip_index >> 5, is_sent), flip_index)


def _sum_copies(team: Team, word: Word, first: _Copies, spoiled: Array) -> tuple[Array, Array]:
    def add(copies: _Copies, total: Array, spoiled: Array) -> tuple[Array, Array, Array]:
        return copies.number + word.ring_length, *_add(
            total, spoiled, recovery.descrambled(*copies[1:])
        )

    def goes_on(carry: tuple[Array, Array, Array]) -> Array:
        return lanes.fold(jnp.minimum, carry[0]) < word.num_coded_bits

    start = add(first, lanes.spread(jnp.float32(0), first.llr.shape), spoiled)
    return lanes.while_any(goes_on, lambda c: add(_fetch(team, word, c[0]), *c[1:]), start)[1:]


def _add(total: Array, spoiled: Array, llr: Array) -> tuple[Array, Array]:
    has_nan = lanes.fold(operator.or_, jnp.isnan(llr))
    return total + recovery.finite(llr), spoiled | has_nan.astype(jnp.int32)


def _stage(team: Team, first_column: Array, half: Array, llr: Array) -> None:
    """Until `_convert`, each column has the cell of its own number."""
    bits = lax.bitcast_convert_type(llr, jnp.uint32) >> 16
    team.refs.memory.scatter_halves(
        NUM_LANES * first_column + lanes.lane_index(), NUM_LANES, half, bits
    )


def _recall(team: Team, word: Word, half: Array, has_passed: Array) -> None:
    """A word that has passed has its message in its buffer, as infinities."""

    def step(first: Array, _: None) -> None:
        columns = first + lanes.iota((COLUMNS_PER_STEP,))
        position, cell = (
            columns * team.lifting_size + team.z,
            NUM_LANES * columns + lanes.lane_index(),
        )
        is_kept = has_passed & team.has_check & (position < word.message_length)
        bits = lax.bitcast_convert_type(
            lanes.gather_float(team.refs.soft, word.first_soft + position, is_kept), jnp.uint32
        )
        shift = (16 * half).astype(jnp.uint32)
        pair = lanes.gather(team.refs.cells, cell) | bits >> 16 << shift
        lanes.scatter(team.refs.cells, cell, pair)

    _in_steps(0 * half, num_message_columns(team.base_graph), step, None)


def _convert(team: Team, count: Array, per_unit: Array) -> None:
    """No column's home comes before its own number, so they move there from the last one down."""
    memory, lane = team.refs.memory, lanes.lane_index()
    core = num_message_columns(team.base_graph) + NUM_CORE_ROWS
    in_use = lanes.choose(team.num_words > 1, -1, 0xFFFF).astype(jnp.uint32)

    def convert(first: Array, size: int) -> None:
        pairs = memory.gather_run(NUM_LANES * first + lane, NUM_LANES, size) & in_use
        limit = lanes.choose(first < core, MAX_LEVEL, MAX_EXTENSION_LEVEL).astype(jnp.uint32)
        homes = lanes.gather(team.refs.entries, first + lanes.iota((size,))) + lane
        memory.scatter_run(homes, 0, lanes.stack([_in_levels(pairs, per_unit, limit)]))

    def step(first: Array, _: None) -> None:
        last = num_columns(team.base_graph) - NUM_PUNCTURED_COLUMNS
        lanes.if_any(last - first < count, lambda _: convert(last - first, COLUMNS_PER_STEP), None)

    _in_steps(0 * lane, num_columns(team.base_graph) - NUM_PUNCTURED_COLUMNS, step, None)
    convert(0 * lane, NUM_PUNCTURED_COLUMNS)


def _in_levels(pairs: Array, per_unit: Array, limit: Array) -> Array:
    """From 128 up, bfloat16 counts in ones, so adding that rounds a level into the low bits."""
    on_both = functools.partial(lanes.on_halves, dtype=jnp.bfloat16)
    magnitudes = pairs & ~jnp.uint32(SIGNS)
    rounded = on_both("multiply_add", magnitudes, per_unit, 128.0)
    # Only zero is less than a level, so a faint bit is no erasure.
    least = on_both("min", on_both("multiply_add", magnitudes, 2.0**127, 128.0), 129.0)
    levels = on_both("min", on_both("max", rounded, least), _BOTH_128 + 0x10001 * limit)
    return levels - _BOTH_128 | pairs & jnp.uint32(SIGNS)


def _in_steps(start: Array, stop: Array, step: Callable[[Array, Any], Any], carry: Any) -> Any:
    def advance(state: tuple[Array, Any]) -> tuple[Array, Any]:
        return state[0] + COLUMNS_PER_STEP, step(*state)

    return lanes.while_any(lambda state: state[0] < stop, advance, (start, carry))[1]

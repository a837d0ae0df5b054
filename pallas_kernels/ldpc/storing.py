"""From the beliefs to a word's CRC, packed bits and outcome."""

import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.ldpc.loading import Loaded
from pallas_kernels.ldpc.team import Refs, Team
from pallas_kernels.ldpc.tiles import NUM_LANES
from pallas_kernels.shared.ldpc.code import (
    CODE_BLOCK_CRC,
    CODE_BLOCK_CRC_LENGTH,
    FINE_POWERS,
    LONG_BLOCK_CRC,
    MAX_CRC_LENGTH,
    MAX_MESSAGE_COLUMNS,
    MAX_MESSAGE_LENGTH,
    Word,
)

_COLUMNS_PER_STEP = MAX_MESSAGE_COLUMNS // 2


def examine(
    team: Team, loaded: Loaded, due: Array, count: Array, is_last: Array, remembers_passes: bool
) -> Array:
    """Check the words that are `due`. Store those that pass or `is_last`, and return which."""

    def next_half(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        waiting, leaving = carry
        half = ~waiting & 1
        word = team.word(half)
        is_due = waiting != 0
        failures, sum_of_terms = _check(team, word, half)
        passed = (failures | loaded.are_spoiled >> half & 1) == 0
        leaves = is_due & (passed | is_last)

        def store(_: None) -> None:
            _store_bits(team, word, half, leaves, leaves & passed if remembers_passes else None)
            _report(team.refs, word, leaves & (team.z == 0), count, passed, sum_of_terms)

        lanes.if_any(leaves, store, None)
        return waiting & (waiting - 1), leaving | leaves.astype(jnp.int32) << half

    return lanes.while_any(lambda carry: carry[0] != 0, next_half, (due, 0 * due))[1]


def _check(team: Team, word: Word, half: Array) -> tuple[Array, Array]:
    """Zero if the word passes; and its sum of terms for the block's CRC."""

    def step(_: Array, position: Array, belief: Array, sums: list[Array]) -> list[Array]:
        is_one = belief > 0x8000
        in_message = team.has_check & (position < word.message_length)
        in_data = team.has_check & (position < word.message_length - CODE_BLOCK_CRC_LENGTH)
        own, shared = (
            lanes.gather(team.refs.crc.terms, MAX_MESSAGE_LENGTH * crc + position, is_one & mask)
            for crc, mask in ((word.crc, in_message), (LONG_BLOCK_CRC, in_data))
        )
        # Undecided bits read as zeros, and a word of zeros passes every CRC.
        undecided = lanes.fold(operator.or_, in_message & (belief & 0x7FFF == 0))
        return [
            sums[0] ^ lanes.fold(operator.xor, own),
            sums[1] ^ lanes.fold(operator.xor, shared),
            sums[2] | undecided.astype(jnp.int32),
        ]

    *sums, undecided = _over_message(team, word, half, step, [lanes.spread(jnp.int32(0))] * 3)
    syndrome, sum_of_terms = team.total("xor", sums)
    return syndrome | team.total("or", [undecided])[0], sum_of_terms


def _report(
    refs: Refs, word: Word, is_first: Array, count: Array, passed: Array, sum_of_terms: Array
) -> None:
    lanes.scatter(refs.outcomes, word.number, 2 * count + passed.astype(jnp.int32), is_first)
    lanes.fetch_or(refs.syndromes, word.row, -(2**31), is_first & ~passed)
    has_share = is_first & (word.crc == CODE_BLOCK_CRC)  # A lone word's own CRC is the block's.

    def add_share(_: None) -> None:
        """Times a power of x, modulo CRC24A's polynomial. A lane takes a bit."""
        share, place = sum_of_terms, lanes.lane_in_warp()
        coarse, fine = lanes.divide(word.crc_exponent, FINE_POWERS)
        for powers in [
            lanes.gather(refs.crc.fine, fine + place, place < MAX_CRC_LENGTH),
            lanes.gather(refs.crc.coarse, MAX_CRC_LENGTH * coarse + place, place < MAX_CRC_LENGTH),
        ]:
            share = lanes.warp_total("xor", (share >> place & 1) * powers)
        lanes.fetch_xor(refs.syndromes, word.row, share, has_share)

    lanes.if_any(has_share, add_share, None)


def _store_bits(team: Team, word: Word, half: Array, leaves: Array, keeps: Array | None) -> None:
    """A warp has a run of bits in each column. Its first lanes take one each."""
    lane = lanes.lane_in_warp()

    def step(column: Array, position: Array, belief: Array, run: Array) -> Array:
        is_one = belief > 0x8000
        if keeps is not None:
            is_kept = (
                keeps & team.has_check & (word.first_soft >= 0) & (position < word.message_length)
            )
            certain = jnp.where(is_one, -jnp.inf, jnp.inf).astype(jnp.float32)
            lanes.scatter_float(team.refs.soft, word.first_soft + position, certain, is_kept)
        runs = lanes.ballot(is_one & team.has_check & (position < word.num_bits))
        return run | lanes.fold(operator.or_, jnp.where(column == lane, runs, 0))

    run = lanes.reverse_bits(_over_message(team, word, half, step, lanes.spread(jnp.uint32(0))))
    start = word.first_bit + lane * team.lifting_size + team.z - lane
    offset = (start & 31).astype(jnp.uint32)
    for later, part in enumerate([run >> offset, run << 1 << (31 - offset)]):
        lanes.fetch_or(team.refs.bits, (start >> 5) + later, part, leaves & (part != 0))


def _over_message(team: Team, word: Word, half: Array, step: Callable[..., Any], carry: Any) -> Any:
    """Call `step(columns, positions, their beliefs as the bits of a float16, carry)`."""

    def advance(state: tuple[Array, Any]) -> tuple[Array, Any]:
        first, carry = state
        columns = first + lanes.iota((_COLUMNS_PER_STEP,))
        pair = lanes.gather(team.refs.cells, NUM_LANES * columns + lanes.lane_index())
        belief = pair.astype(jnp.int32) >> 16 * half & 0xFFFF
        position = columns * team.lifting_size + team.z
        return first + _COLUMNS_PER_STEP, step(columns, position, belief, carry)

    def goes_on(state: tuple[Array, Any]) -> Array:
        return state[0] * team.lifting_size < word.message_length

    return lanes.while_any(goes_on, advance, (lanes.spread(jnp.int32(0)), carry))[1]

"""The gains of a team's two words, from their LLRs as `loading` has staged them.

Each grade (see `levels`) is put in the fraction of a float16 from 64 up, which counts in
sixteenths. So one instruction gives an LLR's worth in both words, and another adds it up exactly.
"""

import functools
import operator

import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels import lanes
from pallas_kernels.lanes import on_halves
from pallas_kernels.ldpc.code import (
    MAX_COLUMNS,
    NUM_CORE_ROWS,
    NUM_PUNCTURED_COLUMNS,
    num_columns,
    num_message_columns,
)
from pallas_kernels.ldpc.levels import BITS_BELOW_GRADE, NUM_GRADES, Words, levels_per_unit
from pallas_kernels.ldpc.team import Team
from pallas_kernels.ldpc.tiles import NUM_LANES

_SIXTY_FOURS = 0x5400_5400
_NUM_SUMS = 6  # Each stays below 128, and they need not wait for each other.
_ENDS = num_columns(1), num_columns(2)
_CORE_ENDS = num_message_columns(1) + NUM_CORE_ROWS, num_message_columns(2) + NUM_CORE_ROWS


def choose(team: Team) -> Array:
    """Each word's levels per unit, as a pair of bfloat16, which holds them exactly."""
    half = lanes.iota((2,))
    lengths = lanes.stack([team.word(own).message_length for own in lanes.unstack(half)])
    num_known = lanes.stack([num_message_columns(team.base_graph) * team.lifting_size] * 2)
    grades = _read_grades(team)

    def worth_up_to(ends: tuple[int, int], starts: Array) -> Array:
        return _worth(team, _up_to(team, grades, ends), starts)

    worth, core_worth = (functools.partial(worth_up_to, ends) for ends in (_ENDS, _CORE_ENDS))
    words = Words(worth, core_worth, num_known, lengths, lanes.if_any, lanes.while_any)
    low, high = lanes.unstack(lax.bitcast_convert_type(levels_per_unit(words), jnp.uint32))
    return low >> 16 | high


def _worth(team: Team, grades: Array, starts: Array) -> Array:
    low, high = lanes.unstack(starts)
    start = (low + (high << 16) + _SIXTY_FOURS).astype(jnp.uint32)
    each = lanes.unstack(on_halves("subtract_within_one", grades, start))
    empty = lanes.spread(jnp.uint32(_SIXTY_FOURS))
    sums = functools.reduce(functools.partial(on_halves, "add"), each, empty)
    both = lanes.fold(operator.add, sums.astype(jnp.int32) - _SIXTY_FOURS)
    both = jnp.where(team.has_check, both, 0)
    totals = lanes.stack(team.total("add", [both & 0xFFFF, both >> 16]))
    return jnp.where(lanes.iota((2,)) < team.num_words, totals, 0)


def _read_grades(team: Team) -> Array:
    """Of each column but the punctured ones."""
    first, memory = NUM_PUNCTURED_COLUMNS, team.refs.memory
    split = min(memory.shared.shape[0] // NUM_LANES, MAX_COLUMNS)
    runs = [
        memory.gather_run(NUM_LANES * start + lanes.lane_index(), NUM_LANES, stop - start)
        for start, stop in [(first, split), (split, MAX_COLUMNS)]
        if start < stop
    ]
    pairs = lanes.rearrange(lambda xp, *runs: xp.concatenate(runs), *runs)
    # One instruction can do the masking and the setting, but it takes only one constant.
    sixty_fours = lanes.opaque(lanes.spread(jnp.uint32(_SIXTY_FOURS)))
    return pairs >> BITS_BELOW_GRADE - 16 & (NUM_GRADES - 1) * 0x10001 | sixty_fours


def _up_to(team: Team, grades: Array, ends: tuple[int, int]) -> Array:
    """`[step, sum]`, with grade zero from the column at which each base graph `ends`."""
    larger, smaller = (end - NUM_PUNCTURED_COLUMNS for end in ends)
    grades = lanes.rearrange(lambda _, x: x[:larger], grades)
    counts = (lanes.iota((larger,)) < smaller) | (team.base_graph == 1)
    grades = jnp.where(counts, grades, jnp.uint32(_SIXTY_FOURS))
    return lanes.rearrange(lambda _, x: x.reshape(-1, _NUM_SUMS), grades)

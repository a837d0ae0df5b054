"""The gains of a team's two words, from their LLRs as `loading` has staged them.

Each grade (see `levels`) is put in the fraction of a float16 from 64 up, which counts in
sixteenths. So one instruction gives an LLR's worth in both words, and another adds it up exactly.
"""

import functools
import itertools
import operator

import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels import lanes
from pallas_kernels.lanes import on_halves
from pallas_kernels.ldpc.team import Team
from pallas_kernels.ldpc.tiles import NUM_LANES
from pallas_kernels.shared.ldpc.code import (
    MAX_COLUMNS,
    NUM_CORE_ROWS,
    NUM_PUNCTURED_COLUMNS,
    num_columns,
    num_message_columns,
)
from pallas_kernels.shared.ldpc.levels import (
    BITS_BELOW_GRADE,
    NUM_GRADES,
    Words,
    Worth,
    levels_per_unit,
)

_SIXTY_FOURS = 0x5400_5400
_NUM_SUMS = 6  # Each stays below 128, and they need not wait for each other.


def choose(team: Team) -> Array:
    """Each word's levels per unit, as a pair of bfloat16, which holds them exactly."""
    half = lanes.iota((2,))
    lengths = lanes.stack([team.word(own).message_length for own in lanes.unstack(half)])
    num_known = lanes.stack([num_message_columns(team.base_graph) * team.lifting_size] * 2)
    worth = functools.partial(_worth, team, _read_grades(team))
    words = Words(worth, num_known, lengths, lanes.if_any, lanes.while_any)
    low, high = lanes.unstack(lax.bitcast_convert_type(levels_per_unit(words), jnp.uint32))
    return low >> 16 | high


def _worth(team: Team, grades: Array, starts: Array) -> Worth:
    low, high = lanes.unstack(starts)
    start = (low + (high << 16) + _SIXTY_FOURS).astype(jnp.uint32)
    each = lanes.unstack(on_halves("subtract_within_one", grades, start))
    empty = lanes.spread(jnp.uint32(_SIXTY_FOURS))
    after = list(itertools.accumulate(each, functools.partial(on_halves, "add"), initial=empty))
    core = jnp.where(team.base_graph == 1, after[_core_steps(1)], after[_core_steps(2)])

    def in_each_word(sums: Array) -> list[Array]:
        both = lanes.fold(operator.add, sums.astype(jnp.int32) - _SIXTY_FOURS)
        both = jnp.where(team.has_check, both, 0)
        return [both & 0xFFFF, both >> 16]

    totals = team.total("add", in_each_word(core) + in_each_word(after[-1]))
    exists = lanes.iota((2,)) < team.num_words
    return Worth(*(jnp.where(exists, lanes.stack(part), 0) for part in (totals[:2], totals[2:])))


def _core_steps(base_graph: int) -> int:
    """In both graphs the core ends with a step."""
    return (num_message_columns(base_graph) + NUM_CORE_ROWS - NUM_PUNCTURED_COLUMNS) // _NUM_SUMS


def _read_grades(team: Team) -> Array:
    """`[step, sum]` of the columns but the punctured ones, and zero past the graph's last."""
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
    grades = pairs >> BITS_BELOW_GRADE - 16 & (NUM_GRADES - 1) * 0x10001 | sixty_fours
    exists = (first + lanes.iota((MAX_COLUMNS - first,)) < num_columns(2)) | (team.base_graph == 1)
    grades = jnp.where(exists, grades, jnp.uint32(_SIXTY_FOURS))
    return lanes.rearrange(lambda _, x: x.reshape(-1, _NUM_SUMS), grades)

"""What the decoder's kernel does as it loads, in XLA: from scrambled LLRs to levels."""

import functools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float32, Int16, Int32

from jaxphy.nr.coding.packed import put, take
from jaxphy.nr.coding.side_by_side import SideBySide
from pallas_kernels import launch
from pallas_kernels.ldpc import recovery
from pallas_kernels.ldpc.code import (
    MAX_COLUMNS,
    NUM_CORE_ROWS,
    NUM_PUNCTURED_COLUMNS,
    num_columns,
    num_message_columns,
)
from pallas_kernels.ldpc.levels import Tally, in_levels, levels_per_unit
from pallas_kernels.sizes import ceil_div

_COLUMNS_PER_STEP = 6


class Recovered(NamedTuple):
    soft: Array
    sums: Float32[Array, "column lane"]
    tally: Tally
    num_columns: Int32[Array, ""]  # Later ones are all zero, so their rows would tell nothing.
    spoiled: Bool[Array, " lane"]  # by NaN


@jax.numpy_rank_promotion("allow")
def recover(
    lanes: SideBySide, llr: Array, flips: Array, soft: Array, is_fresh: Bool[Array, " lane"]
) -> Recovered:
    """Add up the copies of each bit, and what the soft buffers held."""
    word = lanes.word
    num_coded_bits, keeps = (
        jnp.where(is_fresh, word.num_coded_bits, 0),
        is_fresh & (word.first_soft >= 0),
    )
    combines, end = keeps & (word.combines != 0), num_columns(word.base_graph[0])

    def locate(number: Array) -> tuple[Array, Array, Array]:
        first = NUM_PUNCTURED_COLUMNS + _COLUMNS_PER_STEP * number
        column = first + jnp.arange(_COLUMNS_PER_STEP, dtype=jnp.int32)[:, None]
        position = column * word.lifting_size + lanes.z
        index = word.first_soft + position - NUM_PUNCTURED_COLUMNS * word.lifting_size
        return column, position, index

    def clear(number: Array, soft: Array) -> Array:
        column, _, index = locate(number)
        return put(soft, index, jnp.zeros(index.shape, soft.dtype), keeps & (column < end))

    def step(number: Array, old: Recovered) -> Recovered:
        column, position, index = locate(number)
        copy = recovery.first_copy(word, position, column >= num_message_columns(word.base_graph))

        def lap(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            copy, total, spoiled = carry
            place = lax.optimization_barrier(recovery.interleaved(word, copy))
            flip = word.first_flip + place
            own = recovery.descrambled(
                take(llr, word.first_coded_bit + place), take(flips, flip >> 5), flip
            )
            own = jnp.where(copy < num_coded_bits, own, 0)
            return copy + word.ring_length, *_add(total, spoiled, own)

        def add_earlier(total: Array, spoiled: Array) -> tuple[Array, Array]:
            earlier = take(old.soft, index).astype(jnp.float32)
            return _add(total, spoiled, jnp.where(combines & (column < end), earlier, 0))

        start = copy, jnp.zeros_like(old.sums[:_COLUMNS_PER_STEP]), old.spoiled
        _, *sums = lax.while_loop(
            lambda carry: (carry[0] < num_coded_bits).any(), lap, launch.varying_like(start, old)
        )
        total, spoiled = lax.cond(combines.any(), add_earlier, lambda *sums: sums, *sums)
        kept = total if soft.dtype == jnp.float32 else recovery.narrowed(total)
        terms = zip(old.tally, Tally.of(total), strict=True)
        return Recovered(
            put(old.soft, index, kept, keeps & (column < end)),
            lax.dynamic_update_slice_in_dim(old.sums, total, column[0, 0], 0),
            Tally(*(functools.reduce(operator.add, jnp.unstack(x), before) for before, x in terms)),
            jnp.maximum(old.num_columns, jnp.where(total != 0, column + 1, 0).max()),
            spoiled,
        )

    zeros = jnp.zeros((MAX_COLUMNS, len(lanes.z)), jnp.float32)
    start = Recovered(soft, zeros, Tally.of(zeros[0]), jnp.int32(0), lanes.z < 0)
    reached = ceil_div(recovery.reach(word), word.lifting_size).max()
    num_filled, num_steps = (
        ceil_div(x - NUM_PUNCTURED_COLUMNS, _COLUMNS_PER_STEP) for x in (reached, end)
    )
    found = lax.fori_loop(
        jnp.int32(0), num_filled, step, launch.varying_like(start, (word, llr, flips, soft))
    )
    return found._replace(soft=lax.fori_loop(num_filled, num_steps, clear, found.soft))


def _add(total: Array, spoiled: Array, more: Array) -> tuple[Array, Array]:
    return total + recovery.finite(more), spoiled | jnp.isnan(more).any(axis=0)


@jax.numpy_rank_promotion("allow")
def quantize(lanes: SideBySide, recovered: Recovered) -> Int16[Array, "column lane"]:
    word, column = lanes.word, jnp.arange(MAX_COLUMNS, dtype=jnp.int32)[:, None]
    per_unit = lax.optimization_barrier(
        levels_per_unit(recovered.tally, word.message_length, lanes.total)
    )
    first_parity = num_message_columns(word.base_graph)
    is_filler = (lanes.positions(MAX_COLUMNS) >= word.message_length) & (column < first_parity)
    known = jnp.where(is_filler, jnp.inf, recovery.narrowed(recovered.sums))
    levels = in_levels(known, per_unit, column < first_parity + NUM_CORE_ROWS)
    return jnp.rint(levels).astype(jnp.int16)

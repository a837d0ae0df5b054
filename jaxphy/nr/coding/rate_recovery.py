"""What the decoder's kernel does as it loads, in XLA: from scrambled LLRs to levels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float32, Int16, Int32

from jaxphy._core.batching import any_entry
from jaxphy.nr.coding.packed import put, take
from jaxphy.nr.coding.side_by_side import SideBySide
from pallas_kernels.shared.ldpc import recovery
from pallas_kernels.shared.ldpc.code import (
    NUM_CORE_ROWS,
    NUM_PUNCTURED_COLUMNS,
    num_columns,
    num_message_columns,
)
from pallas_kernels.shared.ldpc.levels import (
    FULL_WORTH,
    MAX_EXTENSION_LEVEL,
    MAX_LEVEL,
    Words,
    Worth,
    grade,
    levels_per_unit,
)
from pallas_kernels.shared.sizes import ceil_div
from pallas_kernels.shared.transforms import varying_like

_COLUMNS_PER_STEP = 6


class Recovered(NamedTuple):
    sums: Float32[Array, "column lane"]
    num_columns: Int32[Array, ""]  # Later ones are all zero, so their rows would tell nothing.
    spoiled: Bool[Array, " lane"]  # by NaN


@jax.numpy_rank_promotion("allow")
def recover(
    lanes: SideBySide, llr: Array, flips: Array, soft: Array | None, is_fresh: Bool[Array, " lane"]
) -> Recovered:
    """Add up the copies of each bit, and what the soft buffers held."""
    word = lanes.word
    num_coded_bits = jnp.where(is_fresh, word.num_coded_bits, 0)
    combines = is_fresh & (word.combines != 0)

    def step(number: Array, old: Recovered) -> Recovered:
        first = NUM_PUNCTURED_COLUMNS + _COLUMNS_PER_STEP * number
        column = first + jnp.arange(_COLUMNS_PER_STEP, dtype=jnp.int32)[:, None]
        position = lanes.positions(column)
        copy = recovery.first_copy(word, position, column >= num_message_columns(word.base_graph))

        def lap(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            copy, total, spoiled = carry
            place = lax.optimization_barrier(recovery.interleaved(word, copy))
            flip = word.first_flip + place
            own = recovery.descrambled(
                take(llr, word.first_coded_bit + place).astype(jnp.float32),
                take(flips, flip >> 5),
                flip,
            )
            own = jnp.where(copy < num_coded_bits, own, 0)
            return copy + word.ring_length, *_add(total, spoiled, own)

        def add_earlier(total: Array, spoiled: Array) -> tuple[Array, Array]:
            index, is_kept = _locate(lanes, column)
            earlier = take(soft, index).astype(jnp.float32)
            return _add(total, spoiled, jnp.where(combines & is_kept, earlier, 0))

        start = copy, jnp.zeros_like(old.sums[:_COLUMNS_PER_STEP]), old.spoiled
        _, total, spoiled = lax.while_loop(
            lambda carry: (carry[0] < num_coded_bits).any(), lap, varying_like(start, old)
        )
        if soft is not None:
            total, spoiled = lax.cond(
                any_entry(combines.any()), add_earlier, lambda *x: x, total, spoiled
            )
        return Recovered(
            lax.dynamic_update_slice_in_dim(old.sums, total, first, 0),
            jnp.maximum(old.num_columns, jnp.where(total != 0, column + 1, 0).max()),
            spoiled,
        )

    length = NUM_PUNCTURED_COLUMNS + _COLUMNS_PER_STEP * _num_steps(len(lanes.columns))
    zeros = jnp.zeros((length, len(lanes.z)), jnp.float32)
    start = Recovered(zeros, jnp.int32(0), lanes.z < 0)
    num_steps = _num_steps(ceil_div(recovery.reach(word), word.lifting_size).max())
    found = lax.fori_loop(
        jnp.int32(0), num_steps, step, varying_like(start, (word, llr, flips, soft))
    )
    return found._replace(sums=found.sums[: len(lanes.columns)])


@jax.numpy_rank_promotion("allow")
def keep(lanes: SideBySide, recovered: Recovered, soft: Array, is_fresh: Array) -> Array:
    """Return `soft` with the new sums."""
    index, is_kept = _locate(lanes, lanes.columns[NUM_PUNCTURED_COLUMNS:])
    kept = recovery.as_kept(recovered.sums[NUM_PUNCTURED_COLUMNS:], soft.dtype)
    return put(soft, index, kept, is_fresh & is_kept)


def _num_steps(num_columns: Any) -> Any:
    return ceil_div(num_columns - NUM_PUNCTURED_COLUMNS, _COLUMNS_PER_STEP)


def _locate(lanes: SideBySide, column: Array) -> tuple[Array, Array]:
    """Where the soft buffers have each bit of some columns, and whether they do."""
    word = lanes.word
    index = word.first_soft + lanes.positions(column - NUM_PUNCTURED_COLUMNS)
    return index, (word.first_soft >= 0) & (column < num_columns(word.base_graph))


def _add(total: Array, spoiled: Array, more: Array) -> tuple[Array, Array]:
    return total + recovery.finite(more), spoiled | jnp.isnan(more).any(axis=0)


@jax.numpy_rank_promotion("allow")
def quantize(lanes: SideBySide, recovered: Recovered) -> Int16[Array, "column lane"]:
    word, column = lanes.word, lanes.columns
    first_parity = num_message_columns(word.base_graph)
    is_filler = (lanes.positions(column) >= word.message_length) & (column < first_parity)
    known = jnp.where(is_filler, jnp.inf, recovery.narrowed(recovered.sums))
    grades = lax.optimization_barrier(grade(known).astype(jnp.int16))

    is_core = column < first_parity + NUM_CORE_ROWS
    longest_core = num_message_columns(lanes.largest_graph) + NUM_CORE_ROWS

    def worth(start: Array) -> Worth:
        each = jnp.clip(grades - start.astype(jnp.int16), 0, FULL_WORTH)
        parts = jnp.where(is_core, each, 0)[:longest_core], each
        totals = lanes.total("add", [x.sum(0, dtype=jnp.int16).astype(jnp.int32) for x in parts])
        return Worth(*(jnp.where(lanes.exist, total, 0) for total in totals))

    words = Words(worth, first_parity * word.lifting_size, word.message_length, _if_any, _while_any)
    scaled = abs(known) * lax.optimization_barrier(levels_per_unit(words))
    # Only zero is less than a level, so a faint bit is no erasure.
    least, most = jnp.where(known != 0, 1, 0), jnp.where(is_core, MAX_LEVEL, MAX_EXTENSION_LEVEL)
    magnitudes = jnp.clip(scaled, least.astype(jnp.float32), most.astype(jnp.float32))
    return jnp.rint(jnp.where(known < 0, -magnitudes, magnitudes)).astype(jnp.int16)


def _if_any(active: Array, step: Callable[[Array], Array], state: Array) -> Array:
    return lax.cond(active.any(), step, lambda state: state, state)


def _while_any(active: Callable[[Any], Array], step: Callable[[Any], Any], state: Any) -> Any:
    return lax.while_loop(lambda state: active(state).any(), step, state)

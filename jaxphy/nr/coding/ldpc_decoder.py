"""Layered min-sum decoding in XLA, which defines it. All arithmetic is exact, in int16."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int16, Int32

from jaxphy._core.dispatch import Implementation, dispatch
from pallas_kernels import launch
from pallas_kernels.ldpc.code import OFFSET, Code, Effort, Layers


def decode_words(
    levels: Int16[Array, "word n"], code: Code, effort: Effort, implementation: Implementation
) -> tuple[Int16[Array, "word k"], Int32[Array, " word"]]:
    """Return the final levels of the message bits, and the iterations that each word took."""

    def all_as_words(batch: launch.Shape, stacked: Array) -> tuple[Array, Array]:
        beliefs, counts = dispatch(
            implementation,
            stacked.reshape(-1, stacked.shape[-1]),
            xla=functools.partial(_with_xla, code, effort),
            kernel=functools.partial(_with_kernel, code, effort),
        )
        words = stacked.shape[:-1]
        return beliefs.reshape(*words, beliefs.shape[1]), counts.reshape(words)

    return launch.batchable(all_as_words)(levels)


def _with_kernel(code: Code, effort: Effort, levels: Array) -> tuple[Array, Array]:
    from pallas_kernels.ldpc import decoder

    return decoder.decode(code, effort, levels)


class _State(NamedTuple):
    """Words are the last axis, so that shifting a column moves whole runs of memory."""

    beliefs: Int16[Array, "column z word"]
    messages: tuple[Int16[Array, "row edge z word"], ...]
    result: Int16[Array, "message_column z word"]
    counts: Int32[Array, " word"]
    active: Bool[Array, " word"]


@jax.numpy_rank_promotion("allow")
def _with_xla(code: Code, effort: Effort, levels: Array) -> tuple[Array, Array]:
    num_words = len(levels)
    channel = levels.T.reshape(code.num_columns, code.lifting_size, num_words)

    def iterate(state: _State) -> _State:
        beliefs, messages, unsettled = state.beliefs, [], jnp.zeros_like(state.active)
        for layers, sent in zip(code.schedule, state.messages, strict=True):
            update = functools.partial(_update_row, code, layers, channel)
            beliefs, sent, unsettled = lax.fori_loop(
                0, len(layers.rows), update, (beliefs, sent, unsettled)
            )
            messages.append(sent)
        counts = state.counts + state.active.astype(jnp.int32)
        active = state.active & (counts < effort.num_iterations)
        return _State(
            beliefs,
            tuple(messages),
            jnp.where(state.active, beliefs[: code.num_message_columns], state.result),
            counts,
            active & unsettled if effort.early_stop else active,
        )

    silent = jnp.zeros_like(channel[0])  # Sharded as the words are.
    start = _State(
        channel[: code.num_core_columns],
        tuple(lax.broadcast(silent, layers.columns.shape) for layers in code.schedule),
        channel[: code.num_message_columns],
        silent[0].astype(jnp.int32),
        silent[0] == 0,
    )
    end = lax.while_loop(lambda s: s.active.any(), iterate, launch.varying_like(start, levels))
    return end.result.reshape(code.num_message_bits, num_words).T, end.counts


def _update_row(
    code: Code, layers: Layers, channel: Array, index: Array, carry: tuple[Array, Array, Array]
) -> tuple[Array, Array, Array]:
    beliefs, sent, unsettled = carry
    row, columns, shifts = (jnp.asarray(x)[index] for x in layers)
    before = _shifted(beliefs.at[columns].get(mode="promise_in_bounds"), shifts)
    inputs = before - sent[index]
    if layers.have_own_column:
        inputs = jnp.concatenate([inputs, channel[code.num_message_columns + row][None]])

    messages = _check_messages(inputs, code.max_level)
    after, degree = inputs + messages, len(columns)
    doubts = before ^ after[:degree]  # Negative for a bit that flipped,
    if not layers.have_own_column:
        doubts |= abs(after) - 1  # or that these last rows leave undecided.
    broken = lax.reduce_xor(after, (0,))
    shifted_back = _shifted(after[:degree], code.lifting_size - shifts)
    return (
        beliefs.at[columns].set(shifted_back, mode="promise_in_bounds", unique_indices=True),
        sent.at[index].set(messages[:degree]),
        unsettled | (broken | lax.reduce_or(doubts, (0,)) < 0).any(axis=0),
    )


@jax.vmap
def _shifted(column: Int16[Array, "z word"], shift: Int32[Array, ""]) -> Array:
    twice = jnp.concatenate([column, column])
    return lax.dynamic_slice_in_dim(twice, shift, len(column), allow_negative_indices=False)


def _check_messages(inputs: Int16[Array, "edge z word"], max_level: int) -> Array:
    """To each edge: the product of the others' signs, times their least magnitude, corrected."""

    def merge(one: Any, other: Any) -> tuple[Array, Array, Array]:
        second = jnp.minimum(jnp.maximum(one[0], other[0]), jnp.minimum(one[1], other[1]))
        return jnp.minimum(one[0], other[0]), second, one[2] ^ other[2]

    limit = np.int16(max_level)
    magnitudes = jnp.minimum(abs(inputs), limit)
    least, second, signs = lax.reduce(
        (magnitudes, jnp.full_like(inputs, limit), inputs), (limit, limit, np.int16(0)), merge, (0,)
    )
    others = jnp.where(magnitudes == least, second, least)
    corrected = jnp.maximum(others - OFFSET, others >> 1)
    return jnp.where(signs ^ inputs < 0, -corrected, corrected)

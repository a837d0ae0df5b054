"""A pool of lanes that take a batch of keys in lockstep, a part at a time.

A round's arrays stay in a CPU's cache, however long the batch. On a CPU, XLA takes about 20 ms to
compile each kernel, so several helpers here exist to need fewer.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike

from pallas_kernels.shared.cuckoo.layout import Entry, KeyWords
from pallas_kernels.shared.sizes import next_power_of_two
from pallas_kernels.shared.transforms import varying_like

State = TypeVar("State")
Lanes = TypeVar("Lanes")

# Fewer lanes mean more rounds, and more lanes more idle ones while the last keys finish.
_KEYS_PER_LANE, _FEWEST_LANES, _MOST_LANES = 64, 2**10, 2**15
_ROW = 32  # The bits of a word, and the longest axis that XLA reduces in one kernel.


class Round(NamedTuple):
    num_carried: Array  # The first lanes hold what the last round left unfinished.
    is_closing: Array  # Every key has been given a lane.


def num_lanes(num_keys: int) -> int:
    return min(
        num_keys, max(next_power_of_two(num_keys // _KEYS_PER_LANE), _FEWEST_LANES), _MOST_LANES
    )


def wanted(keys: KeyWords | Entry) -> Array:
    return keys.exists if isinstance(keys, Entry) else keys.wanted()


def drain(
    wanted: Array,
    size: int,
    start: Callable[[Array], Lanes],
    step: Callable[[State, Lanes, Round], tuple[State, Lanes, Array]],
    state: State,
    like: Any,
) -> State:
    """Give each key one of `size` lanes, and `step` the lanes until none is unfinished.

    `start(offset)` makes lanes for the keys from there on. A lane of zeros must be idle. Lanes keep
    the order of their keys. Keys before the first that is `wanted`, or after the last, cost little.
    """
    first, end = _span(wanted)

    def refill_and_step(carry: tuple[Array, Array, Any, State]) -> tuple[Array, Array, Any, State]:
        num_started, num_carried, lanes, state = carry
        offset = jnp.minimum(num_started - num_carried, len(wanted) - size)
        is_carried, is_new = lane(size) < num_carried, lane(size) >= num_started - offset
        lanes = jax.tree.map(
            lambda old, new: jnp.where(is_carried, old, jnp.where(is_new, new, 0)),
            lanes,
            start(offset),
        )
        state, lanes, unfinished = step(state, lanes, Round(num_carried, num_started >= end))
        order, num_carried = _to_front(unfinished)
        return offset + size, num_carried, jax.tree.map(lambda x: take(x, order), lanes), state

    idle = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(start, first))
    return repeat_while(
        lambda carry: (carry[0] < end) | (carry[1] > 0),
        refill_and_step,
        (first, jnp.int32(0), idle, state),
        like=(wanted, like),
    )[-1]


def sweep(
    wanted: Array,
    step: Callable[[State, Array, int], State],
    state: State,
    like: Any,
    only_if: ArrayLike = True,
) -> State:
    """Take `step(state, offset, size)` for each part of the keys. Parts may overlap."""
    size, (first, end) = num_lanes(len(wanted)), _span(wanted)

    def advance(carry: tuple[Array, State]) -> tuple[Array, State]:
        offset = jnp.minimum(carry[0], len(wanted) - size)
        return offset + size, step(carry[1], offset, size)

    like = wanted, only_if, like
    return repeat_while(lambda carry: (carry[0] < end) & only_if, advance, (first, state), like)[1]


def answer(wanted: Array, ask: Callable[[Array, int], Array], dtype: Any, like: Any) -> Array:
    """Join the answers of `ask(offset, size)`, which must be zero where not `wanted`."""

    def step(answers: Array, offset: Array, size: int) -> Array:
        return with_window(answers, offset, ask(offset, size))

    return sweep(wanted, step, jnp.zeros(len(wanted), dtype), like)


def window(arrays: State, offset: Array, size: int) -> State:
    return jax.tree.map(
        lambda x: lax.dynamic_slice_in_dim(x, offset, size, allow_negative_indices=False), arrays
    )


def with_window(arrays: State, offset: Array, parts: State) -> State:
    def update(array: Array, part: Array) -> Array:
        return lax.dynamic_update_slice(array, part, [offset], allow_negative_indices=False)

    return jax.tree.map(update, arrays, parts)


def lane(size: int) -> Array:
    return lax.iota(jnp.int32, size)


def take(values: Array, index: Array) -> Array:
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def read(values: Array, index: Array) -> Array:
    """`take`, done once. XLA might otherwise read again after an edit, and copy `values` for it."""
    return lax.optimization_barrier(take(values, index))


def put(values: Array, index: Array, new: ArrayLike) -> Array:
    """An index past the end writes nothing."""
    return values.at[index].set(new, mode="drop", wrap_negative_indices=False)


def elect(words: Array, index: Array, mask: Array, *, lowest: bool = False) -> tuple[Array, Array]:
    """Choose one of the lanes that meet at each word. It must then write that word anew.

    The lanes leave their numbers in the word itself, which is in the cache already.
    """
    target, numbers = jnp.where(mask, index, len(words)), lane(len(index)).astype(jnp.uint32)
    words = put(words, target, numbers)
    if lowest:
        words = words.at[target].min(numbers, mode="drop", wrap_negative_indices=False)
    return words, lax.optimization_barrier(mask & (take(words, index) == numbers))


def totals(*flags: Array) -> tuple[Array, ...]:
    return _reduce(operator.add, 0, [flag.astype(jnp.int32) for flag in flags])


def any_lane(flags: Array) -> Array:
    return _reduce(operator.or_, False, [flags])[0]


def repeat_while(
    unfinished: Callable[[State], Array], step: Callable[[State], State], state: State, like: Any
) -> State:
    """`lax.while_loop`, for a `step` that does no harm once finished.

    Under `vmap` all entries step until the last is done. Otherwise JAX would pass over every table
    in each round, to keep the finished ones as they were. Under `shard_map` the state differs
    between devices wherever `like` does.
    """
    state = varying_like(state, (state, like))
    return lax.while_loop(lambda state: _in_any_entry(unfinished(state)), step, state)


def once_if(wanted: Array, step: Callable[[State], State], state: State, like: Any) -> State:
    """`step` must do no harm if not `wanted`. `lax.cond` would copy what it leaves alone."""
    return repeat_while(
        lambda carry: carry[0],
        lambda carry: (jnp.zeros_like(carry[0]), step(carry[1])),
        (wanted, state),
        like,
    )[1]


@custom_vmap
def _in_any_entry(flag: Array) -> Array:
    return flag


@_in_any_entry.def_vmap
def _(_: int, mapped: list[bool], flags: jax.Array) -> tuple[Array, bool]:
    return _in_any_entry(flags.any(axis=0) if mapped[0] else flags), False


def _span(wanted: Array) -> tuple[Array, Array]:
    """A range that holds all that are wanted. Going by rows, it makes no long array of integers."""
    size, used = len(wanted), _in_rows(wanted).any(axis=1)
    starts = _ROW * lane(len(used))
    from_end, end = _reduce(
        lax.max, 0, [jnp.where(used, size - starts, 0), jnp.where(used, starts + _ROW, 0)]
    )
    return size - from_end, jnp.minimum(end, size)


def _to_front(flags: Array) -> tuple[Array, Array]:
    """An order that starts with the flagged lanes, and how many they are.

    Counting bits in words is four times as fast as `cumsum` of the flags on a CPU.
    """
    size, bit = len(flags), np.arange(_ROW, dtype=np.uint32)[None]
    words = (_in_rows(flags).astype(jnp.uint32) << bit).sum(axis=1, dtype=jnp.uint32)
    ends = _running_total(lax.population_count(words).astype(jnp.int32))
    before = ends[:, None] - lax.population_count(words[:, None] >> bit).astype(jnp.int32)
    return put(lane(size), jnp.where(flags, before.ravel()[:size], size - 1), lane(size)), ends[-1]


def _running_total(counts: Array) -> Array:
    """`cumsum` of a few counts, in three kernels instead of eight."""
    if len(counts) <= _ROW:
        return jnp.dot(np.tri(len(counts), dtype=np.int32), counts)
    within = _in_rows(counts) @ np.tri(_ROW, dtype=np.int32).T
    before = np.tri(len(within), k=-1, dtype=np.int32) @ within[:, -1]
    return (within + before[:, None]).ravel()[: len(counts)]


def _in_rows(values: Array) -> Array:
    return jnp.pad(values, (0, -len(values) % _ROW)).reshape(-1, _ROW)


def _reduce(combine: Callable[..., Array], start: Any, rows: list[Array]) -> tuple[Array, ...]:
    """XLA makes one kernel for several rows, but a tree of kernels for one. So one is halved."""
    if len(rows) == 1:
        even = jnp.pad(rows[0], (0, len(rows[0]) % 2), constant_values=start)
        return (combine(*_reduce(combine, start, jnp.split(even, 2))),)
    operands = varying_like(tuple(rows), rows)
    starts = varying_like(tuple(np.array(start, row.dtype) for row in rows), rows)
    return lax.reduce(operands, starts, lambda a, b: tuple(map(combine, a, b)), (0,))

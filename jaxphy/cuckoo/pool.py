"""Lock-free steps in XLA: a pool of lanes in lockstep, each taking a new key when it is done."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from pallas_kernels.shared.cuckoo.buckets import Bucket, Edit
from pallas_kernels.shared.cuckoo.layout import Entry, Layout
from pallas_kernels.shared.sizes import next_power_of_two
from pallas_kernels.shared.transforms import varying_like

State = TypeVar("State")

# Fewer lanes mean more rounds, and more lanes more idle ones while the last walks end.
_KEYS_PER_LANE = 128
_FEWEST_LANES = 128


class Lanes(NamedTuple):
    key_index: Array
    entry: Entry
    num_tries: Array


class Table:
    """A `steps.Table` whose `words` are replaced at each edit."""

    def __init__(self, layout: Layout, words: Array) -> None:
        self.layout, self.words = layout, words

    def read(self, bucket: Array, mask: Array | None = None) -> Bucket:
        # Without the barrier XLA may read again after an edit, and copy the table to do so.
        rows = lax.optimization_barrier(take(self.words, bucket))
        return Bucket(jnp.unstack(rows, axis=1), self.layout.tag_bits)

    glance = read

    def apply(self, bucket: Array, edit: Edit, mask: Array) -> Array:
        index = bucket * self.layout.words_per_bucket + edit.word
        flat, made = compare_and_swap(self.words.reshape(-1), index, edit.old, edit.new, mask)
        self.words = flat.reshape(self.words.shape)
        return made

    def persist(self, _: Any, step: Callable[[State], State], state: State) -> State:
        return step(state)  # The whole pool would wait for the last lane.


def take(values: Array, index: Array) -> Array:
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def compare_and_swap(
    words: Array, index: Array, old: Array, new: Array, mask: Array
) -> tuple[Array, Array]:
    """Of the lanes that meet at a word, let the lowest through. Others may fail by chance."""
    mask &= take(words, index) == old
    num_cells = next_power_of_two(4 * len(index))
    made = mask & (lowest_in_cell(index & (num_cells - 1), mask, num_cells) == _lane(len(index)))
    made = lax.optimization_barrier(made)
    return words.at[jnp.where(made, index, len(words))].set(new, mode="drop"), made


def lowest_in_cell(cell: Array, mask: Array, num_cells: int) -> Array:
    """For each unmasked lane, the lowest such lane that names the same cell."""
    owners = jnp.full(num_cells, len(cell) - 1, jnp.int32)
    owners = owners.at[jnp.where(mask, cell, num_cells)].min(_lane(len(cell)), mode="drop")
    return take(owners, cell)


def drain(
    entries: Entry, step: Callable[[State, Lanes], tuple[State, Lanes]], state: State
) -> State:
    """Give each entry to a lane, and `step` the lanes until no entry `exists`."""
    num_keys = len(entries.tag)
    zeros = jnp.zeros(min(num_keys, max(num_keys // _KEYS_PER_LANE, _FEWEST_LANES)), jnp.int32)

    first = jnp.where(entries.exists.any(), jnp.int32(0), jnp.int32(num_keys))

    def refill_and_step(carry: tuple[Array, State, Lanes]) -> tuple[Array, State, Lanes]:
        num_started, state, lanes = carry
        idle = ~lanes.entry.exists
        ends = jnp.minimum(num_started + jnp.cumsum(idle, dtype=jnp.int32), num_keys + 1)
        starting = idle & (ends <= num_keys)
        index = jnp.where(starting, ends - 1, lanes.key_index)
        entry = lanes.entry.replaced_if(starting, Entry(*(take(x, index) for x in entries)))
        return ends[-1], *step(state, Lanes(index, entry, jnp.where(idle, 0, lanes.num_tries)))

    return repeat_while(
        lambda carry: (carry[0] < num_keys) | carry[2].entry.exists.any(),
        refill_and_step,
        (first, state, Lanes(zeros, Entry(zeros, zeros.astype(jnp.uint32)), zeros)),
        like=entries,
    )[1]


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


@custom_vmap
def _in_any_entry(flag: Array) -> Array:
    return flag


@_in_any_entry.def_vmap
def _(_: int, mapped: list[bool], flags: jax.Array) -> tuple[Array, bool]:
    return _in_any_entry(flags.any(axis=0) if mapped[0] else flags), False


def _lane(count: int) -> Array:
    return jnp.arange(count, dtype=jnp.int32)

"""The operations in XLA, on one filter and one row of keys. The kernels have the same calls."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxphy.cuckoo import pool
from pallas_kernels.shared.cuckoo import packed, steps
from pallas_kernels.shared.cuckoo.hashing import xxh64
from pallas_kernels.shared.cuckoo.layout import Entry, KeyWords, Layout
from pallas_kernels.shared.sizes import next_power_of_two
from pallas_kernels.shared.transforms import varying_like


class Inserting(NamedTuple):
    words: Array
    overflow: Array
    num_overflowed: Array
    found_full: Array
    num_failures: Array
    num_placed: Array


def contains(
    layout: Layout, words: Array, overflow: Array, num_overflowed: Array, keys: KeyWords
) -> Array:
    home = _locate(layout, keys)

    def holds(entry: Entry) -> Array:
        # Whole rows at once, and no hints: on a CPU that takes a third of the time.
        everywhere = packed.replicate(entry.tag, layout.tag_bits)[:, None]
        return packed.has_zero(pool.take(words, entry.bucket) ^ everywhere, layout.tag_bits).any(1)

    def or_overflowed(found: Array) -> Array:
        word, bits = layout.overflow_bits(home)
        return found | (pool.take(overflow, word) & bits == bits)

    found = varying_like(holds(home) | holds(layout.move(home)), overflow)
    return lax.cond(num_overflowed > 0, or_overflowed, lambda found: found, found)


def insert(
    layout: Layout, words: Array, overflow: Array, room: Array, keys: KeyWords
) -> tuple[Array, ...]:
    num_excess = keys.num_wanted() - jnp.maximum(room, 0)

    def step(state: Inserting, lanes: pool.Lanes) -> tuple[Inserting, pool.Lanes]:
        # A walker that gives up in this step still has this entry.
        word, bits = layout.overflow_bits(steps.at_home(layout, lanes.entry))
        old = lax.optimization_barrier(pool.take(state.overflow, word))
        is_recorded = old & bits == bits
        # Once the room is used up, expect every further walk to fail.
        expected = jnp.where(state.num_placed >= room, num_excess, 0)
        max_tries = steps.allowed_tries(len(keys.low), state.num_failures + expected)

        table = pool.Table(layout, state.words)
        entry, num_tries, active = steps.walk(
            table,
            steps.Walker(lanes.entry, lanes.num_tries, lanes.entry.exists),
            jnp.where(is_recorded, steps.FEWEST_TRIES, max_tries),
        )
        homeless = entry.exists & ~active
        overflow, is_first = pool.compare_and_swap(
            state.overflow, word, old, old | bits, homeless & ~is_recorded
        )
        done = is_first | homeless & is_recorded
        return (
            Inserting(
                table.words,
                overflow,
                state.num_overflowed + done.sum(dtype=jnp.int32),
                state.found_full | (num_tries > 0).any(),
                state.num_failures + is_first.sum(dtype=jnp.int32),
                state.num_placed + (lanes.entry.exists & ~entry.exists).sum(dtype=jnp.int32),
            ),
            pool.Lanes(lanes.key_index, entry.only_if(~done), num_tries),
        )

    zero = jnp.int32(0)
    start = Inserting(words, overflow, zero, jnp.bool_(False), zero, zero)
    return pool.drain(_locate(layout, keys), step, start)[:4]


def delete(layout: Layout, words: Array, has_hints: Array, keys: KeyWords) -> tuple[Array, Array]:
    num_keys = len(keys.low)

    def step(
        state: tuple[Array, Array], lanes: pool.Lanes
    ) -> tuple[tuple[Array, Array], pool.Lanes]:
        table = pool.Table(layout, state[0])
        entry, removed = steps.remove(table, lanes.entry, has_hints)
        results = state[1].at[jnp.where(removed, lanes.key_index, num_keys)].set(True, mode="drop")
        return (table.words, results), lanes._replace(entry=entry)

    return pool.drain(_locate(layout, keys), step, (words, jnp.zeros(num_keys, jnp.bool_)))


def wipe(words: Array, wanted: Array) -> Array:
    # A loop of one round or none: `lax.cond` would copy the words that it leaves alone.
    return pool.repeat_while(
        lambda state: state[1],
        lambda state: (jnp.where(state[1], jnp.uint32(0), state[0]), jnp.zeros_like(state[1])),
        (words, wanted),
        like=(),
    )[0]


def first_copies(keys: KeyWords) -> Array:
    """In each round the lowest key in a cell is a first copy, and settles all of its own."""
    num_keys = len(keys.low)
    num_cells = next_power_of_two(2 * num_keys)
    stride, start = xxh64(keys.low, keys.high)

    def settle(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        pending, is_first, hashed = state
        owner = pool.lowest_in_cell((hashed & num_cells - 1).astype(jnp.int32), pending, num_cells)
        same = (pool.take(keys.low, owner) == keys.low) & (pool.take(keys.high, owner) == keys.high)
        is_first |= pending & (owner == jnp.arange(num_keys, dtype=jnp.int32))
        return pending & ~same, is_first, hashed + stride

    state = keys.mask, jnp.zeros(num_keys, jnp.bool_), start
    return pool.repeat_while(lambda state: state[0].any(), settle, state, like=())[1]


def _locate(layout: Layout, keys: KeyWords) -> Entry:
    entry = layout.locate(keys.low, keys.high)
    return entry if keys.mask is None else entry.only_if(keys.mask)

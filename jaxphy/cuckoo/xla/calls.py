"""The operations of `storage.Calls` in XLA."""

import jax.numpy as jnp
from jax import Array, lax

from jaxphy.cuckoo.xla import pool, slots, stashing, wide
from jaxphy.cuckoo.xla.placing import insert
from pallas_kernels.shared.cuckoo import packed
from pallas_kernels.shared.cuckoo.hashing import scramble
from pallas_kernels.shared.cuckoo.layout import Entry, KeyWords, Layout
from pallas_kernels.shared.cuckoo.storage import Storage

__all__ = ["contains", "count", "delete", "first_copies", "insert", "wipe"]

Pair = tuple[Array, Array]
Request = tuple[Entry, Array]  # and the index of its key


def contains(layout: Layout, storage: Storage, has_spilled: Array, keys: KeyWords) -> Array:
    layout = wide.widened(layout)

    def ask(offset: Array, size: int) -> Array:
        home = wide.locate(layout, pool.window(keys, offset, size))

        def or_spilled(found: Array) -> Array:
            word, bits = layout.overflow_bits(home)
            found |= pool.take(storage.overflow, word) & bits == bits
            return found | (stashing.count(layout, storage.stash, home.only_if(~found)) > 0)

        at_home, away = (
            packed.has_zero(rows, layout.tag_bits) for rows in _both(layout, storage, home)
        )
        found = (at_home | away).any(axis=1)
        return home.exists & pool.once_if(has_spilled, or_spilled, found, like=storage)

    return pool.answer(pool.wanted(keys), ask, jnp.bool_, like=(storage, has_spilled, keys))


def count(layout: Layout, storage: Storage, has_spilled: Array, keys: KeyWords) -> Array:
    layout = wide.widened(layout)

    def ask(offset: Array, size: int) -> Array:
        home = wide.locate(layout, pool.window(keys, offset, size))
        at_home, away = (
            packed.count_zeros(rows, layout.tag_bits) for rows in _both(layout, storage, home)
        )
        stashed = stashing.count(layout, storage.stash, home.only_if(has_spilled))
        return jnp.where(home.exists, (at_home + away).sum(axis=1, dtype=jnp.int32) + stashed, 0)

    return pool.answer(pool.wanted(keys), ask, jnp.int32, like=(storage, has_spilled, keys))


def delete(
    layout: Layout, storage: Storage, num_displaced: Array, has_spilled: Array, keys: KeyWords
) -> tuple[Storage, Array]:
    layout, num_keys, wanted = wide.widened(layout), len(keys.low), pool.wanted(keys)
    size, has_hints = pool.num_lanes(num_keys), num_displaced > 0

    def homes(offset: Array, size: int, done: Array) -> Entry:
        part, is_done = pool.window((keys, done), offset, size)
        return wide.locate(layout, part).only_if(~is_done)

    def unstash(state: Pair, offset: Array, size: int) -> Pair:
        stash, done = state
        stash, removed = stashing.remove(
            layout, stash, homes(offset, size, done).only_if(has_spilled)
        )
        index = jnp.where(removed, offset + pool.lane(size), num_keys)
        return stash, pool.put(done, index, True)

    # The stash goes first, so that its cells come free as soon as they can.
    state = storage.stash, jnp.zeros(num_keys, jnp.bool_)
    stash, unstashed = pool.sweep(wanted, unstash, state, like=keys, only_if=has_spilled)

    def start(offset: Array) -> Request:
        return homes(offset, size, unstashed), offset + pool.lane(size)

    def step(state: Pair, lanes: Request, _: pool.Round) -> tuple[Pair, Request, Array]:
        (words, done), (entry, key_index) = state, lanes
        words, found, removed = slots.remove(layout, words, entry, has_hints)
        done = pool.put(done, jnp.where(removed, key_index, num_keys), True)
        unfinished = entry.exists & ~removed & (found | ~entry.is_away)
        return (words, done), (entry.replaced_if(~found, layout.move(entry)), key_index), unfinished

    state = storage.words, unstashed
    words, removed = pool.drain(wanted, size, start, step, state, like=(keys, has_hints))
    return Storage(words, stash, storage.overflow), removed


def wipe(arrays: list[Array], wanted: Array) -> list[Array]:
    def zero(arrays: list[Array]) -> list[Array]:
        return [jnp.where(wanted, 0, array) for array in arrays]

    return pool.once_if(wanted, zero, arrays, like=())


def first_copies(keys: KeyWords) -> Array:
    """Each key probes a hash table of indices, until it claims a cell or meets its own value.

    Copies probe the same cells, and an earlier one is never behind a later one.
    """
    num_keys, wanted = len(keys.low), pool.wanted(keys)
    size, cell_bits = pool.num_lanes(num_keys), (2 * num_keys - 1).bit_length()

    def start(offset: Array) -> Pair:
        return offset + pool.lane(size), pool.window(wanted, offset, size).astype(jnp.uint32)

    def step(state: Pair, lanes: Pair, _: pool.Round) -> tuple[Pair, Pair, Array]:
        (owners, is_first), (index, probe) = state, lanes  # A probe of 0 is an idle lane's.
        low, high = pool.read(keys.low, index), pool.read(keys.high, index)
        mixed = scramble(scramble(low + scramble(probe)) + high)
        cell = lax.optimization_barrier((mixed >> 32 - cell_bits).astype(jnp.int32))
        is_free = (probe > 0) & (pool.read(owners, cell) == num_keys)
        owners = owners.at[cell].min(
            jnp.where(is_free, index, num_keys),
            mode="promise_in_bounds",
            wrap_negative_indices=False,
        )
        owner = lax.optimization_barrier(jnp.where(probe > 0, pool.take(owners, cell), index))
        same = (pool.take(keys.low, owner) == low) & (pool.take(keys.high, owner) == high)
        same = lax.optimization_barrier(same)
        is_first = pool.put(is_first, jnp.where(same & (owner != index), index, num_keys), False)
        return (owners, is_first), (index, probe + 1), ~same

    state = jnp.full(2**cell_bits, num_keys, jnp.int32), wanted
    return pool.drain(wanted, size, start, step, state, like=keys)[1]


def _both(layout: Layout, storage: Storage, home: Entry) -> list[Array]:
    """Both buckets, and no hints: on a CPU a second read is cheaper than a choice."""
    return [slots.differences(layout, storage.words, at) for at in (home, layout.move(home))]

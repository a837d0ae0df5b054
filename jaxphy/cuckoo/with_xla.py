"""The operations of `storage.Calls` in XLA."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxphy._core.batching import any_entry
from jaxphy.cuckoo import pool, stashing
from pallas_kernels.shared.cuckoo import packed, steps
from pallas_kernels.shared.cuckoo.hashing import xxh64
from pallas_kernels.shared.cuckoo.layout import Entry, KeyWords, Layout
from pallas_kernels.shared.cuckoo.storage import Inserted, Storage
from pallas_kernels.shared.sizes import next_power_of_two
from pallas_kernels.shared.transforms import varying_like


class Inserting(NamedTuple):
    storage: Storage
    totals: Inserted
    num_failures: Array
    num_placed: Array


def contains(layout: Layout, storage: Storage, has_spilled: Array, keys: KeyWords) -> Array:
    home = _locate(layout, keys)

    def holds(entry: Entry) -> Array:
        # Whole rows at once, and no hints: on a CPU that takes a third of the time.
        everywhere = packed.replicate(entry.tag, layout.tag_bits)[:, None]
        rows = pool.take(storage.words, entry.bucket)
        return packed.has_zero(rows ^ everywhere, layout.tag_bits).any(1)

    def or_spilled(found: Array) -> Array:
        word, bits = layout.overflow_bits(home)
        found |= pool.take(storage.overflow, word) & bits == bits
        return found | (stashing.count(layout, storage.stash, home.only_if(~found)) > 0)

    found = varying_like(holds(home) | holds(layout.move(home)), storage)
    return home.exists & lax.cond(any_entry(has_spilled), or_spilled, lambda found: found, found)


def count(layout: Layout, storage: Storage, has_spilled: Array, keys: KeyWords) -> Array:
    home, table = _locate(layout, keys), pool.Table(layout, storage.words)
    in_slots = sum(table.read(at.bucket).copies_of(at.tag) for at in (home, layout.move(home)))
    stashed = stashing.count(layout, storage.stash, home.only_if(has_spilled))
    return jnp.where(home.exists, in_slots + stashed, 0)


def insert(
    layout: Layout, storage: Storage, room: Array, keys: KeyWords | Entry
) -> tuple[Storage, Inserted]:
    entries = keys if isinstance(keys, Entry) else _locate(layout, keys)
    num_excess = keys.num_wanted() - jnp.maximum(room, 0)

    def step(state: Inserting, lanes: pool.Lanes) -> tuple[Inserting, pool.Lanes]:
        words, stash, overflow = state.storage
        # A walker that gives up in this step still has this entry.
        word, bits = layout.overflow_bits(steps.at_home(layout, lanes.entry))
        old = lax.optimization_barrier(pool.take(overflow, word))
        is_recorded = old & bits == bits
        # Once the room is used up, expect every further walk to fail.
        expected = jnp.where(state.num_placed >= room, num_excess, 0)
        max_tries = steps.allowed_tries(len(entries.tag), state.num_failures + expected)

        table = pool.Table(layout, words)
        entry, num_tries, active = steps.walk(
            table,
            steps.Walker(lanes.entry, lanes.num_tries, lanes.entry.exists),
            jnp.where(is_recorded, steps.FEWEST_TRIES, max_tries),
        )
        homeless = entry.exists & ~active
        # Further copies of a key that has a cell gain little by a long search.
        weary = (state.num_failures > 0) & (num_tries >= steps.FEWEST_TRIES)
        stash, stashed, num_claimed = stashing.add(
            layout, stash, steps.at_home(layout, entry).only_if(homeless | weary), homeless
        )
        homeless &= ~stashed
        overflow, is_first = pool.compare_and_swap(
            overflow, word, old, old | bits, homeless & ~is_recorded
        )
        overflowed = is_first | homeless & is_recorded
        totals = Inserted(
            state.totals.num_displaced + _total((lanes.num_tries == 0) & (num_tries > 0)),
            state.totals.num_claimed + num_claimed,
            state.totals.num_overflowed + _total(overflowed),
        )
        return (
            Inserting(
                Storage(table.words, stash, overflow),
                totals,
                state.num_failures + num_claimed + _total(is_first),
                state.num_placed + _total(lanes.entry.exists & ~entry.exists),
            ),
            pool.Lanes(lanes.key_index, entry.only_if(~stashed & ~overflowed), num_tries),
        )

    zero = jnp.int32(0)
    return pool.drain(entries, step, Inserting(storage, Inserted(zero, zero, zero), zero, zero))[:2]


def delete(
    layout: Layout, storage: Storage, has_hints: Array, has_spilled: Array, keys: KeyWords
) -> tuple[Storage, Array]:
    num_keys, homes = len(keys.low), _locate(layout, keys)

    def step(
        state: tuple[Array, Array], lanes: pool.Lanes
    ) -> tuple[tuple[Array, Array], pool.Lanes]:
        table = pool.Table(layout, state[0])
        entry, removed = steps.remove(table, lanes.entry, has_hints)
        results = state[1].at[jnp.where(removed, lanes.key_index, num_keys)].set(True, mode="drop")
        return (table.words, results), lanes._replace(entry=entry)

    # The stash goes first, so that its cells come free as soon as they can.
    stash, unstashed = stashing.remove(layout, storage.stash, homes.only_if(has_spilled))
    words, removed = pool.drain(homes.only_if(~unstashed), step, (storage.words, unstashed))
    return Storage(words, stash, storage.overflow), removed


def wipe(storage: Storage, wanted: Array) -> Storage:
    def zero(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        words, stash = (jnp.where(state[2], jnp.uint32(0), array) for array in state[:2])
        return words, stash, jnp.zeros_like(state[2])

    # A loop of one round or none: `lax.cond` would copy the words that it leaves alone.
    start = storage.words, storage.stash, wanted
    words, stash, _ = pool.repeat_while(lambda state: state[2], zero, start, like=())
    return Storage(words, stash, storage.overflow)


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


def _total(flags: Array) -> Array:
    return flags.sum(dtype=jnp.int32)

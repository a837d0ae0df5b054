"""Insertion in XLA.

In each round every lane tries for a free slot, and most keys are done. The others gather at the
front of the pool. Once there are enough of them, they evict residents and walk on with their tags.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxphy.cuckoo.xla import pool, slots, stashing, wide
from pallas_kernels.shared.cuckoo.layout import Entry, KeyWords, Layout
from pallas_kernels.shared.cuckoo.storage import Inserted, Storage
from pallas_kernels.shared.cuckoo.tries import FEWEST_TRIES, allowed_tries
from pallas_kernels.shared.sizes import ceil_div, next_power_of_two

_LANES_PER_WALKER, _BUCKETS_PER_LANE = 8, 4
_FEWEST_LANES = 128


class _Lanes(NamedTuple):
    entry: Entry
    num_tries: Array


class _Progress(NamedTuple):
    storage: Storage
    totals: Inserted
    num_failures: Array


def insert(
    layout: Layout, storage: Storage, room: Array, keys: KeyWords | Entry
) -> tuple[Storage, Inserted]:
    layout = wide.widened(layout)
    wanted = pool.wanted(keys)
    # In a small table, more lanes would only get in each other's way.
    most = max(next_power_of_two(layout.num_buckets // _BUCKETS_PER_LANE), _FEWEST_LANES)
    size = min(pool.num_lanes(len(wanted)), most)
    num_walkers = ceil_div(size, _LANES_PER_WALKER)
    num_excess = keys.num_wanted() - jnp.maximum(room, 0)

    def start(offset: Array) -> _Lanes:
        homes = wide.locate(layout, pool.window(keys, offset, size))
        return _Lanes(homes, jnp.zeros_like(homes.bucket))

    def step(
        state: tuple[_Progress, Array], lanes: _Lanes, this: pool.Round
    ) -> tuple[tuple[_Progress, Array], _Lanes, Array]:
        progress, num_placed = state
        # Once the room is used up, expect every further walk to fail.
        expected = jnp.where(num_placed >= room, num_excess, 0)

        def walk(state: tuple[Array, _Progress, _Lanes]) -> tuple[Array, _Progress, _Lanes]:
            offset, progress, lanes = state
            max_tries = allowed_tries(len(wanted), progress.num_failures + expected)
            # Or XLA would copy the whole pool, to read one field while it writes another.
            walkers = lax.optimization_barrier(pool.window(lanes, offset, num_walkers))
            progress, walkers = _walk(layout, progress, walkers, max_tries)
            return offset + num_walkers, progress, pool.with_window(lanes, offset, walkers)

        # A group that is not full waits for more, if there are more to come.
        last = this.num_carried - jnp.where(this.is_closing, 1, num_walkers)
        _, progress, lanes = pool.repeat_while(
            lambda state: state[0] <= last, walk, (jnp.int32(0), progress, lanes), like=last
        )
        words, left = slots.settle(layout, progress.storage.words, lanes.entry)
        progress = progress._replace(storage=progress.storage._replace(words=words))
        return (progress, num_placed + pool.totals(lanes.entry.exists & ~left)[0]), lanes, left

    zero = jnp.int32(0)
    state = _Progress(storage, Inserted(zero, zero, zero), zero), zero
    return pool.drain(wanted, size, start, step, state, like=(keys, room))[0][:2]


def _walk(
    layout: Layout, progress: _Progress, lanes: _Lanes, max_tries: Array
) -> tuple[_Progress, _Lanes]:
    """Spill the tags that have searched for long enough, and let the others evict."""
    progress, entry = _spill(layout, progress, lanes, max_tries)
    storage, totals, num_failures = progress
    words, entry, is_full = slots.evict(layout, storage.words, entry, lanes.num_tries)
    (num_displaced,) = pool.totals(is_full & (lanes.num_tries == 0))
    totals = totals._replace(num_displaced=totals.num_displaced + num_displaced)
    return (
        _Progress(storage._replace(words=words), totals, num_failures),
        _Lanes(entry, lanes.num_tries + jnp.where(is_full, jnp.int32(slots.TRIES_PER_EVICTION), 0)),
    )


def _spill(
    layout: Layout, progress: _Progress, lanes: _Lanes, max_tries: Array
) -> tuple[_Progress, Entry]:
    """Count tags in the stash, or else record them in the overflow set. Return those left."""
    (words, stash, overflow), totals, num_failures = progress
    homeless = lanes.num_tries >= max_tries
    # Further copies of a key that has spilled gain little by a long search.
    weary = (num_failures > 0) & (lanes.num_tries >= FEWEST_TRIES)
    homes = layout.at_home(lanes.entry).only_if(homeless | weary)
    stash, stashed, num_claimed = stashing.add(layout, stash, homes, homeless)

    index, bits = lax.optimization_barrier(layout.overflow_bits(homes))
    old, unstashed = pool.read(overflow, index), homes.exists & ~stashed
    recording = unstashed & homeless & (old & bits != bits)
    # Of the lanes that meet at a word, one gets its bits in. The others try again later.
    overflow = overflow.at[index].max(jnp.where(recording, old | bits, 0))
    overflowed = unstashed & (pool.take(overflow, index) & bits == bits)

    num_overflowed, num_first = pool.totals(overflowed, overflowed & recording)
    totals = Inserted(
        totals.num_displaced,
        totals.num_claimed + num_claimed,
        totals.num_overflowed + num_overflowed,
    )
    progress = _Progress(
        Storage(words, stash, overflow), totals, num_failures + num_claimed + num_first
    )
    return progress, lanes.entry.only_if(~stashed & ~overflowed)

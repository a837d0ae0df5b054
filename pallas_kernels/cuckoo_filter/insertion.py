"""Insert keys in two kernels: all that fit at home, and then the rest.

No tag leaves home before every key has had its turn there, which leaves the fewest away. And the
few long walks do not hold up warps of keys that need none.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import gpus, lanes, launch
from pallas_kernels.cuckoo_filter import sorting, stashing, steps
from pallas_kernels.cuckoo_filter.memory import Entries, Source, Table, for_lanes
from pallas_kernels.shared.cuckoo.layout import Entry, KeyWords, Layout
from pallas_kernels.shared.cuckoo.storage import Inserted, Storage
from pallas_kernels.shared.cuckoo.tries import allowed_tries
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, ceil_div
from pallas_kernels.shared.transforms import Shape, batchable

_MOST_TURNS = 24  # With more, blocks that run together reach over more than the cache holds.
_FEWEST_WAVES = 8  # With fewer, the last blocks leave much of the GPU idle.
_TRIES_PER_STRETCH = 32  # Most walks are shorter, and never look at the stash.
_FAILURES, _CLAIMED, _OVERFLOWED = range(3)


def insert(
    layout: Layout, storage: Storage, room: Array, keys: KeyWords | Entry
) -> tuple[Storage, Inserted]:
    if isinstance(keys, Entry):
        source: Source = Entries(jnp.stack([keys.bucket.astype(jnp.uint32), keys.tag], axis=-1))
    else:
        source, _ = sorting.arrange(layout, keys, restorable=False)
    layout = for_lanes(layout)
    # A block of the second kernel takes what a block of the first has left, about one key in 12.
    num_pieces = ceil_div(source.size, LANES_PER_BLOCK)
    resident = gpus.target_gpu().resident_blocks(registers_per_lane=32)
    num_turns = min(ceil_div(num_pieces, _FEWEST_WAVES * resident), _MOST_TURNS)
    num_blocks, span = ceil_div(num_pieces, num_turns), num_turns * LANES_PER_BLOCK

    def start_settling(batch: Shape, source: Source, words: Array) -> tuple[Array, ...]:
        return launch.run(
            functools.partial(_settle, layout, span),
            [source],
            [Entries.buffer(num_blocks * span), jax.ShapeDtypeStruct((num_blocks,), jnp.int32)],
            updated=[words],
            batch=batch,
            num_blocks=num_blocks,
            shared=[jax.ShapeDtypeStruct((1,), jnp.int32)],
            name="settle_keys",
        )

    def start_walking(batch: Shape, operands: Any, *updated: Array) -> tuple[Array, ...]:
        return launch.run(
            functools.partial(_walk, layout, span),
            operands,
            [],
            updated=updated,
            batch=batch,
            num_blocks=num_blocks,
            name="walk_keys",
        )

    words, walkers, num_walkers = batchable(start_settling)(source, storage.words)
    num_left = num_walkers.sum(dtype=jnp.int32)
    # If the keys at home have used up the room, expect every walk to fail.
    num_failures = jnp.where(keys.num_wanted() - num_left >= room, num_left, 0)
    counts = jnp.zeros(3, jnp.int32).at[_FAILURES].set(num_failures)
    words, stash, overflow, counts = batchable(start_walking)(
        (Entries(walkers), num_walkers), words, storage.stash, storage.overflow, counts
    )
    totals = Inserted(num_left, counts[_CLAIMED], counts[_OVERFLOWED])
    return Storage(words, stash, overflow), totals


def _settle(
    layout: Layout,
    span: int,
    block: Array,
    source: Source,
    words: Any,
    walkers: Any,
    num_walkers: Any,
    count: Any,
) -> None:
    table, leader = Table(layout, words), lanes.lane_index() == 0
    lanes.scatter(count, 0, jnp.int32(0), leader)
    lanes.barrier()

    def take_turn(turn: Array, _: None) -> None:
        entry = source.read(layout, block * span + turn * LANES_PER_BLOCK + lanes.lane_index())
        entry = lanes.while_any(
            lambda state: state[1], lambda state: steps.settle(table, *state), (entry, entry.exists)
        )[0]
        place = block * span + lanes.fetch_add(count, 0, 1, entry.exists)
        Entries(walkers).write(place, entry, entry.exists)

    lanes.loop(span // LANES_PER_BLOCK, take_turn, None)
    lanes.barrier()
    lanes.scatter(num_walkers, block, lanes.gather(count, 0), leader)


def _walk(
    layout: Layout,
    span: int,
    block: Array,
    walkers: Entries,
    num_walkers: Any,
    words: Any,
    stash: Any,
    overflow: Any,
    counts: Any,
) -> None:
    table, end = Table(layout, words), block * span + lanes.gather(num_walkers, block)

    def walk_a_stretch(walker: steps.Walker) -> steps.Walker:
        (num_failures,) = lanes.gather_changing(counts, _FAILURES, 1, walker.active)
        allowed = allowed_tries(walkers.size, num_failures)
        pause = walker.num_tries + _TRIES_PER_STRETCH

        def step(walker: steps.Walker) -> steps.Walker:
            return steps.walk(table, walker, jnp.minimum(_tries_for(walker.entry, allowed), pause))

        left, num_tries, _ = lanes.while_any(lambda walker: walker.active, step, walker)
        return lanes.if_any(
            left.exists,
            functools.partial(spill, _tries_for(left, allowed)),
            steps.Walker(left, num_tries, left.exists),
        )

    def spill(max_tries: Array, walker: steps.Walker) -> steps.Walker:
        """A key that has spilled before does so again at once, and any other when out of tries."""
        left, num_tries, _ = walker
        home = layout.at_home(left)
        word, bits = layout.overflow_bits(home)
        is_recorded = lanes.gather_changing(overflow, word, 1, left.exists)[0] & bits == bits
        has_given_up = is_recorded | (num_tries >= max_tries)
        stashed, claimed = stashing.add(layout, stash, home.only_if(left.exists), has_given_up)
        left = left.only_if(~stashed)
        onward = left.exists & ~has_given_up
        recording = left.exists & ~is_recorded & ~onward
        is_first = recording & (lanes.fetch_or(overflow, word, bits, recording) & bits != bits)
        _count(counts, _FAILURES, is_first | claimed)
        _count(counts, _CLAIMED, claimed)
        _count(counts, _OVERFLOWED, left.exists & ~onward)
        return steps.Walker(left.only_if(onward), num_tries, onward)

    def take_turn(index: Array) -> Array:
        entry = walkers.read(layout, index, end)
        walker = steps.Walker(entry, lanes.spread(jnp.int32(0)), entry.exists)
        lanes.while_any(lambda walker: walker.active, walk_a_stretch, walker)
        return index + LANES_PER_BLOCK

    lanes.while_any(lambda index: index < end, take_turn, block * span + lanes.lane_index())


def _tries_for(entry: Entry, allowed: Array) -> Array:
    """Walks that are bound to fail end on one key in 16, so that they share cells of the stash."""
    return jnp.where(entry.tag & 30 == 0, allowed, 4 * allowed)


def _count(counts: Any, which: int, condition: Array) -> None:
    total = lanes.warp_reduce(jnp.add, jnp.where(condition, jnp.int32(1), jnp.int32(0)))
    lanes.atomic("add", counts, which, total, (lanes.lane_in_warp() == 0) & (total > 0))

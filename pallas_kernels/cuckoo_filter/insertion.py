"""Insert keys in two kernels: all that fit at home, and then the rest.

No tag leaves home before every key has had its turn there, which leaves the fewest away. And the
few long walks do not hold up warps of keys that need none.
"""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels import lanes, launch
from pallas_kernels.cuckoo_filter import sorting, steps
from pallas_kernels.cuckoo_filter.layout import KeyWords, Layout
from pallas_kernels.cuckoo_filter.memory import Entries, Source, Table, for_lanes, own_index
from pallas_kernels.launch import LANES_PER_BLOCK, LANES_PER_WARP
from pallas_kernels.sizes import ceil_div

_KEYS_PER_LANE = 2
# The walkers' number is not known at launch. About one key in 12 becomes one in a full fill.
_KEYS_PER_WALKING_LANE = 12
_WALKING_REGISTERS = 64


def insert(
    layout: Layout, words: Array, overflow: Array, num_excess: Array, keys: KeyWords
) -> tuple[Array, Array, Array, Array]:
    """Return the words, the overflow set, how many overflowed, and whether any home was full."""
    source, _ = sorting.arrange(layout, keys, restorable=False)
    size, layout = source.size, for_lanes(layout)
    num_blocks = ceil_div(size, LANES_PER_BLOCK)
    filling_the_gpu = min(num_blocks, launch.target_gpu().resident_blocks(_WALKING_REGISTERS))
    num_walking_blocks = max(ceil_div(num_blocks, _KEYS_PER_WALKING_LANE), filling_the_gpu)

    def start_settling(batch: launch.Shape, source: Source, *updated: Array) -> tuple[Array, ...]:
        return launch.run(
            functools.partial(_settle, layout),
            [source],
            [Entries.buffer(size)],
            updated=updated,
            batch=batch,
            num_blocks=ceil_div(num_blocks, _KEYS_PER_LANE),
            name="settle_keys",
        )

    def start_walking(batch: launch.Shape, operands: Any, *updated: Array) -> tuple[Array, ...]:
        return launch.run(
            functools.partial(_walk, layout, num_walking_blocks),
            operands,
            [],
            updated=updated,
            batch=batch,
            num_blocks=num_walking_blocks,
            name="walk_keys",
        )

    words, num_walkers, walkers = launch.batchable(start_settling)(
        source, words, jnp.zeros(1, jnp.int32)
    )
    words, overflow, num_doomed = launch.batchable(start_walking)(
        (Entries(walkers), num_walkers), words, overflow, num_excess[None]
    )
    return words, overflow, num_doomed[0] - num_excess, num_walkers[0] > 0


def _settle(
    layout: Layout, block: Array, source: Source, words: Any, num_walkers: Any, walkers: Any
) -> None:
    table = Table(layout, words)
    entry = source.read(layout, own_index(block, _KEYS_PER_LANE))
    entry, _ = lanes.while_any(
        lambda state: state[1], lambda state: steps.settle(table, *state), (entry, entry.exists)
    )
    # One atomic for each warp, as all of them meet at one counter.
    ranks = [lanes.spread(jnp.int32(0))]
    for exists in lanes.unstack(entry.exists):
        ranks.append(jnp.where(exists, ranks[-1] + 1, ranks[-1]))
    before = lanes.warp_sum_before(ranks[-1])
    total, last = before + ranks[-1], LANES_PER_WARP - 1
    first = lanes.fetch_add(num_walkers, 0, total, (lanes.lane_in_warp() == last) & (total > 0))
    first = lanes.shuffle(first, jnp.int32(last)) + before
    for rank, *fields in zip(ranks, *map(lanes.unstack, entry), strict=False):
        own = type(entry)(*fields)
        Entries(walkers).write(first + rank, own, own.exists)


def _walk(
    layout: Layout,
    num_blocks: int,
    block: Array,
    walkers: Entries,
    num_walkers: Any,
    words: Any,
    overflow: Any,
    num_doomed: Any,
) -> None:
    table, count = Table(layout, words), num_walkers[0]
    num_lanes = num_blocks * LANES_PER_BLOCK
    num_turns = lax.div(count + (num_lanes - 1), jnp.int32(num_lanes))

    def take_turn(turn: Array, _: None) -> None:
        index = (block * num_turns + turn) * LANES_PER_BLOCK + lanes.lane_index()
        entry = walkers.read(layout, index, count)
        (doomed,) = lanes.gather_changing(num_doomed, 0, 1, entry.exists)
        max_tries = steps.allowed_tries(walkers.size, doomed)
        left = lanes.while_any(
            lambda walker: walker.active,
            lambda walker: steps.walk(table, walker, max_tries),
            steps.Walker(entry, lanes.spread(jnp.int32(0)), entry.exists),
        ).entry
        lanes.atomic(
            "or", overflow, *layout.overflow_bits(steps.at_home(layout, left)), left.exists
        )
        num_left = lanes.warp_reduce(jnp.add, jnp.where(left.exists, jnp.int32(1), jnp.int32(0)))
        lanes.atomic("add", num_doomed, 0, num_left, (lanes.lane_in_warp() == 0) & (num_left > 0))

    lanes.loop(num_turns, take_turn, None)

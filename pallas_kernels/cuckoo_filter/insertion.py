"""Insert keys in two kernels: all that fit at home, and then the rest.

No tag leaves home before every key has had its turn there, which leaves the fewest away. And the
few long walks do not hold up warps of keys that need none.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.cuckoo_filter import sorting, steps
from pallas_kernels.cuckoo_filter.layout import KeyWords, Layout
from pallas_kernels.cuckoo_filter.memory import Entries, Source, Table, for_lanes
from pallas_kernels.launch import LANES_PER_BLOCK
from pallas_kernels.sizes import ceil_div

_MOST_TURNS = 24  # With more, blocks that run together reach over more than the cache holds.
_FEWEST_WAVES = 8  # With fewer, the last blocks leave much of the GPU idle.


def insert(
    layout: Layout, words: Array, overflow: Array, num_excess: Array, keys: KeyWords
) -> tuple[Array, Array, Array, Array]:
    """Return the words, the overflow set, how many overflowed, and whether any home was full."""
    source, _ = sorting.arrange(layout, keys, restorable=False)
    layout = for_lanes(layout)
    # A block of the second kernel takes what a block of the first has left, about one key in 12.
    num_pieces = ceil_div(source.size, LANES_PER_BLOCK)
    resident = launch.target_gpu().resident_blocks(registers_per_lane=32)
    num_turns = min(ceil_div(num_pieces, _FEWEST_WAVES * resident), _MOST_TURNS)
    num_blocks, span = ceil_div(num_pieces, num_turns), num_turns * LANES_PER_BLOCK

    def start_settling(batch: launch.Shape, source: Source, words: Array) -> tuple[Array, ...]:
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

    def start_walking(batch: launch.Shape, operands: Any, *updated: Array) -> tuple[Array, ...]:
        return launch.run(
            functools.partial(_walk, layout, span),
            operands,
            [],
            updated=updated,
            batch=batch,
            num_blocks=num_blocks,
            name="walk_keys",
        )

    words, walkers, num_walkers = launch.batchable(start_settling)(source, words)
    words, overflow, num_doomed = launch.batchable(start_walking)(
        (Entries(walkers), num_walkers), words, overflow, num_excess[None]
    )
    return words, overflow, num_doomed[0] - num_excess, (num_walkers > 0).any()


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
    overflow: Any,
    num_doomed: Any,
) -> None:
    table, end = Table(layout, words), block * span + lanes.gather(num_walkers, block)

    def take_turn(index: Array) -> Array:
        entry = walkers.read(layout, index, end)
        (doomed,) = lanes.gather_changing(num_doomed, 0, 1, entry.exists)
        max_tries = steps.allowed_tries(walkers.size, doomed)
        left = lanes.while_any(
            lambda walker: walker.active,
            lambda walker: steps.walk(table, walker, max_tries),
            steps.Walker(entry, lanes.spread(jnp.int32(0)), entry.exists),
        ).entry
        word, bits = layout.overflow_bits(steps.at_home(layout, left))
        # Copies of one key would queue up to set the same bits.
        (known,) = lanes.gather_changing(overflow, word, 1, left.exists)
        lanes.atomic("or", overflow, word, bits, left.exists & (known & bits != bits))
        num_left = lanes.warp_reduce(jnp.add, jnp.where(left.exists, jnp.int32(1), jnp.int32(0)))
        lanes.atomic("add", num_doomed, 0, num_left, (lanes.lane_in_warp() == 0) & (num_left > 0))
        return index + LANES_PER_BLOCK

    lanes.while_any(lambda index: index < end, take_turn, block * span + lanes.lane_index())

"""Delete keys, one to a lane, and wipe the hints from a table that is left empty."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import gpus, lanes, launch
from pallas_kernels.cuckoo_filter import sorting, stashing, steps
from pallas_kernels.cuckoo_filter.memory import Source, Table, for_lanes, own_index
from pallas_kernels.shared.cuckoo.layout import Entry, KeyWords, Layout
from pallas_kernels.shared.cuckoo.storage import Storage
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, ceil_div
from pallas_kernels.shared.transforms import Shape, batchable

_WORDS_PER_WIPING_LANE = 4


def delete(
    layout: Layout, storage: Storage, num_displaced: Array, has_spilled: Array, keys: KeyWords
) -> tuple[Storage, Array]:
    def start(batch: Shape, source: Source, flags: Any, *updated: Array) -> tuple[Array, ...]:
        return launch.run(
            functools.partial(_delete, for_lanes(layout)),
            [source, *flags],
            [jax.ShapeDtypeStruct((source.size,), jnp.bool_)],
            updated=updated,
            batch=batch,
            num_blocks=ceil_div(source.size, LANES_PER_BLOCK),
            name="delete_keys",
        )

    source, places = sorting.arrange(layout, keys, restorable=True)
    words, stash, removed = batchable(start)(source, (num_displaced, has_spilled), *storage[:2])
    return Storage(words, stash, storage.overflow), sorting.restore(removed, places)


def wipe(arrays: list[Array], wanted: Array) -> list[Array]:
    """Unlike `lax.cond`, it does not make the host wait for the GPU."""
    size = max(array.size for array in arrays)
    num_pieces = ceil_div(size, _WORDS_PER_WIPING_LANE * LANES_PER_BLOCK)
    # Few blocks, as there is seldom anything for them to do.
    num_blocks = min(num_pieces, gpus.target_gpu().resident_blocks(registers_per_lane=255))

    def start(batch: Shape, num_turns: Array, *updated: Array) -> tuple[Array, ...]:
        return launch.run(
            functools.partial(_wipe, num_blocks),
            [num_turns],
            [],
            updated=updated,
            batch=batch,
            num_blocks=num_blocks,
            name="wipe_hints",
        )

    num_turns = jnp.where(wanted, jnp.int32(ceil_div(num_pieces, num_blocks)), jnp.int32(0))
    wiped = batchable(start)(num_turns, *map(jnp.atleast_1d, arrays))
    return [new.reshape(old.shape) for new, old in zip(wiped, arrays, strict=True)]


def _delete(
    layout: Layout,
    block: Array,
    source: Source,
    num_displaced: Any,
    has_spilled: Any,
    words: Any,
    stash: Any,
    results: Any,
) -> None:
    table, index = Table(layout, words), own_index(block, 1)
    entry, keep_hints = source.read(layout, index), lanes.gather(num_displaced, 0) > 0
    # The stash goes first, so that its cells come free as soon as they can.
    removed = stashing.remove(layout, stash, entry.only_if(lanes.gather(has_spilled, 0)))

    def step(state: tuple[Entry, Array]) -> tuple[Entry, Array]:
        left, removed = steps.remove(table, state[0], keep_hints)
        return left, state[1] | removed

    _, removed = lanes.while_any(
        lambda state: state[0].exists, step, (entry.only_if(~removed), removed)
    )
    lanes.scatter(results, index, removed, index < source.size)


def _wipe(num_blocks: int, block: Array, num_turns: Any, *arrays: Any) -> None:
    def take_turn(turn: Array, _: None) -> None:
        index = own_index(turn * num_blocks + block, _WORDS_PER_WIPING_LANE)
        for words in arrays:
            lanes.scatter(words, index, jnp.zeros((), words.dtype), index < math.prod(words.shape))

    lanes.loop(num_turns[0], take_turn, None)

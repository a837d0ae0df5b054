"""Look keys up, one to a lane."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels import lanes, launch
from pallas_kernels.cuckoo_filter import sorting
from pallas_kernels.cuckoo_filter.memory import Source, Table, for_lanes, own_index
from pallas_kernels.shared.cuckoo.layout import KeyWords, Layout
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, ceil_div
from pallas_kernels.shared.transforms import Shape, batchable

_KEYS_PER_LANE = 2


def contains(
    layout: Layout, words: Array, overflow: Array, num_overflowed: Array, keys: KeyWords
) -> Array:
    def start(batch: Shape, source: Source, *state: Array) -> tuple[Array, ...]:
        return launch.run(
            functools.partial(_look_up, for_lanes(layout)),
            [source, *state],
            [jax.ShapeDtypeStruct((source.size,), jnp.bool_)],
            batch=batch,
            num_blocks=ceil_div(source.size, _KEYS_PER_LANE * LANES_PER_BLOCK),
            name="look_up_keys",
        )

    source, places = sorting.arrange(layout, keys, restorable=True)
    (found,) = batchable(start)(source, words, overflow, num_overflowed)
    return sorting.restore(found, places)


def _look_up(
    layout: Layout,
    block: Array,
    source: Source,
    words: Any,
    overflow: Any,
    num_overflowed: Any,
    results: Any,
) -> None:
    table, index = Table(layout, words), own_index(block, _KEYS_PER_LANE)
    has_overflowed = num_overflowed[0] > 0
    home = source.read(layout, index)
    first = table.glance(home.bucket, home.exists)
    found = first.holds(home.tag)
    away = layout.move(home)
    second = table.glance(away.bucket, ~found & first.may_have_sent_away(home.tag))
    found |= second.holds(away.tag)

    def or_overflowed() -> Array:
        word, bits = layout.overflow_bits(home)
        return found | (lanes.gather(overflow, word, ~found) & bits == bits)

    found = lax.cond(has_overflowed, or_overflowed, lambda: found)
    lanes.scatter(results, index, found, index < source.size)

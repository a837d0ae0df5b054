"""Look keys up or count their copies, one to a lane."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from pallas_kernels import lanes, launch
from pallas_kernels.cuckoo_filter import sorting, stashing
from pallas_kernels.cuckoo_filter.memory import Source, Table, for_lanes, own_index
from pallas_kernels.shared.cuckoo.layout import Entry, KeyWords, Layout
from pallas_kernels.shared.cuckoo.storage import Storage
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, ceil_div
from pallas_kernels.shared.transforms import Shape, batchable

_KEYS_PER_LANE = 2


def contains(layout: Layout, storage: Storage, has_spilled: Array, keys: KeyWords) -> Array:
    return _ask(_look_up, jnp.bool_, layout, storage, has_spilled, keys, name="look_up_keys")


def count(layout: Layout, storage: Storage, has_spilled: Array, keys: KeyWords) -> Array:
    return _ask(_count, jnp.int32, layout, storage, has_spilled, keys, name="count_keys")


def _ask(
    answer: Callable[..., Array],
    dtype: DTypeLike,
    layout: Layout,
    storage: Storage,
    has_spilled: Array,
    keys: KeyWords,
    name: str,
) -> Array:
    own, is_masked = for_lanes(layout), keys.mask is not None

    def body(block: Array, source: Source, storage: Storage, flag: Any, results: Any) -> None:
        index = own_index(block, _KEYS_PER_LANE)
        home = source.read(own, index)
        answers = answer(own, storage, flag[0], home)
        if is_masked:
            answers = jnp.where(home.exists, answers, jnp.zeros((), dtype))
        lanes.scatter(results, index, answers, index < source.size)

    def start(batch: Shape, source: Source, *state: Any) -> tuple[Array, ...]:
        return launch.run(
            body,
            [source, *state],
            [jax.ShapeDtypeStruct((source.size,), dtype)],
            batch=batch,
            num_blocks=ceil_div(source.size, _KEYS_PER_LANE * LANES_PER_BLOCK),
            name=name,
        )

    source, places = sorting.arrange(layout, keys, restorable=True)
    (answers,) = batchable(start)(source, storage, has_spilled)
    return sorting.restore(answers, places)


def _look_up(layout: Layout, storage: Storage, has_spilled: Array, home: Entry) -> Array:
    table, away = Table(layout, storage.words), layout.move(home)
    first = table.glance(home.bucket, home.exists)
    found = first.holds(home.tag)
    second = table.glance(away.bucket, ~found & first.may_have_sent_away(home.tag))
    found |= second.holds(away.tag)

    def or_spilled() -> Array:
        word, bits = layout.overflow_bits(home)
        overflowed = lanes.gather(storage.overflow, word, ~found) & bits == bits
        sought = home.only_if(~found & ~overflowed)
        return found | overflowed | (stashing.count(layout, storage.stash, sought) > 0)

    return lax.cond(has_spilled, or_spilled, lambda: found)


def _count(layout: Layout, storage: Storage, has_spilled: Array, home: Entry) -> Array:
    table, away = Table(layout, storage.words), layout.move(home)
    copies = table.glance(home.bucket, home.exists).copies_of(home.tag)
    copies += table.glance(away.bucket, home.exists).copies_of(away.tag)
    copies += stashing.count(layout, storage.stash, home.only_if(has_spilled))
    return copies

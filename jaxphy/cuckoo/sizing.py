"""How large a filter must be."""

import functools
import itertools
import math
from typing import Any, overload

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding

from jaxphy._core import checks, meshes
from jaxphy.cuckoo.level import Level, empty_level
from jaxphy.cuckoo.mesh.exchange import with_margin
from jaxphy.cuckoo.mesh.shards import ShardedFilter
from jaxphy.cuckoo.table import Filter
from pallas_kernels.shared.cuckoo.layout import Layout
from pallas_kernels.shared.cuckoo.stash import MAX_PROBES
from pallas_kernels.shared.sizes import ceil_div, is_power_of_two

MAX_KEYS_HELD = 2**30
MAX_CAPACITY_PER_SHARD = 10**9  # which leaves room for its margin
MAX_SLOTS = 2**31 - 2**24  # Counts and indices are int32, with room for a grid's last blocks.

# By bucket size. Insertion begins to fail near 0.96, 0.985, 0.995 and 0.998.
_LOADS = {4: 0.90, 8: 0.94, 16: 0.95, 32: 0.95}
# Chance crowds a small filter more than a large one.
_SPARE_SLOTS = {4: 64, 8: 32, 16: 16, 32: 32}
_ADDED_BUCKET_SIZE = 8
_FIRST_SLOTS = 2**16  # Each smaller size would cost a compilation, and save next to nothing.
_SLOTS_PER_CELL = 64
_WORDS_PER_OVERFLOW_WORD = 64
_FEWEST_OVERFLOW_WORDS = 8


@overload
def create(
    capacity: int | None = None,
    tag_bits: int | None = None,
    bucket_size: int | None = None,
    *,
    false_positive_rate: float | None = None,
    mesh: None = None,
) -> Filter: ...
@overload
def create(
    capacity: int | None = None,
    tag_bits: int | None = None,
    bucket_size: int | None = None,
    *,
    false_positive_rate: float | None = None,
    mesh: Mesh,
) -> ShardedFilter: ...
def create(
    capacity: int | None = None,
    tag_bits: int | None = None,
    bucket_size: int | None = None,
    *,
    false_positive_rate: float | None = None,
    mesh: Mesh | None = None,
) -> Filter | ShardedFilter:
    """Make an empty filter. Outside `jit` it grows as keys are inserted.

    Args:
        capacity: The keys that it holds before it grows, up to 2³⁰; by default about 62,000. A
            filter that never has to grow is smaller, quicker and more often right.
        tag_bits: 8, 16 (the default) or 32 bits a slot.
        bucket_size: 4, 8, 16 (the default) or 32 slots a bucket.
        false_positive_rate: The highest rate to allow at `capacity`. The filter is then the
            smallest that meets it, and chooses whichever of the other two is not given.
        mesh: Devices to spread the filter over, with up to 10⁹ keys of `capacity` on each.

    >>> create(1_000_000, false_positive_rate=2e-4)
    Filter(num_stored=0, num_overflowed=0, capacity=1000000, tag_bits=16, bucket_size=4)
    """
    meshes.check_mesh(mesh)
    limit = MAX_KEYS_HELD if mesh is None else mesh.size * MAX_CAPACITY_PER_SHARD
    capacity = _capacity_of(_FIRST_SLOTS // 16, 16) if capacity is None else capacity
    capacity = checks.static_int("capacity", checks.whole(capacity), 1, limit)
    options = tag_bits, bucket_size, false_positive_rate
    if mesh is None:
        return _empty(capacity, _smallest_layout(capacity, *options))
    share = with_margin(capacity, mesh.size)
    empty = functools.partial(_empty, share, _smallest_layout(share, *options), (mesh.size,))
    shards = jax.jit(empty, out_shardings=NamedSharding(mesh, meshes.split(mesh)))()
    return ShardedFilter(shards, mesh, capacity)


def _smallest_layout(
    capacity: int, tag_bits: Any, bucket_size: Any, false_positive_rate: Any
) -> Layout:
    rate, all_bits, all_sizes = 1.0, [16], [16]
    if false_positive_rate is not None:
        rate = checks.static_real("false_positive_rate", false_positive_rate, 1e-12, 1)
        all_bits, all_sizes = [16, 8, 32], [16, 8, 4]
    if tag_bits is not None:
        all_bits = [_power_of_two("tag_bits", tag_bits, 8)]
    if bucket_size is not None:
        all_sizes = [_power_of_two("bucket_size", bucket_size, 4)]
    layouts = (_layout(capacity, rate, *pair) for pair in itertools.product(all_bits, all_sizes))
    layout = min(layouts, key=lambda layout: layout.num_buckets * layout.words_per_bucket)
    if (num_slots := layout.num_buckets * layout.bucket_size) > MAX_SLOTS:
        raise ValueError(
            f"false_positive_rate={rate:g} at capacity={capacity} needs {num_slots} slots, and the "
            f"limit is {MAX_SLOTS}; allow a higher rate or longer tags, or split the keys"
        )
    return layout


def _empty(capacity: int, layout: Layout, batch: tuple[int, ...] = ()) -> Filter:
    table = Filter((empty_level(capacity, layout),), None)
    return jax.tree.map(lambda x: jnp.broadcast_to(x, batch + x.shape), table) if batch else table


def comfortable_count(level: Level) -> int:
    """Up to this many keys, a search for a slot is worth finishing."""
    return max(level.capacity, int((1 + _LOADS[level.bucket_size]) / 2 * level.num_slots))


def next_level(model: Level, least: int, *, is_only: bool) -> tuple[int, Layout]:
    """The capacity and layout of a level for at least `least` keys, or else of the largest.

    Its buckets are those of `model` times a power of two, so that the two are nested. Every level
    adds its false positives, so one that is not the only one gets longer tags or smaller buckets.
    """
    tag_bits, bucket_size = model.tag_bits, model.bucket_size
    num_buckets = model.layout.num_buckets
    # A level that is sparse for the sake of its rate hands that on.
    is_sparse = model.capacity <= _capacity_of(num_buckets - 2, bucket_size)
    per_bucket = model.capacity / num_buckets if is_sparse else bucket_size
    if not is_only and tag_bits < 32:
        bucket_size = min(bucket_size, _ADDED_BUCKET_SIZE)
    if not is_only and tag_bits == 8:
        tag_bits, per_bucket = 16, bucket_size

    def capacity(num_buckets: int) -> int:
        return min(int(per_bucket * num_buckets), _capacity_of(num_buckets, bucket_size))

    while num_buckets % 2 == 0 and capacity(num_buckets // 2) >= least:
        num_buckets //= 2
    while capacity(num_buckets) < least and 2 * num_buckets * bucket_size <= MAX_SLOTS:
        num_buckets *= 2
    return min(capacity(num_buckets), MAX_KEYS_HELD), layout_for(num_buckets, bucket_size, tag_bits)


def layout_for(num_buckets: int, bucket_size: int, tag_bits: int) -> Layout:
    num_slots = num_buckets * bucket_size
    num_overflow_words = ceil_div(num_slots * tag_bits // 32, _WORDS_PER_OVERFLOW_WORD)
    return Layout(
        num_buckets,
        bucket_size,
        tag_bits,
        max(num_overflow_words, _FEWEST_OVERFLOW_WORDS),
        ceil_div(num_slots, _SLOTS_PER_CELL * MAX_PROBES) * MAX_PROBES,
    )


def _capacity_of(num_buckets: int, bucket_size: int) -> int:
    return int((num_buckets * bucket_size - _SPARE_SLOTS[bucket_size]) * _LOADS[bucket_size])


def _layout(capacity: int, rate: float, tag_bits: int, bucket_size: int) -> Layout:
    num_slots = math.ceil(capacity / _LOADS[bucket_size]) + _SPARE_SLOTS[bucket_size]
    layout = layout_for(ceil_div(num_slots, bucket_size), bucket_size, tag_bits)
    if rate == 1:
        return layout
    per_bucket = -math.log1p(-rate) * layout.num_fingerprints
    num_buckets = max(layout.num_buckets, math.ceil(capacity / per_bucket))
    return layout_for(num_buckets, bucket_size, tag_bits)


def _power_of_two(name: str, value: Any, least: int) -> int:
    value = checks.static_int(name, value, least, 32)
    if not is_power_of_two(value):
        raise ValueError(f"{name} must be a power of two from {least} to 32, got {value}")
    return value

"""How large a filter must be."""

import functools
import itertools
import math
from typing import Any, overload

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding

from jaxphy._core import checks, meshes
from jaxphy.cuckoo.exchange import with_margin
from jaxphy.cuckoo.shards import ShardedFilter
from jaxphy.cuckoo.table import Filter
from pallas_kernels.shared.cuckoo.layout import Layout
from pallas_kernels.shared.sizes import ceil_div, is_power_of_two

MAX_CAPACITY = 2**30
MAX_CAPACITY_PER_SHARD = 10**9  # which leaves room for its margin
MAX_SLOTS = 2**31 - 2**24  # Counts and indices are int32, with room for a grid's last blocks.

# By bucket size. Insertion begins to fail near 0.96, 0.985, 0.995 and 0.998.
_LOADS = {4: 0.90, 8: 0.94, 16: 0.95, 32: 0.95}
# Chance crowds a small filter more than a large one.
_SPARE_SLOTS = {4: 64, 8: 32, 16: 16, 32: 32}
_WORDS_PER_OVERFLOW_WORD = 64
_FEWEST_OVERFLOW_WORDS = 8


@overload
def create(
    capacity: int,
    tag_bits: int | None = None,
    bucket_size: int | None = None,
    *,
    false_positive_rate: float | None = None,
    mesh: None = None,
) -> Filter: ...
@overload
def create(
    capacity: int,
    tag_bits: int | None = None,
    bucket_size: int | None = None,
    *,
    false_positive_rate: float | None = None,
    mesh: Mesh,
) -> ShardedFilter: ...
def create(
    capacity: int,
    tag_bits: int | None = None,
    bucket_size: int | None = None,
    *,
    false_positive_rate: float | None = None,
    mesh: Mesh | None = None,
) -> Filter | ShardedFilter:
    """Make an empty filter.

    Args:
        capacity: The most keys it is to hold at once, up to 2³⁰. They fill about 95% of its slots.
        tag_bits: 8, 16 (the default) or 32 bits a slot.
        bucket_size: 4, 8, 16 (the default) or 32 slots a bucket.
        false_positive_rate: The highest rate to allow at `capacity`. The filter is then the
            smallest that meets it, and chooses whichever of the other two is not given.
        mesh: Devices to spread the filter over, with up to 10⁹ keys of `capacity` on each.

    >>> create(1_000_000, false_positive_rate=2e-4)
    Filter(num_stored=0, num_overflowed=0, capacity=1000000, tag_bits=16, bucket_size=4)
    """
    meshes.check_mesh(mesh)
    limit = MAX_CAPACITY if mesh is None else mesh.size * MAX_CAPACITY_PER_SHARD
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
    return Filter(
        num_stored=jnp.zeros(batch, jnp.int32),
        num_overflowed=jnp.zeros(batch, jnp.int32),
        _words=jnp.zeros((*batch, layout.num_buckets, layout.words_per_bucket), jnp.uint32),
        _overflow=jnp.zeros((*batch, layout.num_overflow_words), jnp.uint32),
        _has_hints=jnp.zeros(batch, jnp.bool_),
        capacity=capacity,
        tag_bits=layout.tag_bits,
        bucket_size=layout.bucket_size,
    )


def comfortable_count(table: Filter) -> int:
    """Up to this many keys, a search for a slot is worth finishing."""
    return max(table.capacity, int((1 + _LOADS[table.bucket_size]) / 2 * table.num_slots))


def _layout(capacity: int, rate: float, tag_bits: int, bucket_size: int) -> Layout:
    layout = Layout(0, bucket_size, tag_bits, 0)
    num_slots = math.ceil(capacity / _LOADS[bucket_size]) + _SPARE_SLOTS[bucket_size]
    num_buckets = ceil_div(num_slots, bucket_size)
    if rate < 1:
        per_bucket = -math.log1p(-rate) * layout.num_fingerprints
        num_buckets = max(num_buckets, math.ceil(capacity / per_bucket))
    num_overflow_words = ceil_div(num_buckets * layout.words_per_bucket, _WORDS_PER_OVERFLOW_WORD)
    return layout._replace(
        num_buckets=num_buckets, num_overflow_words=max(num_overflow_words, _FEWEST_OVERFLOW_WORDS)
    )


def _power_of_two(name: str, value: Any, least: int) -> int:
    value = checks.static_int(name, value, least, 32)
    if not is_power_of_two(value):
        raise ValueError(f"{name} must be a power of two from {least} to 32, got {value}")
    return value

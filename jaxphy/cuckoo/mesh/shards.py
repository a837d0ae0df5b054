"""A filter that is spread over the devices of a mesh."""

import bisect
from typing import Any, Self, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jaxtyping import Bool, Float, Int, Int32, UInt32

from jaxphy._core.struct import Struct, static
from jaxphy.cuckoo.level import MAX_COUNT
from jaxphy.cuckoo.mesh.exchange import with_margin
from jaxphy.cuckoo.table import Filter, batch_shape, check_filter
from pallas_kernels.shared.cuckoo.hashing import multiply_by_halves, xxh64


class ShardedFilter(Struct):
    """Filters that each own a share of all possible keys. `create` with a mesh makes one.

    Every call takes it in place of a `Filter`. Its counts are totals, and stop at 2³¹ − 1.

    Attributes:
        shards: A batch of filters, sharded over the mesh.
        mesh: Their devices.
        capacity: The keys that all of them together hold before they have to grow.
    """

    shards: Filter
    mesh: Mesh = static()
    capacity: int = static()

    @property
    def num_shards(self) -> int:
        return batch_shape(self.shards)[0]

    @property
    def tag_bits(self) -> int:
        return self.shards.tag_bits

    @property
    def bucket_size(self) -> int:
        return self.shards.bucket_size

    @property
    def num_slots(self) -> int:
        return self.num_shards * self.shards.num_slots

    @property
    def num_bytes(self) -> int:
        return self.num_shards * self.shards.num_bytes

    @property
    def num_stored(self) -> Int[Array, ""]:
        return _total(self.shards.num_stored)

    @property
    def num_overflowed(self) -> Int[Array, ""]:
        return _total(self.shards.num_overflowed)

    @property
    def is_overfull(self) -> Bool[Array, ""]:
        return self.shards.is_overfull.any()

    @property
    def num_levels(self) -> int:
        return self.shards.num_levels

    @property
    def load(self) -> Float[Array, ""]:
        return self.shards.load.mean()

    @property
    def false_positive_rate(self) -> Float[Array, ""]:
        return self.shards.false_positive_rate.mean()

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other `shards`. To move it to another mesh, `save` and `load` it."""
        if changes.get("mesh", self.mesh) != self.mesh:
            raise ValueError("mesh cannot be replaced; save the filter, and load(path, mesh=mesh)")
        return super().replace(**changes)


Table = TypeVar("Table", Filter, ShardedFilter)


def filters_of(table: Filter | ShardedFilter) -> Filter:
    """One filter, or a batch of them."""
    return table.shards if isinstance(table, ShardedFilter) else table


def is_batch(table: Filter | ShardedFilter) -> bool:
    """Whether each of several filters takes a row of the keys. Shards share all of them."""
    return isinstance(table, Filter) and bool(batch_shape(table))


def with_filters(table: Table, filters: Filter) -> Table:
    """Undo `filters_of`, for filters that may have grown."""
    if isinstance(table, Filter):
        return table.replace(**vars(filters))
    if filters.capacity == table.shards.capacity:
        return table.replace(shards=filters)
    totals = range(1, table.num_shards * filters.capacity + 1)
    capacity = bisect.bisect(
        totals, filters.capacity, key=lambda n: with_margin(n, table.num_shards)
    )
    return table.replace(shards=filters, capacity=capacity)


def check_table(table: Filter | ShardedFilter, name: str = "table") -> None:
    if not isinstance(table, ShardedFilter):
        return check_filter(table, name)
    check_filter(table.shards, name)
    batch = batch_shape(table.shards)
    if len(batch) != 1 or batch[0] % table.mesh.size:
        raise ValueError(
            f"{name} has shards of shape {batch} for {table.mesh.size} devices; a ShardedFilter "
            "cannot be stacked or indexed"
        )


def shard_of(
    low: UInt32[Array, "..."], high: UInt32[Array, "..."], count: int
) -> Int32[Array, "..."]:
    """A key's hash decides its bucket and tag, so that of its complement decides its shard."""
    return multiply_by_halves(xxh64(~low, ~high)[0], np.uint32(count)).astype(jnp.int32)


def _total(counts: Array) -> Array:
    exact = jnp.minimum(counts.sum(dtype=jnp.uint32), MAX_COUNT).astype(jnp.int32)
    return jnp.where(counts.sum(dtype=jnp.float32) < 1.5 * MAX_COUNT, exact, MAX_COUNT)

"""Two filters as one, which has the levels of both."""

import functools
import itertools

import jax
import jax.numpy as jnp

from jaxphy._core.dispatch import Implementation
from jaxphy.cuckoo.host import contents, growth, upkeep
from jaxphy.cuckoo.level import MAX_COUNT, Level
from jaxphy.cuckoo.mesh.shards import ShardedFilter, Table, filters_of
from jaxphy.cuckoo.sizing import MAX_KEYS_HELD
from jaxphy.cuckoo.table import Debts, Filter, batch_shape


def check_mergeable(a: Filter | ShardedFilter, b: Filter | ShardedFilter) -> None:
    def kind(table: Filter | ShardedFilter) -> str:
        if isinstance(table, ShardedFilter):
            return f"{table.num_shards} shards on {table.mesh}"
        return f"a batch of shape {batch_shape(table)}" if batch_shape(table) else "one filter"

    meshes = {getattr(table, "mesh", None) for table in (a, b)}
    if kind(a) != kind(b) or len(meshes) > 1:
        raise ValueError(f"a and b must be of one kind, but a is {kind(a)} and b is {kind(b)}")


def side_by_side(a: Table, b: Table) -> Table:
    """Under `jit`, where it is not known whether one's keys would fit into the other."""
    return _with_levels(a, b, filters_of(a)._levels + filters_of(b)._levels)


def compacted(a: Table, b: Table, implementation: Implementation) -> Table:
    """The larger filter's levels, and those of the other whose keys do not fit into one of them."""
    if (num_keys := growth.most_held(a) + growth.most_held(b)) > MAX_KEYS_HELD:
        raise ValueError(f"a filter holds at most {MAX_KEYS_HELD} keys, and these have {num_keys}")
    moved = _beside(b, a)
    larger, smaller = (a, moved) if a.capacity >= b.capacity else (moved, a)
    levels, mesh = list(filters_of(larger)._levels), growth.mesh_of(a)

    def pour(source: Level, target: Level) -> tuple[Level, jax.Array]:
        if upkeep.is_plain(a, moved):
            return contents.pour(implementation, source, target)
        return growth.for_each(_poured, (source, target), implementation, mesh)

    for level in itertools.filterfalse(growth.is_empty, filters_of(smaller)._levels):
        index = next((i for i, other in enumerate(levels) if _fits(level, other)), None)
        if index is None:
            levels.append(level)
        else:
            levels[index] = upkeep.filled(levels[index], functools.partial(pour, level), mesh)
    merged = _with_levels(a, moved, tuple(levels))
    return upkeep.unshared(growth.with_room_for_debts(merged, 0), a, b, moved)


def _with_levels(a: Table, b: Table, levels: tuple[Level, ...]) -> Table:
    if (capacity := sum(level.capacity for level in levels)) > MAX_COUNT:
        raise ValueError(f"a merged filter's capacity is at most {MAX_COUNT}, got {capacity}")
    return growth.with_levels(a, levels, _debts_of_both(a, b))


def _beside(table: Table, other: Table) -> Table:
    """On the device of `other`, if that is tied to one."""
    words = filters_of(other)._levels[0].words
    is_tied = getattr(words, "committed", False) and upkeep.is_plain(other, table)
    return jax.device_put(table, words.sharding) if is_tied else table


def _poured(pair: tuple[Level, Level], implementation: Implementation) -> tuple[Level, jax.Array]:
    return contents.pour(implementation, *pair)


def _fits(source: Level, target: Level) -> bool:
    shapes = {(level.layout.num_buckets, level.tag_bits) for level in (source, target)}
    if len(shapes) > 1 or growth.most(source.num_overflowed):
        return False
    return growth.most(source.num_stored + target.num_stored) <= target.capacity


def _debts_of_both(a: Table, b: Table) -> Debts | None:
    first, second = filters_of(a)._debts, filters_of(b)._debts
    return _joined(first, second) if first and second else first or second


@jax.jit
def _joined(first: Debts, second: Debts) -> Debts:
    def owed(debts: Debts) -> jax.Array:
        return jnp.arange(debts.low.shape[-1]) < debts.count[..., None]

    def join(x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.concatenate([x, y], axis=-1)

    words = join(first.low, second.low), join(first.high, second.high)
    _, low, high = jax.lax.sort((~join(owed(first), owed(second)), *words))
    return Debts(first.count + second.count, low, high)

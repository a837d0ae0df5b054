"""Two filters as one, which has the levels of both."""

import functools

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
    if (capacity := filters_of(a).capacity + filters_of(b).capacity) > MAX_COUNT:
        raise ValueError(f"a merged filter's capacity is at most {MAX_COUNT}, got {capacity}")
    levels = filters_of(a)._levels + filters_of(b)._levels
    return growth.with_levels(a, levels, _debts_of_both(a, b))


def compacted(a: Table, b: Table, implementation: Implementation) -> Table:
    """Without the levels that are empty, or whose keys fit into another of their size."""
    if (num_keys := growth.most_held(a) + growth.most_held(b)) > MAX_KEYS_HELD:
        raise ValueError(f"a filter holds at most {MAX_KEYS_HELD} keys, and these have {num_keys}")
    offered = filters_of(a)._levels + filters_of(b)._levels
    used = [level for level in offered if not growth.is_empty(level)]
    levels: list[Level] = []
    for level in used or offered[:1]:
        fitting = (i for i, other in enumerate(levels) if _fits(level, other))
        if (index := next(fitting, None) if upkeep.is_plain(a, b) else None) is None:
            levels.append(level)
        else:
            pour = functools.partial(contents.pour, implementation, level)
            levels[index] = upkeep.filled(levels[index], pour)
    merged = growth.with_levels(a, tuple(levels), _debts_of_both(a, b))
    return upkeep.unshared(growth.with_room_for_debts(merged, 0), a, b)


def _fits(source: Level, target: Level) -> bool:
    shapes = {(level.layout.num_buckets, level.tag_bits) for level in (source, target)}
    has_room = int(source.num_stored) + int(target.num_stored) <= target.capacity
    return len(shapes) == 1 and has_room and not source.num_overflowed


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

"""Changes of a filter's shape, which the host decides: more levels, cells or room for debts.

In a batch, or on a mesh, all filters change alike. The result shares memory with the argument.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from jaxphy._core import meshes
from jaxphy._core.batching import map_batch_axes
from jaxphy.cuckoo.host import contents
from jaxphy.cuckoo.host.padding import padded_length
from jaxphy.cuckoo.level import Level, empty_level
from jaxphy.cuckoo.mesh.shards import ShardedFilter, Table, filters_of, with_filters
from jaxphy.cuckoo.sizing import MAX_KEYS_HELD, layout_for, next_level
from jaxphy.cuckoo.table import Debts, Filter, are_nested, finest_first
from pallas_kernels.shared.cuckoo.layout import Layout
from pallas_kernels.shared.cuckoo.stash import COPIES, MAX_CELLS
from pallas_kernels.shared.sizes import ceil_div, next_power_of_two

MAX_LEVELS = 256

# Shares of the stash's cells. Up to half, a key finds one in all but 2⁻³² of cases.
_SURE_SHARE, _RENEWED_AT, _SHARE_WHEN_RENEWED = 1 / 2, 1 / 3, 1 / 5
# At worst every key has a few more copies than its two buckets hold.
_CELLS_PER_BUCKET = 0.9
_KEYS_PER_DEBT, _FEWEST_DEBTS = 128, 256


def most(counts: Array) -> int:
    """The greatest of a batch's counts, which may be spread over processes."""
    return int(counts.max() if counts.ndim else counts)


def most_held(table: Filter | ShardedFilter) -> int:
    counts = [level.num_stored for level in filters_of(table)._levels]
    return most(sum(counts[1:], counts[0])) if counts[0].ndim else sum(map(int, counts))


def grown(table: Table, num_keys: int) -> Table:
    """With a capacity of at least `num_keys` in each filter."""
    filters = filters_of(table)
    if num_keys <= filters.capacity:
        return table
    if num_keys > MAX_KEYS_HELD:
        raise ValueError(
            f"a filter or shard holds at most {MAX_KEYS_HELD} keys, and this would be {num_keys}; "
            "spread them over several, as create(mesh=...) does"
        )
    model = filters._levels[finest_first(filters._levels)[0]]
    levels = [level for level in filters._levels if not is_empty(level)]
    while (capacity := sum(level.capacity for level in levels)) < num_keys:
        # Between 2/3 and 4/3 of the capacity, unless more is needed at once.
        least = max(num_keys - capacity, 2 * capacity // 3)
        size = next_level(model, least, is_only=not levels)
        levels.append(for_each(_new_level, model.num_stored, size, mesh_of(table)))
    return with_levels(table, tuple(levels), filters._debts)


def is_empty(level: Level) -> bool:
    return not (most(level.num_stored) or most(level.num_overflowed))


def with_levels(table: Table, levels: tuple[Level, ...], debts: Debts | None) -> Table:
    """Like `table` with other contents, and with room for debts if these levels need it."""
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"a filter has at most {MAX_LEVELS} levels, and this would have {len(levels)}; make "
            "the filters to be merged with the capacity of the whole, so that they share one"
        )
    if debts is None and not are_nested(levels):
        size = _usual_debts(sum(level.capacity for level in levels))
        debts = for_each(_no_debts, levels[0].num_stored, size, mesh_of(table))
    return with_filters(table, Filter(levels, debts))


def with_room_for_debts(table: Table, num_more: int) -> Table:
    if (debts := filters_of(table)._debts) is None:
        return table
    size = most(debts.count) + max(num_more, _usual_debts(filters_of(table).capacity) // 2)
    return table if size <= debts.low.shape[-1] else _with_debts_of(table, padded_length(size))


def without_idle_debts(table: Table) -> Table:
    """If there are no debts, keep only the usual room for them, or none if none can arise."""
    filters = filters_of(table)
    if filters._debts is None or most(filters._debts.count):
        return table
    if are_nested(filters._levels):
        return with_filters(table, filters.replace(_debts=None))
    size = _usual_debts(filters.capacity)
    return table if size >= filters._debts.low.shape[-1] else _with_debts_of(table, size)


def _with_debts_of(table: Table, size: int) -> Table:
    debts = for_each(_resized_debts, filters_of(table)._debts, size, mesh_of(table))
    return with_filters(table, filters_of(table).replace(_debts=debts))


def cannot_overflow(level: Level, num_keys: int) -> bool:
    """Whether the stash could take all of so many keys."""
    return most(level.num_claimed) + num_keys <= _SURE_SHARE * level.layout.num_cells


def with_fresh_stash(level: Level, mesh: Mesh | None = None) -> Level:
    """Rebuild a stash that is filling up, at the size that its present keys call for."""
    layout = level.layout
    if most(level.num_claimed) <= _RENEWED_AT * layout.num_cells:
        return level
    num_cells = layout_for(*layout[:3]).num_cells
    num_used = most(_cells_in_use(level.stash))
    while num_used > _SHARE_WHEN_RENEWED * num_cells:
        num_cells *= 2
    return _restashed(level, num_cells, mesh)


def with_ample_stash(level: Level, mesh: Mesh | None) -> Level:
    """Under `jit` it cannot be enlarged, so make it large enough for the level's free slots."""
    level = with_fresh_stash(level, mesh)
    room = level.capacity + most(-level.num_stored)
    needed = most(level.num_claimed) + int(_CELLS_PER_BUCKET * room / level.bucket_size)
    if (num_cells := level.layout.num_cells) >= needed:
        return level
    return _restashed(level, num_cells * ceil_div(needed, num_cells), mesh)


def with_larger_stash(level: Level, mesh: Mesh | None = None) -> Level:
    return _restashed(level, 4 * level.layout.num_cells, mesh)


def _restashed(level: Level, num_cells: int, mesh: Mesh | None) -> Level:
    if num_cells > MAX_CELLS:
        raise ValueError(
            f"so many repeated keys need a stash of more than {MAX_CELLS} cells; use "
            "insert_unique, or a larger bucket_size"
        )
    return for_each(contents.restashed, level, num_cells, mesh)


def each_level(table: Table, change: Callable[[int, Level, Mesh | None], Level]) -> Table:
    filters, mesh = filters_of(table), mesh_of(table)
    levels = tuple(change(index, level, mesh) for index, level in enumerate(filters._levels))
    return with_filters(table, filters.replace(_levels=levels))


def copy(tree: Any) -> Any:
    """Level by level, so that a filter that has grown compiles only for the new one."""
    return jax.tree.map(_copy, tree, is_leaf=lambda part: isinstance(part, Level | Debts))


_copy = jax.jit(lambda part: jax.tree.map(jnp.copy, part))


def mesh_of(table: Filter | ShardedFilter) -> Mesh | None:
    return table.mesh if isinstance(table, ShardedFilter) else None


@functools.partial(jax.jit, static_argnums=(0, 2, 3), keep_unused=True)
def for_each(function: Callable[[Any, Any], Any], parts: Any, size: Any, mesh: Mesh | None) -> Any:
    """Map over the filters, where they lie. The first leaf of `parts` is a count."""

    def over_batch(parts: Any) -> Any:
        batch = jax.tree.leaves(parts)[0].shape
        return map_batch_axes(lambda part: function(part, size), table=(parts, batch))

    if mesh is None:
        return over_batch(parts)
    by_device = meshes.split(mesh)
    return meshes.on_each_device(over_batch, mesh, (by_device,), by_device)(parts)


def _new_level(_: Array, size: tuple[int, Layout]) -> Level:
    return empty_level(*size)


def _usual_debts(capacity: int) -> int:
    return next_power_of_two(max(capacity // _KEYS_PER_DEBT, _FEWEST_DEBTS))


def _no_debts(_: Array, size: int) -> Debts:
    return Debts(jnp.int32(0), jnp.zeros(size, jnp.uint32), jnp.zeros(size, jnp.uint32))


def _resized_debts(debts: Debts, size: int) -> Debts:
    words = (x[:size] for x in (debts.low, debts.high))
    return Debts(debts.count, *(jnp.pad(x, (0, size - len(x))) for x in words))


@jax.jit
def _cells_in_use(stash: Array) -> Array:
    return jnp.count_nonzero(stash[..., COPIES], axis=-1)

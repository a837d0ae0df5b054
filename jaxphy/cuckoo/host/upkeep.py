"""Updates outside `jit`, where the host makes room first, so that no key ever overflows.

How many copies of repeated keys will need the stash is not known beforehand. So a batch that
might overfill it runs on a copy, and runs again with a larger stash if it did.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxphy._core import meshes
from jaxphy._core.dispatch import Implementation
from jaxphy.cuckoo import chain, single, staged
from jaxphy.cuckoo.host import contents, growth, padding, settling
from jaxphy.cuckoo.host.growth import copy, most, most_held
from jaxphy.cuckoo.level import Level
from jaxphy.cuckoo.mesh.shards import ShardedFilter, Table, filters_of, is_batch
from jaxphy.cuckoo.table import Debts, Filter, batch_shape, num_held
from pallas_kernels.shared.cuckoo.layout import KeyWords

# For each slot, the keys that find their home full: a fill from empty has 0.08 to 0.1.
_DISPLACED_UNTIL_REBUILT = 0.2


def is_plain(table: Filter | ShardedFilter, *others: Any) -> bool:
    """Whether it is one filter on one device, whose levels the host can take one at a time."""
    if not isinstance(table, Filter) or batch_shape(table):
        return False
    words = [level.words for level in table._levels]
    return jax.sharding.get_abstract_mesh().empty and not meshes.spans_devices((words, others))


def run(
    operation: staged.Operation,
    implementation: Implementation,
    table: Any,
    keys: KeyWords,
    num_keys: int | None,
    donate: bool,
) -> Any:
    """`keys` have a mask, which leaves `num_keys` if that is known. A plain filter's are a row."""
    plain = is_plain(table, keys)
    if operation is chain.count and plain and table._debts:
        copies = settling.count(implementation, table, table._debts, keys)
        return chain.plus_overflowed(table, keys, copies)
    if operation in chain.QUERIES:
        if plain:
            return operation(implementation, table, keys)
        return staged.run(operation, implementation, table, keys, donate=False)
    if operation is chain.delete:
        return _delete(implementation, table if donate else copy(table), keys, plain)
    if not plain:
        return _insert_into_all(operation, implementation, table, keys, donate)
    if operation is chain.insert_unique:
        keys, num_keys = keys._replace(mask=chain.find_new(implementation, table, keys)), None
    num_keys = int(_total(keys.mask)) if num_keys is None else num_keys
    table = _insert(implementation, table, keys, num_keys, donate)
    if operation is chain.insert_unique:
        return table, keys.mask
    return table, _all_inserted(np.int32(num_keys))


def reserve(table: Table, num_keys: int, implementation: Implementation) -> Table:
    """With room for `num_keys` more in each filter. It shares memory with `table`."""
    table = growth.grown(table, most_held(table) + num_keys)
    if is_plain(table):
        table = growth.each_level(table, lambda _, level, __: _tidied(implementation, level))
    table = growth.each_level(table, lambda _, level, mesh: growth.with_ample_stash(level, mesh))
    return growth.with_room_for_debts(table, num_keys)


def filled(
    level: Level, fill: Callable[[Level], tuple[Level, Array]], mesh: Mesh | None = None
) -> Level:
    """The result of `fill`, which uses up a level and counts the keys that overflow, with none."""
    while True:
        result, num_overflowed = fill(copy(level))
        if not most(num_overflowed):
            return result
        level = growth.with_larger_stash(level, mesh)


def _insert(
    implementation: Implementation, table: Filter, keys: KeyWords, num_keys: int, donate: bool
) -> Filter:
    def insert_into(level: Level, keys: KeyWords, count: int) -> tuple[Level, int]:
        def fill(level: Level) -> tuple[Level, Array]:
            return single.insert(implementation, level, keys)

        level = growth.with_fresh_stash(level)
        # Unless one of these calls for a look at the result, the host does not wait for it.
        is_safe = donate and growth.cannot_overflow(level, count)
        may_be_untidy = _is_untidy(level, count)
        level = fill(level)[0] if is_safe else filled(level, fill)
        return _tidied(implementation, level) if may_be_untidy else level, 0

    roomy = growth.grown(table, most_held(table) + num_keys)
    result = chain.share_out(roomy, keys, num_keys, insert_into)[0]
    return result if donate else unshared(result, table)


def _insert_into_all(
    operation: staged.Operation,
    implementation: Implementation,
    table: Table,
    keys: KeyWords,
    donate: bool,
) -> tuple[Table, Any]:
    """Which of a batch's or a mesh's filters take how many keys shows only in the result."""
    most_keys = most(_total(keys.mask) if is_batch(table) else _total(keys.mask).sum())
    table = growth.each_level(table, lambda _, level, mesh: growth.with_fresh_stash(level, mesh))
    filters = filters_of(table)
    if most_held(table) + most_keys <= filters.capacity and all(
        growth.cannot_overflow(level, most_keys) for level in filters._levels
    ):
        return staged.run(operation, implementation, table, keys, donate)
    while True:
        updated, result = staged.run(operation, implementation, table, keys, donate=False)
        before, after = filters_of(table), filters_of(updated)
        pairs = zip(before._levels, after._levels, strict=True)
        overflowed = [_gain(old.num_overflowed, new.num_overflowed) for old, new in pairs]
        if (needed := most(sum(overflowed, num_held(after)))) > before.capacity:
            table = growth.grown(table, needed)
        elif any(counts := [most(count) for count in overflowed]):
            table = growth.each_level(table, functools.partial(_enlarged_if, counts))
        else:
            return updated, result


def _gain(before: Array, after: Array) -> Array:
    return after - jnp.broadcast_to(before, after.shape)  # The keys may have added batch axes.


def _enlarged_if(counts: list[int], index: int, level: Level, mesh: Mesh | None) -> Level:
    return growth.with_larger_stash(level, mesh) if counts[index] else level


def _delete(
    implementation: Implementation, table: Any, keys: KeyWords, plain: bool
) -> tuple[Any, Array]:
    debts = filters_of(table)._debts
    if plain and debts:
        table, removed = settling.delete(implementation, table, debts, keys)
    elif plain:
        table, removed = chain.delete(implementation, table, keys)
    else:
        num_keys = math.prod(keys.low.shape[-1:] if is_batch(table) else keys.low.shape)
        table = growth.with_room_for_debts(table, num_keys)
        table, removed = staged.run(chain.delete, implementation, table, keys, donate=True)
    # A few debts can hold each other in doubt for as long as any key is left.
    if debts and not (most(table.num_stored) or most(table.num_overflowed)):
        table = staged.clear(table, donate=True)
    return growth.without_idle_debts(table), removed


def _tidied(implementation: Implementation, level: Level) -> Level:
    """Bring tags home and drop stale hints, once so many are set that misses slow down."""
    if not _is_untidy(level, 0):
        return level
    blank = staged.clear(Filter((level,), None), donate=False)._levels[0]
    kept = {"overflow": level.overflow, "num_overflowed": level.num_overflowed}
    blank = blank.replace(**kept, has_spilled=level.num_overflowed > 0)
    rebuilt = filled(blank, functools.partial(contents.pour, implementation, level))
    # Repeated keys are displaced in any layout, and must not call for one rebuilding after another.
    usual = int(_DISPLACED_UNTIL_REBUILT / 2 * level.num_slots)
    return rebuilt.replace(num_displaced=rebuilt.num_displaced.clip(max=usual))


def _is_untidy(level: Level, num_more: int) -> bool:
    limit = _DISPLACED_UNTIL_REBUILT * level.num_slots
    return _follows_hints(level) and int(level.num_displaced) + num_more > limit


def _follows_hints(level: Level) -> bool:
    """Only the kernels' lookups do."""
    on_gpu = isinstance(level.words, Array) and padding.platform_of(level.words) == "gpu"
    return on_gpu and level.tag_bits < 32


def unshared(result: Table, *arguments: Any) -> Table:
    """Copy what `result` has in common with `arguments`, which a later donation would destroy."""
    theirs = set(map(id, jax.tree.leaves(arguments)))

    def own(part: Any) -> Any:
        return copy(part) if theirs & set(map(id, jax.tree.leaves(part))) else part

    return jax.tree.map(own, result, is_leaf=lambda part: isinstance(part, Level | Debts))


def give_up(table: Table, result: Table) -> None:
    """Free what is left of a donated filter."""
    kept = set(map(id, jax.tree.leaves(result)))
    for leaf in jax.tree.leaves(table):
        if isinstance(leaf, Array) and id(leaf) not in kept and not leaf.is_deleted():
            leaf.delete()


@jax.jit
def _all_inserted(num_keys: Array) -> chain.InsertInfo:
    return chain.InsertInfo(num_keys, jnp.zeros_like(num_keys))


@jax.jit
def _total(mask: Array) -> Array:
    return mask.sum(axis=-1 if mask.ndim else None, dtype=np.int32)

"""Each operation on one filter and one row of keys, level by level.

A copy of a key is in exactly one level. A lookup reads them all.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxphy._core import checks
from jaxphy._core.dispatch import Implementation
from jaxphy._core.struct import Struct
from jaxphy.cuckoo import debts, single
from jaxphy.cuckoo.level import Level
from jaxphy.cuckoo.table import Filter, finest_first
from pallas_kernels.shared.cuckoo.layout import KeyWords

InsertInto = Callable[[Level, KeyWords, Any], tuple[Level, Any]]


class InsertInfo(Struct):
    """What became of one call's keys. The two counts add up to the keys that were not masked.

    Attributes:
        num_inserted: How many more keys are stored.
        num_overflowed: How many keys, new or displaced, were left with no room, which happens only
            under `jit`. They are still found, but cannot be deleted, and they raise the
            false-positive rate.
    """

    num_inserted: jax.Array
    num_overflowed: jax.Array


def contains(implementation: Implementation, table: Filter, keys: KeyWords) -> Array:
    first, *others = (table._levels[i] for i in finest_first(table._levels))
    found = single.contains(implementation, first, keys)
    for level in others:
        found |= single.contains(implementation, level, _except(keys, found))
    return found


def count(implementation: Implementation, table: Filter, keys: KeyWords) -> Array:
    if table._debts is None:
        copies = sum(single.count(implementation, level, keys) for level in table._levels)
    else:
        copies = debts.count(implementation, table._levels, table._debts, keys)
    return plus_overflowed(table, keys, jnp.asarray(copies))


def plus_overflowed(table: Filter, keys: KeyWords, copies: Array) -> Array:
    for level in filter(single.may_have_overflowed, table._levels):
        copies += single.has_overflowed(level, keys).astype(jnp.int32)
    return copies


def insert(
    implementation: Implementation, table: Filter, keys: KeyWords
) -> tuple[Filter, InsertInfo]:
    def insert_into(level: Level, keys: KeyWords, _: Any) -> tuple[Level, Array]:
        return single.insert(implementation, level, keys)

    num_keys = keys.num_wanted()
    table, num_overflowed = share_out(table, keys, num_keys, insert_into)
    return table, InsertInfo(num_keys - num_overflowed, num_overflowed)


def share_out(
    table: Filter, keys: KeyWords, num_keys: Any, insert_into: InsertInto
) -> tuple[Filter, Any]:
    """Fill the finest level, then the others. What fits in none goes to the finest as well."""
    levels, (finest, *others) = list(table._levels), finest_first(table._levels)
    xp = jnp if checks.is_transformed(table, num_keys) else np

    def room(index: int) -> Any:
        return xp.maximum(levels[index].capacity - xp.asarray(levels[index].num_stored), 0)

    num_overflowed = 0
    for index in others:
        share = xp.clip(num_keys - room(finest), 0, room(index))
        if xp is jnp or share:
            taken, keys = _first(keys, share)
            levels[index], more = insert_into(levels[index], taken, share)
            num_keys, num_overflowed = num_keys - share, num_overflowed + more
    if xp is jnp or num_keys:
        levels[finest], more = insert_into(levels[finest], keys, num_keys)
        num_overflowed += more
    return table.replace(_levels=tuple(levels)), num_overflowed


def find_new(implementation: Implementation, table: Filter, keys: KeyWords) -> Array:
    """The first copies of the keys that are not found."""
    return single.first_copies(implementation, _except(keys, contains(implementation, table, keys)))


def insert_unique(
    implementation: Implementation, table: Filter, keys: KeyWords
) -> tuple[Filter, Array]:
    is_new = find_new(implementation, table, keys)
    return insert(implementation, table, keys._replace(mask=is_new))[0], is_new


def delete(implementation: Implementation, table: Filter, keys: KeyWords) -> tuple[Filter, Array]:
    """Remove the most specific match.

    If that copy is another key's, then the key's own is in a coarser level. There the two look
    alike, so it stands in for the other key from now on.
    """
    if table._debts is not None:
        return debts.delete(implementation, table._levels, table._debts, keys)
    levels, (finer, *others) = list(table._levels), finest_first(table._levels)
    levels[finer], removed = single.delete(implementation, levels[finer], keys)
    for index in others:
        keys = _except(keys, removed)
        if single.may_have_overflowed(levels[finer]):  # Then the key may have no copy further on.
            keys = _except(keys, single.has_overflowed(levels[finer], keys))
        levels[index], more = single.delete(implementation, levels[index], keys)
        removed, finer = removed | more, index
    return table.replace(_levels=tuple(levels)), removed


QUERIES = contains, count  # They return no filter.


def _except(keys: KeyWords, done: Array) -> KeyWords:
    return keys._replace(mask=~done if keys.mask is None else keys.mask & ~done)


def _first(keys: KeyWords, count: Any) -> tuple[KeyWords, KeyWords]:
    """The first `count` of the keys, and the rest."""
    first, rest = _split(keys.wanted(), count)
    return keys._replace(mask=first), keys._replace(mask=rest)


@jax.jit
def _split(mask: Array, count: Array) -> tuple[Array, Array]:
    early = jnp.cumsum(mask, dtype=jnp.int32) <= count
    return mask & early, mask & ~early

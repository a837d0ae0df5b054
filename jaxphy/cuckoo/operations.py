"""The public calls: their checks, and whether the host may resize the filter."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Int32

from jaxphy._core import checks, meshes
from jaxphy._core.dispatch import Implementation, check_implementation
from jaxphy.cuckoo import chain, staged
from jaxphy.cuckoo.chain import InsertInfo
from jaxphy.cuckoo.host import alarms, merging, padding, upkeep
from jaxphy.cuckoo.inputs.keys import Keys, check_keys
from jaxphy.cuckoo.mesh.exchange import with_margin
from jaxphy.cuckoo.mesh.shards import ShardedFilter, Table, check_table, filters_of, is_batch
from jaxphy.cuckoo.table import Filter
from pallas_kernels.shared.cuckoo.layout import KeyWords

MAX_KEYS = 2**29  # Twice as many must have an int32 index.


def contains(
    table: Table, keys: Keys, *, implementation: Implementation = "auto"
) -> Bool[Array, "..."]:
    """Whether each key may be in the filter. False is certain; True is wrong at a known rate."""
    return _call(chain.contains, table, keys, None, implementation, donate=False)


def count(
    table: Table, keys: Keys, *, implementation: Implementation = "auto"
) -> Int32[Array, "..."]:
    """How many copies of each key the filter holds.

    A false positive adds the copies of the key that it is mistaken for. All of a key's copies that
    overflowed count as one.

    >>> from jaxphy.cuckoo import as_keys, create
    >>> table, _ = insert(create(100), as_keys([7] * 50 + [8]))
    >>> count(table, as_keys([7, 8, 9])).tolist()
    [50, 1, 0]
    """
    return _call(chain.count, table, keys, None, implementation, donate=False)


def insert(
    table: Table,
    keys: Keys,
    mask: Any = None,
    *,
    donate: bool = False,
    implementation: Implementation = "auto",
) -> tuple[Table, InsertInfo]:
    """Add one copy of each key. Every one is found afterwards.

    Outside `jit` the filter grows as it needs to. Under `jit` it cannot: `reserve` room
    beforehand, and read `table.is_overfull` afterwards.

    Args:
        table: A filter, which takes keys of any shape. In a batch of filters each takes a row.
        keys: From `as_keys` or `Keys`.
        mask: Booleans that broadcast to the keys' shape. False marks padding, which is skipped.
        donate: Update `table` in place, after which only the returned filter can be used.
            Inside `jit` or `scan`, XLA decides that itself.
        implementation: "auto", "xla" or "pallas".
    """
    return _call(chain.insert, table, keys, mask, implementation, donate)


def insert_unique(
    table: Table,
    keys: Keys,
    mask: Any = None,
    *,
    donate: bool = False,
    implementation: Implementation = "auto",
) -> tuple[Table, Bool[Array, "..."]]:
    """Add the keys that are not found, and say which those were. Arguments are as for `insert`.

    Of a key's copies in one call, only the first is new. A false positive makes a new key look
    old; an old one never looks new. Delete only keys that were reported as new, once each.
    """
    return _call(chain.insert_unique, table, keys, mask, implementation, donate)


def delete(
    table: Table,
    keys: Keys,
    mask: Any = None,
    *,
    donate: bool = False,
    implementation: Implementation = "auto",
) -> tuple[Table, Bool[Array, "..."]]:
    """Remove one copy of each key, and say for which there was one. Arguments are as for `insert`.

    Delete only what was inserted: any other key that is a false positive removes a member.
    """
    return _call(chain.delete, table, keys, mask, implementation, donate)


def clear(table: Table, *, donate: bool = False) -> Table:
    """Return an empty filter of the same size, with its overflow forgotten."""
    check_table(table)
    return staged.clear(table, checks.flag("donate", donate))


def reserve(
    table: Table, num_keys: int, *, donate: bool = False, implementation: Implementation = "auto"
) -> Table:
    """Return the filter with room for `num_keys` more. Call it ahead of `jit` or `scan`.

    It also enlarges the stash, so that the keys may repeat in any way. In a batch, each filter
    gets that room. The other arguments are as for `insert`.

    >>> from jaxphy.cuckoo import create
    >>> reserve(create(100), 5000).capacity >= 5000
    True
    """
    check_table(table)
    check_implementation(implementation)
    num_keys = checks.static_int("num_keys", checks.whole(num_keys), 0, 2**62)
    donate = checks.flag("donate", donate)
    if _is_staged(table):
        raise ValueError("reserve changes a filter's shape, so call it outside jit, vmap and scan")
    _alarm(table)
    if isinstance(table, ShardedFilter):
        num_keys = with_margin(num_keys, table.num_shards)
    roomy = upkeep.reserve(table, num_keys, implementation)
    return roomy if donate else upkeep.unshared(roomy, table)


def merge(a: Table, b: Table, *, implementation: Implementation = "auto") -> Table:
    """Return a filter with every copy of every key of both, all of which can still be deleted.

    The two may differ in size, `tag_bits` and `bucket_size`. The false-positive rate is about the
    sum of theirs. Batches must have one shape, and sharded filters one mesh.

    >>> from jaxphy.cuckoo import as_keys, create
    >>> a, b = insert(create(100), as_keys([1, 2]))[0], insert(create(500), as_keys([2, 3]))[0]
    >>> count(merge(a, b), as_keys([1, 2, 3, 4])).tolist()
    [1, 2, 1, 0]
    """
    check_table(a, "a")
    check_table(b, "b")
    check_implementation(implementation)
    merging.check_mergeable(a, b)
    if _is_staged(a, b):
        return merging.side_by_side(a, b)
    merged = merging.compacted(a, b, implementation)
    _alarm(merged)
    alarms.check_merged(merged)
    return merged


def _call(
    operation: staged.Operation,
    table: Table,
    keys: Keys,
    mask: Any,
    implementation: Implementation,
    donate: bool,
) -> Any:
    check_table(table)
    check_implementation(implementation)
    check_keys(keys)
    donate = checks.flag("donate", donate)
    words = KeyWords(keys.low, keys.high, None if mask is None else _checked_mask(mask, keys))
    rank = max(len(keys.shape) - 1, 0) if is_batch(table) else 0
    if (num_keys := math.prod(keys.shape[rank:])) > MAX_KEYS:
        raise ValueError(f"a call takes at most {MAX_KEYS} keys, got {num_keys}; split them")
    if _is_staged(table, words):
        return staged.run(operation, implementation, table, words, donate)

    alarms.check_overflow(table, operation)
    # Keys that the caller has spread over devices stay as they lie.
    is_padded = not meshes.spans_devices(words)
    ready = padding.pad(words, rank) if is_padded else _with_whole_mask(words)
    result = upkeep.run(
        operation, implementation, table, ready, num_keys if mask is None else None, donate
    )
    updated, answers = (None, result) if operation in chain.QUERIES else result
    if is_padded and isinstance(answers, Array):
        answers = padding.cut(answers, words, rank)
    if updated is None:
        return answers
    if donate:
        upkeep.give_up(table, updated)
    return updated, answers


def _alarm(table: Filter | ShardedFilter) -> None:
    alarms.check_overflow(table, None)


def _is_staged(table: Filter | ShardedFilter, *others: Any) -> bool:
    """Whether the call is traced. Inside `jit` it is, even if it is given only constants."""
    if checks.is_transformed(table, others):
        return True
    return checks.is_transformed(_unchanged(filters_of(table)._levels[0].has_spilled))


_unchanged = jax.jit(lambda flag: flag)


def _checked_mask(mask: Any, keys: Keys) -> Any:
    mask = checks.array("mask", mask, "b")
    if not checks.broadcasts_to(mask.shape, keys.shape):
        raise ValueError(f"mask must broadcast to the keys' shape {keys.shape}, got {mask.shape}")
    return mask


def _with_whole_mask(keys: KeyWords) -> KeyWords:
    mask = np.True_ if keys.mask is None else keys.mask
    return keys._replace(mask=mask.__array_namespace__().broadcast_to(mask, keys.low.shape))

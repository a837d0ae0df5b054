"""The public calls: checks, batch axes, donation and the choice of implementation."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool

from jaxphy._core import checks, meshes
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.dispatch import Implementation, check_implementation, dispatch
from jaxphy.cuckoo import on_mesh, single, with_xla
from jaxphy.cuckoo.keys import Keys, check_keys
from jaxphy.cuckoo.shards import ShardedFilter, check_table
from jaxphy.cuckoo.single import InsertInfo
from jaxphy.cuckoo.table import Filter
from pallas_kernels.shared.cuckoo.layout import KeyWords

Table = TypeVar("Table", Filter, ShardedFilter)

MAX_KEYS = 2**29  # Twice as many must have an int32 index.


def contains(
    table: Table, keys: Keys, *, implementation: Implementation = "auto"
) -> Bool[Array, "..."]:
    """Whether each key may be in the filter. False is certain; True is wrong at a known rate."""
    return _call(single.contains, table, keys, None, implementation, donate=False)


def insert(
    table: Table,
    keys: Keys,
    mask: Any = None,
    *,
    donate: bool = False,
    implementation: Implementation = "auto",
) -> tuple[Table, InsertInfo]:
    """Add one copy of each key. Every one is found afterwards, however full the filter is.

    Args:
        table: A filter, which takes keys of any shape. In a batch of filters each takes a row.
        keys: From `as_keys` or `Keys`.
        mask: Booleans that broadcast to the keys' shape. False marks padding, which is skipped.
        donate: Update `table` in place, after which only the returned filter can be used.
            Inside `jit` or `scan`, XLA decides that itself.
        implementation: "auto", "xla" or "pallas".
    """
    return _call(single.insert, table, keys, mask, implementation, donate)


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
    return _call(single.insert_unique, table, keys, mask, implementation, donate)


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
    return _call(single.delete, table, keys, mask, implementation, donate)


def clear(table: Table, *, donate: bool = False) -> Table:
    """Return an empty filter of the same size, with its overflow forgotten."""
    check_table(table)
    return _jitted(_zeros, checks.flag("donate", donate))(table)


def _call(
    operation: Callable[..., Any],
    table: Table,
    keys: Keys,
    mask: Any,
    implementation: Implementation,
    donate: bool,
) -> Any:
    check_table(table)
    check_implementation(implementation)
    check_keys(keys)
    if mask is not None:
        mask = _checked_mask(mask, keys)
    run = _jitted(_over_batch, checks.flag("donate", donate), "operation", "implementation")
    return run(table, keys, mask, operation=operation, implementation=implementation)


def _checked_mask(mask: Any, keys: Keys) -> Any:
    mask = checks.array("mask", mask, "b")
    if not checks.broadcasts_to(mask.shape, keys.shape):
        raise ValueError(f"mask must broadcast to the keys' shape {keys.shape}, got {mask.shape}")
    return mask


@functools.cache
def _jitted(function: Callable[..., Any], donate: bool, *static: str) -> Callable[..., Any]:
    donated = (0,) if donate else ()
    return jax.jit(function, static_argnames=static, donate_argnums=donated, keep_unused=True)


def _zeros(table: Table) -> Table:
    empty = jax.tree.map(jnp.zeros_like, table)
    if isinstance(table, ShardedFilter):
        return meshes.lay_out(empty, table.mesh, meshes.split(table.mesh))
    return empty


def _over_batch(
    table: Table,
    keys: Keys,
    mask: Array | None,
    *,
    operation: Callable[..., Any],
    implementation: Implementation,
) -> Any:
    words = KeyWords(
        keys.low, keys.high, None if mask is None else jnp.broadcast_to(mask, keys.shape)
    )
    on_one_filter = functools.partial(_on_one_filter, operation, implementation)
    if isinstance(table, ShardedFilter):
        _check_count(words.low.size)
        return on_mesh.run(operation, on_one_filter, table, words)
    batch = table.num_stored.shape
    return map_batch_axes(
        on_one_filter,
        table=(table, batch),
        keys=(words, keys.shape[:-1] if batch else ()),
    )


def _check_count(num_keys: int) -> None:
    if num_keys > MAX_KEYS:
        raise ValueError(f"a call takes at most {MAX_KEYS} keys, got {num_keys}; split them")


def _on_one_filter(
    operation: Callable[..., Any], implementation: Implementation, table: Filter, keys: KeyWords
) -> Any:
    shape = keys.low.shape
    num_keys = math.prod(shape)
    _check_count(num_keys)
    row = jax.tree.map(jnp.ravel, keys)
    if num_keys == 0:  # One key of padding spares everything else the empty case.
        row = KeyWords(jnp.zeros(1, jnp.uint32), jnp.zeros(1, jnp.uint32), jnp.zeros(1, jnp.bool_))

    def with_kernels(table: Filter, row: KeyWords) -> Any:
        from pallas_kernels.cuckoo_filter import calls

        return operation(calls, table, row)

    results = dispatch(
        implementation, table, row, xla=functools.partial(operation, with_xla), kernel=with_kernels
    )
    return jax.tree.map(
        lambda result: result[:num_keys].reshape(shape) if isinstance(result, Array) else result,
        results,
        is_leaf=lambda result: isinstance(result, Filter | InsertInfo),
    )

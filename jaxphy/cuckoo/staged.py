"""An operation as one compiled program, for any batch of filters or mesh. No shape changes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxphy._core import meshes
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.dispatch import Implementation
from jaxphy.cuckoo.chain import InsertInfo
from jaxphy.cuckoo.mesh import on_mesh
from jaxphy.cuckoo.mesh.shards import ShardedFilter, Table
from jaxphy.cuckoo.table import Filter, batch_shape
from pallas_kernels.shared.cuckoo.layout import KeyWords

Operation = Callable[[Implementation, Filter, KeyWords], Any]


def run(
    operation: Operation, implementation: Implementation, table: Table, keys: KeyWords, donate: bool
) -> Any:
    return _jitted(_over_batch, donate, (2, 3))(table, keys, operation, implementation)


def clear(table: Table, donate: bool) -> Table:
    return _jitted(_zeros, donate, ())(table)


@functools.cache
def _jitted(
    function: Callable[..., Any], donate: bool, static: tuple[int, ...]
) -> Callable[..., Any]:
    donated = (0,) if donate else ()
    return jax.jit(function, static_argnums=static, donate_argnums=donated, keep_unused=True)


def _zeros(table: Table) -> Table:
    empty = jax.tree.map(jnp.zeros_like, table)
    if isinstance(table, ShardedFilter):
        return meshes.lay_out(empty, table.mesh, meshes.split(table.mesh))
    return empty


def _over_batch(
    table: Table, keys: KeyWords, operation: Operation, implementation: Implementation
) -> Any:
    if keys.mask is not None:
        keys = keys._replace(mask=jnp.broadcast_to(keys.mask, keys.low.shape))
    on_one_filter = functools.partial(_on_one_filter, operation, implementation)
    if isinstance(table, ShardedFilter):
        return on_mesh.run(operation, on_one_filter, table, keys)
    batch = batch_shape(table)
    key_batch = keys.low.shape[:-1] if batch else ()
    return map_batch_axes(on_one_filter, table=(table, batch), keys=(keys, key_batch))


def _on_one_filter(
    operation: Operation, implementation: Implementation, table: Filter, keys: KeyWords
) -> Any:
    shape = keys.low.shape
    num_keys = math.prod(shape)
    row = jax.tree.map(jnp.ravel, keys)
    if num_keys == 0:  # One key of padding spares everything else the empty case.
        row = KeyWords(jnp.zeros(1, jnp.uint32), jnp.zeros(1, jnp.uint32), jnp.zeros(1, jnp.bool_))
    return jax.tree.map(
        lambda result: result[:num_keys].reshape(shape) if isinstance(result, Array) else result,
        operation(implementation, table, row),
        is_leaf=lambda result: isinstance(result, Filter | InsertInfo),
    )

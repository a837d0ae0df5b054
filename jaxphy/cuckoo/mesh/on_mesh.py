"""Each operation on a `ShardedFilter`, in terms of the same operation on one filter."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec as P

from jaxphy._core import meshes
from jaxphy.cuckoo import chain
from jaxphy.cuckoo.chain import InsertInfo
from jaxphy.cuckoo.mesh.exchange import exchange
from jaxphy.cuckoo.mesh.shards import ShardedFilter, shard_of
from jaxphy.cuckoo.table import Filter, batch_shape
from pallas_kernels.shared.cuckoo.layout import KeyWords

OnOneFilter = Callable[[Filter, KeyWords], Any]


def run(
    operation: Callable[..., Any], on_one_filter: OnOneFilter, table: ShardedFilter, keys: KeyWords
) -> Any:
    """Return what `operation` does for one filter. Every device gets all the answers."""
    mesh, shape = table.mesh, keys.low.shape
    on_device = functools.partial(_on_device, operation, on_one_filter, mesh)
    by_device = meshes.split(mesh)
    shards, answers, info = meshes.on_each_device(
        on_device, mesh, (by_device, by_device), (by_device, P(), P())
    )(table.shards, _in_equal_parts(keys, mesh))
    answers = answers.ravel()[: math.prod(shape)].reshape(shape)
    if operation in chain.QUERIES:
        return answers
    return table.replace(shards=shards), info if operation is chain.insert else answers


def _in_equal_parts(keys: KeyWords, mesh: meshes.AnyMesh) -> KeyWords:
    """Keys that the devices can share by their first axis stay where they are."""
    size = keys.low.size
    if size and keys.low.ndim and len(keys.low) % mesh.size == 0:
        return keys
    padding = -size % mesh.size if size else mesh.size
    whole = meshes.lay_out(_with_mask(keys), mesh, P())
    return jax.tree.map(lambda words: jnp.pad(words.ravel(), (0, padding)), whole)


def _with_mask(keys: KeyWords) -> KeyWords:
    return keys._replace(mask=keys.wanted())


def _on_device(
    operation: Callable[..., Any],
    on_one_filter: OnOneFilter,
    mesh: meshes.AnyMesh,
    shards: Filter,
    keys: KeyWords,
) -> tuple[Filter, Array, InsertInfo]:
    keys = _with_mask(jax.tree.map(jnp.ravel, keys))
    # A device has several shards only if the filter was made for more devices.
    num_own = batch_shape(shards)[0]
    num_shards = num_own * mesh.size

    def serve(shards: Filter, received: KeyWords) -> tuple[Filter, Array]:
        which = shard_of(received.low, received.high, num_shards) % num_own
        masks = received.mask[None] & (which[None] == jnp.arange(num_own, dtype=jnp.int32)[:, None])
        result = jax.vmap(lambda shard, mask: on_one_filter(shard, received._replace(mask=mask)))(
            shards, masks
        )
        shards, answers = (shards, result) if operation in chain.QUERIES else result
        answers = masks if operation is chain.insert else answers
        return shards, jnp.where(masks, answers, jnp.zeros((), answers.dtype)).max(0)

    target = shard_of(keys.low, keys.high, num_shards) // num_own
    in_order = operation is chain.insert_unique  # Only there does the first copy of a key differ.
    answer_type = jnp.int32 if operation is chain.count else jnp.bool_
    updated, answers = exchange(serve, shards, keys, target, mesh, in_order, answer_type)

    gained = (updated.num_stored - shards.num_stored).sum(dtype=jnp.int32)
    num_inserted, num_wanted = lax.psum((gained, keys.num_wanted()), mesh.axis_names)
    info = InsertInfo(num_inserted, num_wanted - num_inserted)
    return updated, meshes.gather(answers, mesh), info

"""Saved filters: one record, or a header and a record for each shard."""

import functools
import hashlib
import os
import struct
from pathlib import Path
from typing import BinaryIO

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from jaxphy._core import checks, meshes
from jaxphy._files.atomic import atomic_write
from jaxphy._files.paths import as_path
from jaxphy.cuckoo import records
from jaxphy.cuckoo.shards import ShardedFilter, check_table
from jaxphy.cuckoo.table import Filter, layout_of

_SHARDED_MAGIC = b"jaxphy-shards\r\n\x1a"
_SHARDED_HEADER = struct.Struct("<16sIIQ")  # magic, version, shards, capacity


def save(path: str | os.PathLike[str], table: Filter | ShardedFilter) -> None:
    """Write one filter. A file at `path` is replaced only once the new one is whole.

    With several processes all must call it, and each writes the whole filter.
    """
    path = as_path(path)
    check_table(table)
    if checks.is_transformed(table):
        raise ValueError("table is needed on the host and cannot be traced; save it outside jit")
    if isinstance(table, Filter) and (batch := table.num_stored.shape):
        raise ValueError(
            f"table is a batch of shape {batch}, and a file holds one filter; save each "
            "jax.tree.map(lambda x: x[i], table)"
        )
    with atomic_write(path) as file:
        if isinstance(table, Filter):
            records.write_record(file, table)
        else:
            _write_shards(file, table)


def load(path: str | os.PathLike[str], *, mesh: Mesh | None = None) -> Filter | ShardedFilter:
    """Read a filter that `save` wrote, of up to 8.1 GiB a shard. A damaged file is refused.

    A `ShardedFilter` goes on `mesh`, whose size must divide its shards. None is the mesh of
    `jax.set_mesh`, or else one device.
    """
    path = as_path(path)
    meshes.check_mesh(mesh)
    with path.open("rb") as file:
        start = file.peek()[: len(records.MAGIC)]
        if start == _SHARDED_MAGIC:
            return _read_shards(path, file, mesh or _default_mesh())
        if start != records.MAGIC:
            found = f"it starts with {start!r}" if start else "it is empty"
            raise ValueError(f"{path} is not a saved cuckoo filter: {found}")
        table = jax.device_put(records.read_record(path, file)[0])
    if mesh is not None:
        raise ValueError(
            f"{path} holds one filter, which cannot be split; load it without a mesh, or insert "
            "the keys again into create(capacity, mesh=mesh)"
        )
    records.check_counts(path, table)
    return table


def _default_mesh() -> Mesh:
    mesh = jax.sharding.get_mesh()
    return Mesh(jax.local_devices()[:1], "device") if mesh.empty else mesh


def _write_shards(file: BinaryIO, table: ShardedFilter) -> None:
    sizes = table.num_shards, table.capacity
    header = _SHARDED_HEADER.pack(_SHARDED_MAGIC, records.FORMAT_VERSION, *sizes)
    file.write(header)
    digest = hashlib.sha256(header)
    for index in range(table.num_shards):
        digest.update(records.write_record(file, _one_shard(table, index)))
    file.write(digest.digest())


@jax.jit
def _one_shard(table: ShardedFilter, index: Array) -> Filter:
    """It reaches every process, and no device has to hold all the shards."""
    mesh = table.mesh

    def from_its_device(index: Array, own: Array) -> Array:
        device, position = jnp.divmod(index, len(own))
        part = jnp.where(
            device == lax.axis_index(mesh.axis_names), own[position].astype(jnp.uint32), 0
        )
        return lax.psum(part, mesh.axis_names).astype(own.dtype)

    def on_device(shards: Filter, index: Array) -> Filter:
        return jax.tree.map(functools.partial(from_its_device, index), shards)

    run = meshes.on_each_device(on_device, mesh, (meshes.split(mesh), P()), P())
    return run(table.shards, index)


def _read_shards(path: Path, file: BinaryIO, mesh: Mesh) -> ShardedFilter:
    header = file.read(_SHARDED_HEADER.size)
    if len(header) < _SHARDED_HEADER.size:
        raise ValueError(f"{path} is damaged: it ends within its header")
    _, version, num_shards, capacity = _SHARDED_HEADER.unpack(header)
    records.check_version(path, version)
    digest, each = hashlib.sha256(header), []
    for _ in range(num_shards):
        shard, checksum = records.read_record(
            path, file, num_shards, len(header) + records.CHECKSUM_BYTES
        )
        digest.update(checksum)
        each.append(shard)
    records.check_checksum(path, file, digest.digest())
    if len({(layout_of(shard), shard.capacity) for shard in each}) != 1:
        raise ValueError(f"{path} is damaged: its shards do not belong together")
    if num_shards % mesh.size:
        raise ValueError(
            f"{path} has {num_shards} shards, which {mesh.size} devices cannot share; pass a mesh "
            f"whose size divides {num_shards}"
        )
    shards = meshes.place(jax.tree.map(lambda *x: np.stack(x), *each), mesh, meshes.split(mesh))
    records.check_counts(path, shards)
    return ShardedFilter(shards, mesh, capacity)

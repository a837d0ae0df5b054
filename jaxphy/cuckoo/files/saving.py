"""Saved filters: one record, or a header and a record for each shard."""

import contextlib
import functools
import hashlib
import io
import os
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from jaxphy._core import checks, meshes
from jaxphy._files.atomic import atomic_write
from jaxphy._files.paths import as_path
from jaxphy.cuckoo.files import records
from jaxphy.cuckoo.inputs.columns import TextHash
from jaxphy.cuckoo.mesh.shards import ShardedFilter, check_table
from jaxphy.cuckoo.table import Filter, batch_shape

File = str | os.PathLike[str] | BinaryIO

_SHARDED_MAGIC = b"jaxphy-shards\r\n\x1a"
_SHARDED_HEADER = struct.Struct("<IIQ")  # version, shards, capacity


def save(path: File, table: Filter | ShardedFilter) -> None:
    """Write one filter to a path, or to a binary file object.

    A file at `path` is replaced only once the new one is whole. With several processes all must
    call it, and each writes the whole filter.
    """
    write(path, table, "blake2b")


def load(path: File, *, mesh: Mesh | None = None) -> Filter | ShardedFilter:
    """Read a filter that `save` wrote, from a path or a binary file object. Damage is refused.

    A `ShardedFilter` goes on `mesh`, whose size must divide its shards. None is the mesh of
    `jax.set_mesh`, or else one device.
    """
    table, text_hash = read(path, mesh)
    if text_hash != "blake2b":
        raise ValueError(
            f"{_name_of(path)} holds a Set, whose strings as_keys would not find; open it with "
            "cuckoo.Set.load"
        )
    return table


def write(target: File, table: Filter | ShardedFilter, text_hash: TextHash) -> None:
    is_open = _is_open(target, "write")
    opened = contextlib.nullcontext(target) if is_open else atomic_write(as_path(target))
    check_table(table)
    if checks.is_transformed(table):
        raise ValueError("table is needed on the host and cannot be traced; save it outside jit")
    if isinstance(table, Filter) and (batch := batch_shape(table)):
        raise ValueError(
            f"table is a batch of shape {batch}, and a file holds one filter; save each "
            "jax.tree.map(lambda x: x[i], table)"
        )
    with opened as file:
        if isinstance(table, Filter):
            records.write_record(cast(BinaryIO, file), table, text_hash)
        else:
            _write_shards(cast(BinaryIO, file), table, text_hash)


def read(source: File, mesh: Mesh | None) -> tuple[Filter | ShardedFilter, TextHash]:
    meshes.check_mesh(mesh)
    name = _name_of(source)
    with _reading(source) as file:
        start = records.Reader(file, name).bytes(len(records.MAGIC))
        if start == _SHARDED_MAGIC:
            return _read_shards(file, name, mesh or _default_mesh())
        if start != records.MAGIC:
            raise ValueError(f"{name} is not a saved cuckoo filter: it starts with {start!r}")
        record = records.read_record(file, name)
    if mesh is not None:
        raise ValueError(
            f"{name} holds one filter, which cannot be split; load it without a mesh, or insert "
            "the keys again into create(capacity, mesh=mesh)"
        )
    table = jax.device_put(record.table)
    records.check_counts(name, table)
    return table, record.text_hash


def _is_open(file: Any, method: str) -> bool:
    if isinstance(file, io.TextIOBase):
        raise ValueError(f"{_name_of(file)} is open for text; open it with mode '{method[0]}b'")
    return hasattr(file, method) and not isinstance(file, os.PathLike)


def _name_of(file: Any) -> str:
    return str(file if isinstance(file, str | os.PathLike) else getattr(file, "name", "the file"))


@contextlib.contextmanager
def _reading(source: File) -> Iterator[BinaryIO]:
    """A path holds one filter and no more. A file object is left just after it."""
    if _is_open(source, "read"):
        yield cast(BinaryIO, source)
        return
    with as_path(source).open("rb") as file:
        yield file
        if file.read(1):
            raise ValueError(f"{source} is damaged: it goes on after its end")


def _default_mesh() -> Mesh:
    mesh = jax.sharding.get_mesh()
    return Mesh(jax.local_devices()[:1], "device") if mesh.empty else mesh


def _write_shards(file: BinaryIO, table: ShardedFilter, text_hash: TextHash) -> None:
    sizes = table.num_shards, table.capacity
    header = _SHARDED_MAGIC + _SHARDED_HEADER.pack(records.FORMAT_VERSION, *sizes)
    records.write_whole(file, header)
    digest = hashlib.sha256(header)
    for index in range(table.num_shards):
        digest.update(records.write_record(file, _one_shard(table, index), text_hash))
    records.write_whole(file, digest.digest())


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


def _read_shards(file: BinaryIO, name: str, mesh: Mesh) -> tuple[ShardedFilter, TextHash]:
    reader = records.Reader(file, name)
    reader.digest.update(_SHARDED_MAGIC)
    version, num_shards, capacity = reader.unpack(_SHARDED_HEADER)
    reader.check_version(version)
    each = []
    for _ in range(num_shards):
        if records.Reader(file, name).bytes(len(records.MAGIC)) != records.MAGIC:
            raise reader.damaged("a shard is missing")
        each.append(records.read_record(file, name))
        reader.digest.update(each[-1].checksum)
    reader.check_checksum()
    if len(set(map(_outline, each))) != 1:
        raise reader.damaged("its shards do not belong together")
    if num_shards % mesh.size:
        raise ValueError(
            f"{name} has {num_shards} shards, which {mesh.size} devices cannot share; pass a mesh "
            f"whose size divides {num_shards}"
        )
    stacked = jax.tree.map(lambda *x: np.stack(x), *(record.table for record in each))
    shards = meshes.place(stacked, mesh, meshes.split(mesh))
    records.check_counts(name, shards)
    return ShardedFilter(shards, mesh, capacity), each[0].text_hash


def _outline(record: records.Record) -> tuple[Any, ...]:
    leaves, tree = jax.tree.flatten(record.table)
    return record.text_hash, tree, *(leaf.shape for leaf in leaves)

"""Saved filters: a header, the words, and a SHA-256 of both. See `docs/cuckoo-filter.md`."""

import functools
import hashlib
import os
import struct
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxphy._core import checks
from jaxphy._core.atomic import atomic_write
from jaxphy.cuckoo.sizing import MAX_CAPACITY, MAX_SLOTS
from jaxphy.cuckoo.table import Filter, check_filter, layout_of
from pallas_kernels.cuckoo_filter import packed
from pallas_kernels.cuckoo_filter.layout import AWAY, Layout

FORMAT_VERSION = 1
_MAGIC = b"jaxphy-cuckoo\r\n\x1a"
_HASH_NAME = b"xxh64-seed0"
_HEADER = struct.Struct("<16sI16s8I")
_CHECKSUM_BYTES = 32


class _Header(NamedTuple):
    magic: bytes
    version: int
    hash_name: bytes
    num_buckets: int
    bucket_size: int
    tag_bits: int
    num_overflow_words: int
    capacity: int
    num_stored: int
    num_overflowed: int
    has_hints: int


def save(path: str | os.PathLike[str], table: Filter) -> None:
    """Write one filter. A file at `path` is replaced only once the new one is whole."""
    path = _as_path(path)
    check_filter(table)
    if checks.is_traced(table):
        raise ValueError("table is needed on the host and cannot be traced; save it outside jit")
    if batch := table.num_stored.shape:
        raise ValueError(
            f"table is a batch of shape {batch}, and a file holds one filter; save each "
            "jax.tree.map(lambda x: x[i], table)"
        )
    counts = table.capacity, int(table.num_stored), int(table.num_overflowed), int(table._has_hints)
    header = _HEADER.pack(_MAGIC, FORMAT_VERSION, _HASH_NAME, *layout_of(table)[:4], *counts)
    arrays = [np.ascontiguousarray(words, "<u4") for words in (table._words, table._overflow)]
    with atomic_write(path) as file:
        file.writelines([header, *(words.data for words in arrays), _checksum(header, arrays)])


def load(path: str | os.PathLike[str]) -> Filter:
    """Read a filter that `save` wrote, of up to 8.1 GiB. A changed or partial file is refused."""
    path = _as_path(path)
    with path.open("rb") as file:
        start = file.read(_HEADER.size)
        header, layout = _parse(path, start)
        shapes = (layout.num_buckets, layout.words_per_bucket), (layout.num_overflow_words,)
        num_words = layout.num_buckets * layout.words_per_bucket + layout.num_overflow_words
        expected = _HEADER.size + 4 * num_words + _CHECKSUM_BYTES
        if (size := os.fstat(file.fileno()).st_size) != expected:
            raise ValueError(f"{path} is damaged: it has {size} bytes, and should have {expected}")
        arrays = [np.empty(shape, "<u4") for shape in shapes]
        for words in arrays:
            file.readinto(words.data)
        if file.read() != _checksum(start, arrays):
            raise ValueError(f"{path} is damaged: its contents do not match their checksum")
    words, overflow = jax.device_put([words.astype(np.uint32, copy=False) for words in arrays])
    if _count_tags(words, header.tag_bits) != header.num_stored:
        raise ValueError(f"{path} is damaged: its count of keys does not match its slots")
    return Filter(
        num_stored=jnp.int32(header.num_stored),
        num_overflowed=jnp.int32(header.num_overflowed),
        _words=words,
        _overflow=overflow,
        _has_hints=jnp.bool_(header.has_hints),
        capacity=header.capacity,
        tag_bits=header.tag_bits,
        bucket_size=header.bucket_size,
    )


def _parse(path: Path, start: bytes) -> tuple[_Header, Layout]:
    if not start.startswith(_MAGIC):
        found = f"it starts with {start[:16]!r}" if start else "it is empty"
        raise ValueError(f"{path} is not a saved cuckoo filter: {found}")
    if len(start) < _HEADER.size:
        raise ValueError(f"{path} is damaged: it ends within its header")
    header = _Header(*_HEADER.unpack(start))
    if header.version != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {header.version}, and this jaxphy reads {FORMAT_VERSION}; "
            "upgrade it"
        )
    if (name := header.hash_name.rstrip(b"\0")) != _HASH_NAME:
        raise ValueError(f"{path} was built with the hash {name!r}, and not {_HASH_NAME!r}")
    layout = Layout(*header[3:7])
    num_slots = layout.num_buckets * layout.bucket_size
    if not (
        layout.tag_bits in (8, 16, 32)
        and layout.bucket_size in (4, 8, 16, 32)
        and layout.num_buckets >= 2
        and header.num_stored <= num_slots <= MAX_SLOTS
        and 1 <= layout.num_overflow_words <= MAX_SLOTS // 64
        and 1 <= header.capacity <= MAX_CAPACITY
        and header.num_overflowed < 2**31
    ):
        raise ValueError(f"{path} is damaged: its header has sizes that no filter has")
    return header, layout


@functools.partial(jax.jit, static_argnums=1)
def _count_tags(words: jax.Array, tag_bits: int) -> jax.Array:
    fingerprints = words & ~packed.replicate(jnp.uint32(AWAY), tag_bits)
    return packed.count_occupied(fingerprints, tag_bits).sum(dtype=jnp.int32)


def _checksum(header: bytes, arrays: list[np.ndarray]) -> bytes:
    digest = hashlib.sha256(header)
    for words in arrays:
        digest.update(words.data)
    return digest.digest()


def _as_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"path must be a file name, got {type(path).__name__}; it comes first")
    return Path(path)

"""One filter in a file: a header, the words, and a SHA-256 of both. See `docs/cuckoo-filter.md`."""

import hashlib
import os
import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxphy.cuckoo.sizing import MAX_CAPACITY, MAX_SLOTS
from jaxphy.cuckoo.table import Filter, layout_of
from pallas_kernels.shared.cuckoo import packed
from pallas_kernels.shared.cuckoo.layout import AWAY, Layout

FORMAT_VERSION = 1
CHECKSUM_BYTES = 32
MAGIC = b"jaxphy-cuckoo\r\n\x1a"
_HASH_NAME = b"xxh64-seed0"
_HEADER = struct.Struct("<16sI16s8I")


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


def write_record(file: BinaryIO, table: Filter) -> bytes:
    """Return the record's checksum."""
    counts = table.capacity, int(table.num_stored), int(table.num_overflowed), int(table._has_hints)
    header = _HEADER.pack(MAGIC, FORMAT_VERSION, _HASH_NAME, *layout_of(table)[:4], *counts)
    arrays = [np.ascontiguousarray(words, "<u4") for words in (table._words, table._overflow)]
    checksum = _checksum(header, arrays)
    file.writelines([header, *(words.data for words in arrays), checksum])
    return checksum


def read_record(
    path: Path, file: BinaryIO, num_records: int = 1, other_bytes: int = 0
) -> tuple[Filter, bytes]:
    """Return a filter of NumPy arrays, and its checksum.

    The whole file must be `num_records` of this size, and `other_bytes` more.
    """
    start = file.read(_HEADER.size)
    header, layout = _parse(path, start)
    shapes = (layout.num_buckets, layout.words_per_bucket), (layout.num_overflow_words,)
    num_words = layout.num_buckets * layout.words_per_bucket + layout.num_overflow_words
    expected = num_records * (_HEADER.size + 4 * num_words + CHECKSUM_BYTES) + other_bytes
    if (size := os.fstat(file.fileno()).st_size) != expected:
        raise ValueError(f"{path} is damaged: it has {size} bytes, and should have {expected}")
    arrays = [np.empty(shape, "<u4") for shape in shapes]
    for words in arrays:
        file.readinto(words.data)  # type: ignore[attr-defined]
    check_checksum(path, file, checksum := _checksum(start, arrays))
    words, overflow = (words.astype(np.uint32, copy=False) for words in arrays)
    leaves: list[Any] = [np.int32(header.num_stored), np.int32(header.num_overflowed)]
    leaves += [words, overflow, np.bool_(header.has_hints)]
    sizes = {name: getattr(header, name) for name in ("capacity", "tag_bits", "bucket_size")}
    return Filter(*leaves, **sizes), checksum


def check_checksum(path: Path, file: BinaryIO, expected: bytes) -> None:
    if file.read(CHECKSUM_BYTES) != expected:
        raise ValueError(f"{path} is damaged: its contents do not match their checksum")


def check_version(path: Path, version: int) -> None:
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this jaxphy reads {FORMAT_VERSION}; "
            "upgrade it"
        )


def check_counts(path: Path, table: Filter) -> None:
    if not _counts_match(table):
        raise ValueError(f"{path} is damaged: its count of keys does not match its slots")


def _parse(path: Path, start: bytes) -> tuple[_Header, Layout]:
    if len(start) < _HEADER.size:
        raise ValueError(f"{path} is damaged: it ends within its header")
    header = _Header(*_HEADER.unpack(start))
    check_version(path, header.version)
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


@jax.jit
def _counts_match(table: Filter) -> jax.Array:
    fingerprints = table._words & ~packed.replicate(jnp.uint32(AWAY), table.tag_bits)
    counts = packed.count_occupied(fingerprints, table.tag_bits).sum((-2, -1), dtype=jnp.int32)
    return (counts == table.num_stored).all()


def _checksum(header: bytes, arrays: list[np.ndarray]) -> bytes:
    digest = hashlib.sha256(header)
    for words in arrays:
        digest.update(words.data)
    return digest.digest()

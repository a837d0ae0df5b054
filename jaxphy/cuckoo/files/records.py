"""One filter in a file: a header, the arrays, and a SHA-256 of both. See `docs/cuckoo-files.md`."""

import hashlib
import struct
from typing import Any, BinaryIO, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np

from jaxphy.cuckoo.host.growth import MAX_LEVELS
from jaxphy.cuckoo.inputs.columns import TextHash
from jaxphy.cuckoo.level import MAX_COUNT, Level, leaf_types
from jaxphy.cuckoo.sizing import MAX_KEYS_HELD, MAX_SLOTS, layout_for
from jaxphy.cuckoo.table import Debts, Filter, are_nested
from pallas_kernels.shared.cuckoo import packed
from pallas_kernels.shared.cuckoo.layout import AWAY, Layout
from pallas_kernels.shared.cuckoo.stash import COPIES, FIRST_HOME, HOME, MAX_CELLS, MAX_PROBES

FORMAT_VERSION = 2
MAGIC = b"jaxphy-cuckoo\r\n\x1a"
_HASH_NAME = b"xxh64-seed0"
_START = struct.Struct("<I16s")  # version, hash
_CONTENTS = struct.Struct("<16s3I")  # hash of text, levels, debts, room for debts
_BYTES_AT_A_TIME = 2**24


class _LevelHeader(NamedTuple):
    num_buckets: int
    bucket_size: int
    tag_bits: int
    num_overflow_words: int
    capacity: int
    num_stored: int
    num_overflowed: int
    num_displaced: int  # Format 1 has only whether there are any.
    # Format 1 ends here.
    num_cells: int = 0
    num_claimed: int = 0


_LEVEL_HEADERS = {1: struct.Struct("<8I"), 2: struct.Struct("<10I")}


class Record(NamedTuple):
    table: Filter
    text_hash: TextHash
    checksum: bytes


class Reader:
    """Reads exact amounts, and keeps a checksum of them."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.file, self.name, self.digest = file, name, hashlib.sha256()

    def damaged(self, problem: str) -> ValueError:
        return ValueError(f"{self.name} is damaged: {problem}")

    def array(self, shape: tuple[int, ...], dtype: str = "<u4") -> np.ndarray:
        array = np.empty(shape, dtype)
        rest = array.reshape(-1).view(np.uint8).data
        while len(rest):
            if not (piece := self.file.read(min(len(rest), _BYTES_AT_A_TIME))):
                raise self.damaged("it is cut short")
            self.digest.update(piece)
            rest[: len(piece)], rest = piece, rest[len(piece) :]
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def bytes(self, size: int) -> bytes:
        return self.array((size,), "u1").tobytes()

    def unpack(self, fields: struct.Struct) -> tuple[Any, ...]:
        return fields.unpack(self.bytes(fields.size))

    def check_version(self, version: int) -> None:
        if version not in _LEVEL_HEADERS:
            raise ValueError(
                f"{self.name} has format version {version}, and this jaxphy reads up to "
                f"{FORMAT_VERSION}; upgrade it"
            )

    def check_checksum(self) -> Any:
        expected = self.digest.digest()
        if self.bytes(len(expected)) != expected:
            raise self.damaged("its contents do not match their checksum")
        return expected


def write_record(file: BinaryIO, table: Filter, text_hash: TextHash) -> bytes:
    """Return the record's checksum."""
    debts, digest = table._debts, hashlib.sha256()
    sizes = (int(debts.count), len(debts.low)) if debts else (0, 0)
    header = MAGIC + _START.pack(FORMAT_VERSION, _HASH_NAME)
    header += _CONTENTS.pack(text_hash.encode(), table.num_levels, *sizes)
    for level in table._levels:
        values = vars(level) | level.layout._asdict()
        header += _LEVEL_HEADERS[2].pack(*(int(values[name]) for name in _LevelHeader._fields))
    digest.update(header)
    write_whole(file, header)
    arrays = [array for level in table._levels for array in level.storage]
    for array in arrays + ([debts.low, debts.high] if debts else []):
        content = np.ascontiguousarray(array, "<u4").reshape(-1).view(np.uint8).data
        digest.update(content)
        write_whole(file, content)
    write_whole(file, digest.digest())
    return digest.digest()


def write_whole(file: BinaryIO, content: bytes | memoryview) -> None:
    while len(content):
        piece = bytes(content[:_BYTES_AT_A_TIME])
        content = content[file.write(piece) or len(piece) :]  # An unbuffered file may take less.


def read_record(file: BinaryIO, name: str) -> Record:
    """Read on from just after `MAGIC`. The filter has NumPy arrays."""
    reader = Reader(file, name)
    reader.digest.update(MAGIC)
    version, key_hash = reader.unpack(_START)
    reader.check_version(version)
    if (key_hash := key_hash.rstrip(b"\0")) != _HASH_NAME:
        raise ValueError(f"{name} was built with the hash {key_hash!r}, and not {_HASH_NAME!r}")
    contents = reader.unpack(_CONTENTS) if version > 1 else (b"blake2b", 1, 0, 0)
    text_hash, num_levels, num_debts, room = contents
    if (text_hash := text_hash.rstrip(b"\0").decode("latin-1")) not in get_args(TextHash):
        raise ValueError(f"{name} was built with the hash {text_hash!r} for text; upgrade jaxphy")
    if not (1 <= num_levels <= MAX_LEVELS and num_debts <= room <= MAX_COUNT):
        raise reader.damaged("its header has sizes that no filter has")
    headers = [_LevelHeader(*reader.unpack(_LEVEL_HEADERS[version])) for _ in range(num_levels)]
    if not all(_is_possible(header, version) for header in headers):
        raise reader.damaged("its header has sizes that no filter has")
    levels = tuple(_read_level(reader, header) for header in headers)
    words: Any = reader.array((2, room))
    debts = Debts(np.int32(num_debts), *words) if room else None  # type: ignore[arg-type]
    checksum = reader.check_checksum()
    if not (debts or are_nested(levels)):
        raise reader.damaged("its levels do not belong together")
    return Record(Filter(levels, debts), text_hash, checksum)


def check_counts(name: str, table: Filter) -> None:
    if not all(map(_counts_match, table._levels)):
        raise ValueError(f"{name} is damaged: its count of keys does not match its slots")


def _is_possible(header: _LevelHeader, version: int) -> bool:
    return (
        header.tag_bits in (8, 16, 32)
        and header.bucket_size in (4, 8, 16, 32)
        and header.num_buckets >= 2
        and header.num_buckets * header.bucket_size <= MAX_SLOTS
        and 1 <= header.num_overflow_words <= MAX_SLOTS // 64
        and (version > 1) <= header.num_cells <= MAX_CELLS
        and header.num_cells % MAX_PROBES == 0
        and 1 <= header.capacity <= MAX_KEYS_HELD
        and max(header) <= MAX_COUNT
    )


def _read_level(reader: Reader, header: _LevelHeader) -> Level:
    num_cells = header.num_cells or layout_for(*header[:3]).num_cells
    types = leaf_types(Layout(*header[:4], num_cells))
    words = reader.array(types["words"][0])
    stash = reader.array(types["stash"][0]) if header.num_cells else np.zeros(*types["stash"])
    overflow = reader.array(types["overflow"][0])
    values = header._asdict() | {
        "words": words,
        "stash": stash,
        "overflow": overflow if header.num_overflowed else np.zeros_like(overflow),
        "has_spilled": header.num_overflowed or header.num_claimed,
    }
    leaves: Any = {name: np.asarray(values[name], dtype) for name, (_, dtype) in types.items()}
    sizes: Any = {name: values[name] for name in ("capacity", "tag_bits", "bucket_size")}
    return Level(**leaves, **sizes)


@jax.jit
def _counts_match(level: Level) -> jax.Array:
    fingerprints = level.words & ~packed.replicate(jnp.uint32(AWAY), level.tag_bits)
    num_free = packed.count_zeros(fingerprints, level.tag_bits).sum((-2, -1), dtype=jnp.int32)
    num_stashed = level.stash[..., COPIES].sum(-1, dtype=jnp.int32)
    in_range = level.stash[..., HOME] < FIRST_HOME + np.uint32(level.layout.num_buckets)
    return (level.num_slots - num_free + num_stashed == level.num_stored).all() & in_range.all()

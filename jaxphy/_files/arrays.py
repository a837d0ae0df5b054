"""Named arrays from NumPy, MATLAB and HDF5 files, recognised by content. Nothing is unpickled."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np

from jaxphy._files import hdf5, matlab, npy
from jaxphy._files.entries import Entry, Record, Stored, UnreadableError

MAX_ARRAY_BYTES = 4 * 2**30
_MAX_DESCRIBED = 12
_ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")

Reader = Callable[[IO[bytes], contextlib.ExitStack], dict[str, Entry]]


class UnknownFormatError(ValueError):
    pass


class ArrayFile:
    """The entries of an open file. A key names one: `a/b` or `a.b` is a field of `a`."""

    def __init__(self, path: Path, entries: dict[str, Entry], from_matlab: bool) -> None:
        self.path, self.entries, self.from_matlab = path, entries, from_matlab

    def find(self, key: str) -> Entry:
        """The empty key is the whole file."""
        with parsing(self.path):
            entry = _follow(Record(lambda: self.entries), key.strip("/"))
        if entry is None:
            raise ValueError(f"{self.path} has no entry {key!r}; it holds {self.describe()}")
        return entry

    def fields(self, record: Record) -> Mapping[str, Entry]:
        with parsing(self.path):
            return record.fields()

    def walk(self, key: str = "") -> Iterator[tuple[str, Entry]]:
        """An entry and everything inside it, with their keys."""
        yield from self._walk(key, self.find(key))

    def _walk(self, key: str, entry: Entry) -> Iterator[tuple[str, Entry]]:
        yield key, entry
        if isinstance(entry, Record):
            for name, field in self.fields(entry).items():
                yield from self._walk(f"{key}/{name}" if key else name, field)

    def read(self, key: str, max_bytes: int | None = None) -> np.ndarray:
        """Load an array, in this machine's byte order."""
        entry, limit = self.find(key), MAX_ARRAY_BYTES if max_bytes is None else max_bytes
        where = f"{key!r} in {self.path}"
        if isinstance(entry, Record):
            raise ValueError(f"{where} must be an array, but is a record of {self.describe(key)}")
        if math.prod(entry.shape) * entry.item_bytes > limit:
            size = f"{limit // 2**30} GiB; split the file" if limit >> 30 else f"{limit:,} bytes"
            raise ValueError(f"{where} has shape {entry.shape}, over the limit of {size}")
        try:
            with parsing(self.path):
                array = np.asarray(entry.load())
        except UnreadableError as error:
            raise ValueError(f"{where} holds {error}") from None
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def describe(self, key: str = "") -> str:
        arrays = (f"{name!r} {x.shape}" for name, x in self.walk(key) if isinstance(x, Stored))
        names = ", ".join(itertools.islice(arrays, _MAX_DESCRIBED))
        return names + (" and more" if next(arrays, None) else "") or "nothing"


@contextlib.contextmanager
def open_arrays(path: Path) -> Iterator[ArrayFile]:
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        if not (reader := reader_for(path)):
            found = f"it starts with {start!r}" if (start := file.read(12)) else "it is empty"
            raise UnknownFormatError(f"{path} is not a .npy, .npz, .mat or HDF5 file: {found}")
        with parsing(path):
            entries = reader(file, stack)
        yield ArrayFile(path, entries, reader in (matlab.v7_entries, matlab.v73_entries))


def reader_for(path: Path) -> Reader | None:
    import h5py

    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return npy.npy_entries
    if start.startswith(_ZIP_MAGICS):
        return npy.npz_entries
    if start.startswith(b"MATLAB"):
        return matlab.v73_entries if h5py.is_hdf5(path) else matlab.v7_entries
    return hdf5.hdf5_entries if h5py.is_hdf5(path) else None


@contextlib.contextmanager
def parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except UnreadableError:
        raise
    except Exception as error:  # Each library has its own ways to fail on a damaged file.
        reason = str(error) or type(error).__name__
        raise ValueError(f"cannot read {path}, which may be damaged: {reason}") from error


def _follow(entry: Entry, key: str) -> Entry | None:
    """A name may itself hold a dot or a slash, so each that begins the key is tried."""
    if not key:
        return entry
    fields = entry.fields() if isinstance(entry, Record) else {}
    for end in range(len(key), 0, -1):
        name, separator, rest = key[:end], key[end : end + 1], key[end + 1 :]
        if name in fields and separator in "./" and (found := _follow(fields[name], rest)):
            return found
    return None

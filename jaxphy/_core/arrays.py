"""Named arrays from NumPy, MATLAB and HDF5 files, recognised by content. Nothing is unpickled."""

import contextlib
import functools
import math
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

MAX_ARRAY_BYTES = 4 * 2**30
_PART_NAMES = (("real", "imag"), ("re", "im"), ("r", "i"))
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
_MATLAB_HEADER_BYTES = 512


class UnknownFormatError(ValueError):
    pass


class _PickledError(Exception):
    pass


class Entry(NamedTuple):
    """An array, a string or a record in a file, not yet loaded."""

    shape: tuple[int, ...]
    item_bytes: int
    load: Callable[[], Any]


class ArrayFile:
    """The entries of an open file. MATLAB arrays keep the axis order that MATLAB shows."""

    def __init__(self, path: Path, entries: dict[str, Entry]) -> None:
        self.path, self.entries = path, entries

    def read(self, name: str) -> Any:
        """Load an array, or a dict for a MATLAB struct or an HDF5 group; `a/b` is a field."""
        if name not in self.entries:
            return self._read_field(name)
        entry = self.entries[name]
        if math.prod(entry.shape) * entry.item_bytes > MAX_ARRAY_BYTES:
            raise ValueError(
                f"{name!r} in {self.path} has shape {entry.shape}, over the limit of "
                f"{MAX_ARRAY_BYTES // 2**30} GiB; split the file"
            )
        with parsing(self.path):
            return _plain(entry.load())

    def _read_field(self, name: str) -> Any:
        parent, _, field = name.replace(".", "/").rpartition("/")
        record = self.read(parent) if parent else None
        if not isinstance(record, dict) or field not in record:
            raise ValueError(f"{self.path} has no entry {name!r}; it holds {self.describe()}")
        return _plain(record[field])

    def describe(self) -> str:
        names = [f"{name!r} {entry.shape}" for name, entry in self.entries.items()]
        more = f" and {len(names) - 12} more" if len(names) > 12 else ""
        return ", ".join(names[:12]) + more or "nothing"


@contextlib.contextmanager
def open_arrays(path: Path) -> Iterator[ArrayFile]:
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        if not (reader := reader_for(file)):
            found = f"it starts with {start!r}" if (start := file.read(12)) else "it is empty"
            raise UnknownFormatError(f"{path} is not a .npy, .npz, .mat or HDF5 file: {found}")
        with parsing(path):
            entries = reader(file, stack)
        yield ArrayFile(path, entries)


def reader_for(
    file: IO[bytes],
) -> Callable[[IO[bytes], contextlib.ExitStack], dict[str, Entry]] | None:
    start = file.read(_MATLAB_HEADER_BYTES + len(_HDF5_MAGIC))
    file.seek(0)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return _npy_entries
    if start.startswith(_ZIP_MAGICS):
        return _npz_entries
    if start.startswith(_HDF5_MAGIC) or start[_MATLAB_HEADER_BYTES:] == _HDF5_MAGIC:
        return _hdf5_entries
    return _matlab_entries if start.startswith(b"MATLAB") else None


@contextlib.contextmanager
def parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except _PickledError:
        raise ValueError(
            f"{path} holds pickled Python objects, which are never loaded; save arrays with "
            "np.savez, and a dict as JSON text"
        ) from None
    except Exception as error:  # Each library has its own ways to fail on a damaged file.
        reason = str(error) or type(error).__name__
        raise ValueError(f"cannot read {path}, which may be damaged: {reason}") from error


def _npy_entries(file: IO[bytes], _: contextlib.ExitStack) -> dict[str, Entry]:
    return {"rx_grid": _npy_entry(file)}


def _npz_entries(file: IO[bytes], stack: contextlib.ExitStack) -> dict[str, Entry]:
    archive = stack.enter_context(zipfile.ZipFile(file))
    return {
        name.removesuffix(".npy"): _npy_entry(stack.enter_context(archive.open(name)))
        for name in archive.namelist()
        if name.endswith(".npy")
    }


def _npy_entry(file: IO[bytes]) -> Entry:
    npy = np.lib.format
    version = npy.read_magic(file)
    read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)

    def load() -> np.ndarray:
        if dtype.hasobject:
            raise _PickledError
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)

    return Entry(shape, dtype.itemsize, load)


def _matlab_entries(file: IO[bytes], _: contextlib.ExitStack) -> dict[str, Entry]:
    import scipy.io

    def load(name: str, kind: str) -> Any:
        file.seek(0)
        return scipy.io.loadmat(file, variable_names=[name], simplify_cells=kind == "struct")[name]

    # The header gives a class, but not whether it is complex.
    return {
        name: Entry(shape, 8 if kind == "single" else 16, functools.partial(load, name, kind))
        for name, shape, kind in scipy.io.whosmat(file)
    }


def _hdf5_entries(file: IO[bytes], stack: contextlib.ExitStack) -> dict[str, Entry]:
    import h5py

    from_matlab = file.read(6) == b"MATLAB"
    root = stack.enter_context(h5py.File(file, "r"))

    def load(node: Any) -> Any:
        if isinstance(node, h5py.Group):
            return dict(node.attrs if not from_matlab else {}) | {k: load(node[k]) for k in node}
        if node.attrs.get("MATLAB_class") == b"char":
            return "".join(map(chr, node[()].ravel()))
        return node[()].T if from_matlab else node[()]

    def entry(node: Any) -> Entry:
        if isinstance(node, h5py.Group):
            num_bytes = sum(math.prod(e.shape) * e.item_bytes for e in map(entry, node.values()))
            return Entry((), num_bytes, functools.partial(load, node))
        shape = (node.shape or ())[:: -1 if from_matlab else 1]
        return Entry(shape, node.dtype.itemsize, functools.partial(load, node))

    entries = {name: Entry((), 0, functools.partial(root.attrs.get, name)) for name in root.attrs}

    def add(name: str, _: Any) -> None:
        node = root.get(name)  # None for a broken link
        if isinstance(node, h5py.Dataset) or (name == "config" and node is not None):
            entries[name] = entry(node)

    root.visititems_links(add)
    return entries


def _plain(value: Any) -> Any:
    """Join records of real and imaginary parts, and use this machine's byte order."""
    if isinstance(value, dict):
        return value
    array = np.asarray(value)
    for real, imag in _PART_NAMES:
        if set(array.dtype.names or ()) == {real, imag}:
            array = array[real] + np.complex64(1j) * array[imag]
    return array.astype(array.dtype.newbyteorder("="), copy=False)

"""HDF5 files, with axes in the order that h5py shows."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO, Any

from jaxphy._files.entries import Entry, Record, Stored


def hdf5_entries(file: IO[bytes], stack: contextlib.ExitStack) -> dict[str, Entry]:
    import h5py

    return _fields(stack.enter_context(h5py.File(file, "r")))


def members(group: Any) -> Iterator[tuple[str, Any]]:
    """A group's datasets and groups, without links that lead nowhere or back up the tree."""
    import h5py

    above = [group, *(group.file[str(parent)] for parent in PurePosixPath(group.name).parents)]
    for name in group:
        node = group.get(name)
        if isinstance(node, h5py.Dataset) or (isinstance(node, h5py.Group) and node not in above):
            yield name, node


def _fields(group: Any) -> dict[str, Entry]:
    attributes = {x: Stored((), 0, functools.partial(group.attrs.get, x)) for x in group.attrs}
    return attributes | {name: _entry(node) for name, node in members(group)}


def _entry(node: Any) -> Entry:
    import h5py

    if isinstance(node, h5py.Group):
        return Record(functools.partial(_fields, node))
    if node.shape is None:  # h5py.Empty
        return Stored((0,), 0, list)
    return Stored(node.shape, node.dtype.itemsize, lambda: node[()])

"""HDF5 files, with axes in the order that h5py shows."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from jaxphy._files.entries import Entry, Record, Stored, unreadable


def hdf5_entries(file: IO[bytes], stack: contextlib.ExitStack) -> dict[str, Entry]:
    return _fields(open_root(file, stack))


def open_root(file: IO[bytes], stack: contextlib.ExitStack) -> Any:
    """By its name: through a file object, a link to another file would lead back into this one."""
    import h5py

    return stack.enter_context(h5py.File(file.name, "r"))


def members(group: Any, *above: Any) -> Iterator[tuple[str, Any]]:
    """A group's datasets and groups, without links that lead nowhere or back up the tree."""
    import h5py

    for name in group:
        node = group.get(name)
        if isinstance(node, h5py.Dataset | h5py.Group) and node not in (group, *above):
            yield name, node


def _fields(group: Any, *above: Any) -> dict[str, Entry]:
    import h5py

    fields: dict[str, Entry] = {
        name: Stored((), 0, functools.partial(group.attrs.get, name)) for name in group.attrs
    }
    for name in group:  # A link that leads somewhere is replaced below.
        if isinstance(link := group.get(name, getlink=True), h5py.ExternalLink):
            fields[name] = unreadable(f"a link to {link.path} in {link.filename}, which is missing")
    return fields | {name: _entry(node, group, *above) for name, node in members(group, *above)}


def _entry(node: Any, *above: Any) -> Entry:
    import h5py

    if isinstance(node, h5py.Group):
        return Record(functools.partial(_fields, node, *above))
    if node.shape is None:  # h5py.Empty
        return Stored((0,), 0, list)
    if missing := next(_missing_sources(node), None):
        return unreadable(f"a view of {missing}, which is missing", node.shape)
    return Stored(node.shape, node.dtype.itemsize, lambda: node[()])


def _missing_sources(dataset: Any) -> Iterator[Path]:
    """HDF5 would read zeros in their place."""
    folder = Path(dataset.file.filename).parent
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        path = Path(source.file_name)
        if not any(place.exists() for place in (path, folder / path, folder / path.name)):
            yield path

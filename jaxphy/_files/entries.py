"""What a file holds, described before any of it is loaded."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn


class UnreadableError(Exception):
    """An entry is whole, but of a kind that is not read. The message says what it is."""


class Stored(NamedTuple):
    """An array or a string."""

    shape: tuple[int, ...]
    item_bytes: int
    load: Callable[[], Any]


class Record(NamedTuple):
    """A MATLAB struct, an HDF5 group, or a whole file."""

    fields: Callable[[], Mapping[str, "Entry"]]


Entry = Stored | Record


def unreadable(description: str, shape: tuple[int, ...] = ()) -> Stored:
    """An entry that fails only if it is asked for, so that the rest of its file can be read."""

    def refuse() -> NoReturn:
        raise UnreadableError(description)

    return Stored(shape, 0, refuse)

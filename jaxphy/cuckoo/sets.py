"""A mutable set for the host, which takes columns of values and answers in NumPy."""

import contextlib
import copy
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import numpy as np

from jaxphy._core import checks
from jaxphy.cuckoo import operations
from jaxphy.cuckoo.files import saving
from jaxphy.cuckoo.host import growth
from jaxphy.cuckoo.inputs.columns import TextHash, host_keys
from jaxphy.cuckoo.inputs.keys import Keys, views_of
from jaxphy.cuckoo.inputs.sequences import Kmers
from jaxphy.cuckoo.sizing import create


class Set:
    """An approximate multiset that grows as values are added.

    Each method takes what `as_keys` takes, or the result of `kmers`. A value that was added is
    always found. Any other is found at the `false_positive_rate`. Threads may share a set.

    Args:
        capacity: How many values to expect, if that is known. The set is then smaller and
            quicker, and has fewer false positives.
        false_positive_rate: As for `create`.

    >>> seen = Set()
    >>> seen.add_unique(["a", "b", "a"])
    array([ True,  True, False])
    >>> "b" in seen, len(seen)
    (True, 2)
    """

    def __init__(
        self, capacity: int | None = None, *, false_positive_rate: float | None = None
    ) -> None:
        self._table: Any = create(capacity, false_positive_rate=false_positive_rate)
        self._text_hash: TextHash = "xxh64"
        self._lock = threading.RLock()  # An update in place destroys what another thread reads.

    def add(self, *columns: Any) -> None:
        """Add one copy of each value, even if it is there already."""
        if len(columns) == 1 and isinstance(columns[0], set | frozenset):
            columns = (list(columns[0]),)  # Only here does their order not matter.
        self._update(operations.insert, columns)

    def add_unique(self, *columns: Any) -> np.ndarray:
        """Add the values that are not found, and say which those were. See `insert_unique`."""
        return np.array(self._update(operations.insert_unique, columns))

    def remove(self, *columns: Any) -> np.ndarray:
        """Remove one copy of each value, and say for which there was one.

        Remove only what was added: any other value that is a false positive removes a member.
        """
        return np.array(self._update(operations.delete, columns))

    def contains(self, *columns: Any) -> np.ndarray:
        """Whether each value may have been added. False is certain."""
        return self._query(operations.contains, columns)

    def count(self, *columns: Any) -> np.ndarray:
        """The copies of each value. A false positive makes it more."""
        return self._query(operations.count, columns)

    def merge(self, other: "Set") -> None:
        """Add every copy of every value of `other`."""
        theirs = self._table_to_merge(other)
        with self._lock:
            self._table = operations.merge(self._table, theirs)

    @property
    def false_positive_rate(self) -> float:
        """The chance that a value which was never added is found."""
        with self._lock:
            return float(self._table.false_positive_rate)

    @property
    def num_bytes(self) -> int:
        return self._table.num_bytes

    def save(self, path: saving.File) -> None:
        """Write to a path or a binary file object, as `cuckoo.save` does."""
        with self._lock:
            saving.write(path, self._table, self._text_hash)

    @classmethod
    def load(cls, path: saving.File) -> Self:
        """Read a saved `Set`, or a saved filter. Text is hashed as the file says."""
        return cls._of(*saving.read(path, None))

    def __contains__(self, value: Any) -> bool:
        row = value if isinstance(value, tuple) else (value,)
        if (found := self.contains(*row)).ndim:
            raise ValueError(f"`in` takes one value, got shape {found.shape}; use .contains")
        return bool(found)

    def __len__(self) -> int:
        with self._lock:
            return int(self._table.num_stored) + int(self._table.num_overflowed)

    def __or__(self, other: "Set") -> "Set":
        union = copy.copy(self)
        union.merge(other)
        return union

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, (self._snapshot(), self._text_hash)

    def __repr__(self) -> str:
        rate = self.false_positive_rate
        return f"<cuckoo.Set of {len(self):,} in {self.num_bytes:,} bytes, {rate:.2g} false>"

    def _snapshot(self) -> Any:
        with self._lock:
            return growth.copy(self._table)

    def _table_to_merge(self, other: "Set") -> Any:
        if not isinstance(other, Set):
            raise TypeError(f"only a Set can be merged, got {type(other).__name__}; use .add")
        if other._text_hash != self._text_hash:
            raise ValueError(
                f"these sets hash text differently ({self._text_hash} and {other._text_hash}), as "
                "one was loaded from a filter's file; add the values to that one instead"
            )
        return other._snapshot()

    @classmethod
    def _of(cls, table: Any, text_hash: TextHash) -> Self:
        made = cls.__new__(cls)
        made._table, made._text_hash, made._lock = table, text_hash, threading.RLock()
        return made

    def _keys(self, columns: tuple[Any, ...]) -> tuple[Keys, Any]:
        if len(columns) == 1 and isinstance(columns[0], Kmers):
            return columns[0]
        if len(columns) == 2 and isinstance(columns[0], Keys) and _is_mask(columns[1]):
            raise ValueError(
                "a Set would take these for two columns; pass the result of kmers without a *, or "
                "keys[mask]"
            )
        keys = host_keys(*columns, text_hash=self._text_hash)
        # Views reach the device only once, when they have been padded.
        return keys if isinstance(keys, Keys) else views_of(keys), None

    def _query(self, operation: Callable[..., Any], columns: tuple[Any, ...]) -> np.ndarray:
        keys, valid = self._keys(columns)
        with self._lock:
            answers = np.array(operation(self._table, keys))
        return answers if valid is None else answers * np.asarray(valid)

    def _update(self, operation: Callable[..., Any], columns: tuple[Any, ...]) -> Any:
        keys, valid = self._keys(columns)
        with self._lock, _uninterrupted():
            table, result = operation(self._table, keys, valid, donate=True)
            if checks.is_transformed(table):
                raise ValueError("a Set cannot change inside jit; use cuckoo.insert on a Filter")
            self._table = table
        return result


def _is_mask(column: Any) -> bool:
    return isinstance(column, np.ndarray | jax.Array) and column.dtype == bool


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C. Midway through an update in place, it would leave no table at all."""
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and callable(signal.getsignal(signal.SIGINT))):
        yield
        return
    received = []
    handler = signal.signal(signal.SIGINT, lambda *_: received.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            signal.raise_signal(signal.SIGINT)

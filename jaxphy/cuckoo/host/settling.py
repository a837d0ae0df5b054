"""Deleting and counting outside `jit`, in one filter that has debts.

Only the debts that can share an entry with a key are tried with it, so a call's work follows its
keys. The two are joined into one padded row, so the number of debts compiles nothing.
"""

import jax
import numpy as np
from jax import Array

from jaxphy._core.dispatch import Implementation
from jaxphy.cuckoo import debts, xxh64
from jaxphy.cuckoo.host import padding
from jaxphy.cuckoo.inputs.keys import views_of
from jaxphy.cuckoo.table import Debts, Filter
from pallas_kernels.shared.cuckoo.layout import KeyWords
from pallas_kernels.shared.sizes import next_power_of_two

_MARKS_PER_KEY = 8
_SPREAD = np.uint64(0x9E3779B1)


def delete(
    implementation: Implementation, table: Filter, old: Debts, keys: KeyWords
) -> tuple[Filter, Array]:
    row = _Row(table, old, keys)
    levels, *flags = debts.settle(implementation, table._levels, row.requests, row.is_debt)
    waiting, removed = map(np.asarray, flags)
    owed = np.append(row.set_aside, row.values[waiting[: len(row.values)]])
    words = np.zeros((2, max(len(old.low), padding.padded_length(len(owed)))), np.uint32)
    words[:, : len(owed)] = jax.tree.leaves(views_of(owed))
    new = jax.device_put(Debts(np.int32(len(owed)), *words))  # type: ignore[arg-type]
    return Filter(levels, new), row.for_keys(waiting | removed)


def count(implementation: Implementation, table: Filter, old: Debts, keys: KeyWords) -> Array:
    row = _Row(table, old, keys)
    counts = debts.count_less_debts(implementation, table._levels, row.requests, row.is_debt)
    return row.for_keys(np.asarray(counts))


class _Row:
    """The debts that are related to some keys, followed by those of the keys that are unmasked."""

    def __init__(self, table: Filter, old: Debts, keys: KeyWords) -> None:
        self._mask = np.asarray(keys.mask)
        asked, owed = _joined(keys)[self._mask], _joined(old)[: int(old.count)]
        is_related = _are_near(table, owed, asked)
        self.set_aside, self.values = owed[~is_related], np.append(owed[is_related], asked)
        self._num_debts = len(self.values) - len(asked)
        words = views_of(self.values)
        self.requests = padding.pad(KeyWords(words.low, words.high, None), rank=0)
        self.is_debt = np.arange(len(self.requests.low)) < self._num_debts

    def for_keys(self, answers: np.ndarray) -> Array:
        own = np.zeros(len(self._mask), answers.dtype)
        own[self._mask] = answers[self._num_debts : len(self.values)]
        return jax.device_put(own)


def _joined(words: Debts | KeyWords) -> np.ndarray:
    return np.asarray(words.high).astype(np.uint64) << 32 | np.asarray(words.low)


def _are_near(table: Filter, owed: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """Debts with a key's fingerprint, in or beside its coarsest bucket; and a few by chance."""
    layouts = [level.layout for level in table._levels]
    num_buckets = min(layout.num_buckets for layout in layouts)
    num_fingerprints = min(layout.num_fingerprints for layout in layouts)
    marks = np.zeros(next_power_of_two(_MARKS_PER_KEY * (len(owed) + len(asked) + 1)), bool)

    def place(values: np.ndarray) -> np.ndarray:
        hashes = xxh64.of_integers(values)
        bucket = (hashes & 0xFFFFFFFF) * num_buckets >> 32
        return (bucket + ((hashes >> 32) * num_fingerprints >> 32) * _SPREAD).astype(np.int64)

    marks[(place(asked)[:, None] + [-1, 0, 1]) & len(marks) - 1] = True
    return marks[place(owed) & len(marks) - 1]

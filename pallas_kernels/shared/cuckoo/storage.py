"""One level of a filter, as XLA's calls and the kernels' take it and report on it."""

from typing import NamedTuple, Protocol

from jax import Array

from pallas_kernels.shared.cuckoo.layout import Entry, KeyWords, Layout


class Storage(NamedTuple):
    words: Array  # uint32 [bucket, word]
    stash: Array  # uint32 [cell, word]: counts of the copies that found no slot
    overflow: Array  # uint32 [word]: a Bloom filter of those that found no cell either


class Inserted(NamedTuple):
    num_displaced: Array  # keys that found their home full
    num_claimed: Array  # cells of the stash
    num_overflowed: Array


class Calls(Protocol):
    """The operations on one row of keys. Unless `has_spilled`, only the buckets hold any."""

    def contains(
        self, layout: Layout, storage: Storage, has_spilled: Array, keys: KeyWords
    ) -> Array:
        """False where masked."""

    def count(self, layout: Layout, storage: Storage, has_spilled: Array, keys: KeyWords) -> Array:
        """Each key's copies in the buckets and the stash, as int32; 0 where masked."""

    def insert(
        self, layout: Layout, storage: Storage, room: Array, keys: KeyWords | Entry
    ) -> tuple[Storage, Inserted]:
        """Entries are at home. Past `room` keys, searches for a slot are given up soon."""

    def delete(
        self,
        layout: Layout,
        storage: Storage,
        num_displaced: Array,
        has_spilled: Array,
        keys: KeyWords,
    ) -> tuple[Storage, Array]:
        """Also return whether each key had a copy. If `num_displaced` is 0, no hint is needed."""

    def wipe(self, arrays: list[Array], wanted: Array) -> list[Array]:
        """Zero arrays of 32-bit integers if `wanted`. If not, it costs next to nothing."""

    def first_copies(self, keys: KeyWords) -> Array:
        """Whether each key is unmasked, and no unmasked key before it is the same."""

"""The filter's state, and what it says about itself."""

import functools
import itertools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, UInt32

from jaxphy._core import checks
from jaxphy._core.struct import Struct
from jaxphy.cuckoo.level import (
    Level,
    leaf_types,
    rate_in_buckets,
    rate_in_overflow,
    saturating_sum,
)


class Debts(Struct):
    """Deleted keys of which it is not yet known which level holds them. See `debts.py`."""

    count: Int[Array, "..."]
    low: UInt32[Array, "... debt"]
    high: UInt32[Array, "... debt"]


class Filter(Struct):
    """An approximate multiset of keys. `create`, `merge` or `load` makes one."""

    _levels: tuple[Level, ...]  # oldest first
    _debts: Debts | None  # None while the levels are nested

    @property
    def num_stored(self) -> Int[Array, "..."]:
        """Keys that can be deleted, each copy counted."""
        held = num_held(self)
        return held if self._debts is None else held - self._debts.count

    @property
    def num_overflowed(self) -> Int[Array, "..."]:
        """Keys for which a call under `jit` had no room. They stay present until `clear`."""
        return functools.reduce(saturating_sum, (level.num_overflowed for level in self._levels))

    @property
    def is_overfull(self) -> Bool[Array, "..."]:
        """Whether calls under `jit` have gone past `capacity`, or have overflowed."""
        return (num_held(self) > min(self.capacity, 2**31 - 1)) | (self.num_overflowed > 0)

    @property
    def capacity(self) -> int:
        """The keys that it holds before it has to grow."""
        return sum(level.capacity for level in self._levels)

    @property
    def num_levels(self) -> int:
        """The tables that a lookup reads. Growth and merging add them."""
        return len(self._levels)

    @property
    def tag_bits(self) -> int:
        """Those of the oldest level."""
        return self._levels[0].tag_bits

    @property
    def bucket_size(self) -> int:
        """That of the oldest level."""
        return self._levels[0].bucket_size

    @property
    def num_slots(self) -> int:
        return sum(level.num_slots for level in self._levels)

    @property
    def num_bytes(self) -> int:
        """The memory of one filter."""
        debts = 0 if self._debts is None else 8 * self._debts.low.shape[-1]
        return debts + sum(level.num_bytes for level in self._levels)

    @property
    def load(self) -> Float[Array, "..."]:
        """Keys for each slot."""
        return jnp.asarray(num_held(self), jnp.float32) / float(self.num_slots)

    @property
    def false_positive_rate(self) -> Float[Array, "..."]:
        """The chance that `contains` finds a key that was never inserted.

        It takes the stored keys to be distinct, so copies make it an overestimate.
        """
        return functools.reduce(_either, map(_false_positive_rate, self._levels))

    def _shown(self) -> dict[str, Any]:
        # Counts that are traced, donated or only shapes cannot be added up, and show as such.
        counts: Any = next((x for x in self._levels if not _is_readable(x.num_stored)), self)
        return {
            "num_stored": counts.num_stored,
            "num_overflowed": counts.num_overflowed,
            "capacity": self.capacity,
            "tag_bits": self.tag_bits,
            "bucket_size": self.bucket_size,
        }


def batch_shape(table: Filter) -> tuple[int, ...]:
    return jnp.shape(table._levels[0].num_stored)


def num_held(table: Filter) -> Array:
    """The copies that take up room, which debts still do."""
    return functools.reduce(operator.add, (level.num_stored for level in table._levels))


def finest_first(levels: tuple[Level, ...]) -> list[int]:
    """The levels' indices, from the one that tells keys apart best."""
    return sorted(range(len(levels)), key=lambda i: -levels[i].layout.num_buckets)


def are_nested(levels: tuple[Level, ...]) -> bool:
    """Whether keys that look alike to one level also do to every coarser one."""
    layouts = [levels[i].layout for i in finest_first(levels)]
    return all(
        fine.tag_bits == coarse.tag_bits and fine.num_buckets % coarse.num_buckets == 0
        for fine, coarse in itertools.pairwise(layouts)
    )


def check_filter(table: Filter, name: str = "table") -> None:
    unpack = "an update returns a pair, as in `table, info = insert(...)`"
    remedy = unpack if isinstance(table, tuple) else "make one with cuckoo.create"
    checks.instance(name, table, Filter, remedy)
    batch = batch_shape(table)
    for level in table._levels:
        for field, (shape, dtype) in leaf_types(level.layout).items():
            leaf = getattr(level, field)
            if leaf.shape != batch + shape or leaf.dtype != dtype:
                raise ValueError(
                    f"{name}'s arrays do not belong together, as one is {leaf.dtype}"
                    f"{list(leaf.shape)}; they cannot be changed, and a batch needs the same "
                    "leading axes on all of them"
                )


def _is_readable(leaf: Any) -> bool:
    if isinstance(leaf, Array):
        return not (checks.is_transformed(leaf) or leaf.is_deleted())
    return isinstance(leaf, np.ndarray | np.generic)


@jax.jit
def _false_positive_rate(level: Level) -> Array:
    return _either(rate_in_buckets(level), rate_in_overflow(level))


def _either(first: Array, second: Array) -> Array:
    return first + (1 - first) * second

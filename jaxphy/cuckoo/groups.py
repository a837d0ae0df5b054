"""Elements that are equal in every one of some columns."""

import functools
import operator
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax


class Groups(NamedTuple):
    rank: Array  # For each element, how many before it are equal to it,
    label: Array  # and a number below the length that it shares with its equals alone.

    def total(self, flags: Array) -> Array:
        """For each element, how many of its group are flagged."""
        return jnp.zeros_like(self.label).at[self.label].add(flags.astype(jnp.int32))[self.label]


def group(*columns: Array) -> Groups:
    index = jnp.arange(len(columns[0]), dtype=jnp.int32)
    *ordered, order = lax.sort((*columns, index), num_keys=len(columns))
    changes = functools.reduce(operator.or_, (x != jnp.roll(x, 1) for x in ordered))
    starts = lax.cummax(jnp.where(changes, index, 0))
    unsorted = jnp.zeros_like(order).at[order]
    return Groups(*(unsorted.set(x, unique_indices=True) for x in (index - starts, starts)))

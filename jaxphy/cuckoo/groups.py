"""Elements that are equal in every one of some columns."""

import functools
import operator

import jax.numpy as jnp
from jax import Array, lax


def rank_among_equals(*columns: Array) -> Array:
    """For each element, how many before it are equal to it."""
    order, starts = _sorted_groups(columns)
    return _unsorted(jnp.arange(len(order), dtype=jnp.int32) - starts, order)


def first_equal(*columns: Array) -> Array:
    """For each element, the index of the first that is equal to it."""
    order, starts = _sorted_groups(columns)
    return _unsorted(order[starts], order)


def _sorted_groups(columns: tuple[Array, ...]) -> tuple[Array, Array]:
    """The sorting order, and for each place in it, where its group starts."""
    index = jnp.arange(len(columns[0]), dtype=jnp.int32)
    *ordered, order = lax.sort((*columns, index), num_keys=len(columns))
    changes = functools.reduce(operator.or_, (x != jnp.roll(x, 1) for x in ordered))
    return order, lax.cummax(jnp.where(changes, index, 0))


def _unsorted(values: Array, order: Array) -> Array:
    return jnp.zeros_like(values).at[order].set(values, unique_indices=True)

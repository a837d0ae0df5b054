"""Several sums in one pass. On a GPU each would be a kernel, whose launch outweighs its work."""

import operator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

Terms = tuple[Array, ...]


def sums(*terms: Array) -> Terms:
    """Of real arrays that broadcast together, over the last axis."""
    return _sums(tuple(x.astype(jnp.float32) for x in jnp.broadcast_arrays(*terms)))


@jax.custom_jvp
def _sums(terms: Terms) -> Terms:
    zeros, axis = (np.float32(0),) * len(terms), terms[0].ndim - 1
    return tuple(lax.reduce(terms, zeros, lambda a, b: tuple(map(operator.add, a, b)), (axis,)))


@_sums.defjvp
def _change(given: tuple[Terms], moved: tuple[Terms]) -> tuple[Terms, Terms]:
    return _sums(*given), tuple(x.sum(axis=-1) for x in moved[0])

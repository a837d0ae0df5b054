"""Complex values with several registers in each lane."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.shared.complex_pair import Complex


def move(rename: Callable[..., Any], first: Complex, *others: Complex) -> Complex:
    """`lanes.rearrange`."""
    return first.map(functools.partial(lanes.rearrange, rename), *others)


def unstack(values: Complex) -> list[Complex]:
    return list(map(Complex, lanes.unstack(values.re), lanes.unstack(values.im)))


def total(values: Complex) -> Complex:
    """Over the first axis."""
    return values.map(functools.partial(lanes.fold, operator.add))


def sum_products(pairs: Iterable[tuple[Complex, Complex]], start: Complex | None = None) -> Complex:
    for first, second in pairs:
        start = first * second if start is None else start.plus_product(first, second)
    assert start is not None
    return start


def where(condition: Array, values: Complex) -> Complex:
    """Zero elsewhere."""
    return values.map(lambda part: jnp.where(condition, part, jnp.float32(0)))


def zeros(shape: tuple[int, ...]) -> Complex:
    nothing = lanes.spread(jnp.float32(0), (*shape, *lanes.lane_index().shape))
    return Complex(nothing, nothing)

"""One axis of a Gray-coded QAM constellation (TS 38.211 §5.1), and the LLRs of its bits."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

MIN_NOISE_VAR = 1e-18  # Symbols have unit energy, so this limit is relative.


def amplitude(signs: Sequence[Any]) -> Any:
    """From 1 − 2·bit for each of the axis's bits."""
    value = signs[-1]
    for depth, sign in enumerate(reversed(signs[:-1]), 1):
        value = sign * (2**depth - value)
    return value * math.sqrt(1.5 / (4 ** len(signs) - 1))


def axis_llrs(
    values: Array, sharpness: Array, num_bits: int, exact: bool, frozen: Callable[[Array], Array]
) -> list[Array]:
    """`sharpness` is the reciprocal of the complex noise's variance. `frozen` stops a derivative."""
    labels = list(itertools.product((1, -1), repeat=num_bits))
    # −(value − point)², without the value², which all points share.
    scores = [(2 * point) * values - point**2 for point in map(amplitude, labels)]

    def evidence(bit: int, sign: int) -> tuple[Array, Any]:
        own = [score for score, label in zip(scores, labels, strict=True) if label[bit] == sign]
        best = functools.reduce(jnp.maximum, own)
        if not exact or len(own) == 1:
            return best, None
        best = frozen(best)
        return best, functools.reduce(operator.add, (jnp.exp((x - best) * sharpness) for x in own))

    def llr(bit: int) -> Array:
        (zero, zero_sum), (one, one_sum) = evidence(bit, 1), evidence(bit, -1)
        nearest = (zero - one) * sharpness
        return nearest if zero_sum is None else nearest + (jnp.log(zero_sum) - jnp.log(one_sum))

    return list(map(llr, range(num_bits)))

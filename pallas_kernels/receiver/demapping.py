"""The LLRs of one axis of a QAM symbol, with one exponential for each point."""

import functools
import itertools
import math
import operator
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.shared.constellation import amplitude

Combine = Callable[[Array, Array], Array]


def axis_llrs(values: Array, sharpness: Array, num_bits: int, exact: bool) -> list[Array]:
    """`sharpness` is the reciprocal of the complex noise's variance.

    Likelihoods are relative to the nearest point's. Where all those of a bit's value underflow,
    which takes an LLR beyond ±87, the largest stands for their sum.
    """
    # The first bit changes fastest, so that the subsets of the later ones share their terms.
    labels = [label[::-1] for label in itertools.product((1, -1), repeat=num_bits)]
    sharpness *= 1 / math.log(2)
    scaled = values * sharpness
    # −(value − point)², without the value², which all points share.
    scores = [(2 * point) * scaled - point**2 * sharpness for point in map(amplitude, labels)]

    def of_subsets(combine: Combine, each: list[Array]) -> list[list[Array]]:
        """For each bit, over the points where it is 0, and over those where it is 1."""
        if len(each) == 1:
            return []
        own = [functools.reduce(combine, each[value::2]) for value in (0, 1)]
        return [own, *of_subsets(combine, list(map(combine, each[0::2], each[1::2])))]

    evidence = of_subsets(jnp.maximum, scores)
    if exact and num_bits > 1:
        best = jnp.maximum(*evidence[-1])
        sums = of_subsets(operator.add, [lanes.exp2(score - best) for score in scores])
        evidence = [
            [
                jnp.maximum(largest, lanes.log2(total) + best)
                for largest, total in zip(*pair, strict=True)
            ]
            for pair in zip(evidence, sums, strict=True)
        ]
    return [(zero - one) * math.log(2) for zero, one in evidence]

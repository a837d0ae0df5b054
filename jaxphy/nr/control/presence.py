"""Tell a codeword from noise.

A codeword's *discrepancy* is the sum of the magnitudes of the levels that contradict it. In noise,
or in other scrambled data, each sign is a fair coin whatever the magnitudes aᵢ are. So a given
codeword has a discrepancy of d or less with a probability of at most

    exp(s·d) · ∏ (1 + exp(−s·aᵢ)) / 2    for any s > 0 (Chernoff), and
    3.18 · Q((Σ aᵢ − 2d) / ‖a‖)          with Gauss's tail Q (Bentkus and Dzindzalieta).

The second is the tighter for many levels and mild odds. Neither needs the noise's power or law.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Int32
from scipy.special import ndtri

_GAUSSIAN_EXCESS = 3.18
# Multiples of the s that is best for many small levels. Few or unequal ones need more, and the
# last leaves only the count of those that are not zero.
_STRETCHES = np.array([1, 1.15, 1.35, 1.6, 2, 2.6, 3.6, 6, 12, 30, 100, 1e8], np.float32)


def chernoff_limit(levels: Int32[Array, "word width"], surprise: Any) -> Float32[Array, " word"]:
    """A discrepancy that noise stays above, for a given codeword, but for odds of 2^−surprise."""
    magnitudes, nats = abs(levels).astype(jnp.float32), math.log(2) * surprise[:, None]
    norm = jnp.maximum(jnp.linalg.norm(magnitudes, axis=1, keepdims=True), 1)
    slopes = _STRETCHES[None] * jnp.sqrt(8 * nats) / norm
    factors = 0.5 + 0.5 * jnp.exp(-slopes[:, :, None] * magnitudes[:, None])
    return ((-jnp.log(factors).sum(axis=2) - nats) / slopes).max(axis=1)


def limit_for_short_words(
    levels: Int32[Array, "word width"], num_bits: Any, max_bits: int, false_alarm: float
) -> Float32[Array, " word"]:
    """A discrepancy that noise stays above, for all codewords, but for odds of `false_alarm`."""
    odds = false_alarm / 2.0 ** np.arange(max_bits + 1)
    surprise, deviations = (
        jnp.asarray(table, jnp.float32)[num_bits]
        for table in (-np.log2(odds), -ndtri(odds / _GAUSSIAN_EXCESS))
    )
    magnitudes = abs(levels).astype(jnp.float32)
    gaussian = (magnitudes.sum(axis=1) - deviations * jnp.linalg.norm(magnitudes, axis=1)) / 2
    return jnp.maximum(gaussian, chernoff_limit(levels, surprise))

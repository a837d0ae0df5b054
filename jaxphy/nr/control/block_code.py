"""The codes for 1 to 11 bits (TS 38.212 §5.3.3), and their maximum-likelihood decoder.

A *carrying* bit is a coded bit that is not the placeholder x. The sequence of those is linear in
the payload, and repeats after 1, 3 or 32.
"""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int32

from jaxphy.nr.control.code_tables import code_table
from jaxphy.nr.control.words import MAX_SHORT_BITS, ControlWords, array_module

PERIOD = 96
PLACEHOLDER_X, PLACEHOLDER_Y = -1, -2


def num_carrying_bits(xp: Any, words: ControlWords) -> Any:
    pairs = words.num_coded_bits // _pair_spacing(xp, words)
    return xp.where(_has_placeholders(words), 2 * pairs, words.num_coded_bits)


def coded_index(xp: Any, words: ControlWords, carrying: Any) -> Any:
    """Where a carrying bit lies among the coded bits."""
    return (carrying >> 1) * _pair_spacing(xp, words) + (carrying & 1)


def carrying_index(words: ControlWords, index: Array) -> tuple[Array, Array]:
    """The inverse of `coded_index`, and the placeholder that is there, or else 0."""
    pair, place = jnp.divmod(index, _pair_spacing(jnp, words))
    is_y = _has_placeholders(words) & (words.num_bits == 1) & (place == 1)
    placeholder = jnp.where(place > 1, PLACEHOLDER_X, PLACEHOLDER_Y * is_y.astype(jnp.int32))
    return 2 * pair + place, placeholder


def encode_blocks(payload: Int32[Array, " word"], num_bits: Any) -> Int32[Array, "word period"]:
    """The carrying bits of payloads, which are numbers whose highest bit is sent first."""
    return _carrying_bits(payload[:, None], num_bits)[:, 0]


def decode_blocks(
    levels: Int32[Array, "word period"], num_bits: Any, max_bits: int
) -> tuple[Int32[Array, " word"], Int32[Array, " word"]]:
    """The likeliest payloads, and the sum of the levels that contradict each."""
    # A codeword is that of the payload's high bits plus that of its low ones, so one product of
    # two small matrices holds every correlation. Its sums are whole numbers, and exact.
    payloads = np.arange(2**max_bits, dtype=np.int32).reshape(-1, 2 ** (max_bits // 2))
    high, low = (
        (1 - 2 * _carrying_bits(part[None], num_bits)).astype(jnp.float32)
        for part in (payloads[:, 0], payloads[0])
    )
    weighted = high * levels.astype(jnp.float32)[:, None]
    scores = jnp.einsum("whp,wlp->whl", weighted, low, precision="highest")
    exists = payloads.reshape(1, -1) >> num_bits[:, None] == 0
    scores = jnp.where(exists, scores.reshape(len(levels), -1), -jnp.inf)
    total = abs(levels).sum(axis=1, dtype=jnp.int32)
    return lax.argmax(scores, 1, jnp.int32), total - scores.max(axis=1).astype(jnp.int32) >> 1


def _has_placeholders(words: ControlWords) -> Any:
    return (words.num_bits <= 2) & (words.modulation_order > 1)


def _pair_spacing(xp: Any, words: ControlWords) -> Any:
    return xp.where(_has_placeholders(words), words.modulation_order, 2)


def _carrying_bits(payloads: Any, num_bits: Any) -> Array:
    """`[word, payload, period]`."""
    masks = array_module(num_bits).asarray(_masks())[num_bits]
    return lax.population_count(payloads[:, :, None] & masks[:, None]) & 1


@functools.cache
def _masks() -> np.ndarray:
    """`[num_bits, period]`: the bits of a payload that each carrying bit sums."""
    basis = code_table("block_code_basis")
    longer = [basis[:, :n] @ (1 << np.arange(n)[::-1]) for n in range(3, MAX_SHORT_BITS + 1)]
    cycles = [[0], [0b1], [0b10, 0b01, 0b11], *longer]
    return np.stack([np.resize(cycle, PERIOD) for cycle in cycles]).astype(np.int32)

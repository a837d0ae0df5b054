"""The codes for 1 to 11 bits (TS 38.212 §5.3.3).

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


def placeholder_index(xp: Any, words: ControlWords, number: Any) -> Any:
    """Likewise for a placeholder x."""
    pair, place = xp.divmod(number, xp.maximum(_pair_spacing(xp, words) - 2, 1))
    return pair * _pair_spacing(xp, words) + 2 + place


def carrying_index(words: ControlWords, index: Array) -> tuple[Array, Array]:
    """The inverse of `coded_index`, and the placeholder that is there, or else 0."""
    pair, place = jnp.divmod(index, _pair_spacing(jnp, words))
    is_y = _has_placeholders(words) & (words.num_bits == 1) & (place == 1)
    placeholder = jnp.where(place > 1, PLACEHOLDER_X, PLACEHOLDER_Y * is_y.astype(jnp.int32))
    return 2 * pair + place, placeholder


def carrying_bits(payloads: Any, num_bits: Any) -> Int32[Array, "word payload period"]:
    """Encode `[word, payload]`: numbers whose highest of `num_bits` bits is the first."""
    masks = array_module(num_bits).asarray(_masks())[num_bits]
    return lax.population_count(payloads[:, :, None] & masks[:, None]) & 1


def _has_placeholders(words: ControlWords) -> Any:
    return (words.num_bits <= 2) & (words.modulation_order > 1)


def _pair_spacing(xp: Any, words: ControlWords) -> Any:
    return xp.where(_has_placeholders(words), words.modulation_order, 2)


@functools.cache
def _masks() -> np.ndarray:
    """`[num_bits, period]`: the bits of a payload that each carrying bit sums."""
    basis = code_table("block_code_basis")
    longer = [basis[:, :n] @ (1 << np.arange(n)[::-1]) for n in range(3, MAX_SHORT_BITS + 1)]
    cycles = [[0], [0b1], [0b10, 0b01, 0b11], *longer]
    return np.stack([np.resize(cycle, PERIOD) for cycle in cycles]).astype(np.int32)

"""From the LLRs of a word of 1 to 11 bits to its likeliest payload, and whether any was sent."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int32

from jaxphy.nr.coding.packed import WIDTH
from jaxphy.nr.control import block_code
from jaxphy.nr.control.block_code import PERIOD
from jaxphy.nr.control.combining import add_copies, to_levels
from jaxphy.nr.control.presence import limit_for_short_words
from jaxphy.nr.control.words import MAX_SHORT_BITS, ControlWords, array_module, largest
from pallas_kernels.shared.sizes import ceil_div


def decode_blocks(
    read: Callable[[Any, Any], Array],
    operands: Any,
    word: Any,
    words: ControlWords,
    max_bits: int,
    false_alarm: float,
) -> tuple[Int32[Array, "word 1"], Bool[Array, " word"]]:
    """Each payload, packed with the first bit on top, and whether it stands out from noise."""
    max_bits = largest(words.num_bits, min(max_bits, MAX_SHORT_BITS))
    levels = to_levels(_recover(read, operands, word, words))
    payload, discrepancy = _likeliest(levels[:, :PERIOD], words.num_bits, max_bits)
    # Placeholders say nothing of the payload, but data in their place would seldom match them.
    discrepancy += jnp.maximum(-levels[:, PERIOD:], 0).sum(axis=1, dtype=jnp.int32)
    limit = limit_for_short_words(levels, words.num_bits, max_bits, false_alarm)
    return (payload << WIDTH - words.num_bits)[:, None], discrepancy.astype(jnp.float32) < limit


def _recover(
    read: Callable[[Any, Any], Array], operands: Any, word: Any, words: ControlWords
) -> Array:
    """`[word, 2 * period]`: the LLRs of the carrying bits, and then of the placeholders x."""
    xp = array_module(words)
    num_carrying = block_code.num_carrying_bits(xp, words)
    counts = xp.stack([num_carrying, words.num_coded_bits - num_carrying], axis=1).ravel()

    def read_copies(row: Any, copy: Any) -> tuple[Array, Any]:
        xp = array_module(row)
        number, sizes = jax.tree.map(lambda x: xp.asarray(x)[row >> 1][:, None], (word, words))
        own = PERIOD * copy + np.arange(PERIOD, dtype=np.int32)[None]
        exists = own < xp.asarray(counts)[row][:, None]
        own = xp.where(exists, own, 0)
        kinds = block_code.coded_index(xp, sizes, own), block_code.placeholder_index(xp, sizes, own)
        return read(number, xp.where(row[:, None] & 1 == 0, *kinds)), exists

    return add_copies(read_copies, ceil_div(counts, PERIOD), PERIOD, operands).reshape(
        -1, 2 * PERIOD
    )


def _likeliest(
    levels: Int32[Array, "word period"], num_bits: Any, max_bits: int
) -> tuple[Int32[Array, " word"], Int32[Array, " word"]]:
    """The likeliest payloads, and the sum of the levels that contradict each."""
    # A codeword is that of the payload's high bits plus that of its low ones, so one product of
    # two small matrices holds every correlation. Its sums are whole numbers, and exact.
    payloads = np.arange(2**max_bits, dtype=np.int32).reshape(-1, 2 ** (max_bits // 2))
    high, low = (
        (1 - 2 * block_code.carrying_bits(part[None], num_bits)).astype(jnp.float32)
        for part in (payloads[:, 0], payloads[0])
    )
    weighted = high * levels.astype(jnp.float32)[:, None]
    scores = jnp.einsum("whp,wlp->whl", weighted, low, precision="highest")
    exists = payloads.reshape(1, -1) >> num_bits[:, None] == 0
    scores = jnp.where(exists, scores.reshape(len(levels), -1), -jnp.inf)
    total = abs(levels).sum(axis=1, dtype=jnp.int32)
    return lax.argmax(scores, 1, jnp.int32), total - scores.max(axis=1).astype(jnp.int32) >> 1

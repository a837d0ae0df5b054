"""The channel codes of uplink control information, for any mix of words (TS 38.212 §6.3.2).

`max_bits` is static and bounds the words' sizes. A word that is longer, or does not fit its coded
bits, is taken for padding.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int8, Int32, UInt8, UInt32

from jaxphy._core import checks
from jaxphy._core.dispatch import Implementation, check_implementation
from jaxphy.nr.coding.packed import WIDTH, first_bits, join_bits, take, window
from jaxphy.nr.control import block_code, polar_code
from jaxphy.nr.control.block_code import PERIOD, PLACEHOLDER_X, PLACEHOLDER_Y
from jaxphy.nr.control.block_decoder import decode_blocks
from jaxphy.nr.control.polar_code import MAX_LENGTH, Code, Segments
from jaxphy.nr.control.polar_decoder import decode_segments
from jaxphy.nr.control.polar_encoder import encode_segments
from jaxphy.nr.control.triangle import Triangle
from jaxphy.nr.control.words import (
    MAX_CONTROL_BITS,
    MAX_SHORT_BITS,
    ControlWords,
    array_module,
    largest,
    map_chosen,
)
from pallas_kernels.shared.sizes import ceil_div

__all__ = [
    "MAX_CONTROL_BITS",
    "PLACEHOLDER_X",
    "PLACEHOLDER_Y",
    "ControlWords",
    "DecodedWords",
    "Encoded",
    "coded_bits",
    "decode_words",
    "encode_words",
    "fits",
]


class Encoded(NamedTuple):
    """One period of each codeword, from which `coded_bits` picks."""

    periods: UInt32[Array, "word segment element"]
    sizes: Int32[Array, "word size"]  # in one array, so that one gather finds them


class DecodedWords(NamedTuple):
    data: UInt8[Array, "word byte"]  # the best guess even if not `ok`, and then zeros
    ok: Bool[Array, " word"]


def check_false_alarm(false_alarm: Any) -> float:
    return checks.static_real("false_alarm", false_alarm, 1e-12, 1)


def fits(xp: Any, words: ControlWords) -> Any:
    """Whether each word has enough coded bits. Padding has."""
    has_room = polar_code.has_room(xp, polar_code.segment_of(xp, words, 0))
    is_short = words.num_bits <= MAX_SHORT_BITS
    return xp.where(is_short, words.num_bits <= words.num_coded_bits, has_room)


def encode_words(data: UInt8[Array, "word byte"], words: ControlWords, max_bits: int) -> Encoded:
    """Encode payloads that are packed as by `np.packbits`."""
    xp, words, max_bits = _usable(words, max_bits)
    shape = len(data), polar_code.max_segments(max_bits), MAX_LENGTH // WIDTH
    periods = jnp.zeros((shape[0] * shape[1], shape[2]), jnp.uint32)

    def packed(bits: Array) -> Array:
        elements = join_bits(bits.astype(jnp.uint32).reshape(len(bits), -1, WIDTH))
        return jnp.pad(elements, ((0, 0), (0, shape[2] - elements.shape[1])))

    def encode_polar(index: Any, segments: Segments) -> Array:
        return packed(encode_segments(data, index // shape[1], segments, max_bits))

    def encode_short(word: Any, num_bits: Any) -> Array:
        first, second = (take(data, word, byte).astype(jnp.int32) for byte in (0, 1))
        payload = (first << 8 | second) >> 16 - num_bits
        return packed(block_code.carrying_bits(payload[:, None], num_bits)[:, 0])

    segments = _segments(xp, words, max_bits)
    if max_bits > MAX_SHORT_BITS:
        chosen = segments.num_bits > 0
        periods = map_chosen(encode_polar, chosen, segments, periods, MAX_LENGTH, data)
    periods = periods.reshape(shape)
    firsts = map_chosen(encode_short, _is_short(words), words.num_bits, periods[:, 0], PERIOD, data)

    code = Code.of(xp, polar_code.segment_of(xp, words, 0))
    triangle = Triangle.holding(xp, code.num_coded_bits)
    sizes = [*(x[:, None] for x in words), code.num_coded_bits, code.length, *triangle]
    return Encoded(periods.at[:, 0].set(firsts), jnp.asarray(xp.concatenate(sizes, axis=1)))


def coded_bits(
    encoded: Encoded, word: Int32[Array, "..."], index: Int32[Array, "..."]
) -> Int8[Array, "..."]:
    """Words' bits after rate matching: 0, 1 or a placeholder. Any of those if out of range."""
    word, index = jnp.broadcast_arrays(word, index)
    *sizes, per_segment, length, side, height, left_over = jnp.unstack(
        take(encoded.sizes, word), axis=-1
    )
    words = ControlWords(*sizes)
    carrying, placeholder = block_code.carrying_index(words, index)
    segment = (index >= per_segment).astype(jnp.int32)
    turn = Triangle(side, height, left_over).written_at(jnp, index - segment * per_segment)
    place = jnp.where(_is_short(words), carrying % PERIOD, turn & length - 1)
    element = take(encoded.periods, word, segment, place >> 5).astype(jnp.int32)
    # Two segments may leave one bit over.
    bit = jnp.where(index < 2 * per_segment, element >> (~place & WIDTH - 1) & 1, 0)
    return jnp.where(placeholder < 0, placeholder, bit).astype(jnp.int8)


def decode_words(
    read: Callable[[Any, Any, Any], Array],
    operands: Any,
    words: ControlWords,
    max_bits: int,
    *,
    false_alarm: float = 0.01,
    implementation: Implementation = "auto",
) -> DecodedWords:
    """Decode from `read(operands, word, index)`, the float32 LLRs of words' coded bits.

    A placeholder y must be descrambled like the bit before it, and an x must be positive if it was
    sent. Noise is `ok` for a word of up to 11 bits with a probability of at most `false_alarm`. A
    longer one must also pass its CRC.
    """
    check_implementation(implementation)
    false_alarm = check_false_alarm(false_alarm)
    num_bytes = ceil_div(max_bits, 8)
    xp, words, max_bits = _usable(words, max_bits)
    count, per_word = len(words.num_bits), polar_code.max_segments(max_bits)
    read_llr = functools.partial(read, operands)

    def decode_polar(index: Any, segments: Segments) -> DecodedWords:
        word = index // per_word
        message, ok = decode_segments(read_llr, operands, word, segments, max_bits, implementation)
        data = _to_bytes(message, segments.first_bit, segments.num_bits, num_bytes)
        return DecodedWords(data, ok)

    def decode_short(word: Any, words: ControlWords) -> DecodedWords:
        message, ok = decode_blocks(read_llr, operands, word, words, max_bits, false_alarm)
        return DecodedWords(_to_bytes(message, 0 * word, words.num_bits, num_bytes), ok)

    def blank(count: int) -> DecodedWords:
        return DecodedWords(jnp.zeros((count, num_bytes), jnp.uint8), jnp.zeros(count, bool))

    decoded = blank(count)
    if max_bits > MAX_SHORT_BITS:
        segments = _segments(xp, words, max_bits)
        chosen = segments.num_bits > 0
        data, ok = map_chosen(
            decode_polar, chosen, segments, blank(count * per_word), MAX_LENGTH, operands
        )
        # A word's segments fill different bits.
        data = data.reshape(count, per_word, -1).sum(axis=1, dtype=jnp.uint8)
        ok = (ok | ~chosen).reshape(count, -1).all(axis=1) & chosen[::per_word]
        decoded = DecodedWords(data, ok)
    return map_chosen(decode_short, _is_short(words), words, decoded, PERIOD, operands)


def _usable(words: ControlWords, max_bits: int) -> tuple[Any, ControlWords, int]:
    """The words' array module, the words with zeros for padding, and the bound on their bits."""
    max_bits = checks.static_int("max_bits", max_bits, 1, MAX_CONTROL_BITS)
    xp = array_module(words)
    is_used = (words.num_bits > 0) & (words.num_bits <= max_bits) & fits(xp, words)
    words = ControlWords(*(xp.where(is_used, x, 0).astype(xp.int32) for x in words))
    return xp, words, largest(words.num_bits, max_bits)


def _is_short(words: ControlWords) -> Any:
    return (words.num_bits > 0) & (words.num_bits <= MAX_SHORT_BITS)


def _segments(xp: Any, words: ControlWords, max_bits: int) -> Segments:
    """As many for each word as any may have. Those that it lacks are padding."""
    polar = ControlWords(*(xp.where(_is_short(words), 0, x)[:, None] for x in words))
    numbers = np.arange(polar_code.max_segments(max_bits), dtype=np.int32)[None]
    return Segments(*(x.ravel() for x in polar_code.segment_of(xp, polar, numbers)))


def _to_bytes(message: Array, first_bit: Any, num_bits: Any, num_bytes: int) -> Array:
    """Bytes that hold the start of each packed message from `first_bit` on, and else zeros."""
    start = 8 * np.arange(num_bytes, dtype=np.int32)[None] - first_bit[:, None]
    rows = WIDTH * message.shape[1] * np.arange(len(message), dtype=np.int32)[:, None]
    bits = window(message.ravel().astype(jnp.uint32), jnp.asarray(rows + start))
    is_payload = first_bits(num_bits[:, None] - start) & ~first_bits(-start)
    return ((bits & is_payload) >> WIDTH - 8).astype(jnp.uint8)

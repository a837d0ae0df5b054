"""The rules of the uplink's polar code (TS 38.212 §5.2.1, §5.3.1, §5.4.1 and §6.3.1.2).

Each takes `xp`, which is NumPy for known sizes and `jax.numpy` for traced ones.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from jaxphy.nr.control.code_tables import code_table
from jaxphy.nr.control.words import ControlWords, largest
from jaxphy.nr.grid.shift_register import powers_of_x

MAX_LENGTH = 1024
PARITY_PERIOD = 5  # A parity bit sums the earlier bits at a multiple of this distance.
MAX_CRC_LENGTH = 11

_MIN_LENGTH = _NUM_SUB_BLOCKS = 32
_CRC_6, _CRC_11 = 0x61, 0xE21
_MAX_BITS_WITH_PARITY = 19
_ALWAYS_SPLIT, _SPLIT_IF_LONG, _LONG = 1013, 360, 1088


class Segments(NamedTuple):
    """The parts of words that are coded alone. All are int32, and zero for padding."""

    num_bits: Any  # with the filler of an odd word
    num_coded_bits: Any
    first_bit: Any  # in the word; −1 is the filler
    first_coded_bit: Any


class Capacity(NamedTuple):
    """What sets the shapes."""

    length: int
    num_inputs: int


class Code(NamedTuple):
    """Segments' codes, as int32 `[segment, 1]`."""

    num_bits: Any
    crc_length: Any
    num_parity_bits: Any
    num_coded_bits: Any  # E
    length: Any  # N
    num_punctured: Any

    @classmethod
    def of(cls, xp: Any, segments: Segments) -> "Code":
        num_bits, num_coded = segments.num_bits[:, None], segments.num_coded_bits[:, None]
        crc_length, num_parity_bits = _check_bits(xp, num_bits)
        with_crc = num_bits + crc_length
        length = _length_from(xp, num_coded)
        is_halved = (16 * num_coded <= 9 * length) & (16 * with_crc < 9 * num_coded)
        length = xp.where(is_halved, length >> 1, length)
        length = xp.clip(length, _MIN_LENGTH, _length_from(xp, 8 * with_crc))
        num_punctured = xp.where(16 * with_crc <= 7 * num_coded, length - num_coded, 0)
        num_punctured = xp.maximum(num_punctured, 0)
        return cls(num_bits, crc_length, num_parity_bits, num_coded, length, num_punctured)

    @property
    def num_inputs(self) -> Any:
        """How many inputs of the transform are not frozen."""
        return self.num_bits + self.crc_length + self.num_parity_bits

    def capacity(self, max_bits: int) -> Capacity:
        num_inputs = min(max_bits, _ALWAYS_SPLIT - 1) + MAX_CRC_LENGTH
        length = int(_length_from(np, np.array(8 * num_inputs)))
        return Capacity(largest(self.length, length), largest(self.num_inputs, num_inputs))

    def sent_bit(self, xp: Any, turn: Any) -> Any:
        """Which bit of the codeword rate matching takes in some turn."""
        return self._moved(xp, _sub_block_order(), turn + self.num_punctured)

    def first_turn(self, xp: Any, bit: Any) -> Any:
        """The inverse of `sent_bit`: negative if the bit is punctured, from E on if shortened."""
        order = np.argsort(_sub_block_order()).astype(np.int32)
        return self._moved(xp, order, bit) - self.num_punctured

    def _moved(self, xp: Any, order: np.ndarray, index: Any) -> Any:
        size = self.length // _NUM_SUB_BLOCKS
        sub_block = (index & self.length - 1) // size
        return xp.asarray(order)[sub_block] * size + (index & size - 1)


def num_segments(xp: Any, words: ControlWords) -> Any:
    is_long = (words.num_bits >= _SPLIT_IF_LONG) & (words.num_coded_bits >= _LONG)
    return 1 + (is_long | (words.num_bits >= _ALWAYS_SPLIT)).astype(xp.int32)


def max_segments(max_bits: int) -> int:
    return 1 if max_bits < _SPLIT_IF_LONG else 2


def segment_of(xp: Any, words: ControlWords, number: Any) -> Segments:
    """Each word's first or second segment."""
    is_split = num_segments(xp, words) - 1
    num_bits, num_coded = words.num_bits + is_split >> is_split, words.num_coded_bits >> is_split
    first_bit = number * num_bits - (words.num_bits & is_split)
    sizes = num_bits, num_coded, first_bit, number * num_coded
    return Segments(*(xp.where(number <= is_split, x, 0) for x in sizes))


def has_room(xp: Any, segments: Segments) -> Any:
    return segments.num_bits + sum(_check_bits(xp, segments.num_bits)) <= segments.num_coded_bits


def input_roles(xp: Any, code: Code, width: int) -> tuple[Any, Any]:
    """bool `[segment, width]`: the inputs that carry the payload and its CRC, and parity bits."""
    by_reliability = code_table("polar_reliability")[::-1, 0]
    inputs = by_reliability[by_reliability < width][None]
    is_allowed = _is_allowed(xp, code, inputs)
    rank = xp.cumsum(is_allowed, axis=1, dtype=xp.int32)
    is_kept = is_allowed & (rank <= code.num_inputs)

    with_crc = code.num_bits + code.crc_length
    # With many coded bits, one parity bit moves to the input that reaches fewest of them.
    moves = (code.num_parity_bits > 0) & (code.num_coded_bits - with_crc + 3 > 192)
    weight = np.bitwise_count(inputs).astype(np.int32) * MAX_LENGTH + rank
    weight = xp.where(is_allowed & (rank <= with_crc), weight, MAX_LENGTH**2)
    is_lightest = weight == weight.min(axis=1, keepdims=True)
    is_parity = is_kept & xp.where(moves, (rank > with_crc + 1) | is_lightest, rank > with_crc)
    in_order = np.argsort(inputs[0])
    return (is_kept & ~is_parity)[:, in_order], is_parity[:, in_order]


def crc_terms(xp: Any, code: Code, place: Any) -> Any:
    """What a one at some place of the payload or its CRC adds to the CRC's remainder."""
    exponent = xp.clip(code.num_bits + code.crc_length - 1 - place, 0, MAX_LENGTH - 1)
    return xp.asarray(_crc_powers())[(code.crc_length == MAX_CRC_LENGTH).astype(xp.int32), exponent]


def _is_allowed(xp: Any, code: Code, inputs: Any) -> Any:
    """Rate matching bars the inputs of the bits that it drops, and puncturing also the first."""
    length, num_coded = code.length, code.num_coded_bits
    turn = code.first_turn(xp, inputs)
    is_early = xp.where(
        4 * num_coded >= 3 * length,
        4 * inputs < 3 * length - 2 * num_coded,
        16 * inputs < 9 * length - 4 * num_coded,
    )
    is_sent = (inputs < length) & (turn >= 0) & (turn < num_coded)
    return is_sent & ~(is_early & (code.num_punctured > 0))


def _check_bits(xp: Any, num_bits: Any) -> tuple[Any, Any]:
    """The numbers of CRC and parity bits."""
    has_parity = ((num_bits > 0) & (num_bits <= _MAX_BITS_WITH_PARITY)).astype(xp.int32)
    is_longer = (num_bits > _MAX_BITS_WITH_PARITY).astype(xp.int32)
    return 6 * has_parity + MAX_CRC_LENGTH * is_longer, 3 * has_parity


def _length_from(xp: Any, at_least: Any) -> Any:
    """The least length of a code that is at least so long, or else the greatest."""
    doublings = sum((at_least > _MIN_LENGTH << i).astype(xp.int32) for i in range(5))
    return _MIN_LENGTH << doublings


def _sub_block_order() -> np.ndarray:
    return code_table("polar_subblock_interleaver")[:, 0]


@functools.cache
def _crc_powers() -> np.ndarray:
    return np.stack([powers_of_x(p, MAX_LENGTH) for p in (_CRC_6, _CRC_11)]).astype(np.int32)

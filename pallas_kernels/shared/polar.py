"""The rules of polar list decoding, which its kernel and its XLA version follow exactly.

Decoding takes a *step* for each input of the transform that is not frozen. A step is one int32:
the input's position, what a one there adds to a path's checks, and whether it is a parity bit.
A path's *checks* are the CRC's remainder, the five running parities and a bit for a dead path.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

LIST_SIZE = 8
RUN_LENGTH = 32
TOTAL_LEVEL = 2**20  # the sum of a codeword's magnitudes, but for rounding
KNOWN_LEVEL = 2 * TOTAL_LEVEL  # of a shortened bit, which outweighs all the others

_POSITION_BITS, _CRC_BITS, _PARITY_BITS = 10, 11, 5
_CHECK_BITS = _CRC_BITS + _PARITY_BITS
DEAD = 1 << _CHECK_BITS
_FAILED = DEAD | 2**_CRC_BITS - 1
# A key sorts by death, then by discrepancy, and then by the candidate's number.
_CANDIDATE_BITS, _DISCREPANCY_BITS = 4, 22


def pack_step(position: Any, crc_term: Any, parity_group: Any, is_parity: Any) -> Any:
    term = crc_term | 1 << _CRC_BITS + parity_group
    return position | (term | is_parity << _CHECK_BITS) << _POSITION_BITS


def position_of(step: Array) -> Array:
    return step & 2**_POSITION_BITS - 1


def run_of(step: Array) -> Array:
    return position_of(step) >> 5


def num_message_bits(step: Array) -> Array:
    """1, or 0 for a parity bit."""
    return 1 - (step >> _POSITION_BITS + _CHECK_BITS)


def checks_after(checks: Array, step: Array, bit: Array | int) -> Array:
    """A bit of the message adds its term, and a wrong parity bit kills the path."""
    term = step >> _POSITION_BITS & 2**_CHECK_BITS - 1
    added, is_message = checks ^ term * bit, num_message_bits(step)
    is_wrong = jnp.minimum(added & term, 1)
    return is_message * added + (1 - is_message) * (checks | DEAD * is_wrong)


def has_failed(checks: Array) -> Array:
    return checks & _FAILED != 0


def sum_of_two(first: Array, second: Array) -> Array:
    """The level of the sum of two bits, by the min-sum rule."""
    return jnp.maximum(jnp.minimum(first, second), -jnp.maximum(first, second))


def against_zero(level: Array) -> Array:
    """What deciding for a zero adds to the discrepancy."""
    return jnp.maximum(-level, 0)


def key_of(discrepancy: Array, checks: Array, path: Array, bit: Array | int) -> Array:
    is_dead, discrepancy = checks >> _CHECK_BITS, jnp.minimum(discrepancy, KNOWN_LEVEL)
    return (is_dead << _DISCREPANCY_BITS | discrepancy) << _CANDIDATE_BITS | 2 * path + bit


def split_key(key: Array) -> tuple[Array, Array, Array]:
    """The discrepancy, the path and its next bit."""
    return key >> _CANDIDATE_BITS & 2**_DISCREPANCY_BITS - 1, key >> 1 & LIST_SIZE - 1, key & 1

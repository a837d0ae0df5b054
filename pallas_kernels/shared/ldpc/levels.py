"""From LLRs to the integer levels that the decoder works on. The kernel and XLA share it.

An LLR's grade is its exponent and the next two bits, so four grades are a factor of two. Its worth
is roughly its information: 0 to `FULL_WORTH`, one for each grade from 0.5 to 8. True LLRs that can
just be decoded are worth a little more than their message. A gain makes all others look like those,
as far as it can without harm to true LLRs that have a weak part.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

# A check's message is its least other input less this many levels, but at least half of that
# input, rounded up. So it is zero only if an input is, and erasures are filled however long the
# chain of checks that leads to them.
OFFSET = 5
MAX_LEVEL = 127
# The limit on an extension row's own bits, and so on its messages. No belief then passes 1,919.
MAX_EXTENSION_LEVEL = 58

FULL_WORTH = 16
NUM_GRADES = 1024
BITS_BELOW_GRADE = 21  # in float32
_GRADE_OF_A_HALF, _GRADE_OF_EIGHT, _LAST_FINITE_GRADE = 504, 520, 1019
_WEAK_GRADES = 8  # Worth that starts so much lower is full for all but weak LLRs, below 2.
_CORE_SLACK = 6  # grades
_FALL_IF_JUST_SPARED, _FALL_PER_GRADE_SPARED = 6, 3  # grades


def grade(llr: Array) -> Array:
    return _as_int(llr) >> BITS_BELOW_GRADE & NUM_GRADES - 1


class Worth(NamedTuple):
    """Both include the fillers."""

    core: Array  # without the extension rows' parity
    whole: Array


class Words(NamedTuple):
    """What `levels_per_unit` needs of the words that take their steps together.

    `worth(start)` is that of a word's LLRs if an LLR of grade `start` counted as 0.5. So a higher
    start is a lower gain, and at zero every LLR but zero has its full worth.
    """

    worth: Callable[[Array], Worth]
    num_known: Array  # the message and the fillers, which would suffice for an ideal code
    message_length: Array
    if_any: Any  # as in `lanes`
    while_any: Any


def levels_per_unit(words: Words) -> Array:
    """8 for LLRs that pass for true ones near the code's limit. The fractions are empirical."""
    message, known = FULL_WORTH * words.message_length, FULL_WORTH * words.num_known
    usual, fillers = 0 * known + _GRADE_OF_A_HALF, known - message
    full, given = words.worth(0 * known), words.worth(usual)
    # Worth beyond `known`: `surplus` if every bit were certain, `excess` as it is, and `aim` as it
    # should be. Codes of a high rate need more of the few bits that they have to spare.
    surplus, excess, heard_core = full.whole - known, given.whole - known, full.core - fillers
    aim = (surplus >> 3) + jnp.minimum(message >> 6, surplus >> 2)

    def suffices(start: Array) -> Array:
        # Seek more than the aim, and step back by what that adds for Gaussian LLRs. Words whose
        # worth hardly rises with the gain, as most of their bits are certain, then keep a margin.
        worth = words.worth(start - 2)
        # Strong parity can reach the aim and yet not decode, so the core must hold its part.
        held = _product(5 * (worth.core - fillers), message + surplus)
        needed = _product(4 * heard_core, message + aim)
        return (worth.whole >= known + aim + (surplus >> 3)) & (held >= needed)

    has_surplus = surplus > 0  # Without one, no gain reaches the aim.
    is_small = has_surplus & (8 * excess < -jnp.minimum(surplus, message))
    is_large = has_surplus & (4 * (excess - aim) > surplus)
    # Decoding cannot start from a core without worth, unless it has many fillers. Where it can,
    # the LLRs may be true and the faint ones noise, which must stay faint.
    is_faint = has_surplus & (given.core - fillers <= heard_core >> 8) & (2 * fillers <= message)

    def adjust(usual: Array) -> Array:
        weak = full.core - words.worth(usual - _WEAK_GRADES).core
        furthest = usual + _allowed_fall(weak, heard_core, message, surplus)
        # With the constant first, Mosaic would make the result unsigned.
        low = jnp.where(~(is_small | is_faint), usual, 0)
        high = jnp.where(is_large, jnp.clip(furthest, usual, NUM_GRADES - 1), usual)
        start = _last_start(words, suffices, low, high)
        # A faint core beside strong parity may still be true, and then needs less of a rise.
        return jnp.where(is_small, start, jnp.clip(usual, start, start + _CORE_SLACK))

    start = words.if_any(is_small | is_large | is_faint, adjust, usual)
    # Grades are logarithms, so this is 8 × 0.5 over the LLR at `start`, to within an eighth.
    quotient = jnp.minimum(_GRADE_OF_EIGHT + _GRADE_OF_A_HALF - start, _LAST_FINITE_GRADE)
    return _as_float(quotient << BITS_BELOW_GRADE)


def _allowed_fall(weak: Array, core: Array, message: Array, surplus: Array) -> Array:
    """How many grades a word may be turned down, given that its weak LLRs may be true and needed.

    The more it can spare beyond their share, the further. It can spare a quarter of the share that
    is surplus, and far less if its core is shorter than the message.
    """
    core = jnp.maximum(core, 1)  # An empty one has nothing at stake.
    covered = jnp.minimum(core, message)
    spare = _product(core, surplus, covered, covered)
    at_stake = _product(4 * weak, message + surplus, message, message)
    grades_spared = _as_int(spare) - _as_int(at_stake) >> BITS_BELOW_GRADE
    return _FALL_IF_JUST_SPARED + _FALL_PER_GRADE_SPARED * grades_spared


def _last_start(words: Words, suffices: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The greatest up to `high` that suffices, or else `low`."""

    def halve(ends: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = ends
        middle = (low + high + 1) >> 1
        rises = suffices(middle) | (low == high)
        return jnp.where(rises, middle, low), jnp.where(rises, high, middle - 1)

    return words.while_any(lambda ends: ends[0] < ends[1], halve, (low, high))[0]


def _product(first: Array, *others: Array) -> Array:
    """In float32, as it is too large for int32."""
    return math.prod((x.astype(jnp.float32) for x in others), start=first.astype(jnp.float32))


def _as_int(value: Array) -> Array:
    return lax.bitcast_convert_type(value, jnp.int32)


def _as_float(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, jnp.float32)

"""From LLRs to the integer levels that the decoder works on. The kernel and XLA share it.

An LLR's grade is its exponent and the next two bits, so four grades are a factor of two. Its worth
is roughly its information: 0 to `FULL_WORTH`, one for each grade from 0.5 to 8. True LLRs that can
just be decoded are worth a little more than their message. A gain makes all others look like those.
"""

from collections.abc import Callable
from typing import Any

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


def grade(llr: Array) -> Array:
    return _as_int(llr) >> BITS_BELOW_GRADE & NUM_GRADES - 1


def levels_per_unit(
    worth: Callable[[Array], Array], num_known: Array, message_length: Array, while_any: Any
) -> Array:
    """8 for LLRs that pass for true ones near the code's limit.

    `worth(start)` is that of a word's LLRs if it rose from that grade. It counts the fillers, and
    so does `num_known`, the bits that would suffice for an ideal code. `while_any` is a loop that
    goes on while any word wants to.
    """
    zero, message, known = 0 * num_known, FULL_WORTH * message_length, FULL_WORTH * num_known
    usual = zero + _GRADE_OF_A_HALF
    # Beyond what an ideal code needs: the most that the LLRs can be worth, and what they are now.
    surplus, excess = worth(zero) - known, worth(usual) - known
    # Codes of a high rate need more of the few bits that they have to spare.
    aim = (surplus >> 3) + jnp.minimum(message >> 6, surplus >> 2)
    is_small, is_large = 8 * excess < -jnp.minimum(surplus, message), 4 * (excess - aim) > surplus
    is_off = (surplus > 0) & (is_small | is_large)

    def bisect(state: tuple[Array, Array]) -> tuple[Array, Array]:
        start, step = state
        return jnp.where(worth(start + step) >= known + aim, start + step, start), step >> 1

    first = jnp.where(is_off, zero, usual), jnp.where(is_off, zero + NUM_GRADES // 2, zero)
    start, _ = while_any(lambda state: state[1] > 0, bisect, first)
    # Mirroring a grade divides, to within an eighth.
    mirrored = jnp.minimum(_GRADE_OF_EIGHT + _GRADE_OF_A_HALF - start, _LAST_FINITE_GRADE)
    return _as_float(mirrored << BITS_BELOW_GRADE)


def magnitude_in_levels(llr: Array, per_unit: Array, is_core: Array) -> Array:
    """Not yet rounded. Only zero is less than a level, so a faint bit is no erasure."""
    limit = MAX_EXTENSION_LEVEL + (MAX_LEVEL - MAX_EXTENSION_LEVEL) * is_core.astype(jnp.float32)
    return jnp.minimum(jnp.maximum(abs(llr) * per_unit, (llr != 0).astype(jnp.float32)), limit)


def _as_int(value: Array) -> Array:
    return lax.bitcast_convert_type(value, jnp.int32)


def _as_float(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, jnp.float32)

"""From LLRs to the integer levels that the decoder works on. The kernel and XLA share it.

Both must choose the same gain for a word, so its sums cannot depend on the order of lanes: a lane
adds up its columns in turn, and lanes are added as integers.
"""

from collections.abc import Callable, Sequence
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

_LOG_LEVELS_PER_UNIT = 3  # Levels are eighths of an LLR.
_MAX_LOG_GAIN = 120
_CERTAIN = 16.0  # Above the highest level.
# Sums of magnitudes for a message bit. Not quite round, so that LLRs such as ±1 are on no edge.
_LEAST_SUM, _AMPLE_SUM, _MOST_SUM = 7.9, 9.9, 19.9
_INVERSE_ROOT = 0x5F3759DF  # Less half a float's bits, this is its inverse root to 4%.
_ROUNDER = 1.5 * 2**23  # From here float32 counts in ones.

# Combines each of some int32 values over a word's lanes, by "add" or "max".
Total = Callable[[Any, Sequence[Array]], Sequence[Array]]


class Tally(NamedTuple):
    """Sums over LLRs."""

    counts: Any  # those that are not zero, and 16 bits higher the certain ones
    magnitudes: Any
    uncertain_magnitudes: Any
    inverse_roots: Any

    @classmethod
    def of(cls, llr: Array) -> "Tally":
        magnitude = abs(llr)
        is_sent, is_certain = magnitude > 0, magnitude >= _CERTAIN
        # What rounding leaves of two copies that cancel must not outweigh all the other LLRs.
        at_least_a_level = jnp.maximum(magnitude, 2.0**-_LOG_LEVELS_PER_UNIT)
        inverse_root = _as_float(_INVERSE_ROOT - (_as_int(at_least_a_level) >> 1))
        return cls(
            jnp.where(is_certain, 0x10001, is_sent.astype(jnp.int32)),
            magnitude,
            jnp.where(~is_certain, magnitude, 0),
            jnp.where(is_sent, inverse_root, 0),
        )


def levels_per_unit(own: Tally, message_length: Array, total: Total) -> Array:
    """8 for plausible LLRs. Others get the power of two that makes them so."""
    sums = [_as_int(x) for x in own[1:]]
    tops = total("max", [x >> 23 for x in sums])
    counts, *fixed = total("add", [own.counts, *map(_fixed_point, sums, tops)])
    log_sum, log_uncertain, log_roots = (
        _log(x) + ((top - 127 - 21) << 16) for x, top in zip(fixed, tops, strict=True)
    )

    # An LLR holds at most one bit of information, and at most a quarter of its magnitude. So true
    # ones that can be decoded add up to 4 for each message bit that the certain ones leave open.
    # Twice that, rounded down to a power of two, leaves them alone.
    num_open = jnp.maximum(message_length - (counts >> 16), 0)
    up = (_log(num_open, _LEAST_SUM) - log_uncertain) >> 16

    # LLRs are turned down only if nearly all are large, so one mean lets the small ones dominate.
    # If they are all much alike, there is little to gain, so their plain sum has a wider limit.
    num_sent = counts & 0xFFFF
    by_small_ones = _log(message_length, _AMPLE_SUM) + 2 * log_roots - 3 * _log(num_sent)
    # Above a rate of 2/3, true ones that can be decoded in fading grow as the parity shrinks.
    num_parity = jnp.maximum(num_sent - message_length, 1)
    by_small_ones += jnp.maximum(_log(num_sent) - _log(num_parity, 3.0), 0)
    down = jnp.maximum(by_small_ones, _log(message_length, _MOST_SUM) - log_sum) >> 16

    # With no bit left open, `up` may be zero over zero.
    log_gain = jnp.where(jnp.minimum(up, num_open) > 0, up, jnp.minimum(down, 0))
    log_gain = jnp.minimum(jnp.maximum(log_gain, -_MAX_LOG_GAIN), _MAX_LOG_GAIN)
    return _as_float((log_gain + (_LOG_LEVELS_PER_UNIT + 127)) << 23)


def in_levels(llr: Array, per_unit: Array, is_core: Array) -> Array:
    """Not yet rounded. Only zero is less than a level, so a faint bit is no erasure."""
    limit = MAX_EXTENSION_LEVEL + (MAX_LEVEL - MAX_EXTENSION_LEVEL) * is_core.astype(jnp.float32)
    magnitude = jnp.minimum(jnp.maximum(abs(llr) * per_unit, (llr != 0).astype(jnp.float32)), limit)
    return jnp.where(llr < 0, -magnitude, magnitude)


def to_levels(llr: Array, per_unit: Array, is_core: Array) -> Array:
    """int32, with ties to even.

    Do not store it in 16 bits: ptxas 13.0 then converts the float and does not cut its bits.
    """
    return _as_int(in_levels(llr, per_unit, is_core) + _ROUNDER) - 0x4B400000


def _fixed_point(bits: Array, top: Array) -> Array:
    """A float in units of 2⁻²¹ of the power of two whose exponent field is `top`."""
    mantissa = jnp.where(bits != 0, bits & 0x7FFFFF | 0x800000, 0)
    return mantissa >> jnp.minimum(top + 2 - (bits >> 23), 31)


def _log(count: Array, factor: float = 1.0) -> Array:
    """Base 2, in 16 fractional bits, and linear between powers of two."""
    return (_as_int(factor * count.astype(jnp.float32)) >> 7) - (127 << 16)


def _as_int(value: Array) -> Array:
    return lax.bitcast_convert_type(value, jnp.int32)


def _as_float(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, jnp.float32)

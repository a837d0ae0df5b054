"""The int16 FFT's arithmetic, on int32 arrays. The XLA version and the kernel share it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels.shared.complex_pair import Complex

TWIDDLE_BITS = 15
GUARD_BITS = 2
INT16_MIN, INT16_MAX = -(2**15), 2**15 - 1
# A butterfly can grow a part by 1 + √2. Below these it fits with a shift of 0, and of 1.
_BLOCK_THRESHOLDS = (13568, 27136)


class Rules(NamedTuple):
    shifts: tuple[int, ...] | None  # None is block scaling
    rounding: str
    overflow: str
    inverse: bool


def phasors(turns: np.ndarray, fraction_bits: int) -> np.ndarray:
    """exp(−2πj·turns) in fixed point, as int32 with real and imaginary parts last."""
    angle = 2 * np.pi * turns
    parts = np.stack([np.cos(angle), -np.sin(angle)], axis=-1)
    return np.rint(2**fraction_bits * parts).astype(np.int32)


def twiddles(size: int) -> np.ndarray:
    return phasors(np.arange(size // 2) / size, TWIDDLE_BITS)


def shift_right(value: Array, shift: Any, rounding: str) -> Array:
    """Divide by 2**shift, for a shift of 1 or more and a value with room for half of that."""
    if rounding == "floor":
        return value >> shift
    half = 1 << (shift - 1)
    if rounding == "half_up":
        return (value + half) >> shift
    # This leaves a tie one short of carrying, and an odd quotient adds that one.
    return (value + (half - 1) + ((value >> shift) & 1)) >> shift


def butterfly(a: Complex, b: Complex, twiddle: Complex) -> tuple[Complex, Complex]:
    """a ± b·twiddle with `GUARD_BITS` after the point, enough to round as the exact sums would."""

    def in_quarters(exact: Array) -> Array:
        # Floor plus ceiling, in halves, is odd if anything was lost.
        dropped = TWIDDLE_BITS - 1
        return (exact >> dropped) + ((exact + (2**dropped - 1)) >> dropped)

    a, product = a * 2**GUARD_BITS, (b * twiddle).map(in_quarters)
    return a + product, a - product


def confine(value: Complex, overflow: str) -> tuple[Complex, Array]:
    """Saturate or wrap to int16. Also return how many of each element's two parts that changed."""
    if overflow == "wrap":
        confined = value.map(lambda part: part << 16 >> 16)
    else:
        confined = value.map(lambda part: jnp.clip(part, INT16_MIN, INT16_MAX))
    changed = confined.map(lambda new, old: _ones_where(new != old), value)
    return confined, changed.re + changed.im


def magnitude(part: Array) -> Array:
    """v, or −v − 1 for negative v: what needs as many bits as v does."""
    return part ^ (part >> 31)


def block_shift(largest_magnitude: Array) -> Array:
    """The shift that block scaling gives the next stage."""
    first, second = (_ones_where(largest_magnitude >= limit) for limit in _BLOCK_THRESHOLDS)
    return first + second


def _ones_where(condition: Array) -> Array:
    return jnp.where(condition, jnp.int32(1), jnp.int32(0))

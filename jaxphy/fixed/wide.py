"""Exact integers of any width, from 32-bit operations alone, so that x64 need not be on."""

import functools
import operator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pallas_kernels.shared.fourier.arithmetic import shift_right
from pallas_kernels.shared.sizes import ceil_div

MAX_SHIFT = 63
_DIGIT_BITS = 16
_DIGIT_MASK = 2**_DIGIT_BITS - 1


class Wide(NamedTuple):
    """Arrays of two's-complement integers. They broadcast as their digits do."""

    digits: list[Array]  # 16 bits in each uint32, the lowest first
    bound: int  # No magnitude is larger. It sets the number of digits.

    @classmethod
    def of(cls, integers: Array) -> "Wide":
        limits = np.iinfo(integers.dtype)
        bound = max(-limits.min, limits.max)
        if limits.bits < 32:
            integers = integers.astype(jnp.int32)
        # Two shifts, as one by the full width is undefined.
        digits = [(integers >> (8 * i) >> (8 * i)) & _DIGIT_MASK for i in range(_length(bound))]
        return cls([digit.astype(jnp.uint32) for digit in digits], bound)

    def within(self, bound: int) -> "Wide":
        """The same values, which the caller knows to keep to `bound`."""
        return Wide(self._extended(_length(bound))[: _length(bound)], bound)

    def plus(self, other: "Wide") -> "Wide":
        bound = self.bound + other.bound
        length = _length(bound)
        columns = map(operator.add, self._extended(length), other._extended(length))
        return Wide(_carried(list(columns)), bound)

    def times(self, other: "Wide") -> "Wide":
        bound = self.bound * other.bound
        length = _length(bound)
        left, right = self._extended(length), other._extended(length)
        columns: list[Any] = [0] * (length + 1)
        for i in range(length):
            for j in range(length - i):
                product = left[i] * right[j]
                columns[i + j] += product & _DIGIT_MASK
                columns[i + j + 1] += product >> _DIGIT_BITS
        return Wide(_carried(columns[:length]), bound)

    def shifted_left(self, shift: int) -> "Wide":
        whole, part = divmod(shift, _DIGIT_BITS)
        digits = _carried([digit << part for digit in self._extended(_length(self.bound << part))])
        return Wide([jnp.zeros_like(digits[0])] * whole + digits, self.bound << shift)

    def shifted_right(self, shift: Array, rounding: str) -> "Wide":
        """Divide by 2**shift, for int32 shifts of 0 to `MAX_SHIFT`."""
        sign = self._sign()
        # One digit below the point, and whether anything lower was lost, decide the rounding.
        digits, lost = [jnp.zeros_like(sign), *self.digits], jnp.zeros_like(sign)
        for step in (2, 1):
            moves = shift & (step * _DIGIT_BITS) != 0
            lost |= jnp.where(moves, functools.reduce(operator.or_, digits[:step]), 0)
            higher = digits[step:] + [sign] * step
            digits = [jnp.where(moves, *pair) for pair in zip(higher, digits, strict=True)]
        part = (shift & (_DIGIT_BITS - 1)).astype(jnp.uint32)
        lost |= digits[0] & ((1 << part) - 1)
        fraction, *floor = (
            ((low | high << _DIGIT_BITS) >> part) & _DIGIT_MASK
            for low, high in zip(digits, [*digits[1:], sign], strict=True)
        )
        odd = floor[0] & 1
        last_bits = odd << _DIGIT_BITS | fraction | jnp.minimum(lost, 1)
        floor[0] += shift_right(last_bits, _DIGIT_BITS, rounding) - odd
        return Wide(_carried(floor), self.bound)

    def narrowed(self) -> tuple[Array, Array]:
        """The low 32 bits as int32, and −1, 0 or 1 for a value below, in or above that range."""
        low, high, *rest = self._extended(max(len(self.digits), 2))
        word = lax.bitcast_convert_type(low | high << _DIGIT_BITS, jnp.int32)
        word_sign = (high >> (_DIGIT_BITS - 1)) * _DIGIT_MASK
        fits = functools.reduce(operator.and_, [digit == word_sign for digit in rest], True)
        side = jnp.where(self._sign() == 0, jnp.int32(1), jnp.int32(-1))
        return word, jnp.where(fits, 0, side)

    def _sign(self) -> Array:
        return (self.digits[-1] >> (_DIGIT_BITS - 1)) * _DIGIT_MASK

    def _extended(self, length: int) -> list[Array]:
        return self.digits + [self._sign()] * (length - len(self.digits))


def _length(bound: int) -> int:
    return ceil_div(bound.bit_length() + 1, _DIGIT_BITS)


def _carried(columns: list[Any]) -> list[Array]:
    digits, carry = [], 0
    for column in columns:
        total = column + carry
        digits.append(total & _DIGIT_MASK)
        carry = total >> _DIGIT_BITS
    return digits

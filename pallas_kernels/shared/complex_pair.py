"""Complex numbers inside a kernel, where Mosaic GPU has only real ones."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Complex:
    re: Any
    im: Any

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: Any) -> "Complex":
        if not isinstance(other, Complex):
            return Complex(self.re * other, self.im * other)
        return Complex(
            self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re
        )

    def plus_product(self, first: "Complex", second: "Complex") -> "Complex":
        """In four fused multiply-adds, where `self + first * second` takes six instructions."""
        return Complex(
            self.re + first.re * second.re - first.im * second.im,
            self.im + first.re * second.im + first.im * second.re,
        )

    def conj(self) -> "Complex":
        return Complex(self.re, -self.im)

    def swapped(self) -> "Complex":
        return Complex(self.im, self.re)

    def map(self, function: Callable[..., Any], *others: "Complex") -> "Complex":
        """Apply `function` to the real parts, and to the imaginary parts."""
        return jax.tree.map(function, self, *others)

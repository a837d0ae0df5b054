"""Indices that lie a constant distance apart."""

import dataclasses
from typing import Any

import numpy as np
from jax import Array


@dataclasses.dataclass(frozen=True)
class Offsets:
    """`start + table`, with a register for each entry, as an index of a load or a store.

    The constants become part of the instructions. Added in 32 bits, each would need an address of
    its own, since the compiler must allow for the sum wrapping.
    """

    start: Array
    table: np.ndarray

    def __add__(self, constant: int) -> "Offsets":
        return Offsets(self.start, self.table + constant)

    def __rmul__(self, factor: Any) -> "Offsets":
        return Offsets(factor * self.start, factor * self.table)

"""The DM-RS patterns that a slot may have, for tables that depend on one.

A pattern is counted from its first symbol, so that shifted ones share their entries.
"""

import functools
import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32

from jaxphy.nr.grid.dmrs import MAX_DMRS_SYMBOLS
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from jaxphy.nr.slot.geometry import Slot


class Pattern(NamedTuple):
    positions: tuple[int, ...]
    length: int

    @property
    def times(self) -> tuple[float, ...]:
        """The estimate of a double symbol is that of its middle."""
        return tuple(position + (self.length - 1) / 2 for position in self.positions)

    @property
    def has_unequal_gaps(self) -> bool:
        return len(set(np.diff(self.positions))) > 1


def possible_patterns(slot: Slot) -> tuple[Pattern, ...]:
    if slot.group:
        dmrs = slot.group.dmrs
        return (Pattern(tuple(x - dmrs.symbols[0] for x in dmrs.positions), dmrs.length),)
    return _up_to(slot.limits.max_positions, slot.limits.max_dmrs_length)


def pattern_numbers(slot: Slot) -> Int32[Array, " group"]:
    """Each group's place among those."""
    rows = slot.rows
    if slot.group:
        return jnp.zeros_like(rows.num_prb)
    key = slot.resources.dmrs_symbols >> rows.dmrs_positions[:, 0] << 1 | rows.dmrs_length - 1
    return jnp.take(_numbers(possible_patterns(slot)), key, mode="clip")


def position_times(slot: Slot) -> Array:
    """`[group, position]`: `Pattern.times`, counted from the start of the slot."""
    half = (slot.rows.dmrs_length[:, None] - 1).astype(jnp.float32) / 2
    return slot.rows.dmrs_positions.astype(jnp.float32) + half


def padded(table: np.ndarray, width: int, *axes: int) -> np.ndarray:
    """With zeros for the positions that a pattern lacks."""
    missing = {axis % table.ndim: width - table.shape[axis] for axis in axes}
    return np.pad(table, [(0, missing.get(axis, 0)) for axis in range(table.ndim)])


@functools.cache
def _up_to(max_positions: int, max_length: int) -> tuple[Pattern, ...]:
    return tuple(
        Pattern((0, *later), length)
        for length in range(1, max_length + 1)
        for count in range(min(max_positions, MAX_DMRS_SYMBOLS // length))
        for later in itertools.combinations(range(length, SYMBOLS_PER_SLOT + 1 - length), count)
    )


@functools.cache
def _numbers(patterns: tuple[Pattern, ...]) -> np.ndarray:
    numbers = np.zeros(2 << SYMBOLS_PER_SLOT, np.int32)
    for number, (positions, length) in enumerate(patterns):
        numbers[sum(2**length - 1 << x for x in positions) << 1 | length - 1] = number
    return numbers

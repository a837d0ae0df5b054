"""When a group's pilots come, and the tables of motion that follow from that."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float32, Int32

from jaxphy._core.struct import Struct, static
from jaxphy.nr.coding.packed import take
from jaxphy.nr.grid.dmrs import MAX_DMRS_SYMBOLS
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import count
from jaxphy.nr.tracking.motion import Motion, mode_basis, motion, slope_per_offset
from jaxphy.nr.tracking.patterns import Pattern, padded, pattern_numbers, possible_patterns
from pallas_kernels.shared.time_filter import FIRST_OUTPUT

_OUTPUTS = range(FIRST_OUTPUT, SYMBOLS_PER_SLOT)  # counted from the first DM-RS symbol
_NO_POWER = 1e-10  # of a mode that a pattern lacks


class _Tables(NamedTuple):
    basis: Float32[np.ndarray, "pattern symbol mode"]
    slope_per_offset: Float32[np.ndarray, " pattern"]
    curve: Float32[np.ndarray, "pattern output symbol"]
    motion: Motion  # [variant, ...]
    variants: Int32[np.ndarray, "pattern coded"]


class Symbols(Struct):
    """A group's DM-RS symbols. In a schedule, those that it lacks come last."""

    patterns: tuple[Pattern, ...] = static()
    num_modes: int = static()
    pattern: Int32[Array, ""]
    numbers: Int32[Array, " symbol"]  # in the slot
    exists: Bool[Array, " symbol"]
    places: Int32[Array, " symbol"]  # among `Slot.dmrs_symbols`
    num_positions: Int32[Array, ""]

    @staticmethod
    def of(slot: Slot, row: Array) -> "Symbols":
        numbers, exists = (take(x, row) for x in slot.dmrs_symbols)
        order = count(min(len(numbers), MAX_DMRS_SYMBOLS))
        num_positions, length = (
            take(x, row) for x in (slot.rows.num_positions, slot.rows.dmrs_length)
        )
        places = order // length * slot.limits.max_dmrs_length + order % length
        return Symbols(
            possible_patterns(slot),
            len(order) // (2 if _must_use_time_codes(slot) else 1),
            take(pattern_numbers(slot), row),
            take(numbers, places),
            order < num_positions * length,
            jnp.minimum(places, len(exists) - 1),
            num_positions,
        )

    @property
    def may_be_double(self) -> bool:
        return any(length == 2 for _, length in self.patterns)

    @property
    def basis(self) -> Float32[Array, "symbol mode"]:
        return take(self._tables.basis[..., : self.num_modes], self.pattern)

    @property
    def slope_per_offset(self) -> Float32[Array, ""]:
        return take(self._tables.slope_per_offset, self.pattern)

    @property
    def curve(self) -> Float32[Array, "14 symbol"]:
        """The polynomial through the positions."""
        return take(self._tables.curve, self.pattern, self._outputs)

    def sees_motion(self, coded: Bool[Array, " ue"]) -> Bool[Array, " ue"]:
        """A double symbol counts as one if it is `coded`: another port has the other time code."""
        has_two = self.exists[1] if self.num_modes > 1 else False
        return jnp.where(coded, self.num_positions > 1, has_two)

    def motion(self, coded: Bool[Array, " ue"]) -> Motion:
        """The tables of each UE."""
        coded |= self.num_modes < len(self.numbers)
        variant = take(self._tables.variants, self.pattern, coded.astype(jnp.int32))
        own = jax.tree.map(lambda table: take(table, variant), self._tables.motion)
        on_symbols = functools.partial(jnp.take, indices=self._outputs, axis=2, mode="clip")
        return own._replace(
            powers=own.powers[..., : self.num_modes],
            interpolation=on_symbols(own.interpolation[..., : self.num_modes]),
            unexplained=on_symbols(own.unexplained),
        )

    @property
    def _outputs(self) -> Int32[Array, "14"]:
        return count(SYMBOLS_PER_SLOT) - self.numbers[0] - FIRST_OUTPUT

    @property
    def _tables(self) -> _Tables:
        return _tables(self.patterns, len(self.numbers))


def _must_use_time_codes(slot: Slot) -> bool:
    """With over two layers in every CDM group, a double symbol shows just one mode."""
    group = slot.group
    if group is None or group.dmrs.length == 1:
        return False
    return group.num_layers > 4 * slot.comb.num_cdm_groups - 2


@functools.cache
def _tables(patterns: tuple[Pattern, ...], width: int) -> _Tables:
    of_patterns, variants = [], []
    motions: list[tuple[np.ndarray, ...]] = []
    for positions, length in patterns:
        symbols = tuple(first + i for first in positions for i in range(length))
        curve = np.zeros((len(_OUTPUTS), width), np.float32)
        polynomials = np.linalg.inv(np.vander(positions))
        curve[:, : len(symbols) : length] = (
            np.vander(np.array(_OUTPUTS), len(positions)) @ polynomials
        )
        slope = slope_per_offset(symbols) if len(symbols) > 1 else 1
        of_patterns.append((padded(mode_basis(symbols), width, 0, 1), np.float32(slope), curve))

        variants.append((len(motions), len(motions) + length - 1))
        for num_modes in (len(symbols), len(positions))[:length]:
            powers, interpolation, unexplained = motion(symbols, num_modes, _OUTPUTS)
            powers = np.maximum(padded(powers, width, -1), _NO_POWER)
            motions.append((powers, padded(interpolation, width, -1), unexplained))
    basis, slopes, curves = map(np.stack, zip(*of_patterns, strict=True))
    stacked = Motion(*map(np.stack, zip(*motions, strict=True)))
    return _Tables(basis, slopes, curves, stacked, np.array(variants, np.int32))

"""A carrier's sampling: cyclic prefixes and phase compensation (TS 38.211, 5.3.1 and 5.4)."""

import dataclasses
import math
from fractions import Fraction
from typing import Any

import jax
import numpy as np

from jaxphy._core import checks
from jaxphy.nr.grid.numerology import (
    EXTENDED_CP_SPACING,
    MAX_PRB,
    SUBCARRIERS_PER_PRB,
    symbols_in_slot,
)
from pallas_kernels.shared.sizes import next_power_of_two

_SPACINGS = (15e3, 30e3, 60e3, 120e3)
_SUBFRAMES_PER_FRAME = 10
FFT_STEP = 128  # Prefixes are then whole samples.
_MAX_FFT_SIZE = 65536
_MAX_DEFAULT_FILL = 0.85
_MAX_FREQUENCY = 1e12


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False)
class Carrier:
    """An OFDM carrier. It is static and hashable: a new value compiles again.

    Attributes:
        subcarrier_spacing: 15e3, 30e3, 60e3 or 120e3 Hz.
        num_prb: Its width, 1 to 275.
        fft_size: A multiple of 128 above the number of subcarriers. The default is the smallest
            power of two that they fill to at most 85%.
        frequency: The centre in Hz, for phase compensation. 0 turns that off.
        extended_cp: The extended prefix, at 60 kHz only. A slot then has 12 symbols.

    Examples:
        >>> carrier = Carrier(subcarrier_spacing=30e3, num_prb=273)
        >>> carrier.fft_size, carrier.sample_rate, carrier.num_samples()
        (4096, 122880000.0, 61440)
    """

    subcarrier_spacing: float
    num_prb: int
    fft_size: int
    frequency: float
    extended_cp: bool

    def __init__(
        self,
        subcarrier_spacing: float,
        num_prb: int,
        fft_size: int | None = None,
        frequency: float = 0.0,
        extended_cp: bool = False,
    ) -> None:
        spacing = checks.static_real("subcarrier_spacing", subcarrier_spacing, 0, math.inf)
        if spacing not in _SPACINGS:
            raise ValueError(
                f"subcarrier_spacing must be 15e3, 30e3, 60e3 or 120e3 Hz, got {spacing:g}"
            )
        if checks.flag("extended_cp", extended_cp) and spacing != EXTENDED_CP_SPACING:
            raise ValueError(f"extended_cp needs a subcarrier_spacing of 60e3, got {spacing:g}")
        num_prb = checks.static_int("num_prb", num_prb, 1, MAX_PRB)
        num_subcarriers = SUBCARRIERS_PER_PRB * num_prb
        usual = max(next_power_of_two(math.ceil(num_subcarriers / _MAX_DEFAULT_FILL)), FFT_STEP)
        fft_size = usual if fft_size is None else fft_size
        fft_size = checks.static_int("fft_size", fft_size, 1, _MAX_FFT_SIZE)
        if fft_size % FFT_STEP or fft_size <= num_subcarriers:
            raise ValueError(
                f"fft_size must be a multiple of {FFT_STEP} above the {num_subcarriers} "
                f"subcarriers of {num_prb} PRBs, such as {usual}, got {fft_size}"
            )
        vars(self).update(
            subcarrier_spacing=spacing,
            num_prb=num_prb,
            fft_size=fft_size,
            frequency=checks.static_real("frequency", frequency, 0, _MAX_FREQUENCY),
            extended_cp=bool(extended_cp),
        )

    def replace(self, **changes: Any) -> "Carrier":
        """Return a copy with some fields changed, checked like a new one.

        It keeps the FFT size, unless given `fft_size=None`.
        """
        return dataclasses.replace(self, **changes)

    @property
    def sample_rate(self) -> float:
        """In Hz."""
        return self.fft_size * self.subcarrier_spacing

    @property
    def num_subcarriers(self) -> int:
        return SUBCARRIERS_PER_PRB * self.num_prb

    @property
    def symbols_per_slot(self) -> int:
        return symbols_in_slot(self.extended_cp)

    @property
    def slots_per_frame(self) -> int:
        return slots_per_frame(self.subcarrier_spacing)

    def prefix_lengths(self, slot_number: int = 0, num_slots: int = 1) -> np.ndarray:
        """The samples in each symbol's prefix, for consecutive slots from `slot_number`."""
        slot_number = checks.static_int("slot_number", slot_number, 0, self.slots_per_frame - 1)
        num_slots = checks.static_int("num_slots", num_slots, 0, 2**24)
        per_slot = self.symbols_per_slot
        symbols = slot_number * per_slot + np.arange(num_slots * per_slot)
        short, extra = prefix_parts(self)
        return short + extra * (symbols % symbols_per_half_subframe(self) == 0)

    def num_samples(self, slot_number: int = 0, num_slots: int = 1) -> int:
        """The length of consecutive slots from `slot_number`, prefixes included."""
        return int((self.prefix_lengths(slot_number, num_slots) + self.fft_size).sum())


def check_carrier(carrier: Carrier) -> None:
    checks.instance("carrier", carrier, Carrier, "build one with nr.Carrier(30e3, num_prb=...)")


def slots_per_frame(subcarrier_spacing: float) -> int:
    return round(_SUBFRAMES_PER_FRAME * subcarrier_spacing / _SPACINGS[0])


def slots_per_subframe(carrier: Carrier) -> int:
    return round(carrier.subcarrier_spacing / _SPACINGS[0])


def symbols_per_half_subframe(carrier: Carrier) -> int:
    return slots_per_subframe(carrier) * carrier.symbols_per_slot // 2


def prefix_parts(carrier: Carrier) -> tuple[int, int]:
    """The samples of a short prefix, and how many more the first of each half subframe has."""
    if carrier.extended_cp:
        return carrier.fft_size // 4, 0
    step = carrier.fft_size // FFT_STEP
    return 9 * step, slots_per_subframe(carrier) * step


def symbol_starts(carrier: Carrier, slot_number: int, num_slots: int) -> np.ndarray:
    """The first sample after each prefix, counted from the start of `slot_number`."""
    prefixes = carrier.prefix_lengths(slot_number, num_slots)
    return np.cumsum(prefixes + carrier.fft_size) - carrier.fft_size


def transmit_phases(carrier: Carrier) -> np.ndarray:
    """What the transmitter multiplies each symbol of a subframe by, as complex128."""
    # Millions of turns are taken off exactly, before any rounding.
    per_sample = Fraction(carrier.frequency) / Fraction(carrier.sample_rate)
    starts = symbol_starts(carrier, 0, slots_per_subframe(carrier)).tolist()
    return np.exp(-2j * np.pi * np.array([float(per_sample * start % 1) for start in starts]))

"""The windows of pilots that the filters take, and the delays that a profile is learned on.

A window is folded about its centre into sums and differences, as the default estimator's is. A
path then has a real response, a cosine and a sine in turn, and every matrix of the design is real.
Delays are in turns per subcarrier.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32, Int32

from pallas_kernels.shared.sizes import ceil_div

_MAX_TAPS = 120
_WIDE_TAPS = 96  # Fewer, so that 64 antennas on the widest band take under half a slot on a GPU.
_WIDE = 4 * _WIDE_TAPS  # The spectrum of that many pilots is as sharp as their filter can use.
_MANY_ANTENNAS = 32  # These take one segment each: more would cost time and teach little.
_EARLY_SHARE = 0.35  # of the delays that a comb can tell apart


class Band(NamedTuple):
    """The pilots of one hop."""

    comb: int
    num_pilots: int

    @property
    def num_taps(self) -> int:
        return _WIDE_TAPS if self.is_wide else min(self.num_pilots, _MAX_TAPS)

    @property
    def is_wide(self) -> bool:
        """Whether the spectrum alone is a good profile."""
        return self.num_pilots >= _WIDE

    @property
    def window_starts(self) -> np.ndarray:
        return self._starts(self.num_taps, overlap=0.25 if self.is_wide else 0.6)

    @property
    def segment(self) -> int:
        """The pilots that one spectrum is taken of."""
        return _WIDE if self.is_wide else min(self.num_pilots, 2 * _MAX_TAPS)

    @property
    def num_cells(self) -> int:
        return max(2 * self.segment, 4 * self.num_taps)

    @property
    def num_early_cells(self) -> int:
        return round(_EARLY_SHARE * self.num_cells)

    def bins(self, expected_delay: Float32[Array, ""]) -> Int32[Array, " cell"]:
        """In an FFT of every subcarrier. A comb has a cell for only those about the UE's delay."""
        cell, size = jnp.arange(self.num_cells, dtype=jnp.int32), self.comb * self.num_cells
        latest = jnp.round(expected_delay * size).astype(jnp.int32)
        latest += self.num_cells - self.num_early_cells
        return (cell + latest) % self.num_cells - latest

    def delays(self, expected_delay: Float32[Array, ""]) -> Float32[Array, " cell"]:
        return self.bins(expected_delay).astype(jnp.float32) / -(self.comb * self.num_cells)

    @property
    def num_distances(self) -> int:
        """From a window's centre to any subcarrier that it estimates, rounded up for a GPU."""
        return 8 * ceil_div((self.num_taps + 1) * self.comb // 2, 8)

    def segment_starts(self, num_antennas: int) -> Int32[np.ndarray, "#antenna segment"]:
        starts = self._starts(self.segment, overlap=0.25)
        if self._shares_segments(num_antennas):
            return starts[np.arange(num_antennas) % len(starts), None]
        return starts[None]

    def num_spectra(self, num_antennas: int) -> float:
        """How many independent ones the segments of one antenna amount to."""
        return 1.0 if self._shares_segments(num_antennas) else self.num_pilots / self.segment

    def tap_distances(self) -> Array:
        return self.comb * jnp.arange(self.num_taps // 2, dtype=jnp.int32) + self.comb // 2

    def _shares_segments(self, num_antennas: int) -> bool:
        return self.is_wide and num_antennas >= _MANY_ANTENNAS

    def _starts(self, length: int, overlap: float) -> np.ndarray:
        rest = self.num_pilots - length
        count = 1 + math.ceil(rest / ((1 - overlap) * length))
        return np.linspace(0, rest, count).round().astype(np.int32)


def segments(band: Band, pilots: Complex64[Array, "port antenna hop pilot"]) -> Array:
    """`[..., segment, cell]`: tapered and padded. In an FFT, white noise keeps its variance."""
    weights = np.pad(taper(band.segment), (0, band.num_cells - band.segment))
    index = jnp.minimum(jnp.arange(band.num_cells, dtype=jnp.int32), band.segment - 1)
    starts = row_starts(pilots)[..., None] + band.segment_starts(pilots.shape[1])[:, None]
    return pilots.take(starts[..., None] + index, mode="clip") * weights


def taper(length: int) -> Float32[np.ndarray, " pilot"]:
    weights = np.sin(np.pi * (np.arange(length) + 1) / (length + 1)) ** 2
    return (weights / np.linalg.norm(weights)).astype(np.float32)


def fold(
    band: Band, pilots: Complex64[Array, "port antenna hop pilot"], antennas: np.ndarray | slice
) -> Float32[Array, "port antenna window 2 tap"]:
    """Of each window of each hop on those antennas, the real parts and the imaginary ones."""
    tap, part = jnp.arange(band.num_taps, dtype=jnp.int32), np.arange(2, dtype=np.int32)[:, None]
    centres = row_starts(pilots)[:, antennas, :, None] + band.window_starts + band.num_taps // 2
    centres = centres.reshape(*centres.shape[:2], -1, 1, 1)
    # Each output reads its own pilots, or XLA would make two passes of this.
    centre = jnp.broadcast_to(centres, (*centres.shape[:3], 2, 1))
    pair = (pilots.take(centre + step, mode="clip") for step in (tap >> 1, -1 - (tap >> 1)))
    # The sum, then j times the difference.
    above, below = (jnp.where(tap & 1 == part, x.real, x.imag) for x in pair)
    folded = jnp.where(tap & 1 == 0, above + below, (above - below) * (2 * part - 1))
    return folded * math.sqrt(0.5)


def locate(band: Band, place: Int32[Array, "..."]) -> tuple[Array, Array]:
    """The nearest window to a subcarrier, counted from the first pilot, and the offset from it."""
    centres = band.comb * band.window_starts + (band.num_taps - 1) * band.comb // 2
    borders = ((centres[1:] + centres[:-1]) // 2).tolist()
    window = sum(((place > border).astype(jnp.int32) for border in borders), jnp.zeros_like(place))
    return window, place - jnp.take(centres, window, mode="clip")


def row_starts(values: Array) -> Int32[np.ndarray, "..."]:
    """As flat indices. Unlike slices, single elements are read within one kernel on a GPU."""
    return np.arange(0, values.size, values.shape[-1], dtype=np.int32).reshape(values.shape[:-1])

"""A recording that is read a stretch at a time, so that its length costs no memory."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from jaxphy._files.complex_parts import join


class Recording(NamedTuple):
    """`fetch(start, stop)` gives `[antenna, n]`, complex or with a last axis of two parts."""

    num_antennas: int
    length: int
    fetch: Callable[[int, int], np.ndarray]

    @classmethod
    def of(cls, samples: np.ndarray) -> Self:
        num_antennas, length = samples.shape[:2]
        return cls(num_antennas, length, lambda start, stop: samples[:, start:stop])

    def read(self, start: int, count: int) -> np.ndarray:
        """complex64 `[antenna, count]`. What lies outside, or is not finite, is zero."""
        samples = np.zeros((self.num_antennas, count), np.complex64)
        first, last = max(start, 0), min(start + count, self.length)
        if first < last:
            found = self.fetch(first, last)
            found = found if found.dtype.kind == "c" else join(found[..., 0], found[..., 1])
            np.copyto(samples[:, first - start : last - start], found, where=np.isfinite(found))
        return samples

    def shifted(self, turns_per_sample: float) -> Self:
        """Move the spectrum up."""

        def fetch(start: int, stop: int) -> np.ndarray:
            turns = turns_per_sample * np.arange(start, stop) % 1
            return self.read(start, stop - start) * np.exp(2j * np.pi * turns)[None]

        return self._replace(fetch=fetch)

"""One axis of a Gray-coded QAM constellation (TS 38.211 §5.1)."""

import math
from collections.abc import Sequence
from typing import Any

MIN_NOISE_VAR = 1e-18  # Symbols have unit energy, so this limit is relative.


def amplitude(signs: Sequence[Any]) -> Any:
    """From 1 − 2·bit for each of the axis's bits."""
    value = signs[-1]
    for depth, sign in enumerate(reversed(signs[:-1]), 1):
        value = sign * (2**depth - value)
    return value * math.sqrt(1.5 / (4 ** len(signs) - 1))

"""The ranges of the numbers that describe channels."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape
from jaxphy.nr.channels.protocol import MAX_HZ, MAX_SECONDS

Ranges = Mapping[str, tuple[float, float, str]]  # the limits of each field, and its unit

DELAY_SPREAD = 0, MAX_SECONDS, " seconds (300 ns is 300e-9)"
DOPPLER = 0, MAX_HZ, " Hz"
TIMING_OFFSET = -MAX_SECONDS, MAX_SECONDS, " seconds (1 µs is 1e-6)"
FREQUENCY_OFFSET = -MAX_HZ, MAX_HZ, " Hz"
POWER_DB = -150, 150, " dB"


def scalar_leaves(ranges: Ranges, **given: Any) -> dict[str, Array]:
    """Check one number for each field, or arrays of them, and broadcast those to one batch."""
    for name, value in given.items():
        if isinstance(value, list | tuple):
            raise ValueError(
                f"{name} must be a number, or an array for a batch, got {value!r}; to give each UE "
                "its own, pass a list of channels"
            )
    values = {name: checks.reals_in(name, value, *ranges[name]) for name, value in given.items()}
    batch = common_batch_shape(**{name: value.shape for name, value in values.items()})
    return {name: checks.leaf(value, np.float32, batch) for name, value in values.items()}


def is_in_range(channel: Any, ranges: Ranges) -> Bool[Array, ""]:
    """Whether leaves, which may be traced, obey the rules that a constructor applies to numbers."""
    rules = [
        jnp.all((value >= low) & (value <= high))
        for name, (low, high, _) in ranges.items()
        if (value := getattr(channel, name)) is not None
    ]
    return jnp.all(jnp.stack(rules))

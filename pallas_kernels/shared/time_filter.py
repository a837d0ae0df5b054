"""How the Wiener filter in time weighs its hypotheses: the arithmetic of XLA and the kernel.

A hypothesis is a Doppler shift and one of two frequency offsets. The constants were fitted on
simulated slots.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

# Two positions only imply a curvature. A slot in a fade seems faster than it is, and such slots
# are the ones that fail, so the curve is that of 0.57 times the Doppler shift, so many entries
# earlier in the tables.
SLOWER_WITH_TWO = 8
LEAST_POWER = 1e-12  # against that of the estimate and its error
FIRST_OUTPUT = -13  # The tables count symbols from a pattern's first.
_MOST_VALUES = 32  # The error is not known well enough to trust more.
_LEAST_LASTING = 0.2  # of the error
_ODDS_OF_OFFSET = 0.5  # against a UE that has the expected one
_USUAL_OFFSET = 0.02  # in turns per symbol


class Tables(NamedTuple):
    """float32. Modes are the mean, slope, curvature and so on of a pattern's positions."""

    log_prior: Any  # [doppler]
    caution: Any  # [doppler]: what speaks against fast fading, if the offset may explain it
    basis: Any  # [pattern, position, mode]
    slope_per_offset: Any  # [pattern]
    powers: Any  # [pattern, mode, doppler]
    interpolation: Any  # [pattern, output, mode, doppler]
    unexplained: Any  # [pattern, output, doppler]


def num_values(coherence: Array, num_subcarriers: Array, num_links: Array) -> Array:
    """How many of a UE's values are independent, by how much neighbouring subcarriers differ."""
    change = jnp.maximum(1 - coherence * coherence, 0)
    across_band = jnp.sqrt(1 + 2 * num_subcarriers * num_subcarriers * change)
    return jnp.minimum(num_links * across_band, _MOST_VALUES)


def mode_cost(energy: Array, signal: Array, noise: Array) -> Array:
    """The negative log likelihood of one value of a mode."""
    return jnp.log(signal + noise) + energy / (signal + noise)


def offset_prior(
    departure: Array, slope_var: Array, mean: Array, count: Array, unit: Array
) -> Array:
    """The log odds of the measured offset. Being fitted, it must gain more than any fit would."""
    doubt = jnp.sqrt(slope_var / (2 * count * mean)) / unit
    relative = departure * (1 / _USUAL_OFFSET)
    share = doubt / (_USUAL_OFFSET + doubt) / (1 + relative * relative)
    return math.log(_ODDS_OF_OFFSET) + jnp.log(share)


def passed_on(share: Array, num_positions: Array, noise: Array, mean: Array) -> Array:
    """What the filter across frequency lost is the same at every position, and does not average."""
    lasting = jnp.minimum(_LEAST_LASTING + num_positions * noise / mean, 1)
    return lasting + (1 - lasting) * share

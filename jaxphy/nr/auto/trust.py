"""Whether a group's pilots can show its noise and its error. The limits are fitted."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float32

from jaxphy.nr.auto.findings import any_layer, other_sequences, time_partners
from jaxphy.nr.grid.dmrs import Comb
from jaxphy.nr.slot.geometry import Layers
from pallas_kernels.shared.delay_profile import Findings

# By the window's PRBs: a filter that takes up more of the noise leaves too little to measure.
_MOST_TAKEN_UP = np.array([0.3, 0.25, 0.25, 0.25], np.float32)
# Above 20 dB the same echoes take up more, and a high SNR shows that few were missed.
_MORE_PER_DECADE = 0.05
_HIGHEST_SNR = 5e4  # Above it the loading, which float32 needs, passes for noise.
_FEWEST_PILOTS = 24  # They measure the noise to about 1 dB.
_LARGEST_ERROR = 0.005  # against the layer's power. Faint paths can hide in a larger one.


class Trust(NamedTuple):
    noise: Bool[Array, ""]
    error: Bool[Array, ""]


def judge_variances(
    found: Findings,
    error_var: Float32[Array, " layer"],
    layers: Layers,
    comb: Comb,
    count: Any,
    size: Any,
) -> Trust:
    """Each layer had `count` snapshots of `size` PRBs."""
    snr = (found.power + found.other_power) / found.noise_var
    allowance = _MORE_PER_DECADE * jnp.log10(jnp.maximum(snr / 100, 1))
    noise = error_var < (jnp.asarray(_MOST_TAKEN_UP)[size - 1] + allowance) * found.noise_var
    noise &= (snr < _HIGHEST_SNR) & (count * size * comb.pilots_per_prb >= _FEWEST_PILOTS)
    # Without other sequences, the noise is a small difference of large powers.
    noise &= other_sequences(found, layers) < found.noise_var / 2
    # Any motion mixes the two time codes.
    error = noise & (error_var < _LARGEST_ERROR * found.power) & ~any_layer(time_partners(layers))
    return Trust(*(~any_layer(layers.in_use & ~each) for each in (noise, error)))

"""Each UE's power, frequency offset and timing, from its channel estimate."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float32

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.phasors import squared_magnitude, turns_of
from jaxphy._core.struct import Struct
from jaxphy.nr.estimation.filters import check_subcarrier_spacing
from jaxphy.nr.estimation.interpolation import check_estimate, on_symbols
from jaxphy.nr.grid.group import UeGroup, check_group, split_ues
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOL_PERIOD


class Signal(Struct):
    """The result of `measure_signal`, for each UE.

    Attributes:
        rsrp: The power on one element at one antenna, summed over the UE's layers. It
            includes the noise in the estimate, so it reads high below an SINR of about 0 dB.
        sinr_db: That over the noise, before equalisation.
        frequency_offset: In Hz, or 0 with one DM-RS position. It wraps where neighbouring
            positions are half a turn apart.
        timing_advance: The mean delay in seconds. Positive is late.
    """

    rsrp: Float32[Array, "... ue"]
    sinr_db: Float32[Array, "... ue"]
    frequency_offset: Float32[Array, "... ue"]
    timing_advance: Float32[Array, "... ue"]


def measure_signal(
    h: ArrayLike, group: UeGroup, noise_var: ArrayLike, *, subcarrier_spacing: ArrayLike = 30e3
) -> Signal:
    """Measure each UE at the DM-RS positions. Leading axes broadcast together.

    Args:
        h: `[..., antenna, layer, position or 14, subcarrier]`.
        group: The allocation.
        noise_var: `[...]`, for the SINR.
        subcarrier_spacing: In Hz.
    """
    check_group(group)
    noise = checks.variances("noise_var", noise_var)
    spacing = check_subcarrier_spacing(subcarrier_spacing)
    return _measure_batch(check_estimate(h, group), group, noise, spacing)


@jax.jit
def _measure_batch(h: Array, group: UeGroup, noise_var: Array, spacing: Array) -> Signal:
    return map_batch_axes(
        _measure,
        h=(h, h.shape[:-4]),
        group=(group, group.batch_shape),
        noise_var=(noise_var, noise_var.shape),
        subcarrier_spacing=(spacing, spacing.shape),
    )


def _measure(h: Array, group: UeGroup, noise_var: Array, spacing: Array) -> Signal:
    def of_each_ue(products: Array) -> Array:
        """`[antenna, layer, position, ...]` to `[ue, position]`."""
        means = products.mean(axis=(0, *range(3, products.ndim)))
        return jnp.stack([part.sum(axis=0) for part in split_ues(means, group, axis=0)])

    positions = group.dmrs.positions
    h = on_symbols(h, positions, group)
    spacing = jnp.where(spacing > 0, spacing, jnp.nan)
    rsrp = of_each_ue(squared_magnitude(h)).mean(axis=1)

    # Pairs stay within a PRB, as a precoder may change between two.
    by_prb = h.reshape(*h.shape[:-1], -1, SUBCARRIERS_PER_PRB)
    slope = turns_of(of_each_ue(by_prb[..., 1:] * by_prb[..., :-1].conj()).sum(axis=1))

    per_symbol = 0 * rsrp
    if len(positions) > 1:
        between = turns_of(of_each_ue(h[:, :, 1:] * h[:, :, :-1].conj()))
        per_symbol = jnp.mean(between / np.diff(positions).astype(np.float32)[None], axis=1)
    return Signal(
        rsrp=rsrp,
        sinr_db=10 * (jnp.log10(rsrp) - jnp.log10(noise_var)),
        frequency_offset=per_symbol * spacing / SYMBOL_PERIOD,
        timing_advance=-slope / spacing,
    )

"""Each UE's power, frequency offset and timing, from its channel."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float32

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.struct import Struct
from jaxphy.nr.estimation.filters import check_subcarrier_spacing
from jaxphy.nr.estimation.interpolation import check_estimate, check_rotation
from jaxphy.nr.grid.group import UeGroup, check_group, layers_of_ues
from jaxphy.nr.grid.numerology import SYMBOL_PERIOD
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.tracking.follow import read_channel
from jaxphy.nr.tracking.moments import Reading


class Signal(Struct):
    """What `channel_state` and `measure_signal` find of each UE.

    Attributes:
        rsrp: The power on one element at one antenna, summed over the UE's layers.
        sinr_db: That over the noise, before equalisation.
        frequency_offset: In Hz. With one DM-RS position it is the expected one.
        timing_advance: The mean delay in seconds. Positive is late.
        detected: Whether the UE's pilots stand out from the noise, as in `AutoEstimate`. If not,
            the timing advance is 0 and the frequency offset is the expected one.
    """

    rsrp: Float32[Array, "... ue"]
    sinr_db: Float32[Array, "... ue"]
    frequency_offset: Float32[Array, "... ue"]
    timing_advance: Float32[Array, "... ue"]
    detected: Bool[Array, "... ue"]


def measure_signal(
    h: ArrayLike,
    group: UeGroup,
    noise_var: ArrayLike,
    *,
    subcarrier_spacing: ArrayLike = 30e3,
    expected_frequency_offset: ArrayLike = 0.0,
) -> Signal:
    """Measure each UE's channel at the DM-RS positions. Leading axes broadcast together.

    `h` is taken to be exact, so any power in it counts as a UE's. To measure a received slot,
    noise and all, use the `signal` of `channel_state` or `receive`.

    Args:
        h: `[..., antenna, layer, position or 14, subcarrier]`.
        group: The allocation.
        noise_var: `[...]`, for the SINR.
        subcarrier_spacing: In Hz.
        expected_frequency_offset: As in `channel_state`.
    """
    check_group(group)
    noise = checks.variances("noise_var", noise_var)
    spacing = check_subcarrier_spacing(subcarrier_spacing)
    name, num_ues = "expected_frequency_offset", len(layers_of_ues(group))
    expected = check_rotation(name, expected_frequency_offset, num_ues, spacing)
    return _measure_batch(check_estimate(h, group), group, noise, spacing, expected)


@jax.jit
def _measure_batch(
    h: Array, group: UeGroup, noise_var: Array, spacing: Array, expected: Array
) -> Signal:
    def measure(
        h: Array, group: UeGroup, noise_var: Array, spacing: Array, of_ues: Array
    ) -> Signal:
        slot = Slot.of_allocation(group)
        expected = slot.to_layers(of_ues)
        reading = read_channel(slot, h, expected)
        return with_units(slot, reading, reading.rsrp > 0, noise_var[None], spacing, expected)

    return map_batch_axes(
        measure,
        h=(h, h.shape[:-4]),
        group=(group, group.batch_shape),
        noise_var=(noise_var, noise_var.shape),
        subcarrier_spacing=(spacing, spacing.shape),
        expected_frequency_offset=(expected, expected.shape[:-1]),
    )


def with_units(
    slot: Slot,
    reading: Reading,
    detected: Bool[Array, "group layer"],
    noise_var: Float32[Array, " group"],
    spacing: Array,
    expected: Float32[Array, "group layer"],
) -> Signal:
    rsrp, rotation, slope = (jnp.where(slot.valid[:, None], x, jnp.nan) for x in reading)
    detected &= slot.valid[:, None]
    spacing, absent = jnp.where(spacing > 0, spacing, jnp.nan), ~detected & ~jnp.isnan(rsrp)
    rsrp, noise_var = (
        slot.of_ues(rsrp),
        slot.of_ues(jnp.broadcast_to(noise_var[:, None], rsrp.shape), 1),
    )
    return Signal(
        rsrp=rsrp,
        sinr_db=10 * (jnp.log10(rsrp) - jnp.log10(noise_var)),
        frequency_offset=slot.of_ues(jnp.where(absent, expected, rotation))
        * spacing
        / SYMBOL_PERIOD,
        timing_advance=slot.of_ues(jnp.where(absent, 0, slope)) / spacing,
        detected=slot.of_ues(detected, False),
    )

"""Each UE's power, frequency offset and timing, from its channel."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float32

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.phasors import squared_magnitude, turns_of
from jaxphy._core.struct import Struct
from jaxphy.nr.estimation.filters import check_subcarrier_spacing
from jaxphy.nr.estimation.interpolation import check_estimate, check_rotation, on_symbols
from jaxphy.nr.estimation.rotation import measure_rotation
from jaxphy.nr.grid.group import UeGroup, check_group, sum_over_ues
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOL_PERIOD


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


class Reading(NamedTuple):
    """`Signal` before it has units."""

    rsrp: Array
    rotation: Array  # in turns per symbol
    slope: Array  # in turns per subcarrier
    detected: Array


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
    expected = check_rotation(
        "expected_frequency_offset", expected_frequency_offset, group, spacing
    )
    return with_units(
        _read_batch(check_estimate(h, group), group, expected), noise, spacing, expected
    )


@jax.jit
def _read_batch(h: Array, group: UeGroup, expected: Array) -> Reading:
    return map_batch_axes(
        read_channel,
        h=(h, h.shape[:-4]),
        group=(group, group.batch_shape),
        expected_frequency_offset=(expected, expected.shape[:-1]),
    )


def read_channel(h: Array, group: UeGroup, expected: Float32[Array, " ue"]) -> Reading:
    h = on_symbols(h, group.dmrs.positions, group)
    rsrp = sum_over_ues(squared_magnitude(h).mean(axis=(0, 2, 3)), group)
    # Pairs stay within a PRB, as a precoder may change between two.
    by_prb = h.reshape(*h.shape[:-1], -1, SUBCARRIERS_PER_PRB)
    steps = jnp.mean(by_prb[..., :-1] * by_prb[..., 1:].conj(), axis=(0, 2, 3, 4))
    slope = turns_of(sum_over_ues(steps, group))
    return Reading(rsrp, measure_rotation(h, group, expected), slope, detected=rsrp > 0)


@jax.jit
def with_units(reading: Reading, noise_var: Array, spacing: Array, expected: Array) -> Signal:
    def convert(reading: Reading, noise_var: Array, spacing: Array, expected: Array) -> Signal:
        rsrp, rotation, slope, detected = reading
        spacing, absent = jnp.where(spacing > 0, spacing, jnp.nan), ~detected & ~jnp.isnan(rsrp)
        return Signal(
            rsrp=rsrp,
            sinr_db=10 * (jnp.log10(rsrp) - jnp.log10(noise_var)),
            frequency_offset=jnp.where(absent, expected, rotation) * spacing / SYMBOL_PERIOD,
            timing_advance=jnp.where(absent, 0, slope) / spacing,
            detected=detected,
        )

    return map_batch_axes(
        convert,
        h=(reading, reading.rsrp.shape[:-1]),
        noise_var=(noise_var, noise_var.shape),
        subcarrier_spacing=(spacing, spacing.shape),
        expected_frequency_offset=(expected, expected.shape[:-1]),
    )

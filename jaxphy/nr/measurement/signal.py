"""Each UE's power, frequency offset and timing, from its channel."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float32

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.struct import Struct
from jaxphy.nr.estimation.filters import spacing_of
from jaxphy.nr.estimation.interpolation import check_estimate, check_rotation
from jaxphy.nr.grid.group import UeGroup, check_group
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.tracking.follow import read_channel
from jaxphy.nr.tracking.moments import Reading

_FAINT = 1e-9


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
    subcarrier_spacing: ArrayLike | None = None,
    expected_frequency_offset: ArrayLike = 0.0,
) -> Signal:
    """Measure each UE's channel at the DM-RS positions. Leading axes broadcast together.

    `h` is taken to be exact, so any power in it counts as a UE's. To measure a received slot,
    noise and all, use the `signal` of `channel_state` or `receive`.

    Args:
        h: `[..., antenna, layer, position or 14, subcarrier]`.
        group: The allocation.
        noise_var: `[...]`, for the SINR.
        subcarrier_spacing: In Hz. None is 30e3, or 60e3 with the extended prefix.
        expected_frequency_offset: As in `channel_state`.
    """
    check_group(group)
    noise = checks.variances("noise_var", noise_var)
    spacing = spacing_of(None, subcarrier_spacing, group.extended_cp)
    name = "expected_frequency_offset"
    expected = check_rotation(name, expected_frequency_offset, group, spacing)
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
    noise_var = jnp.broadcast_to(noise_var[:, None], rsrp.shape)
    signal = Signal(
        rsrp=rsrp,
        sinr_db=_ratio_db(rsrp, noise_var),
        frequency_offset=jnp.where(absent, expected, rotation) * spacing / slot.symbol_period,
        timing_advance=jnp.where(absent, 0, slope) / spacing,
        detected=detected,
    )
    if slot.limits.whole_pusch:
        num_prb, num_positions = (
            jnp.maximum(x, 1).astype(jnp.float32)[:, None]
            for x in (slot.rows.num_prb, slot.rows.num_positions)
        )
        signal, _ = pool_pieces(signal, noise_var, num_prb, num_positions, slot.sum_over_pieces)
    of_ues = jax.tree.map(lambda x: slot.of_ues(x, x.dtype.type(0)), signal)
    return of_ues.replace(sinr_db=slot.of_ues(signal.sinr_db, -jnp.inf))


def pool_pieces(
    signal: Signal,
    noise_var: Array,
    num_prb: Any,
    num_positions: Any,
    total: Callable[[Array], Array],
) -> tuple[Signal, Array]:
    """The means over a PUSCH's hops or runs of PRBs, which `total` adds up."""

    def mean(values: Array, weights: Any) -> Array:
        return total(values * weights) / total(jnp.broadcast_to(weights, values.shape))

    # A piece that shows nothing counts only if none does.
    evidence = num_prb * jnp.where(
        signal.detected, 10 ** (signal.sinr_db.clip(-30, 30) / 10), _FAINT
    )
    rsrp, noise_var = mean(signal.rsrp, num_prb), mean(noise_var, num_prb)
    pooled = Signal(
        rsrp=rsrp,
        sinr_db=_ratio_db(rsrp, noise_var),
        frequency_offset=mean(signal.frequency_offset, evidence * (num_positions - 1 + _FAINT)),
        timing_advance=mean(signal.timing_advance, evidence),
        detected=total(signal.detected.astype(jnp.int32)) > 0,
    )
    return pooled, noise_var


def _ratio_db(power: Array, noise_var: Array) -> Array:
    return 10 * (jnp.log10(power) - jnp.log10(noise_var))

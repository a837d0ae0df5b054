"""The default estimator on any slot, and its result for one UE group."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core.dispatch import Implementation, dispatch
from jaxphy._core.struct import Struct
from jaxphy.nr.auto.filtering import Filtered, filter_with_xla
from jaxphy.nr.auto.kernel import filter_with_kernel, kernel_obstacle
from jaxphy.nr.auto.summary import judge_ues, summarise_slot
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.received import count_prbs
from jaxphy.nr.slot.geometry import Placed, Slot


class AutoEstimate(Struct):
    """The result of `estimate_channel` without filters.

    Attributes:
        h: The channel that unit-energy data sees, at each DM-RS position.
        error_var: The expected `abs(h - truth) ** 2`, at every antenna and position.
        noise_var: The variance of the noise on an element of the grid. It includes interference
            on the layers' own pilots, such as that of a port that is not listed.
        noise_trusted: False where `noise_var` may be over 3 dB off: the pilots are few, the
            channel fills them, or there is next to no noise.
        error_trusted: Likewise for `error_var`, which also needs an error below -23 dB.
        rsrp: Each UE's power on one element at one antenna, summed over its layers.
        delay: Each UE's mean delay in seconds, timing offset included. 0 if it is not detected.
        detected: Whether the UE's pilots stand out from the noise. Noise alone passes for a UE
            in fewer than 1 slot of 1,000.
        subcarrier_spacing: The one that gave `delay` its unit, in Hz.
        valid: False where a traced allocation left the grid or broke a rule of `UeGroup`.
            There the numbers are NaN.
    """

    h: Complex64[Array, "... antenna layer position subcarrier"]
    error_var: Float32[Array, "... 1 layer 1 subcarrier"]
    noise_var: Float32[Array, "..."]
    noise_trusted: Bool[Array, "..."]
    error_trusted: Bool[Array, "..."]
    rsrp: Float32[Array, "... ue"]
    delay: Float32[Array, "... ue"]
    detected: Bool[Array, "... ue"]
    subcarrier_spacing: Float32[Array, "..."]
    valid: Bool[Array, "..."]


def filter_slot(implementation: Implementation, slot: Slot, rx_grid: Array) -> Filtered:
    return dispatch(
        implementation,
        slot,
        rx_grid,
        xla=filter_with_xla,
        kernel=filter_with_kernel,
        obstacle=kernel_obstacle(slot, rx_grid),
    )


def estimate_group(
    implementation: Implementation,
    rx_grid: Array,
    group: UeGroup,
    spacing: Array,
    grid_start_prb: Array,
) -> AutoEstimate:
    slot = Slot.of(Placed(group, grid_start_prb, 1, count_prbs(rx_grid)))
    filtered = filter_slot(implementation, slot, rx_grid)
    summary, errors = summarise_slot(slot, filtered)
    found, valid = filtered.findings, filtered.valid[0]
    rsrp, detected = judge_ues(slot, summary)
    power, moment = (slot.sum_over_ue(x) for x in (found.power, found.power * found.delay))
    delay = jnp.where(detected, moment / jnp.where(detected, power, 1), 0)
    unless_valid = jnp.where(valid, jnp.float32(1), jnp.float32(np.nan))
    return AutoEstimate(
        h=filtered.h,
        error_var=unless_valid * errors[None, :, None],
        noise_var=unless_valid * summary.noise_var[0],
        noise_trusted=summary.trust.noise[0] & valid,
        error_trusted=summary.trust.error[0] & valid,
        rsrp=unless_valid * slot.of_ues(rsrp),
        delay=unless_valid * slot.of_ues(delay) / spacing,
        detected=slot.of_ues(detected) & valid,
        subcarrier_spacing=spacing,
        valid=valid,
    )

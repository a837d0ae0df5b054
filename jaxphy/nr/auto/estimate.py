"""The default estimator's result for one UE group, from what it found in each layer."""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core.dispatch import Implementation, dispatch
from jaxphy._core.struct import Struct
from jaxphy.nr.auto.findings import Layers, group_noise, judge_ues, snapshots_of
from jaxphy.nr.auto.group import Filtered, filter_with_xla
from jaxphy.nr.auto.trust import judge_variances
from jaxphy.nr.estimation.mmse_kernel import filter_with_kernel, kernel_obstacle
from jaxphy.nr.estimation.tiling import precoding_groups, tile
from jaxphy.nr.grid.dmrs import comb_of
from jaxphy.nr.grid.group import UeGroup, sum_over_ues
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from pallas_kernels.shared.delay_profile import NUM_OUTPUTS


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


def estimate_group(
    implementation: Implementation,
    rx_grid: Array,
    group: UeGroup,
    spacing: Array,
    grid_start_prb: Array,
) -> AutoEstimate:
    return summarise(filter_layers(implementation, rx_grid, group, grid_start_prb), group, spacing)


def summarise(filtered: Filtered, group: UeGroup, spacing: Array) -> AutoEstimate:
    h, errors, found, valid = filtered
    dmrs, unless_valid = group.dmrs, jnp.where(valid, jnp.float32(1), jnp.float32(np.nan))
    layers = Layers.of(group)
    noise_var = group_noise(found, layers, dmrs.num_cdm_groups_without_data, dmrs.length)
    rsrp, detected = judge_ues(found, group, num_antennas=len(h))
    power, moment = (sum_over_ues(x, group) for x in (found.power, found.power * found.delay))
    delay = moment / jnp.where(detected, power, 1)
    errors = jnp.take(errors.reshape(len(errors), -1), _outputs(group), axis=1, mode="clip")
    snapshots = snapshots_of(group, num_antennas=len(h))
    trust = judge_variances(found, errors.mean(axis=1), layers, comb_of(dmrs), *snapshots)
    return AutoEstimate(
        h=h,
        error_var=unless_valid * errors[None, :, None],
        noise_var=unless_valid * noise_var,
        noise_trusted=trust.noise & valid,
        error_trusted=trust.error & valid,
        rsrp=unless_valid * rsrp,
        delay=unless_valid * jnp.where(detected, delay, 0) / spacing,
        detected=detected & valid,
        subcarrier_spacing=spacing,
        valid=valid,
    )


def filter_layers(
    implementation: Implementation, rx_grid: Array, group: UeGroup, grid_start_prb: Array
) -> Filtered:
    return dispatch(
        implementation,
        rx_grid,
        group,
        grid_start_prb,
        xla=filter_with_xla,
        kernel=filter_with_kernel,
        obstacle=kernel_obstacle(rx_grid, group),
    )


def _outputs(group: UeGroup) -> np.ndarray:
    """For each subcarrier, the output that estimates it, counted over both sizes of filter."""
    parts = enumerate(precoding_groups(group.num_prb, group.prg_size))
    return np.concatenate([np.tile(NUM_OUTPUTS * i + _rows(n), count) for i, (n, count) in parts])


@functools.cache
def _rows(num_prb: int) -> np.ndarray:
    runs = tile(num_prb, wide=False).runs
    firsts = [SUBCARRIERS_PER_PRB * (run.first_prb - run.window_prb) for run in runs]
    rows = [np.arange(SUBCARRIERS_PER_PRB * run.cluster_prb, dtype=np.int32) for run in runs]
    each_run = zip(runs, firsts, rows, strict=True)
    return np.concatenate([np.tile(first + own, run.num_clusters) for run, first, own in each_run])

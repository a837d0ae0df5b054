"""The public call of the PUSCH estimators that filter across frequency."""

import functools
from typing import Any, Literal, overload

import jax
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxphy._core.batching import map_batch_axes
from jaxphy._core.dispatch import Implementation, check_implementation, dispatch
from jaxphy.nr.auto.estimate import AutoEstimate, estimate_group
from jaxphy.nr.estimation.derivatives import first_order_estimate
from jaxphy.nr.estimation.filters import Filters, check_filter_choice, spacing_of
from jaxphy.nr.estimation.mmse import ChannelEstimate, estimate_with_xla
from jaxphy.nr.estimation.mmse_kernel import estimate_with_kernel, kernel_obstacle
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.received import check_slot, grid_shape


@overload
def estimate_channel(
    rx_grid: ArrayLike, group: UeGroup, filters: None = None, **options: Any
) -> AutoEstimate: ...
@overload
def estimate_channel(
    rx_grid: ArrayLike, group: UeGroup, filters: Filters, **options: Any
) -> ChannelEstimate: ...
def estimate_channel(  # type: ignore[misc]
    rx_grid: ArrayLike,
    group: UeGroup,
    filters: Filters | None = None,
    *,
    delay: Literal["tracked", "fixed"] = "tracked",
    subcarrier_spacing: ArrayLike | None = None,
    grid_start_prb: ArrayLike = 0,
    implementation: Implementation = "auto",
) -> AutoEstimate | ChannelEstimate:
    """Estimate a UE group's channel from its DM-RS.

    The least-squares estimate at the pilots is filtered across frequency. By default each layer's
    filter is designed from the slot, for the delays and the noise that it shows. With `filters`
    this is cuPHY's estimator, which rotates the pilots to zero delay, filters and rotates back.

    There is one estimate for each DM-RS position; `interpolate_time` spreads them over the slot.
    Leading axes of all arguments broadcast together.

    Args:
        rx_grid: `[..., antenna, 14, subcarrier]`, complex; or float16 with real and imaginary
            parts on an extra last axis.
        group: The allocation.
        filters: None, or those of `design_filters` for the group's DM-RS type.
        delay: With filters: "tracked" measures one delay for the group from the slot (cuPHY's
            default, algorithm 1), and "fixed" uses their rotation sequences (algorithm 0).
        subcarrier_spacing: In Hz. It gives the reported delay its unit, and does not affect `h`.
            None is that of the filters, or else 30e3, or 60e3 with the extended prefix.
        grid_start_prb: The common resource block at which `rx_grid` begins.
        implementation: "auto" takes the Pallas kernel on a GPU that can run it, and XLA elsewhere.

    Returns:
        The estimate, with `h` of shape `[..., antenna, layer, position, 12 * num_prb]`. Without
        filters it also has the variances of the noise and of its own error.

    Raises:
        ValueError: An argument is wrong, or the allocation leaves the grid. If the allocation is
            traced, the result's `valid` is False instead.
        NotImplementedError: "pallas" was asked for and cannot run here.
    """
    check_implementation(implementation)
    rx_grid, grid_start_prb = check_slot(rx_grid, group, grid_start_prb)
    check_filter_choice(filters, delay, group.dmrs.config_type)
    spacing = spacing_of(filters, subcarrier_spacing, group.extended_cp)
    if filters is None:
        return _estimate_auto(rx_grid, group, spacing, grid_start_prb, implementation)
    if subcarrier_spacing is not None:
        filters = filters.replace(subcarrier_spacing=spacing)
    return _estimate(rx_grid, group, filters, grid_start_prb, delay == "tracked", implementation)


@functools.partial(jax.jit, static_argnames="implementation")
def _estimate_auto(
    rx_grid: Array,
    group: UeGroup,
    spacing: Array,
    grid_start_prb: Array,
    implementation: Implementation,
) -> AutoEstimate:
    group = group.replace()  # as in `_estimate`
    return map_batch_axes(
        functools.partial(estimate_group, implementation),
        rx_grid=(rx_grid, grid_shape(rx_grid)[:-3]),
        group=(group, group.batch_shape),
        subcarrier_spacing=(spacing, spacing.shape),
        grid_start_prb=(grid_start_prb, grid_start_prb.shape),
    )


@functools.partial(jax.jit, static_argnames=("tracked", "implementation"))
def _estimate(
    rx_grid: Array,
    group: UeGroup,
    filters: Filters,
    grid_start_prb: Array,
    tracked: bool,
    implementation: Implementation,
) -> ChannelEstimate:
    # Tree maps bypass the constructors, whose shapes and types the kernel relies on.
    group, filters = group.replace(), filters.replace()
    estimate_one = functools.partial(
        dispatch,
        implementation,
        xla=functools.partial(estimate_with_xla, tracked=tracked),
        kernel=functools.partial(estimate_with_kernel, tracked=tracked),
        obstacle=kernel_obstacle(rx_grid, group),
        stand_in=functools.partial(first_order_estimate, tracked=tracked),
    )
    return map_batch_axes(
        estimate_one,
        rx_grid=(rx_grid, grid_shape(rx_grid)[:-3]),
        group=(group, group.batch_shape),
        filters=(filters, filters.batch_shape),
        grid_start_prb=(grid_start_prb, grid_start_prb.shape),
    )

"""The public call of cuPHY's PUSCH estimator."""

import functools
from typing import Literal

import jax
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.dispatch import Implementation, check_implementation, dispatch
from jaxphy.nr.estimation.derivatives import first_order_estimate
from jaxphy.nr.estimation.filters import Filters, check_filters
from jaxphy.nr.estimation.mmse import ChannelEstimate, estimate_with_xla
from jaxphy.nr.estimation.mmse_kernel import estimate_with_kernel, kernel_obstacle
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.received import check_slot, grid_shape


def estimate_channel(
    rx_grid: ArrayLike,
    group: UeGroup,
    filters: Filters,
    *,
    delay: Literal["tracked", "fixed"] = "tracked",
    grid_start_prb: ArrayLike = 0,
    implementation: Implementation = "auto",
) -> ChannelEstimate:
    """Estimate a UE group's channel from its DM-RS, as cuPHY does.

    The least-squares estimate at the pilots is rotated to zero delay, filtered across frequency
    and rotated back. There is one estimate for each DM-RS position; `interpolate_time` spreads
    them over the slot. Leading axes of the grid, the group and the filters broadcast together.

    Args:
        rx_grid: `[..., antenna, 14, subcarrier]`, complex; or float16 with real and imaginary
            parts on an extra last axis.
        group: The allocation.
        filters: From `design_filters`, for the group's DM-RS type.
        delay: "tracked" measures one delay for the group from the slot (cuPHY's default,
            algorithm 1). "fixed" uses the filters' rotation sequences (algorithm 0).
        grid_start_prb: The common resource block at which `rx_grid` begins.
        implementation: "auto" takes the Pallas kernel on a GPU that can run it, and XLA elsewhere.

    Returns:
        The estimate, with `h` of shape `[..., antenna, layer, position, 12 * num_prb]`.

    Raises:
        ValueError: An argument is wrong, or the allocation leaves the grid. If the allocation is
            traced, the result's `valid` is False instead.
        NotImplementedError: "pallas" was asked for and cannot run here.
    """
    checks.choice("delay", delay, ("tracked", "fixed"))
    check_implementation(implementation)
    rx_grid, grid_start_prb = check_slot(rx_grid, group, grid_start_prb)
    check_filters(filters, group.dmrs.config_type)
    return _estimate(rx_grid, group, filters, grid_start_prb, delay == "tracked", implementation)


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

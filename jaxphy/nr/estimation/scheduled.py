"""The public call that estimates every UE group of a schedule at once."""

import functools
from typing import Any, Literal

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.dispatch import Implementation, check_implementation, dispatch
from jaxphy.nr.auto.kernel import filter_carriers_with_kernel
from jaxphy.nr.auto.schedule import filter_carriers, report
from jaxphy.nr.estimation.filters import Filters, check_filter_choice, spacing_of
from jaxphy.nr.estimation.scheduled_kernel import (
    estimate_with_kernel,
    kernel_obstacle,
)
from jaxphy.nr.estimation.scheduled_xla import ScheduleEstimate, estimate_with_xla
from jaxphy.nr.grid.received import grid_shape
from jaxphy.nr.slot.cells import check_cells
from jaxphy.nr.slot.rules import check_apart
from jaxphy.nr.slot.schedule import Schedule, check_schedule, columns_of

__all__ = ["ScheduleEstimate", "estimate_schedule"]


def estimate_schedule(
    rx_grid: ArrayLike,
    schedule: Schedule,
    filters: Filters | None = None,
    *,
    delay: Literal["tracked", "fixed"] = "tracked",
    subcarrier_spacing: ArrayLike | None = None,
    grid_start_prb: ArrayLike = 0,
    into: ArrayLike | None = None,
    donate: bool = False,
    implementation: Implementation = "auto",
) -> ScheduleEstimate:
    """Estimate every group of a schedule as `estimate_channel` would, across the whole carrier.

    A new schedule of the same capacities never recompiles. Leading axes of all the arrays
    broadcast together.

    Args:
        rx_grid: `[..., cell, antenna, 14, subcarrier]`, complex; or float16 with real and imaginary
            parts on an extra last axis.
        schedule: The groups.
        filters: None designs each layer's from the slot. Or those of `design_filters`.
        delay: With filters: "tracked" measures a delay for each group, and "fixed" uses their own.
        subcarrier_spacing: As in `estimate_channel`.
        grid_start_prb: The common resource block at which the grids begin: one, or `[..., cell]`.
        into: An array like the result's `h`, whose values are kept where there is no group. By
            default the whole carrier is cleared, which on a lightly loaded one is most of the cost.
        donate: Update `into` in place, after which only the result can be used. Under your own
            `jit`, donate it there.
        implementation: "auto" takes the Pallas kernel on a GPU that can run it, and XLA elsewhere.

    Returns:
        The estimate, with `h` of shape `[..., cell, antenna, layer, position, subcarrier]`.

    Raises:
        ValueError: An argument is wrong, or a group leaves the grid. If the schedule is traced, the
            result's `valid` is False for that group instead.
        NotImplementedError: "pallas" was asked for and cannot run here.
    """
    check_implementation(implementation)
    check_schedule(schedule)
    check_filter_choice(filters, delay, schedule.config_type)
    spacing = spacing_of(filters, subcarrier_spacing, schedule.extended_cp)
    if filters is not None and subcarrier_spacing is not None:
        filters = filters.replace(subcarrier_spacing=spacing)
    rx_grid, placed = check_cells(rx_grid, schedule, grid_start_prb)
    if (
        not checks.is_traced(schedule)
        and (schedule_rows := columns_of(schedule)).start_symbol.any()
    ):
        check_apart(schedule_rows, by_symbol=False)
    if into is not None:
        into = _check_into(into, rx_grid, schedule)
    if checks.flag("donate", donate) and into is None:
        raise ValueError("donate=True needs an array to update; pass it as `into`")
    estimate = _estimate_in_place if donate else _estimate
    method = spacing if filters is None else filters
    return estimate(
        rx_grid, schedule, method, placed.origins, into, delay == "tracked", implementation
    )


def _check_into(into: Any, rx_grid: Any, schedule: Schedule) -> Any:
    into = checks.array("into", into)
    num_cells, num_antennas, _, num_subcarriers = grid_shape(rx_grid)[-4:]
    widths = schedule.max_layers, schedule.max_positions
    shape = (num_cells, num_antennas, *widths, num_subcarriers)
    if into.shape[-5:] != shape or into.dtype != np.complex64:
        raise ValueError(
            f"into must be complex64 and end in [cell, antenna, layer, position, subcarrier] = "
            f"{shape}, got {into.dtype} of shape {into.shape}; pass the `h` of an earlier result"
        )
    return into


def _over_batch(
    rx_grid: Array,
    schedule: Schedule,
    method: Filters | Array,
    origins: Array,
    into: Array | None,
    tracked: bool,
    implementation: Implementation,
) -> ScheduleEstimate:
    """`method` is the filters, or for the default estimator the subcarrier spacing."""
    choose = functools.partial(
        dispatch, implementation, obstacle=kernel_obstacle(rx_grid, schedule)
    )

    def by_default(rx_grid: Array, schedule: Schedule, spacing: Array, *others: Any) -> Any:
        found = choose(
            rx_grid, schedule, *others, xla=filter_carriers, kernel=filter_carriers_with_kernel
        )
        return report(found, schedule, spacing)

    with_filters = functools.partial(
        choose,
        xla=functools.partial(estimate_with_xla, tracked=tracked),
        kernel=functools.partial(estimate_with_kernel, tracked=tracked),
    )
    given: dict[str, Any] = (
        # Tree maps bypass the constructor, whose shapes and types the kernel relies on.
        {"filters": (method.replace(), method.batch_shape)}
        if isinstance(method, Filters)
        else {"subcarrier_spacing": (method, method.shape)}
    )
    return map_batch_axes(
        with_filters if "filters" in given else by_default,
        rx_grid=(rx_grid, grid_shape(rx_grid)[:-4]),
        schedule=(schedule, schedule.batch_shape),
        **given,
        grid_start_prb=(origins, origins.shape[:-1]),
        into=(into, () if into is None else into.shape[:-5]),
    )


_STATIC = ("tracked", "implementation")
_estimate = jax.jit(_over_batch, static_argnames=_STATIC)
_estimate_in_place = jax.jit(_over_batch, static_argnames=_STATIC, donate_argnames="into")

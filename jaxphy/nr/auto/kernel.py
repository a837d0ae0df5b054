"""The default estimator, put in the terms of the Pallas kernels."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxphy.nr.auto.filtering import Filtered
from jaxphy.nr.auto.schedule import FilteredCarriers
from jaxphy.nr.estimation import mmse_kernel, scheduled_kernel
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.schedule import Schedule
from pallas_kernels.shared.delay_profile import Findings


def kernel_obstacle(slot: Slot, rx_grid: Array) -> str | None:
    source = slot.placed.source
    if isinstance(source, Schedule):
        return scheduled_kernel.kernel_obstacle(rx_grid, source, slot.max_prb)
    return mmse_kernel.kernel_obstacle(rx_grid, source)


def filter_with_kernel(slot: Slot, rx_grid: Array) -> Filtered:
    """A first kernel designs the filters. Constant sizes have faster kernels of their own."""
    from pallas_kernels import channel_estimation as kernel
    from pallas_kernels.channel_estimation import scheduled

    source, origins = slot.placed.source, slot.placed.origins
    if isinstance(source, Schedule):
        capacity, inputs = scheduled_kernel.describe(rx_grid, source, origins, tracked=False)
        inputs = inputs._replace(places=jnp.where(slot.rows.num_prb > 0, slot.place, -1))
        found = scheduled.design_and_estimate(capacity._replace(max_prb=slot.max_prb), inputs, None)
        return _by_group(source.max_layers, *found, slot.valid)

    plan = mmse_kernel.kernel_plan(rx_grid, source, tracked=False, wide=False)
    plan = plan._replace(gain=source.dmrs.num_cdm_groups_without_data**-0.5)
    found = kernel.design_and_estimate(plan, mmse_kernel.kernel_slot(rx_grid, source, origins))
    return _by_group(source.num_layers, *found)


def filter_carriers_with_kernel(
    rx_grid: Array, schedule: Schedule, origins: Array, into: Array | None
) -> FilteredCarriers:
    from pallas_kernels.channel_estimation import scheduled

    capacity, inputs = scheduled_kernel.describe(rx_grid, schedule, origins, tracked=False)
    *found, overlapping = scheduled.design_and_estimate(capacity, inputs, into)
    return FilteredCarriers(_by_group(schedule.max_layers, *found), overlapping)


def _by_group(num_layers: int, h: Array, *others: Array) -> Filtered:
    *of_layers, valid = others
    error_var, findings = (x.reshape(-1, num_layers, *x.shape[1:]) for x in of_layers)
    return Filtered(h, error_var, Findings(*jnp.unstack(findings, axis=-1)), valid.reshape(-1))

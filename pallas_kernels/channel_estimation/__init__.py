"""The PUSCH channel estimators: a kernel that filters, after one that tracks a delay or designs."""

from typing import Any

from jax import Array

from pallas_kernels.channel_estimation.design.group import design_filters
from pallas_kernels.channel_estimation.filtering import filter_pilots
from pallas_kernels.channel_estimation.plan import Plan, Slot, Tables
from pallas_kernels.channel_estimation.tracking import sum_lag_products
from pallas_kernels.shared.transforms import Shape, batchable

__all__ = ["Plan", "Slot", "Tables", "design_and_estimate", "estimate"]


def estimate(plan: Plan, slot: Slot, tables: Tables) -> tuple[Array, ...]:
    """Return one group's estimate, its delay in seconds, whether it is valid, and the spacing."""

    def run(batch: Shape, slot: Slot, tables: Tables) -> tuple[Array, ...]:
        partial_sums = sum_lag_products(plan, batch, slot) if plan.tracked else None
        return filter_pilots(plan, batch, slot, tables, partial_sums)

    return batchable(run)(slot, tables)


def design_and_estimate(plan: Plan, slot: Slot) -> tuple[Any, ...]:
    """Return the estimate, the filters' errors, the layers' findings and the group's validity."""

    def run(batch: Shape, slot: Slot) -> tuple[Array, ...]:
        designs = design_filters(plan, batch, slot)
        h, _, valid, _ = filter_pilots(plan, batch, slot, designs)
        return h, designs.error_var, designs.findings, valid

    return batchable(run)(slot)

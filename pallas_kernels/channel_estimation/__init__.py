"""cuPHY's PUSCH channel estimator: one kernel with a fixed delay, two with a tracked one."""

from jax import Array

from pallas_kernels import launch
from pallas_kernels.channel_estimation.filtering import filter_pilots
from pallas_kernels.channel_estimation.plan import Plan, Slot, Tables
from pallas_kernels.channel_estimation.tracking import sum_lag_products

__all__ = ["Plan", "Slot", "Tables", "estimate"]


def estimate(plan: Plan, slot: Slot, tables: Tables) -> tuple[Array, ...]:
    """Return one group's estimate, its delay in seconds and whether its schedule is valid."""

    def run(batch: launch.Shape, slot: Slot, tables: Tables) -> tuple[Array, ...]:
        partial_sums = sum_lag_products(plan, batch, slot) if plan.tracked else None
        return filter_pilots(plan, batch, slot, tables, partial_sums)

    return launch.batchable(run)(slot, tables)

"""The estimator for a padded table of groups: one kernel that filters, and perhaps one before.

The grid of blocks cannot follow the table, so it just fills the device. Each block counts the tasks
of every row, and then takes its share of them, by the code that serves a lone group.
"""

from typing import Any

from jax import Array

from pallas_kernels.channel_estimation.plan import Tables
from pallas_kernels.channel_estimation.scheduled.design import design_schedule
from pallas_kernels.channel_estimation.scheduled.filtering import filter_schedule
from pallas_kernels.channel_estimation.scheduled.rows import Capacity, ScheduledSlot
from pallas_kernels.channel_estimation.scheduled.tracking import sum_schedule_lags
from pallas_kernels.shared.transforms import Shape, batchable

__all__ = ["Capacity", "ScheduledSlot", "design_and_estimate", "estimate"]


def estimate(
    capacity: Capacity, slot: ScheduledSlot, tables: Tables, wide_bank: Array, into: Array | None
) -> tuple[Array, ...]:
    """Return the carriers' estimate, and the fields of `Reports`.

    `tables` holds the two banks for windows of up to 4 PRBs, and `wide_bank` is that for 8.
    """

    def run(batch: Shape, slot: ScheduledSlot, *others: Any) -> tuple[Array, ...]:
        tracked = capacity.plan.tracked
        partial_sums = sum_schedule_lags(capacity, batch, slot) if tracked else None
        return filter_schedule(capacity, batch, slot, partial_sums, *others)

    return batchable(run)(slot, tables, wide_bank, into)


def design_and_estimate(
    capacity: Capacity, slot: ScheduledSlot, into: Array | None
) -> tuple[Array, ...]:
    """Return the estimate, the filters' errors, the layers' findings and the rows' two flags.

    With `ScheduledSlot.places` there are no flags.
    """

    def run(batch: Shape, slot: ScheduledSlot, into: Array | None) -> tuple[Array, ...]:
        designs = design_schedule(capacity, batch, slot)
        h, *reports = filter_schedule(capacity, batch, slot, None, designs, None, into)
        return h, designs.error_var, designs.findings, *reports[1:3]

    return batchable(run)(slot, into)

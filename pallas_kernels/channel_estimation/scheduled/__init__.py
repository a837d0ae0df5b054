"""The estimator for a padded table of groups: one kernel, or two with a tracked delay.

The grid of blocks cannot follow the table, so it just fills the device. Each block counts the tasks
of every row, and then takes its share of them, by the code that serves a lone group.
"""

from typing import Any

from jax import Array

from pallas_kernels import launch
from pallas_kernels.channel_estimation.plan import Tables
from pallas_kernels.channel_estimation.scheduled.filtering import filter_schedule
from pallas_kernels.channel_estimation.scheduled.rows import Capacity, ScheduledSlot
from pallas_kernels.channel_estimation.scheduled.tracking import sum_schedule_lags

__all__ = ["Capacity", "ScheduledSlot", "estimate"]


def estimate(
    capacity: Capacity, slot: ScheduledSlot, tables: Tables, wide_bank: Array, into: Array | None
) -> tuple[Array, ...]:
    """Return the carriers' estimate, and each row's delay and flags `valid` and `overlapping`.

    `tables` holds the two banks for windows of up to 4 PRBs, and `wide_bank` is that for 8.
    """

    def run(batch: launch.Shape, slot: ScheduledSlot, *others: Any) -> tuple[Array, ...]:
        tracked = capacity.plan.tracked
        partial_sums = sum_schedule_lags(capacity, batch, slot) if tracked else None
        return filter_schedule(capacity, batch, slot, partial_sums, *others)

    return launch.batchable(run)(slot, tables, wide_bank, into)

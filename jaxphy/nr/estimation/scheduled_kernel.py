"""The estimators for a whole schedule, put in the terms of the Pallas kernels."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jaxtyping import Array

from jaxphy.nr.estimation.delay import lag_block_subcarriers
from jaxphy.nr.estimation.filters import Filters
from jaxphy.nr.estimation.scheduled_xla import ScheduleEstimate
from jaxphy.nr.grid.dmrs import COMBS
from jaxphy.nr.grid.low_papr import low_papr_tables
from jaxphy.nr.grid.numerology import MAX_PRB, SUBCARRIERS_PER_PRB
from jaxphy.nr.grid.pilots import sequence_masks
from jaxphy.nr.grid.received import grid_shape
from jaxphy.nr.slot.schedule import Schedule, schedule_limits

if TYPE_CHECKING:
    from pallas_kernels.channel_estimation.scheduled import Capacity, ScheduledSlot


def kernel_obstacle(rx_grid: Array, schedule: Schedule, max_prb: int = 0) -> str | None:
    """`max_prb` is the length of an estimate that has the groups end to end."""
    num_cells, num_antennas, num_symbols, num_subcarriers = grid_shape(rx_grid)[-4:]
    num_rows = max(2 * num_symbols, schedule.max_layers * schedule.max_positions)
    length = max(num_cells * num_subcarriers, SUBCARRIERS_PER_PRB * max_prb)
    if num_antennas * num_rows * length >= 2**31:
        return f"one schedule's grid of shape {rx_grid.shape} outgrows the kernel's 32-bit indices"
    return None


def estimate_with_kernel(
    rx_grid: Array,
    schedule: Schedule,
    filters: Filters,
    origins: Array,
    into: Array | None,
    *,
    tracked: bool,
) -> ScheduleEstimate:
    # Mosaic GPU is slow to import, and absent where the kernels cannot run.
    from pallas_kernels.channel_estimation import Tables
    from pallas_kernels.channel_estimation import scheduled as kernel

    rotations = filters.shift_seq, filters.unshift_seq, filters.subcarrier_spacing
    tables = Tables(filters.w_freq4, *rotations, filters.w_freq_small)
    capacity, slot = describe(rx_grid, schedule, origins, tracked=tracked)
    h, delay, valid, overlapping, spacing = kernel.estimate(
        capacity, slot, tables, filters.w_freq, into
    )
    return ScheduleEstimate(h, delay, valid, overlapping, subcarrier_spacing=spacing.reshape(()))


def describe(
    rx_grid: Array, schedule: Schedule, origins: Array, *, tracked: bool
) -> tuple["Capacity", "ScheduledSlot"]:
    from pallas_kernels.channel_estimation import Plan
    from pallas_kernels.channel_estimation import scheduled as kernel

    limits, comb = schedule_limits(schedule), COMBS[schedule.config_type]
    num_cells, num_antennas, _, num_subcarriers = grid_shape(rx_grid)
    largest = Plan(
        num_antennas=num_antennas,
        num_layers=limits.max_layers,
        num_prb=min(num_subcarriers // SUBCARRIERS_PER_PRB, MAX_PRB),
        grid_subcarriers=num_subcarriers,
        length=limits.max_dmrs_length,
        num_cdm_groups=comb.num_cdm_groups,
        pilots_per_prb=comb.pilots_per_prb,
        **comb._asdict(),
        max_slot_number=limits.max_slot_number,
        symbols_per_slot=limits.symbols_per_slot,
        tracked=tracked,
        lag_block_subcarriers=lag_block_subcarriers(None),
    )
    slot = kernel.ScheduledSlot(
        rx_grid=rx_grid,
        grid_start_prb=origins,
        gold_masks=jnp.asarray(sequence_masks()),
        low_papr=low_papr_tables() if schedule.config_type == 1 else None,
        table=schedule.table,
    )
    return kernel.Capacity(largest, limits, num_cells, num_rows=len(schedule.table)), slot

"""The estimators for one UE group, put in the terms of the Pallas kernels."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxphy.nr.estimation.delay import lag_block_subcarriers
from jaxphy.nr.estimation.filters import Filters
from jaxphy.nr.estimation.mmse import ChannelEstimate, pilot_gain
from jaxphy.nr.estimation.tiling import Tiling, tile
from jaxphy.nr.grid.dmrs import HOPPING_MODES, comb_of
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.low_papr import low_papr_tables
from jaxphy.nr.grid.numerology import MAX_SLOT_NUMBER, symbols_in_slot
from jaxphy.nr.grid.pilots import sequence_masks
from jaxphy.nr.grid.received import grid_shape
from jaxphy.nr.grid.rows import limits_of_group, row_of
from pallas_kernels.shared.schedule_table import Columns

if TYPE_CHECKING:
    from pallas_kernels.channel_estimation import Plan, Slot, Tables


def kernel_obstacle(rx_grid: Array, group: UeGroup) -> str | None:
    num_antennas, num_symbols, num_subcarriers = grid_shape(rx_grid)[-3:]
    num_rows = max(2 * num_symbols, group.num_layers * len(group.dmrs.positions))
    if num_antennas * num_rows * num_subcarriers >= 2**31:
        return f"one group's grid of shape {rx_grid.shape} outgrows the kernel's 32-bit indices"
    return None


def estimate_with_kernel(
    rx_grid: Array, group: UeGroup, filters: Filters, grid_start_prb: Array, *, tracked: bool
) -> ChannelEstimate:
    # Mosaic GPU is slow to import, and absent where the kernels cannot run.
    from pallas_kernels import channel_estimation as kernel

    plan = kernel_plan(rx_grid, group, tracked=tracked)
    slot, tables = kernel_slot(rx_grid, group, grid_start_prb), kernel_tables(group, filters)
    return ChannelEstimate(*kernel.estimate(plan, slot, tables))


def kernel_plan(rx_grid: Array, group: UeGroup, *, tracked: bool, wide: bool = True) -> "Plan":
    from pallas_kernels.channel_estimation import Plan

    dmrs, comb, tiling = group.dmrs, comb_of(group.dmrs), _tiling(group, wide)
    num_antennas, _, num_subcarriers = grid_shape(rx_grid)[-3:]
    return Plan(
        num_antennas=num_antennas,
        num_layers=group.num_layers,
        num_prb=group.num_prb,
        grid_subcarriers=num_subcarriers,
        positions=dmrs.positions,
        length=dmrs.length,
        num_cdm_groups=comb.num_cdm_groups,
        pilots_per_prb=comb.pilots_per_prb,
        **comb._asdict(),
        max_slot_number=MAX_SLOT_NUMBER,
        symbols_per_slot=symbols_in_slot(group.extended_cp),
        limits=limits_of_group(group),
        row=Columns(
            *(x.item() if isinstance(x, np.ndarray) and not x.ndim else 0 for x in row_of(group))
        ),
        gain=pilot_gain(dmrs),
        window_prb=tiling.window_prb,
        runs=tiling.runs,
        tracked=tracked,
        lag_block_subcarriers=lag_block_subcarriers(group.prg_size),
        hopping=HOPPING_MODES.index(dmrs.hopping),
        prg_size=_prg_size(group),
    )


def kernel_slot(rx_grid: Array, group: UeGroup, grid_start_prb: Array) -> "Slot":
    from pallas_kernels.channel_estimation import Slot

    return Slot(
        rx_grid=rx_grid,
        grid_start_prb=grid_start_prb,
        gold_masks=jnp.asarray(sequence_masks()),
        ports=group.ports,
        n_id=group.n_id,
        n_scid=group.n_scid,
        start_prb=group.start_prb,
        slot_number=group.slot_number,
        low_papr=low_papr_tables() if group.dmrs.transform_precoding else None,
    )


def kernel_tables(group: UeGroup, filters: Filters) -> "Tables":
    from pallas_kernels.channel_estimation import Tables

    return Tables(
        bank=getattr(filters, _tiling(group).bank),
        shift=filters.shift_seq,
        unshift=filters.unshift_seq,
        subcarrier_spacing=filters.subcarrier_spacing,
        small_bank=filters.w_freq_small if _prg_size(group) else None,
    )


def _prg_size(group: UeGroup) -> int | None:
    """None unless the allocation has several precoding groups."""
    return group.prg_size if group.prg_size and group.prg_size < group.num_prb else None


def _tiling(group: UeGroup, wide: bool = True) -> Tiling:
    return tile(_prg_size(group) or group.num_prb, wide=wide)

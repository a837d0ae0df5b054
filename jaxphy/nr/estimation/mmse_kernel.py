"""cuPHY's estimator for one UE group, put in the terms of the Pallas kernel."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxphy.nr.estimation.delay import LAG_BLOCK_SUBCARRIERS, lag_spacing
from jaxphy.nr.estimation.filters import Filters
from jaxphy.nr.estimation.mmse import ChannelEstimate, pilot_gain
from jaxphy.nr.estimation.tiling import tile
from jaxphy.nr.grid.dmrs import comb_of, usable_ports
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import MAX_COMMON_PRB, MAX_N_ID, MAX_SLOT_NUMBER
from jaxphy.nr.grid.pilots import sequence_masks
from jaxphy.nr.grid.received import grid_shape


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

    dmrs, comb, tiling = group.dmrs, comb_of(group.dmrs), tile(group.num_prb)
    num_antennas, _, num_subcarriers = grid_shape(rx_grid)
    plan = kernel.Plan(
        num_antennas=num_antennas,
        num_layers=group.num_layers,
        num_prb=group.num_prb,
        grid_subcarriers=num_subcarriers,
        positions=dmrs.positions,
        length=dmrs.length,
        num_cdm_groups=comb.num_cdm_groups,
        pilots_per_prb=comb.pilots_per_prb,
        **comb._asdict(),
        usable_ports=usable_ports(dmrs),
        max_start_prb=MAX_COMMON_PRB - group.num_prb,
        max_slot_number=MAX_SLOT_NUMBER,
        max_n_id=MAX_N_ID,
        gain=pilot_gain(dmrs),
        window_prb=tiling.window_prb,
        runs=tiling.runs,
        lag_spacing=lag_spacing(comb, group.num_layers) if tracked else None,
        lag_block_subcarriers=LAG_BLOCK_SUBCARRIERS,
    )
    slot = kernel.Slot(
        rx_grid=rx_grid,
        grid_start_prb=grid_start_prb,
        gold_masks=jnp.asarray(sequence_masks()),
        ports=group.ports,
        n_id=group.n_id,
        n_scid=group.n_scid,
        start_prb=group.start_prb,
        slot_number=group.slot_number,
    )
    tables = kernel.Tables(
        bank=getattr(filters, tiling.bank),
        shift=filters.shift_seq,
        unshift=filters.unshift_seq,
        subcarrier_spacing=filters.subcarrier_spacing,
    )
    return ChannelEstimate(*kernel.estimate(plan, slot, tables))

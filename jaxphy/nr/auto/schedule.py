"""The default estimator for a whole schedule: its XLA version, and its result."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxphy.nr.auto.design import Design, design_layer
from jaxphy.nr.auto.findings import Layers, group_noise, num_snapshots, stands_out
from jaxphy.nr.auto.trust import judge_variances
from jaxphy.nr.estimation.scheduled_prbs import Carriers, comb_offsets, count, find_windows, take
from jaxphy.nr.estimation.scheduled_xla import ScheduleEstimate
from jaxphy.nr.grid.dmrs import COMBS, Comb
from jaxphy.nr.grid.numerology import MAX_PRB, SUBCARRIERS_PER_PRB
from jaxphy.nr.slot.schedule import Schedule, schedule_limits
from pallas_kernels.shared.delay_profile import (
    NUM_OUTPUTS,
    WINDOW_PRB,
    Findings,
    Windows,
    windows_of,
)
from pallas_kernels.shared.schedule_rules import sequence_labels
from pallas_kernels.shared.schedule_table import Columns
from pallas_kernels.shared.transforms import varying_like

_ROWS_AT_ONCE = 8  # Most rows are padding, and a run of those is skipped.


class FilteredSchedule(NamedTuple):
    h: Array
    error_var: Array  # [group, layer, size, output], as in `Design`
    findings: Findings  # [group, layer]. Both are arbitrary for what is not in use.
    valid: Array
    overlapping: Array


def filter_with_xla(
    rx_grid: Array, schedule: Schedule, origins: Array, into: Array | None
) -> FilteredSchedule:
    carriers, comb = Carriers.of(rx_grid, schedule, origins), COMBS[schedule.config_type]
    carriers = carriers._replace(pilots=carriers.pilots / math.sqrt(2))
    design, prbs = _design_rows(carriers, comb), carriers.prbs
    window = find_windows(carriers.pilots, prbs, wide=False)

    is_last = (window.num_prb != take(_windows(carriers.columns).size, prbs.group)).astype(
        jnp.int32
    )
    by_prb = design.weights.reshape(*design.weights.shape[:3], WINDOW_PRB, SUBCARRIERS_PER_PRB, -1)
    weights = by_prb.at[prbs.group, :, is_last, window.into_window].get(mode="clip")
    weights = weights[..., : window.pilots.shape[-1]]
    filtered = jnp.einsum("nlapm,nlkm->nlapk", window.pilots, weights, precision="highest")
    flags = carriers.verdict.valid, carriers.verdict.overlapping
    return FilteredSchedule(carriers.join(filtered, into), *design[1:], *flags)


@jax.numpy_rank_promotion("allow")
@jax.numpy_dtype_promotion("standard")
def summarise(filtered: FilteredSchedule, schedule: Schedule, spacing: Array) -> ScheduleEstimate:
    columns = schedule_limits(schedule).layout.unpack(schedule.table)
    row = Columns(*(x if x.ndim == 2 else x[:, None] for x in columns))
    in_use = (count(schedule.max_layers) < row.num_layers) & (row.num_prb > 0)
    in_use &= filtered.valid[:, None]
    found = Findings(*(jnp.where(in_use, x, 0) for x in filtered.findings))
    comb = COMBS[schedule.config_type]
    layers = Layers(*comb.split_ports(columns.ports), sequence_labels(jnp, row), in_use)
    noise_var = jax.vmap(group_noise)(
        found,
        layers,
        columns.num_cdm_groups_without_data.astype(jnp.float32),
        columns.dmrs_length.astype(jnp.float32),
    )
    uses = _uses(columns)[:, None]
    errors = jnp.where(in_use[..., None, None] & (uses > 0), filtered.error_var, 0)
    error_var = jnp.sum(uses * errors, axis=(2, 3))
    num_prb, size, _, _ = _windows(row)
    snapshots = num_snapshots(jnp, num_prb, size, filtered.h.shape[1] * row.num_positions)
    detected = stands_out(jnp, found, comb, snapshots, size)
    trust = jax.vmap(judge_variances, (0, 0, 0, None, 0, 0))(
        found, error_var, layers, comb, snapshots, size
    )
    powers, delays = (jnp.where(detected, x, 0) for x in (found.power, found.delay))
    power = powers.sum(axis=1)
    delay = jnp.sum(powers * delays, axis=1) / jnp.where(power > 0, power, 1)
    unless_valid = jnp.where(filtered.valid, jnp.float32(1), jnp.float32(np.nan))
    return ScheduleEstimate(
        h=filtered.h,
        delay=unless_valid * delay / spacing,
        valid=filtered.valid,
        overlapping=filtered.overlapping,
        noise_var=unless_valid * noise_var,
        error_var=unless_valid[:, None] * error_var,
        layer_delay=unless_valid[:, None] * delays / spacing,
        detected=detected,
        noise_trusted=trust.noise & filtered.valid,
        error_trusted=trust.error & filtered.valid,
    )


def _windows(columns: Columns) -> Windows:
    num_prb = jnp.clip(columns.num_prb, 1, MAX_PRB)
    return windows_of(jnp.divmod, num_prb, jnp.clip(columns.prg_size, 0, WINDOW_PRB))


def _uses(columns: Columns) -> Array:
    """`[group, size, output]`: the share of its allocation that each output estimates."""
    num_prb, size, num_windows, rest = (x[:, None] for x in _windows(columns))
    prb = count(NUM_OUTPUTS) // SUBCARRIERS_PER_PRB
    # A sliding window's outer PRBs serve only at the edges of the allocation.
    sliding = (columns.prg_size[:, None] == 0) & (num_prb > WINDOW_PRB)
    inner = jnp.where(prb == 1, (num_prb - 1) // 2, (num_prb - 2) // 2)
    usual = jnp.where(sliding, jnp.where((prb == 0) | (prb == 3), 1, inner), num_windows)
    uses = jnp.stack([usual * (prb < size), prb < rest], axis=1).astype(jnp.float32)
    return uses / (SUBCARRIERS_PER_PRB * num_prb[..., None])


def _design_rows(carriers: Carriers, comb: Comb) -> Design:
    columns, verdict, _, pilots, num_cells = carriers
    num_layers, num_antennas, max_positions = pilots.shape[1:4]

    def design_row(first_prb: Array, windows: Windows, num_positions: Array, ports: Array) -> Any:
        def design(layer: Array, comb_offset: Array) -> Design:
            def read(antenna: Array, position: Array, pilot: Array) -> Array:
                prb, pilot = jnp.divmod(pilot, comb.pilots_per_prb)
                return pilots.at[first_prb + prb, layer, antenna, position, pilot].get(mode="clip")

            sizes = {"num_antennas": num_antennas, "num_positions": num_positions, "num_sizes": 2}
            return design_layer(read, comb, comb_offset, windows, **sizes)

        return jax.vmap(design)(count(num_layers), comb_offsets(comb, ports))

    def design_run(run: tuple[Array, Any]) -> Design:
        needed, rows = run
        design_all = jax.jit(jax.vmap(design_row))
        blank = jax.tree.map(jnp.zeros_like, design_all.eval_shape(*rows))
        blank = varying_like(blank, (pilots, rows))
        return lax.cond(needed.any(), design_all, lambda *_: blank, *rows)

    def in_runs(column: Array) -> Array:
        padding = [(0, -len(column) % _ROWS_AT_ONCE)] + [(0, 0)] * (column.ndim - 1)
        return jnp.pad(column, padding, mode="edge").reshape(-1, _ROWS_AT_ONCE, *column.shape[1:])

    first_prb = columns.cell * (len(pilots) // num_cells) + verdict.first_prb
    num_positions = jnp.clip(columns.num_positions, 1, max_positions)
    rows = first_prb, _windows(columns), num_positions, columns.ports
    designs = lax.map(design_run, jax.tree.map(in_runs, (verdict.placed, rows)))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[: len(first_prb)], designs)

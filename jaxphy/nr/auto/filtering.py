"""The default estimator in XLA, which defines it."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy.nr.auto.design import Design, design_layer
from jaxphy.nr.coding.packed import take
from jaxphy.nr.estimation.least_squares import despread_pilots
from jaxphy.nr.estimation.tiling import Run, Tiling, filter_allocation, precoding_groups
from jaxphy.nr.estimation.windows import Window
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import MAX_PRB, SUBCARRIERS_PER_PRB
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import Part, count, map_entries, map_parts, stage, whole
from jaxphy.nr.slot.pilots import despread
from pallas_kernels.shared.delay_profile import (
    NUM_OUTPUTS,
    WINDOW_PRB,
    Findings,
    Windows,
    windows_of,
)
from pallas_kernels.shared.schedule_table import Columns


class Filtered(NamedTuple):
    """The numbers are arbitrary for a PRB, layer or position that is not in use."""

    h: Complex64[Array, "antenna layer position subcarrier"]
    error_var: Float32[Array, "group layer size output"]  # as in `Design`
    findings: Findings  # [group, layer]
    valid: Bool[Array, " group"]  # The kernels find it too, which saves a launch.


@stage
def filter_with_xla(slot: Slot, rx_grid: Array) -> Filtered:
    if slot.group:
        return _filter_group(slot, slot.group, rx_grid)
    pilots = map_parts(slot, lambda part: despread(part, rx_grid))
    design = _design_layers(slot, pilots)

    def filter_part(part: Part) -> Array:
        window = Window.of(part, wide=False)
        taps = window.taps(part, pilots, WINDOW_PRB)
        weights = _rows_of_prbs(part, window, design.weights)[..., : taps.shape[-1]]
        h = jnp.einsum("alpnm,nlkm->alpnk", taps, weights, precision="highest")
        return h.reshape(*h.shape[:3], -1)

    return Filtered(map_parts(slot, filter_part), *design[1:], slot.valid)


def _filter_group(slot: Slot, group: UeGroup, rx_grid: Array) -> Filtered:
    """With constant sizes, PRBs share their weights, which is nearly twice as fast."""
    boost = group.dmrs.num_cdm_groups_without_data**0.5
    pilots = despread_pilots(rx_grid, group, slot.placed.origins) / boost
    design = _design_layers(slot, pilots)

    def weights_of(size: int, tiling: Tiling, run: Run) -> Array:
        first = SUBCARRIERS_PER_PRB * (run.first_prb - run.window_prb)
        outputs = slice(first, first + SUBCARRIERS_PER_PRB * run.cluster_prb)
        return design.weights[0, :, size, outputs, : slot.comb.pilots_per_prb * tiling.window_prb]

    h = filter_allocation(pilots, group, weights_of, wide=False)
    return Filtered(jnp.where(slot.valid[0], h, jnp.nan), *design[1:], slot.valid)


def errors_on_subcarriers(slot: Slot, error_var: Array) -> Float32[Array, "layer subcarrier"]:
    part = whole(slot)
    errors = _rows_of_prbs(part, Window.of(part, wide=False), error_var)
    in_use = part.of_prbs(slot.layers.in_use) & part.used[:, None]
    errors = jnp.where(in_use[..., None], errors, 0)
    return errors.swapaxes(0, 1).reshape(errors.shape[1], -1)


def mean_errors(rows: Columns, error_var: Array) -> Float32[Array, "group layer"]:
    """Over each allocation, by the share of it that each output of a filter estimates."""
    num_prb, size, num_windows, rest = (x[:, None] for x in snapshot_windows(rows))
    prb = count(NUM_OUTPUTS)[None] // SUBCARRIERS_PER_PRB
    # A sliding window's outer PRBs serve only at the edges of the allocation.
    sliding = (rows.prg_size[:, None] == 0) & (num_prb > WINDOW_PRB)
    inner = jnp.where(prb == 1, (num_prb - 1) // 2, (num_prb - 2) // 2)
    usual = jnp.where(sliding, jnp.where((prb == 0) | (prb == 3), 1, inner), num_windows)
    uses = [jnp.where(prb < size, usual, 0), (prb < rest).astype(jnp.int32)]
    counts = jnp.stack(uses[: error_var.shape[2]], axis=1)[:, None].astype(jnp.float32)
    total = jnp.sum(counts * jnp.where(counts > 0, error_var, 0), axis=(2, 3))
    return total / (SUBCARRIERS_PER_PRB * num_prb).astype(jnp.float32)


def snapshot_windows(rows: Columns) -> Windows:
    num_prb = jnp.clip(rows.num_prb, 1, MAX_PRB)
    return windows_of(jnp.divmod, num_prb, jnp.clip(rows.prg_size, 0, WINDOW_PRB))


def _rows_of_prbs(part: Part, window: Window, outputs: Array) -> Array:
    """From `[group, layer, size, output, ...]` to `[prb, layer, 12, ...]`."""
    is_rest = window.num_prb != part.of_prbs(snapshot_windows(part.slot.rows).size)
    by_prb = outputs.reshape(*outputs.shape[:3], WINDOW_PRB, -1, *outputs.shape[4:])
    return take(by_prb, part.group, slice(None), is_rest.astype(jnp.int32), window.into_window)


def _design_layers(slot: Slot, pilots: Complex64[Array, "antenna layer position _"]) -> Design:
    comb, layers, group = slot.comb, slot.layers, slot.group
    num_sizes = len(precoding_groups(group.num_prb, group.prg_size)) if group else 2
    windows = snapshot_windows(slot.rows)

    def design(row: Array, layer: Array, cdm_group: Array) -> Design:
        row = row if len(slot.place) > 1 else jnp.int32(0)
        first = comb.pilots_per_prb * take(slot.place, row)
        return design_layer(
            lambda antenna, position, pilot: take(pilots, antenna, layer, position, first + pilot),
            comb,
            comb.group_spacing * cdm_group,
            Windows(*(take(x, row) for x in windows)),
            num_antennas=len(pilots),
            num_positions=take(slot.rows.num_positions, row),
            num_sizes=num_sizes,
            symbols_per_slot=slot.limits.symbols_per_slot,
        )

    row, layer = jnp.indices(layers.in_use.shape, jnp.int32)
    return map_entries(slot, design, layers.in_use, row, layer, layers.cdm_group)

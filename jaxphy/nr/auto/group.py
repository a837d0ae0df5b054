"""The default estimator for one UE group in XLA, which defines it."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Complex64

from jaxphy.nr.auto.design import Design, design_layer
from jaxphy.nr.estimation.least_squares import despread_pilots
from jaxphy.nr.estimation.tiling import cluster_windows, precoding_groups, tile
from jaxphy.nr.grid.dmrs import Comb, comb_of
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.grid.pilots import comb_offsets
from jaxphy.nr.grid.received import is_receivable
from pallas_kernels.shared.delay_profile import Findings, windows_of


class Filtered(NamedTuple):
    h: Complex64[Array, "antenna layer position subcarrier"]
    error_var: Array  # [layer, size, output], as in `Design`
    findings: Findings  # of each layer
    valid: Bool[Array, ""]


def filter_with_xla(rx_grid: Array, group: UeGroup, grid_start_prb: Array) -> Filtered:
    pilots = unit_gain_pilots(rx_grid, group, grid_start_prb)
    design = design_layers(pilots, group)
    valid = is_receivable(rx_grid, group, grid_start_prb)
    h = jnp.where(valid, apply_design(design, pilots, group), jnp.nan)
    return Filtered(h, design.error_var, design.findings, valid)


def unit_gain_pilots(rx_grid: Array, group: UeGroup, grid_start_prb: Array) -> Array:
    """The least-squares estimate without the pilots' boost."""
    boost = math.sqrt(group.dmrs.num_cdm_groups_without_data)
    return despread_pilots(rx_grid, group, grid_start_prb) / boost


def design_layers(pilots: Complex64[Array, "antenna layer position _"], group: UeGroup) -> Design:
    windows = windows_of(jnp.divmod, jnp.int32(group.num_prb), jnp.int32(group.prg_size or 0))

    def design(own: Array, comb_offset: Array) -> Design:
        return design_layer(
            lambda *index: own.at[index].get(mode="clip"),
            comb_of(group.dmrs),
            comb_offset,
            windows,
            num_antennas=len(pilots),
            num_positions=pilots.shape[2],
            num_sizes=len(precoding_groups(group.num_prb, group.prg_size)),
        )

    return jax.vmap(design, in_axes=(1, 0))(pilots, comb_offsets(group))


def apply_design(design: Design, pilots: Array, group: UeGroup) -> Array:
    """Each precoding group is filtered as an allocation of its own."""
    comb, pieces, start = comb_of(group.dmrs), [], 0
    for size, (num_prb, count) in enumerate(precoding_groups(group.num_prb, group.prg_size)):
        stop = start + comb.pilots_per_prb * num_prb * count
        rows = pilots[..., start:stop].reshape(*pilots.shape[:2], pilots.shape[2] * count, -1)
        pieces.append(_filter(rows, design.weights[:, size], comb).reshape(*pilots.shape[:3], -1))
        start = stop
    return jnp.concatenate(pieces, axis=-1)


def _filter(
    pilots: Complex64[Array, "antenna layer row pilot"],
    weights: Complex64[Array, "layer output tap"],
    comb: Comb,
) -> Complex64[Array, "antenna layer row subcarrier"]:
    tiling = tile(pilots.shape[-1] // comb.pilots_per_prb, wide=False)
    num_taps, pieces = comb.pilots_per_prb * tiling.window_prb, []
    for run in tiling.runs:
        first = SUBCARRIERS_PER_PRB * (run.first_prb - run.window_prb)
        rows = weights[:, first : first + SUBCARRIERS_PER_PRB * run.cluster_prb, :num_taps]
        windows = cluster_windows(pilots, run, comb.pilots_per_prb, num_taps)
        filtered = jnp.einsum("alpcm,lkm->alpck", windows, rows, precision=lax.Precision.HIGHEST)
        pieces.append(filtered.reshape(*pilots.shape[:-1], -1))
    return jnp.concatenate(pieces, axis=-1)

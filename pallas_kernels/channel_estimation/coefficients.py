"""A strip's filter and rotations, loaded into the registers of its warp."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.channel_estimation.pilots import Layer, pilot_subcarrier
from pallas_kernels.channel_estimation.plan import Plan, Tables
from pallas_kernels.channel_estimation.strips import NARROW_WINDOW_PRB, TILE_WIDTH, Strip
from pallas_kernels.complex_pair import Complex


def spare_rows(plan: Plan, layer: Layer) -> Array:
    """Tables start below subcarrier 0 of CDM group 0, so that they serve every group."""
    return plan.group_spacing * (plan.num_cdm_groups - 1) - layer.comb_offset


def load_weights(
    plan: Plan, tables: Tables, layer: Layer, strip: Strip, tile: Array, taps: Array
) -> Array:
    """The strip's rows of its filter, in the layout of `lanes.WarpMatrix`."""
    output = 8 * lanes.iota((TILE_WIDTH // 8, len(taps))) + tile
    row = strip.first_row + spare_rows(plan, layer) + output
    wanted = (output < strip.width) & (taps < plan.pilots_per_prb * strip.window_size)

    def element(bank_taps: Any) -> Array:
        return (row * bank_taps + taps) * tables.bank.shape[2] + strip.filter_index

    if tables.small_bank is None:
        return lanes.gather(tables.bank, element(tables.bank.shape[1]), wanted)
    small = strip.window_size < NARROW_WINDOW_PRB
    bank_taps = lanes.choose(small, tables.small_bank.shape[1], tables.bank.shape[1])
    return lanes.gather_either(small, tables.small_bank, tables.bank, element(bank_taps), wanted)


def shift_at(plan: Plan, tables: Tables, slope: Array | None, tap: Array) -> Complex:
    if slope is None:
        return lanes.load_complex(tables.shift, tap)
    return lanes.phasor(slope * pilot_subcarrier(plan, tap).astype(jnp.float32))


def unshift_at(
    plan: Plan, tables: Tables, slope: Array | None, layer: Layer, output: Array
) -> Complex:
    if slope is None:
        last = tables.unshift.shape[0] - 1
        entry = jnp.minimum(output + spare_rows(plan, layer), last)
        return lanes.load_complex(tables.unshift, entry)
    return lanes.phasor(slope * (layer.comb_offset - output).astype(jnp.float32))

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
    plan: Plan, tables: Tables, layer: Layer, strip: Strip, tile: Array, quarter: Array, depth: int
) -> Array:
    """The strip's rows of its filter, in the layout of `lanes.WarpMatrix`."""
    shape = (TILE_WIDTH // 8, depth)
    output, tap = 8 * lanes.iota(shape, 0) + tile, 4 * lanes.iota(shape, 1) + quarter
    row = strip.first_row + spare_rows(plan, layer) + output

    def load(bank: Any, num_taps: Any) -> Array:
        _, bank_taps, num_filters = bank.shape
        element = (row * bank_taps + tap) * num_filters + strip.filter_index
        return lanes.gather(bank, element, (output < strip.width) & (tap < num_taps))

    if tables.small_bank is None:
        return load(tables.bank, plan.pilots_per_prb * plan.window_prb)
    num_taps, none = plan.pilots_per_prb * strip.window_size, jnp.int32(0)
    small = strip.window_size < NARROW_WINDOW_PRB
    return lanes.replace_where(
        small,
        lambda: load(tables.small_bank, jnp.where(small, num_taps, none)),
        load(tables.bank, jnp.where(small, none, num_taps)),
    )


def rotations(
    plan: Plan, tables: Tables, slope: Array | None, layer: Layer, tap: Array, even_output: Array
) -> tuple[Complex, list[Complex]]:
    """The shift at each tap, and the unshift at the even and the odd outputs."""
    outputs = [even_output, even_output + 1]
    if slope is None:
        last = tables.unshift.shape[0] - 1
        entries = [jnp.minimum(output + spare_rows(plan, layer), last) for output in outputs]
        unshifts = [lanes.load_complex(tables.unshift, entry) for entry in entries]
        return lanes.load_complex(tables.shift, tap), unshifts

    def rotation(subcarriers: Array) -> Complex:
        return lanes.phasor(slope * subcarriers.astype(jnp.float32))

    unshifts = [rotation(layer.comb_offset - output) for output in outputs]
    return rotation(pilot_subcarrier(plan, tap)), unshifts

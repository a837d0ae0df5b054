"""Shift, filter and unshift, from the grid to the estimate in registers.

A tile is up to 24 subcarriers of a cluster. A warp takes a strip of up to 8 tiles that use the
same rows of one filter, four lanes to a tile. Their pilots are the rows of a matrix product on the
tensor cores. The filter, the pilot sequence and the rotations stay in registers while the warp
walks over the antennas, so there is no shared memory and no barrier.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.pilots import (
    Despreader,
    Layer,
    is_valid,
    pilot_subcarrier,
    read_layer,
)
from pallas_kernels.channel_estimation.plan import SUBCARRIERS_PER_PRB, Plan, Slot, Tables
from pallas_kernels.channel_estimation.tracking import slope_of, tracked_slope
from pallas_kernels.channel_estimation.work import Split, split_work
from pallas_kernels.complex_pair import Complex
from pallas_kernels.sizes import ceil_div

_TILE_WIDTH = 24
_TILES_PER_STRIP = 8
_ANTENNAS_AT_ONCE = 2  # More would cost registers, and so warps in flight.
_REGISTERS_PER_LANE = 168  # as assembled for the widest filter


class Strip(NamedTuple):
    filter_index: Any
    first_row: Any
    window_prb: Any  # where the first tile starts reading
    into_window: Any  # subcarriers from there to where it starts writing
    step_prb: Any  # from one tile to the next
    num_tiles: Any
    width: Any
    padding: Any = 0  # to two 16-byte loads


def filter_pilots(
    plan: Plan, batch: launch.Shape, slot: Slot, tables: Tables, partial_sums: Array | None
) -> tuple[Array, ...]:
    """Return the estimate, the delay in seconds and whether the schedule is valid."""
    strips = _strips(plan)
    num_warps = math.prod(batch) * len(plan.positions) * len(strips) * plan.num_layers
    wanted_blocks = launch.target_gpu().resident_blocks(_REGISTERS_PER_LANE)
    antennas_per_warp = launch.share_per_warp(plan.num_antennas, num_warps, wanted_blocks)
    split = split_work(plan, len(strips), antennas_per_warp, _ANTENNAS_AT_ONCE)
    num_subcarriers = SUBCARRIERS_PER_PRB * plan.num_prb
    shape = (plan.num_antennas, plan.num_layers, len(plan.positions), num_subcarriers)
    return launch.run(
        functools.partial(_filter_block, plan, split),
        [slot, tables, partial_sums, lax.expand_dims(strips, range(len(batch)))],
        [
            jax.ShapeDtypeStruct(shape, jnp.complex64),
            jax.ShapeDtypeStruct((), jnp.float32),
            jax.ShapeDtypeStruct((), jnp.bool_),
        ],
        batch=batch,
        num_blocks=split.num_blocks,
        name="filter_pilots",
    )


def _strips(plan: Plan) -> np.ndarray:
    strips = []
    for filter_index, first_row, window_prb, first_prb, cluster_prb, num_clusters in plan.runs:
        width = SUBCARRIERS_PER_PRB * cluster_prb
        strips += [
            Strip(
                filter_index=filter_index,
                first_row=first_row + offset,
                window_prb=window_prb + cluster * cluster_prb,
                into_window=SUBCARRIERS_PER_PRB * (first_prb - window_prb) + offset,
                step_prb=cluster_prb,
                num_tiles=min(_TILES_PER_STRIP, num_clusters - cluster),
                width=min(_TILE_WIDTH, width - offset),
            )
            for cluster in range(0, num_clusters, _TILES_PER_STRIP)
            for offset in range(0, width, _TILE_WIDTH)
        ]
    return np.array(strips, np.int32)


def _read_strip(strips: Any, index: Array) -> Strip:
    first, second = (lanes.gather_vector(strips, 8 * index + half, 4) for half in (0, 4))
    return Strip(*first, *second)


def _filter_block(
    plan: Plan,
    split: Split,
    block: Array,
    slot: Slot,
    tables: Tables,
    partial_sums: Any,
    strips: Any,
    h: Any,
    delay: Any,
    valid: Any,
) -> None:
    task = split.task(block)
    layer = read_layer(plan, slot, task.layer)
    strip = _read_strip(strips, task.stretch)
    group_valid = is_valid(plan, slot)
    nan_if_invalid = jnp.where(group_valid, jnp.float32(1), jnp.float32(np.nan))
    slope = None if partial_sums is None else tracked_slope(plan, partial_sums)

    # These follow the layout of `lanes.WarpMatrix`.
    _, tile, quarter = launch.unravel(lanes.lane_index(), (-1, _TILES_PER_STRIP, 4))
    num_taps = plan.pilots_per_prb * plan.window_prb
    depth = 2 * ceil_div(num_taps, 8)
    tap = 4 * lanes.iota((depth,)) + quarter
    if 4 * depth > num_taps:
        tap = jnp.minimum(tap, num_taps - 1)  # Padding repeats a pilot, with no weight.
    output = 8 * lanes.iota((_TILE_WIDTH // 8,)) + 2 * quarter

    weights = lanes.WarpMatrix(_load_weights(plan, tables.bank, layer, strip, tile, quarter, depth))
    shift, unshifts = _rotations(plan, tables, slope, layer, tap, strip.into_window + output)
    shift *= plan.gain * nan_if_invalid

    window_prb = strip.window_prb + strip.step_prb * jnp.minimum(tile, strip.num_tiles - 1)
    pilot = plan.pilots_per_prb * window_prb + tap
    subcarrier = SUBCARRIERS_PER_PRB * window_prb + strip.into_window + output
    owned = task.active & (tile < strip.num_tiles) & (output < strip.width)
    _, num_layers, num_positions, num_subcarriers = h.shape
    despreader = Despreader(plan, slot, layer, task.position, pilot, shift)
    at_once = split.antennas_at_once

    def filter_antennas(step: Array, _: None) -> None:
        first = task.first_antenna + step * at_once
        even, odd = weights.multiply(despreader.read(first + lanes.iota((at_once, depth))))
        antenna = first + lanes.iota((at_once, len(output)))
        row = (antenna * num_layers + task.layer) * num_positions + task.position
        estimates = [even * unshifts[0], odd * unshifts[1]]
        lanes.store_complex(h, row * num_subcarriers + subcarrier, estimates, owned)

    lanes.loop(split.num_steps, filter_antennas, None)

    def report() -> None:
        turns = _fixed_slope(tables) if slope is None else slope
        seconds = turns / lanes.gather(tables.subcarrier_spacing, 0)
        first_lane = lanes.lane_index() == 0
        lanes.scatter(delay, 0, seconds * nan_if_invalid, first_lane)
        lanes.scatter(valid, 0, group_valid, first_lane)

    lax.cond(block == 0, report, lambda: None)


def _spare_rows(plan: Plan, layer: Layer) -> Array:
    """Tables start below subcarrier 0 of CDM group 0, so that they serve every group."""
    return plan.group_spacing * (plan.num_cdm_groups - 1) - layer.comb_offset


def _load_weights(
    plan: Plan, bank: Any, layer: Layer, strip: Strip, tile: Array, quarter: Array, depth: int
) -> Array:
    shape = (_TILE_WIDTH // 8, depth)
    output, tap = 8 * lanes.iota(shape, 0) + tile, 4 * lanes.iota(shape, 1) + quarter
    row = strip.first_row + _spare_rows(plan, layer) + output
    _, bank_taps, num_filters = bank.shape
    element = (row * bank_taps + tap) * num_filters + strip.filter_index
    needed = (output < strip.width) & (tap < plan.pilots_per_prb * plan.window_prb)
    return lanes.gather(bank, element, needed)


def _rotations(
    plan: Plan, tables: Tables, slope: Array | None, layer: Layer, tap: Array, even_output: Array
) -> tuple[Complex, list[Complex]]:
    """The shift at each tap, and the unshift at the even and the odd outputs."""
    outputs = [even_output, even_output + 1]
    if slope is None:
        last = tables.unshift.shape[0] - 1
        entries = [jnp.minimum(output + _spare_rows(plan, layer), last) for output in outputs]
        unshifts = [lanes.load_complex(tables.unshift, entry) for entry in entries]
        return lanes.load_complex(tables.shift, tap), unshifts

    def rotation(subcarriers: Array) -> Complex:
        return lanes.phasor(slope * subcarriers.astype(jnp.float32))

    unshifts = [rotation(layer.comb_offset - output) for output in outputs]
    return rotation(pilot_subcarrier(plan, tap)), unshifts


def _fixed_slope(tables: Tables) -> Array:
    first, second = (lanes.load_complex(tables.unshift, entry) for entry in (1, 2))
    return slope_of(second * first.conj(), spacing=1)

"""Filtering across frequency, from the grid to the estimate in registers.

The pilots of a strip's tiles are the rows of a matrix product on the tensor cores. The filter, the
pilot sequence and the rotations stay in registers while the warp walks over the antennas, so there
is no shared memory and no barrier.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pallas_kernels import gpus, lanes, launch
from pallas_kernels.channel_estimation.coefficients import Coefficients, Designed, Place, Rotated
from pallas_kernels.channel_estimation.design.layer import Designs
from pallas_kernels.channel_estimation.pilots import Despreader, Layer, is_valid, read_layer
from pallas_kernels.channel_estimation.plan import Plan, Slot, Tables
from pallas_kernels.channel_estimation.strips import (
    TILE_WIDTH,
    TILES_PER_STRIP,
    Strip,
    count_precoded_strips,
    precoded_strip,
    read_strip,
    strip_table,
)
from pallas_kernels.channel_estimation.tracking import tracked_slope
from pallas_kernels.channel_estimation.work import Split, Task, Walk, split_work
from pallas_kernels.shared.delay_rules import slope_of
from pallas_kernels.shared.resource_map import SUBCARRIERS_PER_PRB
from pallas_kernels.shared.sizes import ceil_div
from pallas_kernels.shared.transforms import Shape

REGISTERS_PER_LANE = 168  # as assembled for the widest filter
ANTENNAS_AT_ONCE = 2  # More would cost registers, and so warps in flight.


def filter_pilots(
    plan: Plan,
    batch: Shape,
    slot: Slot,
    tables: Tables | Designs,
    partial_sums: Array | None = None,
) -> tuple[Array, ...]:
    """Return the estimate, the delay in seconds, whether the group is valid, and the spacing.

    Only `Tables` give a delay and a spacing. XLA would take a launch to repeat the spacing.
    """
    if plan.prg_size:
        strips, num_strips = None, count_precoded_strips(*_precoding(plan))
    else:
        strips = lax.expand_dims(strip_table(plan), range(len(batch)))
        num_strips = strips.shape[-2]
    num_warps = math.prod(batch) * len(plan.positions) * num_strips * plan.num_layers
    wanted_blocks = gpus.target_gpu().resident_blocks(REGISTERS_PER_LANE)
    antennas_per_warp = gpus.share_per_warp(plan.num_antennas, num_warps, wanted_blocks)
    # A designed filter holds no rotations, which leaves room for more single symbols.
    roomy = isinstance(tables, Designs) and plan.length == 1
    split = split_work(plan, num_strips, antennas_per_warp, ANTENNAS_AT_ONCE * (2 if roomy else 1))
    num_subcarriers = SUBCARRIERS_PER_PRB * plan.num_prb
    shape = (plan.num_antennas, plan.num_layers, len(plan.positions), num_subcarriers)
    return launch.run(
        functools.partial(_filter_block, plan, split),
        [slot, tables, partial_sums, strips],
        [
            jax.ShapeDtypeStruct(shape, jnp.complex64),
            jax.ShapeDtypeStruct((), jnp.float32),
            jax.ShapeDtypeStruct((), jnp.bool_),
            jax.ShapeDtypeStruct((), jnp.float32),
        ],
        batch=batch,
        num_blocks=split.num_blocks,
        name="filter_pilots",
    )


def filter_strip(
    plan: Plan,
    walk: Walk,
    task: Task,
    slot: Any,
    coefficients: Coefficients,
    layer: Layer,
    strip: Strip,
    gain: Array,
    h: Any,
    first_output: Any = 0,
) -> None:
    """Write a strip for the task's antennas. The allocation begins at `first_output` of `h`."""
    # These follow the layout of `lanes.WarpMatrix`.
    _, tile, quarter = launch.unravel(lanes.lane_index(), (-1, TILES_PER_STRIP, 4))
    max_taps = plan.pilots_per_prb * plan.window_prb
    depth = 2 * ceil_div(max_taps, 8)
    tap = padded_tap = 4 * lanes.iota((depth,)) + quarter
    if not isinstance(strip.window_size, int) or 4 * depth > max_taps:
        # Padding repeats a pilot, with no weight.
        tap = jnp.minimum(tap, plan.pilots_per_prb * strip.window_size - 1)
    output = 8 * lanes.iota((TILE_WIDTH // 8,)) + 2 * quarter

    window_prb = strip.window_prb + strip.step_prb * jnp.minimum(tile, strip.num_tiles - 1)
    pilot = plan.pilots_per_prb * window_prb + tap
    element = first_output + SUBCARRIERS_PER_PRB * window_prb + strip.into_window + output
    owned = task.active & (tile < strip.num_tiles) & (output < strip.width)
    num_layers, num_positions, num_subcarriers = h.shape[-3:]

    # Pilots come first, while the registers that low-PAPR ones need are still free.
    factor = coefficients.pilot_factor(plan, tap) * gain
    despreader = Despreader(plan, slot, layer, task.position, pilot, factor)
    apply_filter = coefficients.load(plan, layer, strip, Place(tile, padded_tap, output))
    at_once = walk.antennas_at_once

    def filter_antennas(step: Array) -> None:
        first = task.first_antenna + step * at_once
        estimates = apply_filter(despreader.read(first + lanes.iota((at_once, depth))))
        antenna = first + lanes.iota((at_once, len(output)))
        row = (antenna * num_layers + task.layer) * num_positions + task.position
        lanes.store_complex(h, row * num_subcarriers + element, estimates, owned)

    lanes.warp_loop(walk.num_steps, filter_antennas)


def nan_unless(valid: Array) -> Array:
    """A factor that leaves valid results alone."""
    return jnp.where(valid, jnp.float32(1), jnp.float32(np.nan))


def delay_seconds(tables: Tables | Designs, slope: Array | None) -> Array:
    """The tracked delay, or else the one that the rotation sequences stand for."""
    if isinstance(tables, Designs):
        return jnp.float32(0)
    if slope is None:
        first, second = (lanes.load_complex(tables.unshift, entry) for entry in (1, 2))
        slope = slope_of(second * first.conj(), spacing=1)
    return slope / lanes.gather(tables.subcarrier_spacing, 0)


def _precoding(plan: Plan) -> tuple[int, int, int]:
    assert plan.prg_size
    return plan.num_prb, plan.prg_size, plan.num_prb // plan.prg_size


def _filter_block(
    plan: Plan,
    split: Split,
    block: Array,
    slot: Slot,
    tables: Tables | Designs,
    partial_sums: Any,
    strips: Any,
    h: Any,
    delay: Any,
    valid: Any,
    spacing: Any,
) -> None:
    task = split.task(block)
    layer = read_layer(plan, slot, task.layer)
    if plan.prg_size:
        strip = precoded_strip(*_precoding(plan), task.stretch)
    else:
        strip = read_strip(strips, task.stretch)._replace(window_size=plan.window_prb)
    group_valid = is_valid(plan, slot)
    slope = None if partial_sums is None else tracked_slope(plan, partial_sums)
    gain = plan.gain * nan_unless(group_valid)
    coefficients: Coefficients = (
        Designed(tables.weights, task.layer, plan.window_prb)
        if isinstance(tables, Designs)
        else Rotated(tables, slope)
    )
    filter_strip(plan, split.walk, task, slot, coefficients, layer, strip, gain, h)

    def report() -> None:
        first_lane = lanes.lane_index() == 0
        lanes.scatter(delay, 0, delay_seconds(tables, slope) * nan_unless(group_valid), first_lane)
        lanes.scatter(valid, 0, group_valid, first_lane)
        if isinstance(tables, Tables):
            lanes.scatter(spacing, 0, lanes.gather(tables.subcarrier_spacing, 0), first_lane)

    lax.cond(block == 0, report, lambda: None)

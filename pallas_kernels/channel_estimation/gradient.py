"""The transpose of filtering: the estimate's cotangent, correlated with the pilots.

A block takes one strip, and up to 24 of its taps. Its warps walk over a share of the groups,
layers, positions and antennas, and keep the correlation in registers. Each step is a product on the
tensor cores that sums over the strip's tiles. A block leaves one partial sum however many groups it
saw, and those are added in a fixed order, so the result is the same on every run.
"""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.coefficients import spare_rows
from pallas_kernels.channel_estimation.gradient_sum import add_partial_sums
from pallas_kernels.channel_estimation.gradient_work import (
    NUM_ROWS,
    Shares,
    share_out,
    strips_of_bank,
)
from pallas_kernels.channel_estimation.pilots import Despreader, clamp, pilot_subcarrier, read_layer
from pallas_kernels.channel_estimation.plan import Plan, Slot
from pallas_kernels.channel_estimation.strips import TILES_PER_STRIP, Strip, read_strip
from pallas_kernels.channel_estimation.work import Task
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.resource_map import SUBCARRIERS_PER_PRB
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, WARPS_PER_BLOCK
from pallas_kernels.shared.transforms import Shape

# A warp's correlation at its even and its odd taps, as `lanes.WarpMatrix` leaves them.
Sums = tuple[Complex, Complex]
_TILES_PER_LANE = TILES_PER_STRIP // 4


class Outcome(NamedTuple):
    """What the forward pass found for a group, and the cotangent of its estimate."""

    cotangent: Any  # complex64 [antenna, layer, position, subcarrier]
    valid: Any  # bool []
    slope: Any  # float32 []: the tracked delay, in turns per subcarrier; None for no rotation


def correlate_pilots(
    plan: Plan,
    batch: Shape,
    kept: Shape,
    slot: Slot,
    outcome: Outcome,
    *,
    bank: jax.ShapeDtypeStruct,
    small: bool,
) -> Array:
    """Return the cotangent of a bank, `[*kept, *bank.shape]`. Invalid groups add nothing.

    `kept` is `batch` with 1 for each axis to sum over. The groups' arrays start with the axes of
    `batch`, or with 1 in their place; the tables of sequences in `slot` have none of them.
    `small` says that the bank is the one for windows under 4 PRBs.
    """
    strips = strips_of_bank(plan, small)
    shares = share_out(plan, batch, kept, strips)
    if not shares.num_blocks:
        return jnp.zeros(kept + bank.shape, bank.dtype)
    sequences = {"gold_masks": slot.gold_masks, "low_papr": slot.low_papr}
    groups = slot._replace(**dict.fromkeys(sequences)), outcome
    groups = jax.tree.map(lambda x: x[..., None] if x.ndim == len(batch) else x, groups)
    piece = (NUM_ROWS, shares.taps_per_block, 2)
    (partial_sums,) = launch.run(
        functools.partial(_correlate_block, plan, shares),
        [groups, sequences, jnp.asarray(strips)],
        [jax.ShapeDtypeStruct((shares.num_blocks, *piece), jnp.float32)],
        num_blocks=shares.num_blocks,
        shared=[jax.ShapeDtypeStruct((WARPS_PER_BLOCK, *piece), jnp.float32)],
        name="correlate_pilots",
    )
    return add_partial_sums(shares, partial_sums, bank)


def _correlate_block(
    plan: Plan,
    shares: Shares,
    block: Array,
    groups: tuple[Slot, Outcome],
    sequences: dict[str, Any],
    strips: Any,
    partial_sums: Any,
    by_warp: Any,
) -> None:
    share = shares.of_block(block)
    strip = read_strip(strips, share.strip)
    taps = share.first_tap + 8 * lanes.iota((shares.taps_per_block // 8, _TILES_PER_LANE))

    def add_item(step: Array, sums: Sums) -> Sums:
        (slot, outcome), task = shares.item(share, step, groups)
        slot = slot._replace(**sequences)
        add = functools.partial(_add_task, plan, shares, task, strip, taps, slot, outcome)
        return lanes.if_any(task.active & lanes.gather(outcome.valid, 0), add, sums)

    zero = lanes.spread(jnp.float32(0), (NUM_ROWS // 8, len(taps), LANES_PER_BLOCK))
    sums = lanes.loop(share.num_items, add_item, (Complex(zero, zero),) * 2)
    _store_block_sum(sums, by_warp, partial_sums, block)


def _add_task(
    plan: Plan,
    shares: Shares,
    task: Task,
    strip: Strip,
    taps: Array,
    slot: Slot,
    outcome: Outcome,
    sums: Sums,
) -> Sums:
    # In the layout of `lanes.WarpMatrix`, with the tiles as the elements to sum over.
    _, eighth, quarter = launch.unravel(lanes.lane_index(), (-1, 8, 4))
    tile = 4 * lanes.iota((_TILES_PER_LANE,)) + quarter
    # Padding repeats a pilot, and is dropped later.
    tap = jnp.minimum(taps + eighth, plan.pilots_per_prb * strip.window_size - 1)
    # Sums are kept by the filter's row, which all CDM groups share, and not by the output.
    layer = read_layer(plan, slot, task.layer)
    output = 8 * lanes.iota((NUM_ROWS // 8, _TILES_PER_LANE)) + eighth - spare_rows(plan, layer)
    owned = task.active & (tile < strip.num_tiles) & (output >= 0) & (output < strip.width)
    into_window = strip.into_window + clamp(output, strip.width - 1)

    shift, unshift = Complex(1.0, 0.0), None
    if outcome.slope is not None:
        slope = lanes.gather(outcome.slope, 0)
        shift = lanes.phasor(slope * pilot_subcarrier(plan, tap).astype(jnp.float32))
        unshift = lanes.phasor(slope * (layer.comb_offset - into_window).astype(jnp.float32))

    window_prb = strip.window_prb + strip.step_prb * jnp.minimum(tile, strip.num_tiles - 1)
    pilot = plan.pilots_per_prb * window_prb + tap
    despreader = Despreader(plan, slot, layer, task.position, pilot, shift * plan.gain)
    subcarrier = SUBCARRIERS_PER_PRB * window_prb + into_window
    _, num_layers, num_positions, num_subcarriers = outcome.cotangent.shape

    def add_antenna(step: Array, sums: Sums) -> Sums:
        antenna = task.first_antenna + step
        row = (antenna * num_layers + task.layer) * num_positions + task.position
        cotangent = lanes.load_complex(outcome.cotangent, row * num_subcarriers + subcarrier)
        cotangent = cotangent.map(lambda part: jnp.where(owned, part, jnp.float32(0)))
        if unshift is not None:
            cotangent *= unshift
        even, odd = _sum_over_tiles(cotangent, despreader.read(antenna))
        return sums[0] + even, sums[1] + odd

    return lanes.loop(shares.split.num_steps, add_antenna, sums)


def _sum_over_tiles(cotangent: Complex, pilots: Complex) -> Sums:
    """Σ c·p by a real matrix, as Σ c·Re p + jc·Im p."""

    def interleave(first: Array, second: Array) -> Array:
        return lanes.rearrange(
            lambda xp, *pair: xp.stack(pair, axis=-1).reshape(len(first), -1), first, second
        )

    turned = Complex(-cotangent.im, cotangent.re)
    matrix = lanes.WarpMatrix(interleave(pilots.re, pilots.im))
    return matrix.multiply(cotangent.map(interleave, turned))


def _store_block_sum(sums: Sums, by_warp: Any, partial_sums: Any, block: Array) -> None:
    """Add up the four warps' sums through shared memory."""
    _, num_rows, num_taps, _ = partial_sums.shape
    size, shape = num_rows * num_taps, sums[0].re.shape[:-1]
    warp, eighth, quarter = launch.unravel(lanes.lane_index(), (-1, 8, 4))
    row, tap = 8 * lanes.iota(shape, 0) + eighth, 8 * lanes.iota(shape, 1) + 2 * quarter
    lanes.scatter_vector(by_warp, 2 * (warp * size + row * num_taps + tap), jax.tree.leaves(sums))
    lanes.barrier()

    element = LANES_PER_BLOCK * lanes.iota((size // LANES_PER_BLOCK,)) + lanes.lane_index()
    terms = [
        Complex(*lanes.gather_vector(by_warp, 2 * (other * size + element), 2))
        for other in range(WARPS_PER_BLOCK)
    ]
    total = functools.reduce(operator.add, terms)
    lanes.scatter_vector(partial_sums.at[block], 2 * element, [total.re, total.im])

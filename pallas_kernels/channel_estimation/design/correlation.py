"""A delay profile's correlation between subcarriers, and the covariances that follow from it.

Two pilots' covariance depends on their distance alone, so 64 lags stand for the whole model.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.design import matrices
from pallas_kernels.channel_estimation.design.snapshots import join
from pallas_kernels.channel_estimation.plan import Plan
from pallas_kernels.shared.delay_profile import (
    MAX_HALF,
    NUM_OWN_CELLS,
    NUM_TAPS,
    Span,
    delay_of,
    distances,
)
from pallas_kernels.shared.resource_map import SUBCARRIERS_PER_PRB
from pallas_kernels.shared.sizes import LANES_PER_BLOCK

_MAX_LAG = LANES_PER_BLOCK // 2 - 1  # in subcarriers
_SECOND_HALF = NUM_OWN_CELLS + 4  # A warp reads both halves at once, so their banks differ.
POWERS_SIZE = _SECOND_HALF + NUM_OWN_CELLS
LAGS_SIZE = 2 * (2 * _MAX_LAG + 2)


def span_of(plan: Plan) -> Span:
    return Span.of(plan.pair_spacing, plan.pilot_gap, plan.symbols_per_slot)


def wave_table(plan: Plan) -> np.ndarray:
    """`[cell / 4, lag, part, 4]`: the correlation of each own cell at each lag."""
    delays = delay_of(np.arange(NUM_OWN_CELLS), span_of(plan))
    waves = np.exp(-2j * np.pi * np.outer(delays, np.arange(_MAX_LAG + 1)))
    return waves.astype(np.complex64).view(np.float32).reshape(len(delays) // 4, 4, -1).mT


def load_waves(table: Any) -> Array:
    """The lane's part of one lag, for each own cell."""
    first = 4 * (LANES_PER_BLOCK * lanes.iota((NUM_OWN_CELLS // 4,)) + lanes.lane_index())
    parts = lanes.gather_vector(table, first, 4)
    return lanes.rearrange(lambda xp, *parts: xp.stack(parts, 1).ravel(), *parts)


def correlate(plan: Plan, waves: Array, powers: Array, staging: Any, lags: Any) -> None:
    """Fill `lags`, `[lag, part]` from -_MAX_LAG on, from each lane's cell's power."""
    lane = lanes.lane_index()
    pair, odd = launch.unravel(lane, (-1, 2))
    # The other code has the own cells' correlation, but flipped for every second pilot.
    beside = lanes.shuffle(powers, lanes.lane_in_warp() ^ 1)
    combined = beside + jnp.where(odd == 0, powers, -powers)
    lanes.scatter(staging, _SECOND_HALF * odd + pair, combined)
    lanes.barrier()
    flipped = launch.unravel(pair, (-1, 2, plan.pilot_gap))[1]
    value = matrices.dot(matrices.load(staging, _SECOND_HALF * flipped, NUM_OWN_CELLS), waves)
    lanes.scatter(lags, 2 * (_MAX_LAG + pair) + odd, value)
    lanes.scatter(lags, 2 * (_MAX_LAG - pair) + odd, jnp.where(odd == 0, value, -value), pair > 0)
    lanes.barrier()


def model_row(plan: Plan, lags: Any, half: Array) -> Array:
    """In the first lanes, a row of the folded pilots' covariance."""
    lane = lanes.lane_index()
    sine, index = launch.unravel(lane, (-1, MAX_HALF))
    pair, second = launch.unravel(index, (-1, 2))
    place = plan.pair_spacing * (2 * pair + 1) + plan.pilot_gap * (2 * second - 1)
    wanted = (lane < NUM_TAPS) & (index < half)
    return _with_pilots(plan, lags, place * (1 - 2 * sine), sine, wanted)


def of_output(plan: Plan, lags: Any, comb_offset: Array, size: Array) -> Array:
    """The lane's part of the covariance between its output and the folded pilots."""
    output, part = launch.unravel(lanes.lane_index(), (-1, 2))
    last_pilot = SUBCARRIERS_PER_PRB * size - plan.pair_spacing + plan.pilot_gap
    place = 2 * (jnp.minimum(output, SUBCARRIERS_PER_PRB * size - 1) - comb_offset) - last_pilot
    return _with_pilots(plan, lags, place, part, None) * (1 / math.sqrt(2))


def _with_pilots(plan: Plan, lags: Any, place: Array, part: Array, mask: Array | None) -> Array:
    """`place` is in half subcarriers, from the centre of the pilots."""
    distance = lanes.constants((2 * distances(plan.pair_spacing, plan.pilot_gap)).astype(int))

    def at(pilot: Array, part: Array) -> Array:
        return lanes.gather(lags, 2 * _MAX_LAG + place - pilot + part, mask)

    sums = at(distance, part) + at(-distance, part)
    differences = at(distance, 1 - part) - at(-distance, 1 - part)
    return join(sums, jnp.where(part == 0, differences, -differences))

"""How a group's work is dealt out to warps."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.plan import Plan
from pallas_kernels.shared.sizes import WARPS_PER_BLOCK, ceil_div


class Task(NamedTuple):
    """A warp's work: one layer, position and stretch of subcarriers, for a run of antennas."""

    layer: Array
    position: Array
    stretch: Array
    first_antenna: Array
    active: Array  # False for the spare warps of the last block, which repeat the last task


class Walk(NamedTuple):
    """How a task goes through its antennas."""

    antennas_at_once: int  # whose loads are in flight together
    num_steps: int | Array  # of that many antennas


class Split(NamedTuple):
    shape: tuple[int, int, int, int]  # tasks along antennas, positions, stretches and layers
    antennas_at_once: int
    num_steps: int

    @property
    def walk(self) -> Walk:
        return Walk(self.antennas_at_once, self.num_steps)

    @property
    def num_blocks(self) -> int:
        return ceil_div(math.prod(self.shape), WARPS_PER_BLOCK)

    def task(self, block: Array) -> Task:
        # Layers come last, so that a block's warps find each other's pilots in the L1 cache.
        warp = block * WARPS_PER_BLOCK + lanes.warp_index()
        last = math.prod(self.shape) - 1
        run, position, stretch, layer = launch.unravel(jnp.minimum(warp, last), self.shape)
        first_antenna = run * (self.antennas_at_once * self.num_steps)
        return Task(layer, position, stretch, first_antenna, warp <= last)


def split_work(plan: Plan, num_stretches: int, antennas_per_warp: int, max_at_once: int) -> Split:
    at_once = largest_divisor(antennas_per_warp, max_at_once)
    num_runs = plan.num_antennas // antennas_per_warp
    shape = (num_runs, len(plan.positions), num_stretches, plan.num_layers)
    return Split(shape, at_once, antennas_per_warp // at_once)


def largest_divisor(value: int, at_most: int) -> int:
    return max(n for n in range(1, at_most + 1) if value % n == 0)

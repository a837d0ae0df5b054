"""How a group's work is dealt out to warps."""

import math
import os
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.plan import Plan


class Task(NamedTuple):
    """A warp's work: one layer on one stretch of subcarriers, for some positions and antennas."""

    layer: Array
    stretch: Array
    first_position: Array
    first_antenna: Array
    active: Array  # False for the spare warps of the last block, which repeat the last task


class Split(NamedTuple):
    shape: tuple[int, int, int, int]  # tasks along antennas, positions, stretches and layers
    positions_per_warp: int
    antennas_per_warp: int
    antennas_at_once: int  # whose loads are in flight together

    @property
    def num_blocks(self) -> int:
        return -(-math.prod(self.shape) // launch.WARPS_PER_BLOCK)

    def task(self, block: Array) -> Task:
        # Layers come last, so that a block's warps find each other's pilots in the L1 cache.
        warp = block * launch.WARPS_PER_BLOCK + (lanes.lane_index() >> 5)
        last = math.prod(self.shape) - 1
        antennas, positions, stretch, layer = launch.unravel(jnp.minimum(warp, last), self.shape)
        first_position = positions * self.positions_per_warp
        return Task(layer, stretch, first_position, antennas * self.antennas_per_warp, warp <= last)


def split_work(
    plan: Plan, num_groups: int, num_stretches: int, wanted_blocks: int, max_at_once: int, tag: str
) -> Split:
    """Give warps all positions and antennas if that fills the device, and fewer if not."""
    num_positions, num_antennas = len(plan.positions), plan.num_antennas
    num_warps = num_groups * num_stretches * plan.num_layers
    positions = launch.share_per_warp(num_positions, num_warps, wanted_blocks)
    num_warps *= num_positions // positions
    antennas = launch.share_per_warp(num_antennas, num_warps, wanted_blocks)
    if os.environ.get(tag):
        positions, antennas, max_at_once = map(int, os.environ[tag].split(","))
    at_once = max(n for n in range(1, max_at_once + 1) if antennas % n == 0)
    shape = (num_antennas // antennas, num_positions // positions, num_stretches, plan.num_layers)
    return Split(shape, positions, antennas, at_once)

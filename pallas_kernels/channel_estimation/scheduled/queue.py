"""The rows' tasks, numbered end to end in a block's shared memory."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.channel_estimation.scheduled.rows import (
    Capacity,
    Group,
    ScheduledSlot,
    read_group,
)
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, LANES_PER_WARP, WARPS_PER_BLOCK, ceil_div


def own_rows(capacity: Capacity) -> Array:
    """The rows that each lane counts. The last ones may not exist."""
    per_lane = ceil_div(capacity.num_rows, LANES_PER_BLOCK)
    return per_lane * lanes.lane_index() + lanes.iota((per_lane,))


def read_own_groups(capacity: Capacity, slot: ScheduledSlot) -> Group:
    index = own_rows(capacity)
    group = read_group(capacity, slot, jnp.minimum(index, capacity.num_rows - 1))
    return group._replace(row_index=index, placed=group.placed & (index < capacity.num_rows))


class Queue(NamedTuple):
    ends: Any  # int32 [row]: the tasks up to and including the row's
    warp_totals: Any  # int32 [warp]

    @staticmethod
    def buffers(capacity: Capacity) -> list[jax.ShapeDtypeStruct]:
        sizes = LANES_PER_BLOCK * ceil_div(capacity.num_rows, LANES_PER_BLOCK), WARPS_PER_BLOCK
        return [jax.ShapeDtypeStruct((size,), jnp.int32) for size in sizes]

    def fill(self, groups: Group, counts: Array) -> Array:
        """Number the tasks of `read_own_groups`, and return their total. It ends in a barrier."""
        own = lanes.unstack(jnp.where(groups.placed, counts, jnp.int32(0)))
        own_total = functools.reduce(jnp.add, own)
        end, warp = lanes.warp_sum_before(own_total), lanes.warp_index()
        last_lane = lanes.lane_in_warp() == LANES_PER_WARP - 1
        lanes.scatter(self.warp_totals, warp, end + own_total, last_lane)
        lanes.barrier()
        for other, total in enumerate(lanes.gather_vector(self.warp_totals, 0, WARPS_PER_BLOCK)):
            end += jnp.where(other < warp, total, jnp.int32(0))
        for index, count in zip(lanes.unstack(groups.row_index), own, strict=True):
            end += count
            lanes.scatter(self.ends, index, end)
        lanes.barrier()
        return self.ends[len(self.ends) - 1]

    def find(self, task: Array, doublings: Any = 0) -> tuple[Array, Array]:
        """The row of a warp's task, and its number there, with each row's count doubled so often.

        The lanes first compare a stretch of rows each, and then the rows of one stretch.
        """
        lane, stretch = lanes.lane_in_warp(), len(self.ends) // LANES_PER_WARP

        def count_ended(row: Array, asked: Any = True) -> Array:
            return lanes.warp_count(asked & (lanes.gather(self.ends, row) << doublings <= task))

        first = stretch * count_ended(stretch * lane + (stretch - 1))
        row = first + count_ended(first + jnp.minimum(lane, stretch - 1), lane < stretch)
        return row, task - (lanes.gather(self.ends, row - 1, row > 0) << doublings)


def take_spare_turns(
    num_tasks: int, block: Array, num_blocks: int, turn: Callable[[Array], None]
) -> None:
    """Deal other tasks to warps from the last block back, as those have the fewest of the queue's.

    `turn` gets each warp's task, which in the last turn may be past the end.
    """
    first, stride = WARPS_PER_BLOCK * (num_blocks - 1 - block), WARPS_PER_BLOCK * num_blocks
    lanes.take_turns(first, num_tasks, stride, lambda task: turn(task + lanes.warp_index()))

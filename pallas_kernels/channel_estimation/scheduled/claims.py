"""Which PRBs each row claims, held in a block's shared memory: for overlaps, and for clearing."""

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.pilots import clamp
from pallas_kernels.channel_estimation.scheduled.queue import take_spare_turns
from pallas_kernels.channel_estimation.scheduled.rows import Capacity, Group
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.resource_map import SUBCARRIERS_PER_PRB
from pallas_kernels.shared.sizes import LANES_PER_WARP, ceil_div

_PRB_PER_CHUNK = 32  # a bit for each
_PAIRS_PER_PRB = SUBCARRIERS_PER_PRB // 2


class Claims:
    """For each row: its span among the PRBs of all cells, its layers and its positions."""

    def __init__(self, capacity: Capacity, buffer: Any) -> None:
        self._capacity, self._buffer = capacity, buffer

    @staticmethod
    def buffer(capacity: Capacity) -> jax.ShapeDtypeStruct:
        num_rows = LANES_PER_WARP * ceil_div(capacity.num_rows, LANES_PER_WARP)
        return jax.ShapeDtypeStruct((num_rows, 4), jnp.int32)

    def fill(self, groups: Group) -> None:
        """A group without a place claims nothing. A barrier must follow."""
        span = [jnp.where(groups.placed, prb, jnp.int32(0)) for prb in self._span(groups)]
        entry = [*span, groups.row.num_layers, groups.row.num_positions]
        held = groups.row_index < len(self._buffer)
        lanes.scatter_vector(self._buffer, 4 * groups.row_index, entry, held)

    def overlap(self, group: Group) -> Array:
        """Whether another row claims a PRB of a warp's group."""
        own_begin, own_end = self._span(group)
        row = self._rows()
        begin, end = lanes.gather_vector(self._buffer, 4 * row, 2)
        apart = (end <= own_begin) | (begin >= own_end) | (row == group.row_index)
        return ~lanes.warp_all(lanes.fold(operator.and_, apart))

    def clear_the_rest(self, h: Any, block: Array, num_blocks: int) -> None:
        """Write zeros where no row has a claim. A task is a chunk of a layer and position."""
        num_cells, _, num_layers, num_positions, _ = h.shape
        num_chunks = ceil_div(self._capacity.num_grid_prb, _PRB_PER_CHUNK)
        shape = (num_cells, num_layers, num_positions, num_chunks)

        def take_turn(task: Array) -> None:
            cell, layer, position, chunk = launch.unravel(task, shape)
            place = cell, layer, position, _PRB_PER_CHUNK * chunk
            unclaimed = jnp.where(cell < num_cells, self._unclaimed(*place), jnp.int32(0))
            lanes.if_any(unclaimed != 0, lambda _: _store_zeros(h, *place, unclaimed), None)

        take_spare_turns(math.prod(shape), block, num_blocks, take_turn)

    def _unclaimed(self, cell: Array, layer: Array, position: Array, first_prb: Array) -> Array:
        """A bit for each PRB of the cell from `first_prb` on."""
        begin, end, num_layers, num_positions = lanes.gather_vector(
            self._buffer, 4 * self._rows(), 4
        )
        num_grid_prb = self._capacity.num_grid_prb
        origin = cell * num_grid_prb + first_prb
        bits = _low_bits(end - origin) ^ _low_bits(begin - origin)
        bits = jnp.where((layer < num_layers) & (position < num_positions), bits, jnp.int32(0))
        claimed = lanes.warp_reduce(operator.or_, lanes.fold(operator.or_, bits))
        return _low_bits(num_grid_prb - first_prb) & ~claimed

    def _rows(self) -> Array:
        per_lane = len(self._buffer) // LANES_PER_WARP
        return LANES_PER_WARP * lanes.iota((per_lane,)) + lanes.lane_in_warp()

    def _span(self, group: Group) -> tuple[Array, Array]:
        begin = group.row.cell * self._capacity.num_grid_prb + group.first_prb
        return begin, begin + group.row.num_prb


def _store_zeros(
    h: Any, cell: Array, layer: Array, position: Array, first_prb: Array, prbs: Array
) -> None:
    _, num_antennas, num_layers, num_positions, num_subcarriers = h.shape
    pair = LANES_PER_WARP * lanes.iota((_PAIRS_PER_PRB,)) + lanes.lane_in_warp()
    wanted = (prbs >> lanes.divide(pair, _PAIRS_PER_PRB)[0]) & 1 == 1
    subcarrier = SUBCARRIERS_PER_PRB * first_prb + 2 * pair
    zeros = [Complex(*[lanes.spread(jnp.float32(0))] * 2)] * 2

    def clear_antenna(antenna: Array, _: None) -> None:
        row = ((cell * num_antennas + antenna) * num_layers + layer) * num_positions + position
        lanes.store_complex(h, row * num_subcarriers + subcarrier, zeros, wanted)

    lanes.loop(num_antennas, clear_antenna, None)


def _low_bits(count: Array) -> Array:
    """That many ones, 0 to 32. One shift by 32 would be undefined."""
    count = clamp(count, _PRB_PER_CHUNK)
    return (1 << (count >> 1) << ((count + 1) >> 1)) - 1

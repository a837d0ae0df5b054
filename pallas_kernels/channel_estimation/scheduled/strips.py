"""An allocation's strips, by arithmetic on its traced size.

Its clusters are a head, a body of equal ones and a tail, each of one or two tiles. Precoding groups
have no head. Small allocations would leave most of a strip's 8 tiles empty, so here they run over
positions as well as clusters, and then over antennas.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.channel_estimation.pilots import clamp
from pallas_kernels.channel_estimation.strips import (
    LOWER,
    MIDDLE,
    NARROW_WINDOW_PRB,
    TILE_WIDTH,
    TILES_PER_STRIP,
    UPPER,
    Strip,
    lone_filter,
)
from pallas_kernels.lanes import choose
from pallas_kernels.shared.resource_map import SUBCARRIERS_PER_PRB
from pallas_kernels.shared.schedule_table import Columns


class Tiles(NamedTuple):
    """A strip whose tiles are placed one by one: `window_prb` and `position` are the lane's own."""

    strip: Strip
    position: Array
    doublings: Array  # how often the antennas are halved, to fill more tiles
    share: Array  # of the antennas, the lane's


class Clusters(NamedTuple):
    num_prb: Array
    num_positions: Array
    separate: Array  # whether each is filtered from its own pilots alone
    size: Array  # of all but the tail, in PRBs
    head_prb: Array
    num_in_body: Array

    @property
    def num_strips(self) -> Array:
        return self._body_strips + _halves(self.head_prb) + _halves(self.num_prb - self._tail_start)

    def tiles(self, index: Array, max_doublings: Array) -> Tiles:
        past_body = index - self._body_strips
        past_head = past_body - _halves(self.head_prb)
        in_body, in_tail, split = past_body < 0, past_head >= 0, _halves(self.size) - 1
        half = choose(in_body, index & split, choose(in_tail, past_head, past_body))

        first_tile = choose(in_body, TILES_PER_STRIP * (index >> split), 0)
        num_tiles = choose(in_body, self.num_in_body, 1) * self.num_positions - first_tile
        fitting = (choose(num_tiles <= TILES_PER_STRIP >> n, 1, 0) for n in (1, 2, 3))
        doublings = jnp.minimum(functools.reduce(jnp.add, fitting), max_doublings)
        own = lanes.lane_in_warp() >> 2
        tile = first_tile + jnp.minimum(own >> doublings, num_tiles - 1)
        cluster, position = lanes.divide(tile, self.num_positions)
        first_prb = choose(in_tail, self._tail_start, 0)
        first_prb = choose(in_body, self.head_prb + cluster * self.size, first_prb)
        size = choose(in_tail, self.num_prb - first_prb, self.size)

        centred = clamp(first_prb - (self.size >> 1), self.num_prb - 2 * self.size)
        window_prb = choose(self.separate, first_prb, centred)
        sliding_filter = choose(in_body, MIDDLE, choose(in_tail, UPPER, LOWER))
        sliding_row = TILE_WIDTH * half + SUBCARRIERS_PER_PRB * (self.size - size)
        filter_index, first_row = lone_filter(size, half)
        strip = Strip(
            filter_index=choose(self.separate, filter_index, sliding_filter),
            first_row=choose(self.separate, first_row, sliding_row),
            window_prb=window_prb,
            into_window=SUBCARRIERS_PER_PRB * (first_prb - window_prb) + TILE_WIDTH * half,
            step_prb=0,
            num_tiles=num_tiles << doublings,
            width=jnp.minimum(SUBCARRIERS_PER_PRB * size - TILE_WIDTH * half, TILE_WIDTH),
            window_size=choose(self.separate, size, 2 * self.size),
        )
        return Tiles(strip, position, doublings, share=own & ((1 << doublings) - 1))

    @property
    def _body_strips(self) -> Array:
        num_tiles = self.num_in_body * self.num_positions
        return ((num_tiles + (TILES_PER_STRIP - 1)) >> 3) * _halves(self.size)

    @property
    def _tail_start(self) -> Array:
        return self.head_prb + self.num_in_body * self.size


def clusters_of(row: Columns, *, wide: bool) -> Clusters:
    """Up to 4 PRBs are filtered like one precoding group. `wide` allows windows of 8 PRBs."""
    separate = (row.prg_size > 0) | (row.num_prb <= NARROW_WINDOW_PRB)
    prg_size = choose(row.prg_size > 0, row.prg_size, NARROW_WINDOW_PRB)
    sliding_size = choose(row.num_prb & 3 == 0, 4 if wide else 2, 2)
    size = choose(separate, jnp.minimum(prg_size, NARROW_WINDOW_PRB), sliding_size)
    # With sliding windows, the tail is never empty.
    body_prb = choose(separate, row.num_prb, row.num_prb - 1 - size)
    num_in_body, _ = lanes.divide(body_prb, size)
    head_prb = choose(separate, 0, size)
    return Clusters(row.num_prb, row.num_positions, separate, size, head_prb, num_in_body)


def _halves(num_prb: Array) -> Array:
    """The tiles across a cluster."""
    return (num_prb + 1) >> 1

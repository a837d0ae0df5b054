"""The fused kernel: a block counts one tile of the histogram in shared memory, and reduces it.

A counter starts at its vertex's number in the tile, and goes up in steps that leave room for twice
that. The sum of two bins is then a key, whose maximum gives both the score and the vertex.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pallas_kernels import lanes, launch
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, TILE_VERTICES, ceil_div
from pallas_kernels.shared.transforms import Shape, batchable
from pallas_kernels.vertex_trigger.grouping import group_by_time
from pallas_kernels.vertex_trigger.plan import Plan

Ref = Any

_ONE_HIT = 2 * TILE_VERTICES
_NUM_TEAMS = 16  # of 8 lanes; a team takes a hit, and each of its lanes 8 vertices
_HITS_PER_TEAM = 4  # in a step; fewer leave the loads' latency exposed
_QUADS_PER_ROW = TILE_VERTICES // 4
_NOT_A_MEMBER = -(2**30)


def best_vertices(
    plan: Plan, flight_times: Array, pmt: Array, time: Array
) -> list[tuple[Array, Array]]:
    """For each class, the best score of each bin and the highest vertex that has it."""
    padded_bins = plan.num_time_tiles * plan.tile_bins
    shape = (len(plan.vertex_tiles), padded_bins)
    keys = _launch(
        plan, _store_best_keys, shape, flight_times, pmt, time, name="find_best_vertices"
    )
    found = []
    for members in plan.classes:
        rows = [row for row, tile in enumerate(plan.vertex_tiles) if tile[1] == members]
        own = keys[rows[0] : rows[-1] + 1, : plan.num_bins]
        first = plan.vertex_tiles[rows[0]][0] + TILE_VERTICES * lax.broadcasted_iota(
            jnp.int32, own.shape, 0
        )
        pairs = (own >> 7, first + (own & 127) // 2)
        found.append(lax.reduce(pairs, (jnp.int32(-1), jnp.int32(-1)), _better, (0,)))
    return found


def histogram(plan: Plan, flight_times: Array, pmt: Array, time: Array) -> Array:
    """The counts `[vertex, bin]` of a plan with one class."""
    (members,) = plan.classes
    shape = (len(plan.vertex_tiles), plan.num_time_tiles * plan.tile_bins, TILE_VERTICES)
    counters = _launch(plan, _store_counters, shape, flight_times, pmt, time, name="count_hits")
    by_vertex = counters[..., np.argsort(_vertex_of(np.arange(TILE_VERTICES)))].mT
    return by_vertex.reshape(-1, shape[1])[: members.stop, : plan.num_bins] // _ONE_HIT


def _better(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    a_wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] > b[1]))
    return jnp.where(a_wins, a[0], b[0]), jnp.where(a_wins, a[1], b[1])


def _launch(
    plan: Plan,
    store: Callable[..., None],
    shape: Shape,
    flight_times: Array,
    pmt: Array,
    time: Array,
    *,
    name: str,
) -> Array:
    tiles = jnp.array([(x, own.start, own.stop, 0) for x, own in plan.vertex_tiles], jnp.int32)

    def run(batch: Shape, *operands: Array) -> Array:
        return launch.run(
            functools.partial(_block, plan, store),
            operands,
            [jax.ShapeDtypeStruct(shape, jnp.int32)],
            batch=batch,
            num_blocks=len(plan.vertex_tiles) * plan.num_time_tiles,
            # One row more for the last score, and one for hits that miss the tile.
            shared=[jax.ShapeDtypeStruct(((plan.tile_bins + 2) * TILE_VERTICES,), jnp.int32)],
            name=name,
        )[0]

    return batchable(run)(tiles, flight_times, *group_by_time(plan, pmt, time))


def _block(
    plan: Plan,
    store: Callable[..., None],
    block: Array,
    tiles: Ref,
    flight_times: Ref,
    starts: Ref,
    hits: Ref,
    result: Ref,
    counters: Ref,
) -> None:
    # Time varies fastest, so that the blocks in flight share a few columns of the table in L2.
    vertex_tile, time_tile = launch.unravel(block, (-1, plan.num_time_tiles))
    first_vertex, class_start, class_stop, _ = lanes.gather_vector(tiles, 4 * vertex_tile, 4)
    first_bucket = time_tile * plan.bucket_stride
    start, stop = (lanes.scalar(starts, first_bucket + n) for n in (0, plan.buckets_per_tile))
    start_time = first_bucket * plan.bucket_duration

    team, member = lanes.lane_index() >> 3, lanes.lane_index() & 7
    hits_per_step = _HITS_PER_TEAM * _NUM_TEAMS
    multiplier, shift = plan.reciprocal

    def load_hits(step: Any) -> list[Array]:
        index = start + step * hits_per_step + _NUM_TEAMS * lanes.iota((_HITS_PER_TEAM,)) + team
        pmt, time = lanes.gather_vector(hits, 2 * index, 2, index < stop)
        return [pmt, jnp.where(index < stop, time - start_time, -1) * multiplier]

    def load_flight_times(pmt: Array) -> list[Array]:
        return lanes.gather_halves(
            flight_times, pmt * flight_times.shape[1] + first_vertex + 8 * member
        )

    def count(step: Array, carry: Any) -> Any:
        time, words, (next_pmt, next_time) = carry
        ahead = next_time, load_flight_times(next_pmt), load_hits(step + 2)
        # The four teams of a warp take a lane's vertices in different orders, and so never meet
        # in a bank.
        which = (lanes.iota((4, _HITS_PER_TEAM)) + team) & 3
        for half in (0, 1):
            flight_time = lanes.pick_half(words[2 * half], words[2 * half + 1], which)
            row = (time - flight_time * multiplier).astype(jnp.uint32) >> shift
            row = jnp.minimum(row, plan.tile_bins + 1).astype(jnp.int32)
            lanes.atomic(
                "add", counters, row * TILE_VERTICES + (32 * half + 8 * which + member), _ONE_HIT
            )
        return ahead

    pmt, time = load_hits(0)
    carry = time, load_flight_times(pmt), load_hits(1)
    _reset(plan, counters, class_start - first_vertex, class_stop - first_vertex)
    lanes.barrier()
    lanes.loop(lax.div(stop - start + hits_per_step - 1, jnp.int32(hits_per_step)), count, carry)
    lanes.barrier()
    store(plan, counters, result, block * plan.tile_bins)


def _vertex_of(column: Any) -> Any:
    """Lane m of a team has vertices 8m to 8m + 7, and counts them in columns m, m + 8, …"""
    return (column & 7) << 3 | column >> 3


def _reset(plan: Plan, counters: Ref, start: Array, stop: Array) -> None:
    lane = lanes.lane_index()
    vertices = [_vertex_of(4 * (lane & (_QUADS_PER_ROW - 1)) + i) for i in range(4)]
    values = [jnp.where((v >= start) & (v < stop), v, _NOT_A_MEMBER) for v in vertices]
    size = (plan.tile_bins + 1) * TILE_VERTICES
    index = 4 * (LANES_PER_BLOCK * lanes.iota((ceil_div(size, 4 * LANES_PER_BLOCK),)) + lane)
    lanes.scatter_vector(counters, index, values, index < size)


def _store_best_keys(plan: Plan, counters: Ref, keys: Ref, offset: Array) -> None:
    lane = lanes.lane_index()
    bins_per_lane = plan.tile_bins // LANES_PER_BLOCK
    first_bin = bins_per_lane * lane

    def sweep(step: Array, best: list[Array]) -> list[Array]:
        # Each lane starts at another column, which spreads the loads over the banks.
        column = 4 * ((step + lane) & (_QUADS_PER_ROW - 1))
        rows = [
            lanes.gather_vector(counters, (first_bin + i) * TILE_VERTICES + column, 4)
            for i in range(bins_per_lane + 1)
        ]
        return [
            functools.reduce(jnp.maximum, map(jnp.add, rows[i], rows[i + 1]), key)
            for i, key in enumerate(best)
        ]

    best = lanes.loop(_QUADS_PER_ROW, sweep, [lanes.spread(jnp.int32(0))] * bins_per_lane)
    lanes.scatter_vector(keys, offset + first_bin, best)


def _store_counters(plan: Plan, counters: Ref, result: Ref, offset: Array) -> None:
    def copy(step: Array, _: None) -> None:
        index = 4 * (LANES_PER_BLOCK * step + lanes.lane_index())
        lanes.scatter_vector(
            result, offset * TILE_VERTICES + index, lanes.gather_vector(counters, index, 4)
        )

    lanes.loop(plan.tile_bins * _QUADS_PER_ROW // LANES_PER_BLOCK, copy, None)

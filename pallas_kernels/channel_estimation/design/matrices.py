"""A block's symmetric 24 × 24 matrices, in shared memory. A lane holds a vector in registers."""

import functools
import operator
from typing import Any

import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.shared.delay_profile import LOADING, NUM_TAPS
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, WARPS_PER_BLOCK, ceil_div

_VECTOR = 4
_TILES = NUM_TAPS // _VECTOR


def load(ref: Any, first: Any, count: int = NUM_TAPS, skip: int = 0) -> Array:
    """`ref[first + skip : first + count]`, where `first` is a multiple of 4."""
    start = skip - skip % _VECTOR
    index = first + start + _VECTOR * lanes.iota((ceil_div(count - start, _VECTOR),))
    wanted = slice(skip - start, count - start)
    parts = lanes.gather_vector(ref, index, _VECTOR)
    return lanes.rearrange(lambda xp, *parts: xp.stack(parts, 1).ravel()[wanted], *parts)


def store_row(rows: Any, row: Array, vector: Array) -> None:
    parts = lanes.unstack(lanes.rearrange(lambda _, x: x.reshape(_TILES, _VECTOR).T, vector))
    lanes.scatter_vector(rows, NUM_TAPS * row + _VECTOR * lanes.iota((_TILES,)), parts)


def dot(first: Array, second: Array) -> Array:
    return lanes.fold(operator.add, first * second)


def gram(rows: Any, num_rows: int, scale: Any, matrix: Any) -> None:
    """Write `scale`·rowsᵀ·rows. Four lanes share a tile of the lower triangle."""
    tile, share = launch.unravel(lanes.lane_index(), (-1, 4))
    down = sum(lanes.choose(tile >= n * (n + 1) // 2, 1, 0) for n in range(1, _TILES))
    across = tile - (down * (down + 1) >> 1)
    writer = (across <= down) & (share == 0)
    top, left = _VECTOR * down, _VECTOR * jnp.minimum(across, down)
    at_once = 4

    def add_rows(step: Array, sums: list[Array]) -> list[Array]:
        for offset in range(at_once):
            first = NUM_TAPS * (4 * (at_once * step + offset) + share)
            factors = lanes.gather_vector(rows, first + top, _VECTOR)
            others = lanes.stack(lanes.gather_vector(rows, first + left, _VECTOR))
            sums = [total + factor * others for total, factor in zip(sums, factors, strict=True)]
        return sums

    lanes.barrier()
    zeros = [lanes.spread(jnp.float32(0), (_VECTOR, LANES_PER_BLOCK))] * _VECTOR
    sums = lanes.stack(lanes.loop(num_rows // (4 * at_once), add_rows, zeros))
    sums = lanes.warp_reduce(operator.add, sums, width=4) * scale
    line, turned = lanes.iota((_VECTOR,)), lanes.rearrange(lambda _, x: x.T, sums)
    lanes.scatter_vector(matrix, NUM_TAPS * (top + line) + left, lanes.unstack(turned), writer)
    mirrored = writer & (across < down)
    lanes.scatter_vector(matrix, NUM_TAPS * (left + line) + top, lanes.unstack(sums), mirrored)
    lanes.barrier()


def quadratic(matrix: Any, vector: Array) -> Array:
    """vectorᵀ·matrix·vector, from the tiles on and above the diagonal."""
    total = lanes.spread(jnp.float32(0))
    doubled = 2 * vector
    for start in range(0, NUM_TAPS, _VECTOR):
        stop = start + _VECTOR
        right = lanes.rearrange(
            lambda xp, x, y, start=start, stop=stop: xp.concatenate([x[start:stop], y[stop:]]),
            vector,
            doubled,
        )
        for row, element in enumerate(lanes.unstack(_slice(vector, start, stop)), start):
            total += element * dot(load(matrix, NUM_TAPS * row, skip=start), right)
    return total


def solve(row: Array, noise_var: Array, factor: Any, wanted: Array) -> tuple[Array, Array]:
    """Return x = C⁻¹·wanted and xᵀ·wanted, where C = L·D·Lᵀ is a matrix with the noise added.

    The first lanes each eliminate their `row` of it, and leave the columns of L·D in `factor`.
    """
    lane = lanes.lane_index()
    row = jnp.where(lanes.iota((NUM_TAPS,)) == lane, row * (1 + LOADING) + noise_var, row)

    halfway, reciprocals, energy = [], [], lanes.spread(jnp.float32(0))
    for step in range(NUM_TAPS):
        own, first = _first(row), _first(wanted)
        lanes.scatter(factor, NUM_TAPS * step + lane, own, lane < NUM_TAPS)
        lanes.barrier()
        column = load(factor, NUM_TAPS * step, skip=step)
        reciprocals.append(lanes.reciprocal(jnp.maximum(_first(column), noise_var)))
        halfway.append(first * reciprocals[-1])
        energy += first * halfway[-1]
        if step < NUM_TAPS - 1:
            row = _slice(row - own * reciprocals[-1] * column, 1, None)
            wanted = _slice(wanted - halfway[-1] * column, 1, None)

    solution = halfway[-1:]
    for step in reversed(range(NUM_TAPS - 1)):
        # From the end, so that only the last product waits for the step before.
        below = lanes.rearrange(lambda _, x: x[::-1], load(factor, NUM_TAPS * step, skip=step + 1))
        solution.append(halfway[step] - reciprocals[step] * dot(below, lanes.stack(solution)))
    return lanes.stack(solution[::-1]), energy


def totals(partial_sums: Any, *values: Array) -> list[Array]:
    """The sum of each of up to four values over the block's lanes."""
    index = WARPS_PER_BLOCK * lanes.iota((len(values),))
    of_warp = lanes.warp_reduce(operator.add, lanes.stack(values))
    lanes.barrier()
    lanes.scatter(partial_sums, index + lanes.warp_index(), of_warp, lanes.lane_in_warp() == 0)
    lanes.barrier()
    of_warps = lanes.gather_vector(partial_sums, index, WARPS_PER_BLOCK)
    return lanes.unstack(functools.reduce(operator.add, of_warps))


def _first(vector: Array) -> Array:
    return lanes.rearrange(lambda _, x: x[0], vector)


def _slice(vector: Array, start: int, stop: int | None) -> Array:
    return lanes.rearrange(lambda _, x: x[start:stop], vector)

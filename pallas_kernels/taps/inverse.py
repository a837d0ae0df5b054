"""Invert positive definite matrices by sweeping, one to a block.

The lanes form a square, and the matrix is tiled with it: each lane holds one element of every tile.
Registers cannot be indexed, so there is one loop for the pivots of each tile on the diagonal.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.shared.sizes import ceil_div
from pallas_kernels.shared.transforms import Shape, batchable

_SIDE = 16
_VECTOR = 4
_MOST_SIZE = 128


def invert(matrices: Array) -> Array:
    """Invert `[..., n, n]`, with n up to 128."""
    size = matrices.shape[-1]

    def start(batch: Shape, stacked: Array) -> tuple[Array, ...]:
        return launch.run(
            functools.partial(_invert, size),
            [stacked],
            [jax.ShapeDtypeStruct(stacked.shape[-3:], jnp.float32)],
            batch=batch,
            num_blocks=stacked.shape[-3],
            num_lanes=_SIDE**2,
            shared=[jax.ShapeDtypeStruct((2 * _MOST_SIZE,), jnp.float32)],
            name="invert_matrices",
        )

    return batchable(start)(matrices.reshape(-1, size, size))[0].reshape(matrices.shape)


def _invert(size: int, block: Array, matrices: Any, inverses: Any, pivot_rows: Any) -> None:
    num_tiles, lane = ceil_div(size, _SIDE), lanes.lane_index()
    down, across = lanes.divide(lane, _SIDE)
    rows, columns = _SIDE * np.indices((num_tiles, num_tiles))
    index = lanes.Offsets(size * down + across, size * rows + columns)
    inside = None
    if size % _SIDE:
        inside = (down + lanes.constants(rows) < size) & (across + lanes.constants(columns) < size)

    values = lanes.gather(matrices.at[block], index, inside)
    for tile in range(num_tiles):
        sweep = functools.partial(_sweep, pivot_rows, tile, down, across)
        values = lanes.loop(min(size - _SIDE * tile, _SIDE), sweep, values)
    lanes.scatter(inverses.at[block], index, -values, inside)


def _sweep(
    pivot_rows: Any, tile: int, down: Array, across: Array, step: Array, values: Array
) -> Array:
    """With the pivot's row and column cleared, and −1 for the pivot, one update serves all."""
    buffer = _MOST_SIZE * (step & 1)  # Two in turn need one barrier a step.
    in_row, in_column = down == step, across == step
    own = lanes.unstack(lanes.rearrange(lambda _, x: x[tile], values))
    vectors = np.arange(ceil_div(len(own), _VECTOR))
    for vector in vectors:
        parts = [own[min(_VECTOR * vector + i, len(own) - 1)] for i in range(_VECTOR)]
        place = buffer + _VECTOR * (across + _SIDE * int(vector))
        lanes.scatter_vector(pivot_rows, place, parts, in_row)
    lanes.team_barrier(lanes.spread(jnp.int32(0)), lanes.spread(jnp.int32(_SIDE**2)))

    pivot_place = buffer + _VECTOR * (step + _SIDE * (tile // _VECTOR)) + tile % _VECTOR
    pivot = lanes.gather(pivot_rows, lanes.spread(pivot_place))
    # Each factor takes a root of the pivot, so the matrix stays symmetric to the last bit.
    # Rounding that differs between the triangles would ruin a delicate one.
    root = lanes.reciprocal_root(abs(pivot))

    def pivot_row(place: Array, is_pivot: Array) -> Array:
        starts = lanes.Offsets(buffer + _VECTOR * place, _VECTOR * _SIDE * vectors)
        parts = lanes.gather_vector(pivot_rows, starts, _VECTOR)
        row = lanes.rearrange(lambda xp, *x: xp.stack(x, axis=1).ravel()[: len(own)], *parts)
        return _where_at(tile, is_pivot, -1, row)

    by_row = pivot_row(down, in_row) * root
    by_column = pivot_row(across, in_column) * jnp.where(pivot < 0, -root, root)
    values = _transposed(_where_at(tile, in_column, 0, _transposed(values)))
    spread = lanes.rearrange(lambda xp, x: xp.broadcast_to(x[:, None], (len(x), len(x))), by_row)
    return _where_at(tile, in_row, 0, values) - spread * by_column


def _where_at(index: int, condition: Array, constant: float, values: Array) -> Array:
    """`jnp.where` on `values[index]` alone."""
    old = lanes.rearrange(lambda _, x: x[index : index + 1], values)
    new = jnp.where(condition, jnp.float32(constant), old)
    return lanes.rearrange(
        lambda xp, x, y: xp.concatenate([x[:index], y, x[index + 1 :]]), values, new
    )


def _transposed(values: Array) -> Array:
    return lanes.rearrange(lambda _, x: x.T, values)

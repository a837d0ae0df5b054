"""Invert positive definite matrices by sweeping, one to a block and one row to a lane.

Registers cannot be indexed, so each row turns left by one at every step: the pivot's column is
always first. By symmetry that column is also the pivot's row, which the lanes share.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.shared.sizes import LANES_PER_BLOCK
from pallas_kernels.shared.transforms import Shape, batchable

_VECTOR = 4


def invert(matrices: Array) -> Array:
    """Invert `[..., n, n]`, with n a multiple of 4 up to 128."""
    size = matrices.shape[-1]

    def start(batch: Shape, stacked: Array) -> tuple[Array, ...]:
        return launch.run(
            functools.partial(_invert, size),
            [stacked],
            [jax.ShapeDtypeStruct(stacked.shape[-3:], jnp.float32)],
            batch=batch,
            num_blocks=stacked.shape[-3],
            shared=[jax.ShapeDtypeStruct((2 * LANES_PER_BLOCK,), jnp.float32)],
            name="invert_matrices",
        )

    swept = batchable(start)(matrices.reshape(-1, size, size))[0].reshape(matrices.shape)
    # Only this triangle was rounded as the shared columns were. The other one is as close to the
    # inverse, but its errors do not cancel in a product with the matrix.
    return jnp.where(jnp.tri(size, dtype=bool), swept, swept.mT)


def _invert(size: int, block: Array, matrices: Any, inverses: Any, columns: Any) -> None:
    matrix, inverse = matrices.at[block], inverses.at[block]
    lane = lanes.lane_index()
    has_row = lane < size
    index = size * lanes.iota((size,)) + lane

    def sweep(step: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        # The pivot's row is not divided by the pivot. Its lane keeps that factor in `scale`.
        row, scale = carry
        own = lanes.rearrange(lambda _, row: row[0], row)
        buffer = LANES_PER_BLOCK * (step & 1)  # Two in turn need one barrier a step.
        place = lanes.choose(lane < step, lane - step + size, lane - step)
        lanes.scatter(columns, buffer + place, scale * own, has_row)
        lanes.barrier()
        starts = buffer + _VECTOR * lanes.iota((size // _VECTOR,))
        parts = lanes.gather_vector(columns, starts, _VECTOR)
        column = lanes.rearrange(lambda xp, *parts: xp.stack(parts, axis=1).ravel(), *parts)
        reciprocal = 1 / lanes.rearrange(lambda _, column: column[0], column)

        is_pivot = lane == step
        factor = own * reciprocal
        turned = lanes.rearrange(
            lambda xp, row, last: xp.concatenate([row[1:], last.reshape(1)]),
            # The pivot's row takes the column's rounding. Its own would ruin a delicate matrix.
            jnp.where(is_pivot, column, row - factor * column),
            jnp.where(is_pivot, -1, factor),
        )
        return turned, jnp.where(is_pivot, reciprocal, scale)

    start = lanes.gather(matrix, index, has_row), lanes.spread(jnp.float32(1))
    row, scale = lanes.loop(size, sweep, start)
    lanes.scatter(inverse, index, -scale * row, has_row)

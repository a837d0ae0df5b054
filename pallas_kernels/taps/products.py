"""Complex rows times a real matrix, in float32. Tensor cores would round an inverse too much.

A block copies the matrix and its rows to shared memory, with all loads under way at once. A warp
then takes four rows, and each of its lanes four columns.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels import complex_rows, lanes, launch
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, WARPS_PER_BLOCK, ceil_div
from pallas_kernels.shared.transforms import Shape, batchable

_ROWS, _COLUMNS, _DEPTH = 4, 4, 8  # of a lane, in one step
_ROWS_PER_BLOCK = _ROWS * WARPS_PER_BLOCK
_VECTOR = 4  # floats in one load


def multiply(rows: Array, matrices: Array) -> Array:
    """`[matrix, row, n] @ [matrix, n, n]`, with n a multiple of 8 up to 128."""
    shape = num_matrices, num_rows, size = rows.shape
    sizes = 2 * _ROWS_PER_BLOCK * size, size**2

    def start(batch: Shape, *operands: Array) -> tuple[Array, ...]:
        return launch.run(
            functools.partial(_multiply, num_rows, size),
            operands,
            [jax.ShapeDtypeStruct(shape, jnp.complex64)],
            batch=batch,
            num_blocks=num_matrices * ceil_div(num_rows, _ROWS_PER_BLOCK),
            shared=[jax.ShapeDtypeStruct((x,), jnp.float32) for x in sizes],
            name="multiply_taps",
        )

    return batchable(start)(rows, matrices)[0]


def _multiply(num_rows: int, size: int, block: Array, *refs: Any) -> None:
    which, piece = launch.unravel(block, (-1, ceil_div(num_rows, _ROWS_PER_BLOCK)))
    (rows, matrix, products), (own_rows, own_matrix) = (x.at[which] for x in refs[:3]), refs[3:]
    (of_rows, has_rows), (of_matrix, has_matrix) = map(_vectors, refs[3:])
    first = (
        size * _ROWS_PER_BLOCK * piece + lanes.constants(of_rows.table // 2) + (of_rows.start >> 1)
    )
    # Rows past the end hold anything.
    pair = lanes.load_complex_pair(rows, jnp.minimum(first, num_rows * size - 2))
    entries = lanes.gather_vector(matrix, of_matrix, _VECTOR, has_matrix)
    lanes.scatter_vector(own_rows, of_rows, [y for x in pair for y in (x.re, x.im)], has_rows)
    lanes.scatter_vector(own_matrix, of_matrix, entries, has_matrix)
    lanes.barrier()

    row, column = _ROWS * lanes.warp_index(), _COLUMNS * lanes.lane_in_warp()
    shape = _DEPTH, _COLUMNS, _ROWS

    def in_depth(xp: Any, *parts: Any) -> Any:
        return xp.broadcast_to(xp.stack(parts, axis=1).reshape(_DEPTH, 1, _ROWS), shape)

    def step(index: Array, total: Complex) -> Complex:
        pairs = size * np.arange(_ROWS) + np.arange(0, _DEPTH, 2)[:, None]
        left = lanes.gather_vector(
            own_rows, 2 * lanes.Offsets(size * row + _DEPTH * index, pairs), _VECTOR
        )
        start = size * _DEPTH * index + jnp.minimum(column, size - _COLUMNS)
        right = lanes.gather_vector(
            own_matrix, lanes.Offsets(start, size * np.arange(_DEPTH)), _VECTOR
        )
        terms = complex_rows.move(in_depth, Complex(*left[:2]), Complex(*left[2:]))
        terms *= lanes.rearrange(
            lambda xp, *x: xp.broadcast_to(xp.stack(x, 1)[..., None], shape), *right
        )
        return sum(complex_rows.unstack(terms), total)

    columns = complex_rows.unstack(lanes.loop(size // _DEPTH, step, complex_rows.zeros(shape[1:])))
    row += _ROWS_PER_BLOCK * piece + lanes.iota((_ROWS,))
    inside = (row < num_rows) & (column < size)
    for i in range(0, _COLUMNS, 2):
        lanes.store_complex(products, size * row + column + i, columns[i : i + 2], inside)


def _vectors(ref: Any) -> tuple[lanes.Offsets, Array | None]:
    """Where the lanes' loads lie that fill a flat ref, and which of them are inside it."""
    (size,), stride = ref.shape, _VECTOR * LANES_PER_BLOCK
    places = lanes.Offsets(_VECTOR * lanes.lane_index(), np.arange(0, size, stride))
    return places, places.start + lanes.constants(places.table) < size if size % stride else None

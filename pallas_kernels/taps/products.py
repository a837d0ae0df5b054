"""Complex rows times a real matrix, in float32. Tensor cores would round an inverse too much.

A warp takes four rows, and each of its lanes four columns.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels import complex_rows, lanes, launch
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, LANES_PER_WARP, ceil_div
from pallas_kernels.shared.transforms import Shape, batchable

_ROWS, _COLUMNS, _DEPTH = 4, 4, 8  # of a lane, in one step
_ROWS_PER_BLOCK = _ROWS * LANES_PER_BLOCK // LANES_PER_WARP


def multiply(rows: Array, matrices: Array) -> Array:
    """`[matrix, row, n] @ [matrix, n, n]`, with n a multiple of 8 up to 128."""
    shape = num_matrices, num_rows, size = rows.shape

    def start(batch: Shape, *operands: Array) -> tuple[Array, ...]:
        return launch.run(
            functools.partial(_multiply, num_rows, size),
            operands,
            [jax.ShapeDtypeStruct(shape, jnp.complex64)],
            batch=batch,
            num_blocks=num_matrices * ceil_div(num_rows, _ROWS_PER_BLOCK),
            name="multiply_taps",
        )

    return batchable(start)(rows, matrices)[0]


def _multiply(num_rows: int, size: int, block: Array, *refs: Any) -> None:
    which, piece = launch.unravel(block, (-1, ceil_div(num_rows, _ROWS_PER_BLOCK)))
    rows, matrix, products = (ref.at[which] for ref in refs)
    row = _ROWS_PER_BLOCK * piece + _ROWS * lanes.warp_index() + lanes.iota((_ROWS,))
    column = _COLUMNS * lanes.lane_in_warp()
    # Lanes past the end read the last row or columns again.
    row_start = size * jnp.minimum(row, num_rows - 1)
    column_start = jnp.minimum(column, size - _COLUMNS)

    def load(first: Array) -> tuple[Complex, Array]:
        """`[depth, row]` and `[depth, column]`."""
        pairs = lanes.Offsets(row_start + first, np.arange(0, _DEPTH, 2)[:, None])
        left = complex_rows.move(
            lambda xp, *x: xp.stack(x, axis=1).reshape(_DEPTH, _ROWS),
            *lanes.load_complex_pair(rows, pairs),
        )
        starts = lanes.Offsets(size * first + column_start, size * np.arange(_DEPTH))
        right = lanes.gather_vector(matrix, starts, _COLUMNS)
        return left, lanes.rearrange(lambda xp, *x: xp.stack(x, axis=1), *right)

    def step(index: Array, carry: tuple[Complex, Complex, Array]) -> tuple[Complex, Complex, Array]:
        total, left, right = carry
        # Few warps share a multiprocessor, so each loads a step ahead.
        ahead = load(jnp.minimum(_DEPTH * (index + 1), size - _DEPTH))
        shape = _DEPTH, _COLUMNS, _ROWS
        left = complex_rows.move(lambda xp, x: xp.broadcast_to(x[:, None], shape), left)
        right = lanes.rearrange(lambda xp, x: xp.broadcast_to(x[..., None], shape), right)
        return sum(complex_rows.unstack(left * right), total), *ahead

    first = complex_rows.zeros((_COLUMNS, _ROWS)), *load(jnp.int32(0))
    columns = complex_rows.unstack(lanes.loop(size // _DEPTH, step, first)[0])
    inside = (row < num_rows) & (column < size)
    for i in range(0, _COLUMNS, 2):
        lanes.store_complex(products, size * row + column + i, columns[i : i + 2], inside)

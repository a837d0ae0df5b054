"""The normal equations of one resource element, solved in a lane's registers by Gauss–Jordan."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.complex_rows import move, zeros
from pallas_kernels.shared import regularization as rules
from pallas_kernels.shared.complex_pair import Complex


def factors_of(gains: Complex, signal: Complex) -> tuple[Complex, Complex]:
    """Their product is one antenna's term of Hᴴ·[H y], as `[layer, layer + 1]`."""
    row = move(lambda xp, gains, signal: xp.append(gains, signal), gains, signal)
    return _beside(gains.conj(), row), row


def solve(system: Complex, noise: Array, zero_forcing: bool) -> tuple[Complex, Array]:
    """Return each layer's symbol and its variance. Only the upper triangle is read."""

    def diagonal(matrix: Array) -> Array:
        return lanes.rearrange(lambda xp, x: xp.diagonal(x), matrix)

    loading = rules.loading(diagonal(system.re), noise, zero_forcing)
    for layer, own in enumerate(lanes.unstack(loading)):
        system = _eliminate(_mirrored(system, layer), layer, own)
    factor, variance = rules.unbias(diagonal(system.re), loading, noise, lanes.reciprocal)
    return move(lambda _, x: x[:, -1], system) * factor, variance


def _mirrored(system: Complex, num_cleared: int) -> Complex:
    """Take the lower triangle from the upper one, so that the compiler drops the work on it."""
    row, column = np.indices(system.re.shape[:2])
    source = np.minimum(row, column), np.maximum(row, column)
    is_flipped = (column < num_cleared) & (row >= num_cleared)

    def pick(negated: np.ndarray, part: Array) -> Array:
        return lanes.rearrange(
            lambda xp, x, y: xp.where(negated, y[source], x[source]), part, -part
        )

    return Complex(pick(is_flipped, system.re), pick((row > column) & ~is_flipped, system.im))


def _eliminate(system: Complex, k: int, loading: Array) -> Complex:
    """Clear column k, which then holds that of the inverse."""
    num_rows, num_columns, _ = system.re.shape

    def set_column(xp: Any, x: Any, column: Any) -> Any:
        return xp.where(xp.arange(num_columns) == k, column[..., None], x)

    def set_row(xp: Any, x: Any, row: Any) -> Any:
        return xp.where(xp.arange(num_rows)[:, None] == k, row, x)

    reciprocal = lanes.reciprocal(
        jnp.maximum(lanes.rearrange(lambda _, x: x[k, k], system.re), 0) + loading
    )
    negated, row = (
        move(lambda _, x: x[:, k], system).map(jnp.negative),
        move(lambda _, x: x[k], system) * reciprocal,
    )
    rest = move(set_column, system.plus_product(_beside(negated, row), row), negated * reciprocal)
    return move(set_row, rest, move(set_column, row, Complex(reciprocal, zeros(()).im)))


def _beside(column: Complex, row: Complex) -> Complex:
    """Repeated for each entry of the row."""
    return move(lambda xp, x: xp.repeat(x[:, None], len(row.re), axis=1), column)

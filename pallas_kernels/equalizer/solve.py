"""Equalise one resource element in each lane, by Gauss–Jordan elimination in its registers."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.shared import regularization as rules
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, ceil_div
from pallas_kernels.shared.transforms import Shape, batchable


def equalize(
    zero_forcing: bool, received: Array, h: Array, noise: Array, whitening: Array | None
) -> tuple[Array, ...]:
    """Return the symbols and their variances, `[layer, symbol, subcarrier]`.

    The arguments are `[antenna, symbol, subcarrier]`, `[antenna, layer, symbol, subcarrier]`,
    `[symbol, subcarrier]` and lower triangles `[band, antenna, antenna]`, for equal bands.
    """
    shape, num_elements = h.shape[1:], noise.size

    def start(batch: Shape, *operands: Any) -> tuple[Array, ...]:
        return launch.run(
            functools.partial(_equalize, zero_forcing),
            operands,
            [jax.ShapeDtypeStruct(shape, dtype) for dtype in (jnp.complex64, jnp.float32)],
            batch=batch,
            num_blocks=ceil_div(num_elements, LANES_PER_BLOCK),
            name="equalize_elements",
        )

    return batchable(start)(received, h, noise, whitening)


def _equalize(zero_forcing: bool, block: Array, *refs: Any) -> None:
    received, h, noise_ref, whitening, symbols, variances = refs
    _, num_layers, num_symbols, num_subcarriers = h.shape
    size = num_symbols * num_subcarriers
    wanted = LANES_PER_BLOCK * block + lanes.lane_index()
    element = jnp.minimum(wanted, size - 1)
    noise = lanes.gather(noise_ref, element)
    system = _normal_equations(received, h, whitening, element)

    def diagonal(matrix: Array) -> Array:
        return lanes.rearrange(lambda xp, x: xp.diagonal(x), matrix)

    loading = rules.loading(diagonal(system.re), noise, zero_forcing)
    for layer, own in enumerate(lanes.unstack(loading)):
        system = _eliminate(system, layer, own)

    factor, variance = rules.unbias(diagonal(system.re), loading, noise)
    solution = _move(lambda _, x: x[:, -1], system)
    targets = size * lanes.iota((num_layers,)) + element
    lanes.store_complex(symbols, targets, [solution * factor], wanted < size)
    lanes.scatter(variances, targets, variance, wanted < size)


def _normal_equations(received: Any, h: Any, whitening: Any, element: Array) -> Complex:
    """Hᴴ·[H y], as `[layer, layer + 1]`."""
    num_antennas, num_layers, num_symbols, num_subcarriers = h.shape
    size, shape = num_symbols * num_subcarriers, (num_layers, num_layers + 1)

    def load(antenna: Array) -> Complex:
        gains = lanes.load_complex(
            h, size * (num_layers * antenna + lanes.iota(shape[:1])) + element
        )
        signal = lanes.load_complex(received, size * antenna + element)
        return _move(lambda xp, gains, signal: xp.append(gains, signal), gains, signal)

    def load_whitened(antenna: Array) -> Complex:
        subcarrier = lanes.divide(element, num_subcarriers)[1]
        band = lanes.divide(subcarrier, num_subcarriers // whitening.shape[0])[0]
        weights = num_antennas * (num_antennas * band + antenna)

        def add(other: Array, total: Complex) -> Complex:
            return total + load(other) * lanes.load_complex(whitening, weights + other)

        return lanes.loop(antenna + 1, add, _zeros(shape[1:]))

    def add_antenna(antenna: Array, total: Complex) -> Complex:
        row = load(antenna) if whitening is None else load_whitened(antenna)
        return total + _outer(_move(lambda _, x: x[:-1], row).conj(), row)

    return lanes.loop(num_antennas, add_antenna, _zeros(shape))


def _eliminate(system: Complex, k: int, loading: Array) -> Complex:
    """Clear column k, which then holds that of the inverse."""
    zero, one = _zeros(()), Complex(lanes.spread(jnp.float32(1)), lanes.spread(jnp.float32(0)))
    num_rows, num_columns, _ = system.re.shape

    def set_column(xp: Any, x: Any, value: Any) -> Any:
        return xp.where(xp.arange(num_columns) == k, value, x)

    def set_row(xp: Any, x: Any, row: Any) -> Any:
        return xp.where(xp.arange(num_rows)[:, None] == k, row, x)

    reciprocal = 1 / (jnp.maximum(lanes.rearrange(lambda _, x: x[k, k], system.re), 0) + loading)
    row = _move(set_column, _move(lambda _, x: x[k], system), one) * reciprocal
    rest = _move(set_column, system, zero) - _outer(_move(lambda _, x: x[:, k], system), row)
    return _move(set_row, rest, row)


def _outer(column: Complex, row: Complex) -> Complex:
    return _move(lambda xp, x: xp.repeat(x[:, None], len(row.re), axis=1), column) * row


def _move(move: Callable[..., Any], first: Complex, *others: Complex) -> Complex:
    return first.map(functools.partial(lanes.rearrange, move), *others)


def _zeros(shape: tuple[int, ...]) -> Complex:
    zeros = lanes.spread(jnp.float32(0), (*shape, LANES_PER_BLOCK))
    return Complex(zeros, zeros)

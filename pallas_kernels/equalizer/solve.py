"""Equalise one resource element in each lane, from a channel on every symbol."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.complex_rows import move, zeros
from pallas_kernels.equalizer.elimination import factors_of, solve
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
    solution, variance = solve(
        _normal_equations(received, h, whitening, element), noise, zero_forcing
    )
    targets = size * lanes.iota((num_layers,)) + element
    lanes.store_complex(symbols, targets, [solution], wanted < size)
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
        return move(lambda xp, gains, signal: xp.append(gains, signal), gains, signal)

    def load_whitened(antenna: Array) -> Complex:
        subcarrier = lanes.divide(element, num_subcarriers)[1]
        band = lanes.divide(subcarrier, num_subcarriers // whitening.shape[0])[0]
        weights = num_antennas * (num_antennas * band + antenna)

        def add(other: Array, total: Complex) -> Complex:
            return total + load(other) * lanes.load_complex(whitening, weights + other)

        return lanes.loop(antenna + 1, add, zeros(shape[1:]))

    def add_antenna(antenna: Array, total: Complex) -> Complex:
        row = load(antenna) if whitening is None else load_whitened(antenna)
        return total.plus_product(
            *factors_of(move(lambda _, x: x[:-1], row), move(lambda _, x: x[-1], row))
        )

    return lanes.loop(num_antennas, add_antenna, zeros(shape))

"""How an estimator treats noise, found by giving it a little more.

An estimate takes up part of the noise on the pilots: a third for cuPHY's filters with four layers,
and nine tenths on one PRB. That part is missing from the residual, and is the estimate's error.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float32

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.phasors import squared_magnitude
from jaxphy.nr.detection.noise import residuals
from jaxphy.nr.estimation.interpolation import interpolate_time, on_symbols
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.grid.received import cut_allocation
from pallas_kernels.equalizer.rules import TINY

# Of the pilots' amplitude: too weak to change what an estimator learns, and far above rounding.
_STRENGTH = 2.0**-7
_LEAST_LEFT = 2.0**-6  # An estimate that passes through every pilot leaves nothing.


class Response(NamedTuple):
    """To noise of unit variance."""

    left_in_residual: Float32[Array, "..."]
    error_var: Float32[Array, "... 1 layer 14 1"]


def probe(
    estimate: Callable[[Array], Array], rx_grid: Array, h: Array, group: UeGroup, start: Array
) -> Response:
    """`h` is `estimate(rx_grid)`, and `start` the PRB at which the grid begins."""
    disturbed, amplitude = _disturb_batch(rx_grid, group, start)
    return _response_batch(estimate(disturbed), h, amplitude, group)


def _unit_noise(num_antennas: int, group: UeGroup) -> Array:
    """The same in every call, so that a receiver is a pure function."""
    shape = (num_antennas, len(group.dmrs.symbols), SUBCARRIERS_PER_PRB * group.num_prb)
    noise = np.exp(2j * np.pi * np.random.default_rng(0).random(shape)).astype(np.complex64)
    noise = lax.optimization_barrier(noise)  # XLA folds large constants slowly.
    symbols = np.arange(SYMBOLS_PER_SLOT)
    nearest = np.searchsorted(group.dmrs.symbols, symbols).astype(np.int32)
    on_dmrs = np.isin(symbols, group.dmrs.symbols)[None, :, None]
    return jnp.where(on_dmrs, jnp.take(noise, nearest, axis=1, mode="clip"), 0)


@jax.jit
def _disturb_batch(rx_grid: Array, group: UeGroup, start: Array) -> tuple[Array, Array]:
    def disturb(rx_grid: Array, group: UeGroup, start: Array) -> tuple[Array, Array]:
        pilots = on_symbols(cut_allocation(rx_grid, group, start), group.dmrs.symbols, group)
        power = jnp.maximum(lax.stop_gradient(squared_magnitude(pilots).mean()), TINY)
        amplitude = _STRENGTH * jnp.sqrt(power)
        noise = amplitude.astype(jnp.complex64) * _unit_noise(len(rx_grid), group)
        first = SUBCARRIERS_PER_PRB * (group.start_prb - start)
        placed = lax.dynamic_update_slice_in_dim(jnp.zeros_like(rx_grid), noise, first, axis=2)
        return rx_grid + (noise if noise.shape == rx_grid.shape else placed), amplitude

    rx_grid = checks.as_complex(rx_grid)
    return map_batch_axes(
        disturb,
        rx_grid=(rx_grid, rx_grid.shape[:-3]),
        group=(group, group.batch_shape),
        grid_start_prb=(start, start.shape),
    )


@jax.jit
def _response_batch(disturbed_h: Array, h: Array, amplitude: Array, group: UeGroup) -> Response:
    def respond(disturbed_h: Array, h: Array, amplitude: Array, group: UeGroup) -> Response:
        change = (disturbed_h - h) * (1 / amplitude).astype(jnp.complex64)
        left = squared_magnitude(residuals(_unit_noise(len(h), group), change, group)).mean()
        if change.shape[-2] != SYMBOLS_PER_SLOT:
            change = interpolate_time(change, group)
        error_var = squared_magnitude(change).mean(axis=(0, 3), keepdims=True)
        return Response(jnp.maximum(left, _LEAST_LEFT), error_var)

    return map_batch_axes(
        respond,
        disturbed_h=(disturbed_h, disturbed_h.shape[:-4]),
        h=(h, h.shape[:-4]),
        rx_grid=(amplitude, amplitude.shape),
        group=(group, group.batch_shape),
    )

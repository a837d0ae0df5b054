"""The noise and the error of an estimator that reports neither, found by giving it more noise.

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
from jaxphy._core.phasors import TINY, squared_magnitude
from jaxphy.nr.estimation.interpolation import interpolate_time
from jaxphy.nr.estimation.least_squares import despread_pilots
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.grid.received import cut_allocation
from jaxphy.nr.measurement.misfit import limit_across_frequency, limit_across_time
from jaxphy.nr.measurement.samples import Samples, expected_pilots, pilot_samples

_WEAKEST = 2.0**-14  # Of the pilots' power: far above float32's rounding.
_LEAST_LEFT = 2.0**-6  # An estimate that passes through every pilot leaves nothing.


class Variances(NamedTuple):
    noise_var: Float32[Array, "..."]
    error_var: Float32[Array, "... 1 layer 14 1"]


class _Slot(NamedTuple):
    """What is known before the second run. `amplitude` is that of the added noise."""

    h: Array
    expected: Samples
    residual: Samples
    pilots: Array  # By least squares.
    amplitude: Float32[Array, ""]


def probe(
    estimate: Callable[[Array], Array],
    rx_grid: Array,
    h: Array,
    group: UeGroup,
    start: Array,
    noise_var: Array | None,
) -> Variances:
    """`h` is `estimate(rx_grid)`, `start` the grid's first PRB, and `noise_var` None if unknown."""
    disturbed, slot = _disturb_batch(rx_grid, h, group, start)
    return _variances_batch(slot, estimate(disturbed), group, noise_var)


def _unit_noise(num_antennas: int, group: UeGroup) -> Array:
    """The same in every call, so that a receiver is a pure function."""
    shape = (num_antennas, len(group.dmrs.symbols), SUBCARRIERS_PER_PRB * group.num_prb)
    noise = np.exp(2j * np.pi * np.random.default_rng(0).random(shape)).astype(np.complex64)
    noise = lax.optimization_barrier(noise)  # XLA folds large constants slowly.
    symbols = np.arange(SYMBOLS_PER_SLOT)
    nearest = np.searchsorted(group.dmrs.symbols, symbols).astype(np.int32)
    on_dmrs = np.isin(symbols, group.dmrs.symbols)[None, :, None]
    return jnp.where(on_dmrs, jnp.take(noise, nearest, axis=1, mode="clip"), 0)


def _power(samples: Array) -> Array:
    return squared_magnitude(samples).mean()


@jax.jit
def _disturb_batch(rx_grid: Array, h: Array, group: UeGroup, start: Array) -> tuple[Array, _Slot]:
    rx_grid = checks.as_complex(rx_grid)
    return map_batch_axes(
        _disturb,
        rx_grid=(rx_grid, rx_grid.shape[:-3]),
        h=(h, h.shape[:-4]),
        group=(group, group.batch_shape),
        grid_start_prb=(start, start.shape),
    )


def _disturb(rx_grid: Array, h: Array, group: UeGroup, start: Array) -> tuple[Array, _Slot]:
    received = pilot_samples(cut_allocation(rx_grid, group, grid_start_prb=start), group)
    expected = expected_pilots(h, group)
    # As strong as the residual, since less would be lost on an estimator that rounds.
    power = jnp.maximum(_power(received - expected), _WEAKEST * _power(received))
    amplitude = jnp.sqrt(jnp.maximum(lax.stop_gradient(power), TINY))
    noise = amplitude.astype(jnp.complex64) * _unit_noise(len(rx_grid), group)
    if noise.shape != rx_grid.shape:
        first = SUBCARRIERS_PER_PRB * (group.start_prb - start)
        noise = lax.dynamic_update_slice_in_dim(jnp.zeros_like(rx_grid), noise, first, axis=2)
    pilots = despread_pilots(rx_grid, group, start)
    return rx_grid + noise, _Slot(h, expected, received - expected, pilots, amplitude)


@jax.jit
def _variances_batch(
    slot: _Slot, disturbed_h: Array, group: UeGroup, noise_var: Array | None
) -> Variances:
    return map_batch_axes(
        _variances,
        rx_grid=(slot, slot.amplitude.shape),
        h=(disturbed_h, disturbed_h.shape[:-4]),
        group=(group, group.batch_shape),
        noise_var=(noise_var, () if noise_var is None else noise_var.shape),
    )


def _variances(
    slot: _Slot, disturbed_h: Array, group: UeGroup, noise_var: Array | None
) -> Variances:
    # What noise of unit variance does to the estimate and to the residual.
    unit_error = (disturbed_h - slot.h) * (1 / slot.amplitude).astype(jnp.complex64)
    unit_noise = pilot_samples(_unit_noise(len(slot.h), group), group)
    unit_residual = unit_noise - expected_pilots(unit_error, group)
    left = jnp.maximum(_power(unit_residual), _LEAST_LEFT)
    if unit_error.shape[-2] != SYMBOLS_PER_SLOT:
        unit_error = interpolate_time(unit_error, group)
    passed_on = squared_magnitude(unit_error).mean(axis=(0, 3), keepdims=True)

    found = _power(slot.residual)
    if noise_var is not None:
        misfit = jnp.maximum(found - left * noise_var, 0) / group.num_layers
        return Variances(noise_var, noise_var * passed_on + misfit)

    # The misfit stays in the noise, since an interferer can look like it. But none of it was
    # taken up, so only the noise proper is made up for.
    proper = jnp.minimum(found / left, limit_across_frequency(slot.pilots, group))
    if len(group.dmrs.positions) > 1:
        limit = limit_across_time(slot.residual, unit_residual, slot.expected, group)
        proper = jnp.minimum(proper, limit)
    return Variances(found + (1 - left) * proper, proper * passed_on)

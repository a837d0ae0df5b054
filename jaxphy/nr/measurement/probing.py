"""The noise and the error of an estimator that reports neither, found by giving it more noise.

An estimate takes up part of the noise on the pilots: a third for cuPHY's filters with four layers,
and nine tenths on one PRB. That part is missing from the residual, and is the estimate's error.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex64, Float32

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.phasors import TINY, squared_magnitude
from jaxphy.nr.coding.packed import take
from jaxphy.nr.grid.numerology import MAX_PRB, SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.grid.resources import count_ones
from jaxphy.nr.measurement.misfit import changes_in_time, limit_across_frequency, limit_across_time
from jaxphy.nr.measurement.residual import num_samples, unexplained
from jaxphy.nr.slot.geometry import Placed, Slot
from jaxphy.nr.slot.parts import Part, count, fold_parts, stage, sum_parts, whole, widen
from jaxphy.nr.slot.pilots import shows_noise
from jaxphy.nr.tracking.channel import no_errors
from jaxphy.nr.tracking.follow import follow_straight
from jaxphy.nr.tracking.lines import held_channel
from pallas_kernels.shared.resource_map import below, has

_WEAKEST = 2.0**-14  # Of the pilots' power: far above float32's rounding.
_LEAST_LEFT = 2.0**-6  # An estimate that passes through every pilot leaves nothing.


class Variances(NamedTuple):
    noise_var: Float32[Array, "... group"]
    error_var: Float32[Array, "... 1 layer 14 _"]  # on the slot's subcarriers, or one for all


class _First(NamedTuple):
    """What is known before the second run."""

    placed: Placed
    rx_grid: Array
    disturbed: Array
    h: Array
    residual: Float32[Array, " group"]  # its power
    amplitude: Float32[Array, " group"]  # of the added noise


def probe(
    estimate: Callable[[Array], Array],
    rx_grid: Array,
    h: Array,
    placed: Placed,
    noise_var: Float32[Array, "... group"] | None,
) -> Variances:
    """`h` is `estimate(rx_grid)`, on the slot's subcarriers. `noise_var` is None if unknown."""
    first = _disturb_batch(rx_grid, h, placed)
    return _variances_batch(first, estimate(first.disturbed), noise_var)


@jax.jit
def _disturb_batch(rx_grid: Array, h: Array, placed: Placed) -> _First:
    def of_one(rx_grid: Array, h: Array, source: Any, origins: Array) -> _First:
        return _disturb(Slot.of(placed.replace(source=source, origins=origins)), rx_grid, h)

    rx_grid = checks.as_complex(rx_grid)
    grid_batch = rx_grid.shape[: -3 - placed.has_cells]
    return map_batch_axes(
        of_one, rx_grid=(rx_grid, grid_batch), h=(h, h.shape[:-4]), **placed.batches
    )


@stage
def _disturb(slot: Slot, rx_grid: Array, h: Array) -> _First:
    def add_up(part: Part) -> tuple[Array, Array]:
        residual, expected = unexplained(part, rx_grid, held_channel(slot, h))
        received = residual + jnp.where(shows_noise(part), expected.sum(axis=1), 0)
        return _power(part, residual), _power(part, received)

    residual, received = sum_parts(slot, add_up)
    # As strong as the residual, since less would be lost on an estimator that rounds.
    power = lax.stop_gradient(jnp.maximum(residual, _WEAKEST * received))
    amplitude = jnp.sqrt(jnp.maximum(power, TINY))

    def add_noise(part: Part, grid: Array) -> Array:
        noise = part.spread(amplitude) * _unit_noise(part, len(h))
        return part.write(grid, part.read(rx_grid) + noise)

    disturbed = fold_parts(slot, add_noise, rx_grid)
    return _First(slot.placed, rx_grid, disturbed, h, residual, amplitude)


def _unit_noise(part: Part, num_antennas: int) -> Complex64[Array, "antenna 14 subcarrier"]:
    """The same in every call, so that a receiver is a pure function."""
    limits, resources = part.slot.limits, part.resources
    most = limits.max_positions * limits.max_dmrs_length * min(part.slot.max_prb, MAX_PRB)
    turns = np.random.default_rng(0).random(num_antennas * most * SUBCARRIERS_PER_PRB)
    # XLA folds large constants slowly.
    noise = lax.optimization_barrier(np.exp(2j * np.pi * turns).astype(np.complex64))
    symbol, symbols = count(SYMBOLS_PER_SLOT)[:, None], resources.dmrs_symbols
    antenna = count(num_antennas)[:, None, None]
    row = antenna * count_ones(symbols) + count_ones(symbols & below(symbol))
    index = SUBCARRIERS_PER_PRB * (row * resources.num_prb + widen(part.offset)) + part.subcarrier
    return jnp.where(has(symbols, symbol) == 1, take(noise, index), 0)


@jax.jit
def _variances_batch(first: _First, disturbed_h: Array, noise_var: Array | None) -> Variances:
    return map_batch_axes(
        lambda own, *others: _variances(Slot.of(own.placed), own, *others),
        rx_grid=(first, first.amplitude.shape[:-1]),
        h=(disturbed_h, disturbed_h.shape[:-4]),
        noise_var=(noise_var, () if noise_var is None else noise_var.shape[:-1]),
    )


@stage
def _variances(slot: Slot, first: _First, disturbed_h: Array, noise_var: Array | None) -> Variances:
    at_rest = jnp.zeros(slot.rows.ports.shape, jnp.float32)
    error = follow_straight(slot, disturbed_h - first.h, no_errors(slot), at_rest)

    def add_up(part: Part) -> tuple[Array, Array, Array]:
        """What noise of unit variance does to the estimate and to the residual."""
        unit = 1 / part.spread(first.amplitude)
        residual, expected = unexplained(part, first.rx_grid, held_channel(slot, first.h))
        disturbed, _ = unexplained(part, first.disturbed, held_channel(slot, disturbed_h))
        unit_residual = unit * (disturbed - residual)
        return (
            _power(part, unit_residual),
            part.total(squared_magnitude(unit * error.on(part)).mean(axis=0)),
            changes_in_time(part, jnp.stack([residual, unit_residual]), expected.sum(axis=1)),
        )

    left, passed_on, changes = sum_parts(slot, add_up)
    left, found = jnp.maximum(left, _LEAST_LEFT), first.residual
    if noise_var is not None:
        proper = noise_var = jnp.broadcast_to(noise_var, found.shape)
        misfit = jnp.maximum(found - left * noise_var, 0) / jnp.maximum(slot.rows.num_layers, 1)
    else:
        # The misfit stays in the noise, since an interferer can look like it. But none of it was
        # taken up, so only the noise proper is made up for.
        proper = jnp.minimum(found / left, limit_across_frequency(slot, first.rx_grid))
        proper = jnp.minimum(proper, limit_across_time(slot, changes))
        noise_var, misfit = found + (1 - left) * proper, jnp.zeros_like(found)
    share = proper / (SUBCARRIERS_PER_PRB * jnp.maximum(slot.rows.num_prb, 1))
    error_var = share[:, None, None] * passed_on + misfit[:, None, None]
    return Variances(noise_var, whole(slot).spread(error_var)[None])


def _power(part: Part, samples: Complex64[Array, "antenna dmrs subcarrier"]) -> Array:
    """The part's share of each group's mean."""
    return part.total(squared_magnitude(samples).mean(axis=0).sum(axis=0)) / num_samples(part.slot)

"""Noise and interference, from what an estimate leaves unexplained on the DM-RS."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.batching import common_batch_shape, map_batch_axes
from jaxphy._core.phasors import TINY, squared_magnitude
from jaxphy._core.struct import Struct
from jaxphy.nr.estimation.interpolation import check_estimate, on_symbols
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.grid.pilots import dmrs_grid
from jaxphy.nr.grid.received import cut_allocation
from jaxphy.nr.grid.resources import subcarriers_without_data
from jaxphy.nr.measurement.covariance import Shrinkage, check_shrinkage, shrink

_MOST_TAKEN_UP = 0.95  # A smaller rest would say little of the noise.
Samples = Complex64[Array, "prb antenna symbol subcarrier"]


class Noise(Struct):
    """The result of `measure_noise`.

    Attributes:
        noise_var: Of noise and interference on one element, over all PRBs and antennas.
        covariance: Between the antennas, in each PRB.
    """

    noise_var: Float32[Array, "..."]
    covariance: Complex64[Array, "... prb antenna antenna"]


def measure_noise(
    rx_grid: ArrayLike,
    h: ArrayLike,
    group: UeGroup,
    *,
    shrinkage: Shrinkage = "iterated",
    grid_start_prb: ArrayLike = 0,
) -> Noise:
    """Measure what remains of the DM-RS symbols without the pilots that `h` predicts.

    It reads the subcarriers of the CDM groups without data. An estimate from the same slot has
    absorbed some of the noise, so the result is low; `channel_state` corrects that.

    Args:
        rx_grid, group, grid_start_prb: As in `estimate_channel`.
        h: `[..., antenna, layer, position or 14, subcarrier]`.
        shrinkage: How far to pull each covariance towards white, as it has few samples: "rblw"
            (Rao–Blackwell Ledoit–Wolf), "oas" (oracle-approximating) or None. "iterated" repeats
            "rblw" towards its own result, so that a strong interferer does not raise the floor.
    """
    check_shrinkage(shrinkage)
    allocation = cut_allocation(rx_grid, group, grid_start_prb=grid_start_prb)
    estimate = check_estimate(h, group, num_antennas=allocation.shape[-3])
    return measure_allocation(allocation, estimate, group, shrinkage)


@functools.partial(jax.jit, static_argnames="shrinkage")
def measure_allocation(allocation: Array, h: Array, group: UeGroup, shrinkage: Shrinkage) -> Noise:
    return map_batch_axes(
        functools.partial(_measure, shrinkage),
        rx_grid=(allocation, allocation.shape[:-3]),
        h=(h, h.shape[:-4]),
        group=(group, group.batch_shape),
    )


def _measure(shrinkage: Shrinkage, allocation: Array, h: Array, group: UeGroup) -> Noise:
    residual = pilot_samples(allocation, group) - expected_pilots(h, group)
    samples = residual.reshape(group.num_prb, len(allocation), -1)
    covariance = jnp.mean(samples[:, :, None] * samples[:, None].conj(), axis=-1)
    if shrinkage and len(allocation) > 1:
        covariance = shrink(covariance, samples.shape[-1], shrinkage)
    return Noise(squared_magnitude(samples).mean(), covariance)


def wideband_covariance(allocation: Array, h: Array, group: UeGroup) -> tuple[Array, Array, int]:
    """The residual's over all PRBs, at unit power; that power; and the number of samples."""
    residual = pilot_samples(allocation, group) - expected_pilots(h, group)
    samples = lax.stop_gradient(residual.swapaxes(0, 1).reshape(len(allocation), -1))
    covariance = jnp.mean(samples[:, None] * samples[None].conj(), axis=-1)
    power = jnp.maximum(squared_magnitude(samples).mean(), TINY)
    return covariance * (1 / power).astype(jnp.complex64), power, samples.shape[-1]


def pilot_samples(allocation: Array, group: UeGroup) -> Samples:
    """The elements of the DM-RS symbols that carry no data."""
    return _by_prb(on_symbols(allocation, group.dmrs.symbols, group), group)


def expected_pilots(h: Array, group: UeGroup) -> Samples:
    """What those elements would hold on the channel `h`, without noise."""
    h, pilots = (on_symbols(x, group.dmrs.symbols, group) for x in (h, dmrs_grid(group)))
    return _by_prb(jnp.sum(h * pilots[None], axis=1), group)


def _by_prb(symbols: Array, group: UeGroup) -> Samples:
    by_prb = symbols.reshape(*symbols.shape[:2], group.num_prb, SUBCARRIERS_PER_PRB)
    if len(kept := subcarriers_without_data(group.dmrs)) < SUBCARRIERS_PER_PRB:
        by_prb = by_prb[..., kept]
    return by_prb.transpose(2, 0, 1, 3)


@jax.jit
def reconcile(
    found: Array, reported: Array, error_var: Array, group: UeGroup
) -> tuple[Array, Array]:
    """A Wiener filter's noise and error, made to agree with the power `found` in its residual.

    The filter's error over its noise is the share of the noise that it takes up, even if both are
    off. The residual also holds what it does not look at, such as the other CDM groups.
    """

    def one_slot(found: Array, reported: Array, error_var: Array) -> tuple[Array, Array]:
        every_symbol = jnp.broadcast_to(error_var.mean(axis=(0, 1, 3)), (SYMBOLS_PER_SLOT,))
        error = group.num_layers * every_symbol[np.array(group.dmrs.symbols)].mean()
        unit = lax.stop_gradient(1 / jnp.maximum(reported, TINY))
        noise = jnp.maximum(reported * unit, 1e-6)
        taken_up = jnp.minimum(error * unit / noise, _MOST_TAKEN_UP)
        share = jnp.minimum(jnp.minimum(found, reported) * unit / (noise * (1 - taken_up)), 1)
        return found + taken_up * share * reported, share * error_var

    return map_batch_axes(
        one_slot,
        rx_grid=(found, found.shape),
        noise_var=(reported, reported.shape),
        error_var=(error_var, error_var.shape[:-4]),
    )


def scale_noise(noise: Noise, variance: Array) -> Noise:
    """Keep the shape of the covariance, and give it a variance that is known better."""
    batch = common_batch_shape(noise_var=variance.shape, rx_grid=noise.noise_var.shape)
    return _scale(noise, jnp.broadcast_to(variance, batch))


@jax.jit
@jax.numpy_rank_promotion("allow")
@jax.numpy_dtype_promotion("standard")
def _scale(noise: Noise, wanted: Array) -> Noise:
    # A residual of nothing has no shape, and is taken to be white.
    found = noise.noise_var[..., None, None, None]
    white = np.eye(noise.covariance.shape[-1], dtype=np.complex64)
    shape, found = (
        jnp.where(found < TINY, white, noise.covariance),
        jnp.where(found < TINY, 1, found),
    )
    unit = lax.stop_gradient(1 / found)  # It keeps the quotient's derivative in range.
    return Noise(wanted, wanted[..., None, None, None] * (shape * unit / (found * unit)))

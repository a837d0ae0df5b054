"""Noise and interference, from what an estimate leaves unexplained on the DM-RS."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64, Float32

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape, map_batch_axes
from jaxphy._core.phasors import squared_magnitude
from jaxphy._core.struct import Struct
from jaxphy.nr.estimation.interpolation import check_estimate, on_symbols
from jaxphy.nr.grid.elements import subcarriers_without_data
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.grid.pilots import dmrs_grid
from jaxphy.nr.grid.received import cut_allocation
from pallas_kernels.equalizer.rules import TINY

Shrinkage = Literal["rblw", "oas"] | None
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
    shrinkage: Shrinkage = "rblw",
    grid_start_prb: ArrayLike = 0,
) -> Noise:
    """Measure what remains of the DM-RS symbols without the pilots that `h` predicts.

    It reads the subcarriers of the CDM groups without data. An estimate from the same slot has
    absorbed some of the noise, so the result is low; `channel_state` corrects that.

    Args:
        rx_grid, group, grid_start_prb: As in `estimate_channel`.
        h: `[..., antenna, layer, position or 14, subcarrier]`.
        shrinkage: How far to pull each covariance towards white, as it has few samples: "rblw"
            (Rao–Blackwell Ledoit–Wolf), "oas" (oracle-approximating) or None.
    """
    if shrinkage is not None:
        checks.choice("shrinkage", shrinkage, ("rblw", "oas"))
    allocation = cut_allocation(rx_grid, group, grid_start_prb=grid_start_prb)
    estimate = check_estimate(h, group, num_antennas=allocation.shape[-3])
    return _measure_batch(allocation, estimate, group, shrinkage)


@functools.partial(jax.jit, static_argnames="shrinkage")
def _measure_batch(allocation: Array, h: Array, group: UeGroup, shrinkage: Shrinkage) -> Noise:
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
        covariance = _shrink(covariance, samples.shape[-1], shrinkage)
    return Noise(squared_magnitude(samples).mean(), covariance)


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


@jax.numpy_rank_promotion("allow")
@jax.numpy_dtype_promotion("standard")
def _shrink(covariance: Array, num_samples: int, shrinkage: Any) -> Array:
    size, n = covariance.shape[-1], num_samples
    mean_power = jnp.trace(covariance, axis1=1, axis2=2).real[:, None, None] / size
    departure = covariance - mean_power * np.eye(size, dtype=np.float32)

    # The weight is a ratio of fourth powers, which need a unit to stay in float32's range.
    unit = lax.stop_gradient(1 / jnp.maximum(mean_power, TINY))
    spread = squared_magnitude(departure * unit).sum(axis=(1, 2), keepdims=True)
    trace_squared = (size * mean_power * unit) ** 2
    trace_of_square = spread + trace_squared / size
    share, count = ((n - 2) / n, n + 2) if shrinkage == "rblw" else (1 - 2 / size, n + 1 - 2 / size)
    wanted = share * trace_of_square + trace_squared
    return covariance - departure * (wanted / jnp.maximum(jnp.maximum(count * spread, wanted), 1))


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

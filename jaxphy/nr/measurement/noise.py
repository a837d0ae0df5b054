"""Noise and interference, from what an estimate leaves unexplained on the DM-RS."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.batching import map_batch_axes
from jaxphy._core.phasors import TINY
from jaxphy._core.struct import Struct
from jaxphy.nr.estimation.interpolation import check_estimate
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from jaxphy.nr.grid.received import cut_allocation
from jaxphy.nr.grid.resources import count_ones
from jaxphy.nr.measurement.covariance import Shrinkage, check_shrinkage, shrink
from jaxphy.nr.measurement.residual import mean_residual, measure_residual, unexplained
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import Part, by_prb, count, map_parts, stage
from jaxphy.nr.tracking.channel import Channel, Errors
from jaxphy.nr.tracking.lines import held_channel
from pallas_kernels.shared.resource_map import has

_MOST_TAKEN_UP = 0.95  # A smaller rest would say little of the noise.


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
    return _measure_batch(allocation, estimate, group, shrinkage)


@functools.partial(jax.jit, static_argnames="shrinkage")
def _measure_batch(allocation: Array, h: Array, group: UeGroup, shrinkage: Shrinkage) -> Noise:
    def measure(allocation: Array, h: Array, group: UeGroup) -> Noise:
        slot = Slot.of_allocation(group)
        channel, at_rest = held_channel(slot, h), jnp.zeros(slot.rows.ports.shape, jnp.float32)
        found = mean_residual(slot, measure_residual("xla", slot, allocation, channel, at_rest))
        covariance = measure_covariance(
            slot, allocation, channel, found, found, shrinkage=shrinkage
        )
        return Noise(found[0], jnp.moveaxis(covariance, -1, 0))

    return map_batch_axes(
        measure,
        rx_grid=(allocation, allocation.shape[:-3]),
        h=(h, h.shape[:-4]),
        group=(group, group.batch_shape),
    )


@stage
def measure_covariance(
    slot: Slot,
    rx_grid: Array,
    channel: Channel,
    found: Float32[Array, " group"],
    noise_var: Float32[Array, " group"],
    *,
    shrinkage: Shrinkage,
) -> Complex64[Array, "antenna antenna prb"]:
    """With the shape of the residual, whose power is `found`, but the variance `noise_var`."""

    def of_part(part: Part) -> Array:
        samples = by_prb(unexplained(part, rx_grid, channel)[0])
        covariance = jnp.sum(samples[:, None] * samples[None].conj(), axis=(2, 4)).transpose(
            2, 0, 1
        )
        num_samples, power, wanted = (
            part.of_prbs(x)[:, None, None].astype(jnp.float32)
            for x in (jnp.maximum(slot.dmrs_per_prb, 1), found, noise_var)
        )
        covariance *= 1 / num_samples
        if shrinkage and len(samples) > 1:
            covariance = shrink(covariance, num_samples, shrinkage)
        # A residual of nothing has no shape, and is taken to be white.
        shape = jnp.where(power < TINY, np.eye(len(samples), dtype=np.complex64), covariance)
        power = jnp.where(power < TINY, 1, power)
        unit = lax.stop_gradient(1 / power)  # It keeps the quotient's derivative in range.
        return (wanted * (shape * unit / (power * unit))).transpose(1, 2, 0)

    return map_parts(slot, of_part)


@jax.numpy_rank_promotion("allow")
def reconcile(
    slot: Slot, found: Float32[Array, " group"], reported: Float32[Array, " group"], errors: Errors
) -> tuple[Float32[Array, " group"], Errors]:
    """A Wiener filter's noise and error, made to agree with the power `found` in its residual.

    The filter's error over its noise is the share of the noise that it takes up, even if both are
    off. The residual also holds what it does not look at, such as the other CDM groups.
    """
    symbols = slot.resources.dmrs_symbols
    counted = (has(symbols[:, None, None], count(SYMBOLS_PER_SLOT)) == 1) & slot.layers.in_use[
        ..., None
    ]
    error = jnp.where(counted, errors.mean_spread * errors.passed_on, 0).sum(axis=(1, 2))
    error /= count_ones(symbols).astype(jnp.float32)
    unit = lax.stop_gradient(1 / jnp.maximum(reported, TINY))
    noise = jnp.maximum(reported * unit, 1e-6)
    taken_up = jnp.minimum(error * unit / noise, _MOST_TAKEN_UP)
    share = jnp.minimum(jnp.minimum(found, reported) * unit / (noise * (1 - taken_up)), 1)
    passed_on = share[:, None, None] * errors.passed_on
    return found + taken_up * share * reported, errors._replace(passed_on=passed_on)

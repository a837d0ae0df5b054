"""An interferer that dominates a whole allocation, and an estimate with it nulled."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core.phasors import TINY, squared_magnitude
from jaxphy.nr.measurement.covariance import mean_power, shrink
from jaxphy.nr.measurement.matrices import whitening_of
from jaxphy.nr.measurement.residual import (
    Residual,
    mean_residual,
    num_samples,
    unexplained,
)
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import Part, by_prb, fold_parts, map_entries, stage, sum_parts
from jaxphy.nr.tracking.channel import Channel, cut_estimate
from pallas_kernels.shared.residual_sums import SET_SIZE

_FAINTEST_INTERFERER = 0.03  # against the UEs
_LEAST_TAKEN_UP = 0.004  # of white interference on its pilots, by any estimate


class Whitening(NamedTuple):
    """No antenna gains by it, so a whitened grid can keep a narrow type."""

    forth: Complex64[Array, "group antenna antenna"]
    back: Complex64[Array, "group antenna antenna"]
    loss: Float32[Array, " group"]  # the power of noise and interference before, over that after


def is_jammed(
    slot: Slot, residual: Residual, channel: Channel, rsrp: Array
) -> Bool[Array, " group"]:
    layers, power = slot.layers, mean_residual(slot, residual)
    error, heard = (
        jnp.where(layers.in_use, x, 0).sum(axis=1)
        for x in (channel.errors.mean_spread[..., 0], rsrp / layers.num_in_ue.astype(jnp.float32))
    )
    # An unlisted port is an interferer too, but it leaves the estimate alone.
    disturbed = error > _LEAST_TAKEN_UP * power * slot.rows.num_layers.astype(jnp.float32)
    # What an estimator cannot follow is coloured too, but it is faint.
    return _is_coloured(slot, residual) & disturbed & (power > _FAINTEST_INTERFERER * heard)


@stage
def find_whitening(slot: Slot, rx_grid: Array, channel: Channel, jammed: Array) -> Whitening:
    """Arbitrary for a group that is not jammed."""
    rx_grid, channel = lax.stop_gradient((rx_grid, channel))

    def add_up(part: Part) -> Array:
        residual, _ = unexplained(part, rx_grid, channel)
        return part.total(jnp.sum(residual[:, None] * residual[None].conj(), axis=2))

    def factor(covariance: Array, count: Array) -> Whitening:
        identity = np.eye(len(covariance), dtype=np.complex64)
        whitening = whitening_of(shrink(covariance[None], count, "iterated"))[0]
        back = lax.linalg.triangular_solve(whitening, identity, left_side=True, lower=True)
        loss = squared_magnitude(whitening).sum(axis=1).max()
        return Whitening(whitening * lax.rsqrt(loss), back * jnp.sqrt(loss), loss)

    sums = sum_parts(slot, add_up, jammed)
    at_unit_power = sums * (1 / jnp.maximum(mean_power(sums), TINY))
    identity = np.eye(sums.shape[1], dtype=np.complex64)
    covariance = jnp.where(jammed[:, None, None], at_unit_power, identity)
    return map_entries(slot, factor, jammed, covariance, num_samples(slot))


@stage
def mix_grid(slot: Slot, rx_grid: Array, matrices: Array, where: Array) -> Array:
    def mix(part: Part, mixed: Array) -> Array:
        return part.write(mixed, mix_antennas(part.of_prbs(matrices), part.read(rx_grid)))

    return fold_parts(slot, mix, rx_grid, where)


@stage
def mix_estimate(slot: Slot, h: Array, matrices: Array, where: Array) -> Array:
    def mix(part: Part, mixed: Array) -> Array:
        return part.paste(mixed, mix_antennas(part.of_prbs(matrices), cut_estimate(part, mixed)))

    return fold_parts(slot, mix, h, where)


def mix_antennas(matrices: Complex64[Array, "prb antenna antenna"], values: Array) -> Array:
    mixed = jnp.einsum("pab,b...pk->a...pk", matrices, by_prb(values), precision="highest")
    return mixed.reshape(values.shape)


@jax.numpy_dtype_promotion("standard")
def _is_coloured(slot: Slot, residual: Residual) -> Bool[Array, " group"]:
    """Whether the covariance is far from white, for all that its samples are few."""
    size = residual.power.shape[1]
    unit = 1 / jnp.maximum(residual.power.mean(axis=1, keepdims=True), TINY)
    own = jnp.sum((residual.power * unit) ** 2, axis=1)
    measured = squared_magnitude(residual.products * unit[..., None]).sum(axis=(1, 2))
    num_measured = size // SET_SIZE * math.comb(SET_SIZE, 2) + math.comb(size % SET_SIZE, 2)
    others = measured * (size * (size - 1) / max(num_measured, 1))
    return (own + others) / size > 1.3 + 4 * size / num_samples(slot)

"""What a detector is given of a slot."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import TINY, squared_magnitude
from jaxphy.nr.detection.linear import whiten
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.measurement.covariance import mean_power
from jaxphy.nr.measurement.matrices import whitening_of
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import Part, map_parts, stage, sum_parts, widen
from jaxphy.nr.tracking.channel import Channel, Errors


class Rejection(NamedTuple):
    """For IRC."""

    whitening: Complex64[Array, "antenna antenna prb"]
    noise: Float32[Array, "14 subcarrier"]  # after that, with the estimate's errors


class Scene(NamedTuple):
    rx_grid: Array
    channel: Channel
    noise_var: Float32[Array, " group"]
    rejection: Rejection | None

    def noise(self, part: Part) -> Float32[Array, "14 subcarrier"]:
        """Each layer's data has unit energy, so its error adds its own variance."""
        if self.rejection:
            return part.cut(self.rejection.noise)
        return part.spread(self.noise_var) + self.channel.errors.on(part).sum(axis=0)


@stage
def reject_interference(
    slot: Slot,
    covariance: Complex64[Array, "antenna antenna prb"],
    errors: Errors,
    noise_var: Float32[Array, " group"],
) -> Rejection:
    """The part of an estimate's error that an interferer caused joins the covariance.

    That part lies in the interferer's direction. Counted as white, it would fill the null.
    """

    def own(part: Part) -> Array:
        return jnp.moveaxis(part.cut(covariance), -1, 0)

    def whiteness(part: Part) -> Array:
        """The harmonic mean of the eigenvalues, over their plain mean."""
        unit = lax.stop_gradient(1 / jnp.maximum(mean_power(own(part)), TINY))
        gain = squared_magnitude(whitening_of(own(part) * unit)).sum(axis=(1, 2))
        return part.total(widen(len(covariance) / gain))

    white = sum_parts(slot, whiteness) / (SUBCARRIERS_PER_PRB * jnp.maximum(slot.rows.num_prb, 1))
    unit, silent = lax.stop_gradient(1 / jnp.maximum(noise_var, TINY)), noise_var < TINY
    error = jnp.where(slot.layers.in_use, errors.mean.mean(axis=2), 0).sum(axis=1)
    ratio = error * unit / jnp.where(silent, 1, noise_var * unit)
    growth, white = jnp.where(silent, 1, 1 + (1 - white) * ratio), jnp.where(silent, 1, white)

    def whiten_part(part: Part) -> Rejection:
        grown = own(part) * part.of_prbs(growth)[:, None, None]
        noise, whitening = whiten(grown, errors.on(part).sum(axis=0) * part.spread(white))
        return Rejection(jnp.moveaxis(whitening, 0, -1), noise)

    return map_parts(slot, whiten_part)

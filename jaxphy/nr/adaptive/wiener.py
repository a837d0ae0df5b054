"""The Wiener filter for given statistics.

One layer alone is solved exactly by a small real matrix. Conjugate gradients, with that matrix as
preconditioner, then separate the layers that share a CDM group.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32

from jaxphy._core.branches import repeat
from jaxphy._core.dispatch import Implementation
from jaxphy._core.numerics import own_numerics
from jaxphy._core.struct import Struct, static
from jaxphy.nr.adaptive.first_guess import LEAST_NOISE
from jaxphy.nr.adaptive.inverse import invert
from jaxphy.nr.adaptive.model import Model, Taps, Transfer
from jaxphy.nr.adaptive.overlap import overlaps_with_slopes
from jaxphy.nr.adaptive.products import times_real

# Added to the diagonal, relatively. Without it float32 fails from about 40 dB of SNR.
_LOADING = 1e-5
_MOST_STEPS = 9

_Search = tuple[Taps, Array, Taps, Array]


class Filter(Struct):
    """Of a layer alone."""

    implementation: Implementation = static()
    amplitudes: Float32[Array, "ue mode tap"]
    overlaps: Float32[Array, "ue 1 tap tap"]
    slopes: Float32[Array, "ue 1 tap tap"]  # of those, by the first tap's delay
    covariance: Float32[Array, "ue mode tap tap"]  # of the whitened gains, over the noise
    freedom: Float32[Array, "ue mode tap"]  # the share of each gain that the pilots decide

    @staticmethod
    def of(model: Model) -> "Filter":
        observation, statistics = model
        implementation, amplitudes = observation.implementation, statistics.amplitudes
        identity = np.eye(amplitudes.shape[-1], dtype=np.float32)
        overlaps, slopes = (
            x[:, None] for x in overlaps_with_slopes(observation, statistics.tap_delays)
        )
        loaded = overlaps * (1 + _LOADING * identity)
        information = amplitudes[..., None] * amplitudes[:, :, None] * loaded + identity
        covariance = invert(information, implementation)
        # The loading is no evidence. Counted as such, it makes the noise read high from 40 dB.
        loading = _LOADING * observation.num_pilots * amplitudes**2
        freedom = jnp.maximum(1 - jnp.diagonal(covariance, 0, -2, -1) * (1 + loading), 0)
        return Filter(implementation, amplitudes, overlaps, slopes, covariance, freedom)

    @property
    def shrinkage(self) -> Float32[Array, "ue mode tap tap"]:
        """From the true whitened gains to the mean of their estimates."""
        return jnp.eye(self.covariance.shape[-1], dtype=np.float32) - self.covariance

    @property
    def own_shrinkage(self) -> Float32[Array, "ue mode tap"]:
        """Its diagonal, kept positive."""
        return jnp.maximum(1 - jnp.diagonal(self.covariance, 0, -2, -1), 0) + 1e-6

    @property
    def kept(self) -> Float32[Array, "ue mode tap"]:
        """The share that the filter keeps of a value near each tap: about SNR / (1 + SNR)."""
        return jnp.minimum(jnp.sum(self.shrinkage**2, axis=-1) / self.own_shrinkage, 1 - 1e-4)

    @property
    def gain_covariance(self) -> Float32[Array, "ue mode tap tap"]:
        """Of the gains themselves, over the noise."""
        return self.amplitudes[..., None] * self.covariance * self.amplitudes[:, :, None]

    def times(self, taps: Taps, matrices: Float32[Array, "ue #mode tap tap"]) -> Taps:
        return times_real(taps, matrices, self.implementation)

    def rematch(self, whitened: Taps) -> Taps:
        """The whitened `Transfer.match` of the channel that these gains make."""
        scale = self.amplitudes[:, :, None, None, None]
        return scale * self.times(scale * whitened, self.overlaps)

    def apply(self, matched: Taps, guess: Taps | None = None) -> Taps:
        """The whitened gains. The inverse is good to about 1%, so it is used to correct a guess."""
        rough = self.times(matched, self.covariance) if guess is None else guess
        return rough + self.times(matched - rough - self.rematch(rough), self.covariance)


def separate(model: Model, lone: Filter, guess: Taps, num_steps: Array | int) -> tuple[Taps, Array]:
    """Filter all layers jointly, from a guess of the whitened gains. Also return the residual."""
    transfer, scale = Transfer.of(model), model.scale
    residual = model.observation.heard - transfer.predict(scale * guess)
    start = guess, residual, jnp.zeros_like(guess), jnp.zeros_like(_inner(guess, guess))
    operands = transfer, scale, lone, num_steps
    return repeat(num_steps, _MOST_STEPS, _step, start, *operands)[:2]


@own_numerics
def _step(
    index: Array, state: _Search, transfer: Transfer, scale: Array, lone: Filter, count: Array
) -> _Search:
    whitened, residual, direction, last_progress = state
    descent = scale * transfer.match(residual) - whitened
    corrected = lone.times(descent, lone.covariance)
    progress = _inner(descent, corrected)
    direction = corrected + ratio(progress, last_progress) * direction
    change = transfer.predict(scale * direction)
    curvature = _inner(direction, direction) + transfer.observation.energy(change)[..., None]
    length = jnp.where(index < count, ratio(progress, curvature), 0)
    return whitened + length * direction, residual - length * change, direction, progress


def noise_of_antennas(
    model: Model, lone: Filter, residual: Array, freedom_left: Array | float = 1.0
) -> Float32[Array, " antenna"]:
    """The residual lacks the noise that the gains took up."""
    observation, statistics = model
    num_layers = observation.seats.taken.sum(1, dtype=jnp.float32)
    taken_up = jnp.sum(num_layers * freedom_left * lone.freedom.sum((1, 2))) * residual.shape[3]
    spare = jnp.maximum(observation.num_values - observation.num_live * taken_up, 0)
    energy = observation.num_live * observation.energy(residual).sum(axis=1)
    return jnp.maximum((energy + statistics.noise_var) / (spare + 1), LEAST_NOISE)


def ratio(numerator: Array, denominator: Array) -> Array:
    """Zero once there is nothing left to solve, with a finite gradient."""
    return numerator / jnp.where(denominator > 1e-12, denominator, jnp.inf)


def _inner(first: Array, second: Array) -> Float32[Array, "antenna block 1"]:
    """Each antenna and block is a system of its own."""
    products = first.real * second.real + first.imag * second.imag
    return products.sum((*range(first.ndim - 3), -1))[..., None]

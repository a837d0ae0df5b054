"""The joint Wiener filter of all layers, for given statistics.

One layer alone is solved exactly by a small real matrix. Conjugate gradients, with that matrix as
preconditioner, then separate the layers that share a CDM group.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float32

from jaxphy._core.dispatch import Implementation
from jaxphy.nr.adaptive.inverse import invert
from jaxphy.nr.adaptive.model import Model, Taps, no_gains, overlap

# Added to the diagonal, relatively. Without it float32 fails from about 40 dB of SNR.
_LOADING = 1e-5

_Search = tuple[Taps, Array, Taps, Array]


class Posterior(NamedTuple):
    gains: Taps
    whitened: Taps
    covariance: Float32[Array, "ue mode tap tap"]  # of those, over the noise, for a layer alone
    residual: Array  # what the gains leave of the received pilots
    freedom: Float32[Array, "ue mode tap"]  # the share of each gain that the pilots decide

    def gain_covariance(self, model: Model) -> Float32[Array, "ue mode tap tap"]:
        amplitudes = model.statistics.amplitudes * jnp.sqrt(model.statistics.noise_var)
        return amplitudes[..., None] * self.covariance * amplitudes[:, :, None]


def solve(
    model: Model, guess: Taps | None, num_steps: int, implementation: Implementation
) -> Posterior:
    """Find the gains, starting from a guess of them if there is one."""
    amplitudes = model.statistics.amplitudes
    identity = np.eye(amplitudes.shape[-1], dtype=np.float32)
    gram = overlap(model.observation, model.statistics.delay_differences)
    gram = (gram * (1 + _LOADING * identity))[:, None]
    information = amplitudes[..., None] * gram * amplitudes[:, :, None] + identity
    covariance = invert(information, implementation)

    def step(state: _Search, _: None) -> tuple[_Search, None]:
        whitened, residual, direction, last_progress = state
        descent = model.correlate(residual) - whitened
        corrected = apply_real(covariance, descent)
        progress = _inner(descent, corrected)
        direction = corrected + _ratio(progress, last_progress) * direction
        change = model.predict(direction)
        length = _ratio(progress, _inner(direction, direction) + _inner(change, change))
        whitened, residual = whitened + length * direction, residual - length * change
        return (whitened, residual, direction, progress), None

    whitened, residual = no_gains(model.observation, len(identity)), model.observation.received
    if guess is not None:
        whitened = guess * (1 / model.scale)
        residual -= model.predict(whitened)
    no_progress = jnp.zeros_like(_inner(residual, residual))
    start = (whitened, residual, jnp.zeros_like(whitened), no_progress)
    (whitened, residual, _, _), _ = lax.scan(step, start, length=num_steps)
    # The loading is no evidence. Counted as such, it makes the noise read high from 40 dB of SNR.
    not_from_pilots = covariance * (1 + _LOADING * (information - 1))
    freedom = jnp.maximum(1 - jnp.diagonal(not_from_pilots, axis1=-2, axis2=-1), 0)
    return Posterior(model.scale * whitened, whitened, covariance, residual, freedom)


def apply_real(matrices: Float32[Array, "ue mode tap tap"], taps: Taps) -> Taps:
    parts = jnp.einsum("umclabk,umjk->umclabj", jnp.stack([taps.real, taps.imag], 2), matrices)
    return lax.complex(parts[:, :, 0], parts[:, :, 1])


def _inner(first: Array, second: Array) -> Float32[Array, "antenna block 1"]:
    """Each antenna and block is a system of its own."""
    products = first.real * second.real + first.imag * second.imag
    return products.sum((*range(first.ndim - 3), -1))[..., None]


def _ratio(numerator: Array, denominator: Array) -> Array:
    """Zero once there is nothing left to solve, with a finite gradient."""
    return numerator / jnp.where(denominator > 1e-12, denominator, jnp.inf)

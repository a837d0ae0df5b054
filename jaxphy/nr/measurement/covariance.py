"""Covariances between antennas that rest on few samples, made fit for rejecting interference."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float32

from jaxphy._core import checks
from jaxphy._core.phasors import TINY, squared_magnitude
from jaxphy.nr.measurement.matrices import Matrices, product, whitening_of

Shrinkage = Literal["iterated", "rblw", "oas"] | None
_ITERATIONS = 4  # Each deepens the null on an interferer by about 11 dB.


def check_shrinkage(shrinkage: Any) -> None:
    if shrinkage is not None:
        checks.choice("shrinkage", shrinkage, ("iterated", "rblw", "oas"))


@jax.numpy_rank_promotion("allow")
@jax.numpy_dtype_promotion("standard")
def shrink(covariance: Matrices, num_samples: Any, shrinkage: Shrinkage) -> Matrices:
    """Mix in white noise, as far as the samples leave room for it."""
    identity = np.eye(covariance.shape[-1], dtype=np.complex64)
    power = mean_power(covariance)
    # The weights are ratios of fourth powers, which need a unit to stay in float32's range.
    unit = lax.stop_gradient(1 / jnp.maximum(power, TINY))
    sample = covariance * unit
    weight = _weight(sample, num_samples, shrinkage)
    target = weight * mean_power(sample) * identity + (1 - weight) * sample
    if shrinkage == "iterated":
        target = _deepen(sample, target, num_samples)
    return target * lax.stop_gradient(jnp.maximum(power, TINY))


def _deepen(sample: Matrices, first: Matrices, num_samples: Any) -> Matrices:
    """Shrink towards the last result, while the sample is still far from that."""

    def towards(_: Array, target: Matrices) -> Matrices:
        whitening = whitening_of(target)
        relative = product(product(whitening, sample), whitening.mT.conj())
        weight = _weight(relative, num_samples, "rblw")
        return weight * mean_power(relative) * target + (1 - weight) * sample

    deepened = lax.fori_loop(1, _ITERATIONS, towards, first)
    return deepened * (mean_power(sample) / jnp.maximum(mean_power(deepened), 1e-12))


def _weight(sample: Matrices, n: Any, shrinkage: Shrinkage) -> Float32[Array, "prb 1 1"]:
    """Of the white matrix, by Chen, Wiesel, Eldar and Hero."""
    size, power = sample.shape[-1], mean_power(sample)
    departure = sample - power * np.eye(size, dtype=np.float32)
    spread = squared_magnitude(departure).sum(axis=(1, 2), keepdims=True)
    trace_squared = (size * power) ** 2
    share, count = (1 - 2 / size, n + 1 - 2 / size) if shrinkage == "oas" else ((n - 2) / n, n + 2)
    wanted = share * (spread + trace_squared / size) + trace_squared
    return wanted / jnp.maximum(jnp.maximum(count * spread, wanted), 1e-12)


def mean_power(covariance: Matrices) -> Float32[Array, "prb 1 1"]:
    return jnp.trace(covariance, axis1=1, axis2=2).real[:, None, None] / covariance.shape[-1]

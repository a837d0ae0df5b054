"""Upper limits on the noise variance, which leave out an estimator's misfit.

The misfit is the part of the channel that an estimator cannot follow. It stays in the residual,
like noise, but changes little from one DM-RS position or subcarrier to the next. Each limit
includes one standard deviation, so that it seldom cuts into true noise.
"""

import math

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import direction, squared_magnitude
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.measurement.samples import Samples

_MAX_ORDER = 4  # Of the differences across frequency. Each costs a sample.


def limit_across_time(
    residual: Samples, unit_residual: Samples, expected: Samples, group: UeGroup
) -> Float32[Array, ""]:
    """From the residual's changes between positions, beside those that unit noise leaves."""
    step = group.dmrs.length
    turn = direction(
        jnp.sum(expected[:, :, step:] * expected[:, :, :-step].conj(), axis=1, keepdims=True)
    )
    power, unit_power = (
        squared_magnitude(x[:, :, step:] - turn * x[:, :, :-step])
        for x in (residual, unit_residual)
    )
    num_samples = jnp.maximum(unit_power.sum() / 2, 1)
    return power.sum() / (2 * num_samples) * (1 + lax.rsqrt(num_samples))


def limit_across_frequency(
    pilots: Complex64[Array, "antenna layer position pilot"], group: UeGroup
) -> Float32[Array, ""]:
    """From high differences of the least-squares pilots, which no estimator enters."""
    # Every second pilot has the same sign of the frequency code.
    changes = pilots.reshape(*pilots.shape[:-1], -1, 2)
    products = changes[..., 1:, :] * changes[..., :-1, :].conj()
    mean_delay = direction(products.sum(axis=(0, 2, 3, 4), keepdims=True))
    order = min(changes.shape[-2] - 1, _MAX_ORDER)
    for _ in range(order):
        changes = changes[..., 1:, :] - mean_delay * changes[..., :-1, :]
    gain = math.comb(2 * order, order) / group.dmrs.length
    num_samples = changes.size / order  # Neighbouring differences overlap.
    return squared_magnitude(changes).mean() / gain * (1 + num_samples**-0.5)

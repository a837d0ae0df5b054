"""Linear equalisation of each resource element in XLA, which defines it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import squared_magnitude
from jaxphy.nr.measurement.matrices import whitening_of
from pallas_kernels.shared import regularization as rules

_LEAST_PIVOT = 2.0**-50  # For a silent layer without noise. Derivatives divide by its square.


@jax.numpy_rank_promotion("allow")
@jax.numpy_dtype_promotion("standard")
def equalize_with_xla(
    zero_forcing: bool,
    received: Complex64[Array, "antenna symbol subcarrier"],
    h: Complex64[Array, "antenna layer symbol subcarrier"],
    noise: Float32[Array, "symbol subcarrier"],
    whitening: Complex64[Array, "prb antenna antenna"] | None,
) -> tuple[Array, Array]:
    """Return the symbols and their variances, `[layer, symbol, subcarrier]`."""
    rows = jnp.concatenate([h, received[:, None]], axis=1)
    if whitening is not None:
        by_prb = rows.reshape(*rows.shape[:-1], len(whitening), -1)
        rows = jnp.einsum("pab,bltpk->altpk", whitening, by_prb, precision="highest")
        rows = rows.reshape(*by_prb.shape[:-2], -1)
    system = jnp.sum(rows[:, :-1, None].conj() * rows[:, None], axis=0)

    # No result depends on the unit, but derivatives would leave float32's range without it.
    power = _diagonal(system)
    level = lax.stop_gradient(power.max(axis=0) + noise)
    unit = jnp.where(level < rules.TINY, 0, 1 / level)
    system, power, noise = system * unit, power * unit, noise * unit
    loading = jnp.maximum(rules.loading(power, noise, zero_forcing), _LEAST_PIVOT)
    system = lax.fori_loop(0, len(system), lambda k, x: _eliminate(x, k, loading[k]), system)
    factor, variance = rules.unbias(_diagonal(system), loading, noise)
    return system[:, -1] * factor, variance


def _diagonal(system: Array) -> Array:
    return jnp.stack([system[layer, layer].real for layer in range(len(system))])


def _eliminate(system: Complex64[Array, "layer layer+1 _ _"], k: Array, loading: Array) -> Array:
    """One step of Gauss–Jordan: clear column k, which then holds that of the inverse."""
    is_column = (jnp.arange(system.shape[1]) == k)[:, None, None]
    row = jnp.where(is_column, 1, system[k]) * (1 / (jnp.maximum(system[k, k].real, 0) + loading))
    rest = jnp.where(is_column, 0, system) - system[:, k, None] * row
    return jnp.where(is_column[:-1, None], row, rest)


@jax.numpy_rank_promotion("allow")
@jax.numpy_dtype_promotion("standard")
def whiten(
    covariance: Complex64[Array, "prb antenna antenna"],
    error_var: Float32[Array, "symbol subcarrier"],
) -> tuple[Float32[Array, "symbol subcarrier"], Complex64[Array, "prb antenna antenna"]]:
    """Return the variance of the noise and errors after whitening, and the matrices that whiten.

    A PRB's mean error joins its covariance. Each element's departure from that mean is then
    taken to be white, so that there is one factorisation for a PRB and not 168.
    """
    num_prb, num_antennas, _ = covariance.shape
    identity = np.eye(num_antennas, dtype=np.complex64)
    errors = error_var.reshape(len(error_var), num_prb, -1)
    mean_error = errors.mean(axis=(0, 2))
    total = covariance + mean_error[:, None, None] * identity
    level = lax.stop_gradient(jnp.trace(total, axis1=1, axis2=2).real / num_antennas)

    unit = 1 / jnp.maximum(level, rules.TINY)[:, None, None]
    whitening = whitening_of(total * unit)
    gain = squared_magnitude(whitening).sum(axis=(1, 2)) / num_antennas
    noise = level[:, None] + (errors - mean_error[:, None]) * gain[:, None]
    return jnp.maximum(noise, 0).reshape(error_var.shape), whitening

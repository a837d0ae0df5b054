"""The adaptive estimate, mixed with the default one where few pilots teach it little."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import squared_magnitude
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB

_FAR_WORSE = 2.5  # as a ratio of errors


class Smoothed(NamedTuple):
    """The default estimate."""

    h: Complex64[Array, "antenna layer 14 subcarrier"]
    passed_on: Float32[Array, "1 layer 14 subcarrier"]  # of the error at the positions
    missed: Float32[Array, "1 layer 14 1"]  # the motion that they cannot show

    @property
    def error_var(self) -> Array:
        return self.passed_on + self.missed


def blend(
    h: Complex64[Array, "antenna layer 14 subcarrier"],
    passed_on: Float32[Array, "1 layer 14 subcarrier"],
    missed: Float32[Array, "1 layer 14 1"],
    offset_risk: Float32[Array, "1 layer 1 1"],
    default: Smoothed,
) -> tuple[Array, Array]:
    """Return the estimate and its error. The slot must be of about unit power."""
    error_var = passed_on + missed
    error, power = _mean(error_var), _mean(squared_magnitude(h))
    ratio = _mean(passed_on) / _mean(default.passed_on)
    # Further from ours than our error, the default has missed something, whatever it claims.
    credible = jnp.minimum(error / _mean(squared_magnitude(h - default.h)), 1)
    # Two estimates of like error err in different ways, and their mean less.
    alike, better = (credible * _above_one(x) for x in (ratio, ratio / _FAR_WORSE))
    faint = error / (error + power)
    # We settle on one frequency offset, where the default weighs two.
    safer = offset_risk * power / (offset_risk * power + _mean(default.error_var))
    share = jnp.maximum((alike + better) / 2, jnp.maximum(faint, safer))
    error_var += jnp.maximum(better, safer) * (default.error_var - error_var)
    return h + share * (default.h - h), error_var


def _mean(values: Array) -> Float32[Array, "1 layer 1 1"]:
    # A wide band is sampled, at every place in a PRB: errors are least at the pilots.
    step = SUBCARRIERS_PER_PRB + 1 if values.shape[-1] > SUBCARRIERS_PER_PRB**2 else 1
    return values[..., ::step].mean(axis=(0, 2, 3), keepdims=True) + 1e-12


def _above_one(ratio: Array) -> Array:
    """A soft step."""
    return (1 + jnp.tanh(4 * jnp.log(ratio))) / 2

"""The adaptive estimate, mixed with the default one where few pilots teach it little."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Complex64, Float32, Int32

from jaxphy._core.dispatch import Implementation
from jaxphy._core.phasors import squared_magnitude
from jaxphy.nr.adaptive.factored import Factored, add_up
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.slot.parts import count

_FAR_WORSE = 2.5  # as a ratio of errors
_NUM_SAMPLES = 48  # subcarriers

OfLayers = Float32[Array, "layer 1 1"]


class Blended(NamedTuple):
    h: Complex64[Array, "antenna layer 14 subcarrier"]
    error_var: Float32[Array, "layer 14 subcarrier"]
    passed_on: OfLayers  # our own mean error from the noise
    guessed: OfLayers  # and that from motion, or the default's surplus if that is more


def blend(
    implementation: Implementation,
    ours: Factored,
    default: Factored,
    risk: OfLayers,
    suits: Float32[Array, "antenna layer"],
    num_prb: Int32[Array, ""],
    unit: Float32[Array, ""],
) -> Blended:
    """Both must be of about unit power. The result is scaled by `unit`.

    `risk` is an error that ours may have beyond what it claims, as a share of the power.
    `suits` says how far the default's filter suits each antenna.
    """
    # The band is sampled at every place in a PRB: errors are least at the pilots.
    sample = count(_NUM_SAMPLES)
    prb = (2 * sample + 1) * num_prb // (2 * _NUM_SAMPLES)
    places = SUBCARRIERS_PER_PRB * prb + 5 * sample % SUBCARRIERS_PER_PRB
    some, others = ours.at(places), default.at(places)

    def mean(values: Array) -> OfLayers:
        return values.reshape(-1, *values.shape[-3:]).mean((0, 2, 3))[:, None, None] + 1e-12

    passed_on, passed_by_default = mean(some.passed_on), mean(others.passed_on)
    missed, missed_by_default = (x.missed.mean(1, keepdims=True) for x in (ours, default))
    error, default_error = passed_on + missed, passed_by_default + missed_by_default
    power, ratio = mean(squared_magnitude(some.h)), passed_on / passed_by_default
    # Further from ours than our error, the default has missed something, whatever it claims.
    credible = jnp.minimum(error / mean(squared_magnitude(some.h - others.h)), 1)
    # Two estimates of like error err in different ways, and their mean less.
    alike, better = (credible * _above_one(x) for x in (ratio, ratio / _FAR_WORSE))
    faint = error / (error + power)
    # We settle on one frequency offset where the default weighs two, and our taps may miss paths.
    safer = risk * power / (risk * power + default_error)
    share = jnp.maximum((alike + better) / 2, jnp.maximum(faint, safer))
    # XLA would compile the steps above again for each use.
    share, error_share = lax.optimization_barrier((share, jnp.maximum(better, safer)))
    share *= suits[..., None, None]

    h = add_up(
        implementation,
        [
            x._replace(weights=x.weights * (unit * part))
            for x, part in ((ours, 1 - share), (default, share))
        ],
    )
    error_var = sum(
        (x.passed_on + x.missed) * (unit**2 * part)
        for x, part in ((ours, 1 - error_share), (default, error_share))
    )
    guessed = jnp.maximum(missed, missed + error_share * (default_error - error))
    return Blended(h, jnp.asarray(error_var), passed_on, guessed)


def _above_one(ratio: Array) -> Array:
    """A soft step."""
    return (1 + jnp.tanh(4 * jnp.log(ratio))) / 2

"""The inner product of two taps over a window's pilots. It is real, as they are symmetric."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float32

from jaxphy._core.numerics import own_numerics
from jaxphy.nr.adaptive.observation import Observation

# Of sinc(x) in x², highest first. A GPU's sine takes several times as long, to run and to compile.
_SERIES = [(-(math.pi**2)) ** n / math.factorial(2 * n + 1) for n in reversed(range(6))]

Square = Float32[Array, "ue tap tap"]


@jax.jit  # Like calls share a trace.
@own_numerics
def overlaps_with_slopes(
    observation: Observation, delays: Float32[Array, "ue tap"]
) -> tuple[Square, Square]:
    """The slope is by the first tap's delay."""
    comb, num_pairs, trim = observation.comb, observation.num_pilots / 2, observation.trim

    def overlap(difference: Array) -> Array:
        periods = comb.pair_spacing * difference
        whole = jnp.round(periods)
        of_pairs = num_pairs * _sinc(num_pairs * (periods - whole)) / _short_sinc(periods - whole)
        total = 2 * _cosine(comb.pilot_gap / 2 * difference) * _sign(whole * (num_pairs - 1))
        if trim is None:
            return total * of_pairs
        span = comb.pair_spacing * (num_pairs - 1) + comb.pilot_gap
        return total * of_pairs - 2 * trim * _cosine(span / 2 * difference)

    differences = delays[:, :, None] - delays[:, None]
    return jax.jvp(overlap, (differences,), (jnp.ones_like(differences),))


def _short_sinc(x: Array) -> Array:
    """Within ±1/2."""
    squared = x * x
    total = _SERIES[0] * squared + _SERIES[1]
    for coefficient in _SERIES[2:]:
        total = total * squared + coefficient
    return total


def _sinc(x: Array) -> Array:
    whole = jnp.round(x)
    shrunk = jnp.where(whole == 0, 1, (x - whole) / jnp.where(whole == 0, 1, x))
    return _sign(whole) * shrunk * _short_sinc(x - whole)


def _cosine(turns: Array) -> Array:
    rest = turns - jnp.round(turns)
    return 1 - 2 * (math.pi * rest * _short_sinc(rest)) ** 2


def _sign(whole: Array) -> Array:
    """(−1) to that power."""
    return 1 - 2 * whole + 4 * jnp.floor(whole / 2)

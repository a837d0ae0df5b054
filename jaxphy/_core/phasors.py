"""Complex numbers by their phase and their power."""

import math

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Complex64, Float32


def phasor(turns: Float32[Array, "..."]) -> Complex64[Array, "..."]:
    """exp(2πj·turns). Whole turns are dropped first, which is exact."""
    angle = 2 * math.pi * (turns - jnp.round(turns))
    return lax.complex(jnp.cos(angle), jnp.sin(angle))


def squared_magnitude(values: Complex64[Array, "..."]) -> Float32[Array, "..."]:
    """Unlike `abs(values) ** 2`, this takes no root and is smooth at zero."""
    return values.real**2 + values.imag**2

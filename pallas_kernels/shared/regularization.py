"""What surrounds the solve x = (G + diag(loading))⁻¹·Hᴴy, where G = HᴴH.

Each argument has a value for each layer. The limits are relative, so no scale is special.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

MAX_KERNEL_LAYERS = 8  # A lane holds the whole matrix in registers.
# Above G's rounding errors, so a channel of any rank can be solved. SINRs stop at ±60 dB.
RESOLUTION = 2.0**-20
TINY = float(np.finfo(np.float32).tiny)


def loading(power: Array, noise: Array, zero_forcing: bool) -> Array:
    """What to add to `power`, the diagonal of G. No pivot is smaller."""
    wanted = RESOLUTION * noise if zero_forcing else noise
    return jnp.maximum(jnp.maximum(wanted, RESOLUTION * power), TINY)


def unbias(
    inverse: Array,
    loading: Array,
    noise: Array,
    reciprocal: Callable[[Array], Array] = jnp.reciprocal,
) -> tuple[Array, Array]:
    """From the inverse's diagonal: the factor that gives x unit gain, and the variance then."""
    factor = reciprocal(jnp.maximum(1 - loading * inverse, RESOLUTION))
    return factor, jnp.maximum(noise, loading) * inverse * factor

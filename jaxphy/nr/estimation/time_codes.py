"""A double symbol's estimate, corrected for the turn from its first symbol to its second.

The cover code in time assumes that they are equal. A channel that turns by 2θ comes out shorter by
cos θ, and -j·sin θ of it lands on the port with the other code.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import phasor
from jaxphy.nr.auto.findings import Layers, time_partners
from jaxphy.nr.grid.group import UeGroup, layers_of_ues


@jax.numpy_rank_promotion("allow")
@jax.numpy_dtype_promotion("standard")
def separate_time_codes(
    h: Complex64[Array, "antenna layer position subcarrier"],
    rotation: Float32[Array, " ue"],
    group: UeGroup,
) -> Complex64[Array, "antenna layer position subcarrier"]:
    """Return the channel at the middle of each position. `rotation` is in turns per symbol."""
    if group.dmrs.length == 1:
        return h
    partners = time_partners(Layers.of(group))
    own = jnp.repeat(rotation / 2, np.array(layers_of_ues(group)))
    other = jnp.where(partners, own, 0).sum(axis=1)
    turn, determinant = phasor(other), jnp.maximum(phasor(own - other).real, 0.5)
    unmixing = jnp.diag(turn.real) + 1j * jnp.where(partners, turn.imag[:, None], 0)
    return jnp.einsum("lm,ampk->alpk", unmixing / determinant[:, None], h, precision="highest")

"""A double symbol's estimate, corrected for the turn from its first symbol to its second.

The cover code in time assumes that they are equal. A channel that turns by 2θ comes out shorter by
cos θ, and -j·sin θ of it lands on the port with the other code.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import phasor
from jaxphy.nr.auto.findings import time_partners
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import Part, map_parts, stage
from jaxphy.nr.tracking.channel import cut_estimate


@stage
def separate_time_codes(
    slot: Slot,
    h: Complex64[Array, "antenna layer position subcarrier"],
    rotation: Float32[Array, "group layer"],
) -> Complex64[Array, "antenna layer position subcarrier"]:
    """Return the channel at the middle of each position. `rotation` is in turns per symbol."""
    partners = jax.vmap(time_partners)(slot.layers)
    own = jnp.where(slot.rows.dmrs_length[:, None] == 2, rotation / 2, 0)
    other = jnp.where(partners, own[:, None], 0).sum(axis=2)
    turn = phasor(other) / jnp.maximum(phasor(own - other).real, 0.5)
    is_own = jnp.eye(own.shape[1], dtype=bool)
    unmixing = jnp.where(is_own, turn.real[..., None], 1j * partners * turn.imag[..., None])

    def unmix(part: Part) -> Array:
        return jnp.sum(part.spread(unmixing)[:, :, None] * cut_estimate(part, h)[:, None], axis=2)

    return map_parts(slot, unmix)

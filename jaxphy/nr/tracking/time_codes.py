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
    kept, taken = turn.real.astype(jnp.complex64), 1j * jnp.where(partners.any(2), turn.imag, 0)

    def unmix(part: Part) -> Array:
        own, partner = cut_estimate(part, h), part.spread(partners.argmax(axis=2).astype(jnp.int32))
        other = jnp.take_along_axis(own, partner[None, :, None], axis=1, mode="promise_in_bounds")
        return part.spread(kept)[None, :, None] * own + part.spread(taken)[None, :, None] * other

    return map_parts(slot, unmix)

"""From layers to antenna ports, by the codebook (TS 38.211 §6.3.1.5)."""

import jax.numpy as jnp
from jaxtyping import Array, Complex64

from jaxphy.nr.coding.packed import take
from jaxphy.nr.grid.codebook import count_antenna_ports, precoders
from jaxphy.nr.slot.blocks import first_of_ues
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import Part, count, map_parts, stage
from pallas_kernels.shared.schedule_table import Columns


@stage
def precoding_matrices(
    slot: Slot, rows: Columns, *, num_ports: int
) -> Complex64[Array, "group port layer"]:
    """The UEs' antenna ports follow one another. A group with too many sends nothing."""
    counts, layers = count_antenna_ports(jnp, rows), slot.layers
    group, ue = count(len(counts))[:, None, None], layers.ue[:, None]
    port = count(num_ports)[:, None] - take(first_of_ues(jnp, counts), group, ue)
    is_own = layers.in_use[:, None] & (port >= 0) & (port < take(counts, group, ue))
    is_own &= (counts.sum(axis=1) <= num_ports)[:, None, None]
    entries = take(precoders(jnp, rows), group, ue, port, layers.place_in_ue[:, None])
    return jnp.where(is_own, entries, 0)


@stage
def precode(
    slot: Slot,
    matrices: Complex64[Array, "group port layer"],
    sent: Complex64[Array, "layer 14 subcarrier"],
) -> Complex64[Array, "port 14 subcarrier"]:
    def mix(part: Part) -> Array:
        weights = part.spread(matrices)[:, :, None]
        # One UE's NaN must not reach another through a zero.
        return jnp.where(weights != 0, weights * part.cut(sent), 0).sum(axis=1)

    return map_parts(slot, mix)

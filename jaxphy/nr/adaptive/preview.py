"""What the default estimator shows of a slot, before the adaptive one infers its statistics."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float32

from jaxphy._core.dispatch import Implementation
from jaxphy.nr.adaptive.blend import Smoothed
from jaxphy.nr.adaptive.doppler import Offsets
from jaxphy.nr.auto.estimate import filter_slot
from jaxphy.nr.auto.filtering import errors_on_subcarriers, mean_errors
from jaxphy.nr.auto.findings import has_partner
from jaxphy.nr.estimation.interpolation import on_symbols
from jaxphy.nr.grid.dmrs import comb_of
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import whole
from jaxphy.nr.slot.pilots import dmrs_grid
from jaxphy.nr.tracking.follow import follow_smoothly

# An early port and a very late echo look the same. It is an echo if it is both weak and this early.
_EARLIEST_PORT = -0.035  # turns per subcarrier: half a prefix
_STRONGEST_ECHO = 0.25  # against the layer's own power
_FAINTEST_PORT = 0.3  # against the noise on a pilot. Taking less off would bias the noise.


class Preview(NamedTuple):
    symbols: Array  # the allocation's DM-RS symbols, without the ports that are not listed
    unlisted_power: Float32[Array, ""]
    offsets: Offsets
    smoothed: Smoothed


def preview(
    implementation: Implementation, allocation: Array, group: UeGroup, expected: Array
) -> Preview:
    partners = group.replace(ports=group.ports ^ 1)
    both = jax.tree.map(lambda *leaves: jnp.stack(leaves), group, partners)
    filtered = jax.vmap(
        lambda each: filter_slot(implementation, Slot.of_allocation(each), allocation)
    )(both)
    own, other = (jax.tree.map(lambda x, i=i: x[i], filtered) for i in (0, 1))

    dmrs, slot = group.dmrs, Slot.of_allocation(group)
    layers, found = jax.tree.map(lambda x: x[0], (slot.layers, other.findings))
    is_echo = (found.delay < _EARLIEST_PORT) & (found.power < _STRONGEST_ECHO * found.other_power)
    num_pilots = comb_of(dmrs).pilots_per_prb * group.num_prb * own.h[:, 0, :, 0].size
    # Among few pilots, noise alone often looks like a faint port.
    faintest = _FAINTEST_PORT * (1 + 100 / num_pilots)
    unlisted = ~has_partner(layers) & ~is_echo & (found.power > faintest * found.noise_var)
    received, h, pilots = (
        on_symbols(x, dmrs.symbols, group) for x in (allocation, other.h, dmrs_grid(partners))
    )
    variances = errors_on_subcarriers(slot, own.error_var), mean_errors(slot.rows, own.error_var)
    channel, reading, chance = follow_smoothly(
        implementation, slot, own.h, *variances, slot.to_layers(expected), turns=True
    )
    spread, _, passed_on, missed = channel.errors
    errors = spread * passed_on[..., None], missed[..., None]
    return Preview(
        symbols=received - jnp.sum(jnp.where(unlisted[:, None, None], h * pilots, 0), axis=1),
        unlisted_power=jnp.sum(found.power, where=unlisted),
        offsets=Offsets(expected, slot.of_ues(reading.rotation), slot.of_ues(chance)),
        smoothed=Smoothed(channel.on(whole(slot)), *errors),
    )

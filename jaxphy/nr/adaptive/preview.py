"""What the default estimator shows of a slot, before the adaptive one infers its statistics."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float32

from jaxphy._core.dispatch import Implementation
from jaxphy.nr.adaptive.doppler import Offsets
from jaxphy.nr.auto.estimate import filter_layers, summarise
from jaxphy.nr.auto.findings import Layers, has_partner
from jaxphy.nr.estimation.interpolation import on_symbols
from jaxphy.nr.estimation.rotation import measure_rotation
from jaxphy.nr.estimation.smoothing import Smoothed, smooth_time
from jaxphy.nr.grid.dmrs import comb_of
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.pilots import dmrs_grid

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
        lambda each: filter_layers(implementation, allocation, each, group.start_prb)
    )(both)
    own, other = (jax.tree.map(lambda x, i=i: x[i], filtered) for i in (0, 1))

    dmrs, layers, found = group.dmrs, Layers.of(group), other.findings
    is_echo = (found.delay < _EARLIEST_PORT) & (found.power < _STRONGEST_ECHO * found.other_power)
    num_pilots = comb_of(dmrs).pilots_per_prb * group.num_prb * own.h[:, 0, :, 0].size
    # Among few pilots, noise alone often looks like a faint port.
    faintest = _FAINTEST_PORT * (1 + 100 / num_pilots)
    unlisted = ~has_partner(layers) & ~is_echo & (found.power > faintest * found.noise_var)
    received, h, pilots = (
        on_symbols(x, dmrs.symbols, group) for x in (allocation, other.h, dmrs_grid(partners))
    )
    error_var = summarise(own, group, jnp.float32(1)).error_var
    rotation = measure_rotation(own.h, group, expected)
    smoothed = smooth_time(own.h, error_var, expected, rotation, group)
    return Preview(
        symbols=received - jnp.sum(jnp.where(unlisted[:, None, None], h * pilots, 0), axis=1),
        unlisted_power=jnp.sum(found.power, where=unlisted),
        offsets=Offsets(expected, rotation, smoothed.offset_chance),
        smoothed=smoothed,
    )

"""The usual baseline: least squares, with straight lines between the pilots."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64

from jaxphy._core.batching import map_batch_axes
from jaxphy.nr.grid.dmrs import comb_of
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.grid.pilots import comb_offsets


@jax.jit
def interpolate_pilots(
    pilots: Complex64[Array, "... antenna layer position pilot"], group: UeGroup
) -> Complex64[Array, "... antenna layer position subcarrier"]:
    """Spread the result of `estimate_least_squares` over all subcarriers."""
    return map_batch_axes(
        _interpolate, pilots=(pilots, pilots.shape[:-4]), group=(group, group.batch_shape)
    )


def _interpolate(pilots: Array, group: UeGroup) -> Array:
    comb = comb_of(group.dmrs)
    # The mean of a pair resolves the frequency code, and belongs to the pair's middle.
    boost = math.sqrt(group.dmrs.num_cdm_groups_without_data)
    pairs = (pilots[..., 0::2] + pilots[..., 1::2]) / (2 * boost)

    subcarrier = np.arange(SUBCARRIERS_PER_PRB * group.num_prb, dtype=np.int32)
    width = SUBCARRIERS_PER_PRB * (group.prg_size or group.num_prb)
    first = subcarrier // width * width // comb.pair_spacing
    last = np.minimum(first + width // comb.pair_spacing, pairs.shape[-1]) - 1

    def for_layer(own: Array, offset: Array) -> Array:
        place = ((subcarrier - offset).astype(jnp.float32) - comb.pilot_gap / 2) / comb.pair_spacing
        below = jnp.clip(jnp.floor(place).astype(jnp.int32), first, last - 1)
        weight = (place - below.astype(jnp.float32)).astype(jnp.complex64)[None, None]
        return (1 - weight) * own[..., below] + weight * own[..., below + 1]

    return jax.vmap(for_layer, in_axes=(1, 0), out_axes=1)(pairs, comb_offsets(group))

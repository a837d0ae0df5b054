"""From estimates with a known error at the DM-RS positions to every symbol, by a Wiener filter.

Straight lines pass all the noise of the positions on. Here the slope and the curvature over the
positions are each kept as far as they stand out from that noise.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import phasor, squared_magnitude
from jaxphy.nr.estimation.motion import DOPPLERS, LOG_PRIOR, mode_basis, motion
from jaxphy.nr.grid.group import UeGroup, layers_of_ues, sum_over_ues
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT

_MOST_VALUES = 32  # The error is not known well enough to trust more.
_LEAST_LASTING = 0.2  # of the error
_TINY = float(np.finfo(np.float32).tiny)


@jax.default_matmul_precision("highest")
@jax.numpy_rank_promotion("allow")
@jax.numpy_dtype_promotion("standard")
def smooth_time(
    h: Complex64[Array, "antenna layer position subcarrier"],
    error_var: Float32[Array, "1 layer 1 subcarrier"],
    rotation: Float32[Array, " ue"],
    group: UeGroup,
) -> tuple[Complex64[Array, "antenna layer 14 subcarrier"], Float32[Array, "1 layer 14 _"]]:
    """`rotation` is each UE's frequency offset, in turns per symbol."""
    layers, dmrs = np.array(layers_of_ues(group), np.int32), group.dmrs
    ue = np.repeat(np.arange(len(layers), dtype=np.int32), layers)
    # The estimate of a double symbol is that of its middle.
    times = tuple(position + (dmrs.length - 1) / 2 for position in dmrs.positions)
    tables, symbols = motion(times, len(times)), np.arange(SYMBOLS_PER_SLOT, dtype=np.float32)
    to_modes = phasor(-rotation[:, None, None] * np.array(times, np.float32)[:, None]) * mode_basis(
        times
    )
    if dmrs.length == 2:
        # The mean of two symbols that turn is shorter than either.
        to_modes /= jnp.maximum(phasor(rotation / 2).real, 0.5)[:, None, None]
    modes = _combine(to_modes[ue].mT, h)

    energy = sum_over_ues(squared_magnitude(modes).mean(axis=(0, 3)), group)
    noise = sum_over_ues(error_var.mean(axis=(0, 3)), group)
    unit = lax.stop_gradient(1 / jnp.maximum(energy.sum(axis=1, keepdims=True) + noise, _TINY))
    energy, noise = (jnp.maximum(x * unit, 1e-12)[:, None] for x in (energy, noise))
    signal = energy[..., :1] * tables.powers
    cost = (jnp.log(signal + noise) + energy / (signal + noise))[..., 1:].sum(axis=2)
    count = np.minimum(len(h) * layers * (1 + group.num_prb / 2), _MOST_VALUES).astype(np.float32)
    odds = jax.nn.softmax(LOG_PRIOR - count[:, None] * cost)
    # One position shows no motion, and is held.
    odds = odds if len(times) > 1 else jnp.broadcast_to(DOPPLERS[0] == DOPPLERS, odds.shape)

    kept = jnp.where(np.arange(len(times)) == 0, 1, signal / (signal + noise))
    weights = jnp.einsum("ud,udm,dtm->utm", odds, kept, tables.interpolation)
    passed_on = jnp.einsum("ud,udm,dtm->ut", odds, kept, tables.interpolation**2)
    # What the filter across frequency lost is the same at every position, and does not average.
    lasting = jnp.minimum(_LEAST_LASTING + len(times) * noise[:, 0] / energy[:, :, 0], 1)
    passed_on = lasting + (1 - lasting) * passed_on
    missed = odds @ tables.unexplained * energy[:, :, 0] / (unit * layers[:, None])
    turned = weights * phasor(rotation[:, None] * symbols)[..., None]
    return _combine(turned[ue], modes), error_var * passed_on[ue, :, None] + missed[ue, :, None]


def _combine(weights: Complex64[Array, "layer new old"], values: Array) -> Array:
    # As plain sums these fuse into the one pass that uses them.
    terms = [weights[:, :, i, None] * values[:, :, None, i] for i in range(values.shape[2])]
    return sum(terms[1:], terms[0])

"""From the gains of the taps to the channel on every subcarrier and symbol, and its error."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import phasor
from jaxphy.nr.adaptive.doppler import at_doppler, motion_tables
from jaxphy.nr.adaptive.model import Model, Statistics
from jaxphy.nr.adaptive.observation import Observation
from jaxphy.nr.adaptive.waves import Waves, cosines_and_sines
from jaxphy.nr.adaptive.wiener import Posterior
from jaxphy.nr.grid.dmrs import comb_of
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT

# Learned statistics add an error that falls as 1 / snapshots. The factor is fitted on TDL channels.
_LEARNING_PENALTY = 0.25


def across_frequency(
    model: Model, posterior: Posterior
) -> tuple[
    Complex64[Array, "ue mode layer antenna block subcarrier"],
    Float32[Array, "ue mode layer block subcarrier"],
]:
    """Each mode on every subcarrier of its block, and the variance of its error."""
    observation, delays = model.observation, model.statistics.tap_delays
    comb = comb_of(observation.dmrs)
    subcarriers = np.arange(SUBCARRIERS_PER_PRB * observation.num_prb, dtype=np.int32)
    # A layer's gains hold at the centre of its own comb.
    offsets = comb.group_spacing * observation.seats.cdm_group[:, :, None]
    shifts = phasor(delays[:, None] * (offsets + (observation.centre - float(subcarriers.mean()))))
    waves = Waves(delays, subcarriers - subcarriers.mean())
    modes = waves.add_up(posterior.gains * shifts[:, None, :, None, None])

    # The error is symmetric about that centre too.
    positions = np.arange(-comb.max_offset, len(subcarriers)) - observation.centre
    distances, which = np.unique(abs(positions), return_inverse=True)
    table = cosines_and_sines(delays, distances)
    terms = jnp.sum(posterior.gain_covariance(model) @ table[:, None] * table[:, None], axis=2)
    variance = jnp.maximum(jnp.add(*jnp.split(terms, 2, axis=-1)), 0)
    variance *= 1 + _LEARNING_PENALTY / observation.num_snapshots[:, None, None]
    own = jnp.take(which.astype(np.int32), comb.max_offset - offsets + subcarriers, mode="clip")
    errors = jnp.take_along_axis(variance[:, :, None], own[:, None], axis=-1, mode="clip")
    return modes, jnp.repeat(errors[..., None, :], modes.shape[-2], axis=-2)


def across_time(
    observation: Observation, statistics: Statistics, modes: Array, errors: Array, scale: Array
) -> tuple[Complex64[Array, "antenna layer 14 subcarrier"], Array, Array]:
    """Combine the modes of the whole allocation, and multiply the channel by `scale`.

    The errors, `[layer, 14, subcarrier or 1]`, are the modes' and the motion that they miss.
    """
    tables = motion_tables(observation)
    ue, layer = (index.astype(np.int32) for index in np.nonzero(observation.seats.taken))
    weights = scale * at_doppler(tables.interpolation, statistics.log_doppler)
    turned = weights * statistics.rotation(np.arange(SYMBOLS_PER_SLOT))[..., None]
    missed = at_doppler(tables.unexplained, statistics.log_doppler)
    missed *= scale**2 * statistics.tap_powers.sum(-1, keepdims=True)

    modes, errors = modes[ue, :, layer].swapaxes(0, 2), errors[ue, :, layer]
    # As plain sums these fuse into the one pass that writes the result.
    each_mode = range(weights.shape[-1])
    h = sum(turned[ue, :, m, None] * modes[:, m, :, None] for m in each_mode)
    error_var = sum(weights[ue, :, m, None] ** 2 * errors[:, m, None] for m in each_mode)
    return jnp.asarray(h), jnp.asarray(error_var), missed[ue, :, None]

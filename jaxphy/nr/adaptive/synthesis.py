"""From the gains of the taps to the channel on every subcarrier and symbol, and its error."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import phasor
from jaxphy.nr.adaptive.doppler import at_doppler, motion_tables
from jaxphy.nr.adaptive.model import Model, Taps, rotation, waves_of
from jaxphy.nr.adaptive.spreading import send_from
from jaxphy.nr.adaptive.waves import EVERY_SUBCARRIER
from jaxphy.nr.adaptive.wiener import Filter
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.slot.parts import count

# Learned statistics add an error that falls as 1 / snapshots. The factor is fitted on TDL channels.
_LEARNING_PENALTY = 0.25
# The error grows toward a window's edges. It is found on every subcarrier there, and then on fewer.
_EDGE, _GROWTH = 16, 1.37


def across_frequency(
    model: Model, whitened: Taps, old: Array, first: Array
) -> Complex64[Array, "ue mode layer antenna block subcarrier"]:
    """Before the subcarrier `first`, it stays `old`."""
    shifts = phasor(model.statistics.tap_delays[:, None] * _comb_offsets(model))
    gains = model.scale * whitened * shifts[:, None, :, None, None]
    return waves_of(model, EVERY_SUBCARRIER).add_up(gains, (old, first))


def residual_of(model: Model, modes: Array) -> Array:
    """What a result of `across_frequency` leaves of the pilots."""
    observation = model.observation
    places = observation.places
    return observation.heard - send_from(observation, model.timing, modes, places)


def errors_across_frequency(
    model: Model, lone: Filter
) -> Float32[Array, "ue mode layer subcarrier"]:
    """They are symmetric about the centre of a layer's pilots."""
    observation, statistics = model
    subcarriers = np.arange(SUBCARRIERS_PER_PRB * observation.room, dtype=np.float32)
    first = SUBCARRIERS_PER_PRB * observation.first_prb.astype(jnp.float32)
    furthest = observation.centre - first + observation.comb.max_offset
    num_further = math.log(
        max(len(subcarriers) / 2 + observation.comb.max_offset, _EDGE) / _EDGE, _GROWTH
    )
    depths = np.append(np.arange(_EDGE), _EDGE * _GROWTH ** np.arange(math.ceil(num_further) + 1))
    places = (furthest - depths.astype(np.float32))[:, None]
    waves = phasor(statistics.tap_delays[:, None, None] * places) * lone.amplitudes[:, :, None]
    variance = jnp.sum(lone.times(waves, lone.covariance) * waves.conj(), axis=-1).real
    variance = jnp.maximum(variance, 0) * statistics.noise_var
    variance *= 1 + _LEARNING_PENALTY / observation.num_snapshots[:, None, None]

    depth = furthest - abs(subcarriers - _comb_offsets(model) - observation.centre)
    further = jnp.log(jnp.maximum(depth, _EDGE) / _EDGE) / math.log(_GROWTH)
    nearest = jnp.round(jnp.clip(depth, 0, _EDGE) + further).astype(jnp.int32)
    return jnp.take_along_axis(variance[:, :, None], nearest[:, None], axis=-1, mode="clip")


def across_time(model: Model) -> tuple[Complex64[Array, "ue 14 mode"], Float32[Array, "ue 14"]]:
    """The weights of the modes on each symbol, and the power of the motion that they miss."""
    tables, statistics = motion_tables(model.observation), model.statistics
    weights = at_doppler(tables.interpolation, statistics.log_doppler)
    turns = rotation(statistics.frequency_offset, count(SYMBOLS_PER_SLOT))
    missed = at_doppler(tables.unexplained, statistics.log_doppler)
    return weights * turns[..., None], missed * statistics.tap_powers.sum(-1, keepdims=True)


def _comb_offsets(model: Model) -> Float32[Array, "ue layer 1"]:
    """A layer's gains hold at the centre of its own comb."""
    comb, seats = model.observation.comb, model.observation.seats
    return comb.group_spacing * seats.cdm_group[:, :, None].astype(jnp.float32)

"""Draws of a tapped-delay-line channel."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex64, Float32, PRNGKeyArray

from jaxphy._core.phasors import phasor
from jaxphy.nr.channels.correlation import LEVELS, mixing_matrix
from jaxphy.nr.channels.profiles import Profile
from jaxphy.nr.channels.protocol import Link, Taps

_NUM_RAYS = 32
_DIRECT_DOPPLER = 0.7  # of the largest shift: TR 38.901 §7.7.2


@jax.default_matmul_precision("highest")
@jax.numpy_rank_promotion("allow")
def draw_taps(
    key: PRNGKeyArray, link: Link, profile: Profile, level: str, fields: dict[str, Any]
) -> Taps:
    """`fields` are those of a `TdlChannel`, each as one value or `[port]`."""
    fading_key, direct_key = jax.random.split(key)
    shape, doppler = (link.num_antennas, link.num_ports, len(profile.delays)), fields["doppler"]
    gains = _rayleigh(fading_key, shape, doppler, link)
    between_antennas = fields["antenna_correlation"].reshape(1, -1, 1, 1)
    gains = _correlate(gains, 0, jnp.repeat(between_antennas, link.num_antennas, axis=0))
    same_ue = np.diff(link.ue_of_ports, prepend=-1) == 0
    gains = _correlate(gains, 1, jnp.where(same_ue, fields["layer_correlation"], 0))
    is_correlated = any(LEVELS[level])
    if is_correlated:
        gains = _mix(gains, level, link)
    gains *= np.sqrt(profile.powers).astype(np.complex64)[:, None]

    delays = profile.delays
    if profile.direct_power:
        start = jax.random.uniform(direct_key, (*shape[:2], 1), jnp.float32)
        if is_correlated:
            start = jnp.broadcast_to(start[:1, link.ue_of_ports], start.shape)
        direct = phasor(start + link.turns(_DIRECT_DOPPLER * doppler))
        gains = jnp.concatenate([gains, math.sqrt(profile.direct_power) * direct[:, :, None]], 2)
        delays = np.append(delays, np.float32(0))
    spread = fields.get("delay_spread", jnp.float32(1))
    late = delays * spread[..., None] + fields["timing_offset"][..., None]
    return Taps(gains, late, fields["frequency_offset"])


def _rayleigh(
    key: PRNGKeyArray, shape: tuple[int, ...], doppler: Float32[Array, " *port"], link: Link
) -> Complex64[Array, "antenna port tap time"]:
    """Independent Gaussian processes with Jakes's autocorrelation, J₀(2π·doppler·t).

    Rays arrive from evenly spaced directions. Turning them all by a random angle makes the
    autocorrelation exact at any speed.
    """
    gain_key, angle_key = jax.random.split(key)
    rays = jnp.arange(_NUM_RAYS, dtype=jnp.float32) + jax.random.uniform(angle_key, (), jnp.float32)
    shifts = doppler[..., None] * jnp.cos(2 * math.pi / _NUM_RAYS * rays)
    gains = jax.random.normal(gain_key, (*shape, _NUM_RAYS), jnp.complex64)
    return gains @ phasor(link.turns(shifts)) / math.sqrt(_NUM_RAYS)


def _correlate(independent: Array, axis: int, with_previous: Float32[Array, "n ..."]) -> Array:
    """Make each entry along `axis` correlate with the one before it, keeping its power."""

    def mix(previous: Array, entry: tuple[Array, Array]) -> tuple[Array, Array]:
        own, kept = entry
        fresh = jnp.sqrt(1 - kept**2)
        mixed = kept.astype(jnp.complex64) * previous + fresh.astype(jnp.complex64) * own
        return mixed, mixed

    entries = jnp.moveaxis(independent, axis, 0)
    _, mixed = lax.scan(mix, entries[0], (entries, with_previous.at[0].set(0)), unroll=4)
    return jnp.moveaxis(mixed, 0, axis)


def _mix(gains: Array, level: str, link: Link) -> Array:
    each_ue = jnp.split(gains, np.cumsum(link.ports_per_ue)[:-1].tolist(), axis=1)
    mixed = [
        jnp.einsum("uavb,bvpt->aupt", mixing_matrix(level, *own.shape[:2]), own) for own in each_ue
    ]
    return jnp.concatenate(mixed, axis=1)

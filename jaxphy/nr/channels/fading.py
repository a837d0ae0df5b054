"""Draws of a tapped-delay-line channel on the subcarriers and symbols of a slot."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64, Float32, PRNGKeyArray

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.phasors import phasor
from jaxphy.nr.channels.profiles import profiles
from jaxphy.nr.channels.tdl import TdlChannel, check_channel, is_in_range
from jaxphy.nr.estimation.filters import spacing_of
from jaxphy.nr.grid.group import UeGroup, check_group, layers_of_ues
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT, symbol_period

MAX_ANTENNAS = 1024
_NUM_RAYS = 32
_DIRECT_DOPPLER = 0.7  # of the largest shift: TR 38.901 §7.7.2


def sample_channel(
    key: PRNGKeyArray,
    group: UeGroup,
    channel: TdlChannel,
    *,
    num_antennas: int = 4,
    subcarrier_spacing: ArrayLike | None = None,
) -> Complex64[Array, "... antenna layer 14 subcarrier"]:
    """Draw the channel of each layer and antenna over a group's allocation.

    It has unit power in expectation, and is not normalised draw by draw. Leading axes of the key,
    the channel and the spacing broadcast together. Traced values out of range give NaN.

    Args:
        key: A JAX random key, or an array of them.
        group: Gives the width of the allocation and its layers and UEs.
        channel: The statistics to draw from, which may differ between the group's UEs.
        num_antennas: Receive antennas. Static.
        subcarrier_spacing: In Hz. None is 30e3, or 60e3 with the extended prefix.
    """
    key = checks.random_keys("key", key)
    check_group(group)
    channel = check_channel(channel, group)
    return _sample_batch(
        key,
        channel,
        spacing_of(None, subcarrier_spacing, group.extended_cp),
        checks.static_int("num_antennas", num_antennas, 1, MAX_ANTENNAS),
        layers_of_ues(group),
        SUBCARRIERS_PER_PRB * group.num_prb,
        symbol_period(group.extended_cp),
    )


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6))
def _sample_batch(key: PRNGKeyArray, channel: TdlChannel, spacing: Array, *sizes: Any) -> Array:
    return map_batch_axes(
        functools.partial(_sample, *sizes),
        key=(key, key.shape),
        channel=(channel, channel.batch_shape),
        subcarrier_spacing=(spacing, spacing.shape),
    )


@jax.default_matmul_precision("highest")
@jax.numpy_rank_promotion("allow")
def _sample(
    num_antennas: int,
    layers_per_ue: tuple[int, ...],
    num_subcarriers: int,
    period: float,
    key: PRNGKeyArray,
    channel: TdlChannel,
    spacing: Array,
) -> Array:
    profile = profiles()[channel.model]
    ue = np.repeat(np.arange(len(layers_per_ue), dtype=np.int32), layers_per_ue)
    times = period * jnp.arange(SYMBOLS_PER_SLOT, dtype=jnp.float32) / spacing
    frequencies = spacing * (jnp.arange(num_subcarriers, dtype=jnp.float32) - num_subcarriers // 2)
    fading_key, direct_key = jax.random.split(key)

    def of_layers(value: Array) -> Array:
        """`[layer, 1]` if each UE has its own value, else `[1]`."""
        return (value[ue] if value.ndim else value)[..., None]

    shape, doppler = (num_antennas, len(ue), len(profile.delays)), of_layers(channel.doppler)
    gains = _rayleigh(fading_key, shape, doppler * times)
    between_antennas = of_layers(channel.antenna_correlation)[..., None]
    gains = _correlate(gains, 0, jnp.repeat(between_antennas[None], num_antennas, axis=0))
    same_ue = np.diff(ue, prepend=-1) == 0
    gains = _correlate(
        gains, 1, jnp.where(same_ue, of_layers(channel.layer_correlation)[..., 0], 0)
    )

    spread = 1 if channel.delay_spread is None else of_layers(channel.delay_spread)
    amplitudes = np.sqrt(profile.powers).astype(np.complex64)[:, None]
    paths = amplitudes * phasor(-((profile.delays * spread)[..., None] * frequencies))
    h = jnp.einsum("alpt,pk->altk" if paths.ndim == 2 else "alpt,lpk->altk", gains, paths)
    if profile.direct_power:
        start = jax.random.uniform(direct_key, (*shape[:2], 1), jnp.float32)
        direct = phasor(start + _DIRECT_DOPPLER * doppler * times)
        h += math.sqrt(profile.direct_power) * direct[..., None]

    late, detuned = (
        jnp.broadcast_to(offset, len(layers_per_ue))[ue, None, None]
        for offset in (channel.timing_offset, channel.frequency_offset)
    )
    h *= phasor(detuned * times[:, None]) * phasor(-late * frequencies)
    return jnp.where(is_in_range(channel) & (spacing > 0), h, jnp.nan)


def _rayleigh(
    key: PRNGKeyArray, shape: tuple[int, ...], turns: Float32[Array, "*layer time"]
) -> Complex64[Array, "... time"]:
    """Independent Gaussian processes with Jakes's autocorrelation, J₀(2π·turns).

    Rays arrive from evenly spaced directions. Turning them all by a random angle makes the
    autocorrelation exact at any speed.
    """
    gain_key, angle_key = jax.random.split(key)
    rays = jnp.arange(_NUM_RAYS, dtype=jnp.float32) + jax.random.uniform(angle_key, (), jnp.float32)
    shifts = jnp.cos(2 * math.pi / _NUM_RAYS * rays)
    gains = jax.random.normal(gain_key, (*shape, _NUM_RAYS), jnp.complex64)
    return gains @ phasor(shifts[:, None] * turns[..., None, :]) / math.sqrt(_NUM_RAYS)


def _correlate(independent: Array, axis: int, with_previous: Float32[Array, "n ..."]) -> Array:
    """Make each entry along `axis` correlate with the one before it, keeping its power."""

    def mix(previous: Array, entry: tuple[Array, Array]) -> tuple[Array, Array]:
        own, kept = entry
        fresh = jnp.sqrt(1 - kept**2)
        mixed = kept.astype(jnp.complex64) * previous + fresh.astype(jnp.complex64) * own
        return mixed, mixed

    entries = jnp.moveaxis(independent, axis, 0)
    _, mixed = lax.scan(mix, entries[0], (entries, with_previous.at[0].set(0)))
    return jnp.moveaxis(mixed, 0, axis)

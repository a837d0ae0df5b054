"""Received slots: what was sent, through a channel, with noise."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64, Float32, PRNGKeyArray

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.struct import Struct
from jaxphy.nr.channels.fading import MAX_ANTENNAS, sample_channel
from jaxphy.nr.channels.tdl import TdlChannel, check_channel
from jaxphy.nr.estimation.filters import spacing_of
from jaxphy.nr.grid.group import UeGroup, check_group
from jaxphy.nr.grid.resources import data_mask
from jaxphy.nr.slot.pilots import dmrs_grid

_MAX_SNR_DB = 300


class SimulatedSlot(Struct):
    """The result of `simulate_slot`.

    Attributes:
        rx_grid: The allocation as received. It begins at the group's `start_prb`.
        h: The true channel, as unit-energy data sees it.
        noise_var: The variance of the noise on each element of `rx_grid`.
    """

    rx_grid: Complex64[Array, "... antenna 14 subcarrier"]
    h: Complex64[Array, "... antenna layer 14 subcarrier"]
    noise_var: Float32[Array, "..."]


def simulate_slot(
    key: PRNGKeyArray,
    group: UeGroup,
    channel: TdlChannel,
    *,
    num_antennas: int = 4,
    snr_db: ArrayLike = 20.0,
    subcarrier_spacing: ArrayLike | None = None,
) -> SimulatedSlot:
    """Send a group's DM-RS and random QPSK data through a draw of `channel`, and add noise.

    `snr_db` is that of one layer's data at one antenna, on average. The other arguments are those
    of `sample_channel`. Leading axes of all of them broadcast together: an array of keys gives
    independent slots, and one key with an array of SNRs gives one slot at each.
    """
    key = checks.random_keys("key", key)
    check_group(group)
    channel = check_channel(channel, group)
    num_antennas = checks.static_int("num_antennas", num_antennas, 1, MAX_ANTENNAS)
    spacing = spacing_of(None, subcarrier_spacing, group.extended_cp)
    return _simulate_batch(key, group, channel, check_snr(snr_db), spacing, num_antennas)


def apply_channel(
    key: PRNGKeyArray, tx_grid: ArrayLike, h: ArrayLike, snr_db: ArrayLike
) -> Complex64[Array, "... antenna symbol subcarrier"]:
    """Add up the layers at each antenna, with white noise of variance `10 ** (-snr_db / 10)`.

    Args:
        key: A JAX random key for the noise, or an array of them. Batch entries that share a key
            get the same noise.
        tx_grid: `[..., layer, symbol, subcarrier]`.
        h: `[..., antenna, layer, symbol or 1, subcarrier]`.
        snr_db: The SNR of unit-energy symbols on a channel of unit power.
    """
    key = checks.random_keys("key", key)
    sent, gains = checks.array("tx_grid", tx_grid), checks.array("h", h)
    is_still = sent.ndim > 2 and gains.shape[-3:] == (sent.shape[-3], 1, sent.shape[-1])
    if gains.ndim < 4 or not (is_still or sent.shape[-3:] == gains.shape[-3:]):
        raise ValueError(
            "tx_grid must be [..., layer, symbol, subcarrier] and h [..., antenna, layer, symbol, "
            f"subcarrier], got shapes {sent.shape} and {gains.shape}"
        )
    sent, gains = sent.astype(np.complex64), gains.astype(np.complex64)
    return _apply_batch(key, sent, gains, check_snr(snr_db))


def check_snr(snr_db: ArrayLike) -> Array:
    return checks.reals_in("snr_db", snr_db, -_MAX_SNR_DB, _MAX_SNR_DB)


@functools.partial(jax.jit, static_argnames="num_antennas")
def _simulate_batch(
    key: PRNGKeyArray,
    group: UeGroup,
    channel: TdlChannel,
    snr_db: Array,
    spacing: Array,
    num_antennas: int,
) -> SimulatedSlot:
    def simulate(
        key: PRNGKeyArray, group: UeGroup, channel: TdlChannel, snr_db: Array, spacing: Array
    ) -> SimulatedSlot:
        channel_key, data_key, noise_key = jax.random.split(key, 3)
        h = sample_channel(
            channel_key, group, channel, num_antennas=num_antennas, subcarrier_spacing=spacing
        )
        sent = dmrs_grid(group) + _random_data(data_key, group)
        return SimulatedSlot(_apply(noise_key, sent, h, snr_db), h, _noise_var(snr_db))

    return map_batch_axes(
        simulate,
        key=(key, key.shape),
        group=(group, group.batch_shape),
        channel=(channel, channel.batch_shape),
        snr_db=(snr_db, snr_db.shape),
        subcarrier_spacing=(spacing, spacing.shape),
    )


@jax.jit
def _apply_batch(key: PRNGKeyArray, tx_grid: Array, h: Array, snr_db: Array) -> Array:
    return map_batch_axes(
        _apply,
        key=(key, key.shape),
        tx_grid=(tx_grid, tx_grid.shape[:-3]),
        h=(h, h.shape[:-4]),
        snr_db=(snr_db, snr_db.shape),
    )


def _apply(key: PRNGKeyArray, tx_grid: Array, h: Array, snr_db: Array) -> Array:
    signal = jnp.sum(h * tx_grid[None], axis=1)
    amplitude = jnp.sqrt(_noise_var(snr_db)).astype(jnp.complex64)
    return signal + amplitude * jax.random.normal(key, signal.shape, jnp.complex64)


def _noise_var(snr_db: Array) -> Array:
    return 10 ** (-snr_db / 10)


def _random_data(key: PRNGKeyArray, group: UeGroup) -> Complex64[Array, "layer 14 subcarrier"]:
    mask = data_mask(group)
    bits = jax.random.bernoulli(key, jnp.float32(0.5), (group.num_layers, *mask.shape, 2))
    signs = 1 - 2 * bits.astype(jnp.float32)
    return jnp.where(mask[None], checks.join_pairs(signs) / math.sqrt(2), 0)

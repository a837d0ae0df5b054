"""Received slots: what was sent, through a channel, with noise."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64, Float32, PRNGKeyArray

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.struct import Struct
from jaxphy.nr.channels.interference import (
    Groups,
    Interferer,
    check_interferers,
    interference,
    random_grid,
)
from jaxphy.nr.channels.protocol import check_time, renewed
from jaxphy.nr.channels.response import Sizes, sample_response
from jaxphy.nr.channels.senders import (
    ChannelChoice,
    Senders,
    check_channel,
    count_antennas,
    has_functions,
    in_one_batch,
)
from jaxphy.nr.estimation.filters import spacing_of
from jaxphy.nr.grid.group import UeGroup, check_group, layers_of_ues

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
    channel: ChannelChoice,
    *,
    num_antennas: int | None = None,
    snr_db: ArrayLike = 20.0,
    subcarrier_spacing: ArrayLike | None = None,
    time: ArrayLike = 0.0,
    interferers: Interferer | Sequence[Interferer] = (),
) -> SimulatedSlot:
    """Send a group's DM-RS and random QPSK data through a draw of `channel`, and add noise.

    `snr_db` is that of one layer's data at one antenna, on a channel of unit power; `inf` adds no
    noise. `interferers` are in `rx_grid` alone. The other arguments are those of `sample_channel`.
    Leading axes of all of them broadcast together: an array of keys gives independent slots, one
    key with an array of SNRs gives one slot at each, and one key with an array of times gives
    slots of one channel, each with its own data and noise.
    """
    key = checks.random_keys("key", key)
    check_group(group)
    unwanted, others = check_interferers(interferers)
    senders = in_one_batch(*check_channel(channel, layers_of_ues(group)), *unwanted)
    sizes = Sizes(count_antennas(num_antennas, senders), group.num_prb, group.extended_cp)
    spacing = spacing_of(None, subcarrier_spacing, group.extended_cp)
    run = _simulate_batch if has_functions(senders) else _compiled
    return run(sizes, key, group, senders, others, check_snr(snr_db), spacing, check_time(time))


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
    values = checks.array("snr_db", snr_db, "iuf")
    if not checks.is_traced(values):
        finite = np.asarray(values)[np.asarray(values) != np.inf]
        checks.reals_in("snr_db", finite, -_MAX_SNR_DB, _MAX_SNR_DB, ", or inf for no noise")
    return values.astype(np.float32)


def _simulate_batch(
    sizes: Sizes,
    key: PRNGKeyArray,
    group: UeGroup,
    senders: Senders,
    others: Groups,
    snr_db: Array,
    spacing: Array,
    start: Array,
) -> SimulatedSlot:
    def simulate(key: PRNGKeyArray, group: UeGroup, others: Groups, snr: Any, *air: Any) -> Any:
        channel_key, *fresh = jax.random.split(key, 3)
        data_key, noise_key = (renewed(own, air[-1]) for own in fresh)
        h = sample_response(sizes, channel_key, *air)
        unwanted = interference(data_key, others, group, group.start_prb, group.num_prb)
        sent = jnp.concatenate([random_grid(data_key, group), *unwanted])
        rx_grid = apply_response(noise_key, sent, h, snr)
        return SimulatedSlot(rx_grid, h[:, : group.num_layers], noise_var_of(snr))

    return map_batch_axes(
        simulate,
        key=(key, key.shape),
        group=(group, group.batch_shape),
        interferers=(others, ()),
        snr_db=(snr_db, snr_db.shape),
        channel=(senders, senders[0].batch_shape),
        subcarrier_spacing=(spacing, spacing.shape),
        time=(start, start.shape[:-1]),
    )


_compiled = jax.jit(_simulate_batch, static_argnums=0)


@jax.jit
def _apply_batch(key: PRNGKeyArray, tx_grid: Array, h: Array, snr_db: Array) -> Array:
    return map_batch_axes(
        apply_response,
        key=(key, key.shape),
        tx_grid=(tx_grid, tx_grid.shape[:-3]),
        h=(h, h.shape[:-4]),
        snr_db=(snr_db, snr_db.shape),
    )


def apply_response(key: PRNGKeyArray, tx_grid: Array, h: Array, snr_db: Array) -> Array:
    # Unlike a reduction, this fuses with the noise.
    layers = (h[:, layer] * tx_grid[None, layer] for layer in range(len(tx_grid)))
    return add_noise(key, functools.reduce(jnp.add, layers), snr_db)


def add_noise(key: PRNGKeyArray, signal: Array, snr_db: Array) -> Array:
    amplitude = (10 ** (-snr_db / 20)).astype(jnp.complex64)
    return signal + amplitude * jax.random.normal(key, signal.shape, jnp.complex64)


def noise_var_of(snr_db: Array) -> Array:
    return 10 ** (-snr_db / 10)

"""Draws of a channel on the subcarriers and symbols of a slot."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64, Float32, PRNGKeyArray

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.phasors import phasor
from jaxphy.nr.channels.protocol import Link, Taps, check_time
from jaxphy.nr.channels.senders import (
    ChannelChoice,
    Sender,
    Senders,
    check_channel,
    count_antennas,
    has_functions,
    with_links,
)
from jaxphy.nr.channels.tap_sums import add_taps
from jaxphy.nr.estimation.filters import spacing_of
from jaxphy.nr.grid.group import UeGroup, check_group, layers_of_ues
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT, symbol_period


class Sizes(NamedTuple):
    num_antennas: int
    num_prb: int
    extended_cp: bool


def sample_channel(
    key: PRNGKeyArray,
    group: UeGroup,
    channel: ChannelChoice,
    *,
    num_antennas: int | None = None,
    subcarrier_spacing: ArrayLike | None = None,
    time: ArrayLike = 0.0,
) -> Complex64[Array, "... antenna layer 14 subcarrier"]:
    """Draw the channel of each layer and antenna over a group's allocation.

    It is not normalised draw by draw. Leading axes of the key, the channel, the spacing and the
    time broadcast together. Traced values out of range give NaN.

    Args:
        key: A JAX random key, or an array of them.
        group: Gives the width of the allocation and its layers and UEs.
        channel: A `ChannelModel`, a name such as "AWGN" or "TDLC300-100", or a `UeChannel`; or a
            list with one of those for each UE.
        num_antennas: Receive antennas. None is as many as the channel has, or else 4. Static.
        subcarrier_spacing: In Hz. None is 30e3, or 60e3 with the extended prefix.
        time: Of the middle of the first symbol, in seconds. With one key, the fading continues
            from each time to the next.
    """
    key = checks.random_keys("key", key)
    check_group(group)
    senders = check_channel(channel, layers_of_ues(group))
    sizes = Sizes(count_antennas(num_antennas, senders), group.num_prb, group.extended_cp)
    spacing = spacing_of(None, subcarrier_spacing, group.extended_cp)
    run = _sample_batch if has_functions(senders) else _compiled
    return run(sizes, key, senders, spacing, check_time(time))


def _sample_batch(
    sizes: Sizes, key: PRNGKeyArray, senders: Senders, spacing: Array, start: Array
) -> Array:
    return map_batch_axes(
        functools.partial(sample_response, sizes),
        key=(key, key.shape),
        channel=(senders, senders[0].batch_shape),
        subcarrier_spacing=(spacing, spacing.shape),
        time=(start, start.shape[:-1]),
    )


_compiled = jax.jit(_sample_batch, static_argnums=0)


def sample_response(
    sizes: Sizes, key: PRNGKeyArray, senders: Senders, spacing: Any, start: Array
) -> Complex64[Array, "antenna port 14 subcarrier"]:
    step = symbol_period(sizes.extended_cp) / jnp.where(spacing > 0, spacing, jnp.nan)
    offsets = step * jnp.arange(SYMBOLS_PER_SLOT, dtype=jnp.float32)
    frequencies = subcarrier_frequencies(sizes.num_prb, spacing)
    each = with_links(key, senders, sizes.num_antennas, start, offsets, frequencies)
    return jnp.concatenate([_respond(*own) for own in each], axis=1)


def subcarrier_frequencies(num_prb: int, spacing: Any) -> Float32[Array, " subcarrier"]:
    count = SUBCARRIERS_PER_PRB * num_prb
    return spacing * (jnp.arange(count, dtype=jnp.float32) - count // 2)


@jax.numpy_rank_promotion("allow")
def _respond(sender: Sender, key: PRNGKeyArray, link: Link) -> Array:
    answer, own = sender.draw(key, link), sender.own
    turns = link.turns(own.frequency_offset)[None]
    if own.linewidth is not None:
        turns += sender.phase_noise(key, link, link.offsets[1], len(link.offsets))
    if not isinstance(answer, Taps):
        return answer * phasor(turns[..., None]) * phasor(-own.timing_offset * link.frequencies)
    gains = answer.gains * phasor(turns + link.turns(answer.frequency_offset))[:, None]
    return add_taps(gains, answer.delays + own.timing_offset, link.frequencies)

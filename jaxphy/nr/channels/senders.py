"""From what users pass as a channel to a model for each run of UEs."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, PRNGKeyArray

from jaxphy._core import checks
from jaxphy._core.batching import Shape, common_batch_shape
from jaxphy._core.struct import Struct, static
from jaxphy.nr.channels import ranges
from jaxphy.nr.channels.profiles import DelayProfile
from jaxphy.nr.channels.protocol import (
    MAX_ANTENNAS,
    MAX_HZ,
    ChannelModel,
    Link,
    Taps,
    draw,
    renewed,
)
from jaxphy.nr.channels.tdl import TdlChannel, for_ues
from jaxphy.nr.channels.unfaded import AwgnChannel

_DEFAULT_ANTENNAS = 4
_NUMBERS = (bool, int, float, complex)
_RANGES = {
    "power_db": ranges.POWER_DB,
    "timing_offset": ranges.TIMING_OFFSET,
    "frequency_offset": ranges.FREQUENCY_OFFSET,
    "linewidth": (0, MAX_HZ, " Hz"),
}
_PHASE_NOISE = 2**20  # Tells its key from the UEs'.


class _Function(Struct):
    """A model that is no pytree. It may hold arrays, so `jit` must not take it as static."""

    function: ChannelModel = static()

    def __call__(self, key: PRNGKeyArray, link: Link) -> Any:
        answer = self.function(key, link)
        if isinstance(answer, Taps):
            checks.reals_in("a channel's delays", answer.delays, *ranges.TIMING_OFFSET)
        return answer

    @property
    def num_antennas(self) -> Any:
        return getattr(self.function, "num_antennas", None)


class UeChannel(Struct):
    """Any channel, with a UE's power, timing and oscillator. Arrays make a batch.

    Attributes:
        channel: A `ChannelModel`, or the name of one.
        power_db: The UE's power, relative to that which `snr_db` speaks of.
        timing_offset: How late it is, in seconds.
        frequency_offset: Its Doppler shift or tuning error, in Hz.
        linewidth: Of its oscillator, in Hz, or None. The phase is a random walk whose variance
            grows by 2π·linewidth each second. Each call begins a new walk.
    """

    channel: ChannelModel
    power_db: Float32[Array, "..."]
    timing_offset: Float32[Array, "..."]
    frequency_offset: Float32[Array, "..."]
    linewidth: Float32[Array, "..."] | None

    def __init__(
        self,
        channel: ChannelModel | str,
        power_db: Any = 0.0,
        *,
        timing_offset: Any = 0.0,
        frequency_offset: Any = 0.0,
        linewidth: Any = None,
    ) -> None:
        leaves = ranges.scalar_leaves(
            _RANGES,
            power_db=power_db,
            timing_offset=timing_offset,
            frequency_offset=frequency_offset,
            **({} if linewidth is None else {"linewidth": linewidth}),
        )
        self._set(**{"channel": _as_model(channel), "linewidth": None} | leaves)


ChannelChoice = ChannelModel | UeChannel | str | Sequence[ChannelModel | UeChannel | str]


class Sender(Struct):
    """UEs that share a model. The leaves of `own` all start with one batch shape."""

    own: UeChannel
    ports_per_ue: tuple[int, ...] = static()

    @property
    def batch_shape(self) -> Shape:
        return self.own.power_db.shape

    def draw(self, key: PRNGKeyArray, link: Link) -> Taps | Array:
        """With the power, but none of the offsets."""
        amplitude = 10 ** (self.own.power_db / 20)
        scale = jnp.where(ranges.is_in_range(self.own, _RANGES), amplitude, jnp.nan)
        answer, scale = draw(self.own.channel, key, link), scale.astype(jnp.complex64)
        if isinstance(answer, Taps):
            return answer._replace(gains=scale * answer.gains)
        return scale * answer

    def phase_noise(
        self, key: PRNGKeyArray, link: Link, step: Any, count: int
    ) -> Float32[Array, "port count"]:
        """A walk for each UE, in turns, at instants `step` seconds apart. It begins at 0."""
        assert self.own.linewidth is not None
        key = jax.random.fold_in(jax.random.fold_in(renewed(key, link.start), _PHASE_NOISE), count)
        steps = jax.random.normal(key, (len(self.ports_per_ue), count), jnp.float32)
        walk = jnp.cumsum(steps.at[:, 0].set(0), axis=1)[link.ue_of_ports]
        return jnp.sqrt(self.own.linewidth * step / (2 * np.pi)) * walk


Senders = tuple[Sender, ...]


def check_channel(channel: Any, ports_per_ue: tuple[int, ...]) -> Senders:
    runs = [(channel, ports_per_ue)]
    if isinstance(channel, list | tuple):
        if len(channel) != len(ports_per_ue):
            raise ValueError(
                f"channel lists {len(channel)} channels for {len(ports_per_ue)} UEs; pass one for "
                "each UE of layers_per_ue, or one for all"
            )
        runs = [(own, (count,)) for own, count in zip(channel, ports_per_ue, strict=True)]
    senders = []
    for own, ports in runs:
        own = own if isinstance(own, UeChannel) else UeChannel(own)
        model = own.channel
        model = for_ues(model, len(ports)) if isinstance(model, TdlChannel) else model
        old = getattr(model, "batch_shape", ())
        batch = common_batch_shape(channel=old, UeChannel=own.power_db.shape)
        own = broadcast(_with_model(own, AwgnChannel()), own.power_db.shape, batch)
        senders.append(Sender(_with_model(own, broadcast(model, old, batch)), ports))
    return in_one_batch(*senders)


def in_one_batch(*senders: Sender) -> Senders:
    batch = common_batch_shape(**{f"channel {i}": x.batch_shape for i, x in enumerate(senders)})
    return tuple(broadcast(sender, sender.batch_shape, batch) for sender in senders)


def broadcast(tree: Any, old: Shape, new: Shape) -> Any:
    if old == new:
        return tree
    return jax.tree.map(lambda x: jnp.broadcast_to(x, new + np.shape(x)[len(old) :]), tree)


def count_antennas(num_antennas: Any, senders: Senders) -> int:
    """None is the number that a model has, or else the default."""
    if num_antennas is None:
        known = (getattr(sender.own.channel, "num_antennas", None) for sender in senders)
        num_antennas = next(filter(None, known), _DEFAULT_ANTENNAS)
    return checks.static_int("num_antennas", num_antennas, 1, MAX_ANTENNAS)


def has_functions(senders: Senders) -> bool:
    return any(isinstance(sender.own.channel, _Function) for sender in senders)


def with_links(
    key: PRNGKeyArray, senders: Senders, *sizes: Any
) -> list[tuple[Sender, PRNGKeyArray, Link]]:
    """`sizes` are the antennas, and the arrays of a `Link`. The first sender keeps the key."""
    (num_antennas, *arrays), first_port, each = sizes, 0, []
    for index, sender in enumerate(senders):
        link = Link(num_antennas, sender.ports_per_ue, first_port, *arrays)
        own = jax.random.fold_in(key, 2 * _PHASE_NOISE + index) if index else key
        each.append((sender, own, link))
        first_port += link.num_ports
    return each


def _with_model(own: UeChannel, model: Any) -> UeChannel:
    changed = object.__new__(UeChannel)
    changed._set(**vars(own) | {"channel": model})
    return changed


def _as_model(channel: Any) -> Any:
    if isinstance(channel, str):
        if re.match(r"\s*CDL", channel, re.IGNORECASE):
            raise ValueError(f"{channel} needs a delay spread: nr.CdlChannel({channel!r}, 300e-9)")
        if re.match(r"\s*TDL", channel, re.IGNORECASE):
            return TdlChannel(channel)
        if channel.strip().upper() != "AWGN":
            raise ValueError(f"channel must be 'AWGN' or like 'TDLC300-100', got {channel!r}")
        return AwgnChannel()
    if isinstance(channel, type) or not _takes_key_and_link(channel):
        raise ValueError(
            "channel must be a name such as 'AWGN' or 'TDLC300-100', a model such as "
            f"nr.TdlChannel(...), or a function of (key, link), got {_remedy(channel)}"
        )
    if jax.tree_util.all_leaves([channel]):
        return _Function(channel)
    # Beside a function it meets no `jit`, which would make arrays of Python's numbers.
    return jax.tree.map(lambda x: jnp.asarray(x) if type(x) in _NUMBERS else x, channel)


def _takes_key_and_link(channel: Any) -> bool:
    try:
        inspect.signature(channel, follow_wrapped=False).bind("key", "link")
    except TypeError:
        return False
    except ValueError:  # Compiled code may not tell.
        pass
    return True


def _remedy(channel: Any) -> str:
    if isinstance(channel, type):
        return f"a class; build one, as in {channel.__name__}()"
    if callable(channel):
        return "a function of other arguments"
    remedies: dict[Any, str] = {
        DelayProfile: "pass nr.TdlChannel(profile)",
        UeChannel: "to change one, use its replace(...)",
        list | tuple: "for several UEs, make a list of UeChannels",
    }
    fitting = (remedy for kind, remedy in remedies.items() if isinstance(channel, kind))
    return f"{type(channel).__name__}; {next(fitting, 'for responses use nr.StoredChannel(h)')}"

"""What a tapped-delay-line channel is: a profile, and how the UEs move and are tuned."""

import copy
import re
import warnings
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, PRNGKeyArray

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape
from jaxphy._core.struct import Struct, static
from jaxphy.nr.channels import ranges
from jaxphy.nr.channels.correlation import LEVELS
from jaxphy.nr.channels.profiles import DelayProfile, profile_of, profiles
from jaxphy.nr.channels.protocol import Link, Taps
from jaxphy.nr.channels.rayleigh import draw_taps

_NAME = re.compile(
    r"TDL[-_ ]?([A-E]\d*)(?:(?<=\d)[-_](\d+))?(?:[-_ ]+(low|medium|high))?", re.IGNORECASE
)
_RANGES = {
    "delay_spread": ranges.DELAY_SPREAD,
    "doppler": ranges.DOPPLER,
    "antenna_correlation": (0, 1, ""),
    "layer_correlation": (0, 1, ""),
    "timing_offset": ranges.TIMING_OFFSET,
    "frequency_offset": ranges.FREQUENCY_OFFSET,
}
_LISTS = (list, tuple, range)
_PER_UE = ("timing_offset", "frequency_offset")


class _Given(NamedTuple):
    """How a field was written. Only the group that it meets can tell what a flat list means."""

    name: str
    batch_shape: tuple[int, ...]
    kind: str  # "list" or "array" if it is flat, and otherwise ""


class TdlChannel(Struct):
    """A `ChannelModel` of taps that fade independently, with unit power in expectation.

    Every field but `model` and `correlation` is a float32 leaf, to be traced, batched or
    differentiated.

    For a group of several UEs, a flat tuple or list with an entry for each is one value for each
    UE, in any field. Otherwise `delay_spread`, `doppler` and the correlations make a batch of
    whatever axes they have, with a warning if a flat array is as long as the group has UEs.
    `batch_shape` knows no group, and counts such a list as a batch.

    Attributes:
        model: "TDL-A" to "TDL-E" of TR 38.901, or a fixed profile of TS 38.101-4: "TDL-A10",
            "TDL-A30", "TDL-B100", "TDL-C60", "TDL-C300", "TDL-D10" or "TDL-D30". A name
            such as "TDLC300-100 Low" also sets `doppler` and `correlation`. Or a `DelayProfile`.
            Static.
        delay_spread: The RMS delay spread in seconds. A fixed profile takes none.
        doppler: The largest Doppler shift in Hz. None is that in the name, or 0.
        timing_offset: How late the signal is, in seconds: one value, or one for each UE.
        frequency_offset: In Hz: one value, or one for each UE.
        antenna_correlation: Between neighbouring receive antennas, 0 to 1. Antennas n apart
            have its nth power.
        layer_correlation: The same between the layers of one UE.
        correlation: In the place of those two, a level of `correlation_matrix`. None is that in
            the name, or "low", which is none. Static.
    """

    model: str | DelayProfile = static()
    correlation: str = static()
    delay_spread: Float32[Array, "..."] | None
    doppler: Float32[Array, "..."]
    timing_offset: Float32[Array, "... ue"]
    frequency_offset: Float32[Array, "... ue"]
    antenna_correlation: Float32[Array, "..."]
    layer_correlation: Float32[Array, "..."]
    _given: tuple[_Given, ...] = static()  # the fields that came with batch axes

    def __init__(
        self,
        model: str | DelayProfile,
        delay_spread: Any = None,
        *,
        doppler: Any = None,
        timing_offset: Any = 0.0,
        frequency_offset: Any = 0.0,
        antenna_correlation: Any = 0.0,
        layer_correlation: Any = 0.0,
        correlation: str | None = None,
    ) -> None:
        name, (model, named) = model, _parse_name(model)
        for field, value in {"doppler": doppler, "correlation": correlation}.items():
            if value is not None and field in named:
                raise ValueError(f"{name} already sets {field}; to set it yourself, use {model}")
        _check_spread(model, delay_spread)
        level = named.get("correlation", "low") if correlation is None else correlation
        level = level.lower() if isinstance(level, str) else level
        checks.choice("correlation", level, LEVELS)
        given = {
            "doppler": named.get("doppler", 0.0) if doppler is None else doppler,
            "timing_offset": timing_offset,
            "frequency_offset": frequency_offset,
            "antenna_correlation": antenna_correlation,
            "layer_correlation": layer_correlation,
        } | ({} if delay_spread is None else {"delay_spread": delay_spread})
        limits = _limits(level)
        values = {name: checks.reals_in(name, x, *limits[name]) for name, x in given.items()}
        shapes = {name: x.shape[:-1] if name in _PER_UE else x.shape for name, x in values.items()}
        batch = common_batch_shape(**shapes)
        written = tuple(
            _Given(name, shape, _kind(name, given[name], shape))
            for name, shape in sorted(shapes.items())
            if shape
        )
        leaves = {
            name: checks.leaf(
                x, np.float32, batch + ((x.shape[-1:] or (1,)) if name in _PER_UE else ())
            )
            for name, x in values.items()
        }
        self._set(**{"delay_spread": None} | leaves, model=model, correlation=level, _given=written)

    def __call__(self, key: PRNGKeyArray, link: Link) -> Taps:
        seen = for_ues(self, len(link.ports_per_ue))
        if seen.batch_shape:
            raise ValueError("a batch of channels cannot be called; pass it to sample_channel")
        fields = {
            name: value[link.ue_of_ports] if value.size > 1 else value.reshape(())
            for name, value in _leaves(seen).items()
        }
        taps = draw_taps(key, link, profile_of(self.model), self.correlation, fields)
        is_valid = ranges.is_in_range(seen, _limits(self.correlation))
        return taps._replace(gains=jnp.where(is_valid, taps.gains, jnp.nan))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes that all leaves share."""
        return self.timing_offset.shape[:-1]

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed, checked like a new one."""
        leaves, written = _leaves(self), {entry.name: entry for entry in self._given}
        kinds = [entry.kind for entry in self._given]
        shapes = [entry.batch_shape for entry in self._given]
        if np.broadcast_shapes(*shapes) != self.batch_shape:
            # A tree map has changed the axes, and any field may vary along them.
            if "list" not in kinds:
                shape = self.batch_shape
                written = {name: _Given(name, shape, "") for name in leaves if shape}
        elif "list" in kinds or any(
            isinstance(value, _LISTS) and name not in _PER_UE for name, value in changes.items()
        ):
            # Copies along a list's axis would otherwise stay behind as a batch.
            for name, leaf in leaves.items():
                shape = written[name].batch_shape if name in written else ()
                index = (0,) * (len(self.batch_shape) - len(shape)) + tuple(map(slice, shape))
                leaves[name] = (leaf if checks.is_traced(leaf) else np.asarray(leaf))[index]
        kept = {"model": self.model, "correlation": self.correlation} | leaves
        named = _parse_name(changes.get("model", self.model))[1]
        fields: dict[str, Any] = kept | dict.fromkeys(named) | changes
        new = type(self)(**fields)
        changes = changes | named
        entries = [entry for entry in written.values() if entry.name not in changes]
        entries += [entry for entry in new._given if entry.name in changes]
        new._set(_given=tuple(sorted(entries)))
        return new


def for_ues(channel: TdlChannel, num_ues: int) -> TdlChannel:
    """Return the channel as a group of so many UEs sees it, for use within the package.

    A field that lists the UEs then has them on an axis after those of the batch.
    """
    for name in _PER_UE:
        if (count := getattr(channel, name).shape[-1]) not in (1, num_ues):
            raise ValueError(
                f"{name} has {count} values on its last axis, which counts UEs, but the group has "
                f"{num_ues}; set the group's layers_per_ue, or for a batch pass shape ({count}, 1)"
            )
    listed = []
    for name, shape, kind in channel._given:
        # `vmap` may have taken the axis away.
        if num_ues == 1 or not shape == channel.batch_shape[-1:] == (num_ues,):
            continue
        if kind == "list":
            listed.append(name)
        elif kind == "array":
            warnings.warn(
                f"{name} is an array of {num_ues} values, which makes a batch, although the group "
                f"has {num_ues} UEs; for one value for each UE pass tuple({name}), and for a batch "
                f"give it a second axis, as in {name}[:, None]",
                stacklevel=4,
            )
    seen = copy.copy(channel)
    seen._set(_given=(), **(_split_off_ues(channel, listed) if listed else {}))
    return seen


def _split_off_ues(channel: TdlChannel, listed: list[str]) -> dict[str, Array]:
    """Make the last batch axis that of the UEs in the listed fields. Arrays keep their own."""
    sizes = [entry.batch_shape[-1] for entry in channel._given if entry.name not in listed]
    outer, last = channel.batch_shape[:-1], slice(max(sizes)) if sizes else 0
    leaves = {}
    for name, leaf in _leaves(channel).items():
        value = leaf if checks.is_traced(leaf) else np.asarray(leaf)
        if name not in listed:
            leaves[name] = checks.leaf(value[(*(slice(None),) * len(outer), last)], np.float32)
        elif sizes:
            shape = (*outer, max(sizes), value.shape[-1])
            leaves[name] = checks.leaf(value[..., None, :], np.float32, shape)
    return leaves


def _limits(level: str) -> ranges.Ranges:
    """One correlation on top of another would change the channel's power."""
    unused = (0, 0, f" (leave it out with correlation={level!r})")
    names = ("antenna_correlation", "layer_correlation") if any(LEVELS[level]) else ()
    return _RANGES | dict.fromkeys(names, unused)


def _leaves(channel: TdlChannel) -> dict[str, Any]:
    return {name: value for name in _RANGES if (value := getattr(channel, name)) is not None}


def _kind(name: str, value: Any, batch_shape: tuple[int, ...]) -> str:
    if name in _PER_UE or len(batch_shape) != 1:
        return ""
    return "list" if isinstance(value, _LISTS) else "array"


def _parse_name(name: Any) -> tuple[Any, dict[str, Any]]:
    """The model, and the other fields that a name such as TDLC300-100 Low sets."""
    found = _NAME.fullmatch(name.strip()) if isinstance(name, str) else None
    model = f"TDL-{found[1].upper()}" if found else name
    if not isinstance(model, DelayProfile) and not (found and model in profiles()):
        raise ValueError(
            f"model must be one of {', '.join(map(repr, profiles()))}, one of those as the "
            f"standard spells it, such as 'TDLC300-100', or a DelayProfile, got {name!r}"
        )
    named = {"doppler": found[2] and float(found[2]), "correlation": found[3]} if found else {}
    return model, {field: value for field, value in named.items() if value is not None}


def _check_spread(model: str | DelayProfile, delay_spread: Any) -> None:
    if profile_of(model).scalable and delay_spread is None:
        raise ValueError(
            f"{model} needs a delay_spread in seconds: nr.TdlChannel({model!r}, 300e-9)"
        )
    if not profile_of(model).scalable and delay_spread is not None:
        if isinstance(model, DelayProfile):
            raise ValueError("a DelayProfile has its delays in seconds, and takes no delay_spread")
        raise ValueError(
            f"{model} has fixed delays and takes no delay_spread; to scale them, use {model[:5]}"
        )

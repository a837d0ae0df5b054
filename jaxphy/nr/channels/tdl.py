"""What a tapped-delay-line channel is: a profile, and how the UEs move and are tuned."""

import copy
import warnings
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float32

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape
from jaxphy._core.struct import Struct, static
from jaxphy.nr.channels.profiles import profiles
from jaxphy.nr.grid.group import UeGroup, layers_of_ues

_MAX_SECONDS = 1e-3
_MAX_HZ = 1e6
_RANGES = {
    "delay_spread": (0, _MAX_SECONDS, " seconds (300 ns is 300e-9)"),
    "doppler": (0, _MAX_HZ, " Hz"),
    "antenna_correlation": (0, 1, ""),
    "layer_correlation": (0, 1, ""),
    "timing_offset": (-_MAX_SECONDS, _MAX_SECONDS, " seconds (1 µs is 1e-6)"),
    "frequency_offset": (-_MAX_HZ, _MAX_HZ, " Hz"),
}
_LISTS = (list, tuple, range)
_PER_UE = ("timing_offset", "frequency_offset")


class _Given(NamedTuple):
    """How a field was written. Only the group that it meets can tell what a flat list means."""

    name: str
    batch_shape: tuple[int, ...]
    kind: str  # "list" or "array" if it is flat, and otherwise ""


class TdlChannel(Struct):
    """The statistics of a fading channel. `sample_channel` and `simulate_slot` draw from them.

    Every field but `model` is a float32 leaf, to be traced, batched or differentiated.

    For a group of several UEs, a flat tuple or list with an entry for each is one value for each
    UE, in any field. Otherwise `delay_spread`, `doppler` and the correlations make a batch of
    whatever axes they have, with a warning if a flat array is as long as the group has UEs.
    `batch_shape` knows no group, and counts such a list as a batch.

    Attributes:
        model: "TDL-A" to "TDL-E" of TR 38.901, or a fixed profile of TS 38.101-4: "TDL-A10",
            "TDL-A30", "TDL-B100", "TDL-C60", "TDL-C300", "TDL-D10" or "TDL-D30". Static.
        delay_spread: The RMS delay spread in seconds. A fixed profile takes none.
        doppler: The largest Doppler shift in Hz.
        timing_offset: How late the signal is, in seconds: one value, or one for each UE.
        frequency_offset: In Hz: one value, or one for each UE.
        antenna_correlation: Between neighbouring receive antennas, 0 to 1. Antennas n apart
            have its nth power.
        layer_correlation: The same between the layers of one UE.
    """

    model: str = static()
    delay_spread: Float32[Array, "..."] | None
    doppler: Float32[Array, "..."]
    timing_offset: Float32[Array, "... ue"]
    frequency_offset: Float32[Array, "... ue"]
    antenna_correlation: Float32[Array, "..."]
    layer_correlation: Float32[Array, "..."]
    _given: tuple[_Given, ...] = static()  # the fields that came with batch axes

    def __init__(
        self,
        model: str,
        delay_spread: Any = None,
        *,
        doppler: Any = 0.0,
        timing_offset: Any = 0.0,
        frequency_offset: Any = 0.0,
        antenna_correlation: Any = 0.0,
        layer_correlation: Any = 0.0,
    ) -> None:
        _check_model(model, delay_spread)
        given = {
            "doppler": doppler,
            "timing_offset": timing_offset,
            "frequency_offset": frequency_offset,
            "antenna_correlation": antenna_correlation,
            "layer_correlation": layer_correlation,
        } | ({} if delay_spread is None else {"delay_spread": delay_spread})
        values = {name: _check_range(name, value) for name, value in given.items()}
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
        self._set(**{"model": model, "delay_spread": None, "_given": written} | leaves)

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
        new = type(self)(**{"model": self.model} | leaves | changes)
        entries = [entry for entry in written.values() if entry.name not in changes]
        entries += [entry for entry in new._given if entry.name in changes]
        new._set(_given=tuple(sorted(entries)))
        return new


def check_channel(channel: Any, group: UeGroup) -> TdlChannel:
    """Return the channel as this group sees it, for use within the package.

    A field that lists the UEs then has them on an axis after those of the batch.
    """
    checks.instance("channel", channel, TdlChannel, 'build one with nr.TdlChannel("TDL-C", 300e-9)')
    num_ues = len(layers_of_ues(group))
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
                stacklevel=3,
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


def _leaves(channel: TdlChannel) -> dict[str, Any]:
    return {name: value for name in _RANGES if (value := getattr(channel, name)) is not None}


def _kind(name: str, value: Any, batch_shape: tuple[int, ...]) -> str:
    if name in _PER_UE or len(batch_shape) != 1:
        return ""
    return "list" if isinstance(value, _LISTS) else "array"


def is_in_range(channel: TdlChannel) -> Bool[Array, ""]:
    """Whether the leaves of one channel obey the rules that the constructor applies to numbers."""
    rules = [
        jnp.all((value >= low) & (value <= high))
        for name, (low, high, _) in _RANGES.items()
        if (value := getattr(channel, name)) is not None
    ]
    return jnp.all(jnp.stack(rules))


def _check_model(model: Any, delay_spread: Any) -> None:
    checks.choice("model", model, profiles())
    if profiles()[model].scalable and delay_spread is None:
        raise ValueError(f"{model} needs a delay_spread in seconds, such as 300e-9")
    if not profiles()[model].scalable and delay_spread is not None:
        raise ValueError(
            f"{model} has fixed delays and takes no delay_spread; to scale them, use {model[:5]}"
        )


def _check_range(name: str, value: Any) -> Any:
    low, high, unit = _RANGES[name]
    value = checks.reals(name, value)
    if not checks.is_traced(value) and (outside := value[(value < low) | (value > high)]).size:
        raise ValueError(f"{name} must be in {low:g}..{high:g}{unit}, got {outside[0]:g}")
    return value

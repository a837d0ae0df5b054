"""What a tapped-delay-line channel is: a profile, and how the UEs move and are tuned."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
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
_PER_UE = ("timing_offset", "frequency_offset")


class TdlChannel(Struct):
    """The statistics of a fading channel. `sample_channel` and `simulate_slot` draw from them.

    Every field but `model` is a float32 leaf, to be traced, batched or differentiated.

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

    def __init__(
        self,
        model: str,
        delay_spread: ArrayLike | None = None,
        *,
        doppler: ArrayLike = 0.0,
        timing_offset: Any = 0.0,
        frequency_offset: Any = 0.0,
        antenna_correlation: ArrayLike = 0.0,
        layer_correlation: ArrayLike = 0.0,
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
        batch = common_batch_shape(
            **{name: x.shape[:-1] if name in _PER_UE else x.shape for name, x in values.items()}
        )
        leaves = {
            name: checks.leaf(
                x, np.float32, batch + ((x.shape[-1:] or (1,)) if name in _PER_UE else ())
            )
            for name, x in values.items()
        }
        self._set(**{"model": model, "delay_spread": None} | leaves)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes that all leaves share."""
        return self.doppler.shape


def check_channel(channel: Any, group: UeGroup) -> None:
    checks.instance("channel", channel, TdlChannel, 'build one with nr.TdlChannel("TDL-C", 300e-9)')
    num_ues = len(layers_of_ues(group))
    for name in _PER_UE:
        if (count := getattr(channel, name).shape[-1]) not in (1, num_ues):
            raise ValueError(
                f"{name} has {count} values on its last axis, which counts UEs, but the group has "
                f"{num_ues}; set the group's layers_per_ue, or for a batch pass shape ({count}, 1)"
            )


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

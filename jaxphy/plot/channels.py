"""Channel estimates across frequency."""

from typing import TYPE_CHECKING

import numpy as np
from jax.typing import ArrayLike

from jaxphy._core import checks
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from jaxphy.plot import style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FLOOR_DB = 60  # below the peak


def channel_estimate(
    h: ArrayLike, true_channel: ArrayLike | None = None, *, antenna: int = 0, position: int = 0
) -> "Figure":
    """Draw the gain and phase of each layer at one antenna and DM-RS position.

    Args:
        h: `[antenna, layer, position, subcarrier]`, from `estimate_channel`, or with the 14
            symbols in place of positions.
        true_channel: Drawn dashed, if given: the same shape, or without the position axis.
        antenna: The antenna to show.
        position: The DM-RS position or the symbol to show.
    """
    import matplotlib.pyplot as plt

    estimate = np.asarray(checks.array("h", h))
    if estimate.ndim != 4:
        raise ValueError(
            f"h must be [antenna, layer, position, subcarrier], got shape {estimate.shape}; "
            "pass one entry of a batch, such as np.asarray(h)[0]"
        )
    antenna = checks.static_int("antenna", antenna, 0, estimate.shape[0] - 1)
    position = checks.static_int("position", position, 0, estimate.shape[2] - 1)
    truth = None if true_channel is None else _like(estimate, true_channel)[antenna, :, position]
    layers = estimate[antenna, :, position]

    figure, (gain, phase) = style.subplots(2, size=(style.WIDTH, 5), sharex=True)
    colours = plt.get_cmap("tab10" if len(layers) <= 10 else "tab20")
    for index, layer in enumerate(layers):
        gain.plot(decibels(layer), color=colours(index), label=f"Layer {index}")
        phase.plot(_turns(layer), color=colours(index))
    for index, layer in enumerate(() if truth is None else truth):
        label = None if index else "True channel"
        gain.plot(decibels(layer), label=label, **style.REFERENCE)
        # Unwrapped apart, the two could slip by a whole turn in a deep fade.
        lead = np.angle(layer * layers[index].conj()) / (2 * np.pi)
        phase.plot(_turns(layers[index]) + lead, **style.REFERENCE)

    time = "symbol" if estimate.shape[2] == SYMBOLS_PER_SLOT else "DM-RS position"
    gain.set(ylabel="Gain (dB)", title=f"Antenna {antenna}, {time} {position}")
    phase.set(ylabel="Unwrapped phase (turns)", xlabel="Subcarrier of the allocation")
    phase.set(xlim=(0, layers.shape[-1] - 1))
    for axes in (gain, phase):
        style.add_grid(axes)
    style.add_legend(figure)
    return figure


def _like(estimate: np.ndarray, true_channel: ArrayLike) -> np.ndarray:
    truth = np.asarray(checks.array("true_channel", true_channel))
    without_positions = estimate[:, :, 0].shape
    if truth.shape not in (estimate.shape, without_positions):
        raise ValueError(
            f"true_channel must have shape {estimate.shape} or {without_positions}, "
            f"got {truth.shape}; to match all 14 symbols, pass h through nr.interpolate_time"
        )
    return np.broadcast_to(truth if truth.ndim == 4 else truth[:, :, None], estimate.shape)


def decibels(channel: np.ndarray) -> np.ndarray:
    gain = 20 * np.log10(np.maximum(abs(channel), np.finfo(np.float32).tiny))
    return np.maximum(gain, gain[np.isfinite(gain)].max(initial=-np.inf) - _FLOOR_DB)


def _turns(channel: np.ndarray) -> np.ndarray:
    return np.unwrap(np.angle(np.nan_to_num(channel))) / (2 * np.pi)

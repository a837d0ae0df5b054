"""A received slot at a glance."""

from typing import TYPE_CHECKING

import numpy as np

from jaxphy._core import checks
from jaxphy.nr.grid.carrier import Carrier, check_carrier
from jaxphy.nr.link.results import Received
from jaxphy.plot import style
from jaxphy.plot.channels import decibels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from jaxphy.nr.recording.synchronization import Synchronization

_MAX_POINTS = 5000  # of each UE
_REACH = 1.6  # The outermost point of 256-QAM lies at 1.15.
_OVERSAMPLING = 8


def decoded_slot(
    received: Received,
    synchronization: "Synchronization | None" = None,
    carrier: Carrier | None = None,
) -> "Figure":
    """Draw each UE's constellation, each layer's channel, and the timing peak.

    Args:
        received: From `receive`, for one slot.
        synchronization: From `synchronize`. Without it, the peak is the channel's impulse response.
        carrier: That of `synchronize`, to give its time in µs.
    """
    import matplotlib.pyplot as plt

    checks.instance("received", received, Received, "pass the result of nr.receive")
    if received.crc_ok.ndim > 1:
        raise ValueError(
            f"received must be one slot, got a batch of shape {received.crc_ok.shape[:-1]}"
        )
    figure = plt.figure(figsize=(style.WIDTH + 2, style.HEIGHT + 0.6), layout="constrained")
    panels = figure.subplot_mosaic("ab;ac", width_ratios=(1, 1.1))
    h = np.nan_to_num(np.asarray(received.h))
    _draw_constellation(panels["a"], received)
    _draw_channel(panels["b"], h)
    if synchronization is None:
        _draw_response(panels["c"], h)
    else:
        _draw_peak(panels["c"], synchronization, carrier)
    for axes in panels.values():
        style.add_grid(axes)
    return figure


def _draw_constellation(axes: "Axes", received: Received) -> None:
    for ue, (data, crc_ok) in enumerate(zip(received.equalized, received.crc_ok, strict=True)):
        symbols = np.ravel(data.symbols)
        symbols = symbols[:: -(-len(symbols) // _MAX_POINTS)]
        size = 4 if len(symbols) < _MAX_POINTS / 5 else 1.5
        label = f"UE {ue}: CRC {'ok' if crc_ok else 'failed'}"
        axes.plot(symbols.real, symbols.imag, ".", markersize=size, label=label, rasterized=True)
    axes.set(title="Equalised symbols", xlabel="In phase", ylabel="Quadrature", aspect="equal")
    axes.set(xlim=(-_REACH, _REACH), ylim=(-_REACH, _REACH))
    axes.legend(loc="upper center", ncols=2, frameon=False, markerscale=2)


def _draw_channel(axes: "Axes", h: np.ndarray) -> None:
    """Symbols and subcarriers on which nothing was sent are zeros in `h`."""
    power, count = (abs(h.astype(complex)) ** 2).sum(axis=(0, 2)), (h != 0).sum(axis=(0, 2))
    gains = np.where(count > 0, decibels(np.sqrt(power / np.maximum(count, 1))), np.nan)
    for layer, gain in enumerate(gains):
        axes.plot(gain, label=f"Layer {layer}")
    low, high = axes.get_ylim()
    axes.set(title="Channel, mean of antennas and symbols", ylim=(min(low, high - 6), high + 1))
    axes.set(xlabel="Subcarrier of the allocation", ylabel="Gain (dB)")
    if len(gains) > 1:
        style.add_legend(axes)


def _draw_response(axes: "Axes", h: np.ndarray) -> None:
    symbol = h[:, :, abs(h).sum(axis=(0, 1, 3)).argmax()]
    size = _OVERSAMPLING * h.shape[-1]
    taps = np.fft.fftshift(np.linalg.norm(np.fft.ifft(symbol.astype(complex), size), axis=0), -1)
    delays = np.fft.fftshift(np.fft.fftfreq(size))
    axes.plot(100 * delays, (decibels(taps) - decibels(taps).max()).T)
    axes.set(title="Impulse response", xlim=(-15, 15), ylim=(-40, 3))
    axes.set(xlabel="Delay (% of a symbol; the normal prefix is 7)", ylabel="Power (dB)")


def _draw_peak(axes: "Axes", found: "Synchronization", carrier: Carrier | None) -> None:
    scale, unit = 1.0, "symbols"
    if carrier is not None:
        check_carrier(carrier)
        scale, unit = 1e6 / carrier.subcarrier_spacing, "µs"
    profile = np.asarray(found.profile)
    axes.plot(np.linspace(-scale, scale, len(profile)), profile, linewidth=1)
    title = "Timing peak" if found.detected else "Best peak, which is not significant"
    axes.set(title=title, xlim=(-scale, scale), ylim=(0, 1.05))
    axes.set(xlabel=f"Start of the slot, from the peak ({unit})", ylabel="Correlation")

"""Block error rates against SNR."""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from jaxphy.nr.studies.curves import BlerCurves, check_curves
from jaxphy.plot import style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LABELS = {
    "least_squares": "Least squares",
    "mmse": "cuPHY's filter",
    "auto": "Default",
    "adaptive": "Adaptive",
    "true": "True channel",
}


def bler_curves(curves: BlerCurves, title: str | None = None) -> "Figure":
    """Draw the result of `nr.simulate_bler` with its 95% intervals, in a panel for each UE.

    A point without errors has no place on the logarithmic axis. A triangle marks its upper limit.
    """
    check_curves(curves)
    order, num_ues = np.argsort(curves.snr_db), curves.num_errors.shape[-1]
    snr_db = curves.snr_db[order]
    rate, low, high = (x[:, order] for x in (curves.bler, *curves.interval()))
    size = style.WIDTH + 4 * (num_ues - 1), style.HEIGHT
    figure, panels = style.subplots(1, num_ues, size=size, sharey=True, squeeze=False)
    for ue, axes in enumerate(panels[0]):
        lines = []
        for index, (name, marker) in enumerate(
            zip(curves.estimators, itertools.cycle("osD^P"), strict=False)
        ):
            at, colour = (index, slice(None), ue), f"C{index}"
            seen, clean = rate[at] > 0, rate[at] == 0
            label = _LABELS.get(name, name)
            (line,) = axes.plot(
                snr_db[seen],
                rate[at][seen],
                marker=marker,
                markersize=style.MARKER_SIZE,
                color=colour,
                label=label,
            )
            lines.append((line, label))
            axes.vlines(snr_db[seen], low[at][seen], high[at][seen], color=colour, linewidth=1)
            axes.plot(snr_db[clean], high[at][clean], "v", color=colour, fillstyle="none")
        axes.set(yscale="log", xlabel="SNR of a layer at an antenna (dB)")
        axes.set_title(f"UE {ue}" if num_ues > 1 else "")
        style.add_grid(axes, "both")
    first = panels[0, 0]
    # The interval of a lone error would add two empty decades.
    lowest = np.where(rate > 0, rate, high).min()
    first.set(ylabel="Block error rate", ylim=(min(lowest / 3, 0.1), 1.2))
    if (rate == 0).any():
        panels[0, -1].plot([], [], "kv", fillstyle="none", label="No errors: upper limit")
    style.add_legend(panels[0, -1], lines)
    if title:
        style.set_verbatim(figure.suptitle(""), title)
    return figure

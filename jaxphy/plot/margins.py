"""A receiver's margins to the requirements of TS 38.104."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxphy._core import checks
from jaxphy.nr.studies.conformance import Conformance
from jaxphy.plot import style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = {"pass": "C0", "undecided": "C1", "fail": "C3"}


def conformance_margins(results: Sequence[Conformance], title: str | None = None) -> "Figure":
    """Draw a bar for each result of `nr.check_conformance`, with its 95% interval."""
    checks.static_int("the number of results", len(results), 1, 1000)
    for result in results:
        checks.instance("each of results", result, Conformance, "get them from check_conformance")
    figure, axes = style.subplots(size=(style.WIDTH, 1.2 + 0.2 * len(results)))
    bars = {}
    for place, result in enumerate(results):
        colour, required = _COLOURS[result.verdict], result.requirement.snr_db
        if np.isfinite(result.margin_db):
            bars[result.verdict] = axes.barh(place, result.margin_db, color=colour)
            axes.hlines(place, required - result.high_db, required - result.low_db, color="k")
        else:
            axes.text(0, place, f" {result.verdict}: no SNR found", color=colour, va="center")
    axes.axvline(0, **style.REFERENCE)
    axes.set_yticks(range(len(results)), [""] * len(results), fontsize="small")
    axes.set_yticklabels(map(_label, results), parse_math=False)
    axes.set(xlabel="Required less measured SNR (dB)", ylim=(len(results) - 0.4, -0.6))
    axes.grid(True, axis="x", alpha=style.STYLE["grid.alpha"])
    style.add_legend(axes, [(bar, verdict) for verdict, bar in bars.items()])
    if title:
        style.set_verbatim(figure.suptitle(""), title)
    return figure


def _label(result: Conformance) -> str:
    row = result.requirement
    sizes = f" of {row.num_csi1_bits} + {row.num_csi2_bits} bits" if row.num_csi1_bits else ""
    metric = "" if row.metric.startswith("throughput") else f", {row.metric}{sizes}"
    return f"{row.frc.removeprefix('G-FR1-')}, {row.channel}, {row.num_antennas} antennas{metric}"

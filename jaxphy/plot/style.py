"""The look that all figures share."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

WIDTH, HEIGHT = 8.0, 4.0  # inches

# The helpers below apply these one by one. Within `rc_context`, a notebook's first figure would
# load its backend, and leaving the context would undo the settings that display figures.
STYLE: Mapping[str, Any] = MappingProxyType(
    {
        "figure.figsize": (WIDTH, HEIGHT),
        "figure.constrained_layout.use": True,
        "axes.grid": True,
        "grid.alpha": 0.3,
        "legend.frameon": False,
        "lines.markersize": 4,
    }
)
MARKER_SIZE = STYLE["lines.markersize"]
REFERENCE: Mapping[str, Any] = {"color": "k", "linestyle": "--", "linewidth": 0.8}


def subplots(*grid: int, size: tuple[float, float] = (WIDTH, HEIGHT), **options: Any) -> Any:
    import matplotlib.pyplot as plt

    return plt.subplots(*grid, figsize=size, layout="constrained", **options)


def add_grid(axes: "Axes", which: Any = "major") -> None:
    axes.grid(True, which, alpha=STYLE["grid.alpha"])


def add_legend(owner: "Axes | Figure", *entries: Any) -> None:
    """To the right of one panel or of all, where it can hide no data."""
    from matplotlib.axes import Axes

    place: dict[str, Any] = {"loc": "outside right upper"}
    if isinstance(owner, Axes):
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    owner.legend(*entries, frameon=STYLE["legend.frameon"], **place)

"""The look that all figures share."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from jaxphy._files.text import printable

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.container import Container
    from matplotlib.figure import Figure
    from matplotlib.text import Text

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


def set_verbatim(artist: "Text", text: object) -> None:
    """Show a user's text as it is. Matplotlib would read what lies between two $ as TeX."""
    lines = map(printable, str(text).split("\n"))
    artist.set(text="\n".join(lines), parse_math=False, usetex=False)


def add_legend(
    owner: "Axes | Figure", named: Sequence[tuple["Artist | Container", str]] = ()
) -> None:
    """To the right of one panel or of all, where it can hide no data.

    `named` come with a user's labels, which Matplotlib would drop if they began with an underscore.
    """
    from matplotlib.axes import Axes

    handles: list[Any] = [handle for handle, _ in named]
    for axes in [owner] if isinstance(owner, Axes) else owner.axes:
        handles += [x for x in axes.get_legend_handles_labels()[0] if x not in handles]
    place: dict[str, Any] = {"loc": "outside right upper"}
    if isinstance(owner, Axes):
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    legend = owner.legend(handles, [""] * len(handles), frameon=STYLE["legend.frameon"], **place)
    for index, (text, handle) in enumerate(zip(legend.get_texts(), handles, strict=True)):
        if index < len(named):
            set_verbatim(text, named[index][1])
        else:
            text.set_text(handle.get_label())

"""What commands write: warnings, and files that are checked before any work and written whole."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from jaxphy._core.stderr import stderr
from jaxphy._files.atomic import atomic_write, check_writable
from jaxphy._files.text import printable

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def report(message: str) -> None:
    """One line on standard error. It may quote a file, which must not act on the terminal."""
    print("jaxphy:", printable(" ".join(message.split())), file=stderr)


def warn(message: str) -> None:
    report(f"warning: {message}")


def check_output(
    flag: str, path: Path, suffixes: Collection[str], inputs: Collection[Path | None] = ()
) -> None:
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{flag} must end in {' or '.join(suffixes)}, got {path}")
    if not path.parent.is_dir():
        raise ValueError(f"{flag} is in a folder that does not exist: {path.parent}")
    if path.is_dir():
        raise ValueError(f"{flag} must be a file, but {path} is a folder")
    for source in inputs:
        if source and source.exists() and path.exists() and path.samefile(source):
            raise ValueError(f"{flag} would overwrite the input {source}; choose another name")
    check_writable(path)
    if not os.access(folder := path.resolve().parent, os.W_OK):
        raise ValueError(f"{flag} is in a folder that cannot be written: {folder}")


def save_plot(path: Path, draw: Callable[..., Any], *arguments: Any) -> None:
    import matplotlib

    matplotlib.use("agg")  # A command never opens a window.
    import matplotlib.pyplot as plt

    figure = draw(*arguments)
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)
    plt.close(figure)

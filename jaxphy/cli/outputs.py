"""What commands write: warnings, and files that are checked before any work and written whole."""

import itertools
import os
import shutil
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


def loses_nothing(path: Path, text: str) -> bool:
    """Whether the file is absent, or has no line that `text` lacks."""
    if not path.exists():
        return True
    content = text.encode()
    if path.stat().st_size > len(content):
        return False
    return set(path.read_bytes().splitlines()) <= set(content.splitlines())


def save_results(path: Path, text: str) -> None:
    """Other results in that file are kept in a backup, as they took long to get."""
    backup = None
    if not loses_nothing(path, text):
        names = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
        backup = next(name for name in names if not name.exists())
        with atomic_write(backup) as file, path.open("rb") as earlier:
            shutil.copyfileobj(earlier, file)
    with atomic_write(path) as file:
        file.write(text.encode())
    if backup:
        warn(f"the earlier {path} is now {backup}")


def save_plot(path: Path, draw: Callable[..., Any], *arguments: Any) -> None:
    import matplotlib

    matplotlib.use("agg")  # A command never opens a window.
    import matplotlib.pyplot as plt

    figure = draw(*arguments)
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)
    plt.close(figure)

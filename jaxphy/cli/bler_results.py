"""Where `jaxphy bler` keeps its points, so that no end of the process loses one."""

import contextlib
import hashlib
import itertools
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from jaxphy._files.atomic import atomic_write
from jaxphy.cli.outputs import warn
from jaxphy.nr.files.curves import as_csv, load_bler, save_bler
from jaxphy.nr.studies.curves import BlerCurves


class Results:
    """A sweep's finished points, which go to `out` or else to standard output.

    Until the sweep ends they are also in a file named after its settings. Only the same sweep
    finds that file, so it can resume from it and no other overwrites it. A search changes its
    points as it goes, so `out` gets them only at its end, and standard output has its answer.
    """

    def __init__(self, out: Path | None, settings: object, is_search: bool) -> None:
        self.out, self.partial, self.is_search = out, None, is_search
        self.curves: BlerCurves | None = None
        if out:
            digest = hashlib.sha256(ascii(settings).encode()).hexdigest()[:10]
            self.partial = out.with_name(f"{out.stem[:200]}.partial-{digest}.csv")
            if self.partial.exists():
                self.curves = load_bler(self.partial)
                warn(f"resuming from the finished points in {self.partial}")

    def keep(self, curves: BlerCurves) -> None:
        self.curves = curves
        if self.out and self.partial:
            with self._printed_on_failure(curves):
                save_bler(self.partial, curves)
                if not self.is_search and _loses_nothing(self.out, curves):
                    save_bler(self.out, curves)

    def finish(self, curves: BlerCurves) -> None:
        if not (self.out and self.partial):
            sys.stdout.write("" if self.is_search else as_csv(curves))
            return
        with self._printed_on_failure(curves):
            backup = None if _loses_nothing(self.out, curves) else _back_up(self.out)
            save_bler(self.out, curves)
        self.partial.unlink(missing_ok=True)
        if backup:
            warn(f"the earlier {self.out} is now {backup}")

    def break_off(self, curves: BlerCurves) -> None:
        if self.out:
            self.keep(curves)  # The interruption may have come in the middle of that.
            warn(f"interrupted; the finished points are in {self.partial}; run again to resume")
        else:
            sys.stdout.write(as_csv(curves))
            warn("interrupted; the results hold only the finished points")

    @contextlib.contextmanager
    def _printed_on_failure(self, curves: BlerCurves) -> Iterator[None]:
        try:
            yield
        except OSError:
            sys.stdout.write(as_csv(curves))  # They took long to get.
            raise


def _loses_nothing(path: Path, curves: BlerCurves) -> bool:
    """Whether the file is absent, or holds nothing but some of these results."""
    if not path.exists():
        return True
    content = as_csv(curves).encode()
    return path.stat().st_size <= len(content) and set(path.read_bytes().splitlines()) <= set(
        content.splitlines()
    )


def _back_up(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
    backup = next(name for name in names if not name.exists())
    with atomic_write(backup) as file, path.open("rb") as earlier:
        shutil.copyfileobj(earlier, file)
    return backup

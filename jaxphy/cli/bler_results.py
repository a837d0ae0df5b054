"""Where `jaxphy bler` keeps its points, so that no end of the process loses one."""

import contextlib
import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path

from jaxphy.cli.outputs import loses_nothing, save_results, warn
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
                if not self.is_search and loses_nothing(self.out, as_csv(curves)):
                    save_bler(self.out, curves)

    def finish(self, curves: BlerCurves) -> None:
        if not (self.out and self.partial):
            sys.stdout.write("" if self.is_search else as_csv(curves))
            return
        with self._printed_on_failure(curves):
            save_results(self.out, as_csv(curves))
        self.partial.unlink(missing_ok=True)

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

"""`jaxphy trigger`: finds the triggers of each event, prints them, and draws the best."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import Progress

from jaxphy import plot, trigger
from jaxphy._core.stderr import stderr
from jaxphy.trigger.files.readers import Event
from jaxphy.trigger.sliding_window import nhits_of_run

_HEADER = "time_ns,score,vertex,x_cm,y_cm,z_cm"
_HITS_PER_PUSH = 2**18
_PLOTTED_DURATION = 100_000  # ns


class Found(NamedTuple):
    time: int
    fraction: float
    score: int
    place: str  # the last four fields of its row


class Highlight(NamedTuple):
    """The event with the best trigger, or else the first."""

    hits: Event
    found: list[Found]


class VertexFinder:
    def __init__(
        self, search: trigger.Search, rules: trigger.Rules, method: Any, implementation: Any
    ) -> None:
        self.detector, self.readout_window = search.detector, rules.readout_window
        present = [search.num_water > 0, search.num_water < search.num_vertices]
        self.threshold: Any = np.asarray(rules.thresholds(search))[present]
        self._search, self._vertices = search, np.asarray(search.vertices)
        self._options = {"method": method, "implementation": implementation}
        self._stream = trigger.Stream(search, rules, **self._options)

    def find(self, hits: Event, advance: Callable[[float], None]) -> list[Found]:
        pmt, time = hits
        parts = []
        for first in range(0, len(pmt), _HITS_PER_PUSH):
            chunk = slice(first, first + _HITS_PER_PUSH)
            parts.append(self._stream.push(pmt[chunk], time[chunk]))
            advance(len(pmt[chunk]) / len(pmt))
        return [
            Found(int(time), 0, int(score), self._describe(vertex))
            for part in (*parts, self._stream.flush())
            for time, score, vertex in zip(part.time, part.score, part.vertex, strict=True)
        ]

    def trace(self, hits: Event, origin: int) -> tuple[Any, Any]:
        """Times from `origin`, and the score that meets the threshold."""
        shift = origin % self._search.bin_width
        own = trigger.as_hits(*hits, origin=origin - shift)
        best = trigger.best_vertices(own, self._search, **self._options)
        return np.asarray(best.time) - shift, best._ranking.merit(best)

    def _describe(self, vertex: int) -> str:
        coordinates = (f"{round(float(x), 2) + 0.0:.2f}" for x in self._vertices[vertex])  # no −0
        return ",".join([str(vertex), *coordinates])


class NHitsFinder:
    def __init__(self, detector: trigger.Detector, settings: trigger.NHits) -> None:
        self.detector, self.readout_window = detector, settings.readout_window
        self.threshold: Any = int(settings.threshold)
        self._settings = settings

    def find(self, hits: Event, advance: Callable[[float], None]) -> list[Found]:
        found: Any = nhits_of_run(*hits, self.detector, self._settings)
        columns = found.time.tolist(), found.fraction.tolist(), found.score.tolist()
        return [Found(*row, place=",,,") for row in zip(*columns, strict=True)]  # type: ignore[misc]

    def trace(self, hits: Event, origin: int) -> tuple[Any, Any]:
        time = np.sort(_calibrated(hits, self.detector, origin)[1])
        window = int(self._settings.window)
        return time, np.arange(1, len(time) + 1) - time.searchsorted(time - window)


Finder = VertexFinder | NHitsFinder


def print_triggers(finder: Finder, numbers: range, events: Iterator[Event]) -> Highlight:
    """Print the CSV once every event has been read, so that an error never leaves half a table."""
    several = len(numbers) > 1
    rows, num_hits, best_score = [_HEADER + ",event" * several], 0, -1
    highlight = Highlight((np.zeros(0, np.int32), np.zeros(0)), [])
    console = Console(file=stderr)
    console.quiet = not console.is_terminal  # Some versions end even a disabled bar with a newline.
    with Progress(console=console, transient=True, disable=console.quiet) as progress:
        task = progress.add_task("Searching", total=len(numbers))
        for done, (number, (pmt, time)) in enumerate(zip(numbers, events, strict=True), 1):
            order = np.argsort(time, kind="stable")
            hits = pmt[order], time[order]
            found = finder.find(hits, lambda share: progress.advance(task, share))
            progress.update(task, completed=done)
            rows += [f"{_time(x)},{x.score},{x.place}" + f",{number}" * several for x in found]
            num_hits += len(pmt)
            if (score := max((x.score for x in found), default=0)) > best_score:
                highlight, best_score = Highlight(hits, found), score
    print(*rows, sep="\n")
    print(f"Triggers: {len(rows) - 1:,}, from {num_hits:,} hits", file=stderr)
    return highlight


def draw(finder: Finder, highlight: Highlight) -> Any:
    """The score about the best trigger, and the hits that it reads out."""
    import matplotlib.pyplot as plt

    (pmt, time), found = highlight
    best = max(found, key=lambda x: x.score, default=None)
    first = int(time[0] // 1) if len(time) else 0
    origin = max(first, best.time - _PLOTTED_DURATION // 2) if best else first
    near = slice(*time.searchsorted([origin, origin + _PLOTTED_DURATION]))
    hits = pmt[near], time[near]
    origin = 0 if abs(origin) < _PLOTTED_DURATION else origin

    figure, (above, below) = plt.subplots(
        2, figsize=(9, 9.5), height_ratios=(1, 2.4), layout="constrained"
    )
    times, scores = finder.trace(hits, origin)
    shown = np.array([x.time - origin + x.fraction for x in found])
    shown = shown[(shown >= np.min(times, initial=0)) & (shown <= np.max(times, initial=0))]
    on_the_trace = np.interp(shown, times, scores) if len(shown) else shown
    marks = trigger.StreamTriggers(
        shown, on_the_trace, vertex=np.zeros(len(shown)), num_late_hits=0
    )
    plot.score_against_time(times, scores, threshold=finder.threshold, triggers=marks, axes=above)
    if origin:
        above.set_xlabel(f"Time from {origin} ns (µs)")

    pmt, delay = _calibrated(hits, finder.detector, best.time if best else origin)
    start, end = map(float, finder.readout_window)
    read = (delay >= start) & (delay <= end) if best else slice(None)
    plot.unrolled_tank(finder.detector, pmt[read], delay[read], axes=below)
    below.set_title(f"Readout of the trigger at {_time(best)} ns" if best else "No trigger")
    return figure


def _calibrated(hits: Event, detector: trigger.Detector, origin: int) -> Event:
    pmt, time = (column[np.asarray(detector.live)[hits[0]]] for column in hits)
    return pmt, time - origin - detector.time_offsets[pmt]


def _time(found: Found) -> str:
    picoseconds = 1000 * found.time + round(1000 * found.fraction)
    whole, rest = divmod(abs(picoseconds), 1000)
    return "-" * (picoseconds < 0) + f"{whole}.{rest:03}".rstrip("0").rstrip(".")

"""The work of one push: segments in flight, then coalescing and the gate across them."""

from concurrent.futures import Executor, Future
from typing import Any, Self

import numpy as np

from jaxphy.trigger.streaming.backlog import Backlog
from jaxphy.trigger.streaming.segments import Segmenter
from jaxphy.trigger.streaming.state import Position


class PendingSearch:
    """Without a pool, the segments are searched one after another."""

    def __init__(self, segmenter: Segmenter, pool: Executor | None, position: Position) -> None:
        self._segmenter, self._pool, self._position = segmenter, pool, position
        self._in_flight: list[Future[np.ndarray]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        for peaks in self._in_flight:
            peaks.cancel()

    def search(self, backlog: Backlog, stop: int, more_follows: bool = False) -> None:
        """Start on the bins before `stop`."""
        start = self._position.next_bin
        segments, next_bin = self._segmenter.plan(backlog, start, stop, more_follows)
        find_peaks = self._segmenter.find_peaks
        # Handing a lone segment to a thread would only cost time.
        if self._pool is None or (len(segments) == 1 and not more_follows):
            for segment in segments:
                self._in_flight.append(done := Future[np.ndarray]())
                done.set_result(find_peaks(segment))
        else:
            self._in_flight += [self._pool.submit(find_peaks, segment) for segment in segments]
        self._position = self._position._replace(next_bin=next_bin)

    def finish(self) -> tuple[np.ndarray, Position]:
        """Return the triggers as rows of bins, scores and vertices, and where they leave off."""
        next_group, next_open = self._position.next_group_bin, self._position.next_open_bin
        found = [np.zeros((3, 0), np.int64)]
        for peaks in self._in_flight:
            leaders, next_group = _thin_out(peaks.result(), next_group, self._segmenter.reach)
            triggers, next_open = _thin_out(leaders, next_open, self._segmenter.gate_reach)
            found.append(triggers)
        position = self._position._replace(next_group_bin=next_group, next_open_bin=next_open)
        return np.concatenate(found, axis=1), position


def _thin_out(rows: np.ndarray, resume: int, reach: int) -> tuple[np.ndarray, int]:
    """`keep_with_dead_time` for a short list on the host, whose first row holds bins."""
    bins, kept = rows[0], []
    successor, index = bins.searchsorted(bins + reach + 1).tolist(), int(bins.searchsorted(resume))
    while index < len(successor):
        kept.append(index)
        index = successor[index]
    return rows[:, kept], int(bins[kept[-1]]) + reach + 1 if kept else resume

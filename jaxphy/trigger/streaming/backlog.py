"""Hits that wait on the host, as runs sorted by time. Times are int64 or float64."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxphy._core import checks
from jaxphy.trigger.hits import MAX_FLOAT_TIME, MAX_WHOLE_TIME, check_columns, check_pmt_range

LONG_AGO = -(2**62)
_HITS_PER_TASK = 2**19

Map = Callable[..., Iterable[Any]]


class Run(NamedTuple):
    pmt: np.ndarray
    time: np.ndarray

    def between(self, start: int, stop: int) -> "Run":
        first, last = self.time.searchsorted((start, stop))
        return Run(self.pmt[first:last], self.time[first:last])

    def split(self, size: int) -> list["Run"]:
        cuts = (slice(first, first + size) for first in range(0, len(self.pmt), size))
        return [Run(self.pmt[cut], self.time[cut]) for cut in cuts]


class Backlog:
    """Runs may overlap in time. They are views of the caller's arrays, until `merged` copies."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._runs = [
            (run, floor(run.time[0]), floor(run.time[-1])) for run in runs if run.pmt.size
        ]

    def between(self, start: int, stop: int) -> list[Run]:
        runs = (run for run, first, last in self._runs if first < stop and last >= start)
        return [part for run in runs if (part := run.between(start, stop)).pmt.size]

    def peek(self, start: int, count: int) -> np.ndarray:
        """The first `count` times from `start` on, floored."""
        times = np.zeros(0, np.int64)
        for run, first, last in self._runs:
            if last >= start and (len(times) < count or first < times[-1]):
                ahead = run.time[run.time.searchsorted(start) :][:count]
                times = np.sort(np.concatenate([times, _floors(ahead)]), kind="stable")[:count]
        return times

    def merged(self, start: int) -> Run:
        """A copy of the hits from `start` on, as one run."""
        if not (runs := self.between(start, -LONG_AGO)):
            return Run(np.zeros(0, np.int32), np.zeros(0, np.int64))
        pmt = np.concatenate([run.pmt for run in runs], dtype=np.int32, casting="unsafe")
        return _sorted(Run(pmt, np.concatenate([run.time for run in runs])))


def admit(
    pmt: Any, time: Any, num_pmts: int, newest: int, tolerance: int, parallel_map: Map
) -> tuple[list[Run], int]:
    """Check a chunk. Return its hits but for the late ones, and the newest time so far.

    A hit is late if it is over `tolerance` ns older than one that arrived before it.
    """
    pmt, time = check_columns(pmt, time)
    if pmt.ndim != 1:
        raise ValueError(f"pmt and time must have one axis, got shape {pmt.shape}")
    pmt, time = checks.host_array("pmt", pmt, "iu"), checks.host_array("time", time, "iuf")
    tasks = Run(pmt, time).split(_HITS_PER_TASK)
    pieces = list(parallel_map(lambda task: _inspect(*task, num_pmts), tasks))
    newest_before = [newest]
    for _, _, latest in pieces:
        newest_before.append(max(newest_before[-1], latest))

    def keep_timely(piece: tuple[Run, bool, int], newest: int) -> Run:
        run, in_order, _ = piece
        if in_order:
            return run.between(newest - tolerance, -LONG_AGO)
        whole = _floors(run.time)
        timely = whole >= np.maximum(np.maximum.accumulate(whole), newest) - tolerance
        return _sorted(run if timely.all() else Run(run.pmt[timely], run.time[timely]))

    mapper = map if all(in_order for _, in_order, _ in pieces) else parallel_map
    return list(mapper(keep_timely, pieces, newest_before[:-1])), newest_before[-1]


def floor(time: Any) -> int:
    return int(time // 1)


def _inspect(pmt: np.ndarray, time: np.ndarray, num_pmts: int) -> tuple[Run, bool, int]:
    """Return checked hits, whether they are in order, and the latest time."""
    check_pmt_range(pmt.min(), pmt.max(), num_pmts)
    in_order = bool((time[1:] >= time[:-1]).all())  # never so with a NaN
    extremes = (time[0], time[-1]) if in_order else (time.min(), time.max())
    whole = time.dtype.kind in "iu"
    limit = MAX_WHOLE_TIME if whole else MAX_FLOAT_TIME
    for extreme in extremes:
        if not abs(extreme.item()) <= limit:
            remedy = "" if whole else "; float64 loses whole ns beyond that, so pass int64"
            raise ValueError(f"time must be finite and within ±{limit:g} ns, got {extreme}{remedy}")
    time = np.ascontiguousarray(time, np.int64 if whole else np.float64)
    return Run(pmt, time), in_order, floor(extremes[1].item())


def _floors(time: np.ndarray) -> np.ndarray:
    return time if time.dtype == np.int64 else np.floor(time).astype(np.int64)


def _sorted(run: Run) -> Run:
    order = np.argsort(run.time, kind="stable")  # quick on data that is nearly in order
    return Run(run.pmt[order], run.time[order])

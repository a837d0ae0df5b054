"""Hits that wait on the host, as runs sorted by time. Times are int64 or float64."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from jaxphy._core import checks
from jaxphy.trigger.hits import MAX_FLOAT_TIME, MAX_WHOLE_TIME, check_columns, check_pmt_range

LONG_AGO = -(2**62)
_HITS_PER_TASK = 2**20


class Run(NamedTuple):
    pmt: np.ndarray
    time: np.ndarray

    def between(self, start: int, stop: int) -> "Run":
        first, last = self.time.searchsorted((start, stop))
        return Run(self.pmt[first:last], self.time[first:last])


class Backlog:
    """Runs may overlap in time. They are views of the caller's arrays, until `merged` copies."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._runs: list[tuple[Run, int, int]] = []
        for run in runs:
            self.add(run)

    def add(self, run: Run) -> None:
        if run.pmt.size:
            self._runs.append((run, floor(run.time[0]), floor(run.time[-1])))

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
    pmt: Any, time: Any, num_pmts: int, newest: int, tolerance: int, pool: Executor | None = None
) -> Iterator[tuple[Run, int]]:
    """Check a chunk piece by piece. Yield each without its late hits, and the newest time so far.

    A hit is late if it is over `tolerance` ns older than one that arrived before it.
    """
    pmt, time = check_columns(pmt, time)
    if pmt.ndim != 1:
        raise ValueError(f"pmt and time must have one axis, got shape {pmt.shape}")
    pmt, time = checks.host_array("pmt", pmt, "iu"), checks.host_array("time", time, "iuf")
    cuts = [slice(first, first + _HITS_PER_TASK) for first in range(0, len(pmt), _HITS_PER_TASK)]
    each = pool.map if pool and len(cuts) > 1 else map
    for run in each(lambda cut: _put_in_order(pmt[cut], time[cut], num_pmts, tolerance), cuts):
        timely = run.between(newest - tolerance, -LONG_AGO)
        newest = max(newest, floor(run.time[-1]))
        yield timely, newest


def floor(time: Any) -> int:
    return int(time // 1)


def _put_in_order(pmt: np.ndarray, time: np.ndarray, num_pmts: int, tolerance: int) -> Run:
    """Check hits, drop those that are late among themselves, and sort the rest."""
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
    if in_order:
        return Run(pmt, time)
    floors = _floors(time)
    timely = floors >= np.maximum.accumulate(floors) - tolerance
    return _sorted(Run(pmt, time) if timely.all() else Run(pmt[timely], time[timely]))


def _floors(time: np.ndarray) -> np.ndarray:
    return time if time.dtype == np.int64 else np.floor(time).astype(np.int64)


def _sorted(run: Run) -> Run:
    order = np.argsort(run.time, kind="stable")  # quick on data that is nearly in order
    return Run(run.pmt[order], run.time[order])

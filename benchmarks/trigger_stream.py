"""`Stream`, from time-ordered arrays on the host to triggers, against real time."""

import statistics
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import timing
from benchmarks.checks import require
from benchmarks.tables import print_table
from benchmarks.trigger_workloads import hyper_k, simulate
from jaxphy import trigger

_CHECKED_DURATION = 30e3  # ns
_REPEATS = 7


def run() -> None:
    duration = 100e6 if timing.on_gpu() else 200e3
    data = simulate(duration)
    print(
        f"{duration / 1e6:g} ms of data: {len(data.pmt):,} hits, {len(data.event_time):,} events.\n"
    )
    header = [
        "Chunks",
        "Times",
        "Stream",
        "Triggers",
        "Wall time, ms",
        "Range, ms",
        "Against real time",
    ]
    print_table(header, _measure(data, duration))


def _measure(data: trigger.Simulation, duration: float) -> Iterator[list[Any]]:
    search, _ = hyper_k()
    whole = np.floor(data.time).astype(np.int64)
    cases = [
        (1, whole, False),
        (1, data.time, False),
        (1, whole, True),
        (10, whole, False),
        (100, whole, False),
    ]
    first, running = None, trigger.Stream(search)
    for num_chunks, times, new in cases:
        chunks = list(zip(*(np.array_split(x, num_chunks) for x in (data.pmt, times)), strict=True))
        found = _run(running, chunks)
        if first is None:
            check_against_model(data, first := found)
        require(np.array_equal(_rows(found), _rows(first)), "the triggers depend on the chunks")
        seconds = []
        for _ in range(_REPEATS):
            start = time.perf_counter()
            _run(trigger.Stream(search) if new else running, chunks)
            seconds.append(time.perf_counter() - start)
        median = statistics.median(seconds)
        yield [
            f"{num_chunks} of {duration / num_chunks / 1e6:g} ms",
            times.dtype,
            "new" if new else "running",
            f"{len(found):,}",
            f"{1e3 * median:,.0f}",
            f"{1e3 * min(seconds):,.0f} to {1e3 * max(seconds):,.0f}",
            f"{duration / 1e9 / median:.3g}×",
        ]


def _run(stream: trigger.Stream, chunks: list[Any]) -> trigger.StreamTriggers:
    return sum(stream.push(*chunk) for chunk in chunks) + stream.flush()


def _rows(found: trigger.StreamTriggers) -> np.ndarray:
    return np.stack([found.time, found.score, found.vertex], axis=1)


def check_against_model(data: trigger.Simulation, found: trigger.StreamTriggers) -> None:
    search, reference = hyper_k()
    early, settled = data.time < _CHECKED_DURATION, _CHECKED_DURATION - 2000
    thresholds = np.asarray(trigger.Rules().thresholds(search))
    expected = np.array(reference.triggers(data.pmt[early], data.time[early], thresholds))
    same = np.array_equal(_rows(found)[found.time < settled], expected[expected[:, 0] < settled])
    require(same, "the first triggers differ from the model's")
    nearest = found.time[found.time.searchsorted(data.event_time - 1000).clip(max=len(found) - 1)]
    require(np.mean(abs(nearest - data.event_time) < 1000) > 0.95, "events are missing")

"""`jaxphy trigger`: from its files and flags to a detector, hits and a search."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxphy import trigger
from jaxphy._core import checks
from jaxphy.cli.trigger_choices import GridName, Method
from jaxphy.trigger.files import upstream
from jaxphy.trigger.files.readers import Event, open_events
from jaxphy.trigger.selection.rules import MAX_THRESHOLD

_MODES = {Method.vertices: 8, Method.directions: 9, Method.cone: 10}
_GRIDS = {
    GridName.cylindrical: trigger.cylindrical_grid,
    GridName.cartesian: trigger.cartesian_grid,
    GridName.symmetric: trigger.symmetric_grid,
}
_THRESHOLDS = (
    "water_like_threshold_number_of_pmts",
    "wall_like_threshold_number_of_pmts",
    "trigger_threshold",
    "nhits_threshold_min",
    "nhits_threshold_max",
)
_DEMO_DURATION = 30e3  # ns
_DEMO_EVENTS = 4


def parameters_from(
    path: Path | None, method: Method | None, threshold: int | None
) -> trigger.Parameters:
    values = dict((trigger.read_parameters(path) if path else trigger.Parameters({})).values)
    if method in _MODES:
        values["correct_mode"] = _MODES[method]
    if threshold is not None:
        checks.static_int("--threshold", threshold, 0, MAX_THRESHOLD)
        values |= {name: threshold for name in _THRESHOLDS if values[name] is not None}
    return trigger.Parameters({name: value for name, value in values.items() if value is not None})


def detector_from(
    pmts: Path | None,
    tank: Path | None,
    mask: Path | None,
    offsets: Path | None,
    parameters: trigger.Parameters,
    dark_rate: float | None,
) -> trigger.Detector:
    dark_rate = parameters.dark_rate if dark_rate is None else dark_rate
    if not pmts:
        toy = trigger.toy_detector()
        detector = toy if dark_rate is None else toy.replace(dark_rate=dark_rate)
    elif dark_rate is None and parameters.values["trigger_threshold_adjust_for_noise"]:
        raise ValueError(
            "the thresholds allow for noise, so they need the PMTs' dark rate; give --dark-rate, "
            "or dark_rate in --parameters"
        )
    else:
        detector = trigger.read_detector(pmts, tank, dark_rate=dark_rate or 0)
    if mask:
        detector = detector.without(upstream.read_pmt_list(mask, detector.num_pmts))
    if offsets:
        detector = detector.replace(time_offsets=upstream.read_offsets(offsets, detector.num_pmts))
    return detector


def events_from(
    path: Path | None, detector: trigger.Detector, event: int | None
) -> tuple[range, Iterator[Event]]:
    """The events of a file, or else simulated hits."""
    if path:
        return open_events(path, detector, event)
    if event:
        raise ValueError("--demo has only event 0")
    data = trigger.simulate(detector, _DEMO_DURATION, num_events=_DEMO_EVENTS, hits_per_event=80)
    for time, position in zip(data.event_time, np.round(data.event_position), strict=True):
        place = ", ".join(f"{x:.0f}" for x in position)
        print(f"Simulated an event at {time:.0f} ns and ({place}) cm", file=sys.stderr)
    return range(1), iter([(data.pmt, data.time)])


def search_from(
    parameters: trigger.Parameters,
    detector: trigger.Detector,
    grid: GridName | None,
    vertices: Path | None,
) -> trigger.Search:
    if vertices:
        points = trigger.Grid(upstream.read_vertices(vertices), parameters.spacing)
    elif grid:
        points = _GRIDS[grid](detector, parameters.spacing, parameters.wall_margin)
    else:
        points = parameters.grid(detector)
    return trigger.Search(detector, points)


def nhits_from(
    parameters: trigger.Parameters, detector: trigger.Detector, method: Method | None
) -> trigger.NHits:
    settings = parameters.nhits_settings(detector)
    return settings.replace(form="stepped") if method == Method.nhits_stepped else settings

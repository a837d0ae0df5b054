"""Hyper-Kamiokande's sizes, with simulated hits, and the check of each result."""

import functools
from typing import Any

from jaxphy import trigger
from tests.trigger import model

EVENTS_PER_NS = 20 / 100e3
HITS_PER_EVENT = 50


@functools.cache
def hyper_k(spacing: int = 500) -> tuple[trigger.Search, Any]:
    """Return a search on upstream's grid, and the NumPy model of it."""
    detector = trigger.toy_detector()
    grid = trigger.cylindrical_grid(detector, spacing)
    search = trigger.Search(detector, grid)
    # Finding the offset itself would take the model a minute on the finer grid.
    sizes = {"width": search.bin_width, "offset": search.max_flight_time}
    return search, model.Model(detector.positions, grid.positions, **sizes)


def simulate(duration: float, seed: int = 0) -> trigger.Simulation:
    detector, num_events = hyper_k()[0].detector, round(duration * EVENTS_PER_NS)
    return trigger.simulate(
        detector, duration, num_events=num_events, hits_per_event=HITS_PER_EVENT, seed=seed
    )

"""A tank small enough for the model and the interpreter, with vertices of both classes."""

import functools

import numpy as np

from jaxphy import trigger
from tests.trigger.model import Model

NUM_PMTS, NUM_VERTICES, NUM_WATER, BIN_WIDTH = 300, 105, 70, 5


@functools.cache
def grid():
    points = np.random.default_rng(1).uniform(-600, 600, (NUM_VERTICES, 3))
    return trigger.Grid(points, spacing=300, num_water=NUM_WATER)


@functools.cache
def search():
    return trigger.Search(trigger.toy_detector(1800, 1000, NUM_PMTS, dark_rate=4e5), grid())


@functools.cache
def model():
    return Model(search().detector.positions, grid().positions, BIN_WIDTH, NUM_WATER)


def data(duration=2000, num_events=2, seed=0, hits_per_event=20):
    """Shuffled hits, about 0.12 a ns."""
    made = trigger.simulate(
        search().detector, duration, num_events=num_events, hits_per_event=hits_per_event, seed=seed
    )
    order = np.random.default_rng(seed).permutation(len(made.pmt))
    return made.pmt[order], made.time[order]


def rows(triggers):
    """(time, score, vertex), as the model lists them."""
    found = triggers.trimmed() if isinstance(triggers, trigger.Triggers) else triggers
    return list(zip(found.time.tolist(), found.score.tolist(), found.vertex.tolist(), strict=True))

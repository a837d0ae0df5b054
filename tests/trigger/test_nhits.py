import jax
import numpy as np
import pytest

from jaxphy import trigger
from jaxphy.trigger.sliding_window import nhits_of_run
from tests.trigger import model, small

FORMS = ["per_hit", "whole_ns", "stepped"]


def rows(found):
    time = found.time.astype(np.float64) + found.fraction
    return list(zip(time.tolist(), found.score.tolist(), strict=True))


@pytest.mark.parametrize("form", FORMS)
def test_a_batch_of_settings_matches_the_model(form):
    pmt, time = small.data(20_000, num_events=5)
    time = np.round(4 * time) / 4 - 3000  # with ties, and below zero
    cases = [(30, 200, 950, 5), (8, 40, 33, 7), (0, 1, 100, 1), (41, 200, 3, 50), (9000, 200, 9, 5)]
    threshold, window, posttrigger, step = np.array(cases).T
    settings = trigger.NHits(threshold, window, posttrigger=posttrigger, step=step, form=form)
    found = trigger.nhits(trigger.as_hits(pmt, time), small.search().detector, settings)
    for index, case in enumerate(cases):
        assert rows(found.trimmed(index)) == model.nhits(time, form, *case)


@pytest.mark.parametrize("form", FORMS)
def test_empty_input_gives_no_triggers(form):
    found = trigger.nhits(
        trigger.as_hits([], []), small.search().detector, trigger.NHits(0, form=form)
    )
    assert (found.num_triggers, found.num_dropped) == (0, 0)


def test_a_run_may_span_any_time_and_have_more_triggers_than_hits():
    time = np.array([-5.5, 1e15 + 0.25])
    settings = trigger.NHits(0, 50, posttrigger=2, form="stepped")
    found = nhits_of_run(np.int32([0, 1]), time, small.search().detector, settings)
    assert found.time.tolist() == [*range(35, 40, 2), *range(10**15 - 4, 10**15 + 46, 2)]


def test_a_full_buffer_is_reported():
    settings = trigger.NHits(0, 50, step=1, posttrigger=1, form="stepped")
    hits = trigger.as_hits([0, 0], [0, 1000])
    found = trigger.nhits(hits, small.search().detector, settings, max_triggers=3)
    assert (found.time.tolist(), found.num_dropped) == ([49, 999, 1000], 49)


def test_the_noise_term_is_rounded_and_counts_live_pmts():
    detector = small.search().detector  # 0.12 hits a ns
    assert trigger.NHits(25, [20, 23]).plus_noise(detector).threshold.tolist() == [27, 28]
    assert trigger.NHits(25, 200).plus_noise(detector.without(range(150))).threshold == 37


def test_wrong_settings_are_refused_or_flagged():
    with pytest.raises(ValueError, match="step must be in 1"):
        trigger.NHits(step=0)

    @jax.jit
    def find(step):
        settings = trigger.NHits(0, step=step, form="stepped")
        return trigger.nhits(trigger.as_hits([0, 0], [0, 9]), small.search().detector, settings)

    assert (find(0).valid, find(1).valid) == (False, True)

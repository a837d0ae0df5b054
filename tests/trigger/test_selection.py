"""Thresholds, coalescing, the gate and the readout."""

import jax
import numpy as np
import pytest

from jaxphy import trigger
from tests.trigger import model, small

WINDOW = {"first_bin": -1, "num_bins": 1250}


@pytest.fixture(scope="module")
def data():
    return small.data(6000, num_events=4, hits_per_event=12)


def test_both_orders_of_thresholding(data):
    found = {}
    for order in ("threshold_first", "maximum_first"):
        rules = trigger.Rules(4, 7, coalesce_time=0, gate_up=0, order=order)
        hits = trigger.as_hits(*data)
        found[order] = small.rows(trigger.find_triggers(hits, small.search(), rules, **WINDOW))
        own_first = order == "threshold_first"
        assert found[order] == small.model().triggers(*data, (5, 8), 0, 0, own_first)
    assert set(found["maximum_first"]) < set(found["threshold_first"])


def test_coalescing_and_the_gate_follow_the_sequential_rules():
    rng = np.random.default_rng(0)
    shape = (40, 300)
    selected = rng.random(shape) < rng.random((40, 1)) ** 2
    score, vertex = (rng.integers(1, 6, shape, np.int32) for _ in range(2))
    time = np.broadcast_to(np.arange(-500, 1000, 5, dtype=np.int32), shape)
    candidates = trigger.Candidates(
        selected, time, vertex, score, np.zeros(40, np.int32), np.ones(40, bool), 5
    )
    intervals = [0, 4.5, 5, 5.5, 10, 35, 80, 80.5, 700, 1e7]
    coalesce_time, gate_up = rng.choice(intervals, (2, 40))
    rules = trigger.Rules(coalesce_time=coalesce_time, gate_up=gate_up)

    leaders = trigger.coalesce(candidates, rules)
    stages = [trigger.list_triggers(x) for x in (leaders, trigger.gate(leaders, rules))]
    for i in range(40):
        listed = list(
            zip(*(x[i, selected[i]].tolist() for x in (time, score, vertex)), strict=True)
        )
        expected = model.coalesce(listed, coalesce_time[i])
        assert small.rows(stages[0].trimmed(i)) == expected
        assert small.rows(stages[1].trimmed(i)) == model.gate(expected, gate_up[i])


def test_a_sweep_of_the_rules_compiles_once_and_reports_overflow(data):
    traces = []

    @jax.jit
    def find(hits, search, threshold, coalesce_time):
        traces.append(None)
        rules = trigger.Rules(threshold, coalesce_time=coalesce_time, gate_up=50, add_noise=False)
        return trigger.find_triggers(hits, search, rules, max_triggers=6, **WINDOW)

    dropped = []
    for threshold, coalesce_time in [(4, 30.0), (9, 500.0)]:
        found = find(trigger.as_hits(*data), small.search(), threshold, coalesce_time)
        expected = small.model().triggers(*data, (threshold, threshold), coalesce_time, 50)
        assert small.rows(found) == expected[:6]
        assert found.num_triggers + found.num_dropped == len(expected)
        dropped.append(bool(found.num_dropped))
    assert found.valid
    for wrong in [(9, np.nan), (9, -1.0)]:
        assert not find(trigger.as_hits(*data), small.search(), *wrong).valid
    assert (len(traces), dropped) == (1, [True, False])


def test_empty_input_gives_no_triggers_at_any_threshold():
    hits, search = trigger.as_hits([], []), small.search()
    found = trigger.find_triggers(hits, search, trigger.Rules(-5))
    assert small.rows(found) == []
    assert trigger.read_out(hits, found, search.detector, (-400, 950)).stop.max() == 0


@pytest.mark.parametrize(
    ("overlap", "expected"), [(False, [[3, 1, 6], [0], []]), (True, [[3, 1, 6], [6, 0], []])]
)
def test_readout_includes_both_ends_and_shares_hits_only_if_asked(overlap, expected):
    offsets = np.zeros(300)
    offsets[9] = 100
    detector = small.search().detector.replace(time_offsets=offsets).without([5])
    hits = trigger.as_hits([0, 9, 0, 0, 5, 0, 0], [45, 110, 45.25, -0.5, 12, -0.75, 30])
    zero = np.int32(0)
    times = np.int32([10, 25, 0])
    triggers = trigger.Triggers(times, times, times, None, np.int32(2), zero, zero, np.True_)
    readout = trigger.read_out(hits, triggers, detector, (-10.5, 20), overlap=overlap)
    assert [readout.indices(k).tolist() for k in range(3)] == expected
    assert readout.selected.tolist() == [True, True, False, True, False, False, True]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: trigger.Rules(np.nan), "threshold must be finite"),
        (lambda: trigger.Rules(gate_down=400), "gate_down must be in"),
        (lambda: trigger.Rules(coalesce_time=-1), "coalesce_time must be in 0"),
        (lambda: trigger.Rules(add_noise="no"), "True or False"),
        (lambda: trigger.Rules([1, 2], [1, 2, 3]), "must broadcast"),
        (lambda: trigger.coalesce(trigger.Rules()), "result of apply_thresholds"),
    ],
)
def test_wrong_rules_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()

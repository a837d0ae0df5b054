import matplotlib.pyplot as plt
import numpy as np
import pytest

from jaxphy import plot, trigger

DETECTOR = trigger.Detector([[0, 1000, 200], [300, 400, 900], [0, 0, -900]], 1800, dark_rate=0)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_the_wall_is_unrolled_between_the_caps():
    figure = plot.unrolled_tank(DETECTOR, [0, 1, 2], np.int64([5, 7, 6]) + 10**18)
    (dots,) = figure.axes[0].collections
    np.testing.assert_allclose(dots.get_offsets(), [[5 * np.pi, 2], [4, 16], [0, -19]])
    assert dots.get_array().tolist() == [0, 2, 1]
    assert not len(plot.unrolled_tank(DETECTOR, [], []).axes[0].collections[0].get_offsets())
    with pytest.raises(ValueError, match=r"pmt must be in 0\.\.2"):
        plot.unrolled_tank(DETECTOR, [3])


def test_only_filled_slots_are_marked_on_the_score():
    found = trigger.Triggers(np.int32([2000, 0]), np.int32([30, 0]), None, None, 1, 0, 0, True)
    figure = plot.score_against_time([1000, 2000], [5, 30], threshold=24, triggers=found)
    score, threshold, marks = (line.get_xydata().tolist() for line in figure.axes[0].lines)
    assert (score, threshold[0][1], marks) == ([[1, 5], [2, 30]], 24, [[2, 30]])


def test_the_scan_leaves_out_rates_that_were_not_seen():
    curve = trigger.EfficiencyCurve(*np.array([[5, 6], [0.5, 0.25], [4000, 0], [4, 0]]))
    axes = plot.efficiency_curves({"nhits": curve}).axes[0]
    assert axes.lines[0].get_xydata().tolist() == [[4, 50]]
    assert axes.get_legend().texts[0].get_text() == "NHits"


def test_triggers_must_be_a_result():
    with pytest.raises(ValueError, match="result of a search or a Stream, got ndarray"):
        plot.score_against_time([0], [1], triggers=np.zeros(1))

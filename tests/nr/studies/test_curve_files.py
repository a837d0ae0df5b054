"""Curves with HARQ and several PUSCHs, in a CSV and in plots."""

import csv

import numpy as np
import pytest

from jaxphy import nr, plot

CURVES = nr.BlerCurves(
    ("auto: MCS 4, 2 PRBs", "auto: MCS 9, 2 PRBs"),
    np.array([0.0, np.inf]),
    np.array([[100, 10], [50, 10]]),
    np.array([[[5], [0]], [[20], [0]]]),
    np.array([[[[40, 10]], [[0, 0]]], [[[50, 20]], [[0, 0]]]]),
    np.array([[200], [400]]),
)


@pytest.fixture
def path(tmp_path):
    nr.save_bler(tmp_path / "harq.csv", CURVES)
    return tmp_path / "harq.csv"


def test_the_csv_has_the_throughput_and_loads_whole(path):
    first = next(csv.DictReader(path.read_text().splitlines()))
    assert [first[name] for name in ("block_size", "sent_2", "sent_3")] == ["200", "40", "10"]
    assert float(first["throughput"]) == pytest.approx(95 / 150)
    assert float(first["throughput_low"]) < 95 / 150 < float(first["throughput_high"])
    for name, values in vars(nr.load_bler(path)).items():
        np.testing.assert_array_equal(values, getattr(CURVES, name))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",200,40,10", ",200,9,10", "cannot rise"),
        (",200,40,10", ",200,40", "ends before the column sent_3"),
        (",200,40,10", ",208,40,10", "two block sizes"),
        ("sent_2", "other", "has sent_3 but no column sent_2"),
    ],
)
def test_counts_that_cannot_be_are_refused(path, old, new, message):
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        nr.load_bler(path)


def test_throughput_is_drawn_in_bits():
    (axes,) = plot.throughput_curves(CURVES).axes
    np.testing.assert_allclose(axes.lines[1].get_xydata()[0], [0, 0.4 * 30 / 120])
    assert axes.get_legend().get_texts()[0].get_text() == "Default: MCS 4, 2 PRBs"
    assert plot.bler_curves(CURVES).axes[0].get_ylabel() == "Residual block error rate"

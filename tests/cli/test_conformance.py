import csv
import signal
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxphy import nr, plot
from tests.stand_ins import replace_radio


def rows_of(text):
    return list(csv.DictReader(text.splitlines()))


@pytest.mark.slow
@pytest.mark.optimized
def test_the_default_receiver_passes_a_row(jaxphy):
    status, out, err = jaxphy("conformance --frc G-FR1-A3-32 --num-antennas 2 --precision-db 1")
    (row,) = rows_of(out)
    assert (status, row["frc"], row["num_antennas"]) == (0, "G-FR1-A3-32", "2")
    assert (row["required_db"], row["verdict"]) == ("-2.5", "pass")
    # 3GPP adds a margin of about 2 dB to simulated results.
    assert -2.5 - 4.5 < float(row["measured_db"]) < -2.5 - 1.5
    assert "1 of 1 rows pass" in err


@pytest.fixture
def receiver(monkeypatch):
    """A stand-in that gets blocks right from 2 dB a layer, but for `receiver.floor` of them."""

    def run(snr_db, lanes, cases, receiver):
        run.seen.append(receiver)
        if run.interrupts and run.seen[-1].air.sizes.num_antennas == 8:
            signal.raise_signal(signal.SIGTERM)
        return ((snr_db < 2) | (lanes.block % 10 < 10 * run.floor))[:, None]

    run.seen, run.floor, run.interrupts = [], 0, False
    replace_radio(monkeypatch, run)
    return run


def test_the_snr_is_that_of_all_layers_and_a_failing_row_gives_status_1(jaxphy, receiver):
    status, out, err = jaxphy(
        "conformance --frc a4-10,G-FR1-A4-24 --frc A3-24 --num-antennas 8 --out c.csv --plot c.png"
    )
    rows = rows_of(Path("c.csv").read_text())
    assert (status, out, "2 of 3 rows pass" in err) == (1, "", True)
    assert [(x["required_db"], x["verdict"]) for x in rows] == [
        ("3.0", "pass"),
        ("-5.3", "fail"),
        ("6.9", "pass"),
    ]
    for row, needed in zip(rows, [2, 5.01, 5.01], strict=True):
        assert float(row["low_db"]) <= needed <= float(row["high_db"])
        assert float(row["measured_db"]) == pytest.approx(needed, abs=0.2)
    used = receiver.seen[0]
    assert (used.versions, used.air.time_domain, used.air.spacing) == ((0, 2, 3, 1), True, 15e3)
    assert Path("c.png").read_bytes().startswith(b"\x89PNG")


def test_a_row_does_not_pass_on_too_few_slots_or_with_an_error_floor(jaxphy, receiver):
    status, out, err = jaxphy("conformance --table 8.2.3.2-1 --max-slots 200")
    assert (status, "2 need more --max-slots" in err) == (1, True)
    assert {(x["measured_db"], x["verdict"]) for x in rows_of(out)} == {("nan", "undecided")}
    assert (receiver.seen[0].count, receiver.seen[0].versions) == ("csi1", None)
    receiver.floor = 0.5
    status, out, _ = jaxphy("conformance --frc A3-31 --num-antennas 2 --plot c.svg")
    assert (status, rows_of(out)[0]["measured_db"], rows_of(out)[0]["verdict"]) == (
        1,
        "inf",
        "fail",
    )


def test_an_interruption_prints_the_finished_rows(jaxphy, receiver):
    receiver.interrupts = True
    Path("c.csv").write_text("earlier results")
    status, out, _ = jaxphy("conformance --frc A3-31 --out c.csv")
    assert (status, [row["num_antennas"] for row in rows_of(out)]) == (143, ["2", "4"])
    assert (Path("c.csv").read_text(), Path("c.csv.1.bak").read_text()) == (out, "earlier results")
    assert not Path("c.csv.2.bak").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--frc A3-99", "G-FR1-A3-14"),
        ("--num-antennas 3", "one of 2, 4, 8"),
        ("--frc A3A-3 --num-antennas 8", "no requirement has frc G-FR1-A3A-3 and num_antennas 8"),
        ("--estimator ls", "least_squares"),
        ("--frc A3-31 --filters mine.npz", "15000 Hz, and the filters are for 30000"),
        ("--estimator mmse --filters mine.npz", "pass one of them"),
    ],
)
def test_a_mistake_gets_one_line(jaxphy, filters, flags, message):
    nr.save_filters("mine.npz", filters)
    status, out, err = jaxphy(f"conformance {flags}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_rows_conditions_cannot_be_changed():
    with pytest.raises(ValueError, match="a requirement sets time_domain"):
        nr.check_conformance(jax.random.key(0), time_domain=False)


def test_the_presets_have_the_blocks_of_annex_a():
    rows = nr.requirements()
    assert (len(rows), sum(row.metric == "throughput_70%" for row in rows)) == (41, 36)
    # By the rules of TS 38.214, 5.1.3.2, from 144 elements a PRB.
    sizes = {"A3-14": 14856, "A4-14": 100392, "A5-14": 131176, "A4-28": 200808, "A3-10": 5768}
    assert {name: nr.reference_channel(name).blocks[0].size for name in sizes} == sizes
    assert nr.reference_channel("G-FR1-A3-31").group.dmrs.transform_precoding
    assert nr.requirements(table="8.2.3.2-3")[1].pusch.uci[0].num_csi2_bits == 20


def test_the_plot_has_each_margin():
    first, second = nr.requirements(frc="A3-31")[:2]
    results = [
        nr.Conformance(first, -5.4, -5.6, -5.2, 9),
        nr.Conformance(second, -5, -5.2, -4.8, 9),
    ]
    (axes,) = plot.conformance_margins(results).axes
    np.testing.assert_allclose([bar.get_width() for bar in axes.patches], [3, -0.7])
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["pass", "fail"]

import csv
import types

import jax
import numpy as np
import psutil
import pytest
from scipy import stats

from jaxphy import nr, plot

PUSCH = nr.Pusch(nr.UeGroup(nr.Dmrs((2, 11)), 1, start_prb=7), mcs=9)
CHANNEL = nr.TdlChannel("TDL-A30")
CURVES = nr.BlerCurves(
    ("mmse", "mine, tuned"),
    np.array([0.5, -2.0]),
    np.array([[200, 10], [80, 0]]),
    np.array([[[0, 7], [10, 10]], [[3, 9], [0, 0]]]),
)


def test_a_sweep_traces_once_stops_at_its_errors_and_resumes_at_another_batch_size(capsys):
    traces, seen = [], []

    def blind(rx_grid, group, grid_start_prb):
        traces.append(rx_grid.shape)
        return nr.ChannelState(rx_grid[:, :, None] * 0 + 1, 1.0, 0.0, None, None)

    options = {"num_antennas": 2, "num_errors": 7, "max_slots": 50, "implementation": "xla"}
    arguments = jax.random.key(3), PUSCH, CHANNEL, [-20, 4, 30]
    curves = nr.simulate_bler(
        *arguments,
        {"blind": blind, "genie": "true"},
        batch_size=16,
        callback=seen.append,
        **options,
    )
    assert traces == [(16, 2, 14, 12)]
    assert "6/6" in capsys.readouterr().err
    assert [np.count_nonzero(x.num_slots) for x in seen] == [1, 2, 3, 4, 5, 6]
    np.testing.assert_array_equal(curves.num_errors[..., 0], [[7, 7, 7], [7, 7, 0]])
    assert curves.num_slots[1, 0] == 7 < curves.num_slots[1, 1] < 50 == curves.num_slots[1, 2]

    options |= {"batch_size": 5, "progress": False}
    begun = nr.simulate_bler(*arguments, ["true"], **options | {"num_errors": 3, "max_slots": 9})
    assert (begun.num_slots[0] < curves.num_slots[1]).all()
    begun.num_errors[0, 2] = 1  # A resumed point is not simulated again.
    again = nr.simulate_bler(*arguments, ["true"], resume=begun, **options)
    np.testing.assert_array_equal(again.num_slots[0], curves.num_slots[1])
    np.testing.assert_array_equal(again.num_errors[0, :, 0], [7, 7, 1])
    assert capsys.readouterr().err == ""

    # What the call does not ask for is kept, and is not simulated further.
    few = nr.simulate_bler(*arguments[:3], [30], {"genie": "true"}, resume=curves, **options)
    assert (few.estimators, few.snr_db.tolist()) == (("genie", "blind"), [30, -20, 4])
    np.testing.assert_array_equal(few.num_slots, curves.num_slots[::-1, [2, 0, 1]])
    np.testing.assert_array_equal(few.num_errors, curves.num_errors[::-1, [2, 0, 1]])


def test_a_batch_that_the_compiler_finds_too_large_is_refused(monkeypatch):
    # More than the channel and its estimate take, and less than the whole receiver.
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(total=30_000))
    options = {"num_antennas": 2, "batch_size": 5, "implementation": "xla"}
    with (
        jax.default_device(jax.devices("cpu")[0]),
        pytest.raises(ValueError, match="batch_size 5 needs"),
    ):
        nr.simulate_bler(jax.random.key(3), PUSCH, CHANNEL, [0], ["true"], **options)


def test_a_containers_limit_counts(monkeypatch, tmp_path):
    (tmp_path / "memory.max").write_text(f"{2**30}\n")
    monkeypatch.setattr("jaxphy._core.memory._CONTAINER_LIMIT", tmp_path / "memory.max")
    sizes = {"batch_size": 200_000, "max_slots": 200_000}
    with (
        jax.default_device(jax.devices("cpu")[0]),
        pytest.raises(ValueError, match=r"the device has 1\.0 GiB"),
    ):
        nr.simulate_bler(jax.random.key(3), PUSCH, CHANNEL, [0], ["true"], **sizes)


def test_the_csv_has_exact_binomial_intervals_and_skips_what_was_not_simulated(tmp_path):
    nr.save_bler(tmp_path / "bler.csv", CURVES)
    rows = list(csv.DictReader((tmp_path / "bler.csv").read_text().splitlines()))
    assert [(row["estimator"], row["snr_db"], row["ue"]) for row in rows[3:5]] == [
        ("mmse", "-2", "1"),
        ("mine, tuned", "0.5", "0"),
    ]
    assert len(rows) == 6
    for row in rows:
        test = stats.binomtest(int(row["errors"]), int(row["slots"]))
        found = [float(row[name]) for name in ("bler", "bler_low", "bler_high")]
        np.testing.assert_allclose(found, [test.statistic, *test.proportion_ci()], rtol=1e-5)


def test_the_plot_has_a_panel_for_each_ue_and_marks_points_without_errors():
    first, second = plot.bler_curves(CURVES).axes
    np.testing.assert_allclose(second.lines[0].get_xydata(), [[-2, 1], [0.5, 0.035]])
    np.testing.assert_allclose(first.lines[2].get_xydata(), [[0.5, 1 - 0.025 ** (1 / 200)]])
    assert first.get_legend_handles_labels()[1][:2] == ["cuPHY's filter", "mine, tuned"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"snr_db": []}, "at least one SNR"),
        ({"snr_db": [np.nan]}, "finite"),
        ({"estimators": ["ls"]}, "'least_squares'"),
        ({"estimators": [nr.estimate_adaptive]}, "a dict such as"),
        ({"resume": CURVES}, "resume has 2 UEs"),
        ({"num_errors": 0}, "num_errors"),
        ({"noise_var": 1.0}, "known_noise"),
        ({"pusch": [PUSCH, PUSCH]}, "a dict from labels"),
        ({"count": "csi1"}, "num_csi1_bits"),
        ({"max_transmissions": 2, "pusch": PUSCH.replace(rv=2)}, "rv_sequence"),
        ({"channel": CHANNEL.replace(doppler=[1, 2])}, "a single one"),
    ],
)
def test_mistakes_are_named(changes, message):
    arguments = {"key": jax.random.key(0), "pusch": PUSCH, "channel": CHANNEL, "snr_db": [0]}
    with pytest.raises(ValueError, match=message):
        nr.simulate_bler(**arguments | changes)


@pytest.mark.slow
def test_a_sweep_gives_each_ue_its_own_speed():
    group = nr.UeGroup(nr.Dmrs((2,)), 1, ports=(0, 2), layers_per_ue=(1, 1))
    channel = CHANNEL.replace(doppler=(0, 5000))

    options = {"num_antennas": 16, "max_slots": 16, "progress": False, "implementation": "xla"}
    pusch = nr.Pusch(group, mcs=(0, 20))
    curves = nr.simulate_bler(jax.random.key(0), pusch, channel, [30], ["least_squares"], **options)
    # One DM-RS symbol serves a UE at rest, and cannot follow the other.
    assert curves.num_errors[0, 0].tolist() == [0, 16]

"""What `jaxphy bler` makes of its flags. A stand-in takes the radio's place."""

import csv
from pathlib import Path

import numpy as np
import pytest
import scipy.io

from jaxphy import nr
from tests.stand_ins import replace_radio


@pytest.fixture
def seen(monkeypatch):
    """The last study's cases and receiver. Blocks are right from 7 dB, or at a second attempt."""
    found = {}

    def run(snr_db, lanes, cases, receiver):
        found.update(cases=cases, receiver=receiver)
        wrong = (snr_db < 7) & (lanes.attempt == 0)
        return np.tile(wrong[:, None], len(cases[0].pusch.mcs))

    replace_radio(monkeypatch, run)
    return found


@pytest.fixture
def senders(jaxphy, seen):
    def of(flags):
        status, _, err = jaxphy(f"bler --snr-db 0 --estimators auto {flags}")
        assert status == 0, err
        return [sender.own for sender in seen["cases"][0].surroundings.senders]

    return of


def test_sizes_and_schemes_are_swept_with_harq(jaxphy, seen):
    status, out, _ = jaxphy(
        "bler --num-prb 2/4 --mcs 4:16:12 --layers 1 --snr-db 0,inf --max-transmissions 3 "
        "--rv-sequence 0,3 --round-trip 0.005 --time-domain --throughput-plot t.png"
    )
    rows = list(csv.DictReader(out.splitlines()))
    assert status == 0
    assert [row["estimator"] for row in rows[::2]] == [
        f"auto: MCS {mcs}, {size} PRBs" for size in (2, 4) for mcs in (4, 16)
    ]
    assert [row["throughput"] for row in rows] == ["0.5", "1"] * 4
    air = seen["receiver"].air
    assert (seen["receiver"].versions, air.round_trip, air.time_domain) == ((0, 3, 0), 0.005, True)
    assert Path("t.png").exists()


def test_a_search_prints_its_answer_and_saves_its_points(jaxphy, seen):
    status, out, _ = jaxphy("bler --target-bler 0.1 --mcs 4/9 --out points.csv --plot b.png")
    rows = list(csv.DictReader(out.splitlines()))
    assert (status, len(rows)) == (0, 2)
    assert all(float(row["low_db"]) <= 7 <= float(row["high_db"]) for row in rows)
    assert [float(row["snr_db"]) for row in rows] == pytest.approx([7, 7], abs=0.2)
    assert sorted(path.name for path in Path().iterdir()) == ["b.png", "points.csv"]
    assert 7 in nr.load_bler("points.csv").snr_db


def test_each_ue_has_its_own_channel_and_interferers_share_the_first(senders):
    first, second, other = senders(
        "--layers 1,1 --channel tdlc300-400,CDL-B --delay-spread 1e-7 --power-db 0,-6 "
        "--gnb-array 1x2,cross --linewidth 50 --interferer-db=-10"
    )
    assert (first.channel.model, first.channel.doppler) == ("TDL-C300", 400)
    assert (second.channel.model, second.channel.doppler) == ("CDL-B", 100)
    assert second.channel.gnb_array.num_elements == 4
    assert [x.power_db for x in (first, second, other)] == [0, -6, -10]
    assert (second.linewidth, other.channel.model) == (50, "TDL-C300")


def test_other_channels(senders):
    assert isinstance(senders("--channel awgn")[0].channel, nr.AwgnChannel)
    assert senders("--channel HST3 --doppler 2334")[0].channel.scenario == 3
    own = senders("--delays-ns 0,100 --powers-db 0,-3 --correlation high")[0].channel
    assert (own.model.delays, own.correlation) == (pytest.approx((0, 1e-7)), "high")


def test_channels_come_from_files(senders):
    gains = np.full((3, 2, 2), 1e-5j)
    np.savez("h.npz", H=np.full((5, 3, 2, 1, 144), 1e-25))
    np.save("h.npy", np.full((5, 3, 2, 1, 144), 1e-5))
    parts = np.stack([gains.real, gains.imag])[:, None, :, None]
    np.savez("pair.npz", a=parts, tau=[[[2e-6, 3e-6]]], carrier_frequency=1e6)
    scipy.io.savemat("paths.mat", {"gains": gains, "delays": [[2e-6], [3e-6]]})
    np.savez("rt.npz", a=gains[None, :, None, :, :, None], tau=[[[2e-6, 3e-6]]])
    for name in ("h.npz", "h.npy"):
        stored = senders(f"--channel-file {name}")[0].channel
        np.testing.assert_allclose(stored.h, np.ones((5, 3, 2, 1, 144)), rtol=1e-5)
    for name in ("paths.mat", "rt.npz", "pair.npz"):
        paths = senders(f"--channel-file {name}")[0].channel
        np.testing.assert_allclose(paths.gains, gains / 1e-5 / 2**0.5, rtol=1e-5)
        np.testing.assert_allclose(paths.delays.ravel()[:2], [0, 1e-6], atol=1e-12)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"h": np.ones((5, 4, 2, 144))}, "c.npz: h must be [example, antenna"),
        ({"gains": np.ones((9, 4, 2, 1)), "delays": [0]}, "gains must be [antenna, port, path]"),
        ({"gains": np.zeros((4, 2, 1)), "delays": [0]}, "all zeros"),
        ({"gains": np.ones((4, 2, 1)), "delays": ["soon"]}, "delays must hold"),
        ({"a": np.full((2, 4, 1, 2, 1, 1), 1j), "tau": np.zeros((2, 1, 1))}, "2 receivers; save"),
        ({"a": np.full((1, 4, 2, 1, 1, 1), 1j), "tau": np.zeros((1, 2, 1))}, "needs --layers 1,1"),
    ],
)
def test_a_file_that_is_no_channel_says_why(jaxphy, arrays, message):
    np.savez("c.npz", **arrays)
    status, _, err = jaxphy("bler --channel-file c.npz")
    assert (status, message in err) == (2, True), err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--channel EPA5", "CDL-A to CDL-E"),
        ("--channel CDL-A", "needs --delay-spread"),
        ("--channel AWGN --doppler 5", "--doppler does not apply to AWGN"),
        ("--channel TDLA30 --delay-spread 1e-7", "--delay-spread does not apply"),
        ("--channel TDLC300-100 --doppler 5", "already sets doppler"),
        ("--channel AWGN --delays-ns 0 --powers-db 0", "each give a channel"),
        ("--delays-ns 0,5", "go together"),
        ("--doppler 5,50", "one for each of the 1 UEs"),
        ("--channel-file other.npz", "must hold one channel"),
        ("--target-bler 10", "a fraction"),
        ("--target-bler 0.1 --snr-db 3", "picks its own points"),
        ("--max-transmissions 17", "max_transmissions"),
        ("--max-transmissions 2 --round-trip 4", "in seconds"),
        ("--rv-sequence 2", "needs --max-transmissions"),
        ("--precision-db 1", "needs --target-bler"),
    ],
)
def test_a_mistake_gets_one_line(jaxphy, flags, message):
    np.savez("other.npz", x=[1])
    status, out, err = jaxphy(f"bler {flags}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err

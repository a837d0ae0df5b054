"""Files of earlier versions keep their meaning, and new ones keep their layout.

The samples are never written again: a changed format gets a new one. Those of a cuckoo filter, a
`Stream` and a `LearnedDesign` are tested beside their modules.
"""

import math

import numpy as np
import pytest

from jaxphy import nr, trigger
from jaxphy.cli import main
from jaxphy.nr.files.decoded import Row, write_decoded
from jaxphy.nr.files.grids import write_estimate
from jaxphy.nr.recording.decoding import Outcome
from tests.vectors import ROOT

pytestmark = pytest.mark.smoke
DATA = ROOT / "tests" / "data"
TRIGGER_FLAGS = (
    "--detector detector.txt --parameters parameters.txt --mask mask.txt --offsets offsets.txt"
)


def entries(path):
    with np.load(path, allow_pickle=False) as file:
        return dict(file)


def assert_same_entries(found, stored, atol=0.0):
    """The same keys, types, shapes and values."""
    assert sorted(found) == sorted(stored)
    for name, value in stored.items():
        if value.dtype.kind in "fc":
            tolerance = atol * np.nanmax(abs(value), initial=0)
            np.testing.assert_allclose(found[name], value, 0, tolerance, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(found[name], value, name, strict=True)


def test_plain_filters_keep_their_axes():
    filters = nr.load_filters(DATA / "filters/plain_v1.npz")
    assert (filters.subcarrier_spacing, filters.config_type) == (60e3, 2)
    for name, shape, factor in [
        ("w_freq", (52, 32, 3), 1),
        ("w_freq4", (28, 16, 3), 1),
        ("w_freq_small", (40, 12, 3), 1),
        ("shift_seq", (32,), 1 - 0.5j),
        ("unshift_seq", (100,), 1 - 0.5j),
    ]:
        ramp = factor * np.arange(math.prod(shape)).reshape(shape)
        np.testing.assert_array_equal(getattr(filters, name), ramp, name)


def test_learned_filters_keep_what_they_learned():
    model = nr.load_filters(DATA / "filters/learned_v1.npz", trainable=True)
    assert type(model) is nr.LearnedFilters
    filters = model.filters
    assert (filters.subcarrier_spacing, filters.config_type) == (30e3, 1)
    # cuPHY's coefficients, but for the first.
    np.testing.assert_allclose(filters.w_freq[0, 0, :2], [0.25 - 0.012892, 0.321169], atol=1e-6)
    np.testing.assert_allclose(filters.w_freq4[0, 0, :2], [-0.025904, 0.343563], atol=1e-6)
    np.testing.assert_allclose(filters.w_freq_small[0, 0, :2], [0.420767, 0.368712], atol=1e-6)


@pytest.mark.parametrize("name", ["plain_v1.npz", "learned_v1.npz", "design_v1.npz"])
def test_filters_are_saved_as_they_were(name, tmp_path):
    nr.save_filters(tmp_path / name, nr.load_filters(DATA / "filters" / name, trainable=True))
    # A design's tables are computed again.
    atol = 1e-4 if name == "design_v1.npz" else 0
    assert_same_entries(entries(tmp_path / name), entries(DATA / "filters" / name), atol)


def test_exported_filters_keep_their_names_and_bytes():
    tables = nr.export_filters(nr.load_filters(DATA / "filters/learned_v1.npz"))
    stored = entries(DATA / "filters/cuphy_tables.npz")
    assert_same_entries(tables, stored)
    assert [name for name in stored if tables[name].tobytes("A") != stored[name].tobytes("A")] == []


@pytest.mark.parametrize(
    "source",
    [
        "slot.npz",
        "slot.npy --config settings.toml",
        "slot.h5 --config settings.toml",
        "slot.mat --config settings.toml --axes subcarrier,symbol,antenna",
        "slot.bin --config settings.toml --shape 12,14,2",
    ],
    ids=lambda source: source.split()[0],
)
def test_a_slot_in_each_format_gives_the_stored_estimate(source, tmp_path, monkeypatch):
    monkeypatch.chdir(DATA / "estimate")
    assert (
        main(["estimate", *source.split(), "--method", "mmse", "--out", str(tmp_path / "h.npz")])
        == 0
    )
    found = entries(tmp_path / "h.npz")
    assert_same_entries(found, entries("mmse_v1.npz"), atol=1e-3)
    assert (found["method"], found["format_version"]) == ("mmse", 1)
    assert found["delay"] == pytest.approx(0.25e-6)
    np.testing.assert_allclose(found["h"][..., 0, 5], [[1, 0.5j], [-2, 1j]], atol=0.01)


def test_an_adaptive_estimate_is_saved_as_it_was(tmp_path):
    stored = entries(DATA / "estimate/adaptive_v1.npz")
    fields = {name: x for name, x in stored.items() if name not in ("method", "format_version")}
    write_estimate(tmp_path / "h.npz", nr.AdaptiveEstimate(**fields, valid=True))
    assert_same_entries(entries(tmp_path / "h.npz"), stored)


def test_decoded_grants_are_saved_as_they_were(tmp_path):
    def bits(*values):
        parts = zip(("tb", "ack", "csi1", "csi2"), values, strict=True)
        return {part: np.array(own, np.uint8) for part, own in parts}

    flags = {"ack": True, "csi1": False, "csi2": False}
    good = Outcome(True, bits([1, 0, 1], [1], [], []), flags, 18.5, -900.0, 1e-7)
    why = nr.Diagnosis("no energy", "silence")
    bad = Outcome(False, bits([0], [], [], []), dict.fromkeys(flags, False), diagnosis=why)
    rows = [Row(0, 0, 17921, 18, 522.0, good), Row(1, 0, 70, 3, math.nan, bad)]
    write_decoded(tmp_path / "r.npz", rows, as_list=True)
    stored = entries(DATA / "decode/grants_v1.npz")
    assert_same_entries(entries(tmp_path / "r.npz"), stored)
    assert stored["tb_bits"].tolist() == [[1, 0, 1], [0, 0, 0]]


def test_error_rates_are_saved_as_they_were(tmp_path):
    curves = nr.BlerCurves(
        ("mmse", "wide, 3 µs"),
        snr_db=np.array([-1.5, 2.0]),
        num_slots=np.array([[10, 200], [10, 0]]),
        num_errors=np.array([[[10, 5], [1, 0]], [[9, 4], [0, 0]]]),
    )
    nr.save_bler(tmp_path / "curves.csv", curves)
    stored = (DATA / "bler/curves.csv").read_text("utf-8")
    assert (tmp_path / "curves.csv").read_bytes().decode() == stored


def test_the_triggers_inputs_keep_their_meaning(monkeypatch):
    monkeypatch.chdir(DATA / "trigger")
    for pmts in ("pmts.txt", "geometry.npz"):
        detector = trigger.read_detector(pmts, "detector.txt", dark_rate=0)
        assert (detector.num_pmts, detector.height, detector.radius) == (6, 900, 450)
        np.testing.assert_array_equal(detector.positions[:2], [[450, 0, 0], [-450, 0, 0]])

    pmt, time = trigger.read_hits("hits.txt", detector)
    assert (pmt[:4].tolist(), time[:4].tolist()) == ([0, 1, 2, 3], [1120, 1020, 1020, 1020.5])
    pmt, time = trigger.read_hits("events.h5", detector, event=1)
    assert (pmt.tolist(), time.tolist()) == ([4, 0, 1, 2, 3], [5010, 5122, 5022, 5022, 5022])


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("triggers.csv", "hits.txt --pmts pmts.txt --vertices vertices.txt"),
        ("events.csv", "events.h5 --pmts geometry.npz --vertices vertices.txt"),
        ("nhits.csv", "hits.txt --pmts pmts.txt --method nhits"),
    ],
    ids=["text", "watchmal", "nhits"],
)
def test_triggers_are_printed_as_they_were(name, source, monkeypatch, capsys):
    monkeypatch.chdir(DATA / "trigger")
    assert main(f"trigger {source} {TRIGGER_FLAGS}".split()) == 0
    assert capsys.readouterr().out == (DATA / "trigger" / name).read_text("utf-8")

"""Saving, loading and exporting filters."""

import zipfile
from pathlib import Path

import h5py
import jax
import numpy as np
import pytest
from flax import nnx

from jaxphy import nr
from tests import reference
from tests.reference import error_db

SAMPLE = Path(__file__).parents[2] / "data" / "filters" / "design_v1.npz"


def random_filters(config_type=1):
    """Tables with no symmetry that could hide a swap of axes."""
    tables = {
        name: reference.noise(table.shape, seed)
        for seed, (name, table) in enumerate(reference.design(config_type).items())
    }
    tables = {name: table if "seq" in name else table.real for name, table in tables.items()}
    return nr.Filters(**tables, subcarrier_spacing=60e3, config_type=config_type)


def assert_same(found, expected):
    jax.tree.map(lambda *pair: np.testing.assert_array_equal(*pair, strict=True), found, expected)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trained.npz"


@pytest.mark.parametrize("config_type", [1, 2])
def test_filters_come_back_exactly_from_the_name_given(tmp_path, config_type):
    filters = random_filters(config_type)
    nr.save_filters(str(tmp_path / "no-suffix"), filters)
    assert [path.name for path in tmp_path.iterdir()] == ["no-suffix"]
    assert_same(nr.load_filters(tmp_path / "no-suffix"), filters)


@pytest.mark.smoke
def test_a_module_comes_back_ready_to_train(path):
    model = nr.LearnedFilters(random_filters())
    model.corrections["w_freq4"][...] += 0.25
    nr.save_filters(path, model)
    loaded = nr.load_filters(path, trainable=True)
    assert isinstance(loaded, nr.LearnedFilters)
    assert_same(loaded.filters, model.filters)
    assert not np.array_equal(loaded.filters.w_freq4, random_filters().w_freq4)


def test_a_design_comes_back_with_its_trained_settings(path):
    model = nr.LearnedDesign(15e3, 2e-6, 0.05, delay_center=-0.5e-6)
    model.log_width[...] += np.float32(np.log(2))
    nr.save_filters(path, model)
    loaded = nr.load_filters(path, trainable=True)
    assert isinstance(loaded, nr.LearnedDesign)
    settings = [float(value) for value in loaded.settings.values()]
    np.testing.assert_allclose(settings, [15e3, 4e-6, 0.05, 1, -1e-6], rtol=1e-6)


def test_any_module_with_filters_can_be_saved(path):
    class Receiver(nnx.Module):
        settings = "not a design"
        filters = property(lambda _: random_filters())

    nr.save_filters(path, Receiver())
    assert_same(nr.load_filters(path), random_filters())


def test_a_file_in_format_1_still_opens():
    filters = nr.load_filters(SAMPLE)
    for name, table in reference.design(1, 2e-6, 0.05, 15e3, center=0.6e-6).items():
        assert error_db(getattr(filters, name), table) < -100, name
    assert (filters.subcarrier_spacing, filters.config_type) == (15e3, 1)
    settings = [float(value) for value in nr.load_filters(SAMPLE, trainable=True).settings.values()]
    np.testing.assert_allclose(settings, [15e3, 2e-6, 0.05, 1, 0.6e-6], rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "format version 2.*upgrade"),
        ({"format": None}, "not written by save_filters"),
        ({"format": "other"}, "not written by save_filters"),
        ({"w_freq4": None}, "damaged: its 'w_freq4' is missing"),
        ({"w_freq4": np.zeros((24, 25, 3))}, r"damaged: w_freq4 .* shape \(25, 24, 3\)"),
        ({"w_freq": np.full((49, 48, 3), np.nan)}, "damaged: w_freq must be finite"),
        ({"w_freq": np.zeros(2**20)}, "over the limit"),
        ({"w_freq": np.array([{}])}, "pickled"),
        ({"config_type": 2}, "damaged: w_freq for DM-RS type 2"),
        ({"subcarrier_spacing": 30.0}, "damaged: subcarrier_spacing is in Hz"),
        ({"design": np.ones(2)}, "damaged: design must hold"),
        ({"design": np.float32([-1e-6, 0.1, 0])}, "damaged: delay_width must be positive"),
    ],
)
def test_wrong_content_is_refused_with_the_files_name(path, changes, message):
    with np.load(SAMPLE) as file:
        entries = dict(file) | changes
    np.savez_compressed(path, **{name: x for name, x in entries.items() if x is not None})
    with pytest.raises(ValueError, match=f"trained.npz.*{message}"):
        nr.load_filters(path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "no .npz archive"),
        (lambda data: data[: len(data) // 2], "no .npz archive"),
        (lambda data: data[:9000] + bytes([data[9000] ^ 1]) + data[9001:], "damaged.*CRC"),
        (lambda data: data + bytes(2**20), "over 1 MiB"),
    ],
    ids=["empty", "cut", "one-bit", "large"],
)
def test_a_damaged_file_is_refused(path, damage, message):
    path.write_bytes(damage(SAMPLE.read_bytes()))
    with pytest.raises(ValueError, match=message):
        nr.load_filters(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def fill_disk(*_):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(zipfile.ZipFile, "_write_end_record", fill_disk)
    with pytest.raises(OSError, match=r"No space.*trained\.npz"):
        nr.save_filters(path, random_filters())
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_what_could_not_be_loaded_is_not_saved(path):
    filters = random_filters()
    with pytest.raises(ValueError, match="must be finite"):
        nr.save_filters(path, jax.tree.map(lambda x: x * np.nan if x.ndim else x, filters))
    with pytest.raises(ValueError, match="one set of filters"):
        nr.save_filters(path, jax.tree.map(lambda x: x[None], filters))
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda filters: nr.save_filters(path, filters))(filters)
    with pytest.raises(ValueError, match="it comes first"):
        nr.save_filters(filters, path)
    with pytest.raises(FileNotFoundError):
        nr.load_filters(path)


def test_the_default_export_holds_cuphys_tables(filters):
    tables = nr.export_filters(nr.LearnedFilters(filters))
    assert {name: (table.shape, table.dtype.name) for name, table in tables.items()} == {
        "WFreq": ((49, 48, 3), "float32"),
        "WFreq4": ((25, 24, 3), "float32"),
        "WFreqSmall": ((37, 18, 3), "float32"),
        "ShiftSeq": ((48, 2), "float16"),
        "UnShiftSeq": ((97, 2), "float16"),
        "ShiftSeq4": ((24, 2), "float16"),
        "UnShiftSeq4": ((49, 2), "float16"),
    }
    corners = [tables[name][0, 0, 1] for name in ("WFreq", "WFreq4", "WFreqSmall")]
    np.testing.assert_allclose(corners, [0.321169, 0.343563, 0.368712], atol=5e-6)
    turn = 2j * np.pi * 0.4375e-6 * 30e3
    for name in ("ShiftSeq", "UnShiftSeq", "ShiftSeq4", "UnShiftSeq4"):
        index = np.arange(len(tables[name]))
        expected = np.exp(turn * (1 - index if name.startswith("Un") else 2 * index))
        assert error_db(tables[name].astype(float) @ [1, 1j], expected) < -70


def test_exported_bytes_have_the_first_axis_fastest():
    filters = random_filters()
    tables = nr.export_filters(filters)
    bank = np.frombuffer(tables["WFreq4"].tobytes("A"), np.float32)
    assert bank[3 + 25 * (7 + 24 * 2)] == filters.w_freq4[3, 7, 2]
    sequence = np.frombuffer(tables["ShiftSeq4"].tobytes("A"), np.float16)
    assert sequence[2 * 5 + 1] == np.float16(filters.shift_seq[5].imag)


def test_export_refuses_what_cuphy_cannot_hold(filters):
    with pytest.raises(ValueError, match="only type 1"):
        nr.export_filters(random_filters(2))
    with pytest.raises(ValueError, match=r"shift_seq peaks at .* float16"):
        nr.export_filters(filters.replace(shift_seq=1e6 * filters.shift_seq))


def test_pyaerials_keywords_survive_its_cast_and_make_filters_again():
    filters = random_filters()
    tables = nr.export_filters(filters, "pyaerial")
    for name, length in {"shift_seq": 24, "unshift_seq": 49}.items():
        expected = np.asarray(getattr(filters, name))[:, None]
        np.testing.assert_array_equal(tables[f"{name}_array"], expected, strict=True)
        np.testing.assert_array_equal(tables.pop(f"{name}4_array"), expected[:length], strict=True)
    again = nr.Filters(**{name.removesuffix("_array"): x for name, x in tables.items()})
    for name in ("w_freq", "w_freq4", "w_freq_small", "shift_seq", "unshift_seq"):
        np.testing.assert_array_equal(getattr(again, name), getattr(filters, name), strict=True)


def test_cuphys_file_has_reversed_axes_and_rows_of_half_records_and_loads_again(path):
    filters = random_filters().replace(subcarrier_spacing=15e3)
    nr.save_cuphy_filters(path, filters)
    with h5py.File(path) as file:
        assert {name: table.shape for name, table in file.items()} == {
            "WFreq": (3, 48, 49),
            "WFreq4": (3, 24, 25),
            "WFreqSmall": (3, 18, 37),
            "ShiftSeq": (1, 48),
            "UnShiftSeq": (1, 97),
            "ShiftSeq4": (1, 24),
            "UnShiftSeq4": (1, 49),
        }
        assert file["ShiftSeq4"].dtype == np.dtype([("re", "<f2"), ("im", "<f2")])
        assert file["WFreq4"][2, 7, 3] == filters.w_freq4[3, 7, 2]
        assert file["UnShiftSeq"]["im"][0, 5] == np.float16(filters.unshift_seq[5].imag)
    loaded = nr.load_filters(path)
    np.testing.assert_array_equal(loaded.w_freq, filters.w_freq)
    assert error_db(loaded.unshift_seq, filters.unshift_seq) < -65
    assert loaded.subcarrier_spacing == 15e3

    with h5py.File(path, "r+") as file:
        del file.attrs["subcarrier_spacing"]
    assert nr.load_filters(path).subcarrier_spacing == 30e3
    with h5py.File(path, "r+") as file:
        file["ShiftSeq4"][...] = file["ShiftSeq"][:, 24:]
    with pytest.raises(ValueError, match=r"ShiftSeq4 .* is not the start of ShiftSeq"):
        nr.load_filters(path)

"""A grid as people save it is the clean grid, or an error names what is unclear."""

import h5py
import numpy as np
import pytest

from jaxphy._files.arrays import open_arrays
from jaxphy.nr.files.grids import read_grid
from jaxphy.nr.files.settings_sources import Source, combine, embedded_settings
from tests.nr.files import writers
from tests.nr.files.writers import records
from tests.vectors import ROOT

pytestmark = pytest.mark.smoke
THEIRS = "subcarrier,symbol,antenna"


def grid_of(*shape):
    real, imag = np.random.default_rng(0).integers(-99, 99, (2, *shape))
    return (real + 1j * imag).astype(np.complex64)


def pairs(grid, dtype):
    return np.stack([grid.real, grid.imag], axis=-1).astype(dtype)


GRID = grid_of(2, 14, 48)


@pytest.fixture
def read(tmp_path):
    def save_and_read(form, content, key=None, axes=None, **options):
        writers.ALL[form](tmp_path / "slot", content, **options)
        with open_arrays(tmp_path / "slot") as file:
            return read_grid(file, key, axes)

    return save_and_read


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("form", writers.ALL)
@pytest.mark.parametrize("shape", [(48, 14, 12), (36, 14, 24)])
def test_a_shape_that_fits_both_orders_needs_axes(read, form, shape):
    grid = grid_of(*shape)
    with pytest.raises(ValueError, match=f"may be {shape[2]} antennas of {shape[0]} sub.*--axes"):
        read(form, {"y": grid})
    assert_same(read(form, {"y": grid}, axes=THEIRS), grid.T)
    assert_same(read(form, {"y": grid}, axes="antenna,symbol,subcarrier"), grid)


@pytest.mark.parametrize("form", writers.MATLAB)
def test_a_large_array_from_matlab_is_not_taken_for_subcarriers(read, form):
    with pytest.raises(ValueError, match="may be 96 antennas of 48 sub"):
        read(form, {"y": grid_of(48, 14, 96)})
    with pytest.raises(ValueError, match=f"96 antennas; confirm that with --axes {THEIRS},"):
        read(form, {"y": grid_of(120, 14, 96)})


@pytest.mark.parametrize("form", writers.NESTED)
@pytest.mark.parametrize("received", [{"grid": GRID}, {"re": GRID.real, "im": GRID.imag}])
def test_a_grid_in_a_struct_is_not_passed_over_for_another(read, form, received):
    with pytest.raises(ValueError, match="name the grid with --key"):
        read(form, {"rx": received, "txGrid": 2 * GRID})


@pytest.mark.parametrize("form", writers.ALL)
def test_parts_hide_no_other_array_and_pair_with_no_stray_one(read, form):
    samples, parts = np.zeros((2, 1000)), {"I": 2 * GRID.real, "Q": 2 * GRID.imag}
    assert_same(read(form, {"grid": GRID, "I": samples, "Q": samples}), GRID)
    assert_same(read(form, parts | {"r": 3.0, "i": 7.0}), 2 * GRID)
    with pytest.raises(ValueError, match="or pass --key / for"):
        read(form, parts | {"grid": GRID})
    assert_same(read(form, parts | {"grid": GRID}, key="/"), 2 * GRID)


def test_a_group_named_rx_grid_is_searched(read):
    assert_same(read("hdf5", {"rx_grid": {"type": "matrix", "value": GRID}, "h": 2 * GRID}), GRID)


def test_hdf5_links_and_views_lead_to_their_file_or_name_it(read, tmp_path):
    def view(group, name, _):
        layout = h5py.VirtualLayout(GRID.shape, GRID.dtype)
        layout[...] = h5py.VirtualSource("other.h5", "rx/grid", GRID.shape)
        group.create_virtual_dataset(name, layout)

    back = h5py.ExternalLink("slot", "/")
    writers.save_hdf5(tmp_path / "other.h5", {"rx": {"grid": GRID, "back": back}})
    linked = {"rx_grid": h5py.ExternalLink("other.h5", "/rx/grid"), "rx": {"grid": 2 * GRID}}
    assert_same(read("hdf5", linked), GRID)
    assert_same(read("hdf5", {"all": h5py.ExternalLink("other.h5", "/")}), GRID)
    assert_same(read("hdf5", {"y": None}, store=view), GRID)

    (tmp_path / "other.h5").unlink()
    for content, options in [(linked, {}), ({"y": None}, {"store": view})]:
        with pytest.raises(ValueError, match=r"other\.h5, which is missing"):
            read("hdf5", content, **options)


def test_twelve_antennas_in_our_order_are_in_doubt_only_from_matlab(read):
    grid = grid_of(12, 14, 48)
    assert_same(read("npz", {"y": grid}), grid)
    with pytest.raises(ValueError, match="may be 48 antennas"):
        read("v7", {"y": grid})


@pytest.mark.parametrize("form", writers.MATLAB)
@pytest.mark.parametrize("shape", [(2, 14, 48), (12, 14, 288), (1, 14, 12)])
def test_a_matlab_grid_that_fits_one_order_needs_no_axes(read, form, shape):
    grid = grid_of(*shape)
    assert_same(read(form, {"y": grid.T.squeeze()}), grid)
    assert_same(read(form, {"y": grid}), grid)


@pytest.mark.parametrize("form", writers.NESTED)
@pytest.mark.parametrize("key", [None, "rx.grid", "rx/grid", "/rx/grid"])
def test_a_field_is_found_and_keeps_its_axes_of_length_one(read, form, key):
    slots = GRID[:, None]
    assert_same(read(form, {"rx": {"grid": slots, "gain": 3.0}, "snr": 1.0}, key), slots)


def test_a_name_may_hold_a_dot(read):
    assert_same(read("hdf5", {"run.1": {"y": GRID}, "run": {"y": -GRID}}, "run.1.y"), GRID)


@pytest.mark.parametrize("form", writers.MATLAB)
def test_the_last_axes_that_matlab_drops_come_back(read, form):
    assert_same(read(form, {"y": GRID.T}, axes=f"{THEIRS},batch"), GRID[None])
    assert_same(read(form, {"y": GRID[0].T}, axes=f"{THEIRS},batch"), GRID[None, :1])
    assert_same(read(form, {"y": GRID.T}, axes="subcarrier,symbol,batch"), GRID[:, None])


@pytest.mark.parametrize("form", ["npz", "hdf5"])
def test_a_missing_axis_that_could_be_either_is_refused(read, form):
    with pytest.raises(ValueError, match="either the antenna or the batch"):
        read(form, {"y": GRID.T}, axes=f"{THEIRS},batch")


@pytest.mark.parametrize("form", writers.ALL)
@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", ">i2", "i1"])
def test_pairs(read, form, dtype):
    assert_same(read(form, {"y": pairs(GRID, dtype)}), GRID)
    assert_same(read(form, {"y": pairs(GRID.T, dtype)}, axes=THEIRS), GRID)


@pytest.mark.parametrize(("form", "axes"), [("npz", THEIRS), ("v7", None)])
def test_the_real_part_of_two_antennas_is_not_taken_for_pairs(read, form, axes):
    with pytest.raises(ValueError, match="or else the grid is not complex"):
        read(form, {"y": GRID.T.real}, axes=axes)
    assert_same(read(form, {"y": pairs(GRID[0].T, "f4")}, axes="subcarrier,symbol"), GRID[:1])


@pytest.mark.parametrize("names", [("Re", "Im"), ("I", "Q"), ("r", "i"), ("REAL", "IMAG")])
def test_named_parts(read, names):
    for form in ("npz", "hdf5"):
        assert_same(read(form, {"y": records(GRID, *names, "i2")}), GRID)
    parts = {names[1]: GRID.imag, names[0]: GRID.real}
    for form in writers.NESTED:
        assert_same(read(form, {"y": parts | {"rate": 30e3}}), GRID)
        assert_same(read(form, {"rx": {"y": parts}, "other": GRID}, "rx.y"), GRID)
    for form in writers.ALL:
        assert_same(read(form, parts), GRID)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"re": GRID.real, "im": GRID.imag[:1]}, "of one shape"),
        ({"re": GRID, "im": GRID}, "signed real numbers"),
        (pairs(GRID + 100 + 100j, "u2"), "pairs of signed numbers"),
        ({"a": GRID, "b": GRID}, "is a record of 'y/a'.*--key"),
    ],
)
def test_parts_that_make_no_grid_are_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read("hdf5", {"y": content}, "y")


@pytest.mark.parametrize("size", [512, 1024, 8192])
def test_hdf5_with_a_user_block(read, size):
    assert_same(read("hdf5", {"y": GRID}, userblock_size=size), GRID)


def test_links_in_a_circle_end(read):
    assert_same(read("hdf5", {"a": {"y": GRID, "up": h5py.SoftLink("/")}}), GRID)


def test_a_struct_array_is_named(read):
    slots = np.array([(GRID,), (GRID,)], [("grid", object)])
    with pytest.raises(ValueError, match="MATLAB struct array"):
        read("v7", {"rx": slots}, "rx")


@pytest.mark.parametrize("name", ["struct_v7.mat", "struct_v73.mat"])
def test_structs_from_other_writers(name):
    with open_arrays(ROOT / "tests/data/estimate" / name) as file:
        grids = [read_grid(file, key, None) for key in ("rx.grid", "rx.iq")]
        config = embedded_settings(file)
    for grid in grids:
        assert_same(grid, (np.arange(336) * (1 - 2j)).reshape(2, 1, 14, 12).astype(np.complex64))
    with pytest.raises(ValueError, match=r"n_id in the config entry .* is empty"):
        combine(config)
    assert combine(config, Source("flags", {"n_id": 41})) == {
        "dmrs_symbols": [2, 11],
        "hopping": "group",
        "n_id": 41,
        "num_prb": None,
        "ports": [0, 2],
        "transform_precoding": True,
    }

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io

from jaxphy._files import arrays
from tests import reference, vectors
from tests.nr.files import writers
from tests.nr.files.writers import records

CASE = "cuphy/case_04.npz"
MATLAB_AXES = "--axes subcarrier,symbol,antenna"


@pytest.fixture
def case(jaxphy):
    """A case in the working folder as `case.npz`, and its allocation as `config.json`."""
    shutil.copy(vectors.path_of(CASE), "case.npz")
    contents, config = vectors.load(CASE)
    Path("config.json").write_text(json.dumps(config))
    return contents, config


@pytest.fixture
def error_of(jaxphy, case):
    """Run `estimate`, and return its result's error against cuPHY."""

    def run(arguments, delay="tracked", entry=...):
        status, _, error = jaxphy(f"estimate {arguments} --method mmse --out h.npz")
        assert status == 0, error
        return reference.error_db(np.load("h.npz")["h"][entry], case[0][f"h_{delay}_delay"])

    return run


def flags_for(config):
    text = {key: ",".join(map(str, np.ravel(value))) for key, value in config.items()}
    return " ".join(f"--{key.replace('_', '-')} {value}" for key, value in text.items())


@pytest.mark.smoke
def test_a_cuphy_case_needs_no_settings(error_of):
    assert error_of("case.npz --plot h.svg") < -90
    with np.load("h.npz") as result:
        assert sorted(result) == ["delay", "format_version", "h", "method"]
        assert (result["format_version"], result["method"]) == (1, "mmse")
    assert "<svg" in Path("h.svg").read_text()


@pytest.mark.smoke
def test_flags_override_the_file_and_the_file_overrides_the_entry(error_of, case):
    Path("mine.toml").write_text('delay = "fixed"\nn_id = 1\n')
    assert error_of("case.npz --config mine.toml", "fixed") > -10
    assert error_of(f"case.npz --config mine.toml --n-id {case[1]['n_id']}", "fixed") < -90


def test_npy_with_flags_in_pyaerials_order(error_of, case):
    np.save("grid.npy", np.asfortranarray(case[0]["rx_grid"].T).astype(">c16"))
    assert error_of(f"grid.npy {MATLAB_AXES} {flags_for(case[1])}") < -90


def test_a_grid_of_the_allocation_alone_needs_only_its_start(error_of, case):
    config = case[1].copy()
    start, count = config.pop("start_prb"), config.pop("num_prb")
    np.save("grid.npy", case[0]["rx_grid"][..., 12 * start : 12 * (start + count)])
    assert error_of(f"grid.npy --grid-start-prb {start} {flags_for(config)}") < -90


def test_batches_and_half_pairs(error_of, case):
    grid = case[0]["rx_grid"].T
    batch = np.stack([0 * grid, grid], axis=-1)
    np.savez("grid.npz", y=np.stack([batch.real, batch.imag], axis=-1).astype(np.float16))
    assert error_of(f"grid.npz {MATLAB_AXES},batch --config config.json", entry=1) < -60


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize(
    ("flag", "part", "scale"),
    [("", "<f2", 1), ("--dtype complex64", "<f4", 1), ("--dtype complex_int16", "<i2", 2048)],
)
def test_cuphys_raw_buffer(jaxphy, case, flag, part, scale, padded):
    grid = np.pad(scale * case[0]["rx_grid"], ((0, 0), (0, 0), (0, 12)))
    antennas, _, subcarriers = grid.shape
    rows = [row.tobytes() for row in records(grid, "re", "im", part).reshape(-1, subcarriers)]
    assert len(rows[0]) % 128
    padding = b"\xff" * (-len(rows[0]) % 128 if padded else 0)
    Path("grid.bin").write_bytes(b"".join(row + padding for row in rows))
    shape = f"--shape {subcarriers},14,{antennas}"
    status, _, error = jaxphy(
        f"estimate grid.bin {shape} {flag} --config config.json --method mmse --out h.npz"
    )
    assert status == 0, error
    assert reference.error_db(np.load("h.npz")["h"] / scale, case[0]["h_tracked_delay"]) < -60


def test_raw_buffer_with_batches_named_axes_and_strides(error_of, case):
    grid = case[0]["rx_grid"]
    antennas, _, subcarriers = grid.shape
    raw = "grid.bin --dtype complex64 --config config.json"
    np.stack([0 * grid, grid, 0 * grid]).tofile("grid.bin")
    assert error_of(f"{raw} --shape {subcarriers},14,{antennas},3", entry=1) < -90
    grid.T.copy().tofile("grid.bin")
    named = f"--shape {antennas},{subcarriers},14 --axes antenna,subcarrier,symbol"
    assert error_of(f"{raw} {named} --strides 1,{14 * antennas},{antennas}") < -90


def test_raw_buffer_of_one_antenna_that_begins_like_a_zip_file(jaxphy, case):
    Path("grid.bin").write_bytes(b"PK" + case[0]["rx_grid"][1].tobytes()[2:])
    shape = f"--shape {case[0]['rx_grid'].shape[-1]},14 --dtype complex64"
    jaxphy(f"estimate grid.bin {shape} --config config.json --delay fixed --out h.npz")
    assert reference.error_db(np.load("h.npz")["h"], case[0]["h_fixed_delay"][1:]) < -90


@pytest.mark.parametrize("as_struct", [False, True])
def test_matlab_file(error_of, case, as_struct):
    doubles = {key: np.array(value, float) for key, value in case[1].items()}
    config = doubles if as_struct else json.dumps(case[1])
    scipy.io.savemat("grid.mat", {"rxGrid": case[0]["rx_grid"].T, "config": config})
    assert error_of(f"grid.mat {MATLAB_AXES}") < -90


def test_matlab_drops_the_axis_of_a_lone_antenna(jaxphy, case):
    scipy.io.savemat("grid.mat", {"y": case[0]["rx_grid"][1].T})
    jaxphy(f"estimate grid.mat {MATLAB_AXES} --config config.json --delay fixed --out h.npz")
    assert reference.error_db(np.load("h.npz")["h"], case[0]["h_fixed_delay"][1:]) < -90


def test_matlab_7_3_file_keeps_matlabs_axis_order(error_of, case):
    writers.save_v73("grid.mat", {"y": case[0]["rx_grid"].T, "config": json.dumps(case[1])})
    assert error_of(f"grid.mat {MATLAB_AXES}") < -90


@pytest.mark.parametrize("config_as", ["dataset", "attribute", "group"])
def test_hdf5_file(error_of, case, config_as):
    with h5py.File("grid.h5", "w") as file:
        file["slot/native"] = case[0]["rx_grid"]
        file["slot/cuphy"] = records(case[0]["rx_grid"], "re", "im", "f2")
        if config_as == "group":
            file.create_group("config").update(case[1])
        else:
            (file if config_as == "dataset" else file.attrs)["config"] = json.dumps(case[1])
    assert error_of("grid.h5 --key /slot/native") < -90
    assert error_of("grid.h5 --key slot/cuphy") < -60


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("suffix", ["json", "toml"])
def test_settings_files_as_editors_save_them(error_of, case, encoding, suffix):
    toml = "# µs\n" + "".join(f"{key} = {value}\n" for key, value in case[1].items())
    text = json.dumps(case[1], indent=1) if suffix == "json" else toml
    Path(f"mine.{suffix}").write_text(text, encoding, newline="\r\n")
    np.save("grid.npy", case[0]["rx_grid"])
    assert error_of(f"grid.npy --config mine.{suffix}") < -90


@pytest.mark.parametrize("entry", ['{"gain": 3}', "not JSON", [1, 2], {"pickled": 1}])
def test_another_programs_config_entry_is_ignored_aloud(jaxphy, case, entry):
    np.savez("grid.npz", rx_grid=case[0]["rx_grid"], config=entry)
    status, _, error = jaxphy("estimate grid.npz")
    assert (status, error.count("\n"), "ignored" in error) == (2, 1, True)
    status, _, error = jaxphy("estimate grid.npz --config config.json --out h.npz")
    assert (status, "ignored" in error) == (0, True)


def test_an_extra_key_in_the_entry_leaves_the_others_in_force(error_of, case):
    config = json.dumps(case[1] | {"snr_db": 15, "start_symbol": 2})
    np.savez("grid.npz", y=case[0]["rx_grid"], dmrs_mask=np.zeros((1, 14)), config=config)
    assert error_of("grid.npz") < -90


def test_a_grid_inside_a_struct_or_behind_a_link(error_of, case):
    scipy.io.savemat("grid.mat", {"rx": {"slot": {"grid": case[0]["rx_grid"]}}})
    assert error_of("grid.mat --key rx.slot.grid --config config.json") < -90
    with h5py.File("grid.h5", "w") as file:
        file["a"], file["b"] = case[0]["rx_grid"], 0 * case[0]["rx_grid"]
        file["rx_grid"], file["broken"] = h5py.SoftLink("/a"), h5py.SoftLink("/gone")
    assert error_of("grid.h5 --config config.json") < -90


@pytest.mark.parametrize(("value", "warning"), [(0, "all zeros"), (np.nan, "not finite")])
def test_silence_and_nan_get_a_warning(jaxphy, case, value, warning):
    np.save("grid.npy", np.full_like(case[0]["rx_grid"], value))
    status, _, error = jaxphy("estimate grid.npy --config config.json --plot h.png")
    assert status == 0
    assert warning in error


@pytest.fixture
def bad_files(case):
    grid = case[0]["rx_grid"]
    np.save("plain.npy", grid)
    np.ones((2, 14, 36, 2), np.float16).tofile("grid.bin")
    np.save("turned.npy", grid.T)
    np.save("twelve.npy", np.ones((144, 14, 12), np.complex64))
    np.save("slots.npy", np.ones((144, 14, 2, 3), np.complex64))
    np.save("real.npy", grid.real)
    np.save("flat.npy", grid.ravel())
    np.save("pickled.npy", np.array([{}], object))
    np.savez("two.npz", a=grid, b=grid)
    scipy.io.savemat("whole.mat", {"y": grid})
    with h5py.File("whole.h5", "w") as file:
        file["y"] = grid
    for name in ("plain.npy", "case.npz", "whole.mat", "whole.h5"):
        Path("cut" + Path(name).suffix).write_bytes(Path(name).read_bytes()[:900])
    texts = {
        "empty.npy": "",
        "typo.json": '{"nprb": 4}',
        "twice.json": '{"n_id": 4, "n_id": 5}',
        "list.json": "[1]",
        "broken.toml": "n_id = ",
        "nested.toml": "noise_var = [1, 2]",
        "words.toml": 'num_prb = "four"',
    }
    for name, text in texts.items():
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.npz", "missing.npz: No such file"),
        ("empty.npy", "it is empty"),
        ("config.json", "not a .npy, .npz, .mat or HDF5 file"),
        ("grid.bin", "a raw buffer needs --shape"),
        ("grid.bin --dtype complex64", "also needs --shape"),
        ("grid.bin --shape 36,14,2 --key y", "has no --key"),
        ("grid.bin --shape 36,14,3", "has 4,032 bytes, but such a tensor of complex_float16 takes"),
        ("grid.bin --shape 2,14,36", "is read as subcarrier,symbol,antenna"),
        ("grid.bin --shape 12,14,3276", "makes 3276 antennas"),
        ("grid.bin --shape 2,14,36 --axes antenna,symbol,subcarrier", "give its --strides"),
        ("grid.bin --shape 36,14,0", "expected 14 symbols"),
        ("grid.bin --shape 1008", "a size for each of subcarrier,symbol"),
        ("grid.bin --shape 36,14,2 --dtype float32", "--dtype must be one of"),
        ("grid.bin --shape 36,14,2 --strides 1,30,504", "overlap"),
        ("plain.npy --shape 36,14,2", "describes its own arrays"),
        *((f"cut.{suffix}", "may be damaged") for suffix in ("npy", "npz", "mat", "h5")),
        ("pickled.npy", "pickled"),
        ("two.npz", "name the grid with --key"),
        ("case.npz --key y", "no entry 'y'; it holds"),
        ("real.npy", "must be complex"),
        ("flat.npy", "too few axes"),
        ("turned.npy", "--axes subcarrier,symbol,antenna"),
        ("twelve.npy", "makes 144 antennas"),
        (f"slots.npy {MATLAB_AXES}", "try --axes subcarrier,symbol,antenna,batch"),
        (f"plain.npy {MATLAB_AXES}", "try --axes antenna,symbol,subcarrier"),
        ("case.npz --slot-number 20", "slot_number at 30 kHz must be in 0..19"),
        ("case.npz --dmrs-length 3", "dmrs_length must be"),
        ("case.npz --axes antenna,time,frequency", "--axes must name"),
        ("plain.npy", "found no dmrs_symbols"),
        ("case.npz --config typo.json", "did you mean 'num_prb'"),
        ("case.npz --config twice.json", "'n_id' appears twice"),
        ("case.npz --config list.json", "keys and values"),
        ("case.npz --config broken.toml", "not valid TOML"),
        ("case.npz --config nested.toml", "noise_var must be a single number"),
        ("case.npz --config words.toml", "num_prb must be an integer"),
        ("case.npz --key \x1b[2J", r"\x1b[2J"),
        ("\x1b[2J.npz", r"\x1b[2J.npz: No such"),
        ("case.npz --ports 0,x", "--ports must be integers"),
        ("case.npz --ports 9", "type 1 has ports 0..7"),
        ("case.npz --start-prb 270", "leaves rx_grid"),
        ("case.npz --subcarrier-spacing-khz 30000", "such as 30"),
        ("case.npz --num-prb many", "--num-prb"),
        ("case.npz --out case.npz", "would overwrite the input"),
        ("case.npz --out h.txt", "must end in .npz"),
        ("case.npz --out nowhere/h.npz", "does not exist"),
    ],
)
@pytest.mark.usefixtures("bad_files")
def test_a_mistake_gets_one_line_and_writes_nothing(jaxphy, arguments, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, output, error = jaxphy(f"estimate --out h.npz {arguments}")
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert message in error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.usefixtures("bad_files")
@pytest.mark.parametrize(
    "name", ["plain.npy", "case.npz", "whole.mat", "whole.h5", "grid.bin --shape 36,14,2"]
)
def test_an_array_over_the_size_limit_is_refused(jaxphy, monkeypatch, name):
    monkeypatch.setattr(arrays, "MAX_ARRAY_BYTES", 1000)
    status, _, error = jaxphy(f"estimate {name}")
    assert status == 2
    assert "over the limit" in error

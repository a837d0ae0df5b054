"""A radio's samples from an array file, from SigMF, or from raw interleaved parts."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from jaxphy._core import checks
from jaxphy._files import arrays, complex_parts
from jaxphy._files.arrays import ArrayFile
from jaxphy.nr.files.axes import MAX_LIKELY_ANTENNAS, slot_axes
from jaxphy.nr.grid.numerology import MAX_PRB, SUBCARRIERS_PER_PRB
from jaxphy.nr.recording.samples import Recording

SIGMF_SUFFIXES = (".sigmf", ".sigmf-meta", ".sigmf-data")
_FLOAT32_NAMES = ("complex64", "float32", "cf32", "fc32", "cfile")
_INT16_NAMES = ("complex_int16", "int16", "ci16", "cs16", "sc16")
RAW_TYPES = dict.fromkeys(_FLOAT32_NAMES, "<f4") | dict.fromkeys(_INT16_NAMES, "<i2")
_NUM_PROBES = 4096


def find_samples(file: ArrayFile, key: str | None) -> str | None:
    """The entry that holds samples, unless the file is to be read as a grid."""
    if key is None and "samples" in file.entries and "rx_grid" not in file.entries:
        return "samples"
    if key == "samples":
        return key
    shapes: dict[str, tuple[int, ...]] = {}
    for name, entry in file.walk(key or ""):
        is_part = any(name.rpartition("/")[0] == whole for whole in shapes)
        if not is_part and (shape := complex_parts.complex_shape(file, entry)):
            shapes[name] = shape
    rows = [name for name, shape in shapes.items() if max(shape) > SUBCARRIERS_PER_PRB * MAX_PRB]
    is_grid = any(len(shape) > 1 and slot_axes(shape) for shape in shapes.values())
    if is_grid or not rows:
        return None
    if len(rows) > 1:
        raise ValueError(f"{file.path} holds {file.describe()}; name the samples with --key")
    return rows[0]


def read_samples(file: ArrayFile, key: str) -> Recording:
    """`[antenna, n]`, `[n, antenna]` or `[n]`."""
    stored = complex_parts.read_joined(file, key)
    found = f"{key!r} in {file.path} is {stored.dtype} {stored.shape}"
    is_complex = stored.dtype.kind == "c"
    if not is_complex and not (complex_parts.is_signed_real(stored) and stored.shape[-1:] == (2,)):
        raise ValueError(f"{found}; samples must be complex, or pairs on a last axis of 2")
    shape = stored.shape if is_complex else stored.shape[:-1]
    if len(shape) not in (1, 2) or not stored.size:
        raise ValueError(f"{found}; samples must be [antenna, n], or [n] for one antenna")
    if len(shape) == 1:
        stored = stored[None]
    elif shape[0] > shape[1]:
        stored = stored.swapaxes(0, 1)
    _check_antennas(len(stored), file.path)
    return Recording.of(stored)


def read_raw_samples(path: Path, dtype: str, num_antennas: int) -> Recording:
    """Little-endian I and Q in turn, and the antennas in turn within each sample."""
    checks.choice("--dtype of samples", dtype, RAW_TYPES)
    _check_antennas(num_antennas, path)
    if arrays.reader_for(path):
        raise ValueError(f"{path} describes its own arrays; --dtype is for raw files only")
    part, num_bytes = np.dtype(RAW_TYPES[dtype]), _check_size(path)
    if num_bytes % (step := 2 * part.itemsize * num_antennas):
        raise ValueError(
            f"{path} has {num_bytes:,} bytes, which is no whole number of samples of {step} bytes; "
            "it is truncated, or --dtype or --num-antennas is wrong"
        )
    _check_type(path, 0, part, "pass --dtype {flag}")
    return Recording.of(np.memmap(path, part, "r").reshape(-1, num_antennas, 2).swapaxes(0, 1))


def read_sigmf(path: Path) -> tuple[Recording, dict[str, Any]]:
    """Also return the settings that its metadata gives."""
    try:
        import sigmf
    except ImportError as error:
        raise ImportError(
            "reading SigMF needs jaxphy's extra 'sigmf'; run pip install sigmf"
        ) from error

    pair = [path.with_suffix(suffix) for suffix in SIGMF_SUFFIXES[1:]]
    for member in [path] if path.suffix.lower() == ".sigmf" else [path, pair[0]]:
        _check_size(member)
    if path.suffix.lower() != ".sigmf" and pair[1].exists():
        _check_size(pair[1])
    with arrays.parsing(path), warnings.catch_warnings():
        warnings.filterwarnings("error", "Data source")  # It is shorter than the metadata says.
        file = sigmf.sigmffile.fromfile(str(path))
        about, captures = file.get_global_info(), file.get_captures()
    if file.data_file is None and file.data_buffer is None:
        raise ValueError(f"{path} has no samples beside it; expected {pair[1]}")
    if not (datatype := about["core:datatype"]).startswith("c"):
        raise ValueError(f"{path} holds real samples, {datatype}; decoding needs complex ones")
    frequencies = {capture.get("core:frequency") for capture in captures} - {None}
    if len(frequencies) > 1 or any(capture.get("core:header_bytes") for capture in captures[1:]):
        raise ValueError(
            f"{path} retunes or has headers between its captures; save one of them alone"
        )
    num_antennas = _check_antennas(about.get("core:num_channels", 1), path)
    if file.data_file is not None:
        _check_size(Path(file.data_file))  # The metadata may name another file.
        if part := {"cf32_le": "<f4", "ci16_le": "<i2"}.get(datatype):
            offset = getattr(file, "data_offset", 0)
            _check_type(
                Path(file.data_file), offset, np.dtype(part), "set core:datatype to {sigmf}"
            )

    def fetch(start: int, stop: int) -> np.ndarray:
        return np.reshape(file[start:stop], (-1, num_antennas)).T

    settings = {
        "sample_rate": about.get("core:sample_rate"),
        "center_frequency": max(frequencies, default=0) or None,
    }
    return Recording(num_antennas, len(file), fetch), settings


def _check_antennas(count: Any, path: Path) -> int:
    return checks.static_int(f"the number of antennas in {path}", count, 1, MAX_LIKELY_ANTENNAS)


def _check_size(path: Path) -> int:
    if (num_bytes := path.stat().st_size) > arrays.MAX_ARRAY_BYTES:
        raise ValueError(
            f"{path} is over the limit of {arrays.MAX_ARRAY_BYTES // 2**30} GiB; split the file"
        )
    if not num_bytes:
        raise ValueError(f"{path} is empty")
    return num_bytes


def _check_type(path: Path, offset: int, part: np.dtype, remedy: str) -> None:
    """A radio's floats have exponents in a narrow range. Integers, read as floats, do not."""
    words = np.memmap(path, "<u4", "r", offset, ((path.stat().st_size - offset) // 4,))
    probes = np.array(words[:: max(len(words) // _NUM_PROBES, 1)])
    if re.fullmatch(rb"[\s!-~]+", probes.tobytes()):
        raise ValueError(f"{path} is text, not binary samples; save them with NumPy's tofile")
    exponents = probes >> 23 & 0xFF
    # Zeros, and the NaN that marks a gap, fit either type.
    exponents = exponents[((probes << 1) != 0) & ((probes << 1) != 0xFF800000)]
    if len(exponents) < 64:
        return
    low, high = np.quantile(exponents, (0.25, 0.75))
    are_floats = low > 32 and high < 223 and high - low < 24
    if are_floats != (part.kind == "f"):
        name, flag, label = (
            ("float32", "complex64", "cf32_le")
            if are_floats
            else ("int16", "complex_int16", "ci16_le")
        )
        raise ValueError(
            f"{path} does not hold {part.name} samples, and may hold {name}; "
            + remedy.format(flag=flag, sigmf=label)
        )

"""Filters as the seven tables of NVIDIA Aerial, in each form that it takes them."""

import io

import numpy as np

from jaxphy._files.arrays import ArrayFile
from jaxphy._files.complex_parts import read_joined
from jaxphy.nr.estimation.filters import Filters, check_one_set

_BANKS = {"WFreq": "w_freq", "WFreq4": "w_freq4", "WFreqSmall": "w_freq_small"}
_SEQUENCES = {"ShiftSeq": "shift_seq", "UnShiftSeq": "unshift_seq"}
# Windows of 4 PRBs have tables of their own, named with a 4: this many entries of the others.
_SHORT_LENGTHS = {"ShiftSeq": 24, "UnShiftSeq": 49}
_COMPLEX_HALF = np.dtype([("re", "<f2"), ("im", "<f2")])
_SPACING = "subcarrier_spacing"  # An attribute of ours, which Aerial passes over.


def as_buffers(filters: Filters) -> dict[str, np.ndarray]:
    pairs = {
        name: np.stack([x.real, x.imag], axis=-1).astype(np.float16)
        for name, x in _sequences(filters).items()
    }
    return _banks(filters) | pairs


def as_keywords(filters: Filters) -> dict[str, np.ndarray]:
    names = _BANKS | _SEQUENCES | {f"{name}4": f"{ours}4" for name, ours in _SEQUENCES.items()}
    tables = _banks(filters) | {name: x[:, None].copy() for name, x in _sequences(filters).items()}
    return {f"{names[name]}_array": table for name, table in tables.items()}


def as_hdf5(filters: Filters) -> bytes:
    """HDF5 lists the slowest axis first, and cuPHY the fastest."""
    import h5py

    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        for name, table in as_buffers(filters).items():
            file[name] = (table if name in _BANKS else table.view(_COMPLEX_HALF)).T
        file.attrs[_SPACING] = np.asarray(filters.subcarrier_spacing)
    return content.getvalue()


def read_hdf5(file: ArrayFile, max_table_bytes: int) -> Filters:
    def read(name: str) -> np.ndarray:
        table = read_joined(file, name, max_table_bytes)
        if name not in _BANKS and table.dtype.kind != "c":
            raise ValueError(
                f"{name} in {file.path} must be records of re and im, got {table.dtype}"
            )
        return table.T if name in _BANKS else table.squeeze()

    tables = {ours: read(name) for name, ours in (_BANKS | _SEQUENCES).items()}
    if _SPACING in file.entries:
        tables[_SPACING] = file.read(_SPACING, max_table_bytes)
    try:
        filters = check_one_set("its content", Filters(**tables))  # type: ignore[arg-type]
    except ValueError as error:
        raise ValueError(f"{file.path} does not hold cuPHY's tables: {error}") from None
    for name, length in _SHORT_LENGTHS.items():
        short, start = read(f"{name}4"), tables[_SEQUENCES[name]][:length]
        if short.shape != start.shape or not abs(short - start).max() <= 2e-3 * abs(start).max():
            raise ValueError(
                f"{name}4 in {file.path} is not the start of {name}, and Filters has one sequence "
                "for both sizes of window"
            )
    return filters


def _banks(filters: Filters) -> dict[str, np.ndarray]:
    return {name: np.array(getattr(filters, ours), order="F") for name, ours in _BANKS.items()}


def _sequences(filters: Filters) -> dict[str, np.ndarray]:
    if filters.config_type != 1:
        raise ValueError(
            f"filters are for DM-RS type {filters.config_type}, and cuPHY has only type 1; design "
            "with config_type=1, or keep these with save_filters"
        )
    whole = {name: np.asarray(getattr(filters, ours)) for name, ours in _SEQUENCES.items()}
    half = np.finfo(np.float16)
    for name, sequence in whole.items():
        peak = abs(np.stack([sequence.real, sequence.imag])).max()
        if not half.smallest_normal <= peak <= half.max:
            raise ValueError(
                f"{_SEQUENCES[name]} peaks at {peak:g}, outside the range of cuPHY's float16; "
                "scale it to about 1, and the banks by the inverse"
            )
    return whole | {f"{name}4": whole[name][:length] for name, length in _SHORT_LENGTHS.items()}

"""Filters in files of jaxphy's own, and as the tables that cuPHY takes."""

import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from jaxphy._core import checks
from jaxphy._core.arrays import ArrayFile, open_arrays
from jaxphy._core.atomic import atomic_write
from jaxphy.nr.estimation.filters import Filters, check_one_set, leaves_of, table_shapes
from jaxphy.nr.estimation.tiling import WINDOW_PRB
from jaxphy.nr.grid.dmrs import COMBS
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB

FORMAT_VERSION = 1
MAX_FILE_BYTES = 2**20
_FORMAT_NAME = "jaxphy-filters"
_DESIGN_SETTINGS = ("delay_width", "noise_var", "delay_center")
_CUPHY_BANKS = {"WFreq": "w_freq", "WFreq4": "w_freq4", "WFreqSmall": "w_freq_small"}


def save_filters(path: str | os.PathLike[str], filters: Any) -> None:
    """Write `Filters`, `LearnedFilters` or `LearnedDesign` as a `.npz` archive, named as given.

    A file at `path` is replaced only once the new one is whole.
    """
    path = _as_path(path)
    tables = _on_host(filters)
    entries = {
        "format": _FORMAT_NAME,
        "version": np.int32(FORMAT_VERSION),
        "config_type": np.int32(tables.config_type),
        "design": np.array(_design_of(filters), np.float32),
        **leaves_of(tables),
    }
    with atomic_write(path) as file:
        np.savez(file, **entries)


def load_filters(path: str | os.PathLike[str], *, trainable: bool = False) -> Any:
    """Read a file of `save_filters`, of up to 1 MiB. A damaged or newer one is refused.

    Returns:
        `Filters`. With `trainable`, a module that carries on from them: a `LearnedDesign` if one
        was saved, and otherwise `LearnedFilters`.
    """
    path, trainable = _as_path(path), checks.flag("trainable", trainable)
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise ValueError(f"{path} is not a file of filters: it has {size} bytes, over 1 MiB")
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not a file of filters, or is damaged: it is no .npz archive")
    with open_arrays(path) as file:
        filters, design = _read(file)
    if not trainable:
        return filters

    from jaxphy.nr.learning.modules import LearnedDesign, LearnedFilters  # Flax NNX loads slowly.

    if not design:
        return LearnedFilters(filters)
    return LearnedDesign(filters.subcarrier_spacing, config_type=filters.config_type, **design)


def export_filters(filters: Any) -> dict[str, np.ndarray]:
    """Return `Filters` or a learned module as cuPHY's seven tables, under its names.

    `WFreq`, `WFreq4` and `WFreqSmall` are float32 in Fortran order, the first axis fastest.
    `ShiftSeq`, `UnShiftSeq`, `ShiftSeq4` and `UnShiftSeq4` are complex half: float16 with real
    and imaginary parts adjacent, on a last axis of 2. `tobytes("A")` gives cuPHY's bytes.
    """
    tables = _on_host(filters)
    if tables.config_type != 1:
        raise ValueError(
            f"filters are for DM-RS type {tables.config_type}, and cuPHY has only type 1; design "
            "with config_type=1, or keep these with save_filters"
        )
    shift, unshift = (_complex_half(name, tables) for name in ("shift_seq", "unshift_seq"))
    comb, window_prb = COMBS[1], WINDOW_PRB["w_freq4"]
    return {
        **{name: np.array(getattr(tables, bank), order="F") for name, bank in _CUPHY_BANKS.items()},
        "ShiftSeq": shift,
        "UnShiftSeq": unshift,
        "ShiftSeq4": shift[: comb.pilots_per_prb * window_prb].copy(),
        "UnShiftSeq4": unshift[: SUBCARRIERS_PER_PRB * window_prb + comb.max_offset].copy(),
    }


def _on_host(filters: Any) -> Filters:
    tables = check_one_set("filters", getattr(filters, "filters", filters))
    if checks.is_traced(tables):
        raise ValueError("filters are needed on the host and cannot be traced; call outside jit")
    return tables


def _design_of(filters: Any) -> list[Any]:
    if isinstance(filters, Filters):
        return []

    from jaxphy.nr.learning.modules import LearnedDesign

    is_design = isinstance(filters, LearnedDesign)
    return [filters.settings[name] for name in _DESIGN_SETTINGS] if is_design else []


def _complex_half(name: str, filters: Filters) -> np.ndarray:
    sequence = np.asarray(getattr(filters, name))
    pairs = np.stack([sequence.real, sequence.imag], axis=-1)
    half, peak = np.finfo(np.float16), abs(pairs).max()
    if not half.smallest_normal <= peak <= half.max:
        raise ValueError(
            f"{name} peaks at {peak:g}, outside the range of cuPHY's float16; scale it to about 1, "
            "and the banks by the inverse"
        )
    return pairs.astype(np.float16)


def _read(file: ArrayFile) -> tuple[Filters, dict[str, Any]]:
    """The filters, and the settings of their design if they have one."""

    def read(name: str) -> np.ndarray:
        entry = file.entries.get(name)
        # An entry can unpack to far more than its file.
        if entry is None or np.prod(entry.shape, dtype=float) * entry.item_bytes > MAX_FILE_BYTES:
            raise ValueError(f"{file.path} is damaged: its {name!r} is missing or too large")
        return file.read(name)

    if "format" not in file.entries or read("format").tolist() != _FORMAT_NAME:
        raise ValueError(
            f"{file.path} was not written by save_filters: it holds {file.describe()}; pass tables "
            "of your own to nr.Filters"
        )
    if (version := read("version").tolist()) != FORMAT_VERSION:
        raise ValueError(
            f"{file.path} has format version {version}, and this jaxphy reads {FORMAT_VERSION}; "
            "upgrade it"
        )
    names = (*table_shapes(1), "subcarrier_spacing", "config_type")
    fields: dict[str, Any] = {name: read(name) for name in names}
    design = read("design")
    try:
        return check_one_set("its content", Filters(**fields)), _check_design(design)
    except ValueError as error:
        raise ValueError(f"{file.path} is damaged: {error}") from None


def _check_design(design: np.ndarray) -> dict[str, Any]:
    if design.shape == (0,):
        return {}
    if design.shape != (len(_DESIGN_SETTINGS),):
        raise ValueError(f"design must hold {_DESIGN_SETTINGS} or nothing, got {design.shape}")
    return {
        name: checks.reals(name, value, positive=name != "delay_center")
        for name, value in zip(_DESIGN_SETTINGS, design, strict=True)
    }


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"path must be a file name, got {type(path).__name__}; it comes first")
    return Path(path)

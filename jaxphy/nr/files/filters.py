"""Saving, loading and exporting filters."""

import os
import zipfile
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxphy._core import checks
from jaxphy._files.arrays import ArrayFile, open_arrays
from jaxphy._files.atomic import atomic_write
from jaxphy._files.paths import as_path
from jaxphy.nr.estimation.filters import Filters, check_one_set, leaves_of, table_shapes
from jaxphy.nr.files import aerial

FORMAT_VERSION = 1
MAX_FILE_BYTES = 2**20
_FORMAT_NAME = "jaxphy-filters"
_DESIGN_SETTINGS = ("delay_width", "noise_var", "delay_center")


def save_filters(path: str | os.PathLike[str], filters: Any) -> None:
    """Write `Filters`, `LearnedFilters` or `LearnedDesign` as a `.npz` archive, named as given.

    A file at `path` is replaced only once the new one is whole.
    """
    path = as_path(path)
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
    """Read a file of `save_filters`, or cuPHY's HDF5. A damaged or newer one is refused.

    The first kind may have 1 MiB, and so may each table of the second.

    Returns:
        `Filters`. With `trainable`, a module that carries on from them: a `LearnedDesign` if one
        was saved, and otherwise `LearnedFilters`.
    """
    import h5py

    path, trainable = as_path(path), checks.flag("trainable", trainable)
    design: dict[str, Any] = {}
    if h5py.is_hdf5(path):
        with open_arrays(path) as file:
            filters = aerial.read_hdf5(file, MAX_FILE_BYTES)
    else:
        filters, design = _read_archive(path)
    if not trainable:
        return filters

    from jaxphy.nr.learning.modules import LearnedDesign, LearnedFilters  # Flax NNX loads slowly.

    if not design:
        return LearnedFilters(filters)
    return LearnedDesign(filters.subcarrier_spacing, config_type=filters.config_type, **design)


def export_filters(
    filters: Any, form: Literal["bytes", "pyaerial"] = "bytes"
) -> dict[str, np.ndarray]:
    """Return `Filters` or a learned module as cuPHY's seven tables.

    The three banks are float32 in Fortran order, the first axis fastest.

    Args:
        filters: For DM-RS type 1.
        form: "pyaerial" gives the keywords of its `ChannelEstimator`, such as `w_freq_array`, with
            each sequence as complex64 `(n, 1)`. "bytes" is for cuPHY's C API: the tables have its
            names, such as `WFreq`, and `tobytes("A")` gives its memory. A sequence is then float16
            `(n, 2)`, which pyAerial would take for real numbers.
    """
    checks.choice("form", form, ("bytes", "pyaerial"))
    return (aerial.as_keywords if form == "pyaerial" else aerial.as_buffers)(_on_host(filters))


def save_cuphy_filters(path: str | os.PathLike[str], filters: Any) -> None:
    """Write the HDF5 file that cuPHY reads, and pyAerial as `chest_filter_h5`.

    It holds the sequences in half precision. `load_filters` reads it back.
    """
    path, content = as_path(path), aerial.as_hdf5(_on_host(filters))
    with atomic_write(path) as file:
        file.write(content)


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


def _read_archive(path: Path) -> tuple[Filters, dict[str, Any]]:
    """The filters, and the settings of their design if they have one."""
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise ValueError(f"{path} is not a file of filters: it has {size} bytes, over 1 MiB")
    if not zipfile.is_zipfile(path):
        raise ValueError(
            f"{path} is not a file of filters, or is damaged: it is no .npz archive or HDF5 file"
        )
    with open_arrays(path) as file:
        return _read(file)


def _read(file: ArrayFile) -> tuple[Filters, dict[str, Any]]:
    def read(name: str) -> np.ndarray:
        if name not in file.entries:
            raise ValueError(f"{file.path} is damaged: its {name!r} is missing")
        return file.read(name, MAX_FILE_BYTES)  # An entry can unpack to far more than its file.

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

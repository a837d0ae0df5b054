"""NumPy's .npy and .npz files."""

import contextlib
import zipfile
from typing import IO

import numpy as np

from jaxphy._files.entries import Entry, Stored, unreadable

_PICKLED = (
    "pickled Python objects, which are never loaded; save arrays with np.savez, and a dict as "
    "JSON text"
)


def npy_entries(file: IO[bytes], _: contextlib.ExitStack) -> dict[str, Entry]:
    return {"rx_grid": _entry(file)}


def npz_entries(file: IO[bytes], stack: contextlib.ExitStack) -> dict[str, Entry]:
    archive = stack.enter_context(zipfile.ZipFile(file))
    return {
        name.removesuffix(".npy"): _entry(stack.enter_context(archive.open(name)))
        for name in archive.namelist()
        if name.endswith(".npy")
    }


def _entry(file: IO[bytes]) -> Stored:
    npy = np.lib.format
    version = npy.read_magic(file)
    read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)

    def load() -> np.ndarray:
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)

    return unreadable(_PICKLED, shape) if dtype.hasobject else Stored(shape, dtype.itemsize, load)

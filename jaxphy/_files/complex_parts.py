"""Complex arrays, however a file keeps their real and imaginary parts."""

from collections.abc import Iterable

import numpy as np

from jaxphy._files.arrays import ArrayFile
from jaxphy._files.entries import Entry, Record, Stored

_PART_NAMES = (("real", "imag"), ("re", "im"), ("r", "i"), ("i", "q"))


def complex_shape(file: ArrayFile, entry: Entry) -> tuple[int, ...] | None:
    """The shape of an array, or that of the parts of a record of two. None for other records."""
    if isinstance(entry, Stored):
        return entry.shape
    fields = {name: x for name, x in file.fields(entry).items() if isinstance(x, Stored)}
    return fields[names[0]].shape if (names := _part_names(fields)) else None


def read_joined(file: ArrayFile, key: str, max_bytes: int | None = None) -> np.ndarray:
    """Load an array. If it has fields for the two parts, or is a record of them, join those."""
    entry = file.find(key)
    if isinstance(entry, Record) and (names := _part_names(file.fields(entry))):
        real, imag = (file.read(f"{key}/{name}", max_bytes) for name in names)
    else:
        array = file.read(key, max_bytes)
        if not (names := _part_names(array.dtype.names or ())):
            return array
        real, imag = (array[name] for name in names)
    if real.shape != imag.shape or not (is_signed_real(real) and is_signed_real(imag)):
        raise ValueError(
            f"the parts {' and '.join(names)} in {file.path} must be signed real numbers of one "
            f"shape, but are {real.dtype} {real.shape} and {imag.dtype} {imag.shape}"
        )
    return join(real, imag)


def is_signed_real(array: np.ndarray) -> bool:
    """Unsigned samples have an offset that no file states."""
    return array.dtype.kind in "if"


def join(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
    joined = np.empty(real.shape, np.complex64)
    joined.real, joined.imag = real, imag
    return joined


def _part_names(names: Iterable[str]) -> tuple[str, str] | None:
    spelled = {name.lower(): name for name in names}
    pairs = ((spelled[a], spelled[b]) for a, b in _PART_NAMES if a in spelled and b in spelled)
    return next(pairs, None)

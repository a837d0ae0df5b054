"""Complex arrays, however a file keeps their real and imaginary parts."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxphy._files.arrays import ArrayFile
from jaxphy._files.entries import Entry, Record, Stored

_PART_NAMES = (("real", "imag"), ("re", "im"), ("r", "i"), ("i", "q"))


def parts_of(file: ArrayFile, entry: Entry) -> dict[str, Stored]:
    """A record's real and imaginary parts by name, if it has them."""
    fields = file.fields(entry) if isinstance(entry, Record) else {}
    arrays = {name: x for name, x in fields.items() if isinstance(x, Stored)}
    return {name: arrays[name] for name in _part_names({k: x.shape for k, x in arrays.items()})}


def complex_shape(file: ArrayFile, entry: Entry) -> tuple[int, ...] | None:
    """The shape of an array, or that of a record's parts. None for other records."""
    arrays = [entry] if isinstance(entry, Stored) else parts_of(file, entry).values()
    return next((array.shape for array in arrays), None)


def read_joined(file: ArrayFile, key: str, max_bytes: int | None = None) -> np.ndarray:
    """Load an array. If it has fields for the two parts, or is a record of them, join those."""
    if names := tuple(parts_of(file, file.find(key))):
        real, imag = (file.read(f"{key}/{name}", max_bytes) for name in names)
    else:
        array = file.read(key, max_bytes)
        if not (names := _part_names(dict.fromkeys(array.dtype.names or (), array.shape))):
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


def _part_names(shapes: Mapping[str, tuple[int, ...]]) -> tuple[str, ...]:
    """The likeliest pair. A workspace may hold a stray r or i beside I and Q."""
    pairs = [
        pair
        for names in _PART_NAMES
        for pair in itertools.product(*([x for x in shapes if x.lower() == name] for name in names))
    ]

    def merit(pair: tuple[str, ...]) -> tuple[Any, ...]:
        real, imag = pair
        is_one_case = real.islower() == imag.islower()
        return shapes[real] == shapes[imag], math.prod(shapes[real]), is_one_case

    return max(pairs, key=merit, default=())

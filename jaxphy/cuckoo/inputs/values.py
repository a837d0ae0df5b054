"""The uint64 key of each element of a flat list, or of a NumPy or JAX array."""

import collections
import datetime
import math
import numbers
import operator
import uuid
from collections.abc import Callable, Sequence, Set
from typing import Any

import jax
import numpy as np

from jaxphy.cuckoo.inputs import narrowing, text, times
from jaxphy.cuckoo.inputs.text import TextHash

BYTES = bytes, bytearray, memoryview

# Text has white space, escapes and field separators, and no other control characters.
_CONTROLS = bytes([*range(9), *range(14, 27)])


def of_array(array: Any, text_hash: TextHash) -> np.ndarray:
    array = _to_numpy(array)
    if array.dtype == np.int64:
        return array.view(np.uint64)
    if array.dtype.kind in "iu":
        return array.astype(np.uint64, copy=False)
    if not array.size:  # An empty batch often has a type that nobody chose.
        return np.empty(array.shape, np.uint64)
    return _of_flat_array(array.ravel(), text_hash).reshape(array.shape)


def of_list(values: list[Any], text_hash: TextHash) -> np.ndarray:
    if not values:
        return np.empty(0, np.uint64)
    if isinstance(values[0], str):
        try:  # Sooner than look at every type first, which takes a third as long again.
            return text.hash_list(values, text_hash)
        except TypeError:
            pass
    if len(set(map(type, values))) > 1:
        return _by_group(values, type, lambda group: of_list(group, text_hash))
    return _of_one_type(values, text_hash)


def missing(found: Any) -> ValueError:
    return ValueError(
        f"a missing value has no key, got {found}; drop it, or fill it in (before a column of "
        "integers becomes floats)"
    )


def refusal(found: Any, remedy: str = "convert it to one of those") -> ValueError:
    return ValueError(
        "keys must be integers, booleans, strings, bytes, UUIDs, dates, timestamps or durations, "
        f"got {found}; {remedy}"
    )


def _to_numpy(array: Any) -> np.ndarray:
    if type(array) is np.ndarray:
        return array
    if np.ma.is_masked(array):
        raise missing("a masked element")
    # Libraries built on Arrow can hand NumPy some other value in place of a null.
    if isinstance(num_nulls := getattr(array, "null_count", 0), int) and num_nulls:
        raise missing("a null")
    try:
        values = np.asarray(array)
    except jax.errors.TracerArrayConversionError:
        raise ValueError(
            "as_keys cannot take a traced array, which jit may have cut to 32 bits; call it "
            "outside jit, or build Keys(low, high) from 32-bit words"
        ) from None
    if narrowing.is_suspect(array):
        narrowing.refuse_negatives(values)
    return values


def _of_flat_array(array: np.ndarray, text_hash: TextHash) -> np.ndarray:
    kind = array.dtype.kind
    if kind == "b":
        return array.astype(np.uint64)
    if kind in "Mm":
        if np.isnat(array).any():
            raise missing("NaT")
        return times.of_array(array)
    if kind in "OUT":
        return of_list(array.tolist(), text_hash)
    if kind == "S":
        values, width = array.tolist(), array.itemsize
        is_padded = not array.view(np.uint8)[width - 1 :: width].all()
        if is_padded and not _is_text(values):
            raise _lost_zeros(f"an array of type S{width}", f'.view("V{width}")')
        return text.hash_list(values, text_hash)
    if array.dtype.type is np.void and array.dtype.names is None:
        offsets = np.arange(array.size + 1) * array.itemsize
        return text.hash_buffer(array.view(np.uint8), offsets, text_hash)
    if kind == "f":
        raise _float(array.dtype.name, np.isnan(array).any())
    raise refusal(array.dtype.name)


def _of_one_type(values: list[Any], text_hash: TextHash) -> np.ndarray:
    first = values[0]
    if isinstance(first, int):
        return _of_integers(values)
    if isinstance(first, np.bytes_) and not _is_text(values):
        raise _lost_zeros("elements of an array of type S", '.view(f"V{array.itemsize}")')
    if isinstance(first, bytes):
        return text.hash_list(values, text_hash)
    if isinstance(first, BYTES):
        return text.hash_list(list(map(bytes, values)), text_hash)
    if isinstance(first, uuid.UUID):
        return text.hash_list([value.bytes for value in values], text_hash)
    if isinstance(first, np.generic):  # One array of several units or widths would change values.
        dtype = operator.attrgetter("dtype")
        return _by_group(values, dtype, lambda group: of_array(np.array(group), text_hash))
    if isinstance(first, np.ndarray | jax.Array) and not any(value.ndim for value in values):
        return np.array([of_array(value, text_hash) for value in values], np.uint64)
    for method in ("to_datetime64", "to_timedelta64"):  # pandas' types also hold nanoseconds.
        if hasattr(first, method):
            return of_list(list(map(operator.methodcaller(method), values)), text_hash)
    if isinstance(first, datetime.date | datetime.timedelta):
        return times.of_objects(values)
    if isinstance(first, numbers.Integral):
        return _of_integers(list(map(int, values)))
    raise _why_not(values)


def _of_integers(values: list[int]) -> np.ndarray:
    try:
        return np.fromiter(values, np.int64, len(values)).view(np.uint64)
    except OverflowError:
        pass
    for value in (min(values), max(values)):
        if not -(2**63) <= value < 2**64:
            raise ValueError(f"an integer key must fit in 64 bits, got {value}; pass it as bytes")
    return np.array([value % 2**64 for value in values], np.uint64)


def _by_group(
    values: list[Any], label: Callable[[Any], Any], keys_of: Callable[[list[Any]], np.ndarray]
) -> np.ndarray:
    groups = collections.defaultdict(list)
    for index, name in enumerate(map(label, values)):
        groups[name].append(index)
    keys = np.empty(len(values), np.uint64)
    for indices in groups.values():
        keys[indices] = keys_of([values[index] for index in indices])
    return keys


def _is_text(values: list[bytes]) -> bool:
    joined = b"\n".join(values)
    try:
        joined.decode()
    except UnicodeDecodeError:
        return False
    return len(joined.translate(None, _CONTROLS)) == len(joined)


def _lost_zeros(found: str, view: str) -> ValueError:
    return ValueError(
        f"got binary data in {found}, where zeros that end a value cannot be told from padding; "
        f"pass array{view} to keep them, as digests need, or array.tolist() to drop them"
    )


def _float(found: str, has_nan: Any) -> ValueError:
    if has_nan:
        return missing(math.nan)
    return refusal(found, "equal floats can differ in their bits, so round to integers first")


def _why_not(values: list[Any]) -> ValueError:
    value = values[0]
    found = f"{type(value).__name__} ({value!r:.40})"
    if value is None or type(value).__name__ == "NAType":
        return missing(value)
    if isinstance(value, float):
        return _float(found, any(map(math.isnan, values)))
    if isinstance(value, tuple):
        return ValueError(
            "a tuple could be a row or a column; pass a list for a key an element, and "
            "as_keys(*columns) or as_keys(*map(list, zip(*rows))) for a key a row"
        )
    if isinstance(value, Set):
        return ValueError(f"keys must be in order, got a {type(value).__name__}; make it a list")
    if isinstance(value, Sequence | np.ndarray):
        return refusal(found, "flatten lists, or pass their elements as columns for a key a row")
    return refusal(found)

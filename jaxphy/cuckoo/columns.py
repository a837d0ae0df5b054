"""Keys from data on the host. A saved filter is of use only while each value keeps its key."""

import functools
import hashlib
import numbers
from typing import Any

import jax
import numpy as np

from jaxphy.cuckoo.keys import Keys
from pallas_kernels.cuckoo_filter.hashing import xxh64

_REMEDIES = {
    "f": "equal floats can differ in their bits, so round to integers first",
    "M": "pick a unit and use .astype('int64')",
}


def as_keys(*columns: Any) -> Keys:
    """Make a key of each element of an array or list. Call it outside `jit`.

    An integer from −2⁶³ to 2⁶⁴ − 1 is its own key, modulo 2⁶⁴, whatever its type. Bytes, and
    strings as UTF-8, are hashed to 64 bits. Several columns of one shape, or the fields of a
    structured array or data frame, are hashed to one key a row.

    >>> as_keys([7, 2**40, -1]).to_numpy().tolist()
    [7, 1099511627776, 18446744073709551615]
    >>> as_keys(["chr1", "chr2"], [1500, 1500]).shape
    (2,)
    """
    values = [_to_uint64(column) for given in columns for column in _split(given)]
    if not values:
        raise ValueError("as_keys needs at least one column of values")
    if len({column.shape for column in values}) > 1:
        shapes = ", ".join(str(column.shape) for column in values)
        raise ValueError(f"columns must have the same shape, got {shapes}")
    return functools.reduce(_extend, map(_from_uint64, values))


def _split(given: Any) -> list[Any]:
    """The columns of something that may be a table."""
    if isinstance(given, tuple) and given and all(np.ndim(part) for part in given):
        return list(given)
    names = getattr(getattr(given, "dtype", None), "names", None)
    if names is None and hasattr(given, "columns"):
        names = list(given.columns)
    return [given] if names is None else [given[name] for name in names]


def _to_uint64(column: Any) -> np.ndarray:
    if isinstance(column, Keys):
        return column.to_numpy()
    if np.ma.is_masked(column):
        raise ValueError("a masked array has no key where masked; pass .filled(0), and use mask=")
    if isinstance(column, bytearray | memoryview):
        column = bytes(column)
    # Left to guess, NumPy makes floats of large integers and drops the zeros that end bytes.
    try:
        array = np.asarray(column, None if hasattr(column, "dtype") else object)
    except jax.errors.TracerArrayConversionError:
        raise ValueError(
            "as_keys cannot take a traced array, which jit may have cut to 32 bits; call it "
            "outside jit, or build Keys(low, high) from 32-bit words"
        ) from None
    if array.dtype.kind in "iu":
        return array.astype(np.uint64, copy=False)
    if array.dtype.kind not in "OSUT":
        raise _refusal(array.dtype.name, array.dtype.kind)
    keys = np.fromiter(map(_key_of, array.ravel().tolist()), np.uint64, array.size)
    return keys.reshape(array.shape)


def _key_of(value: Any) -> int:
    if isinstance(value, str):
        value = value.encode("utf-8", "surrogatepass")
    if isinstance(value, bytes | bytearray):
        return int.from_bytes(hashlib.blake2b(value, digest_size=8).digest(), "little")
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        kind = "f" if isinstance(value, float | np.floating) else ""
        raise _refusal(f"{type(value).__name__} ({value!r:.40})", kind)
    if not -(2**63) <= int(value) < 2**64:
        raise ValueError(f"an integer key must fit in 64 bits, got {value}; pass it as bytes")
    return int(value) % 2**64


def _refusal(found: str, kind: str) -> ValueError:
    remedy = f"; {_REMEDIES[kind]}" if kind in _REMEDIES else ""
    return ValueError(f"keys must be integers, bytes or strings, got {found}{remedy}")


def _from_uint64(values: np.ndarray) -> Keys:
    return Keys(values.astype(np.uint32), (values >> np.uint64(32)).astype(np.uint32))


@jax.jit
def _extend(keys: Keys, column: Keys) -> Keys:
    low, high = xxh64(keys.low, keys.high)
    return Keys(low ^ column.low, high ^ column.high)

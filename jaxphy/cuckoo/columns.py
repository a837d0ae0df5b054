"""Keys from data on the host. A saved filter is of use only while each value keeps its key."""

import functools
import hashlib
import math
import numbers
from collections.abc import Iterator, Sequence, Set
from typing import Any, Literal

import jax
import numpy as np
import xxhash

from jaxphy.cuckoo.keys import Keys, check_keys
from pallas_kernels.shared.cuckoo.hashing import xxh64

TextHash = Literal["blake2b", "xxh64"]

_REMEDIES = {
    "f": "equal floats can differ in their bits, so round to integers first",
    "M": "pick a unit and use .astype('int64')",
    "m": "pick a unit and use .astype('int64')",
}


def as_keys(*columns: Any) -> Keys:
    """Make a key of each element of an array or list.

    An integer from −2⁶³ to 2⁶⁴ − 1 is its own key, modulo 2⁶⁴, whatever its type. Bytes, and
    strings as UTF-8, are hashed to 64 bits. Several columns of one shape, or the fields of a
    structured array or data frame, are hashed to one key a row. Inside `jit`, a traced column
    must be `Keys` already.

    >>> as_keys([7, 2**40, -1]).to_numpy().tolist()
    [7, 1099511627776, 18446744073709551615]
    >>> as_keys(["chr1", "chr2"], [1500, 1500]).shape
    (2,)
    """
    return _to_keys(host_keys(*columns, text_hash="blake2b"))


def host_keys(*columns: Any, text_hash: TextHash) -> np.ndarray | Keys:
    """`as_keys` as uint64, which may share memory with a column. `Keys` stay `Keys`."""
    keys = [
        column if isinstance(column, Keys) else _to_uint64(column, text_hash)
        for given in columns
        for column in _split(given)
    ]
    if not keys:
        raise ValueError("as_keys needs at least one column of values")
    if len({column.shape for column in keys}) > 1:
        shapes = ", ".join(str(column.shape) for column in keys)
        raise ValueError(f"columns must have the same shape, got {shapes}")
    if any(isinstance(column, Keys) for column in keys):
        return functools.reduce(_extend, map(_to_keys, keys))
    return functools.reduce(_extend_on_host, keys)


def _split(given: Any) -> list[Any]:
    """The columns of something that may be a table."""
    names = getattr(getattr(given, "dtype", None), "names", None)
    for attribute in ("column_names", "columns"):
        if names is None and hasattr(type(given), attribute):
            names = list(getattr(given, attribute))
    if names is None:
        return [given]
    if len(set(names)) < len(names):
        raise ValueError(f"columns must have different names, got {names}")
    return [given[name] for name in names]


def _to_keys(column: Any) -> Keys:
    if not isinstance(column, Keys):
        return _from_uint64(column)
    check_keys(column)
    return column


def _to_uint64(column: Any, text_hash: TextHash) -> np.ndarray:
    array = _to_array(column, text_hash)
    if array.dtype.kind in "iu":
        return array.astype(np.uint64, copy=False)
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise _missing(np.nan)
    is_raw_bytes = array.dtype.type is np.void and array.dtype.names is None
    if array.dtype.kind not in "OSUT" and not is_raw_bytes:
        raise _refusal(array.dtype.name, array.dtype.kind)
    keys = np.fromiter(
        (_key_of(x, text_hash) for x in array.ravel().tolist()), np.uint64, array.size
    )
    return keys.reshape(array.shape)


def _to_array(column: Any, text_hash: TextHash) -> np.ndarray:
    if np.ma.is_masked(column):
        raise _missing("a masked element")
    # Arrow can hand NumPy some other value in place of a null.
    if isinstance(num_nulls := getattr(column, "null_count", 0), int) and num_nulls:
        raise _missing("a null")
    # Left to guess, NumPy makes floats of large integers and drops the zeros that end bytes.
    try:
        if hasattr(column, "__array__"):
            return np.asarray(column)
        return np.asarray(_plain(column, text_hash), object)
    except jax.errors.TracerArrayConversionError:
        raise ValueError(
            "as_keys cannot take a traced array, which jit may have cut to 32 bits; call it "
            "outside jit, or build Keys(low, high) from 32-bit words"
        ) from None


def _plain(value: Any, text_hash: TextHash) -> Any:
    """Settle what NumPy would misread in a list: it splits buffers, and makes integers of dates."""
    if isinstance(value, str | bytes | np.generic):
        return value
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, tuple):
        raise ValueError(
            "a tuple could be a row or a column; pass a list for a key an element, and "
            "as_keys(*columns) or as_keys(*map(list, zip(*rows))) for a key a row"
        )
    if hasattr(value, "__array__"):
        return _to_uint64(value, text_hash)
    if isinstance(value, Sequence) and not set(map(type, value)) <= {int, str, bytes}:
        return [_plain(element, text_hash) for element in value]
    return value


def _key_of(value: Any, text_hash: TextHash) -> int:
    if isinstance(value, str):
        value = value.encode("utf-8", "surrogatepass")
    if isinstance(value, bytes | bytearray | memoryview):
        if text_hash == "xxh64":
            return xxhash.xxh64_intdigest(bytes(value))
        return int.from_bytes(hashlib.blake2b(bytes(value), digest_size=8).digest(), "little")
    if type(value) is not int:
        value = _as_int(value)
    if not -(2**63) <= value < 2**64:
        raise ValueError(f"an integer key must fit in 64 bits, got {value}; pass it as bytes")
    return value % 2**64


def _as_int(value: Any) -> int:
    if isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0:
        return int(_to_uint64(value, "blake2b"))
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        raise _missing(value)
    if isinstance(value, Set | Iterator):
        raise ValueError(f"keys must be in order, got a {type(value).__name__}; make it a list")
    kind = "f" if isinstance(value, float) else ""
    raise _refusal(f"{type(value).__name__} ({value!r:.40})", kind)


def _missing(found: Any) -> ValueError:
    return ValueError(
        f"a missing value has no key, got {found}; fill it in before a column of integers becomes "
        "floats, and skip it with mask="
    )


def _refusal(found: str, kind: str) -> ValueError:
    remedy = f"; {_REMEDIES[kind]}" if kind in _REMEDIES else ""
    return ValueError(f"keys must be integers, bytes or strings, got {found}{remedy}")


def _from_uint64(values: np.ndarray) -> Keys:
    return Keys(values.astype(np.uint32), (values >> np.uint64(32)).astype(np.uint32))


@jax.jit
def _extend(keys: Keys, column: Keys) -> Keys:
    low, high = xxh64(keys.low, keys.high)
    return Keys(low ^ column.low, high ^ column.high)


def _extend_on_host(keys: np.ndarray, column: np.ndarray) -> np.ndarray:
    low, high = keys.astype(np.uint32), (keys >> np.uint64(32)).astype(np.uint32)
    return _extend(Keys(low, high), _from_uint64(column)).to_numpy()

"""Keys from data on the host. A saved filter is of use only while each value keeps its key."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, get_args

import jax
import numpy as np

from jaxphy._core import checks
from jaxphy.cuckoo import xxh64
from jaxphy.cuckoo.inputs import frames, text, values
from jaxphy.cuckoo.inputs.keys import OF_TEXT, Keys, check_keys, from_uint64, is_on_host
from jaxphy.cuckoo.inputs.text import TextHash
from pallas_kernels.shared.cuckoo import hashing

__all__ = ["TextHash", "as_keys", "host_keys"]

_TEXT_HASHES = get_args(TextHash)
_SINGLE = str, int, tuple, *values.BYTES  # A tuple is refused as a value, with the remedies.


def as_keys(*columns: Any) -> Keys:
    """Make a key of each element of a list, an array, or a column of Arrow, pandas or polars.

    An integer from −2⁶³ to 2⁶⁴ − 1 is its own key, modulo 2⁶⁴, whatever its type, and booleans are
    0 and 1. Bytes, strings (as UTF-8), UUIDs, dates, timestamps and durations are hashed to 64
    bits. Several columns of one shape, or the fields of a struct, structured array or data frame,
    are hashed to one key a row. Inside `jit`, a traced column must be `Keys` already.

    >>> as_keys([7, 2**40, -1]).to_numpy().tolist()
    [7, 1099511627776, 18446744073709551615]
    >>> as_keys(["chr1", "chr2"], [1500, 1500]).shape
    (2,)
    """
    with text.witness() as hashes:
        keys = _to_keys(host_keys(*columns, text_hash="blake2b"))
    if hashes or any(map(_is_of_text, columns)):
        OF_TEXT.add(keys)
    return keys


def host_keys(*columns: Any, text_hash: TextHash) -> np.ndarray | Keys:
    """`as_keys` as a uint64 array, which may share its memory with a column of integers.

    The result is `Keys` if the only column is, or if any is traced or on an accelerator.
    """
    checks.choice("text_hash", text_hash, _TEXT_HASHES)
    keys = [_keys_of(column, text_hash) for given in columns for column in _split(given)]
    if not keys:
        raise ValueError("as_keys needs at least one column of values")
    if len(keys) == 1:
        return keys[0]
    if len({column.shape for column in keys}) > 1:
        shapes = ", ".join(str(column.shape) for column in keys)
        raise ValueError(f"columns must have the same shape, got {shapes}")
    if not is_on_host(keys):
        return functools.reduce(_extend_on_device, map(_to_keys, keys))
    arrays = (column.to_numpy() if isinstance(column, Keys) else column for column in keys)
    return functools.reduce(_extend, arrays)


def _split(given: Any) -> list[Any]:
    fields = None if isinstance(given, (list, *_SINGLE)) else frames.fields(given)
    return [given] if fields is None else [column for field in fields for column in _split(field)]


def _keys_of(column: Any, text_hash: TextHash) -> np.ndarray | Keys:
    if not isinstance(column, Keys):
        return _to_uint64(column, text_hash)
    check_keys(column)
    if text_hash != "blake2b" and _is_of_text(column):
        raise ValueError(
            "these Keys are of text, which as_keys hashes in one way and a Set in another; pass "
            "the values themselves"
        )
    return column


def _is_of_text(column: Any) -> bool:
    return isinstance(column, Keys) and column in OF_TEXT


def _to_uint64(column: Any, text_hash: TextHash) -> np.ndarray:
    # A list never goes to NumPy, which makes floats of large integers and drops trailing zeros.
    if not _has_elements(column):
        return values.of_list([column], text_hash).reshape(())
    if hasattr(column, "__array__"):
        return frames.reader(column)(column, text_hash)
    rows = column if type(column) is list else list(column)
    if not rows or not _has_elements(rows[0]):
        return values.of_list(rows, text_hash)
    if set(map(type, rows)) == {list} and len(set(map(len, rows))) == 1:
        flat = _to_uint64(list(itertools.chain.from_iterable(rows)), text_hash)
        return flat.reshape(len(rows), len(rows[0]), *flat.shape[1:])
    keys = [_to_uint64(row, text_hash) for row in rows]
    if len(shapes := {row.shape for row in keys}) > 1:
        found = " and ".join(map(str, sorted(shapes)[:2]))
        raise ValueError(f"nested lists must have one shape, got {found}; flatten them")
    return np.stack(keys)


def _has_elements(value: Any) -> bool:
    if isinstance(value, (*_SINGLE, np.generic)):
        return False
    return isinstance(value, Sequence | Iterator) or hasattr(value, "__array__")


def _to_keys(keys: np.ndarray | Keys) -> Keys:
    return keys if isinstance(keys, Keys) else from_uint64(keys)


def _extend(keys: np.ndarray, column: np.ndarray) -> np.ndarray:
    return np.asarray(xxh64.of_integers(keys) ^ column)


@jax.jit
def _extend_on_device(keys: Keys, column: Keys) -> Keys:
    low, high = hashing.xxh64(keys.low, keys.high)
    return Keys(low ^ column.low, high ^ column.high)

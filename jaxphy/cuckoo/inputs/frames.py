"""Tables and columns of Arrow, pandas and polars, none of which need be installed.

`np.asarray` will not do: it fills in nulls, pads polars' strings to the longest, drops their
trailing zeros, and makes a matrix of a struct.
"""

import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxphy.cuckoo.inputs import text, values
from jaxphy.cuckoo.inputs.text import TextHash

_POLARS_ROWS = 2**17  # Converting text to Arrow copies it, and fresh memory is slow.
_LISTS = "explode it for a key an element, or make a struct of it for a key a row"


def fields(given: Any) -> list[Any] | None:
    """The columns of a table, struct or structured array, and None for anything else."""
    if _is(given, "polars", "LazyFrame"):
        raise values.refusal("a LazyFrame", "call .collect() first")
    if _is(given, "polars", "Series"):
        return _polars_fields(given)
    if _is(given, "pandas", "MultiIndex"):
        return [given.get_level_values(level) for level in range(given.nlevels)]
    if _is(getattr(given, "dtype", None), "pandas", "ArrowDtype"):
        given = _pandas_array(given).__arrow_array__()
    if _is(given, "pyarrow", "Array", "ChunkedArray"):
        # A null row becomes a null in each field.
        return given.flatten() if _is(given.type, "pyarrow", "StructType") else None
    if isinstance(given, np.void):
        given = np.asarray(given)
    names = getattr(getattr(given, "dtype", None), "names", None)
    for attribute in ("column_names", "columns"):
        if names is None and hasattr(type(given), attribute):
            names = list(getattr(given, attribute))
    if names is None:
        return None
    if len(set(names)) < len(names):
        raise ValueError(f"columns must have different names, got {names}")
    return [given[name] for name in names]


def reader(column: Any) -> Callable[[Any, TextHash], np.ndarray]:
    """The function that gives the keys of an array of any library."""
    if _is(column, "pyarrow", "Array", "ChunkedArray"):
        return _of_arrow
    if _is(column, "polars", "Series"):
        return _of_polars
    if _is(column, "pandas", "Series", "Index") or _is(
        column, "pandas.api.extensions", "ExtensionArray"
    ):
        return _of_pandas
    return values.of_array


def _is(value: Any, library: str, *types: str) -> bool:
    """A library that has not been imported has made no values."""
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, name) for name in types))


def _of_arrow(column: Any, text_hash: TextHash) -> np.ndarray:
    import pyarrow as pa

    if column.null_count:
        raise values.missing("a null")
    if not len(column):
        return np.empty(0, np.uint64)
    if isinstance(column, pa.ChunkedArray):
        chunks = [_of_arrow(chunk, text_hash) for chunk in column.chunks]
        return np.concatenate(chunks) if len(chunks) > 1 else chunks[0]

    kind, rows = column.type, slice(column.offset, column.offset + len(column) + 1)
    if kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        _, offsets, data = column.buffers()
        dtype = np.int32 if kind in (pa.string(), pa.binary()) else np.int64
        offsets = np.frombuffer(offsets, dtype, rows.stop)[rows]
        return text.hash_buffer(data or b"", offsets, text_hash)
    if pa.types.is_fixed_size_binary(kind):
        offsets = np.arange(rows.start, rows.stop) * kind.byte_width
        return text.hash_buffer(column.buffers()[1] or b"", offsets, text_hash)
    if kind in (pa.string_view(), pa.binary_view()):
        return _of_arrow(_without_views(column), text_hash)
    if pa.types.is_dictionary(kind):
        used, codes = _used(np.asarray(column.indices), len(column.dictionary))
        dictionary = column.dictionary
        if dictionary.type in (pa.string_view(), pa.binary_view()):
            dictionary = _without_views(dictionary)
        return _of_arrow(dictionary.take(used), text_hash)[codes]
    if pa.types.is_run_end_encoded(kind):
        import pyarrow.compute

        return _of_arrow(pyarrow.compute.run_end_decode(column), text_hash)
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name != "arrow.bool8":
        return _of_arrow(column.storage, text_hash)
    if pa.types.is_nested(kind):
        raise values.refusal(f"a column of {kind}", _LISTS)
    return values.of_array(column.to_numpy(zero_copy_only=False), text_hash)


def _without_views(column: Any) -> Any:
    import pyarrow as pa

    try:
        return column.cast(pa.large_binary())
    except pa.ArrowNotImplementedError:  # Before pyarrow 18.
        return pa.array(column.to_pylist(), pa.large_binary())


def _used(codes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The entries of a dictionary that occur, and the codes into those. Others may be null."""
    if size > len(codes):
        return np.unique(codes, return_inverse=True)
    is_used = np.zeros(size, bool)
    is_used[codes] = True
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[codes]


def _pandas_array(column: Any) -> Any:
    return column.array if _is(column, "pandas", "Series", "Index") else column


def _of_pandas(column: Any, text_hash: TextHash) -> np.ndarray:
    import pandas as pd

    if isinstance(column.dtype, np.dtype):
        return values.of_array(column.to_numpy(), text_hash)
    array = _pandas_array(column)
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return _of_arrow(array.__arrow_array__(), text_hash)
    if np.asarray(array.isna()).any():
        raise values.missing(array.dtype.na_value)
    if isinstance(array, pd.Categorical):
        used, codes = _used(array.codes, len(array.categories))
        return _of_pandas(array.categories[used], text_hash)[codes]
    if isinstance(array.dtype, pd.DatetimeTZDtype):
        array = array.tz_convert(None)
    return values.of_array(array, text_hash)


def _polars_fields(column: Any) -> list[Any] | None:
    import polars as pl

    if column.dtype != pl.Struct:
        return None
    if column.null_count():
        raise values.missing("a null")
    return column.struct.unnest().get_columns()


def _of_polars(column: Any, text_hash: TextHash) -> np.ndarray:
    import polars as pl

    kind = column.dtype
    if column.null_count():
        raise values.missing("a null")
    if kind.is_nested():
        raise values.refusal(f"a column of {kind}", _LISTS)
    is_text = kind in (pl.String, pl.Binary, pl.Categorical, pl.Enum)
    if is_text and importlib.util.find_spec("pyarrow"):
        starts = range(0, max(len(column), 1), _POLARS_ROWS)
        parts = (column.slice(start, _POLARS_ROWS).to_arrow() for start in starts)
        return np.concatenate([_of_arrow(part, text_hash) for part in parts])
    is_wide = str(kind) in ("Int128", "UInt128")
    if kind == pl.Boolean or kind.is_temporal() or (kind.is_numeric() and not is_wide):
        return values.of_array(column.to_numpy(), text_hash)
    return values.of_list(column.to_list(), text_hash)

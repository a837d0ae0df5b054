"""Bases from sequence text. White space is dropped, and a FASTA header parts two records."""

import functools
import operator
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import UInt8

from jaxphy._core import meshes

_WHITE_SPACE = b" \t\n\r"
_HEADER = re.compile(rb">[^\n\r]*")
_OTHER_FORMATS = {
    b"@": "FASTQ, whose quality lines can look like bases; pass a list of its reads",
    b"\x1f\x8b": "gzip data; read it with gzip.open",
}
_MAX_PADDING, _ANY_PADDING = 16, 2**24


def is_text(value: Any) -> bool:
    """Biopython's `Seq` counts."""
    return isinstance(value, str | bytes | bytearray | memoryview) or hasattr(value, "__bytes__")


def bases(text: Any) -> bytes:
    """The bases of one sequence, or of all the records of FASTA text with one `>` between two."""
    data = _to_bytes(text).lstrip(_WHITE_SPACE)
    for start, found in _OTHER_FORMATS.items():
        if data.startswith(start):
            raise ValueError(f"sequence must be bases or FASTA text, got {found}")
    return _HEADER.sub(b">", data).translate(None, _WHITE_SPACE).removeprefix(b">")


def of_reads(reads: list[Any]) -> UInt8[np.ndarray, "read n"]:
    """A row for each read, padded with zeros to the longest."""
    rows = [_to_bytes(read).translate(None, _WHITE_SPACE) for read in reads]
    joined = b"".join(rows)
    if b">" in joined or b"@" in joined:
        raise ValueError(
            "a list must hold reads, got lines of FASTA or FASTQ; pass FASTA text whole, so that "
            "k-mers across line breaks are kept, and only the reads of FASTQ"
        )
    longest = max(map(len, rows), default=0)
    if len(rows) * longest > max(_MAX_PADDING * len(joined), _ANY_PADDING):
        raise ValueError(
            f"padding {len(rows):,} reads to the longest, of {longest:,} bases, would take far "
            "more memory than they do; pass 'N'.join(reads) for one row of k-mers"
        )
    return _to_matrix(rows, longest)


def of_array(array: UInt8[np.ndarray, "... n"]) -> UInt8[np.ndarray, "... n"]:
    """Each row's `bases`, padded with zeros to the length that it had."""
    if 0 < array.max(initial=0) <= 4:
        raise ValueError(
            "sequence must hold letters, got codes from 0 to 4; "
            "pass np.frombuffer(b'ACGTN', np.uint8)[codes]"
        )
    if array.min(initial=255) >= ord("A"):
        return array
    rows = [bases(row.tobytes()) for row in array.reshape(-1, array.shape[-1])]
    return _to_matrix(rows, array.shape[-1]).reshape(array.shape)


def of_traced(array: UInt8[Array, "... n"]) -> UInt8[Array, "... n"]:
    """`of_array` in XLA."""

    def if_needed(array: Array) -> Array:
        close_up = jnp.vectorize(_close_up, signature="(n)->(n)")
        return lax.cond(_is_any(array, b">" + _WHITE_SPACE).any(), close_up, lambda x: x, array)

    if mesh := meshes.explicit_mesh_of(array):  # JAX has no rule for the layout of a scatter.
        with jax.sharding.use_abstract_mesh(mesh):
            spec = jax.typeof(array).sharding.spec
            return jax.sharding.auto_axes(if_needed, out_sharding=spec)(array)
    return if_needed(array)


def _close_up(row: Array) -> Array:
    def latest(is_mark: Array) -> Array:
        return lax.cummax(jnp.where(is_mark, jnp.arange(len(row), dtype=np.int32), -1))

    in_header = latest(row == ord(">")) > latest(_is_any(row, b"\n\r"))
    is_start = in_header & ~jnp.pad(in_header[:-1], (1, 0))
    is_base = ~in_header & ~_is_any(row, _WHITE_SPACE)
    is_first = is_start & (jnp.cumsum(is_base | is_start, dtype=np.int32) == 1)
    is_kept = is_base | (is_start & ~is_first)
    places = jnp.where(is_kept, jnp.cumsum(is_kept, dtype=np.int32) - 1, len(row))
    return jnp.zeros_like(row).at[places].set(row, mode="drop")


def _is_any(array: Array, symbols: bytes) -> Array:
    return functools.reduce(operator.or_, (array == symbol for symbol in symbols))


def _to_bytes(text: Any) -> bytes:
    if isinstance(text, str):
        return text.encode("ascii", "replace")
    if not is_text(text):
        raise ValueError(f"each read must be a string or bytes, got {text!r:.40}")
    return bytes(text)


def _to_matrix(rows: list[bytes], length: int) -> np.ndarray:
    padded = b"".join(row.ljust(length, b"\0") for row in rows)
    return np.frombuffer(padded, np.uint8).reshape(len(rows), length)

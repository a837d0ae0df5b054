"""Canonical k-mers of DNA and RNA as keys."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, UInt8, UInt32

from jaxphy._core import checks
from jaxphy._core.size_classes import resize, size_class
from jaxphy.cuckoo.inputs import fasta
from jaxphy.cuckoo.inputs.keys import Keys
from pallas_kernels.shared.cuckoo.hashing import xxh64

MAX_K = 128
_PER_WORD = 16
_NO_KMER = np.uint32(0xFFFFFFFF)  # All T, which is never canonical.


class Kmers(NamedTuple):
    """A key for each window of a sequence, and whether the window holds only bases."""

    keys: Keys
    valid: Bool[Array, "... window"]


def kmers(sequence: Any, k: int) -> Kmers:
    """The canonical k-mer of each window: the lesser of it and its reverse complement.

    Up to k = 32 a key is the k-mer itself, with two bits a base (A, C, G, T are 0 to 3) and the
    first base highest. Longer k-mers are hashed. Case is ignored, and U is T. A window with any
    other symbol is not `valid`. White space and FASTA headers are skipped, and no window that
    spans two records is valid.

    Args:
        sequence: A string or bytes, a list of reads, or ASCII as uint8 `[..., n]`, which may be
            traced. Reads get a row each, padded to the longest.
        k: Bases in a k-mer, from 1 to 128.

    Returns:
        Arrays of shape `[..., max(n - k + 1, 0)]`, to pass on as `insert(table, *kmers(...))`.

    >>> keys, valid = kmers("ACGTNTTT", 3)
    >>> keys[valid].to_numpy().tolist()  # ACG twice, then AAA
    [6, 6, 0]
    """
    k = checks.static_int("k", k, 1, MAX_K)
    letters = _letters(sequence)
    num_windows = max(letters.shape[-1] - k + 1, 0)
    if not (num_windows and letters.size):
        nothing = np.zeros((*letters.shape[:-1], num_windows), np.uint32)
        return Kmers(Keys(nothing, nothing), checks.leaf(nothing, bool))
    if isinstance(letters, Array):
        return _of_traced(letters, k)

    # As one row, all shapes share a few programs. Windows that run past a row's end are cut off.
    with jax.ensure_compile_time_eval():
        padded = _of_windows(resize(letters.reshape(-1), size_class(letters.size)), k)
    low, high, valid = (
        np.asarray(array)[: letters.size].reshape(letters.shape)[..., :num_windows]
        for array in padded
    )
    return Kmers(Keys(low, high), checks.leaf(valid, bool))


def _letters(sequence: Any) -> Any:
    """NumPy's uint8 without white space or headers, or JAX's if it cannot come to the host."""
    if fasta.is_text(sequence):
        return np.frombuffer(fasta.bases(sequence), np.uint8)
    if hasattr(sequence, "read"):
        raise ValueError("sequence must be bases or FASTA text, got a file; pass file.read()")
    if not isinstance(sequence, np.ndarray | Array) and isinstance(sequence, Iterable):
        if isinstance(sequence, Mapping):
            raise ValueError("sequence must be bases or reads, got a mapping; pass its .values()")
        return fasta.of_reads(_to_list(sequence))
    dtype = getattr(sequence, "dtype", np.dtype(float))
    if dtype == "S1":
        sequence = sequence.view(np.uint8)
    elif dtype.kind in "OSUT" and sequence.ndim == 1:
        return fasta.of_reads(sequence.tolist())
    if getattr(sequence, "dtype", None) != np.uint8 or not sequence.ndim:
        found = f"{dtype}{list(sequence.shape)}" if hasattr(sequence, "shape") else repr(sequence)
        raise ValueError(
            f"sequence must be a string, bytes, a list of reads or uint8 [..., n], got {found:.40}"
        )
    if checks.is_traced(sequence) or (isinstance(sequence, Array) and len(sequence.devices()) > 1):
        return sequence
    return fasta.of_array(np.asarray(sequence))


def _to_list(reads: Any) -> list[Any]:
    return reads.to_pylist() if hasattr(reads, "to_pylist") else list(reads)


@functools.partial(jax.jit, static_argnames="k")
def _of_traced(letters: UInt8[Array, "... n"], k: int) -> Kmers:
    windows = _of_windows(fasta.of_traced(letters), k)
    low, high, valid = (array[..., : letters.shape[-1] - k + 1] for array in windows)
    return Kmers(Keys(low, high), valid)


@functools.partial(jax.jit, static_argnames="k")
def _of_windows(letters: UInt8[Array, "... n"], k: int) -> tuple[Array, Array, Array]:
    """The low word, high word and validity of the window that starts at each letter."""
    length, num_words = letters.shape[-1], -(-k // _PER_WORD)
    padding = [(0, 0)] * (letters.ndim - 1) + [(0, num_words * _PER_WORD)]
    upper = jnp.pad(letters, padding) & 0xDF
    # Two bits of ASCII number A, C, T and G in that order, and U as T.
    codes = upper >> 1 & 3
    bases = _pack(codes ^ codes >> 1, 2)
    is_base = functools.reduce(jnp.logical_or, (upper == letter for letter in b"ACGTU"))
    gaps = _pack(~is_base, 1)

    def at(words: Array, offset: int) -> Array:
        return words[..., offset : offset + length]

    # Words of both strands, the least significant first. The last may be short.
    forward, reverse, valid = [], [], jnp.array(True)
    for done in range(0, k, _PER_WORD):
        count = min(k - done, _PER_WORD)
        spare = _PER_WORD - count
        forward.append(at(bases, k - done - count) >> 2 * spare)
        reverse.append(_reverse_complement(at(bases, done)) << 2 * spare >> 2 * spare)
        valid &= at(gaps, done) >> spare == 0

    is_forward = jnp.array(True)
    for ours, theirs in zip(forward, reverse, strict=True):
        is_forward = (ours < theirs) | ((ours == theirs) & is_forward)
    words = [jnp.where(is_forward, *pair) for pair in zip(forward, reverse, strict=True)]
    words += [jnp.zeros_like(words[0])] * (num_words % 2)
    low, high = words[:2]
    for i in range(2, len(words), 2):  # As `as_keys` joins columns.
        low, high = xxh64(low, high)
        low, high = low ^ words[i], high ^ words[i + 1]
    return jnp.where(valid, low, _NO_KMER), jnp.where(valid, high, _NO_KMER), valid


def _pack(values: Array, bits: int) -> UInt32[Array, "... n-15"]:
    """Each run of 16 values in one word, the first highest."""
    words = values.astype(np.uint8)
    for count, dtype in ((1, np.uint8), (2, np.uint8), (4, np.uint32), (8, np.uint32)):
        words = lax.optimization_barrier(words).astype(dtype)
        words = words[..., :-count] << bits * count | words[..., count:]
    return lax.optimization_barrier(words)


def _reverse_complement(word: Array) -> Array:
    for shift, mask in ((2, 0x33333333), (4, 0x0F0F0F0F), (8, 0x00FF00FF)):
        word = (word & mask) << shift | word >> shift & mask
    return ~(word << 16 | word >> 16)

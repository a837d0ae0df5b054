"""64-bit hashes of strings and bytes, from lists and from buffers laid out as Arrow's are.

A call of the `xxhash` library costs more than hashing a short value does. So large batches of
short values go through one XLA program of a fixed shape on the CPU, and the rest through `xxhash`.
"""

import collections
import contextlib
import contextvars
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import jax
import numpy as np
import xxhash

from jaxphy._core import aligned
from jaxphy.cuckoo import xxh64

TextHash = Literal["blake2b", "xxh64"]

_BLOCK = 2**15  # Values to a call of the XLA program,
_BLOCK_BYTES = 2**23  # and their bytes.
_FEW = _BLOCK // 4  # Fewer are hashed faster one by one.
_LONGEST = 255  # Each value of a block takes as long as the longest.
_WINDOW = _BLOCK_BYTES + 2 * aligned.ALIGNMENT  # Room to align, and to read past the end.

# Returns a block's hashes. Until it is called, XLA works while the next block is prepared.
_Pending = Callable[[], np.ndarray]
_witness: contextvars.ContextVar[list[TextHash]] = contextvars.ContextVar("witness")


@contextlib.contextmanager
def witness() -> Iterator[list[TextHash]]:
    """Yield a list that stays empty unless BLAKE2b hashes some text meanwhile."""
    hashes: list[TextHash] = []
    token = _witness.set(hashes)
    try:
        yield hashes
    finally:
        _witness.reset(token)


def hash_list(values: list[str] | list[bytes], text_hash: TextHash) -> np.ndarray:
    """Hash bytes, or strings as UTF-8. Raises TypeError if a string is followed by another type."""
    if text_hash != "xxh64" or len(values) < _FEW or _program() is None:
        return _one_by_one(_encoded(values), len(values), text_hash)
    if len({isinstance(first, str) for first in values[::_BLOCK]}) > 1:
        raise TypeError("the values are not all strings")
    blocks = (values[start : start + _BLOCK] for start in range(0, len(values), _BLOCK))
    return _collect(map(_start_list, blocks), len(values))


def hash_buffer(data: Any, offsets: np.ndarray, text_hash: TextHash) -> np.ndarray:
    """Hash each `data[offsets[i] : offsets[i + 1]]`."""
    data, count = np.frombuffer(data, np.uint8), len(offsets) - 1
    if text_hash != "xxh64" or count < _FEW or _program() is None:
        return _one_by_one(_spans(data, offsets[:-1], offsets[1:]), count, text_hash)
    return _collect(_start_buffer(data, offsets), count)


def _encoded(values: list[Any]) -> Iterable[bytes]:
    if values and isinstance(values[0], str):
        return map(str.encode, values, itertools.repeat("utf-8"), itertools.repeat("surrogatepass"))
    return values


def _spans(data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Iterable[memoryview]:
    return map(data.data.__getitem__, map(slice, starts.data, stops.data))


def _one_by_one(values: Iterable[Any], count: int, text_hash: TextHash) -> np.ndarray:
    if count:
        _witness.get([]).append(text_hash)
    return np.fromiter(
        map(xxhash.xxh64_intdigest if text_hash == "xxh64" else _blake2b, values), np.uint64, count
    )


def _blake2b(value: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(value, digest_size=8).digest(), "little")


def _collect(blocks: Iterable[_Pending], count: int) -> np.ndarray:
    hashes, done = np.empty(count, np.uint64), 0
    for block in _two_ahead(blocks):
        part = block()
        hashes[done : done + len(part)] = part
        done += len(part)
    return hashes


def _two_ahead(blocks: Iterable[_Pending]) -> Iterator[_Pending]:
    started: collections.deque[_Pending] = collections.deque()
    for block in blocks:
        started.append(block)
        if len(started) > 2:
            yield started.popleft()
    yield from started


def _start_list(values: list[Any]) -> _Pending:
    try:
        lengths = np.frombuffer(bytearray(map(len, values)), np.uint8)  # Twice as fast as NumPy.
    except ValueError:
        lengths = np.fromiter(map(len, values), np.int64, len(values))
    long = np.flatnonzero(lengths > _LONGEST).tolist()
    if len(values) - len(long) < _FEW:
        return lambda: _one_by_one(_encoded(values), len(values), "xxh64")

    # The long values are not copied. `values` is this block's own list.
    empty = "" if isinstance(values[0], str) else b""
    long_values = [empty, *(values[i] for i in long)]
    for i in long:
        values[i] = empty
    lengths[long] = 0
    offsets = np.zeros(len(values) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    parts = list(_start_buffer(*_joined(empty.join(values), offsets)))

    def finish() -> np.ndarray:
        hashes = _collect(parts, len(values))
        hashes[long] = _one_by_one(_encoded(long_values), len(long_values), "xxh64")[1:]
        return hashes

    return finish


def _joined(text: str | bytes, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of `text`, and its offsets counted in bytes where they were in characters."""
    encoded = text.encode("utf-8", "surrogatepass") if isinstance(text, str) else text
    data = np.frombuffer(encoded, np.uint8)
    if len(data) > len(text):
        continuations = np.flatnonzero(data.view(np.int8) < -64)  # UTF-8's 10xxxxxx.
        owners = continuations - np.arange(1, len(continuations) + 1)
        offsets = offsets + np.searchsorted(owners, offsets)
    return data, offsets


def _start_buffer(data: np.ndarray, offsets: np.ndarray) -> Iterator[_Pending]:
    start = 0
    while start < len(offsets) - 1:
        block = offsets[start : start + _BLOCK + 1].astype(np.int64, copy=False)
        count = max(int(np.searchsorted(block, block[0] + _BLOCK_BYTES, "right")) - 1, 1)
        yield _start_block(data, block[: count + 1])
        start += count


def _start_block(data: np.ndarray, offsets: np.ndarray) -> _Pending:
    count, sizes = len(offsets) - 1, np.diff(offsets)
    long = np.flatnonzero(sizes > _LONGEST)
    if count - len(long) < _FEW:
        return lambda: _one_by_one(_spans(data, offsets[:-1], offsets[1:]), count, "xxh64")

    window, first = _window(data, int(offsets[0]), int(offsets[-1]))
    starts, lengths = np.zeros((2, _BLOCK), np.int32)
    starts[:count], lengths[:count] = offsets[:-1] - first, sizes
    lengths[long] = 0
    with jax.enable_x64(True), jax.disable_jit(False), jax.transfer_guard("allow"):
        result = _program()(window.view(np.uint64), starts, lengths)

    def finish() -> np.ndarray:
        hashes = np.array(result)[:count]
        spans = _spans(data, offsets[long], offsets[long + 1])
        hashes[long] = _one_by_one(spans, len(long), "xxh64")
        return hashes

    return finish


def _window(data: np.ndarray, start: int, stop: int) -> tuple[np.ndarray, int]:
    """An aligned buffer of the program's size that holds `data[start:stop]`, and from where."""
    first = start - (data.ctypes.data + start) % aligned.ALIGNMENT
    if first >= 0 and first + _WINDOW <= len(data):
        return data[first : first + _WINDOW], first
    window = aligned.empty((_WINDOW,), np.uint8)  # Pages that are not written cost nothing.
    window[: stop - start] = data[start:stop]
    return window, start


@functools.cache
def _program() -> Any:
    """`xxh64.of_spans` for one block. None if `JAX_PLATFORMS` leaves out the CPU."""
    try:
        device = jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None

    def compile_() -> Any:
        cpu = jax.device_put(0, device).sharding
        with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
            words = jax.ShapeDtypeStruct((_WINDOW // 8,), np.uint64, sharding=cpu)
            spans = jax.ShapeDtypeStruct((_BLOCK,), np.int32, sharding=cpu)
            return jax.jit(xxh64.of_spans).lower(words, spans, spans).compile()

    # Another thread is outside the caller's mesh and other JAX contexts.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(compile_).result()

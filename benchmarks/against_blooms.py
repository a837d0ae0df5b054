"""A million keys on the CPU, beside the Bloom filters of fastbloom-rs and rbloom."""

import importlib.metadata
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from benchmarks import timing
from benchmarks.checks import require
from benchmarks.tables import print_table
from jaxphy import cuckoo

_NUM_KEYS = 10**6
_RATE = 4.6e-4  # that of a default filter at capacity
_HEADER = ["Filter", "Insert", "Hit", "Miss", "Delete", "False positives", "Bits a key"]


def run() -> None:
    if not all(map(importlib.util.find_spec, ("fastbloom_rs", "rbloom", "pyarrow"))):
        print('Skipped: it needs what `pip install ".[fastbloom,parquet]"` brings.\n')
        return
    with jax.default_device(jax.devices("cpu")[0]):
        print(f"{_NUM_KEYS:,} integers on the CPU, in ms of wall time.\n")
        print_table(_HEADER, _integer_rows())
        print(f"{_NUM_KEYS:,} URLs.\n")
        print_table(_HEADER, _url_rows())


def _integer_rows() -> Iterator[list[str]]:
    from fastbloom_rs import BloomFilter

    def fill_bloom(values: list[int]) -> Any:
        bloom = BloomFilter(_NUM_KEYS, _RATE)
        bloom.add_int_batch(values)
        return bloom

    def fill_cuckoo(values: np.ndarray) -> cuckoo.Filter:
        return cuckoo.insert(cuckoo.create(len(values)), cuckoo.as_keys(values), donate=True)[0]

    def grow(values: np.ndarray) -> cuckoo.Filter:
        table = cuckoo.create(1000)
        for batch in np.split(values, 980 * 2 ** np.arange(10)):
            table, _ = cuckoo.insert(table, cuckoo.as_keys(batch), donate=True)
        return table

    def merge(values: np.ndarray) -> cuckoo.Filter:
        return cuckoo.merge(*map(fill_cuckoo, np.split(values, [2 * len(values) // 5])))

    values = np.random.default_rng(0).integers(0, 2**63, (2, 10 * _NUM_KEYS))
    yield _row(
        _named("fastbloom-rs"),
        *values[:, :_NUM_KEYS].tolist(),
        fill=fill_bloom,
        find=lambda bloom, values: bloom.contains_int_batch(values, False),
    )
    for name, count, fill in (
        ("jaxphy", _NUM_KEYS, fill_cuckoo),
        ("Ten times as many keys", 10 * _NUM_KEYS, fill_cuckoo),
        ("Grown from 1,000 in doubling batches", _NUM_KEYS, grow),
        ("Merged from 40% and 60%", _NUM_KEYS, merge),
    ):
        yield _row(
            name,
            *values[:, :count],
            fill=fill,
            find=lambda table, values: cuckoo.contains(table, cuckoo.as_keys(values)),
            drop=lambda table, values: cuckoo.delete(table, cuckoo.as_keys(values)),
        )


def _url_rows() -> Iterator[list[str]]:
    import pyarrow
    from rbloom import Bloom

    def fill_bloom(values: list[str]) -> Any:
        bloom = Bloom(_NUM_KEYS, _RATE)
        bloom.update(values)
        return bloom

    def fill_set(values: Any) -> cuckoo.Set:
        seen = cuckoo.Set()
        seen.add(values)
        len(seen)  # waits for the insert
        return seen

    ids = np.random.default_rng(0).integers(0, 2**63, (2, _NUM_KEYS)).tolist()
    urls = [
        [f"https://www{i % 97}.example.org/articles/{i:x}?page={i % 1000}" for i in x] for x in ids
    ]
    yield _row(
        _named("rbloom"),
        *urls,
        fill=fill_bloom,
        find=lambda bloom, values: [value in bloom for value in values],
    )
    for name, column in (("a list", list), ("Arrow", pyarrow.array)):
        yield _row(
            f"`Set`, from {name}", *map(column, urls), fill=fill_set, find=cuckoo.Set.contains
        )


def _row(
    name: str,
    *keys: Any,
    fill: Callable[[Any], Any],
    find: Callable[[Any, Any], Any],
    drop: Callable[[Any, Any], Any] | None = None,
) -> list[str]:
    members, others = keys
    full = fill(members)
    require(find(full, members), f"{name} lost keys")
    times = [_milliseconds(fill, members), *(_milliseconds(find, full, x) for x in keys)]
    deleting = _milliseconds(drop, full, members) if drop else ""
    rate = np.mean(np.asarray(find(full, others)))
    bits = f"{8 * full.num_bytes / len(members):.1f}" if hasattr(full, "num_bytes") else ""
    return [name, *times, deleting, f"{rate:.3%}", bits]


def _named(package: str) -> str:
    return f"{package} {importlib.metadata.version(package)}"


def _milliseconds(function: Any, *arguments: Any) -> str:
    def call() -> None:
        # JAX would otherwise walk a list of a million answers, in search of arrays to wait for.
        if not isinstance(result := function(*arguments), list):
            jax.block_until_ready(result)

    return f"{1e3 * timing.wall_seconds(call, [()]):.1f}"

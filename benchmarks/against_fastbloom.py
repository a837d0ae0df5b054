"""A million keys on the CPU, beside the Bloom filter of fastbloom-rs at the same error rate."""

import importlib.metadata
import importlib.util
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from benchmarks import timing
from benchmarks.checks import require
from benchmarks.tables import print_table
from jaxphy import cuckoo

_NUM_KEYS = 10**6


def run() -> None:
    if not importlib.util.find_spec("fastbloom_rs"):
        print('Skipped: it needs fastbloom-rs, which `pip install ".[fastbloom]"` brings.\n')
        return
    print(f"{_NUM_KEYS:,} keys on the CPU, in ms of wall time.\n")
    with jax.default_device(jax.devices("cpu")[0]):
        print_table(["Filter", "Insert", "Hit", "Miss", "Delete", "False positives"], _rows())


def _rows() -> Iterator[list[str]]:
    from fastbloom_rs import BloomFilter

    members, others = np.random.default_rng(0).integers(0, 2**63, (2, _NUM_KEYS))

    def measure(name: str, members: Any, others: Any, fill: Any, find: Any, drop: Any) -> list[str]:
        full = fill(members)
        require(find(full, members), f"{name} lost keys")
        times = [_milliseconds(fill, members)]
        times += [_milliseconds(find, full, keys) for keys in (members, others)]
        deleting = _milliseconds(drop, full, members) if drop else ""
        return [name, *times, deleting, f"{np.mean(np.asarray(find(full, others))):.3%}"]

    def fill_cuckoo(values: np.ndarray) -> cuckoo.Filter:
        return cuckoo.insert(cuckoo.create(_NUM_KEYS), cuckoo.as_keys(values), donate=True)[0]

    rate = float(fill_cuckoo(members).false_positive_rate)

    def fill_bloom(values: list[int]) -> Any:
        bloom = BloomFilter(_NUM_KEYS, rate)
        bloom.add_int_batch(values)
        return bloom

    yield measure(
        f"fastbloom-rs {importlib.metadata.version('fastbloom-rs')}",
        members.tolist(),
        others.tolist(),
        fill_bloom,
        lambda bloom, values: bloom.contains_int_batch(values, False),
        None,
    )
    yield measure(
        "jaxphy",
        members,
        others,
        fill_cuckoo,
        lambda table, values: cuckoo.contains(table, cuckoo.as_keys(values)),
        lambda table, values: cuckoo.delete(table, cuckoo.as_keys(values)),
    )


def _milliseconds(function: Any, *arguments: Any) -> str:
    def call() -> None:
        # JAX would otherwise walk a list of a million answers, in search of arrays to wait for.
        if not isinstance(result := function(*arguments), list):
            jax.block_until_ready(result)

    return f"{1e3 * timing.wall_seconds(call, [()]):.1f}"

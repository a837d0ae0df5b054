"""The cuckoo filter: beside Cuckoo-GPU, as it grows, in small batches, and when it is ill used."""

import functools
import itertools
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks import timing
from benchmarks.checks import require
from benchmarks.tables import microseconds, print_table
from jaxphy import cuckoo

# G keys/s on an H100, by the number of slots.
CUCKOO_GPU = {
    2**22: {"insert": 14.5, "hit": 87.9, "miss": 34.5, "delete": 23.9},
    2**28: {"insert": 10.1, "hit": 26.3, "miss": 12.4, "delete": 10.6},
}
CUCKOO_GPU_FALSE_POSITIVES = 4.7e-4

_BATCH_SIZES = (10**3, 10**5, 10**7)
_SCAN_STEPS = 100
_FIRST_SLOTS = 2**16


def run() -> None:
    small, large = CUCKOO_GPU if timing.on_gpu() else (2**20, 2**24)
    header = ["Slots", "Operation", "Time, µs", "Wall, µs", "G keys/s", "Cuckoo-GPU", "Speed-up"]
    print_table([*header, "Found"], (row for n in (small, large) for row in bulk_rows(n)))
    print(f"From {_power(_FIRST_SLOTS)} slots to {_power(large)}, by calls outside `jit`.\n")
    header = ["Batches", "Made to size, ms", "Grown, ms", "Ratio", "Levels", "Misses, G keys/s"]
    print_table([*header, "False positives"], growth_rows(large))
    print(f"The keys of {_power(small)} slots, replaced a tenth at a time.\n")
    print_table(["Calls", "Misses, G keys/s: fresh", "Mean", "Slowest"], turnover_rows(small))
    print(f"µs for a batch, in a table of {_power(large)} slots that is 90% full.\n")
    header = ["Keys", "Insert", "Insert, wall", "Hit", "Miss", "Delete", "`insert_unique`"]
    print_table(header, batch_rows(large))
    print(f"Into an empty table of {_power(small)} slots, under `jit`.\n")
    print_table(["Keys", "Time, µs", "G keys/s", "Overflowed", "False positives"], hard_rows(small))


def bulk_rows(num_slots: int) -> Iterator[list[str]]:
    empty = _empty(num_slots)
    members, others = _random_keys(empty.capacity, 0), _random_keys(empty.capacity, 1)
    full, info = cuckoo.insert(empty, members)
    require(info.num_overflowed == 0, "keys overflowed")
    require(cuckoo.contains(full, members).all(), "keys were lost")
    found = cuckoo.contains(full, others)
    by_xla = cuckoo.contains(full, others[: 10**6], implementation="xla")
    require(found[: 10**6] == by_xla, "the answers differ from XLA's")
    rate = float(found.sum()) / len(others)
    require(abs(rate / CUCKOO_GPU_FALSE_POSITIVES - 1) < 0.1, f"{rate:.3%} false positives")
    emptied, removed = cuckoo.delete(full, members)
    require(removed.all() & ~emptied._levels[0].words.any(), "keys were left")
    del emptied, removed, found

    cases: list[tuple[str, Callable[..., Any], cuckoo.Filter, cuckoo.Keys, str]] = [
        ("insert", cuckoo.insert, empty, members, ""),
        ("hit", cuckoo.contains, full, members, "100%"),
        ("miss", cuckoo.contains, full, others, f"{rate:.4%}"),
        ("delete", cuckoo.delete, full, members, ""),
    ]
    for name, operation, table, keys, share_found in cases:
        seconds, wall = (_time(clock, operation, table, keys) for clock in _CLOCKS)
        speed, peer = len(keys) / seconds / 1e9, CUCKOO_GPU.get(num_slots, {}).get(name)
        against = [f"{peer}", f"{speed / peer:.2f}×"] if peer and timing.on_gpu() else ["", ""]
        times = microseconds(seconds), microseconds(wall)
        yield [_power(num_slots), name, *times, f"{speed:.3g}", *against, share_found]


def growth_rows(num_slots: int) -> Iterator[list[str]]:
    members, others = _random_keys(int(0.939 * num_slots), 0), _random_keys(2**22, 1)

    def fill(capacity: int | None, batches: list[cuckoo.Keys]) -> cuckoo.Filter:
        table = cuckoo.create(capacity)
        for keys in batches:
            table, _ = cuckoo.insert(table, keys, donate=True)
        return table

    for name, longest in (("Doubling", num_slots), ("Doubling up to 2^22", 2**22)):
        ends = [0, int(0.939 * _FIRST_SLOTS)]
        while ends[-1] < len(members):
            ends.append(min(ends[-1] + min(ends[-1], longest), len(members)))
        batches = [members[start:end] for start, end in itertools.pairwise(ends)]
        grown = fill(None, batches)
        require(grown.num_slots == num_slots, f"the table has {grown.num_slots} slots")
        require(cuckoo.contains(grown, members).all(), "keys were lost")
        to_size, by_growth = (
            timing.wall_seconds(fill, [(capacity, batches)]) for capacity in (len(members), None)
        )
        yield [
            f"{name}: {len(batches)}",
            *(f"{1e3 * seconds:.1f}" for seconds in (to_size, by_growth)),
            f"{by_growth / to_size:.2f}",
            str(grown.num_levels),
            f"{_miss_rate(grown, others):.3g}",
            f"{float(cuckoo.contains(grown, others).mean()):.2%}",
        ]


def turnover_rows(num_slots: int) -> Iterator[list[str]]:
    """Misses are timed in each step of the last of 20 turnovers."""
    empty = _empty(num_slots)
    others, size = _random_keys(empty.capacity, 0), empty.capacity // 10
    ways: dict[str, Any] = {"Outside `jit`": cuckoo.insert, "Under `jit`": jax.jit(cuckoo.insert)}
    for name, insert in ways.items():
        table, rates = empty, []
        for step in range(210):
            if step >= 10:
                table, removed = cuckoo.delete(table, _random_keys(size, step - 9))
                require(removed.all(), "keys were lost")
            table, _ = insert(table, _random_keys(size, step + 1))
            if step == 9 or step >= 200:
                rates.append(_miss_rate(table, others))
        fresh, *later = rates
        yield [name, *(f"{rate:.3g}" for rate in (fresh, statistics.mean(later), min(later)))]


def _miss_rate(table: cuckoo.Filter, others: cuckoo.Keys) -> float:
    return len(others) / _time(timing.seconds, cuckoo.contains, table, others) / 1e9


def batch_rows(num_slots: int) -> Iterator[list[str]]:
    members = _random_keys(int(0.9 * num_slots), 0)
    table, _ = cuckoo.insert(_empty(num_slots), members)
    for size in (size for size in _BATCH_SIZES if size < 0.05 * num_slots):
        num_batches = min(timing.NUM_CALLS, len(members) // size)
        old = [members[i * size : (i + 1) * size] for i in range(num_batches)]
        new = [_random_keys(size, 1 + i) for i in range(num_batches)]
        require(cuckoo.contains(cuckoo.insert(table, new[0])[0], new[0]).all(), "keys were lost")
        times = [
            _time(timing.seconds, cuckoo.insert, table, *new),
            _time(timing.wall_seconds, cuckoo.insert, table, *new),
            _time(timing.seconds, cuckoo.contains, table, *old),
            _time(timing.seconds, cuckoo.contains, table, *new),
            _time(timing.seconds, cuckoo.delete, table, *old),
            _time(timing.seconds, cuckoo.insert_unique, table, *new),
        ]
        yield [f"{size:,}", *map(microseconds, times)]
    stream = _random_keys(_SCAN_STEPS * 1000, 1).reshape(_SCAN_STEPS, 1000)
    times = [_time(clock, _insert_in_scan, table, stream) / _SCAN_STEPS for clock in _CLOCKS]
    yield ["1,000 a step of `scan`", *map(microseconds, times), *[""] * 4]


def hard_rows(num_slots: int) -> Iterator[list[str]]:
    empty, others = _empty(num_slots), _random_keys(10**6, 1)
    contains = jax.jit(cuckoo.contains)
    eightfold = jax.tree.map(lambda x: jnp.repeat(x, 8), _random_keys(empty.capacity // 8, 0))
    cases = [
        (f"{load:.0%} of the slots", cuckoo.insert, _random_keys(int(load * num_slots), 0))
        for load in (1.02, 2)
    ] + [
        ("95%, all the same", cuckoo.insert, cuckoo.Keys(jnp.zeros(empty.capacity, jnp.uint32))),
        ("95%, 8 copies of each", cuckoo.insert, eightfold),
        ("95%, by `insert_unique`", cuckoo.insert_unique, _random_keys(empty.capacity, 0)),
    ]
    for name, operation, keys in cases:
        table, _ = jax.jit(operation)(empty, keys)
        require(contains(table, keys).all(), "keys were lost")
        seconds = _time(timing.seconds, operation, empty, keys)
        yield [
            name,
            microseconds(seconds),
            f"{len(keys) / seconds / 1e9:.3g}",
            f"{int(table.num_overflowed):,}",
            f"{100 * float(contains(table, others).mean()):.3g}%",
        ]


_CLOCKS = timing.seconds, timing.wall_seconds


def _time(
    clock: Callable[..., float],
    operation: Callable[..., Any],
    table: cuckoo.Filter,
    *batches: cuckoo.Keys,
) -> float:
    """An update is given a copy of the table each time, made beforehand and donated."""
    copy = functools.partial(jax.tree.map, jnp.copy)
    if len(batches) == 1:
        num_sets = min(timing.num_input_sets(2 * batches[0].low.nbytes), timing.NUM_CALLS)
        batches = tuple(copy(batches[0]) for _ in range(num_sets))
    if operation is cuckoo.contains:
        return clock(jax.jit(operation), [(table, keys) for keys in batches])
    arguments = [(copy(table), batches[i % len(batches)]) for i in range(timing.NUM_CALLS)]
    return clock(jax.jit(operation, donate_argnums=0), arguments, reusable=False)


def _insert_in_scan(table: cuckoo.Filter, stream: cuckoo.Keys) -> Any:
    return lax.scan(cuckoo.insert, table, stream)


def _empty(num_slots: int) -> cuckoo.Filter:
    table = cuckoo.create(int(0.95 * (num_slots - 16)))
    require(table.num_slots == num_slots, f"the table has {table.num_slots} slots")
    return table


def _random_keys(count: int, seed: int) -> cuckoo.Keys:
    halves = jax.random.split(jax.random.key(seed))
    return cuckoo.Keys(*(jax.random.bits(half, (count,), jnp.uint32) for half in halves))


def _power(num_slots: int) -> str:
    return f"2^{num_slots.bit_length() - 1}"

"""One cell whose schedule changes in every slot: the first call, host time and latency."""

import statistics
import time
import timeit
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from benchmarks import receiver, slots, tables, timing

_NUM_PRB, _GROUPS_PER_SLOT = 273, 8
_NUM_DIFFERENT = 50


def run() -> None:
    tables.print_table(["Step", "Time"], host_rows(10_000 if timing.on_gpu() else 100))
    if not timing.on_gpu():
        tables.print_table(["Allocated PRBs", "Time, ms", "µs for each PRB"], load_rows())


def host_rows(num_slots: int, num_prb: int = _NUM_PRB) -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    columns = slots.random_columns(rng, 64, _NUM_PRB, groups_per_cell=3)
    seconds = statistics.median(
        timeit.repeat(lambda: slots.schedule_of(columns), number=1, repeat=500)
    )
    yield ["A checked schedule of 192 groups, from columns", f"{1e3 * seconds:.2f} ms"]

    each = [slots.random_columns(rng, 1, num_prb, _GROUPS_PER_SLOT) for _ in range(_NUM_DIFFERENT)]
    names, receive = list(each[0]), receiver.receiver()

    @jax.jit
    def decode(rx_grid: jax.Array, table: jax.Array) -> Any:
        return receive(rx_grid, slots.schedule_of(dict(zip(names, table, strict=True))))[:2]

    # The receiver runs first, so that it finds nothing that the transmitter has prepared.
    given = [np.int32(list(own.values())) for own in each]
    start = time.perf_counter()
    jax.block_until_ready(decode(np.ones((1, 4, 14, 12 * num_prb, 2), np.float16), given[0]))
    yield ["The first call", f"{time.perf_counter() - start:.0f} s"]

    works = [slots.scheduled_slots(own, 1, num_prb) for own in each]
    grids, times = [np.asarray(work.rx_grid) for work in works], []
    for number in range(num_slots):
        index, start = number % len(works), time.perf_counter()
        found = jax.device_get(decode(grids[index], given[index]))
        times.append(time.perf_counter() - start)
        # A narrow group with a high MCS may lie in a fade.
        receiver.check(works[index], found[0], found[1], num_may_fail=2)
    for name, percentile in (("median", 50), ("99.9th percentile", 99.9)):
        seconds = float(np.percentile(times, percentile))
        yield [
            f"From a grid on the host to bits there, {name}",
            f"{tables.microseconds(seconds)} µs",
        ]


def load_rows() -> Iterator[list[str]]:
    """The same program on more and more groups of 21 PRBs, at MCS 16."""
    receive, number = receiver.receiver(), np.arange(192)
    for count in (1, 2, 4, 7, 13):
        columns = {
            "start_prb": 21 * number,
            "num_prb": 21 * (number < count),
            "mcs": 0 * number + 16,
        }
        work = slots.scheduled_slots(columns, 1, _NUM_PRB)
        receiver.check(work, *receive(*work[:2])[:2])
        seconds = timing.wall_seconds(receive, [work[:2]])
        yield [str(21 * count), f"{1e3 * seconds:.1f}", tables.microseconds(seconds / (21 * count))]

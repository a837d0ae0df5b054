"""The whole receiver on full carriers, from a half-precision grid to bits and measurements."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks import slots, tables, timing
from benchmarks.checks import require
from benchmarks.slots import Slots
from jaxphy import nr

EFFORT: dict[str, Any] = {"num_iterations": 10, "early_stop": False}
_NUM_PRB = 273
HEADER = ["Work", "Time, µs", "Launches", "Wall, µs", "Memory, GiB"]


def run() -> None:
    num_slots = 64 if timing.on_gpu() else 1
    print(f"{num_slots} slots of {_NUM_PRB} PRBs, 4 antennas and 4 layers.\n")
    tables.print_table(HEADER, (each() for each in rows(num_slots)))


def rows(num_slots: int) -> list[Callable[[], list[str]]]:
    equal = functools.cache(lambda: slots.equal_slots(num_slots, _NUM_PRB))
    columns = slots.random_columns(np.random.default_rng(0), num_slots, _NUM_PRB, groups_per_cell=3)
    return [
        lambda: row("Equal slots", equal()),
        lambda: row("One slot", slots.equal_slots(1, _NUM_PRB)),
        lambda: row(
            "A schedule of three groups a slot, of random sizes and MCS",
            slots.scheduled_slots(columns, num_slots, _NUM_PRB),
        ),
        lambda: row("Three equal groups a slot", slots.equal_slots(3 * num_slots, _NUM_PRB // 3)),
        lambda: row(
            "Equal slots, with early stopping", equal(), num_iterations=20, early_stop=True
        ),
        lambda: row("Equal slots, IRC", equal(), equalizer="irc"),
        lambda: row("Equal slots, cuPHY's filters", equal(), estimator="mmse"),
        lambda: row("Equal slots, adaptive estimator", equal(), estimator="adaptive"),
        lambda: row("Equal slots that leak, 1 kHz off tune", slots.off_tune(equal(), 1e3)),
        lambda: transmit_row(equal()),
    ]


def receiver(**options: Any) -> Any:
    def receive(rx_grid: jax.Array, described: Any) -> tuple[Any, ...]:
        if isinstance(described, nr.Pusch):
            own = nr.receive(rx_grid, described, **EFFORT | options)
            return own.bits[0], own.crc_ok, own.noise_var, own.signal
        found = nr.receive_schedule(rx_grid, described, **EFFORT | options)
        return found.data, found.crc_ok, found.noise_var, found.signal

    return jax.jit(receive)


def row(name: str, work: Slots, **options: Any) -> list[str]:
    arguments = jax.device_put(work[:2])
    receive = receiver(**options)
    check(work, *receive(*arguments)[:2])
    return _measure(name, receive, arguments)


def transmit_row(work: Slots) -> list[str]:
    """The other rows check it: they decode what it sent."""
    arguments = jax.device_put((np.stack(work.bits), work.described))
    return _measure("`transmit`, for the equal slots", jax.jit(nr.transmit), arguments)


def _measure(name: str, call: Any, arguments: tuple[Any, ...]) -> list[str]:
    memory = call.lower(*arguments).compile().memory_analysis()
    size = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    wall = timing.wall_seconds(call, [arguments])
    launches = timing.kernel_seconds(call, [arguments]) if timing.on_gpu() else []
    seconds = sum(each for _, each in launches) or wall
    times = map(tables.microseconds, (seconds, wall))
    return [name, next(times), str(len(launches) or ""), next(times), f"{size / 2**30:.2f}"]


def check(work: Slots, found: Any, crc_ok: Any, num_may_fail: int = 0) -> None:
    pack: Any = np.asarray if isinstance(work.described, nr.Pusch) else np.packbits
    sent, passed = [pack(bits) for bits in work.bits], np.ravel(crc_ok)
    blocks = np.split(np.ravel(found), np.cumsum([len(own) for own in sent]))
    are_right = [(own == block).all() for own, block in zip(sent, blocks, strict=False)]
    require(
        (passed[: len(sent)] <= are_right).all() and passed.sum() >= len(sent) - num_may_fail,
        "a slot was not decoded",
    )

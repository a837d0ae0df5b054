"""The whole receiver on full carriers, from a half-precision grid to bits and measurements."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from benchmarks import slots, tables, timing
from benchmarks.checks import require
from benchmarks.slots import Slots
from jaxphy import nr

EFFORT: dict[str, Any] = {"num_iterations": 10, "early_stop": False}
_NUM_PRB = 273
_CSI = nr.Uci(num_csi1_bits=20, num_csi2_bits=20)
HEADER = ["Work", "Time, µs", "Launches", "Wall, µs", "Memory, GiB"]


def run() -> None:
    num_slots = 64 if timing.on_gpu() else 1
    print(f"{num_slots} slots of {_NUM_PRB} PRBs, 4 antennas and 4 layers.\n")
    tables.print_table(HEADER, (each() for each in rows(num_slots)))


def rows(num_slots: int) -> list[Callable[[], list[str]]]:
    equal = functools.cache(lambda: slots.equal_slots(num_slots, _NUM_PRB))
    with_features = functools.partial(slots.equal_slots, num_slots, _NUM_PRB)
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
        lambda: row("Equal slots, 20 + 20 bits of CSI", with_features(uci=_CSI)),
        lambda: row(
            "Equal slots, that CSI and an ACK of 2 bits",
            with_features(uci=_CSI.replace(num_ack_bits=2)),
        ),
        lambda: row("Equal slots, PT-RS", with_features(ptrs=nr.Ptrs())),
        lambda: row("Equal slots, two hops", with_features(second_hop_prb=0)),
        lambda: row(
            "The schedule, with room for the whole PUSCH",
            slots.scheduled_slots(columns | {"whole_pusch": True}, num_slots, _NUM_PRB),
        ),
        lambda: row(
            "The schedule, with 20 + 20 bits of CSI",
            slots.scheduled_slots(columns, num_slots, _NUM_PRB, uci=_CSI),
            num_may_fail=1,  # On one PRB, the CSI leaves the data a code rate above 1.
        ),
    ]


def receiver(parts: Sequence[str] = (), **options: Any) -> Any:
    """`parts` are the names of the control information to return as well."""

    def control(result: Any) -> dict[str, Any]:
        return {x: (getattr(result, x), getattr(result, x.replace("bits", "ok"))) for x in parts}

    def receive(rx_grid: jax.Array, described: Any) -> tuple[Any, ...]:
        if isinstance(described, nr.Pusch):
            own = nr.receive(rx_grid, described, **EFFORT | options)
            return own.bits[0], own.crc_ok, control(own), own.noise_var, own.signal
        found = nr.receive_schedule(rx_grid, described, **EFFORT | options)
        return found.data, found.crc_ok, control(found), found.noise_var, found.signal

    return jax.jit(receive)


def row(name: str, work: Slots, num_may_fail: int = 0, **options: Any) -> list[str]:
    arguments = jax.device_put(work[:2])
    receive = receiver(list(work.control), **options)
    found, crc_ok, control, *_ = receive(*arguments)
    check(work, found, crc_ok, num_may_fail)
    for part, sent in work.control.items():
        bits, is_ok = jax.tree.leaves(control[part])
        are_right = bits[: len(sent), : sent.shape[1]] == sent
        require(are_right.all() and is_ok[: len(sent)].all(), f"{part} were not decoded")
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

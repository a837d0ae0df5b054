"""The whole receiver on a full carrier, and each of its stages."""

import functools
from collections.abc import Iterator
from typing import Any

import jax

from benchmarks import tables, timing
from benchmarks.checks import require
from jaxphy import nr

_CHANNEL = nr.TdlChannel("TDL-B100", doppler=100.0)
_SNR_DB = 25.0
_EFFORT: dict[str, Any] = {"num_iterations": 10, "early_stop": False}
_VARIANTS: dict[str, dict[str, Any]] = {
    "Default estimator, MMSE": _EFFORT,
    "The same with early stopping": {},
    "Default estimator, IRC": _EFFORT | {"equalizer": "irc"},
    "cuPHY's filters, MMSE": _EFFORT | {"estimator": "mmse"},
    "Adaptive, MMSE": _EFFORT | {"estimator": "adaptive"},
}


def run() -> None:
    num_slots = 64 if timing.on_gpu() else 1
    print(f"{num_slots} slots of 273 PRBs, 4 antennas and 4 layers at MCS 16.\n")
    workload = make_slots(num_slots, num_prb=273)
    rows = (row(name, *workload) for name in _VARIANTS)
    tables.print_table(["Receiver", "Time, ms", "Wall, ms", "Memory, GiB"], rows)
    tables.print_table(["Stage", "Time, ms"], stage_rows(*workload))


def make_slots(num_slots: int, num_prb: int) -> tuple[jax.Array, nr.Pusch, jax.Array]:
    """Each slot has its own number, identities, bits, channel and noise."""
    index = jax.numpy.arange(num_slots, dtype="int32")
    group = nr.UeGroup(
        nr.Dmrs((2, 11)), num_prb, ports=(0, 1, 2, 3), slot_number=index % 20, n_id=index[:, None]
    )
    pusch = nr.Pusch(group, mcs=16, rnti=1 + index[:, None], n_id=index[:, None])
    bit_keys, channel_keys, noise_keys = jax.random.split(jax.random.key(0), (3, num_slots))
    (bits,) = nr.random_bits(bit_keys, pusch)
    h = nr.sample_channel(channel_keys, group, _CHANNEL)
    return nr.apply_channel(noise_keys, nr.transmit(bits, pusch), h, _SNR_DB), pusch, bits


def row(name: str, rx_grid: jax.Array, pusch: nr.Pusch, bits: jax.Array) -> list[str]:
    receive = jax.jit(functools.partial(nr.receive, **_VARIANTS[name]))
    result = receive(rx_grid, pusch)
    require(result.crc_ok.all() and (result.bits[0] == bits).all(), "a slot was not decoded")
    del result
    memory: Any = receive.lower(rx_grid, pusch).compile().memory_analysis()
    size = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    times = (clock(receive, [(rx_grid, pusch)]) for clock in (timing.seconds, timing.wall_seconds))
    return [name, *(f"{1e3 * seconds:.2f}" for seconds in times), f"{size / 2**30:.2f}"]


def stage_rows(rx_grid: jax.Array, pusch: nr.Pusch, bits: jax.Array) -> Iterator[list[str]]:
    """Each stage compiled alone, so with its whole result written out."""
    group, (block,) = pusch.group, pusch.blocks
    state = nr.channel_state(rx_grid, group)
    equalize = functools.partial(nr.equalize, error_var=state.error_var)
    equalized = equalize(rx_grid, state.h, state.noise_var)

    def demap(equalized: nr.Equalized) -> jax.Array:
        (data,) = nr.extract_symbols(equalized, group)
        return nr.demap(data.symbols, data.noise_var, block.modulation_order)

    coding = (block, pusch.rnti[:, 0], pusch.n_id[:, 0])
    stages: dict[str, tuple[Any, ...]] = {
        "`channel_state`": (nr.channel_state, rx_grid, group),
        "`equalize`": (equalize, rx_grid, state.h, state.noise_var),
        "`equalize` in XLA": (
            functools.partial(equalize, implementation="xla"),
            rx_grid,
            state.h,
            state.noise_var,
        ),
        "`extract_symbols` and `demap`": (demap, equalized),
        "`decode`": (functools.partial(nr.decode, **_EFFORT), demap(equalized), *coding),
        "`transmit`, for the same slots": (nr.transmit, bits, pusch),
    }
    for name, (stage, *arguments) in stages.items():
        yield [name, f"{1e3 * timing.seconds(jax.jit(stage), [tuple(arguments)]):.2f}"]

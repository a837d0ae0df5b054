"""How time, memory and compilation grow with the number of groups."""

import time
from collections.abc import Iterator
from typing import Any

import jax

from benchmarks import timing, workloads
from benchmarks.tables import microseconds, print_table
from benchmarks.workloads import TWO_SINGLE, Workload


def run() -> None:
    implementation = "pallas" if timing.kernels_run() else "xla"
    print(f"273 PRBs, 4 antennas, 4 layers, 2 single symbols; implementation={implementation!r}.\n")
    header = ["Groups", "Delay", "Time, µs", "Per group, µs", "Output, MB", "Extra memory, MB"]
    print_table([*header, "First call, s"], _rows(implementation))


def _rows(implementation: str) -> Iterator[list[Any]]:
    for num_groups in (64, 192, 640) if timing.on_gpu() else (4, 12, 40):
        workload = Workload(273, 4, 4, TWO_SINGLE, num_groups)
        arguments, channel = workloads.make_inputs(workload)
        for delay in ("fixed", "tracked"):
            estimate = workloads.estimator(delay, implementation)
            jax.clear_caches()
            start = time.perf_counter()
            result = jax.block_until_ready(estimate(*arguments[0]))
            first_call = time.perf_counter() - start
            workloads.check_against_channel(result.h, channel)
            seconds = timing.seconds(estimate, arguments)
            memory = estimate.lower(*arguments[0]).compile().memory_analysis()
            yield [
                num_groups,
                delay,
                microseconds(seconds),
                f"{seconds / num_groups * 1e6:.2f}",
                f"{workload.output_bytes / 1e6:.0f}",
                f"{memory.temp_size_in_bytes / 1e6:.2f}",
                f"{first_call:.1f}",
            ]

"""Check each result, time it, and print the tables of `docs/performance.md`."""

import argparse
import os
import platform

import jax

from benchmarks import (
    accuracy,
    adaptive,
    against_blooms,
    against_sionna,
    cdl,
    changing_slots,
    channels,
    choice,
    cuckoo_filter,
    estimation,
    fixed_point,
    fusion,
    gradients,
    layouts,
    ldpc,
    learning,
    ofdm,
    phase_noise,
    polar,
    receiver,
    recordings,
    scaling,
    schedules,
    sounding,
    trigger_fit,
    trigger_search,
    trigger_stream,
    trigger_studies,
    unseen_slots,
)

BENCHMARKS = {
    "estimation": estimation,
    "scaling": scaling,
    "sionna": against_sionna,
    "cdl": cdl,
    "gradients": gradients,
    "schedules": schedules,
    "adaptive": adaptive,
    "choice": choice,
    "sounding": sounding,
    "accuracy": accuracy,
    "unseen": unseen_slots,
    "learning": learning,
    "ldpc": ldpc,
    "polar": polar,
    "receiver": receiver,
    "changing": changing_slots,
    "fusion": fusion,
    "channels": channels,
    "phase": phase_noise,
    "recordings": recordings,
    "ofdm": ofdm,
    "fixed": fixed_point,
    "layouts": layouts,
    "trigger": trigger_search,
    "stream": trigger_stream,
    "fit": trigger_fit,
    "studies": trigger_studies,
    "cuckoo": cuckoo_filter,
    "fastbloom": against_blooms,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("name", nargs="?", choices=BENCHMARKS, help="default: all of them")
    chosen = parser.parse_args().name
    print(
        f"{jax.devices()[0].device_kind}, {os.cpu_count()} {platform.machine()} cores, "
        f"JAX {jax.__version__}, Python {platform.python_version()}\n"
    )
    for name in [chosen] if chosen else BENCHMARKS:
        print(f"## {name}\n")
        BENCHMARKS[name].run()


if __name__ == "__main__":
    main()

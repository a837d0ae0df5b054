"""`jaxphy demo`."""

import functools
import math
import statistics
import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from jaxphy._files.text import printable
from jaxphy.cli.info import why_no_kernels
from jaxphy.cli.outputs import PLOT_SUFFIXES, check_output, save_plot

_NUM_ANTENNAS = 4
_TIMING_OFFSET = 0.3e-6


def demo(
    num_prb: Annotated[int, Option(help="Width of the allocation.")] = 52,
    snr_db: Annotated[float, Option(help="Signal-to-noise ratio of each layer.")] = 20.0,
    channel: Annotated[str, Option(help="A fixed profile, or TDL-A to TDL-E.")] = "TDL-B100",
    delay_spread: Annotated[float | None, Option(help="Of TDL-A to TDL-E, in seconds.")] = None,
    doppler: Annotated[float, Option(help="The largest Doppler shift, in Hz.")] = 100.0,
    seed: Annotated[int, Option(min=0, max=2**31 - 1, help="Picks the channel and noise.")] = 0,
    plot: Annotated[Path, Option(help="Where to save the plot.")] = Path("jaxphy-demo.png"),
) -> None:
    """Simulate a slot, estimate its channel four ways, print errors and times, and plot."""
    check_output("--plot", plot, PLOT_SUFFIXES)
    if not -100 <= snr_db <= 200:
        raise ValueError(f"--snr-db must be in -100..200, got {snr_db}")

    import jax

    from jaxphy import nr
    from jaxphy.plot import channel_estimate

    group = nr.UeGroup(nr.Dmrs(nr.dmrs_symbols()), num_prb, ports=(0, 1, 2, 3), n_id=41)
    tdl = nr.TdlChannel(channel, delay_spread, doppler=doppler, timing_offset=_TIMING_OFFSET)
    print("Simulating a slot and compiling...", file=sys.stderr)
    key = jax.random.key(seed)
    slot = nr.simulate_slot(key, group, tdl, num_antennas=_NUM_ANTENNAS, snr_db=snr_db)
    filters = nr.design_filters()

    def at_positions(filters: Any, delay: Any, rx_grid: jax.Array) -> jax.Array:
        estimate = nr.estimate_channel(rx_grid, group, filters, delay=delay)
        return nr.interpolate_time(estimate.h, group)

    methods: dict[str, Callable[[jax.Array], jax.Array]] = {
        "fixed delay": functools.partial(at_positions, filters, "fixed"),
        "tracked delay": functools.partial(at_positions, filters, "tracked"),
        "auto": functools.partial(at_positions, None, "tracked"),
        "adaptive": lambda rx_grid: nr.estimate_adaptive(rx_grid, group).h,
    }
    print(
        f"{num_prb} PRBs, {_NUM_ANTENNAS} antennas, {group.num_layers} layers, {snr_db:g} dB SNR, "
        f"{channel} at {doppler:g} Hz, {_TIMING_OFFSET * 1e6:g} µs late"
    )
    print(f"{'XLA' if why_no_kernels() else 'Pallas kernels'} on {jax.devices()[0].device_kind}")
    for name, method in methods.items():
        call = jax.jit(method)
        h = call(slot.rx_grid)
        error = (abs(h - slot.h) ** 2).mean() / (abs(slot.h) ** 2).mean()
        times = timeit.repeat(
            lambda: jax.block_until_ready(call(slot.rx_grid)),  # noqa: B023
            number=1,
            repeat=21,
        )
        print(
            f"{name:>13}: error (NMSE) {10 * math.log10(error):.1f} dB, "
            f"{statistics.median(times) * 1e3:.2f} ms a call"
        )
    save_plot(plot, channel_estimate, h, slot.h)
    print(f"Saved {printable(plot)}")

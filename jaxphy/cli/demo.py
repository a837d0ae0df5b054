"""`jaxphy demo`."""

import functools
import math
import statistics
import sys
import timeit
from pathlib import Path
from typing import Annotated

from typer import Option

from jaxphy.cli.info import why_no_kernels
from jaxphy.cli.outputs import PLOT_SUFFIXES, check_output, save_plot

_NUM_ANTENNAS = 4
_TIMING_OFFSET = 0.3e-6


def demo(
    num_prb: Annotated[int, Option(help="Width of the allocation.")] = 52,
    snr_db: Annotated[float, Option(help="Signal-to-noise ratio of each layer.")] = 20.0,
    seed: Annotated[int, Option(min=0, max=2**31 - 1, help="Picks the channel and noise.")] = 0,
    plot: Annotated[Path, Option(help="Where to save the plot.")] = Path("jaxphy-demo.png"),
) -> None:
    """Simulate a slot, estimate its channel, print the error and time, and save a plot."""
    check_output("--plot", plot, PLOT_SUFFIXES)
    if not -100 <= snr_db <= 200:
        raise ValueError(f"--snr-db must be in -100..200, got {snr_db}")

    import jax

    from jaxphy import nr
    from jaxphy.nr.channels.multipath import simulate_slot
    from jaxphy.plot import channel_estimate

    group = nr.UeGroup(nr.Dmrs(nr.dmrs_symbols()), num_prb, ports=(0, 1, 2, 3), n_id=41)
    print("Simulating a slot and compiling...", file=sys.stderr)
    rx_grid, channel = simulate_slot(
        jax.random.key(seed), group, _NUM_ANTENNAS, 10 ** (-snr_db / 10), _TIMING_OFFSET
    )
    filters = nr.design_filters()

    print(
        f"{num_prb} PRBs, {_NUM_ANTENNAS} antennas, {group.num_layers} layers, {snr_db:g} dB SNR, "
        f"{_TIMING_OFFSET * 1e6:g} µs late"
    )
    print(f"{'XLA' if why_no_kernels() else 'Pallas kernel'} on {jax.devices()[0].device_kind}")
    for delay in ("fixed", "tracked"):
        call = jax.jit(functools.partial(nr.estimate_channel, delay=delay))
        estimate = call(rx_grid, group, filters)
        error = (abs(estimate.h - channel[:, :, None]) ** 2).mean() / (abs(channel) ** 2).mean()
        times = timeit.repeat(
            lambda: jax.block_until_ready(call(rx_grid, group, filters)),  # noqa: B023
            number=1,
            repeat=21,
        )
        print(
            f"{delay:>7} delay of {float(estimate.delay) * 1e6:.2f} µs: "
            f"error (NMSE) {10 * math.log10(error):.1f} dB, "
            f"{statistics.median(times) * 1e3:.2f} ms a call"
        )
    save_plot(plot, channel_estimate, estimate.h, channel)
    print(f"Saved {plot}")

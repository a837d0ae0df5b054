"""The adaptive estimator's time against the width of the allocation."""

from typing import Any

import jax
import jax.numpy as jnp

from benchmarks import tables, timing
from benchmarks.checks import require
from jaxphy import nr

_WIDTHS = (24, 106, 273)
_CHANNEL = nr.TdlChannel("TDL-C", 300e-9, doppler=100.0)
_SNR_DB = 20.0
_MAX_ERROR_DB = -30.0  # Least squares is near −20 dB.


def run() -> None:
    num_slots = 64 if timing.on_gpu() else 1
    print(f"{num_slots} slots of 4 antennas and 4 layers, in ms.\n")
    header = ["PRBs", "NMSE in dB", "Device", "Call"]
    tables.print_table(header, (row(num_prb, num_slots) for num_prb in _WIDTHS))


def row(num_prb: int, num_slots: int) -> list[Any]:
    group = nr.UeGroup(nr.Dmrs((2, 11)), num_prb, ports=(0, 1, 2, 3))
    keys = jax.random.split(jax.random.key(0), num_slots)
    slots = nr.simulate_slot(keys, group, _CHANNEL, snr_db=_SNR_DB)
    estimate, arguments = jax.jit(nr.estimate_adaptive), [(slots.rx_grid, group)]

    errors = _errors_db(estimate(*arguments[0]).h, slots.h)
    worst = float(errors.max())
    require(worst <= _MAX_ERROR_DB, f"a slot is {worst:.1f} dB from its true channel")
    times = [clock(estimate, arguments) for clock in (timing.seconds, timing.wall_seconds)]
    return [num_prb, f"{errors.mean():.1f}", *(f"{1e3 * seconds:.2f}" for seconds in times)]


@jax.jit
@jax.vmap
def _errors_db(h: jax.Array, truth: jax.Array) -> jax.Array:
    return 10 * jnp.log10(jnp.sum(abs(h - truth) ** 2) / jnp.sum(abs(truth) ** 2))

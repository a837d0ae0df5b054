"""The adaptive estimator's time, and its loss to the best linear estimator on wide allocations."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from benchmarks import tables, timing
from benchmarks.checks import require
from jaxphy import nr
from jaxphy.nr.channels.profiles import profile_of
from jaxphy.nr.grid.numerology import symbol_period

_DMRS, _SPACING = nr.Dmrs((2, 11)), 30e3
_EIGHT_LAYERS = nr.UeGroup(nr.Dmrs((2, 3, 10, 11), 2), 273, ports=range(8), layers_per_ue=(4, 4))
_CHANNEL = nr.TdlChannel("TDL-C", 300e-9, doppler=100.0)
_SNR_DB = 20.0
_MAX_ERROR_DB = -30.0  # Least squares is near −20 dB.


def run() -> None:
    sizes = ["Slots", "Antennas", "Layers", "PRBs"]
    times = ["Device, ms", "Call, ms", "Tracing, s", "Compilation, s"]
    tables.print_table(["Channel", *sizes, "NMSE in dB", *times], (row(*x) for x in loads()))
    print("The loss in dB, with 4 antennas and 2 layers, at an SNR of 5, 20 and 35 dB.\n")
    tables.print_table(["Channel", "52 PRBs", "106 PRBs", "275 PRBs"], loss_rows())


def loads() -> list[tuple[Any, nr.UeGroup, int, int]]:
    """The channel, the group, and the numbers of slots and antennas."""
    num_slots = 64 if timing.on_gpu() else 1
    array = nr.PanelArray(4, 8, "cross", "38.901")
    correlated = nr.CdlChannel(
        "CDL-C", 300e-9, doppler=100.0, gnb_array=array, ue_array=nr.PanelArray(1, 2, "cross")
    )
    return [
        *((_CHANNEL, nr.UeGroup(_DMRS, x, ports=range(4)), num_slots, 4) for x in (24, 273)),
        *((x, _EIGHT_LAYERS, max(num_slots // 4, 1), 64) for x in (_CHANNEL, correlated)),
    ]


def row(channel: Any, group: nr.UeGroup, num_slots: int, num_antennas: int) -> list[Any]:
    keys = jax.random.split(jax.random.key(0), num_slots)
    slots = nr.simulate_slot(keys, group, channel, num_antennas=num_antennas, snr_db=_SNR_DB)
    estimate, arguments = jax.jit(nr.estimate_adaptive), [(slots.rx_grid, group)]

    start = time.perf_counter()
    lowered = estimate.lower(*arguments[0])
    traced = time.perf_counter()
    h = lowered.compile()(*arguments[0]).h.block_until_ready()
    waits = (f"{x:.0f}" for x in (traced - start, time.perf_counter() - traced))
    errors = _errors_db(h, slots.h)
    worst = float(errors.max())
    require(worst <= _MAX_ERROR_DB, f"a slot is {worst:.1f} dB from its true channel")
    times = [clock(estimate, arguments) for clock in (timing.seconds, timing.wall_seconds)]
    sizes = [num_slots, num_antennas, group.num_layers, group.num_prb]
    milliseconds = (f"{1e3 * seconds:.2f}" for seconds in times)
    return [channel.model, *sizes, f"{errors.mean():.1f}", *milliseconds, *waits]


def loss_rows() -> list[list[str]]:
    channels = {
        "TDL-A, 400 ns": nr.TdlChannel("TDL-A", 400e-9, doppler=70.0),
        "TDL-B, 800 ns": nr.TdlChannel("TDL-B", 800e-9, doppler=30.0),
        "TDL-C, 300 ns": _CHANNEL,
        "Dense, 200 ns": dense_channel(200e-9),
    }
    return [
        [name, *(_losses(num_prb, channel) for num_prb in (52, 106, 275))]
        for name, channel in channels.items()
    ]


def dense_channel(spread: float) -> nr.TdlChannel:
    """An exponential profile, with more paths than 100 MHz can resolve at 300 ns."""
    delays = np.linspace(0, 7, 256)
    return nr.TdlChannel(nr.DelayProfile(spread * delays, -10 * delays / np.log(10)), doppler=100.0)


def bound_db(num_prb: int, channel: nr.TdlChannel, snr_db: float) -> float:
    """The error of the Wiener filter that knows every path, for a layer alone on its pilots."""
    profile, pilots = profile_of(channel.model), 2 * _SPACING * np.arange(6 * num_prb)
    delays = profile.delays * float(channel.delay_spread or 1)
    paths = np.exp(-2j * np.pi * np.outer(pilots, delays)) * np.sqrt(profile.powers)
    energies = np.linalg.svd(paths, compute_uv=False)[:, None, None] ** 2
    lags = np.subtract.outer(np.arange(14), _DMRS.symbols) * symbol_period(False) / _SPACING
    jakes = scipy.special.j0(2 * np.pi * float(channel.doppler) * lags)
    noise = np.eye(len(_DMRS.symbols)) * 10 ** (-snr_db / 10) / 2
    weights = energies * jakes @ np.linalg.inv(energies * jakes[list(_DMRS.symbols)] + noise)
    errors = energies * (1 - np.sum(weights * jakes, axis=-1, keepdims=True))
    return 10 * np.log10(errors.mean(axis=1).sum() / len(pilots))


def _losses(num_prb: int, channel: nr.TdlChannel) -> str:
    group, keys = nr.UeGroup(_DMRS, num_prb, ports=(0, 1)), jax.random.split(jax.random.key(1), 8)
    losses = []
    for snr_db in (5.0, 20.0, 35.0):
        slots = nr.simulate_slot(keys, group, channel, snr_db=snr_db)
        error = jnp.mean(abs(nr.estimate_adaptive(slots.rx_grid, group).h - slots.h) ** 2)
        losses.append(10 * np.log10(error) - bound_db(num_prb, channel, snr_db))
    return ", ".join(f"{loss:.1f}" for loss in losses)


@jax.jit
@jax.vmap
def _errors_db(h: jax.Array, truth: jax.Array) -> jax.Array:
    return 10 * jnp.log10(jnp.sum(abs(h - truth) ** 2) / jnp.sum(abs(truth) ** 2))

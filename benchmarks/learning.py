"""Trained filters against cuPHY's and against the best design, on unseen draws of TDL-C."""

import functools
import itertools
import os
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.checks import require
from benchmarks.tables import print_table
from benchmarks.workloads import TWO_SINGLE
from jaxphy import nr
from jaxphy.nr.learning.training import train_filters

GROUP = nr.UeGroup(TWO_SINGLE, num_prb=24, ports=(0, 1, 2, 3), n_id=41)
_DELAY_SPREAD = 300e-9
CHANNEL = nr.TdlChannel("TDL-C", _DELAY_SPREAD)
NUM_STEPS = 500
NUM_SLOTS = 512
_REQUIRED_GAIN_DB = {5: 2.0, 20: 12.0}  # at each SNR
_TRAINING_SEED, _SEARCH_SEED, _TEST_SEED = range(3)
_NUM_SEARCH_SLOTS = 64
_WIDTHS = np.arange(1, 6.1, 0.25) * 1e-6
_NOISE_VARS = np.logspace(-3, 0, 13)


def run() -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    print(
        f"{CHANNEL.model} at {_DELAY_SPREAD * 1e9:.0f} ns, {GROUP.num_prb} PRBs, "
        f"4 antennas, {GROUP.num_layers} layers, tracked delay, {NUM_SLOTS} unseen slots. "
        f"{NUM_STEPS} steps on {jax.default_backend().upper()}, with {cores} cores.\n"
    )
    header = ["SNR, dB", "Filters", "Width, µs", "Noise variance", "NMSE, dB", "Gain, dB"]
    print_table(
        [*header, "Wall time, s", "CPU time, s"],
        (row for snr_db in _REQUIRED_GAIN_DB for row in rows(snr_db)),
    )


def rows(snr_db: int) -> Iterator[list[Any]]:
    simulate = functools.partial(nr.simulate_slot, group=GROUP, channel=CHANNEL, snr_db=snr_db)
    unseen = simulate(jax.random.split(jax.random.key(_TEST_SEED), NUM_SLOTS))
    default_db = float(_error_db(nr.design_filters(), unseen))

    def score(filters: nr.Filters) -> list[str]:
        error_db = float(_error_db(filters, unseen))
        return [f"{error_db:.2f}", f"{default_db - error_db:.2f}"]

    yield [snr_db, "cuPHY's", *_describe(1e-6, 1e-3), *score(nr.design_filters()), "–", "–"]

    model, times = _train(nr.LearnedFilters, simulate)
    gain_db = default_db - float(_error_db(model.filters, unseen))
    require(gain_db >= _REQUIRED_GAIN_DB[snr_db], f"a gain of {gain_db:.2f} dB at {snr_db} dB")
    yield [snr_db, "`LearnedFilters`", "–", "–", *score(model.filters), *times]

    model, times = _train(nr.LearnedDesign, simulate)
    settings = model.settings["delay_width"], model.settings["noise_var"]
    yield [snr_db, "`LearnedDesign`", *_describe(*settings), *score(model.filters), *times]

    searched = simulate(jax.random.split(jax.random.key(_SEARCH_SEED), _NUM_SEARCH_SLOTS))
    best = min(
        itertools.product(_WIDTHS, _NOISE_VARS),
        key=lambda settings: float(_error_db(nr.design_filters(30e3, *settings), searched)),
    )
    filters = nr.design_filters(30e3, *best)
    yield [snr_db, "Best `design_filters`", *_describe(*best), *score(filters), "–", "–"]


def _train(module: Any, simulate: Any) -> tuple[Any, list[str]]:
    """The trained model, and the time for all of it: design, compilation and simulation too."""
    jax.clear_caches()
    wall, cpu = time.perf_counter(), time.process_time()
    model, key = module(), jax.random.key(_TRAINING_SEED)
    train_filters(key, model, simulate, GROUP, num_steps=NUM_STEPS, progress=False)
    return model, [f"{time.perf_counter() - wall:.1f}", f"{time.process_time() - cpu:.1f}"]


def _describe(delay_width: Any, noise_var: Any) -> list[str]:
    return [f"{float(delay_width) * 1e6:.2f}", f"{float(noise_var):.2g}"]


@jax.jit
def _error_db(filters: nr.Filters, slots: nr.SimulatedSlot) -> jax.Array:
    h = nr.estimate_channel(slots.rx_grid, GROUP, filters, delay="tracked").h
    truth = slots.h[..., np.array(GROUP.dmrs.positions), :]
    return 10 * jnp.log10(jnp.mean(abs(h - truth) ** 2) / jnp.mean(abs(truth) ** 2))

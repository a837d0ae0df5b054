"""Efficiency against false-trigger rate, for the vertex trigger beside NHits."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxphy._core import checks
from jaxphy._core.struct import printable
from jaxphy.trigger.geometry.search import Search, check_search
from jaxphy.trigger.hits import Hits, as_hits
from jaxphy.trigger.scoring.best import best_vertices
from jaxphy.trigger.scoring.methods import Cone, Directions
from jaxphy.trigger.selection.candidates import apply_thresholds, coalesce, gate, list_triggers
from jaxphy.trigger.selection.rules import MAX_THRESHOLD, Rules, check_rules
from jaxphy.trigger.selection.triggers import Triggers
from jaxphy.trigger.sliding_window import NHits, nhits
from jaxphy.trigger.toy.simulation import Seed, random_generator, simulate
from pallas_kernels.shared.sizes import ceil_div

_EVENTS_PER_SLICE = 25


@printable
@dataclasses.dataclass(frozen=True, eq=False)
class EfficiencyCurve:
    """One trigger at each of several thresholds.

    Attributes:
        threshold: What a score must exceed; no noise allowance is added to it.
        efficiency: The share of events whose median hit lies in a trigger's readout window.
        false_rate: Triggers a second on noise alone.
        num_false: How many triggers that rate rests on.
    """

    threshold: np.ndarray
    efficiency: np.ndarray
    false_rate: np.ndarray
    num_false: np.ndarray


def scan_efficiency(
    search: Search,
    hits_per_event: int,
    *,
    num_events: int = 200,
    noise_duration: float = 1e6,
    thresholds: ArrayLike | None = None,
    nhits_thresholds: ArrayLike | None = None,
    rules: Rules | None = None,
    nhits_settings: NHits | None = None,
    method: Directions | Cone | None = None,
    seed: Seed = 0,
) -> dict[str, EfficiencyCurve]:
    """Run both triggers on the same simulated data. Return the curves "vertex" and "nhits".

    Args:
        search: The detector and the vertices.
        hits_per_event: The size of the events, as in `simulate`.
        num_events: At least this many are simulated.
        noise_duration: At least this many ns of noise alone. It sets the lowest rate that shows.
        thresholds: For the vertex trigger. The default runs well past the noise.
        nhits_thresholds: The same for NHits.
        rules: The vertex trigger's intervals. Its thresholds are replaced.
        nhits_settings: The same for NHits.
        method: As in `best_vertices`.
        seed: As in `simulate`.
    """
    check_search(search)
    rules = check_rules(rules).replace(wall_threshold=None, add_noise=False)
    settings = NHits() if nhits_settings is None else nhits_settings
    checks.instance("nhits_settings", settings, NHits, "pass NHits(...) or None")
    if rules.batch_shape or settings.batch_shape:
        raise ValueError("rules and nhits_settings must have no batch axes; pass thresholds")
    hits_per_event = checks.static_int("hits_per_event", hits_per_event, 1, 2**20)
    num_events = checks.static_int("num_events", num_events, 1, 2**30)
    noise_duration = checks.static_real("noise_duration", noise_duration, 1, 1e12)
    detector, rng = search.detector, random_generator(seed)
    levels = (
        _levels("thresholds", thresholds, detector.expected_noise(2 * search.bin_width)),
        _levels(
            "nhits_thresholds", nhits_thresholds, detector.expected_noise(int(settings.window))
        ),
    )

    # Events are far enough apart that no trigger hides or reads out another's.
    windows = rules.readout_window, settings.readout_window
    longest = max(float(end - start) for start, end in windows) + float(rules.coalesce_time)
    duration = _EVENTS_PER_SLICE * 1.5 * (longest + search.max_flight_time + int(settings.window))
    mean = float(detector.dark_rate) * detector.num_pmts * duration / 1e9
    capacity = int(mean + 10 * math.sqrt(mean)) + 10 + _EVENTS_PER_SLICE * hits_per_event

    def run_slices(count: int, events_each: int) -> list[np.ndarray]:
        results = []
        for _ in range(count):
            data = simulate(
                detector, duration, num_events=events_each, hits_per_event=hits_per_event, seed=rng
            )
            calibrated = data.time - detector.time_offsets[data.pmt]
            medians = np.zeros(_EVENTS_PER_SLICE, np.float32)
            medians[:events_each] = [
                np.median(calibrated[data.event == i]) for i in range(events_each)
            ]
            padding = (0, max(capacity - len(data.pmt), 0))
            mask = np.pad(np.ones(len(data.pmt), bool), padding)
            hits = as_hits(np.pad(data.pmt, padding), np.pad(data.time, padding), mask=mask)
            operands = search, rules, settings, method, levels
            results.append(_scan_slice(hits, medians, *operands, search.num_bins(duration)))
        return [np.sum(each, axis=0) for each in zip(*results, strict=True)]

    event_slices, noise_slices = (
        ceil_div(num_events, _EVENTS_PER_SLICE),
        math.ceil(noise_duration / duration),
    )
    on_events, on_noise = run_slices(event_slices, _EVENTS_PER_SLICE), run_slices(noise_slices, 0)
    return {
        name: EfficiencyCurve(
            threshold=levels[index],
            efficiency=on_events[index][:, 1] / (event_slices * _EVENTS_PER_SLICE),
            false_rate=on_noise[index][:, 0] / (noise_slices * duration / 1e9),
            num_false=on_noise[index][:, 0],
        )
        for index, name in enumerate(("vertex", "nhits"))
    }


def _levels(name: str, given: Any, mean_noise: float) -> np.ndarray:
    if given is None:
        spread = math.sqrt(mean_noise)
        return np.unique(
            np.linspace(mean_noise + spread, mean_noise + 8 * spread + 10, 40).astype(np.int32)
        )
    levels = np.asarray(checks.integers(name, given, 0, MAX_THRESHOLD))
    if levels.ndim != 1 or not levels.size:
        raise ValueError(f"{name} must be a list of numbers, got shape {levels.shape}")
    return levels


@functools.partial(jax.jit, static_argnames="num_bins")
def _scan_slice(
    hits: Hits,
    medians: Array,
    search: Search,
    rules: Rules,
    settings: NHits,
    method: Any,
    levels: tuple[Array, Array],
    num_bins: int,
) -> tuple[Array, Array]:
    """For each trigger, `[threshold, 2]`: how often it fired, and how many events it read out."""
    best = best_vertices(hits, search, first_bin=0, num_bins=num_bins, method=method)

    def by_vertices(threshold: Array) -> Triggers:
        own = rules.replace(threshold=threshold)
        return list_triggers(gate(coalesce(apply_thresholds(best, search, own), own), own))

    def by_nhits(threshold: Array) -> Triggers:
        return nhits(hits, search.detector, settings.replace(threshold=threshold))

    def tally(
        find: Callable[[Array], Triggers], window: tuple[Array, Array], level: Array
    ) -> Array:
        triggers = find(level)
        start, end = (edge.astype(jnp.float32) for edge in window)
        delay = medians[:, None] - triggers.time[None].astype(jnp.float32)
        found = ((delay >= start) & (delay <= end) & (triggers.score[None] > 0)).any(axis=1)
        return jnp.stack([triggers.num_triggers + triggers.num_dropped, found.sum(dtype=jnp.int32)])

    return (
        lax.map(functools.partial(tally, by_vertices, rules.readout_window), levels[0]),
        lax.map(functools.partial(tally, by_nhits, settings.readout_window), levels[1]),
    )

"""Efficiency against false-trigger rate, for the vertex trigger beside NHits."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from jaxphy._core import checks
from jaxphy._core.size_classes import size_class
from jaxphy._core.struct import printable
from jaxphy.trigger.geometry.search import Search, check_search
from jaxphy.trigger.hits import Hits, as_hits
from jaxphy.trigger.scoring.best import best_vertices
from jaxphy.trigger.scoring.methods import Cone, Directions
from jaxphy.trigger.selection.candidates import apply_thresholds, coalesce, gate, list_triggers
from jaxphy.trigger.selection.rules import MAX_THRESHOLD, Rules, check_rules
from jaxphy.trigger.selection.triggers import Triggers
from jaxphy.trigger.sliding_window import NHits, nhits
from jaxphy.trigger.studies.false_rates import extrapolate_rate
from jaxphy.trigger.studies.slices import (
    EVENTS_PER_SLICE,
    Slice,
    laid_out,
    length_of,
    own_events,
    per_event,
    toy_slice,
)
from jaxphy.trigger.toy.simulation import Seed, random_generator
from pallas_kernels.shared.sizes import ceil_div

_MOST_ENERGIES = 32


@printable
@dataclasses.dataclass(frozen=True, eq=False)
class EfficiencyCurve:
    """One trigger at each of several thresholds.

    Attributes:
        threshold: What a score must exceed; no noise allowance is added to it.
        efficiency: The share of events that a trigger reads out; `[energy, threshold]` if they were
            given with energies, and NaN for a bin without events.
        false_rate: Triggers a second on noise alone, as counted.
        num_false: How many triggers that rate rests on.
        extrapolated_rate: For thresholds above the last with ten false triggers, the rate that the
            lower ones imply, in Hz. It is NaN for the others, or if there is no such threshold.
        energy: `[energy]`, the mean of the events in each row of `efficiency`, or None.
        num_events: How many events each efficiency rests on.
    """

    threshold: np.ndarray
    efficiency: np.ndarray
    false_rate: np.ndarray
    num_false: np.ndarray
    extrapolated_rate: np.ndarray | None = None
    energy: np.ndarray | None = None
    num_events: np.ndarray | None = None

    @property
    def extrapolated(self) -> Bool[np.ndarray, " threshold"]:
        """Where `extrapolated_rate` is to be read, and not `false_rate`."""
        if self.extrapolated_rate is None:
            return np.zeros(len(self.threshold), bool)
        return ~np.isnan(self.extrapolated_rate)


def scan_efficiency(
    search: Search,
    hits_per_event: int | None = None,
    *,
    num_events: int = 200,
    noise_duration: float = 1e6,
    thresholds: ArrayLike | None = None,
    nhits_thresholds: ArrayLike | None = None,
    rules: Rules | None = None,
    nhits_settings: NHits | None = None,
    method: Directions | Cone | None = None,
    seed: Seed = 0,
    events: Iterable[tuple[ArrayLike, ArrayLike]] | None = None,
    energies: ArrayLike | None = None,
    energy_bins: ArrayLike | None = None,
    event_times: ArrayLike | None = None,
    add_noise: bool = True,
) -> dict[str, EfficiencyCurve]:
    """Run both triggers on the same events and noise. Return the curves "vertex" and "nhits".

    Args:
        search: The detector and the vertices.
        hits_per_event: The size of the toy's events, as in `simulate`. Or pass `events`.
        num_events: At least this many of the toy's are simulated.
        noise_duration: At least this many ns of noise alone. Lower rates are extrapolated.
        thresholds: For the vertex trigger. The default runs well past the noise.
        nhits_thresholds: The same for NHits.
        rules: The vertex trigger's intervals. Its thresholds are replaced.
        nhits_settings: The same for NHits.
        method: As in `best_vertices`.
        seed: As in `simulate`.
        events: Your own, each a pair `(pmt, time)` of its hits, with times from any origin.
        energies: `[event]`, in any unit. The efficiency then has a row for each distinct one.
        energy_bins: Rising edges, for a row for each bin instead, as in `np.histogram`.
        event_times: `[event]`, the time that a trigger must read out to find each event. None is
            that of its median hit, or any time of an event that has its own noise.
        add_noise: Whether to lay `events` over dark noise. Pass False if they hold it already.
    """
    check_search(search)
    rules = check_rules(rules).replace(wall_threshold=None, add_noise=False)
    settings = NHits() if nhits_settings is None else nhits_settings
    checks.instance("nhits_settings", settings, NHits, "pass NHits(...) or None")
    if rules.batch_shape or settings.batch_shape:
        raise ValueError("rules and nhits_settings must have no batch axes; pass thresholds")
    if (events is None) == (hits_per_event is None):
        raise ValueError("pass either hits_per_event, for the toy's events, or your own as events")
    noise_duration = checks.static_real("noise_duration", noise_duration, 1, 1e12)
    add_noise = checks.flag("add_noise", add_noise)
    detector, rng = search.detector, random_generator(seed)

    widths = 2 * search.bin_width, int(settings.window)
    means = [detector.expected_noise(width) for width in widths]
    asked = (
        _levels("thresholds", thresholds, means[0]),
        _levels("nhits_thresholds", nhits_thresholds, means[1]),
    )
    # The extrapolation needs thresholds that the noise passes, whichever were asked for.
    levels = [np.union1d(x, _default_levels(mean)) for x, mean in zip(asked, means, strict=True)]

    # Events are far enough apart that no trigger hides or reads out another's.
    windows = rules.readout_window, settings.readout_window
    longest = max(float(end - start) for start, end in windows) + float(rules.coalesce_time)
    gap = 1.5 * (longest + search.max_flight_time + int(settings.window))
    duration = EVENTS_PER_SLICE * gap
    slices: Iterable[Slice]
    if events is None:
        if not add_noise or any(x is not None for x in (energies, energy_bins, event_times)):
            raise ValueError(
                "energies, energy_bins, event_times and add_noise need your own events"
            )
        size = checks.static_int("hits_per_event", hits_per_event, 1, 2**20)
        count = ceil_div(checks.static_int("num_events", num_events, 1, 2**30), EVENTS_PER_SLICE)
        slices = (toy_slice(detector, duration, EVENTS_PER_SLICE, size, rng) for _ in range(count))
        rows, energy = np.ones(count * EVENTS_PER_SLICE, bool), None
    else:
        own = own_events(events, event_times, detector, has_noise=not add_noise, reach=gap)
        rows, energy = _rows_by_energy(energies, energy_bins, len(own))
        offsets = detector.time_offsets
        duration = max(duration, gap + max(length_of(event, offsets) for event in own))
        size = int(np.mean([len(event.pmt) for event in own])) + 1
        slices = laid_out(own, detector, duration, gap, add_noise, rng)

    # One capacity serves the noise and nearly all the events, so that there is one compilation.
    mean = np.asarray(detector.dark_rates, float).sum() * duration / 1e9
    capacity = int(mean + 10 * math.sqrt(mean)) + 10
    capacity += min(EVENTS_PER_SLICE * size, capacity)
    scan = functools.partial(
        _scan_slice, search, rules, settings, method, levels, num_bins=search.num_bins(duration)
    )
    _, found = _tally(scan, slices, capacity)
    count = math.ceil(noise_duration / duration)
    noise = (toy_slice(detector, duration, 0, 0, rng) for _ in range(count))
    fired, _ = _tally(scan, noise, capacity)

    dead_times = (
        max(float(rules.gate_up), float(rules.coalesce_time), widths[0]),
        int(settings.posttrigger),
    )
    counts_all_hits = method is None or (isinstance(method, Cone) and not method.select), True

    def curve(which: int) -> EfficiencyCurve:
        noise = count * duration, dead_times[which], means[which], counts_all_hits[which]
        at = np.searchsorted(levels[which], asked[which])
        with np.errstate(invalid="ignore"):
            efficiency = rows @ found[which][:, at].astype(float) / rows.sum(-1, keepdims=True)
        return EfficiencyCurve(
            threshold=asked[which],
            efficiency=efficiency,
            false_rate=fired[which][at] / (count * duration / 1e9),
            num_false=fired[which][at],
            extrapolated_rate=extrapolate_rate(levels[which], fired[which], *noise)[at],
            energy=energy,
            num_events=rows.sum(-1),
        )

    return {"vertex": curve(0), "nhits": curve(1)}


def _default_levels(mean_noise: float) -> np.ndarray:
    spread = math.sqrt(mean_noise)
    levels = np.linspace(mean_noise + spread, mean_noise + 8 * spread + 10, 40)
    return np.unique(levels.astype(np.int32))


def _levels(name: str, given: ArrayLike | None, mean_noise: float) -> np.ndarray:
    if given is None:
        return _default_levels(mean_noise)
    levels = np.asarray(checks.integers(name, given, 0, MAX_THRESHOLD))
    if levels.ndim != 1 or not levels.size:
        raise ValueError(f"{name} must be a list of numbers, got shape {levels.shape}")
    return levels


def _rows_by_energy(
    energies: ArrayLike | None, bins: ArrayLike | None, num_events: int
) -> tuple[Bool[np.ndarray, "*energy event"], Float[np.ndarray, " energy"] | None]:
    """Which events each row of the efficiency has, and their mean energy."""
    if energies is None:
        if bins is not None:
            raise ValueError("energy_bins needs energies, one for each event")
        return np.ones(num_events, bool), None
    values = per_event("energies", energies, num_events).astype(float)
    if bins is None:
        if len(distinct := np.unique(values)) > _MOST_ENERGIES:
            raise ValueError(f"energies has {len(distinct)} distinct values; pass energy_bins")
        return values == distinct[:, None], distinct
    edges = checks.host_array("energy_bins", bins, "iuf").astype(float)
    if edges.ndim != 1 or len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise ValueError(f"energy_bins must be two or more rising edges, got {bins!r}")
    rows = (values >= edges[:-1, None]) & (values < edges[1:, None])
    rows[-1] |= values == edges[-1]
    with np.errstate(invalid="ignore"):
        return rows, rows @ values / rows.sum(1)


def _tally(
    scan: Callable[..., list[tuple[Array, Array]]], slices: Iterable[Slice], capacity: int
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For each trigger, its count `[threshold]` and whether it found each `[event, threshold]`."""
    fired: list[list[np.ndarray]] = [[], []]
    found: list[list[np.ndarray]] = [[], []]
    for pmt, time, targets in slices:
        length = capacity if len(pmt) <= capacity else size_class(len(pmt))
        padding, mask = (0, length - len(pmt)), np.arange(length) < len(pmt)
        hits = as_hits(np.pad(pmt, padding), np.pad(time, padding), mask=mask)
        padded = np.pad(targets, ((0, EVENTS_PER_SLICE - len(targets)), (0, 0)))
        for which, (count, read) in enumerate(jax.device_get(scan(hits, np.float32(padded)))):
            fired[which].append(count)
            found[which].append(read.T[: len(targets)])
    return [np.sum(x, axis=0) for x in fired], [np.concatenate(x) for x in found]


@functools.partial(jax.jit, static_argnames="num_bins")
def _scan_slice(
    search: Search,
    rules: Rules,
    settings: NHits,
    method: Directions | Cone | None,
    levels: Sequence[Int[np.ndarray, " threshold"]],
    hits: Hits,
    targets: Float[Array, "event 2"],
    num_bins: int,
) -> list[tuple[Int[Array, " threshold"], Bool[Array, "threshold event"]]]:
    """For each trigger, how often it fired, and which events it read out."""
    best = best_vertices(hits, search, first_bin=0, num_bins=num_bins, method=method)

    def by_vertices(threshold: Array) -> Triggers:
        own = rules.replace(threshold=threshold)
        return list_triggers(gate(coalesce(apply_thresholds(best, search, own), own), own))

    def by_nhits(threshold: Array) -> Triggers:
        return nhits(hits, search.detector, settings.replace(threshold=threshold))

    def tally(
        find: Callable[[Array], Triggers], window: tuple[Array, Array], level: Array
    ) -> tuple[Array, Array]:
        triggers = find(level)
        start, end = (edge.astype(jnp.float32) for edge in window)
        first, last = targets.T[:, :, None] - triggers.time[None, None].astype(jnp.float32)
        found = ((last >= start) & (first <= end) & (triggers.score[None] > 0)).any(axis=1)
        return triggers.num_triggers + triggers.num_dropped, found

    return [
        lax.map(functools.partial(tally, by_vertices, rules.readout_window), levels[0]),
        lax.map(functools.partial(tally, by_nhits, settings.readout_window), levels[1]),
    ]

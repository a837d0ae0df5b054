"""Cuts a stream into segments of a few fixed shapes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxphy._core import meshes
from jaxphy._core.size_classes import size_class
from jaxphy.trigger.geometry.search import Search
from jaxphy.trigger.scoring.methods import Method
from jaxphy.trigger.selection.rules import Rules, coalescing_reach, gate_reach
from jaxphy.trigger.streaming.runs import LONG_AGO, Run, between, count, peek
from pallas_kernels.shared.sizes import ceil_div, next_power_of_two

# The most bins and noise hits in a segment. A CPU does best on what fits its cache.
_LARGEST = {"gpu": (2**19, 2**21), "other": (2**14, 2**16)}
_FEWEST_BINS = 256
_MAX_DURATION = 10**8  # ticks
_HITS_TO_PEEK_AT = 2048


class Segment(NamedTuple):
    """Bins `start` to `stop`, with the hits that they and their coalescing depend on.

    The device searches `num_bins` from `first_bin`, and takes times from `origin`, in ns.
    """

    start: int
    stop: int
    runs: list[Run]
    first_bin: int
    num_bins: int
    origin: int
    capacity: int  # in hits


class Segmenter:
    """Bins here count from time 0 of the stream, and times are the PMTs' own, floored to ns."""

    def __init__(self, search: Search, rules: Rules, method: Method) -> None:
        device = min(search._table.devices(), key=lambda device: device.id)
        self.operands = search, rules, method
        self._per_ns, self._per_bin = search._ticks
        with jax.set_mesh(search.mesh):  # Whatever mesh the caller has set, the search has its own.
            if search.mesh is None:
                self.operands = meshes.on_one_device(self.operands, device)
            self.reach, self.gate_reach, threshold = _whole_numbers(*self.operands[:2]).tolist()
        self._fewest_to_trigger = threshold + 1

        offsets, two_bins = search.detector.time_offsets, math.ceil(2 * search.bin_width)
        # The score of a bin depends on the hits from its start + before to its start + after.
        self._before = math.floor(offsets.min()) - search.max_flight_time
        self._before -= two_bins if search.distinct_pmts else 0
        self._after = math.ceil(offsets.max()) + two_bins + (self._per_ns > 1)
        # A segment's origin is a whole ns on which a bin starts: `_per_ns` bins lie between those.
        self.lead_bins = -(self._before // self._per_bin) * self._per_ns

        self._noise_per_bin = search.detector.expected_noise(search.bin_width)
        max_bins, max_hits = _LARGEST.get(device.platform, _LARGEST["other"])
        while max_bins > _FEWEST_BINS and (
            max_bins * self._noise_per_bin > max_hits or max_bins * self._per_bin > _MAX_DURATION
        ):
            max_bins //= 2
        self._margin = self.reach + self._per_ns - 1
        self._max_bins = max(max_bins, next_power_of_two(self._margin + self._margin // 2))

    @property
    def full_length(self) -> int:
        """The bins that the largest segment settles."""
        return self._max_bins - self._margin

    @property
    def before_any_bin(self) -> int:
        return LONG_AGO // self._per_bin

    def earliest_needed(self, first_bin: int) -> int:
        return self._start_of(first_bin) + self._before

    def first_bin_after(self, time: Any) -> Any:
        """The first bin that hits up to `time` cannot reach."""
        return self._first_bin_from(time - self._before + 1)

    def first_bin_open_to(self, time: int) -> int:
        """The first bin whose fate hits from `time` on can change."""
        return self._first_bin_with(time) - self.reach

    def plan(self, backlog: Sequence[Run], start: int, stop: int) -> list[Segment]:
        """Cover the bins from `start` to `stop`, but for those with too few hits to trigger."""
        segments = []
        while start < stop:
            busy_from, quiet_from = self._next_busy_bins(backlog, start, stop)
            start = min(busy_from, stop)
            end = min(quiet_from, stop, start + self.full_length)
            if start < end:
                segments.append(self._segment(backlog, start, end))
                start = end
        return segments

    def _segment(self, backlog: Sequence[Run], start: int, stop: int) -> Segment:
        latest_needed = self._start_of(stop + self.reach - 1) + self._after
        runs = between(backlog, self.earliest_needed(start), latest_needed)
        num_bins = self._max_bins
        while num_bins // 4 >= max(stop - start + self._margin, _FEWEST_BINS):
            num_bins //= 4
        # With room for the usual noise at least, a steady stream has one size for each length.
        usual = math.ceil(1.05 * self._noise_per_bin * num_bins)
        capacity = size_class(max(count(runs), usual))
        first_bin = start - start % self._per_ns
        origin = self._start_of(first_bin - self.lead_bins)
        return Segment(start, stop, runs, first_bin, num_bins, origin, capacity)

    def _start_of(self, bin_number: int) -> int:
        return bin_number * self._per_bin // self._per_ns

    def _first_bin_from(self, time: Any) -> Any:
        return ceil_div(time * self._per_ns, self._per_bin)

    def _first_bin_with(self, time: Any) -> Any:
        return self._first_bin_from(time - self._after + 1)

    def _next_busy_bins(self, backlog: Sequence[Run], start: int, stop: int) -> tuple[int, int]:
        """Return the first bin that might trigger, and where a long quiet follows, or `stop`."""
        group = self._fewest_to_trigger
        wanted = max(_HITS_TO_PEEK_AT, 2 * group)
        times = peek(backlog, self.earliest_needed(start), wanted)
        # From this bin on, hits beyond the peek play a part.
        unseen_from = int(self._first_bin_with(times[-1])) if len(times) == wanted else stop
        # A trigger needs `group` hits in a row that are close enough to reach one bin.
        firsts, lasts = times[: max(len(times) - group + 1, 0)], times[group - 1 :]
        close = lasts - firsts < self._after - self._before
        if not close.any():
            return unseen_from, unseen_from
        busy_from = np.append(self._first_bin_with(lasts[close]), unseen_from)
        busy_until = self.first_bin_after(firsts[close])
        start = max(start, int(busy_from[0]))
        # A shorter quiet costs less to search than another call does.
        ends = busy_until[busy_from[1:] - busy_until > self._max_bins // 16]
        return start, max(int(ends[0]), start + 1) if len(ends) else stop


@jax.jit
def _whole_numbers(search: Search, rules: Rules) -> Array:
    reaches = (reach(rules, search._ticks) for reach in (coalescing_reach, gate_reach))
    return jnp.stack([*reaches, rules.thresholds(search).min()])

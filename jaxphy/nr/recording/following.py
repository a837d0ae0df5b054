"""Decoding grants from samples: find one of them anywhere, and follow the timing from there."""

import dataclasses
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from jaxphy.nr.grid.carrier import Carrier, symbol_starts
from jaxphy.nr.recording.decoding import NOT_RECORDED, Attempt, Decoder
from jaxphy.nr.recording.diagnosis import Diagnosis, diagnose_recording
from jaxphy.nr.recording.matching import MAX_FALSE_ALARM
from jaxphy.nr.recording.refining import other_offsets
from jaxphy.nr.recording.samples import Recording
from jaxphy.nr.recording.synchronization import (
    Peak,
    Synchronization,
    all_starts,
    cut_out,
    search,
    strongest,
)

MAX_SEARCHES = 8  # of the whole recording, for a list of any length
_WORTH_DECODING = 0.1  # a false alarm probability; the CRC has the last word
_MAX_DRIFT = 100e-6
_MIN_DOUBT, _MAX_DOUBT = 1, 7  # in symbols; low-PAPR pilots would also match in the next slot


class Follower:
    """`slots` has the slot of each grant to decode, counted from the start of any one frame."""

    def __init__(
        self, recording: Recording, carrier: Carrier, decoder: Decoder, slots: Mapping[int, int]
    ) -> None:
        self._recording, self._carrier = recording, carrier
        self._decoder, self._slots = decoder, slots

    def decode(self, on_search: Callable[[float], None]) -> Iterator[Attempt]:
        """In no fixed order. `on_search` is told which share of the recording has been searched."""
        in_time = sorted(self._slots, key=self._slots.__getitem__)
        first, peak = self._acquire(in_time, on_search)
        if not (first.num_passed or peak.false_alarm < MAX_FALSE_ALARM):
            yield from self._give_up(first, peak)
            return
        first = first._replace(grant=self._which_copy(first, peak, in_time))
        yield self._explain(first)
        place = in_time.index(first.grant)
        for grants in (in_time[:place][::-1], in_time[place + 1 :]):
            yield from self._follow(first.grant, peak, grants)

    def _acquire(
        self, in_time: list[int], on_search: Callable[[float], None]
    ) -> tuple[Attempt, Peak]:
        """A recording may lack the first grants, so later tries spread across the list."""
        starts = all_starts(self._recording.length, self._carrier)

        def blocks_of(grant: int) -> Iterator[list[Peak]]:
            for peaks in search(
                self._recording, self._carrier, self._decoder.targets[grant].pilots()
            ):
                on_search(np.clip((peaks[0].start - starts.start) / len(starts), 0, 1))
                yield peaks

        places = np.linspace(0, len(in_time) - 1, MAX_SEARCHES).round().astype(int)
        tried = []
        for place in dict.fromkeys(places.tolist()):
            tried.append(self._best_of(in_time[place], blocks_of(in_time[place])))
            if tried[-1][0].num_passed:
                return tried[-1]
        return min(tried, key=lambda pair: pair[1].false_alarm)

    def _which_copy(self, first: Attempt, peak: Peak, in_time: list[int]) -> int:
        """A grant that recurs may have been heard at another of its times, if the file is cut."""

        def starts_from(anchor: int) -> np.ndarray:
            return int(peak.start) + nominal - nominal[places[anchor]]

        def num_recorded(anchor: int) -> int:
            starts = starts_from(anchor)
            return int(((starts >= reach.start) & (starts < reach.stop)).sum())

        def follows_on(anchor: int) -> bool:
            neighbour = in_time[abs(places[anchor] - 1)]
            return next(self._follow(anchor, peak, [neighbour])).num_passed > 0

        places = {grant: place for place, grant in enumerate(in_time)}
        nominal = np.array([self._nominal_start(grant) for grant in in_time])
        reach = all_starts(self._recording.length, self._carrier)
        if num_recorded(first.grant) == len(in_time):
            return first.grant
        copies = [x for x in in_time if self._decoder.are_same(x, first.grant)]
        # The search took the earliest peak, so all earlier copies must lie before the file.
        pairs = itertools.pairwise(copies)
        possible = [copies[0], *(b for a, b in pairs if starts_from(b)[places[a]] < 0)]
        if possible == [first.grant]:
            return first.grant
        better = (
            x
            for x in sorted(possible, key=num_recorded)[::-1][:MAX_SEARCHES]
            if num_recorded(x) > num_recorded(first.grant)
        )
        chosen = next(filter(follows_on, better), first.grant)
        warnings.warn(
            f"the list has more slots than the file, and grant {first.grant} recurs in it, so "
            f"which is which is a guess: its first slot in the file was taken for grant {chosen}",
            stacklevel=1,
        )
        return chosen

    def _follow(self, anchor: int, locked: Peak, grants: Iterable[int]) -> Iterator[Attempt]:
        """Each slot that decodes renews the timing, so a sample clock may drift."""
        size, starts = self._carrier.fft_size, all_starts(self._recording.length, self._carrier)
        for grant in grants:
            distance = self._nominal_start(grant) - self._nominal_start(anchor)
            if (expected := int(locked.start) + distance) not in starts:
                yield self._decoder.unheard(grant, NOT_RECORDED)
                continue
            doubt = round(min(_MIN_DOUBT * size + _MAX_DRIFT * abs(distance), _MAX_DOUBT * size))
            pilots, near = (
                self._decoder.targets[grant].pilots(),
                range(expected - doubt, expected + doubt),
            )
            attempt, peak = self._best_of(
                grant, search(self._recording, self._carrier, pilots, near)
            )
            if attempt.num_passed:
                anchor, locked = grant, peak
            elif attempt.grid is None or peak.noise_alarm >= MAX_FALSE_ALARM:
                # Too weak to be found, or absent: the others' timing is the better guess.
                guess = peak.replace(
                    start=np.int32(expected), frequency_offset=locked.frequency_offset
                )
                attempt = self._attempt(grant, guess)
            yield self._explain(attempt)

    def _best_of(self, grant: int, blocks: Iterable[list[Peak]]) -> tuple[Attempt, Peak]:
        """The earliest peak at which all UEs decode. Else where most do, or else the strongest."""
        if not all(self._decoder.grants[grant].has_data):
            # Short control information has no CRC that could choose among peaks and offsets.
            peak = strongest(blocks)
            is_there = peak.false_alarm < MAX_FALSE_ALARM
            return self._attempt(grant, peak) if is_there else self._decoder.unheard(grant), peak
        best: tuple[tuple[int, float], Attempt, Peak] | None = None
        for peak in (peak for peaks in blocks for peak in peaks):
            attempt = self._try(grant, peak)
            if attempt.all_passed:
                return attempt, peak
            if best is None or (attempt.num_passed, peak.surprise) > best[0]:
                best = (attempt.num_passed, peak.surprise), attempt, peak
        assert best
        return best[1:]

    def _try(self, grant: int, peak: Peak) -> Attempt:
        if peak.noise_alarm >= _WORTH_DECODING:
            return self._decoder.unheard(grant)
        attempt = self._attempt(grant, peak)
        if attempt.num_passed or peak.noise_alarm >= MAX_FALSE_ALARM:
            return attempt
        offsets = (self._carrier.subcarrier_spacing * x for x in other_offsets(peak.likelihood))
        retries = (
            self._attempt(grant, peak.replace(frequency_offset=np.float32(x))) for x in offsets
        )
        return next((retry for retry in retries if retry.num_passed), attempt)

    def _attempt(self, grant: int, peak: Peak) -> Attempt:
        found = self._cut_out(grant, peak)
        attempt, offset = self._decoder.attempt(grant, found.grid), float(peak.frequency_offset)
        outcomes = [
            dataclasses.replace(outcome, frequency_offset=outcome.frequency_offset + offset)
            for outcome in attempt.outcomes
        ]
        return attempt._replace(outcomes=outcomes, synchronization=found)

    def _explain(self, attempt: Attempt) -> Attempt:
        found, group = attempt.synchronization, self._decoder.grants[attempt.grant].group
        if found and not attempt.all_passed:
            starts = symbol_starts(self._carrier, int(group.slot_number), 1) + int(found.start)
            own = starts[group.start_symbol :][: group.num_symbols]
            num_held = ((own >= 0) & (own + self._carrier.fft_size <= self._recording.length)).sum()
            if num_held < len(own):
                message = f"the file holds only {num_held} of the allocation's {len(own)} symbols"
                why = Diagnosis("no crc" if found.detected else "no pilots", message)
                return attempt.explained([why] * len(attempt.outcomes))
        return self._decoder.explain(attempt)

    def _give_up(self, best: Attempt, peak: Peak) -> Iterator[Attempt]:
        """Without any timing, one grant's diagnosis stands for the list."""
        target, found = self._decoder.targets[best.grant], self._cut_out(best.grant, peak)
        diagnoses = diagnose_recording(self._recording, self._carrier, target, peak)
        num_symbols = self._decoder.grants[best.grant].group.num_symbols
        if (length := self._recording.length) < num_symbols * self._carrier.fft_size:
            message = f"the file's {length:,} samples are too few for {num_symbols} symbols"
            diagnoses = (Diagnosis("no pilots", message),) * len(diagnoses)
        unheard = self._decoder.unheard(best.grant).explained(diagnoses)
        yield unheard._replace(grid=found.grid, synchronization=found)
        message = f"no timing, as no search found its grant's pilots; see grant {best.grant}"
        for grant in self._slots.keys() - {best.grant}:
            yield self._decoder.unheard(grant, Diagnosis(diagnoses[0].cause, message))

    def _cut_out(self, grant: int, peak: Peak) -> Synchronization:
        slot_number = self._decoder.grants[grant].group.slot_number
        return cut_out(self._recording, self._carrier, slot_number, peak)

    def _nominal_start(self, grant: int) -> int:
        carrier = self._carrier
        frame, slot = divmod(self._slots[grant], carrier.slots_per_frame)
        return frame * carrier.num_samples(0, carrier.slots_per_frame) + carrier.num_samples(
            0, slot
        )

"""The grids of a fronthaul capture, and the account of what they lack."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Complex64, Int

from jaxphy._core import checks


class MissingSection(NamedTuple):
    """Neighbouring PRBs of one symbol that should have arrived."""

    frame_number: int
    slot_number: int
    eaxc: int
    symbol: int
    start_prb: int
    num_prb: int


class SequenceGap(NamedTuple):
    """Messages that eCPRI's sequence ids skip, after the one of this slot and symbol."""

    frame_number: int
    slot_number: int
    eaxc: int
    symbol: int
    num_messages: int


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fronthaul:
    """One radio unit's uplink slots in order of time, as NumPy arrays. `print` gives `report()`.

    Attributes:
        rx_grid: The integers on the wire, each mantissa times 2**exponent; 0 where none arrived.
        frame_number: frameId, counted on where it wraps. It equals the SFN modulo 256.
        slot_number: The slot in its frame, as `UeGroup` takes it.
        eaxc: Each antenna's 16-bit eAxC id.
        arrived: The PRBs whose samples the capture holds.
        missing: The PRBs that should have arrived and did not. A downlink symbol is in neither.
        gaps: Losses that the sequence ids show, even those of whole slots.
        source: The radio unit's MAC address.
        settings: The compression that the packets have, as arguments of `read_fronthaul`.
        num_packets: All packets of the file.
        num_used_packets: Those that gave samples to these grids.
        num_cut_packets: Those of the used ones that the capture's snap length cut short.
    """

    rx_grid: Complex64[np.ndarray, "slot antenna 14 subcarrier"]
    frame_number: Int[np.ndarray, " slot"]
    slot_number: Int[np.ndarray, " slot"]
    eaxc: Int[np.ndarray, " antenna"]
    arrived: Bool[np.ndarray, "slot antenna 14 prb"]
    missing: Bool[np.ndarray, "slot antenna 14 prb"]
    gaps: tuple[SequenceGap, ...]
    source: str
    settings: str
    num_packets: int
    num_used_packets: int
    num_cut_packets: int

    def missing_sections(self) -> Iterator[MissingSection]:
        """Each run of PRBs in `missing`, by slot, antenna and symbol."""
        for slot, antenna, symbol in np.argwhere(self.missing.any(axis=-1)).tolist():
            where = self.frame_number[slot], self.slot_number[slot], self.eaxc[antenna]
            frame_number, slot_number, eaxc = map(int, where)
            for start, stop in _runs(self.missing[slot, antenna, symbol]):
                yield MissingSection(frame_number, slot_number, eaxc, symbol, start, stop - start)

    def report(self, max_lines: int = 10) -> str:
        """What was read and what is missing, with at most `max_lines` lines in each list."""
        max_lines = checks.static_int("max_lines", max_lines, 0, 2**31)
        num_slots, _, _, num_prb = self.arrived.shape
        lines = [
            f"Radio unit {self.source}: {_count(num_slots, 'slot')} of {_count(num_prb, 'PRB')}, "
            f"eAxC {', '.join(map(str, self.eaxc))}",
            f"Read {self.num_used_packets:,} of {_count(self.num_packets, 'packet')}, with "
            f"{self.settings}",
        ]
        if self.num_cut_packets:
            lines.append(f"The snap length cut {_count(self.num_cut_packets, 'packet')} short")
        lines += _first(self._partial_slots(), max_lines)
        if num_missing := np.count_nonzero(self.missing):
            num_hit = np.count_nonzero(self.missing.any(axis=(1, 2, 3)))
            lines.append(f"Missing: {_count(num_missing, 'PRB')} in {_count(num_hit, 'slot')}")
            lines += _first(map(_section_line, self.missing_sections()), max_lines)
        if self.gaps:
            num_skipped = sum(gap.num_messages for gap in self.gaps)
            lines.append(f"Sequence ids skip {_count(num_skipped, 'message')}")
            lines += _first(map(_gap_line, self.gaps), max_lines)
        if not (num_missing or self.gaps or self.num_cut_packets):
            lines.append("No section is known to be missing")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.report()

    def _partial_slots(self) -> Iterator[str]:
        symbols = (self.arrived | self.missing).any(axis=(1, 3))
        patterns = collections.Counter(tuple(_runs(row)) for row in symbols if not row.all())
        for runs, count in patterns.most_common():
            spans = ", ".join(_span(*run) for run in runs) or "none"
            yield f"Uplink symbols in {_count(count, 'slot')}: {spans}"


def _runs(mask: np.ndarray) -> list[tuple[int, int]]:
    """The start and the stop of each run of True."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _count(number: int | np.integer, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _span(start: int, stop: int) -> str:
    return f"{start}-{stop - 1}" if stop - start > 1 else str(start)


def _first(lines: Iterator[str], count: int) -> list[str]:
    return [*itertools.islice(lines, count), *("  and more" for _ in itertools.islice(lines, 1))]


def _place(loss: MissingSection | SequenceGap) -> str:
    return (
        f"frame {loss.frame_number}, slot {loss.slot_number}, eAxC {loss.eaxc}, "
        f"symbol {loss.symbol}"
    )


def _section_line(section: MissingSection) -> str:
    prbs = _span(section.start_prb, section.start_prb + section.num_prb)
    return f"  {_place(section)}: PRB {prbs}"


def _gap_line(gap: SequenceGap) -> str:
    return f"  {gap.num_messages} after {_place(gap)}"

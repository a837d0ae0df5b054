"""The sections of O-RAN messages: samples in the user plane, and requests in the control plane.

A section is `count` PRBs of one symbol, from `first_prb` on, `step` apart. Each turn of a loop
here reads one more section of every message that has one left.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxphy.nr.files.fronthaul_packets import Capture, join, table
from jaxphy.nr.grid.numerology import MAX_PRB, SYMBOLS_PER_SLOT

# By udCompMeth. Each but the first puts one byte before a PRB's samples.
METHODS = ("none", "bfp", "block scaling", "µ-law")
PLAIN, BLOCK_FLOAT = 0, 1
MAX_WIDTH = 16
PRBS_AT_ONCE = 2**14

_FCS_BYTES = 4
_REQUEST_BYTES = 8
# Section extensions that move or thin out the PRBs, and those whose length takes two bytes.
_RESHAPING_EXTENSIONS = (6, 12, 13, 19)
_LONG_EXTENSIONS = (11, 19, 20)


class Layout(NamedTuple):
    """How all sections store their samples. Without a `width`, each has a udCompHdr that says."""

    method: int = PLAIN
    width: int = 0

    def __str__(self) -> str:
        if not self.width:
            return "compression_header=True"
        return f"compression={METHODS[self.method]!r}, width={self.width}, compression_header=False"


class Walk(NamedTuple):
    """The sections under one layout. A message that a snap length cut may neither fit nor fail."""

    sections: np.recarray
    fits: np.ndarray
    fails: np.ndarray


def prb_bytes(method: np.ndarray | int, width: np.ndarray | int) -> np.ndarray:
    return np.asarray(3 * width + (method != PLAIN))


def walk_samples(
    capture: Capture, messages: np.recarray, num_prb: int, layout: Layout, ignore_payload_size: bool
) -> Walk:
    """Follow each message's sections, and see whether the last ends where the message does."""
    to_packet_end = messages.is_last & ignore_payload_size
    end = np.where(to_packet_end, messages.wire_end, messages.end)
    slack = np.where(to_packet_end, _FCS_BYTES, 0)
    header_bytes = 4 if layout.width else 6
    fits = np.zeros(len(messages), bool)
    fails = (end > messages.wire_end) | (messages.start + header_bytes > end)
    which = np.flatnonzero(~fails)
    at, symbol = messages.start[which], messages.symbol[which]
    found: list[np.recarray] = []
    while len(which) or not found:
        is_kept = at + header_bytes <= messages.kept_end[which]
        which, at, symbol = which[is_kept], at[is_kept], symbol[is_kept]
        first_prb, count, step, next_symbol = _section_header(capture, at, num_prb)
        symbol = symbol + next_symbol
        stated = capture.uint(at + 4)
        method = np.full_like(at, layout.method) if layout.width else stated & 0xF
        width = np.full_like(at, layout.width) if layout.width else ((stated >> 4) - 1) % 16 + 1
        size, start = prb_bytes(method, width), at + header_bytes
        found.append(
            table(
                message=which,
                symbol=symbol,
                first_prb=first_prb,
                count=count,
                step=step,
                method=method,
                width=width,
                start=start,
                num_kept=np.minimum(count, (messages.kept_end[which] - start) // size),
            )
        )
        at = start + count * size
        left = end[which] - at
        is_sound = (
            (symbol < SYMBOLS_PER_SLOT)
            & (first_prb + (count - 1) * step < MAX_PRB)
            & (method < len(METHODS))
        )
        is_done = is_sound & (left >= 0) & (left <= slack[which])
        has_more = is_sound & (left > header_bytes)
        fits[which], fails[which] = is_done, ~is_done & ~has_more
        which, at, symbol = which[has_more], at[has_more], symbol[has_more]
    return Walk(join(found), fits, fails)


def section_types(capture: Capture, control: np.recarray) -> np.ndarray:
    """Of each control-plane message; -1 if it was not kept."""
    return np.where(control.start + 2 <= control.kept_end, capture.uint(control.start + 1), -1)


def walk_requests(capture: Capture, control: np.recarray, num_prb: int) -> np.recarray:
    """What messages of section type 1 ask for: sections that last for `num_symbols` each.

    A message is followed only as long as its sections are plain rectangles.
    """
    end = np.minimum(control.end, control.kept_end)
    num_sections = capture.uint(control.start)
    which, at, symbol = np.arange(len(control)), control.start + 4, control.symbol
    num_symbols = np.ones_like(which)
    found: list[np.recarray] = []
    while len(which) or not found:
        first_prb, count, step, next_symbol = _section_header(capture, at, num_prb)
        after, is_reshaped = _skip_extensions(capture, at, end[which])
        # After a section of several symbols, symInc could count from its first or from its last.
        is_clear = (next_symbol == 0) | (num_symbols == 1)
        symbol, num_symbols = symbol + next_symbol, capture.uint(at + 5) & 0xF
        is_good = (len(found) < num_sections[which]) & (after <= end[which])
        is_good &= is_clear & ~is_reshaped
        requests = table(
            message=which,
            symbol=symbol,
            num_symbols=num_symbols,
            first_prb=first_prb,
            count=count,
            step=step,
        )
        found.append(requests[is_good])
        which, at = which[is_good], after[is_good]
        symbol, num_symbols = symbol[is_good], num_symbols[is_good]
    return join(found)


def each_prb(counts: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The section of every PRB and its place in it, at most `PRBS_AT_ONCE` at a time."""
    ends = np.cumsum(counts)
    total = counts.sum()
    for first in range(0, total, PRBS_AT_ONCE):
        index = np.arange(first, min(first + PRBS_AT_ONCE, total))
        section = np.searchsorted(ends, index, side="right")
        yield section, index - ends[section] + counts[section]


def _section_header(capture: Capture, at: np.ndarray, num_prb: int) -> tuple[np.ndarray, ...]:
    """The first PRB, the count, the step and symInc. Both planes begin a section with these."""
    word = capture.uint(at, 4)
    step, count = 1 + (word >> 19 & 1), word & 0xFF
    is_whole_carrier = count == 0
    return (
        np.where(is_whole_carrier, 0, word >> 8 & 0x3FF),
        np.where(is_whole_carrier, -(-num_prb // step), count),
        step,
        word >> 18 & 1,
    )


def _skip_extensions(
    capture: Capture, at: np.ndarray, end: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where each request ends, and whether an extension changes what it asks for."""
    after, is_reshaped = at + _REQUEST_BYTES, np.zeros(len(at), bool)
    which = np.flatnonzero((capture.uint(at + 6) >> 7 == 1) & (after <= end))
    while len(which):
        has_next, kind = np.divmod(capture.uint(after[which]), 128)
        length = capture.uint(after[which] + 1, 2)
        num_words = np.where(np.isin(kind, _LONG_EXTENSIONS), length, length >> 8)
        is_reshaped[which] |= np.isin(kind, _RESHAPING_EXTENSIONS)
        after[which] += 4 * np.maximum(num_words, 1)
        which = which[(has_next == 1) & (after[which] <= end[which])]
    return after, is_reshaped

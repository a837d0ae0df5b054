"""What a capture should hold and does not."""

import numpy as np

from jaxphy.nr.files.fronthaul_packets import join, table
from jaxphy.nr.files.fronthaul_sections import each_prb
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT

_NUM_SEQUENCE_IDS = 256


def mark_requests(shape: tuple[int, ...], requests: np.recarray, rows: np.ndarray) -> np.ndarray:
    """The PRBs that were asked for. `rows` counts through slots and antennas together."""
    marked = np.zeros(shape, bool)
    by_row = marked.reshape(-1, *shape[2:])
    last = requests.symbol + requests.num_symbols - 1
    for symbol in range(SYMBOLS_PER_SLOT):
        covers = (requests.symbol <= symbol) & (symbol <= last)
        chosen, row = requests[covers], rows[covers]
        for section, place in each_prb(chosen.count):
            prb = chosen.first_prb[section] + place * chosen.step[section]
            inside = prb < shape[-1]
            by_row[row[section[inside]], symbol, prb[inside]] = True
    return marked


def find_missing(arrived: np.ndarray, announced: np.ndarray, requested: np.ndarray) -> np.ndarray:
    """All are `[slot, antenna, symbol, prb]`. A section's header announces its PRBs.

    Where the control plane is silent, a PRB is expected on every antenna, from the first symbol
    in which any antenna has it to the last.
    """
    anywhere = announced.any(axis=1, keepdims=True)
    has_begun = np.logical_or.accumulate(anywhere, axis=2)
    goes_on = np.logical_or.accumulate(anywhere[:, :, ::-1], axis=2)[:, :, ::-1]
    has_requests = requested.any(axis=(2, 3), keepdims=True)
    return (announced | np.where(has_requests, requested, has_begun & goes_on)) & ~arrived


def find_gaps(messages: np.recarray) -> np.recarray:
    """Where an eAxC's sequence ids skip `count` messages: after `slot` and `symbol`."""
    messages = messages[np.lexsort((messages.symbol, messages.slot, messages.eaxc))]
    found = []
    for stream in np.split(messages, np.flatnonzero(np.diff(messages.eaxc)) + 1):
        # Ids wrap. Close in time one may fall back, but after a silence it has skipped ahead.
        back = _NUM_SEQUENCE_IDS // np.where(np.diff(stream["slot"]) <= 1, 2, 8)
        steps = (np.diff(stream["sequence"]) + back) % _NUM_SEQUENCE_IDS - back
        numbers, firsts = np.unique(np.r_[0, np.cumsum(steps)], return_index=True)
        before, after, skipped = stream[firsts[:-1]], stream[firsts[1:]], np.diff(numbers) - 1
        gaps = table(
            eaxc=before["eaxc"],
            count=skipped,
            slot=before["slot"],
            symbol=before["symbol"],
            next_slot=after["slot"],
        )
        # Ids that mostly skip come from a counter that several streams share, and prove nothing.
        is_own_counter = 2 * np.count_nonzero(skipped) < len(skipped)
        found.append(gaps[(skipped > 0) & is_own_counter])
    return join(found)

"""The samples of user-plane sections, decompressed in bulk and put in their grids."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxphy.fixed.block_float import bfp_decompress
from jaxphy.nr.files.fronthaul_packets import Capture
from jaxphy.nr.files.fronthaul_sections import PLAIN, PRBS_AT_ONCE, each_prb, prb_bytes
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT


def fill_grids(
    capture: Capture,
    shape: tuple[int, ...],
    sections: np.recarray,
    rows: np.ndarray,
    packets: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The grids, the PRBs that arrived, and those that a section's header announced.

    `shape` is `[slot, antenna, symbol, prb]`. Each section has its row, which counts through slots
    and antennas together, and the number of its packet.
    """
    arrived, announced = np.zeros((2, np.prod(shape)), bool)
    prbs = np.zeros((len(arrived), SUBCARRIERS_PER_PRB), np.complex64)
    firsts = (rows * SYMBOLS_PER_SLOT + sections.symbol) * shape[-1] + sections.first_prb
    sizes = prb_bytes(sections.method, sections.width)
    for size in np.unique(sizes):  # No two formats have the same.
        has_size = sizes == size
        group, first, packet = sections[has_size], firsts[has_size], packets[has_size]
        for section, place in each_prb(group.count):
            target = first[section] + place * group.step[section]
            announced[target] = True
            is_kept = place < group.num_kept[section]
            section, place, target = section[is_kept], place[is_kept], target[is_kept]
            starts = group.start[section] + place * size
            samples = _decompress(capture, starts, group.method[0], group.width[0])
            if (clashes := _store(prbs, arrived, target, samples)).size:
                raise ValueError(
                    f"packet {packet[section[clashes[0]]]} and another hold different samples for "
                    "the same PRB, symbol and eAxC; choose one stream with vlan=... or eaxc=..., "
                    "or split a file that joins several captures"
                )
    return prbs.reshape(*shape[:-1], -1), arrived.reshape(shape), announced.reshape(shape)


def _decompress(capture: Capture, starts: np.ndarray, method: int, width: int) -> np.ndarray:
    """`[prb, 12]`. Plain samples are block floating point with an exponent of 0."""
    size = int(prb_bytes(method, width))
    packed = np.zeros((PRBS_AT_ONCE, 1 + 3 * width), np.uint8)  # One shape compiles once.
    packed[: len(starts), int(method == PLAIN) :] = sliding_window_view(capture.data, size)[starts]
    iq = np.asarray(bfp_decompress(packed, width, "int32"))[: len(starts)]
    return iq.astype(np.float32).view(np.complex64)[..., 0]


def _store(
    prbs: np.ndarray, arrived: np.ndarray, target: np.ndarray, samples: np.ndarray
) -> np.ndarray:
    """Write the samples. Return the indices of those that differ from another copy of a PRB."""
    is_new = ~arrived[target]
    if is_new.all() and np.diff(np.sort(target)).all():
        prbs[target], arrived[target] = samples, True
        return np.empty(0, int)
    prbs[target[is_new]], arrived[target] = samples[is_new], True
    return np.flatnonzero((prbs[target] != samples).any(axis=-1))

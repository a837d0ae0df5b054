"""The uplink user plane of an O-RAN fronthaul capture (split 7.2x), read into grids."""

import math
import os
import stat
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from jaxphy._core import checks
from jaxphy._files.arrays import MAX_ARRAY_BYTES
from jaxphy._files.paths import as_path
from jaxphy._files.text import printable
from jaxphy.nr.files import fronthaul_losses as losses
from jaxphy.nr.files.fronthaul_compression import Stated, UserPlane, describe, find_sections
from jaxphy.nr.files.fronthaul_packets import Capture, join, read_messages
from jaxphy.nr.files.fronthaul_result import Fronthaul, SequenceGap
from jaxphy.nr.files.fronthaul_samples import fill_grids
from jaxphy.nr.files.fronthaul_sections import MAX_WIDTH, walk_requests
from jaxphy.nr.files.fronthaul_streams import (
    SUBFRAMES_PER_FRAME,
    Uplink,
    parse_address,
    select_uplink,
)
from jaxphy.nr.grid.numerology import MAX_PRB, SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT

__all__ = ["Fronthaul", "read_fronthaul"]

_SLOTS_PER_SUBFRAME = {15e3 * 2**mu: 2**mu for mu in range(7)}
_GRID_BYTES_PER_PRB = SUBCARRIERS_PER_PRB * np.dtype(np.complex64).itemsize


def read_fronthaul(
    path: str | os.PathLike[str],
    num_prb: int,
    subcarrier_spacing: float,
    *,
    compression: Literal["bfp", "none"] | None = None,
    width: int | None = None,
    compression_header: bool | None = None,
    source: str | None = None,
    vlan: int | None = None,
    eaxc: Sequence[int] | None = None,
    slots: slice = slice(None),
    ignore_payload_size: bool = False,
    max_bytes: int = MAX_ARRAY_BYTES,
) -> Fronthaul:
    """Read one radio unit's uplink from a pcap or pcapng file of eCPRI over Ethernet.

    Downlink, PRACH and other traffic are passed over. The packets' lengths must confirm the three
    settings of the compression. One that is left out is inferred, if only one value fits.

    Args:
        path: The capture. Reading it needs the extra `fronthaul`.
        num_prb: The carrier's width, which the packets do not state.
        subcarrier_spacing: In Hz. It turns subframeId and slotId into the slot number.
        compression: "bfp" for block floating point, or "none".
        width: The bits of each I and Q, 1 to 16.
        compression_header: Whether each section has a udCompHdr, as with dynamic compression.
        source: The radio unit's MAC address, if the capture holds several.
        vlan: Read only samples with this VLAN id; 0 for those without a tag.
        eaxc: The eAxC ids to read, in the antennas' order. By default all, ascending.
        slots: Which of the capture's uplink slots to read, such as `slice(100, 200)`.
        ignore_payload_size: Go by each packet's length, if its eCPRI header states a wrong one.
        max_bytes: The limit on the file, checked before it is opened, and on the grids, checked
            before they are allocated. 4 GiB by default.

    Raises:
        ValueError: If the file is no whole capture, is too large, or does not fit the settings.
    """
    path = as_path(path)
    num_prb = checks.static_int("num_prb", num_prb, 1, MAX_PRB)
    slots_per_subframe = _slots_per_subframe(subcarrier_spacing)
    stated = _check_compression(compression, width, compression_header)
    address = None if source is None else parse_address(source)
    vlan = None if vlan is None else checks.static_int("vlan", vlan, 0, 4095)
    ids = None if eaxc is None else _check_ids(eaxc)
    _check_slice(slots)
    ignore_payload_size = checks.flag("ignore_payload_size", ignore_payload_size)
    max_bytes = checks.static_int("max_bytes", checks.whole(max_bytes), 1, 2**62)
    try:
        _check_file(path.stat(), max_bytes)
        capture, num_packets, messages = read_messages(path)
        uplink = select_uplink(capture, messages, slots_per_subframe, address, vlan, ids)
        plane = UserPlane(capture, uplink.samples, num_prb, ignore_payload_size)
        layout, sections = find_sections(plane, stated)
        _check_width(sections, num_prb)
        times = _choose_slots(uplink, slots)
        shape = (len(times), len(uplink.eaxc), SYMBOLS_PER_SLOT, num_prb)
        _check_size(shape, max_bytes)
        rx_grid, arrived, missing = _assemble(capture, uplink, sections, times, shape)
    except ValueError as error:
        raise ValueError(f"{printable(path)}: {error}") from None
    slots_per_frame = SUBFRAMES_PER_FRAME * slots_per_subframe
    used = uplink.samples[np.isin(uplink.samples.slot, times)]
    is_cut = used.kept_end < np.where(ignore_payload_size, used.wire_end, used.end)
    return Fronthaul(
        rx_grid=rx_grid,
        frame_number=(times // slots_per_frame).astype(np.int32),
        slot_number=(times % slots_per_frame).astype(np.int32),
        eaxc=uplink.eaxc.astype(np.int32),
        arrived=arrived,
        missing=missing,
        gaps=_gaps(uplink, times, slots_per_frame),
        source=uplink.source,
        settings=describe(layout, sections),
        num_packets=num_packets,
        num_used_packets=len(np.unique(used.packet)),
        num_cut_packets=len(np.unique(used.packet[is_cut])),
    )


def _assemble(
    capture: Capture,
    uplink: Uplink,
    sections: np.recarray,
    times: np.ndarray,
    shape: tuple[int, ...],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The grids of the slots `times`, the PRBs that arrived, and those that are missing."""
    order = np.argsort(uplink.eaxc)

    def place(messages: np.recarray, sections: np.recarray) -> tuple[np.recarray, np.ndarray]:
        sections = sections[np.isin(messages.slot, times)[sections.message]]
        antennas = order[np.searchsorted(uplink.eaxc[order], messages.eaxc)]
        rows = np.searchsorted(times, messages.slot) * len(order) + antennas
        return sections, rows[sections.message]

    sections, rows = place(uplink.samples, sections)
    packets = uplink.samples.packet[sections.message]
    rx_grid, arrived, announced = fill_grids(capture, shape, sections, rows, packets)
    requests = walk_requests(capture, uplink.requests, shape[-1])
    requested = losses.mark_requests(shape, *place(uplink.requests, requests))
    return rx_grid, arrived, losses.find_missing(arrived, announced, requested)


def _choose_slots(uplink: Uplink, slots: slice) -> np.ndarray:
    """Slots that have samples, and those between them that were asked for in vain."""
    sent, asked = uplink.samples.slot, uplink.requests.slot
    times = np.union1d(sent, asked[(sent.min() < asked) & (asked < sent.max())])
    if not times[slots].size:
        raise ValueError(f"it has {len(times):,} uplink slots; slots={slots} chooses none of them")
    return times[slots]


def _gaps(uplink: Uplink, times: np.ndarray, slots_per_frame: int) -> tuple[SequenceGap, ...]:
    gaps = losses.find_gaps(join([uplink.samples, uplink.prach]))
    gaps = gaps[(gaps.next_slot >= times[0]) & (gaps.slot <= times[-1])]
    fields = (*np.divmod(gaps.slot, slots_per_frame), gaps.eaxc, gaps.symbol, gaps.count)
    return tuple(sorted(SequenceGap(*row) for row in np.stack(fields, axis=-1).tolist()))


def _slots_per_subframe(subcarrier_spacing: Any) -> int:
    spacing = checks.static_real("subcarrier_spacing", subcarrier_spacing, -math.inf, math.inf)
    if spacing not in _SLOTS_PER_SUBFRAME:
        raise ValueError(
            f"subcarrier_spacing is in Hz and must be 15e3, 30e3, 60e3, … or 960e3, got {spacing:g}"
        )
    return _SLOTS_PER_SUBFRAME[spacing]


def _check_compression(compression: Any, width: Any, has_header: Any) -> Stated:
    if compression is not None:
        checks.choice("compression", compression, ("bfp", "none"))
    return Stated(
        compression,
        None if width is None else checks.static_int("width", width, 1, MAX_WIDTH),
        None if has_header is None else checks.flag("compression_header", has_header),
    )


def _check_ids(eaxc: Any) -> tuple[int, ...]:
    ids = checks.static_ints("eaxc", eaxc, 0, 2**16 - 1)
    if not ids or len(set(ids)) < len(ids):
        raise ValueError(f"eaxc must hold a different id for each antenna, got {list(ids)}")
    return ids


def _check_slice(slots: Any) -> None:
    checks.instance("slots", slots, slice, "pass slice(first, stop)")
    for name, low in (("start", -(2**31)), ("stop", -(2**31)), ("step", 1)):
        if (value := getattr(slots, name)) is not None:
            checks.static_int(f"the {name} of slots", value, low, 2**31)


def _check_file(status: os.stat_result, max_bytes: int) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is no regular file; save the capture to one")
    if status.st_size > max_bytes:
        raise ValueError(
            f"it has {status.st_size:,} bytes, and the limit is {max_bytes:,}; split it with "
            "editcap -c, or raise max_bytes"
        )


def _check_width(sections: np.recarray, num_prb: int) -> None:
    if (last := (sections.first_prb + (sections.count - 1) * sections.step).max()) >= num_prb:
        raise ValueError(
            f"its sections reach PRB {last}, beyond num_prb={num_prb}; pass the carrier's width, "
            f"which is at least {last + 1}"
        )


def _check_size(shape: tuple[int, ...], max_bytes: int) -> None:
    slot_bytes = math.prod(shape[1:]) * _GRID_BYTES_PER_PRB
    if shape[0] * slot_bytes > max_bytes:
        num_fitting = max_bytes // slot_bytes
        part = f"slots=slice(0, {num_fitting})" if num_fitting else "fewer antennas with eaxc=..."
        raise ValueError(
            f"{shape[0]:,} slots of {shape[1]:,} antennas take {shape[0] * slot_bytes:,} bytes, "
            f"and the limit is {max_bytes:,}; read {part}, or raise max_bytes"
        )

"""From a pcap or pcapng file to a table of its O-RAN messages.

libpcap reads the file. Each header is then read for all packets at once, as a table with a row
for each. Positions in a table count bytes of `Capture.data`.
"""

import array
import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

USER_PLANE, CONTROL_PLANE = 0, 2  # eCPRI's message types for IQ data and for real-time control

_ECPRI = 0xAEFE
_VLAN_TAGS = (0x8100, 0x88A8, 0x9100)
_MAX_VLAN_TAGS = 4
_COMMON_HEADER_BYTES = 4
# eCPRI's common header, the eAxC id, the sequence id, and O-RAN's direction and time.
_HEADER_BYTES = 12
# Zeros after the last packet, so that a field can be read before its position is checked.
_MARGIN_BYTES = 64


class _Link(NamedTuple):
    """Where a link layer has its fields."""

    destination: int | None
    source: int
    ether_type: int
    payload: int


# By libpcap's link type: Ethernet, and the two that `tcpdump -i any` writes.
_LINKS = {1: _Link(0, 6, 12, 14), 113: _Link(None, 6, 14, 16), 276: _Link(None, 12, 0, 20)}


def table(**columns: Any) -> np.recarray:
    return np.rec.fromarrays(np.broadcast_arrays(*columns.values()), names=list(columns))


def join(tables: list[np.recarray]) -> np.recarray:
    return np.concatenate(tables).view(np.recarray)


@dataclasses.dataclass(frozen=True)
class Capture:
    """The bytes of all packets, one after another."""

    data: np.ndarray

    def uint(self, at: np.ndarray, num_bytes: int = 1) -> np.ndarray:
        """The big-endian number at each position."""
        value = np.zeros(len(at), np.int64)
        for index in range(num_bytes):
            value = value << 8 | self.data[at + index]
        return value


def read_messages(path: Path) -> tuple[Capture, int, np.recarray]:
    """The bytes, the number of packets, and a row for each O-RAN message, in the file's order.

    A message's sections lie from `start` to `end` by its own header. Its packet reached
    `wire_end`, and was kept up to `kept_end`.
    """
    capture, packets, link = _read_packets(path)
    at, vlan, is_ecpri = _skip_vlan_tags(capture, packets.start, link)
    which, at = _split_concatenated(capture, np.flatnonzero(is_ecpri), at[is_ecpri], packets)
    carriers = packets[which]
    version, kind, oran = capture.uint(at) >> 4, capture.uint(at + 1), capture.uint(at + 8, 4)
    messages = table(
        packet=which + 1,  # as Wireshark counts
        seconds=carriers.seconds,
        source=capture.uint(carriers.start + link.source, 6),
        destination=-1
        if link.destination is None
        else capture.uint(carriers.start + link.destination, 6),
        vlan=vlan[which],
        plane=kind,
        is_last=capture.uint(at) & 1 == 0,
        eaxc=capture.uint(at + 4, 2),
        sequence=capture.uint(at + 6),
        # Such a fragment has no O-RAN header, so its fields below mean nothing.
        is_later_fragment=capture.uint(at + 7) & 0x7F > 0,
        is_uplink=oran >> 28 == 1,  # dataDirection 0, and payloadVersion 1
        filter_index=oran >> 24 & 0xF,
        frame_id=oran >> 16 & 0xFF,
        subframe_id=oran >> 12 & 0xF,
        slot_id=oran >> 6 & 0x3F,
        symbol=oran & 0x3F,
        slot=0,  # counted on through the capture, once the numerology is applied
        start=at + _HEADER_BYTES,
        end=at + _COMMON_HEADER_BYTES + capture.uint(at + 2, 2),
        kept_end=carriers.kept_end,
        wire_end=carriers.wire_end,
    )
    messages = messages[(version == 1) & np.isin(kind, (USER_PLANE, CONTROL_PLANE))]
    if not len(messages):
        raise ValueError(
            f"none of its {len(packets):,} packets has the headers of O-RAN over Ethernet "
            f"(EtherType {_ECPRI:#x}); capture whole packets on the fronthaul's interface"
        )
    return capture, len(packets), messages


def _read_packets(path: Path) -> tuple[Capture, np.recarray, _Link]:
    try:
        import pcapy
    except ImportError as error:
        raise ImportError(
            "reading a capture needs jaxphy's extra 'fronthaul'; run pip install pcapy-ng"
        ) from error
    try:
        reader = pcapy.open_offline(str(path.absolute()))  # To libpcap, "-" is standard input.
    except pcapy.PcapError as error:
        raise ValueError(
            f"it cannot be opened as a pcap or pcapng file ({error}); pass what tcpdump or "
            "Wireshark wrote, without compression"
        ) from None
    data, rows = bytearray(), array.array("q")
    with reader:
        if (link_type := reader.datalink()) not in _LINKS:
            raise ValueError(f"its link type is {link_type}; capture on an Ethernet interface")
        try:
            for header, content in iter(reader.next, (None, b"")):
                rows.extend((len(data), len(content), header.getlen(), *header.getts()))
                data += content
        except pcapy.PcapError as error:
            raise ValueError(
                f"it cannot be read past packet {len(rows) // 5:,} ({error}); copy it again, or "
                "keep its whole packets with editcap -F pcap"
            ) from None
    data += bytes(_MARGIN_BYTES)
    start, num_kept, num_sent, seconds, microseconds = np.array(rows).reshape(-1, 5).T
    packets = table(
        start=start,
        kept_end=start + num_kept,
        wire_end=start + np.maximum(num_sent, num_kept),
        seconds=seconds + 1e-6 * microseconds,
    )
    return Capture(np.frombuffer(data, np.uint8)), packets, _LINKS[link_type]


def _skip_vlan_tags(
    capture: Capture, start: np.ndarray, link: _Link
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each payload begins, its innermost VLAN id or 0, and whether it is eCPRI."""
    at, vlan = start + link.payload, np.zeros_like(start)
    ether_type = capture.uint(start + link.ether_type, 2)
    for _ in range(_MAX_VLAN_TAGS):
        tagged = np.isin(ether_type, _VLAN_TAGS)
        vlan[tagged] = capture.uint(at[tagged], 2) & 0xFFF
        ether_type[tagged] = capture.uint(at[tagged] + 2, 2)
        at[tagged] += 4
    return at, vlan, ether_type == _ECPRI


def _split_concatenated(
    capture: Capture, which: np.ndarray, at: np.ndarray, packets: np.recarray
) -> tuple[np.ndarray, np.ndarray]:
    """The packet and the position of each eCPRI message, from those of each packet's first."""
    found = []
    while True:
        is_kept = at + _HEADER_BYTES <= packets.kept_end[which]
        which, at = which[is_kept], at[is_kept]
        found.append(table(which=which, at=at))
        if not len(at):
            messages = join(found)
            order = np.argsort(messages.at)
            return messages.which[order], messages.at[order]
        has_next = capture.uint(at) & 1 == 1
        size = _COMMON_HEADER_BYTES + capture.uint(at + 2, 2)
        which, at = which[has_next], (at + size + -size % 4)[has_next]  # aligned to four bytes

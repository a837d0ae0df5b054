"""Writes O-RAN captures field by field, with none of the reader's code or libraries."""

import collections
import struct

import numpy as np

RADIO, BASEBAND = "02:00:00:00:00:01", "02:00:00:00:00:d0"
METHODS = {"none": 0, "bfp": 1, "block scaling": 2, "µ-law": 3}


def bits(*fields):
    """Bytes from (value, number of bits), the highest bit first."""
    number = length = 0
    for value, count in fields:
        number, length = number << count | int(value) % 2**count, length + count
    return number.to_bytes(length // 8)


def random_prbs(seed, shape, width=9, method="bfp"):
    """`[*shape, 12]` samples that the format holds exactly."""
    rng = np.random.default_rng(seed)
    real, imag = rng.integers(-(2 ** (width - 1)), 2 ** (width - 1), (2, *shape, 12))
    return (real + 1j * imag) * 2 ** rng.integers(0, 1 if method == "none" else 16, (*shape, 1))


def prb(samples, width, method):
    values = [int(part) for sample in samples.tolist() for part in (sample.real, sample.imag)]
    needed = max((value if value >= 0 else ~value).bit_length() + 1 for value in values)
    exponent = max(needed - width, 0)
    first = {"none": b"", "bfp": bytes([exponent])}.get(method, b"\x93")
    return first + bits(*((value >> exponent, width) for value in values))


def section(prbs, start=0, *, width=9, method="bfp", header=False, count=None, rb=0, sym_inc=0):
    count = len(prbs) if count is None else count
    content = bits((7, 12), (rb, 1), (sym_inc, 1), (start, 10), (count, 8))
    if header:
        content += bits((width, 4), (METHODS[method], 4), (0, 8))
    return content + b"".join(prb(samples, width, method) for samples in prbs)


def request(start, count, num_symbols, *, rb=0, sym_inc=0, extensions=b""):
    place = (7, 12), (rb, 1), (sym_inc, 1), (start, 10), (count, 8)
    return bits(*place, (0xFFF, 12), (num_symbols, 4), (bool(extensions), 1), (0, 15)) + extensions


class Link:
    """Makes eCPRI messages, and numbers each stream's. Slots count on from frame 0."""

    def __init__(self, slots_per_subframe=2, first_sequence=250):
        self.slots_per_subframe = slots_per_subframe
        self.sequences = collections.defaultdict(lambda: first_sequence)

    def message(self, body, slot, symbol, eaxc=0, *, kind=0, downlink=0, filter_index=0, part=0):
        subframes, slot_id = divmod(slot, self.slots_per_subframe)
        frame, subframe = divmod(subframes, 10)
        self.sequences[eaxc, kind, downlink] += 1
        payload = bits((eaxc, 16), (self.sequences[eaxc, kind, downlink], 8), (1, 1), (part, 7))
        payload += bits((downlink, 1), (1, 3), (filter_index, 4))
        payload += bits((frame, 8), (subframe, 4), (slot_id, 6), (symbol, 6)) + body
        return bits((1, 4), (0, 4), (kind, 8), (len(payload), 16)) + payload

    def control(self, requests, slot, symbol, eaxc=0, section_type=1, **options):
        body = bytes([len(requests), section_type, 0, 0]) + b"".join(requests)
        message = self.message(body, slot, symbol, eaxc, kind=2, **options)
        return ethernet(message, source=BASEBAND, destination=RADIO)

    def slot(self, prbs, slot, eaxc=None, symbols=range(14), **options):
        """A packet for each symbol and antenna of `[antenna, 14, prb, 12]`."""
        return [
            ethernet(self.message(section(own[symbol], **options), slot, symbol, name))
            for symbol in symbols
            for name, own in zip(eaxc or range(len(prbs)), prbs, strict=True)
        ]


def concatenate(*messages):
    padded = (bytes([one[0] | 1]) + one[1:] + bytes(-len(one) % 4) for one in messages[:-1])
    return b"".join(padded) + messages[-1]


def ethernet(payload, *, source=RADIO, destination=BASEBAND, vlans=(), ether_type=0xAEFE):
    addresses = bytes.fromhex((destination + source).replace(":", ""))
    kinds = [0x88A8] * (len(vlans) - 1) + [0x8100] * bool(vlans)
    tags = (bits((kind, 16), (7, 3), (vlan, 13)) for kind, vlan in zip(kinds, vlans, strict=True))
    return (addresses + b"".join(tags) + ether_type.to_bytes(2) + payload).ljust(60, b"\0")


def cooked(frame, version):
    """As `tcpdump -i any` stores an Ethernet frame."""
    source, ether_type, payload = frame[6:12], frame[12:14], frame[14:]
    if version == 1:
        return struct.pack(">HHH8s", 0, 1, 6, source) + ether_type + payload
    return ether_type + struct.pack(">HIHBB8s", 0, 2, 1, 0, 6, source) + payload


def pcap(frames, seconds=None, snap=2**18, link_type=1, order="<", nanoseconds=False):
    magic, ticks = (0xA1B23C4D, 10**9) if nanoseconds else (0xA1B2C3D4, 10**6)
    parts = [struct.pack(f"{order}IHHiIII", magic, 2, 4, 0, 0, snap, link_type)]
    for frame, time in zip(frames, seconds or [0] * len(frames), strict=True):
        stamp, kept = divmod(round(time * ticks), ticks), frame[:snap]
        parts.append(struct.pack(f"{order}IIII", *stamp, len(kept), len(frame)) + kept)
    return b"".join(parts)


def pcapng(frames):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        length = struct.pack("<I", len(body) + 12)
        return struct.pack("<I", kind) + length + body + length

    return b"".join(
        [
            block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)),
            block(1, struct.pack("<HHI", 1, 0, 0)),
            *(block(6, struct.pack("<5I", 0, 0, 0, len(one), len(one)) + one) for one in frames),
            block(5, bytes(12)),  # the interface's statistics
        ]
    )

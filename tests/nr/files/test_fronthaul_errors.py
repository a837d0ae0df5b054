"""A capture or a setting that is wrong gets one line that says what to do, and never a grid."""

import gzip
import sys

import numpy as np
import pytest

from jaxphy import nr
from tests.nr.files import fronthaul_writer as writer
from tests.nr.files.fronthaul_writer import Link, ethernet, pcap, random_prbs, request, section

PRBS = random_prbs(0, (2, 14, 6))
FRAMES = Link().slot(PRBS, 1)
FILE = pcap(FRAMES)
STATIC = "compression='bfp', width=9, compression_header=False"


def one(body, slot=0, symbol=0, **options):
    return ethernet(Link().message(body, slot, symbol, **options))


def halves(symbol):
    return one(section(PRBS[0, symbol, :3]) + section(PRBS[0, symbol, 3:], 3), symbol=symbol)


CASES = {
    "empty": (b"", {}, "cannot be opened as a pcap or pcapng file"),
    "text": (b"frame,slot\n" * 9, {}, "unknown file format"),
    "gzip": (gzip.compress(FILE), {}, "without compression"),
    "truncated": (FILE[:-9], {}, "cannot be read past packet 27 (truncated"),
    "truncated pcapng": (writer.pcapng(FRAMES)[:-99], {}, "past packet 27 (truncated"),
    "no packets": (pcap([]), {}, "none of its 0 packets has the headers of O-RAN"),
    "only IP": (pcap([ethernet(bytes(50), ether_type=0x800)]), {}, "EtherType 0xaefe"),
    "Wi-Fi": (pcap(FRAMES, link_type=105), {}, "link type is 105"),
    "downlink": (pcap([one(section(PRBS[0, 0]), downlink=1)]), {}, "holds uplink samples"),
    "width": (FILE, {"width": 8}, f"do not fit width=8; they fit ({STATIC})"),
    "method": (FILE, {"compression": "none"}, f"they fit ({STATIC})"),
    "header": (FILE, {"compression_header": True}, f"they fit ({STATIC})"),
    "width in the header": (
        pcap(Link().slot(PRBS, 0, header=True)),
        {"width": 14},
        "they fit (compression='bfp', width=9, compression_header=True)",
    ),
    "two fit": (
        pcap([one(section(np.ones((2, 12)), width=8, method="none", header=True))]),
        {},
        "compression_header=True) or (compression='bfp', width=8, compression_header=False)",
    ),
    "stated µ-law": (
        pcap(Link().slot(PRBS, 0, method="µ-law", header=True)),
        {},
        "compressed by µ-law",
    ),
    "static µ-law": (pcap(Link().slot(PRBS, 0, method="µ-law")), {}, "have reserved bits set"),
    "narrow carrier": (FILE, {"num_prb": 5}, "reach PRB 5, beyond num_prb=5"),
    "other carrier": (
        pcap(Link().slot(PRBS, 0, count=0)),
        {"num_prb": 11},
        f"(num_prb=6, {STATIC})",
    ),
    "carrier that fits by chance": (
        pcap(Link().slot(PRBS, 0, count=0)),
        {"num_prb": 7},
        f"compression='none', width=8, compression_header=False) or (num_prb=6, {STATIC})",
    ),
    "spacing": (FILE, {"subcarrier_spacing": 15e3}, "subcarrier_spacing of at least 30e3"),
    "subframe": (pcap([FRAMES[0][:24] + b"\xc0" + FRAMES[0][25:]]), {}, "has subframeId 12"),
    "symbol": (pcap([*FRAMES, one(section(PRBS[0, 0]), symbol=14)]), {}, "packet 29 (eAxC 0)"),
    "one odd packet": (
        pcap([*FRAMES, one(section(PRBS[0, 0]) + b"?", eaxc=5)]),
        {},
        f"packet 29 (eAxC 5) does not fit {STATIC}, as 28 of 29",
    ),
    "no sections": (pcap([one(b"\xff" * 99)]), {}, "packet 1 fits neither"),
    "fragment": (pcap([*FRAMES, one(bytes(99), part=1)]), {}, "packet 29 is a fragment"),
    "clash": (pcap([*FRAMES, one(section(PRBS[1, 0]), 1)]), {}, "hold different samples"),
    "two radios": (
        pcap([*FRAMES, ethernet(FRAMES[0][14:], source="02:00:00:00:00:02")]),
        {},
        "pass one of '02:00:00:00:00:01', '02:00:00:00:00:02' as source",
    ),
    "other radio": (FILE, {"source": "02-00-00-00-00-09"}, "choose from '02:00:00:00:00:01'"),
    "other antenna": (FILE, {"eaxc": [0, 2]}, "with eaxc 2; choose from 0, 1"),
    "other vlan": (FILE, {"vlan": 3}, "with vlan 3; choose from 0"),
    "other slots": (FILE, {"slots": slice(1, 5)}, "chooses none"),
    "snap": (pcap(FRAMES, snap=96), {}, "leaves their compression in doubt"),
    "snap and width": (pcap(FRAMES, snap=96), {"width": 8}, f"they fit ({STATIC})"),
    "snap and sections": (pcap([halves(0), halves(1)], snap=96), {"width": 8}, "too short"),
    "large file": (bytes(1001), {"max_bytes": 1e3}, "1,001 bytes, and the limit is 1,000"),
    "large grids": (
        pcap([one(section(PRBS[0, 0]), slot) for slot in range(3)]),
        {"max_bytes": 20_000},
        "take 24,192 bytes, and the limit is 20,000; read slots=slice(0, 2)",
    ),
    "kHz": (FILE, {"subcarrier_spacing": 30}, "subcarrier_spacing is in Hz"),
    "no address": (FILE, {"source": "radio"}, "source must be a MAC address"),
    "antenna twice": (FILE, {"eaxc": [1, 1]}, "a different id for each antenna"),
    "no slice": (FILE, {"slots": 3}, "slots must be a slice"),
    "backwards": (FILE, {"slots": slice(None, None, -1)}, "the step of slots"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_mistake_gets_one_line_with_its_remedy(name, tmp_path):
    content, options, expected = CASES[name]
    (tmp_path / "capture").write_bytes(content)
    with pytest.raises(ValueError, match=r"\A.*\Z") as caught:
        nr.read_fronthaul(
            tmp_path / "capture", **{"num_prb": 6, "subcarrier_spacing": 30e3} | options
        )
    assert expected in str(caught.value)


def test_a_small_file_cannot_ask_for_large_grids(tmp_path):
    body = section(PRBS[0, 0, :1])
    (tmp_path / "capture").write_bytes(pcap([one(body, n, eaxc=n) for n in range(2000)]))
    with pytest.raises(ValueError, match=r"2,000 slots of 2,000 antennas .* is 4,294,967,296"):
        nr.read_fronthaul(tmp_path / "capture", 273, 30e3)


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(ValueError, match="no regular file"):
        nr.read_fronthaul(tmp_path, 6, 30e3)


def test_the_absent_library_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pcapy", None)
    (tmp_path / "capture").write_bytes(FILE)
    with pytest.raises(ImportError, match="extra 'fronthaul'; run pip install pcapy-ng"):
        nr.read_fronthaul(tmp_path / "capture", 6, 30e3)


def test_damage_anywhere_gives_a_result_or_a_value_error(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "capture"
    asked = Link().control([request(0, 6, 2, extensions=bytes([1, 1, 0, 0]))], 0, 0)
    for _ in range(40):
        frames = [bytearray(frame) for frame in (asked, halves(0), halves(1))]
        for frame in rng.choice(3, 2):
            frames[frame][rng.integers(12, 42)] = rng.integers(256)
        path.write_bytes(pcap(frames, snap=rng.choice([25, 31, 40, 999, 999])))
        try:
            outcome = nr.read_fronthaul(path, 6, 30e3).report()
        except ValueError as error:
            outcome = str(error).removeprefix(f"{path}: ")
        # NumPy's own errors begin otherwise.
        assert outcome.startswith(("Radio unit", "it ", "its ", "packet", "none of", "the snap"))

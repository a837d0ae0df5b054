"""The reader finds the header fields and the samples that Wireshark's dissector finds."""

import itertools
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

from jaxphy import nr
from tests.nr.files.fronthaul_writer import Link, ethernet, pcapng, random_prbs, request, section
from tests.selection import MISSING_VECTORS

NUM_PRB = 8
PREFERENCE = {"bfp": "Block Floating Point Compression", "none": "No Compression"}


def dissect(path, method, width, header):
    """The O-RAN fields of each packet, as (name, element) in the order of the wire."""
    if not shutil.which("tshark"):
        if os.environ.get("JAXPHY_REQUIRE_VECTORS"):
            pytest.fail("tshark is required, and missing")
        pytest.skip(f"like what {MISSING_VECTORS}, tshark is optional outside CI; install it")
    preferences = {
        "ud_comp_up": PREFERENCE[method],
        "iq_bitwidth_up": width,
        "ud_comp_hdr_up": header,
        "rbs_in_uplane_section": NUM_PRB,
    }
    options = [f"-ooran_fh_cus.oran.{name}:{value}" for name, value in preferences.items()]
    command = ["tshark", "-n", "-r", path, "-T", "pdml", *options]
    tree = ElementTree.fromstring(subprocess.run(command, capture_output=True, check=True).stdout)
    assert tree.find(".//*[@name='_ws.malformed']") is None
    for packet in tree.iter("packet"):
        fields = ((field.get("name").partition("."), field) for field in packet.iter("field"))
        yield [(name, field) for (owner, _, name), field in fields if owner == "oran_fh_cus"]


def place_of(values):
    eaxc = values["du_port_id"] << 14 | values["bandsector_id"] << 8
    eaxc |= values["cc_id"] << 4 | values["ru_port_id"]
    return values["frameId"], 2 * values["subframe_id"] + values["slotId"], eaxc


def prbs_of(fields, width):
    """((frame, slot, eAxC, symbol, PRB), samples) of a packet; None for samples only asked for."""
    values, symbol_offset, parts = {"exponent": 0}, 0, []
    for name, field in fields:
        if re.fullmatch(r"\d+", field.get("show", "")):
            values[name] = int(field.get("show"))
        if name == "symInc":
            symbol_offset += values[name]
        elif name == "startPrbu":
            prb = values[name]
        elif name == "numSymbol":
            step, first = 1 + values["rb"], values["startSymbolId"] + symbol_offset
            for symbol, index in np.ndindex(values[name], values["numPrbc"]):
                yield (*place_of(values), first + symbol, values["startPrbc"] + step * index), None
        elif name in ("iSample", "qSample"):
            # The label has the mantissa's bits. The number beside them leaves the exponent out.
            bits = int(re.search(r"0x(\w+)", field.get("showname"))[1], 16)
            parts.append((bits - (bits >> (width - 1) << width)) * 2 ** values["exponent"])
            if len(parts) == 24:
                where = *place_of(values), values["startSymbolId"] + symbol_offset, prb
                yield where, np.reshape(parts, (12, 2)) @ [1, 1j]
                parts, prb = [], prb + 1 + values["rb"]


@pytest.mark.parametrize(
    ("method", "width", "header"),
    [("bfp", 9, False), ("bfp", 14, True), ("bfp", 8, False), ("none", 16, False)],
)
def test_wireshark_finds_the_same_prbs_in_the_same_places(tmp_path, method, width, header):
    link, seeds = Link(), iter(range(99))

    def part(num_prb, start=0, **fields):
        prbs = random_prbs(next(seeds), (num_prb,), width, method)
        return section(prbs, start, width=width, method=method, header=header, **fields)

    frames = []
    for slot, eaxc in itertools.product((20 * 200 + 13, 20 * 201 + 18), (2, 0x9234)):
        bodies = {
            0: part(NUM_PRB, count=0),
            3: part(2, 5) + part(3, 0),
            12: part(3, 1, rb=1) + part(2, 6, sym_inc=1),
        }
        asked = [request(2, 3, 1, rb=1), request(4, 4, 2, sym_inc=1)]
        frames.append(link.control(asked, slot, 11, eaxc))
        for symbol, body in bodies.items():
            frames.append(ethernet(link.message(body, slot, symbol, eaxc), vlans=[5]))
    path = tmp_path / "capture.pcapng"
    path.write_bytes(pcapng(frames))

    theirs = [
        one for fields in dissect(path, method, width, header) for one in prbs_of(fields, width)
    ]
    sent = {where: samples for where, samples in theirs if samples is not None}
    result = nr.read_fronthaul(path, NUM_PRB, 30e3)

    def name(slot, antenna, symbol, prb):
        return (
            result.frame_number[slot],
            result.slot_number[slot],
            result.eaxc[antenna],
            symbol,
            prb,
        )

    prbs = result.rx_grid.reshape(*result.arrived.shape, 12)
    ours = {name(*index): prbs[tuple(index)] for index in np.argwhere(result.arrived)}
    assert len(sent) == 4 * 18
    np.testing.assert_equal(ours, sent)
    missing = {name(*index) for index in np.argwhere(result.missing)}
    assert missing == {where for where, _ in theirs} - set(sent)

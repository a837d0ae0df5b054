"""A capture gives the samples that were sent, and an account of those that it lacks."""

import jax
import numpy as np
import pytest

from jaxphy import fixed, nr
from tests import vectors
from tests.nr.files import fronthaul_writer as writer
from tests.nr.files.fronthaul_writer import Link, ethernet, pcap, random_prbs, request, section

PRBS = random_prbs(0, (2, 14, 6))


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, num_prb=6, spacing=30e3, **options):
        path = tmp_path / "capture"
        path.write_bytes(content if isinstance(content, bytes) else pcap(content))
        return nr.read_fronthaul(path, num_prb, spacing, **options)

    return write_and_read


def assert_grids(result, *slots):
    assert result.rx_grid.dtype == np.complex64
    expected = np.stack(slots)
    np.testing.assert_array_equal(result.rx_grid, expected.reshape(*expected.shape[:3], -1))


def assert_whole(result, *slots):
    assert_grids(result, *slots)
    assert result.arrived.all()
    assert not result.missing.any()
    assert result.gaps == ()


@pytest.mark.smoke
@pytest.mark.parametrize(
    "save",
    [
        pcap,
        writer.pcapng,
        lambda frames: pcap(frames, order=">", nanoseconds=True),
        lambda frames: pcap([frame + b"\xde\xad\xbe\xef" for frame in frames]),
        lambda frames: pcap([ethernet(frame[14:], vlans=[5]) for frame in frames]),
        lambda frames: pcap([ethernet(frame[14:], vlans=[9, 5]) for frame in frames]),
        lambda frames: pcap([writer.cooked(frame, 1) for frame in frames], link_type=113),
        lambda frames: pcap([writer.cooked(frame, 2) for frame in frames], link_type=276),
    ],
    ids=["pcap", "pcapng", "big-endian", "fcs", "vlan", "two vlans", "cooked", "cooked 2"],
)
def test_each_kind_of_file_gives_the_slot(read, save):
    result = read(save(Link().slot(PRBS, 20 * 77 + 19, eaxc=(3, 0x1204))))
    assert_whole(result, PRBS)
    assert (result.frame_number.tolist(), result.slot_number.tolist()) == ([77], [19])
    assert (result.eaxc.tolist(), result.source) == ([3, 0x1204], writer.RADIO)


@pytest.mark.parametrize("width", range(1, 17))
def test_every_width_and_exponent_is_exact_and_inferred(read, width):
    for method, header in [("bfp", False), ("bfp", True), ("none", False), ("none", True)]:
        prbs = random_prbs(width, (1, 14, 6), width, method)
        result = read(Link().slot(prbs, 0, width=width, method=method, header=header))
        assert_whole(result, prbs)
        assert (
            result.settings == f"compression={method!r}, width={width}, compression_header={header}"
        )


@pytest.mark.parametrize("width", [9, 14])
def test_blocks_from_srsran_give_its_samples(read, width):
    case = vectors.arrays("fft/oran_bfp.npz")
    body = section([], count=60) + case[f"bytes_{width}"].tobytes()
    result = read([ethernet(Link().message(body, 0, 0))], 60)
    np.testing.assert_array_equal(
        result.rx_grid[0, 0, 0], case[f"decoded_{width}"].reshape(-1, 2) @ [1, 1j]
    )


def test_int32_holds_the_largest_block_even_under_jit():
    packed = np.array([0xFF] + [0x7F, 0xFF, 0x80, 0x00] * 12, np.uint8)
    iq = jax.jit(lambda packed: fixed.bfp_decompress(packed, 16, np.int32))(packed)
    assert iq.tolist() == [[32767 * 2**15, -(2**30)]] * 12
    with pytest.raises(ValueError, match="dtype must be one of 'int16', 'int32'"):
        fixed.bfp_decompress(packed, 16, "float32")


def test_dynamic_compression_may_change_with_each_section(read):
    wide, plain = random_prbs(1, (2,), 14), random_prbs(2, (1,), 16, "none")
    body = section(PRBS[0, 0, :3], header=True) + section(wide, 3, width=14, header=True)
    body += section(plain, 5, width=16, method="none", header=True)
    result = read([ethernet(Link().message(body, 0, 0))])
    np.testing.assert_array_equal(result.rx_grid[0, 0, 0], np.r_[PRBS[0, 0, :3], wide, plain].flat)
    assert result.settings == "compression_header=True"


def as_sections(link, own, symbol):
    return [link.message(section(own[symbol, 4:], 4) + section(own[symbol, :4]), 0, symbol)]


def as_padded_packets(link, own, symbol):
    return [link.message(section(own[symbol, n : n + 1], n), 0, symbol) for n in range(6)]


def as_every_other(link, own, symbol):
    body = section(own[symbol, ::2], rb=1) + section(own[symbol, 1::2], 1, rb=1)
    return [link.message(body, 0, symbol)]


def as_pairs_of_symbols(link, own, symbol):
    if symbol % 2:
        return []
    later = section(own[symbol + 1, :2], sym_inc=1) + section(own[symbol + 1, 2:], 2)
    return [link.message(section(own[symbol]) + later, 0, symbol)]


def as_concatenated(link, own, symbol):
    # With its udCompHdr, a message's length is no multiple of four.
    parts = (section(own[symbol, n : n + 2], n, header=True) for n in (0, 2, 4))
    return [writer.concatenate(*(link.message(part, 0, symbol) for part in parts))]


@pytest.mark.parametrize(
    "split", [as_sections, as_padded_packets, as_every_other, as_pairs_of_symbols, as_concatenated]
)
def test_sections_find_their_places(read, split):
    link = Link()
    frames = [ethernet(one) for symbol in range(14) for one in split(link, PRBS[0], symbol)]
    assert_whole(read(frames), PRBS[:1])


def test_a_count_of_zero_is_the_whole_carrier_and_chunks_join(read):
    prbs = random_prbs(3, (1, 14, 273))
    link, bodies = Link(), [section(symbol, count=0) for symbol in prbs[0]]
    frames = [
        ethernet(link.message(body, slot, symbol))
        for slot in range(5)
        for symbol, body in enumerate(bodies)
    ]
    assert_whole(read(frames, 273), *[prbs] * 5)


def test_other_traffic_is_passed_over(read):
    link, other = Link(), section(random_prbs(4, (5,), 12), width=12)
    frames = [
        ethernet(bytes(44), ether_type=0x88F7),  # PTP
        ethernet(bytes(range(99)), ether_type=0x0800),
        ethernet(b"\x10\x05\x00\x14" + bytes(20)),  # eCPRI's delay measurement
        b"\x01\x02",
        ethernet(link.message(other, 0, 0, downlink=1), source=writer.BASEBAND),
        link.control([request(0, 0, 14)], 0, 0, eaxc=1, downlink=1),
        *link.slot(PRBS, 0, symbols=range(7)),
        ethernet(link.message(other, 0, 6, eaxc=0, filter_index=3)),  # PRACH
        ethernet(link.message(other, 0, 6, eaxc=4, filter_index=1)),
        *link.slot(PRBS, 0, symbols=range(7, 14)),
    ]
    result = read(frames)
    assert_whole(result, PRBS)
    assert (result.num_packets, result.num_used_packets) == (36, 28)


def test_prach_without_its_filter_index_is_known_by_its_requests(read):
    link = Link()
    frames = [
        link.control([request(0, 6, 14)], 0, 0),
        link.control([bytes(16)], 0, 0, eaxc=4, section_type=3, filter_index=3),
        ethernet(link.message(section(random_prbs(4, (12,))), 0, 0, eaxc=4)),
    ]
    assert_whole(read(frames + link.slot(PRBS, 0)), PRBS)


def test_shuffled_and_repeated_packets_across_the_wrap_of_the_frame(read):
    link, slots = Link(), [random_prbs(seed, (2, 14, 6)) for seed in range(3)]
    frames = [one for n, prbs in enumerate(slots) for one in link.slot(prbs, 256 * 20 - 1 + n)]
    frames += frames[::3]
    result = read([frames[index] for index in np.random.default_rng(0).permutation(len(frames))])
    assert_whole(result, *slots)
    assert result.frame_number.tolist() == [255, 256, 256]
    assert result.slot_number.tolist() == [19, 0, 1]


def test_timestamps_count_the_frames_of_a_silence(read):
    link, numbers = Link(), [10, 10 + 200, 10 + 200 + 256, 2000]
    frames = [one for frame in numbers for one in link.slot(PRBS, 20 * frame, symbols=[0])]
    result = read(pcap(frames, [1.7e9 + frame / 100 for frame in np.repeat(numbers, 2)]))
    assert result.frame_number.tolist() == numbers


@pytest.mark.parametrize(("spacing", "slot"), [(15e3, 9), (60e3, 38), (120e3, 79)])
def test_slots_are_numbered_at_each_spacing(read, spacing, slot):
    frames = Link(round(spacing / 15e3)).slot(PRBS, slot)
    assert read(frames, spacing=spacing).slot_number.tolist() == [slot]


def test_radio_units_antennas_and_slots_can_be_chosen(read):
    other, link = "0A:00:00:00:00:02", Link()
    wide = random_prbs(5, (2, 14, 6), 14)
    frames = [ethernet(one[14:], source=other) for one in Link().slot(wide, 0, width=14)]
    frames += [one for slot in range(4) for one in link.slot(PRBS, slot)]
    frames += [ethernet(one[14:], vlans=[7]) for one in Link().slot(PRBS[::-1], 0)]
    assert_whole(read(frames, source=other), wide)
    assert_whole(read(frames, source=writer.RADIO, vlan=7), PRBS[::-1])
    result = read(frames, source=writer.RADIO, vlan=0, eaxc=[1, 0], slots=slice(1, 3))
    assert_whole(result, PRBS[::-1], PRBS[::-1])
    assert (result.slot_number.tolist(), result.eaxc.tolist()) == ([1, 2], [1, 0])


def test_downlink_symbols_and_slots_are_not_missing(read):
    link = Link()
    result = read(link.slot(PRBS, 3, symbols=range(10, 14)) + link.slot(PRBS, 9))
    assert_grids(result, PRBS * (np.arange(14) >= 10)[:, None, None], PRBS)
    assert result.arrived.sum(axis=(1, 2, 3)).tolist() == [2 * 4 * 6, 2 * 14 * 6]
    assert str(result).splitlines()[2:] == [
        "Uplink symbols in 1 slot: 10-13",
        "No section is known to be missing",
    ]


def test_losses_show_without_the_control_plane(read):
    link = Link()
    first, _, third = (link.slot(PRBS, slot) for slot in (24, 25, 26))
    del third[10:12], first[1]
    result = read(first + third)
    assert list(result.missing_sections()) == [
        (1, 4, 1, 0, 0, 6),
        (1, 6, 0, 5, 0, 6),
        (1, 6, 1, 5, 0, 6),
    ]
    assert result.gaps == (
        (1, 4, 0, 13, 14),
        (1, 4, 1, 13, 14),
        (1, 6, 0, 4, 1),
        (1, 6, 1, 4, 1),
    )
    np.testing.assert_array_equal(result.arrived, ~result.missing)
    assert not result.rx_grid[1, :, 5].any()
    assert result.report(max_lines=1).splitlines()[2:] == [
        "Missing: 18 PRBs in 2 slots",
        "  frame 1, slot 4, eAxC 1, symbol 0: PRB 0-5",
        "  and more",
        "Sequence ids skip 30 messages",
        "  14 after frame 1, slot 4, eAxC 0, symbol 13",
        "  and more",
    ]


def test_a_long_burst_of_losses_is_counted(read):
    link = Link()
    slots = [link.slot(PRBS[:1, :, :1], slot) for slot in range(16)]
    assert read(slots[0] + slots[15]).gaps == ((0, 0, 0, 13, 14 * 14),)


def test_a_sequence_counter_that_antennas_share_shows_no_loss(read):
    frames = [one[:20] + bytes([n]) + one[21:] for n, one in enumerate(Link().slot(PRBS, 0))]
    assert_whole(read(frames), PRBS)


def test_the_control_plane_says_what_is_missing(read):
    link = Link()
    weights = bytes([0x81, 2]) + bytes(6) + bytes([11, 0, 1, 0])  # two extensions
    scattered = bytes([6, 2]) + bytes(6)
    frames = [
        link.control(
            [request(0, 2, 1, extensions=weights), request(1, 3, 2, rb=1, sym_inc=1)], 0, 11
        ),
        link.control([request(0, 6, 4, extensions=scattered)], 0, 0),
        link.control([request(0, 0, 1)], 1, 13),
        link.control([request(0, 6, 1)], 2, 0),
        link.control([request(0, 6, 1)], 2, 9),
        link.control([request(0, 6, 14)], 3, 0),  # The capture ends before this slot.
        ethernet(link.message(section(PRBS[0, 11, :1]), 0, 11)),
        ethernet(link.message(section(PRBS[0, 12, 1::2], 1, rb=1), 0, 12)),
        *link.slot(PRBS[:1], 2, symbols=[0, 9]),
    ]
    result = read(frames)
    assert result.slot_number.tolist() == [0, 1, 2]
    assert [(one.slot_number, *one[3:]) for one in result.missing_sections()] == [
        (0, 11, 1, 1),
        (0, 13, 1, 1),
        (0, 13, 3, 1),
        (0, 13, 5, 1),
        (1, 13, 0, 6),
    ]


@pytest.mark.parametrize(("header", "options"), [(True, {}), (False, {"width": 9})])
def test_a_short_snap_length_keeps_whole_prbs_and_reports_the_rest(read, header, options):
    result = read(pcap(Link().slot(PRBS, 0, header=header), snap=96), **options)
    is_kept = np.arange(6) < 2
    assert_grids(result, PRBS * is_kept[:, None])
    assert (result.missing == ~is_kept).all()
    assert "The snap length cut 28 packets short" in result.report()


def test_wrong_payload_sizes_can_be_ignored(read):
    frames = [one[:16] + b"\x00\x28" + one[18:] + b"crc!" for one in Link().slot(PRBS, 0)]
    with pytest.raises(ValueError, match="pass ignore_payload_size=True"):
        read(frames)
    assert_whole(read(frames, ignore_payload_size=True), PRBS)


def test_a_transmitted_slot_is_decoded_from_a_capture(read):
    group = nr.UeGroup(nr.Dmrs((2, 11)), num_prb=4, start_prb=1, slot_number=7)
    pusch = nr.Pusch(group, mcs=16, rnti=70)
    bits = np.random.default_rng(0).integers(0, 2, pusch.blocks[0].size, np.uint8)
    gains = np.array([3000j, 1000 - 2000j])[:, None, None]
    sent = np.round(gains * np.asarray(jax.jit(nr.transmit)(bits, pusch)))
    capture = read(Link().slot(sent.reshape(2, 14, 4, 12), 20 * 5 + 7, start=1))
    pusch = pusch.replace(group=group.replace(slot_number=capture.slot_number[0]))
    result = jax.jit(nr.receive, static_argnums=2)(capture.rx_grid[0], pusch, "mmse")
    assert result.crc_ok.all()
    np.testing.assert_array_equal(result.bits[0], bits)

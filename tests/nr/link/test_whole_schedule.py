"""Schedules with every feature of the PUSCH. The tests share one transmitter and one receiver."""

import functools

import jax
import numpy as np
import pytest

from jaxphy import nr
from jaxphy.nr.link import schedule_transmitter
from pallas_kernels.shared.schedule_table import FEATURES, RowLayout
from tests import vectors
from tests.nr.link import slots, whole
from tests.reference import error_db, noise

pytestmark = pytest.mark.slow
NUM_PRB = 93
ROOM = {"max_groups": 24, "max_positions": 4, "max_dmrs_length": 2, "whole_pusch": True}
NAMES = {"bits": "data"} | {f"{part}_bits": part for part in whole.PARTS}
NOT_ALONE = {"uci_10"}  # Its redundancy version holds no bit of the block itself.
traces = []


@jax.jit
def receive(rx_grid, schedule):
    traces.append(schedule)
    return nr.receive_schedule(rx_grid, schedule, implementation="xla")


def send(puschs, payloads):
    schedule = nr.Schedule.from_pusch(puschs, **ROOM)
    return schedule, np.asarray(
        nr.transmit_schedule(**payloads, schedule=schedule, num_prb=NUM_PRB)
    )


def random_slot(seed, count=3):
    rng = np.random.default_rng(seed)
    puschs = [whole.random_pusch(rng, 2 + 20 * i, 16) for i in rng.permutation(count)]
    payloads = whole.random_payloads(rng, puschs)
    schedule, sent = send(puschs, payloads)
    return puschs, payloads, schedule, sent, slots.through_channel(sent, 4, 30.0, seed)[0]


def assert_received(result, payloads, names=NAMES):
    for name in names:
        jax.tree.map(np.testing.assert_array_equal, result.unpack(NAMES[name]), payloads[name])
    count = len(payloads["bits"])
    assert result.valid.tolist() == [ue < count for ue in range(len(result.valid))]
    for ue, bits in enumerate(payloads["bits"] if "bits" in names else ()):
        report_ok = result.csi1_ok[ue] & (
            result.csi2_ok[ue] | (len(payloads["csi2_bits"][ue]) == 0)
        )
        assert result.crc_ok[ue] == (len(bits) > 0 or report_ok)
    for part in whole.PARTS:
        is_ok = getattr(result, f"{part}_ok").tolist()
        sizes = [len(bits) for bits in payloads[f"{part}_bits"]]
        assert not any(is_ok[count:])
        assert all(
            ok <= (size > 0) and ok >= (size > 11) for ok, size in zip(is_ok, sizes, strict=False)
        )


@pytest.mark.parametrize("name", [x for x in vectors.UPLINK_CASES if x != "codebook_02"])
def test_the_vectors_are_sent_and_received(name):
    """The one with DM-RS type 2 is among those of `test_whole_pusch`."""
    case, _, pusch = vectors.uplink_case(name)
    payloads = {key: [case["tb_bits" if key == "bits" else key]] for key in NAMES}
    schedule, sent = send([pusch], payloads)
    expected = np.zeros_like(sent)
    expected[0, : len(case["grid"]), :, : case["grid"].shape[-1]] = case["grid"]
    np.testing.assert_allclose(sent, expected, atol=1e-5, rtol=0)
    result = receive(slots.through_channel(expected, 4, 40.0)[0], schedule)
    assert_received(result, payloads, list(NAMES)[name in NOT_ALONE :])


def test_random_slots_are_received_without_another_compilation():
    random_slot(0)
    compiled = schedule_transmitter._transmit_batch._cache_size()
    for seed in range(1, 13):
        _, payloads, schedule, _, rx_grid = random_slot(seed)
        assert_received(receive(rx_grid, schedule), payloads)
    assert (len(traces), schedule_transmitter._transmit_batch._cache_size()) == (1, compiled)


@pytest.mark.gpu
@pytest.mark.kernel
def test_the_kernels_receive_random_slots_as_xla_does():
    with_kernels = jax.jit(functools.partial(nr.receive_schedule, implementation="pallas"))
    llr_of = jax.jit(lambda result: result.llr)
    for seed in range(1, 13):
        _, payloads, schedule, _, rx_grid = random_slot(seed)
        result = with_kernels(rx_grid, schedule)
        assert_received(result, payloads)
        assert error_db(llr_of(result), llr_of(receive(rx_grid, schedule))) < -35


def test_noise_alone_passes_nothing_that_has_a_check():
    for seed in range(3):
        _, payloads, schedule, _, rx_grid = random_slot(seed)
        result = receive(noise(rx_grid.shape, seed).astype(np.complex64), schedule)
        assert not result.crc_ok.any()
        for part in whole.PARTS:
            pairs = zip(getattr(result, f"{part}_ok"), payloads[f"{part}_bits"], strict=False)
            assert not any(ok for ok, bits in pairs if len(bits) > 11)


def test_a_pusch_with_several_pieces_is_received_as_it_would_be_alone():
    group = nr.UeGroup(nr.Dmrs((2, 7)), 5, ports=(0, 2), layers_per_ue=(1, 1), start_prb=30)
    features = {"uci": [nr.Uci(1, 14), None], "ptrs": [None, nr.Ptrs(2)], "rnti": (7, 8)}
    pusch = nr.Pusch(group, (4, 12), second_hop_prb=3, **features)
    payloads = whole.random_payloads(np.random.default_rng(0), [pusch])
    schedule, sent = send([pusch], payloads)
    own = nr.transmit(**payloads, pusch=pusch, num_prb=NUM_PRB)
    assert error_db(sent[0, :2], own) < -110
    rx_grid = slots.through_channel(sent, 4, 20.0)[0]
    result, alone = receive(rx_grid, schedule), nr.receive(rx_grid[0], pusch, implementation="xla")
    expected = np.concatenate(alone.llr)
    assert error_db(result.llr[: len(expected)], expected) < -50
    np.testing.assert_allclose(result.equalized_sinr_db[:2], alone.equalized_sinr_db, atol=0.02)
    for name, tolerance in [
        ("sinr_db", 0.02),
        ("timing_advance", 1e-10),
        ("rsrp", 1e-3),
        ("frequency_offset", 0.1),
    ]:
        found = getattr(result.signal, name)[:2]
        np.testing.assert_allclose(
            found, getattr(alone.signal, name), atol=tolerance, equal_nan=False
        )
    assert alone.crc_ok.all()
    np.testing.assert_array_equal(alone.csi1_bits[0], result.csi1_bits[0, :14])


def test_a_wrong_row_spoils_its_own_pusch_and_no_other():
    group = nr.UeGroup(nr.Dmrs((2, 7)), 4, start_prb=10)
    features = {"uci": nr.Uci(2, 14), "ptrs": nr.Ptrs(), "tpmi": 2, "num_antenna_ports": 2}
    puschs = [
        nr.Pusch(group.replace(start_prb=first), 5, second_hop_prb=first + 5, **features)
        for first in (0, 10, 20)
    ]
    payloads = whole.random_payloads(np.random.default_rng(0), puschs)
    schedule, sent = send(puschs, payloads)
    rx_grid, layout = slots.through_channel(sent, 4, 30.0)[0], RowLayout(4, 4, 4, True)
    wrong = [((2, 3), name, x) for name in FEATURES for x in (-(2**31), 2**31 - 2)]
    wrong += [((3,), name, 3) for name in ("num_prb", "mcs", "num_ack_bits", "continues", "ports")]
    wrong += [((2, 3), "num_csi1_bits", 1700), ((2, 3), "ptrs_port", 1), ((2, 3), "pi2_bpsk", 1)]
    for rows, name, value in wrong:
        table = np.array(schedule.table)
        table[rows[-1:] if name == "continues" else rows, layout.offset(name)] = value
        spoiled = jax.tree.unflatten(jax.tree.structure(schedule), [table])
        result = receive(rx_grid, spoiled)
        assert result.valid[:4].tolist() == result.crc_ok[:4].tolist() == [1, 0, 1, 0], name
        assert result.csi1_ok[:4].tolist() == [1, 0, 1, 0]
        with pytest.raises(ValueError, match=r"group [23]"):
            spoiled.replace()


def test_columns_give_the_schedule_that_a_list_does():
    group = nr.UeGroup(nr.Dmrs((2, 7)), 4, start_prb=10)
    pusch = nr.Pusch(group, 5, second_hop_prb=0, uci=nr.Uci(2, alpha=0.65))
    listed = nr.Schedule.from_pusch([pusch], max_groups=2, max_layers=1, max_positions=1)
    columns = nr.Schedule(
        start_prb=[10, 0],
        num_prb=4,
        start_symbol=[0, 7],
        num_symbols=7,
        dmrs_positions=[[2], [7]],
        continues=[0, 2],
        mcs=5,
        num_ack_bits=2,
        alpha=0.65,
    )
    np.testing.assert_array_equal(columns.table, listed.table)
    np.testing.assert_array_equal(columns.replace().table, listed.table)
    np.testing.assert_allclose(columns.alpha, 0.65)
    assert columns.block_size.tolist() == [[pusch.blocks[0].size], [0]]
    plain = nr.Schedule.from_pusch([nr.Pusch(group, 5)])
    assert (plain.whole_pusch, plain.alpha) == (False, None)
    with pytest.raises(ValueError, match="whole_pusch=True"):
        nr.Schedule.from_pusch([pusch], whole_pusch=False)

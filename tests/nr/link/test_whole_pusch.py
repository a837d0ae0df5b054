"""One `Pusch` with control information, pieces, PT-RS, codebooks or the extended prefix."""

import functools

import jax
import numpy as np
import pytest

from benchmarks import phase_noise
from jaxphy import nr
from tests import reference, vectors
from tests.nr.link import slots, whole
from tests.reference import error_db, noise

slow = pytest.mark.slow
TWO = nr.Dmrs((2, 11))
GROUP = nr.UeGroup(TWO, 4, start_prb=2)
CONTROL = [f"{part}_bits" for part in whole.PARTS]


def send_case(name):
    case, config, pusch = vectors.uplink_case(name)
    control = {key: case[key] for key in CONTROL}
    sent = nr.transmit(case["tb_bits"], pusch, **control, num_prb=config["bwp_num_prb"])
    return case, pusch, sent


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("uci_03", marks=pytest.mark.smoke),
        "hopping_01",
        "ptrs_01",
        "codebook_05",
        *(pytest.param(name, marks=slow) for name in ("uci_09", "uci_13", "uci_16")),
    ],
)
def test_the_grid_is_that_of_the_vectors(name):
    """`test_whole_schedule` has them all."""
    case, _, sent = send_case(name)
    np.testing.assert_allclose(sent, case["grid"], atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["uci_13", pytest.param("codebook_02", marks=slow)])
def test_the_vectors_grid_is_received(name):
    case, pusch, sent = send_case(name)
    np.testing.assert_allclose(sent, case["grid"], atol=1e-5, rtol=0)
    result = nr.receive(slots.through_channel(case["grid"][None], 4, 30.0)[0][0], pusch)
    assert result.crc_ok.tolist() == [True]
    np.testing.assert_array_equal(result.llr[0] < 0, case["coded_bits"])
    np.testing.assert_array_equal(result.bits[0], case["tb_bits"])
    for key in CONTROL:
        np.testing.assert_array_equal(getattr(result, key)[0], case[key])
        assert getattr(result, key.replace("bits", "ok")).tolist() == [len(case[key]) > 0]


def test_each_ue_has_its_own_ptrs_and_precoder():
    group = nr.UeGroup(TWO, 5, ports=(1, 0, 3), layers_per_ue=(2, 1), start_prb=7, n_id=9)
    ptrs = [nr.Ptrs(2, 4, 3, port=0), nr.Ptrs(4, 2, 1)]
    layers = nr.Pusch(group, 3, ptrs=ptrs, rnti=(6, 7))
    precoded = layers.replace(tpmi=(2, None), num_antenna_ports=(2, None))
    bits = slots.random_blocks(np.random.default_rng(0), [layers])
    plain, sent = (np.asarray(nr.transmit(bits, pusch)) for pusch in (layers, precoded))

    boosted = plain.copy()
    for ue, layer, silent in [(0, 1, [0]), (1, 2, [])]:
        symbol, subcarrier = np.transpose(sorted(whole.ptrs_elements(layers, ue)))
        places, pilots = reference.sent_pilots(group, layer, 2)
        uncovered = pilots * (-1.0) ** (int(group.ports[layer]) * np.arange(len(pilots)))
        expected = uncovered[np.searchsorted(places, subcarrier)]
        np.testing.assert_allclose(plain[layer, symbol, subcarrier], expected, atol=1e-6)
        assert not plain[silent][:, symbol, subcarrier].any()
        boosted[layer, symbol, subcarrier] *= np.sqrt(2 - ue)  # The first UE's ports are coherent.
    matrix = np.array([[1, 1, 0], [1j, -1j, 0], [0, 0, 2]]) / 2  # TS 38.211 Table 6.3.1.5-4
    assert error_db(sent, np.tensordot(matrix, boosted, 1)) < -120


@slow
def test_runs_of_prbs_carry_one_code_word_and_take_any_estimator():
    mask = np.array([0, 1, 1, 1, 0, 0, 1, 1, 1], bool)
    pusch = nr.Pusch(GROUP.replace(num_prb=9), 14, prb_mask=mask)
    (bits,) = slots.random_blocks(np.random.default_rng(0), [pusch])
    sent, used = np.asarray(nr.transmit(bits, pusch)), np.repeat(mask, 12)
    together = nr.transmit(bits, nr.Pusch(GROUP.replace(num_prb=6), 14))
    is_data = nr.data_mask(pusch.group)[:, used]
    np.testing.assert_allclose(sent[0][:, used][is_data], together[0][is_data], atol=1e-6)
    np.testing.assert_array_equal(
        sent[:, TWO.symbols, :],
        (nr.dmrs_grid(pusch.group) * used[None, None].astype("c8"))[:, TWO.symbols, :],
    )
    assert not sent[..., ~used].any()

    wide = nr.transmit(bits, pusch, num_prb=12, grid_start_prb=1)
    np.testing.assert_array_equal(wide, np.pad(sent, [(0, 0), (0, 0), (12, 24)]))
    (rx_grid,), (h,) = slots.through_channel(wide[None], 2, 30.0)
    rx_grid[..., 12 * 5 : 12 * 7] = np.nan  # in the gap
    receive = functools.partial(nr.receive, rx_grid, pusch, grid_start_prb=1)
    for result in (receive(), receive(h), receive("least_squares", equalizer=nr.equalize)):
        np.testing.assert_array_equal(result.bits[0], bits)
        assert error_db(result.h, h[..., 12:-24] * used) < -22
        assert error_db(result.equalized[0].symbols, together[0][is_data]) < -22
        np.testing.assert_allclose(result.noise_var, 1e-3, rtol=0.4)
    with pytest.raises(ValueError, match="2 pieces"):
        receive(nr.estimate_channel(rx_grid, pusch.pieces[0], grid_start_prb=1))


@slow
@pytest.mark.optimized
def test_a_missing_ack_is_taken_for_one_no_more_often_than_stated():
    count, with_ack = (
        1000,
        nr.Pusch(GROUP.replace(num_prb=1, start_prb=0), 27, mcs_table="qam256", uci=nr.Uci(1)),
    )
    bits = nr.random_bits(jax.random.split(jax.random.key(0), count), with_ack)
    ack = np.random.default_rng(0).integers(2, size=(count, 1))
    sent = nr.transmit(bits, with_ack, ack_bits=ack), nr.transmit(bits, with_ack.replace(uci=None))
    receive = jax.jit(lambda grid: nr.receive(grid, with_ack, num_iterations=1))
    heard, missed = (receive(np.asarray(x) + 0.02 * noise(x.shape).astype("c8")) for x in sent)
    np.testing.assert_array_equal(heard.ack_bits[0], ack)
    assert heard.ack_ok.all()
    assert np.mean(np.asarray(missed.ack_ok)) <= 0.01


@slow
def test_a_retransmission_combines_whatever_control_information_each_carries():
    first = nr.Pusch(GROUP, 16, uci=nr.Uci(2, 9))
    again = first.resend(rv=2, uci=None)
    payloads = whole.random_payloads(np.random.default_rng(0), [first])
    clean = nr.transmit(**payloads, pusch=first), nr.transmit(payloads["bits"], again)
    grids = [np.asarray(x) + 0.48 * noise(x.shape, i).astype("c8") for i, x in enumerate(clean)]
    options = {"estimator": np.ones((1, 1, 1, 48), "c8"), "grid_start_prb": 2}
    failed = nr.receive(grids[0], first, **options)
    passed = nr.receive(grids[1], again, soft_buffer=failed.soft_buffer, **options)
    alone = nr.receive(grids[1], again, **options)
    assert [bool(x.crc_ok[0]) for x in (failed, alone, passed)] == [False, False, True]
    np.testing.assert_array_equal(passed.bits[0], payloads["bits"][0])


@slow
def test_ptrs_follows_a_phase_that_jumps_between_symbols_beside_another_ue():
    group = nr.UeGroup(TWO, 8, ports=(0, 2), layers_per_ue=(1, 1))
    pusch = nr.Pusch(group, 20, ptrs=[nr.Ptrs(), nr.Ptrs(1, 2, 1)])
    bits = slots.random_blocks(np.random.default_rng(0), [pusch])
    phases = np.random.default_rng(1).uniform(-1, 1, (2, 14, 1))
    phases[:, TWO.symbols, :] = 0
    sent = np.asarray(nr.transmit(bits, pusch)) * np.exp(1j * phases)
    (rx_grid,), (h,) = slots.through_channel(sent[None], 4, 28.0)
    result = nr.receive(rx_grid, pusch)
    assert result.crc_ok.all()
    assert error_db(result.h, h * np.exp(1j * phases)) < -27


def test_phase_noise_has_the_linewidth_that_the_benchmark_states():
    ones = np.ones((1, 14, 384), np.complex64)
    keys = jax.random.split(jax.random.key(0), 40)
    grids = jax.vmap(phase_noise.with_phase_noise, (0, None, None))(
        keys, ones + noise(ones.shape).astype("c8"), 300.0
    )
    common = np.mean(np.asarray(grids) * np.conj(ones + noise(ones.shape)), axis=-1)
    steps = np.angle(common[..., 4:] * common[..., :-4].conj())
    # A random walk, less a third of a symbol for the means at both ends.
    np.testing.assert_allclose(
        steps.var(), 2 * np.pi * 300 * (4 * 15 / 14 - 1 / 3) / 120e3, rtol=0.25
    )


@slow
def test_two_precoded_hops_never_run_their_ffts_side_by_side():
    """On a CPU that can deadlock."""
    case, pusch, sent = send_case("hopping_02")
    np.testing.assert_allclose(sent, case["grid"], atol=1e-5, rtol=0)
    h = np.ones((1, 1, 1, sent.shape[-1]), np.complex64)
    detect = jax.jit(lambda grid: nr.receive(grid, pusch, h, noise_var=0.01).llr[0])
    assert detect.lower(sent).as_text().count("stablehlo.fft") == 1
    np.testing.assert_array_equal(detect(sent) < 0, case["coded_bits"])


@slow
def test_a_sweep_takes_every_feature():
    group = nr.UeGroup(nr.Dmrs((2, 7)), 2, ports=(0, 2), layers_per_ue=(1, 1), start_prb=5)
    pusch = nr.Pusch(
        group,
        4,
        uci=nr.Uci(1, 13),
        has_data=(True, False),
        second_hop_prb=1,
        tpmi=(4, None),
        num_antenna_ports=(2, None),
    )
    curves = nr.simulate_bler(
        jax.random.key(0),
        pusch,
        nr.TdlChannel("TDL-A30"),
        [-25, 25],
        ["true"],
        max_slots=8,
        progress=False,
    )
    assert curves.num_errors.tolist() == [[[8, 8], [0, 0]]]


@pytest.mark.parametrize(
    "dmrs",
    [
        nr.Dmrs((2, 9)),
        pytest.param(nr.Dmrs((2, 9), 1, 1, 2, True, "group"), marks=pytest.mark.thorough),
    ],
)
def test_the_extended_prefix_has_its_own_pilots_and_later_paths(run, dmrs):
    group = nr.UeGroup(dmrs, 3, extended_cp=True, slot_number=37, n_id=100)
    rx_grid, channel = reference.received_slot(group, 1, 3, late=0)
    late = np.exp(-2j * np.pi * 60e3 * 3e-6 * np.arange(36)).astype(np.complex64)
    found = run(lambda grid: run.estimate(grid, group).h, rx_grid[:, :12] * late)
    assert error_db(found[:, :, 1], channel * late) < -22


@slow
def test_a_slot_with_the_extended_prefix_is_received_and_measured_in_hertz():
    carrier = nr.Carrier(60e3, 11, extended_cp=True)
    pusch = nr.Pusch(nr.UeGroup(nr.Dmrs((2, 9)), 11, extended_cp=True, slot_number=5), 16)
    (bits,) = slots.random_blocks(np.random.default_rng(0), [pusch])
    samples = np.asarray(nr.ofdm_modulate(nr.transmit(bits, pusch)[:, :12], carrier, 5))
    # The echo is 2.6 µs late: within this prefix, and more than twice the normal one.
    samples = samples + 0.5 * np.roll(samples, 40, axis=-1)
    samples = samples * np.exp(
        2j * np.pi * 900 * np.arange(samples.shape[-1]) / carrier.sample_rate
    )
    rx_grid = np.asarray(nr.ofdm_demodulate(samples, carrier, 5))
    result = nr.receive(rx_grid + 0.05 * noise(rx_grid.shape), pusch)
    np.testing.assert_array_equal(result.bits[0], bits)
    np.testing.assert_allclose(result.signal.frequency_offset, 900, atol=25)
    assert result.signal.sinr_db[0] > 22
    with pytest.raises(ValueError, match="60e3"):
        nr.receive(rx_grid, pusch, subcarrier_spacing=30e3)
    with pytest.raises(ValueError, match="extended_cp=True"):
        nr.receive(rx_grid, nr.Pusch(nr.UeGroup(TWO, 11), 16))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("A", 0, 14, 1, 1, 2), (2, 6, 7, 11)),
        (("A", 0, 14, 1, 3, 3), (3, 7, 11)),
        (("A", 0, 9, 1, 1, 2), (2, 4, 8)),
        (("A", 0, 13, 1, 0, 2), (2, 6)),
        (("B", 2, 11, 1, 1), (2, 6, 7, 11)),
        (("B", 5, 9, 1, 2), (5, 9, 13)),
        (("B", 12, 2, 1, 1), (12, 13)),
    ],
)
def test_the_dmrs_of_two_hops_follow_the_standards_table(arguments, expected):
    assert nr.dmrs_symbols(*arguments, hops=True) == expected


HOPS = nr.Pusch(GROUP, 4, second_hop_prb=9)
PRECODED = GROUP.replace(dmrs=TWO.replace(transform_precoding=True))
BITS = np.zeros(HOPS.blocks[0].size, np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nr.transmit(BITS, HOPS), "pass num_prb"),
        (lambda: nr.transmit(BITS, HOPS, num_prb=12), r"PRBs 9\.\.12, leaves the grid"),
        (
            lambda: nr.receive(
                np.ones((1, 14, 96), "c8"), HOPS.replace(group=GROUP.replace(start_prb=8))
            ),
            "leaves rx_grid",
        ),
        (lambda: nr.transmit(BITS, nr.Pusch(GROUP, 4, uci=nr.Uci(2))), "ack_bits .* got none"),
        (
            lambda: nr.transmit(BITS, nr.Pusch(GROUP, 4), csi1_bits=[1, 0]),
            r"csi1_bits must be \[\.\.\., 0\]",
        ),
        (lambda: HOPS.replace(group=GROUP.replace(dmrs=nr.Dmrs((2,)))), "each hop needs"),
        (lambda: HOPS.replace(prb_mask=[1, 0, 1, 1]), "neither hop"),
        (lambda: nr.Pusch(GROUP, 4, prb_mask=[1, 0]), "a flag for each"),
        (lambda: nr.Pusch(GROUP, 4, prb_mask=[2, 3, 4, 5]), "only 0 and 1"),
        (lambda: nr.Pusch(GROUP, 1, pi2_bpsk=True), "needs transform_precoding"),
        (lambda: nr.Pusch(PRECODED, 4, ptrs=nr.Ptrs()), "needs CP-OFDM"),
        (lambda: nr.Pusch(GROUP, 4, ptrs=nr.Ptrs(port=1)), "own DM-RS ports"),
        (lambda: nr.Ptrs(3), "1, 2 or 4, got 3"),
        (lambda: nr.Pusch(GROUP, 4, tpmi=6, num_antenna_ports=2), "no tpmi 6 for 1 layers"),
        (lambda: nr.Pusch(GROUP, 4, num_antenna_ports=2), "needs a tpmi"),
        (lambda: nr.UeGroup(TWO, 4, extended_cp=True, num_symbols=14), "at most 12"),
        (lambda: nr.dmrs_symbols("A", 0, 7, hops=True), "8 or more"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()

"""Schedules through the transmitter and the receiver. Most tests share one program of each."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

from jaxphy import nr
from pallas_kernels.shared.schedule_table import FEATURES, Columns
from tests.nr.link import slots
from tests.reference import decibels, error_db, noise

pytestmark = pytest.mark.slow
NUM_CELLS, NUM_PRB = 2, 30
ROOM = {"max_groups": 12, "max_layers": 3, "max_total_prb": 100}
TWO = nr.Dmrs((2, 11))
KINDS = [
    nr.Pusch(nr.UeGroup(TWO, 7, ports=(0, 1, 3), layers_per_ue=(1, 2), prg_size=4), (20, 3)),
    nr.Pusch(nr.UeGroup(nr.Dmrs((0, 4), transform_precoding=True), 6, num_symbols=7), 12),
    nr.Pusch(
        nr.UeGroup(nr.Dmrs((8,), 1, 1, 1), 5, start_symbol=7, num_symbols=6), 22, mcs_table="qam256"
    ),
]
POOL = nr.SoftPool.create(4, 10_000)
PLAIN_COLUMNS = Columns._fields[: -len(FEATURES)]
traces = []


@jax.jit
def receive(rx_grid, schedule, pool=None):
    traces.append(schedule)
    return nr.receive_schedule(rx_grid, schedule, pool=pool, implementation="xla")


@jax.jit
def send_packed(data, schedule):
    return nr.transmit_schedule(data, schedule, NUM_PRB, num_cells=NUM_CELLS, packed=True)


def send(puschs, cells, snr_db=30.0, bits=None, seed=0, **harq):
    schedule = nr.Schedule.from_pusch(puschs, cells, **ROOM, **harq)
    bits = bits or slots.random_blocks(np.random.default_rng(seed), puschs)
    sent = np.asarray(nr.transmit_schedule(bits, schedule, NUM_PRB, num_cells=NUM_CELLS))
    rx_grid, h = slots.through_channel(sent, 4, snr_db, seed)
    return schedule, bits, sent, rx_grid, h


def moved(pusch, start_prb, **changes):
    return pusch.replace(group=pusch.group.replace(start_prb=start_prb, **changes))


def assert_decoded(result, bits):
    assert result.crc_ok.tolist() == result.valid.tolist() == [i < len(bits) for i in range(36)]
    jax.tree.map(np.testing.assert_array_equal, result.unpack(), bits)


def test_random_schedules_decode_with_one_compilation():
    rng = np.random.default_rng(0)
    for seed in range(12):
        puschs, cells = slots.random_slot(rng, NUM_CELLS, NUM_PRB, per_cell=3, max_layers=3)
        schedule, bits, _, rx_grid, _ = send(puschs, cells, 35.0, seed=seed)
        assert_decoded(receive(rx_grid, schedule, POOL), bits)
    assert_decoded(receive(rx_grid, nr.Schedule.from_pusch([], **ROOM), POOL), [])
    assert len(traces) == 1


@pytest.mark.parametrize("seed", range(3))
def test_each_group_is_sent_and_received_as_it_would_be_alone(seed):
    rng, placed = np.random.default_rng(seed), []
    for cell, first in np.ndindex(NUM_CELLS, 2):
        for kind in [KINDS[:1], KINDS[1:]][(cell + first + seed) % 2]:
            identities = {"n_id": rng.integers(1008), "slot_number": rng.integers(20)}
            pusch = moved(kind, 15 * first + rng.integers(2), **identities)
            placed.append((pusch.replace(rnti=rng.integers(65536), n_id=rng.integers(1024)), cell))
    puschs, cells = zip(*(placed[i] for i in rng.permutation(len(placed))), strict=True)
    schedule, bits, sent, rx_grid, _ = send(puschs, cells, 22.0, seed=seed)
    result = receive(rx_grid, schedule, POOL)
    llr, h, equalized, sinr_db = jax.device_get(
        (result.llr, result.h, result.equalized, result.equalized_sinr_db)
    )

    ue = 0
    for row, (pusch, cell) in enumerate(zip(puschs, cells, strict=True)):
        group, ues = pusch.group, slice(ue, ue + len(pusch.mcs))
        at, own, layers = (
            slots.place(group),
            slots.place(group.replace(start_prb=0)),
            group.num_layers,
        )
        assert error_db(sent[cell, :layers][at], nr.transmit(bits[ues], pusch)[own]) < -110
        alone = nr.receive(rx_grid[cell], pusch, implementation="xla")
        expected, first = np.concatenate(alone.llr), result.first_coded_bit[ue]
        assert error_db(llr[first : first + len(expected)], expected) < -55
        assert error_db(h[cell, :, :layers][at], alone.h[own]) < -70
        data = equalized.symbols[cell, 0][at][nr.data_mask(group)[own]]
        assert error_db(data, alone.equalized[0].symbols) < -65
        np.testing.assert_allclose(sinr_db[ues], alone.equalized_sinr_db, atol=0.02)
        np.testing.assert_allclose(result.noise_var[row], alone.noise_var, rtol=3e-3)
        for name, tolerance in [
            ("sinr_db", 0.02),
            ("frequency_offset", 0.1),
            ("timing_advance", 1e-10),
        ]:
            found = getattr(result.signal, name)[ues]
            np.testing.assert_allclose(found, getattr(alone.signal, name), atol=tolerance)
        np.testing.assert_array_equal(result.crc_ok[ues], alone.crc_ok)
        ue = ues.stop


def with_entry(schedule, row, name, value):
    table = np.array(schedule.table)
    first = sum(
        np.size(getattr(schedule, x)[row]) for x in Columns._fields[: Columns._fields.index(name)]
    )
    table[row, first] = value
    return jax.tree.unflatten(jax.tree.structure(schedule), [table])


THREE = [moved(KINDS[1], 0), moved(KINDS[0], 8), moved(KINDS[2], 0)]
WRONG = [
    ("start_prb", 24, "leaves rx_grid"),
    ("cell", 2, "leaves rx_grid"),
    ("num_symbols", 15, "num_symbols of group 1"),
    ("start_symbol", 3, "num_symbols of group 1"),
    ("num_symbols", 11, "dmrs_positions of group 1"),
    ("ports", 1, "same pilots"),
    ("layers_per_ue", 2, "layers_per_ue of group 1"),
    ("transform_precoding", 1, "transform_precoding of group 1"),
    ("mcs", 29, "mcs of group 1 .* reserved"),
    ("mcs_table", 3, "mcs_table of group 1"),
    ("rv", 4, "UE 0 of group 1: rv"),
    ("overhead", 144, "overhead of group 1"),
    ("size", 1032, "base_graph of group 1"),
    ("lbrm_size", 100, "UE 0 of group 1: lbrm_size"),
    ("rnti", 65536, "UE 0 of group 1: rnti"),
    ("data_n_id", 1024, "UE 0 of group 1: data_n_id"),
    ("retransmission", 1, "UE 0 of group 1: a retransmission needs the process"),
]


def test_a_wrong_row_is_named_if_concrete_and_harms_no_other_if_traced():
    schedule, bits, _, rx_grid, _ = send(THREE, 0)
    extremes = [(name, x, None) for name in PLAIN_COLUMNS for x in (-(2**31), 2**31 - 2)]
    for name, value, rule in WRONG + [
        case for case in extremes if case[:2] != ("process", 2**31 - 2)
    ]:
        wrong = with_entry(schedule, 1, name, value)
        result = receive(rx_grid, wrong, POOL)
        assert result.valid[:5].tolist() == result.crc_ok[:5].tolist() == [1, 0, 0, 1, 0], name
        jax.tree.map(np.testing.assert_array_equal, result.unpack()[::3], bits[::3])
        assert np.isnan(result.noise_var[:4]).tolist() == [0, 1, 0, 0]
        with pytest.raises(ValueError, match=rule or "group 1"):
            nr.receive_schedule(rx_grid, wrong.replace())

    overlapping = with_entry(schedule, 2, "start_prb", 6)
    assert receive(rx_grid, overlapping, POOL).crc_ok[:4].tolist() == [1, 0, 0, 0]


def test_a_size_that_cannot_be_segmented_is_named_if_concrete_and_flagged_if_traced():
    schedule, _, _, rx_grid, _ = send(THREE, 0)
    wrong = with_entry(with_entry(schedule, 1, "base_graph", 1), 1, "size", 8441)
    assert receive(rx_grid, wrong, POOL).valid[:4].tolist() == [1, 0, 0, 1]
    with pytest.raises(ValueError, match=r"UE 0 of group 1: size 8441 .* equal code blocks"):
        wrong.replace()


def test_a_block_that_leaves_no_room_for_the_others_is_the_one_that_is_flagged():
    schedule, bits, sent, rx_grid, _ = send(THREE, 0)
    # 29 code blocks, and just under the 241,920 bits that these grids can carry.
    greedy = with_entry(with_entry(schedule, 0, "base_graph", 1), 0, "size", 241_720)
    result = receive(rx_grid, greedy, POOL)
    assert result.valid[:4].tolist() == result.crc_ok[:4].tolist() == [0, 1, 1, 1]
    jax.tree.map(np.testing.assert_array_equal, result.unpack()[1:], bits[1:])

    blocks = np.concatenate([np.zeros(241_720 // 8, np.uint8), *map(np.packbits, bits[1:])])
    found = send_packed(np.pad(blocks, (0, 2**20 - len(blocks))), greedy)
    np.testing.assert_allclose(found[..., 12 * 8 :], sent[..., 12 * 8 :], atol=1e-5)


def test_the_pools_errors_name_the_ue():
    schedule, _, _, rx_grid, _ = send(THREE, 0, process=(0, 1, 2, 2))
    with pytest.raises(ValueError, match="UE 3: an earlier UE has process 2"):
        nr.receive_schedule(rx_grid, schedule, pool=POOL)


def test_a_row_without_layers_keeps_its_place_among_the_ues():
    schedule, _, _, rx_grid, _ = send(THREE, 0)
    result = receive(rx_grid, with_entry(schedule, 0, "layers_per_ue", 0), POOL)
    assert result.crc_ok[:5].tolist() == [0, 1, 1, 1, 0]


@pytest.mark.parametrize(("name", "value"), [("rv", 4), ("size", 2**22), ("mcs", -5)])
def test_after_a_wrong_row_each_ue_sends_its_own_block(name, value):
    schedule, bits, sent, rx_grid, _ = send(THREE, 0)
    assert schedule.block_size[schedule.block_size > 0].tolist() == list(map(len, bits))
    wrong = with_entry(schedule, 1, name, value)
    gap = np.full(-(-wrong.block_size[1].sum() // 8), 255, np.uint8)
    blocks = np.concatenate([np.packbits(bits[0]), gap, np.packbits(bits[3])])
    assert wrong.first_byte[2, 0] == len(blocks) - len(bits[3]) // 8
    others = np.where(np.arange(12 * NUM_PRB) < 12 * 8, sent, 0)
    data = np.zeros(2**20, np.uint8)
    data[: len(blocks)] = blocks
    np.testing.assert_allclose(send_packed(data, wrong), others, atol=1e-5)
    if name == "rv":
        assert receive(rx_grid, wrong, POOL).first_byte[3] == wrong.first_byte[2, 0]


def test_a_bare_array_is_a_lone_ues_bits_and_never_taken_for_bytes():
    schedule, (bits,), sent, _, _ = send(THREE[:1], 0)
    np.testing.assert_array_equal(
        nr.transmit_schedule(bits, schedule, NUM_PRB, num_cells=NUM_CELLS), sent
    )
    with pytest.raises(ValueError, match="packed=True"):
        jax.jit(lambda x: nr.transmit_schedule(x, schedule, NUM_PRB))(bits)
    with pytest.raises(ValueError, match="each of 4 rows, got 1"):
        nr.transmit_schedule(bits, nr.Schedule.from_pusch(THREE), NUM_PRB)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise_var": [0.1, 0.2]}, "groups: 192 .* 3 without"),
        ({"expected_frequency_offset": [0, 100, 200]}, "UEs: 768 .* 4 without"),
        ({"detector": lambda *_, **__: 0}, "group 0 has transform precoding"),
    ],
)
def test_an_option_that_does_not_fit_the_schedule_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        nr.receive_schedule(
            noise((1, 1, 14, 12 * NUM_PRB)), nr.Schedule.from_pusch(THREE), **options
        )


def test_a_lone_ue_follows_new_ports():
    schedule = nr.Schedule(start_prb=0, num_prb=4, dmrs_positions=(2, 11), mcs=9).replace(
        ports=(0, 1)
    )
    assert schedule.block_size.item() == nr.TransportBlock.from_mcs(9, 4, num_layers=2).size


def test_nan_and_scale_stay_within_their_own_group():
    puschs = [moved(KINDS[1], 6 * i) for i in range(4)] + [moved(KINDS[2], 6)]
    schedule, _, _, rx_grid, _ = send(puschs, 0)
    rx_grid[0, 1, 3, 12 * 6] = rx_grid[1] = np.nan
    rx_grid[0, ..., : 12 * 6] *= 1e-12
    rx_grid[0, ..., 12 * 12 : 12 * 18] *= 1e12
    assert receive(rx_grid, schedule, POOL).crc_ok[:5].tolist() == [1, 0, 1, 1, 1]


def test_a_retransmission_on_another_allocation_with_a_reserved_mcs_combines():
    first = nr.Pusch(nr.UeGroup(TWO, 12), 20, rnti=7)
    schedule, bits, _, rx_grid, _ = send([first], 0, 3.0, process=2)
    failed = receive(rx_grid, schedule, POOL)
    again = first.resend(rv=2, mcs=30, group=nr.UeGroup(TWO, 9, start_prb=17))
    for retransmission in (True, False):
        harq = {"process": (-1, 2), "retransmission": (False, retransmission)}
        other = nr.Pusch(nr.UeGroup(TWO, 3), 0)
        blocks = slots.random_blocks(np.random.default_rng(1), [other]) + bits
        schedule, _, _, rx_grid, _ = send([other, again], (0, 1), 3.0, blocks, seed=1, **harq)
        result = receive(rx_grid, schedule, failed.pool)
        assert [failed.crc_ok[0], *result.crc_ok[:2]] == [False, True, retransmission]
        assert (result.unpack()[1] == bits[0]).all() == retransmission


def test_one_cell_leaks_and_another_is_jammed_and_the_rest_stay_as_they_are():
    pair = nr.Pusch(nr.UeGroup(TWO, 20, ports=(0, 2), layers_per_ue=(1, 1)), 27)
    puschs = [pair, nr.Pusch(nr.UeGroup(TWO, 8), 2), moved(KINDS[0], 20)]
    schedule, bits, sent, clean, h = send(puschs, (0, 1, 1), 40.0)
    carrier, rx_grid = nr.Carrier(30e3, num_prb=NUM_PRB), clean.copy()
    samples = np.asarray(nr.ofdm_modulate(h[0, :, :2, :1] * sent[0, :2], carrier))
    turns = np.outer([1400, -900], np.arange(samples.shape[-1])) / carrier.sample_rate
    rx_grid[0] = nr.ofdm_demodulate((samples * np.exp(2j * np.pi * turns)).sum(axis=1), carrier)
    rx_grid[0] += 0.01 * noise(rx_grid[0].shape)
    rx_grid[1, ..., :96] += noise((4, 1, 1), 1) * noise((14, 96), 2)

    result, before = receive(rx_grid, schedule, POOL), receive(clean, schedule, POOL)
    assert_decoded(result, bits)
    assert decibels(result.noise_var[0]) < -36  # The leakage alone is at -22 dB.
    np.testing.assert_allclose(result.signal.frequency_offset[:2], [1400, -900], atol=15)
    jammed = slots.place(puschs[1].group)
    assert abs(result.signal.timing_advance[2] - before.signal.timing_advance[2]) < 5e-8
    assert error_db(result.h[1, :, 0][jammed], h[1, :, 0][jammed]) < -10
    rounding = 0 if jax.default_backend() == "cpu" else 1e-5  # A GPU adds in any order.
    np.testing.assert_allclose(result.noise_var[2], before.noise_var[2], rtol=rounding)


def test_a_scheduler_runs_inside_scan_and_a_batch_under_shard_map():
    def slot(pool, rx_grid):
        width = 3 + (pool.size[0] > 0).astype(jnp.int32)
        schedule = nr.Schedule(start_prb=0, num_prb=width, dmrs_positions=2, mcs=width, process=0)
        sent = nr.transmit_schedule(jnp.zeros(8, jnp.uint8), schedule, num_prb=4, packed=True)
        result = nr.receive_schedule(rx_grid + sent, schedule, pool=pool)
        return result.pool, result.crc_ok

    def link(rx_grids):
        pools = jax.tree.map(lambda x: jax.lax.pcast(x, "device", to="varying"), POOL)
        return jax.vmap(lambda x: jax.lax.scan(slot, pools, x)[1])(rx_grids)

    mesh = jax.make_mesh(
        (2,), ("device",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu")
    )
    sharded = jax.shard_map(link, mesh=mesh, in_specs=P("device"), out_specs=P("device"))
    strengths = np.float32([0.01, 30, 30, 0.01])[:, None, None, None, None, None]
    crc_ok = jax.jit(sharded)(strengths * noise((4, 2, 1, 1, 14, 48)).astype(np.complex64))
    assert crc_ok[..., 0].tolist() == [[1, 1], [0, 0], [0, 0], [1, 1]]


def test_the_llrs_have_the_gradient_of_finite_differences():
    schedule, _, _, rx_grid, h = send(THREE, 0, 10.0)
    weights = np.random.default_rng(0).standard_normal(20_000).astype(np.float32)

    @jax.jit
    @jax.value_and_grad
    def loss(step):
        moved = rx_grid + step.astype(jnp.complex64) * noise(rx_grid.shape, 5).astype(np.complex64)
        options = {"correct_frequency_offset": False, "implementation": "xla"}
        llr = nr.receive_schedule(moved, schedule, h[..., :1, :], **options).llr
        return jnp.tanh(llr[: len(weights)] / 20) @ weights

    (_, slope), (lower, _), (upper, _) = map(loss, np.float32([0, -1e-3, 1e-3]))
    np.testing.assert_allclose(slope, (upper - lower) / 2e-3, rtol=0.01)

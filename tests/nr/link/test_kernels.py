"""The receiver's kernels against its XLA version: each by itself, and on a GPU all together."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy import nr
from jaxphy.nr.auto.estimate import filter_slot
from jaxphy.nr.detection.detector import Methods, detect
from jaxphy.nr.detection.kernel import detect_with_kernel
from jaxphy.nr.detection.scene import Rejection, Scene
from jaxphy.nr.detection.stages import demap_slot, equalize_slot
from jaxphy.nr.measurement.residual import measure_residual
from jaxphy.nr.slot.coded import code_schedule
from jaxphy.nr.slot.codewords import Codewords
from jaxphy.nr.slot.geometry import Placed, Slot
from jaxphy.nr.slot.parts import whole
from jaxphy.nr.slot.pusch import form_of
from jaxphy.nr.tracking.channel import Channel, cut_estimate, no_errors
from jaxphy.nr.tracking.follow import follow_smoothly
from tests.nr.link import slots
from tests.reference import error_db, noise

thorough = pytest.mark.thorough
on_gpu = [pytest.mark.gpu, pytest.mark.kernel]
TWO, UNEVEN, DOUBLE = nr.Dmrs((2, 11)), nr.Dmrs((1, 5, 10), 1, 1, 1), nr.Dmrs((2, 3, 10, 11), 2, 2)


def pusch_of(dmrs, layers, num_prb=3):
    ports = (0, 1, 6, 2, 8)[: sum(layers)] if dmrs.length == 2 else range(sum(layers))
    span = {"start_symbol": 1, "num_symbols": 12}
    group = nr.UeGroup(dmrs, num_prb, **span, layers_per_ue=layers, ports=ports, n_id=[[5], [9]])
    return nr.Pusch(group, (22, 3)[: len(layers)], mcs_table="qam256")


def as_pairs(rx_grid):
    return np.stack([rx_grid.real, rx_grid.imag], axis=-1).astype(np.float16)


def after_estimation(way, methods, slot, codewords, rx_grid, h, *, every_symbol=False):
    """Any grid and any estimate will do, if that changes little between positions."""
    zeros = jnp.zeros(slot.rows.ports.shape, jnp.float32)
    errors = jnp.nan_to_num(0.01 * abs(h[0, :, 0]))
    channel, reading, _ = follow_smoothly(
        way, slot, h, errors, zeros + 0.01, zeros + 0.002, turns=True
    )
    if every_symbol:
        with jax.numpy_rank_promotion("allow"):
            channel = channel._replace(h=channel.on(whole(slot)), weights=None)
    residual = measure_residual(way, slot, rx_grid, channel, reading.rotation)
    scene = Scene(rx_grid, channel, zeros[:, 0] + 0.1, None)
    if methods.equalizer == "irc":
        whitening = np.tril(noise((slot.max_prb, len(h), len(h)))).transpose(1, 2, 0)
        rejection = Rejection(
            jnp.asarray(whitening, jnp.complex64),
            jnp.asarray(1 + abs(noise((14, 36))), jnp.float32),
        )
        scene = scene._replace(rejection=rejection)
    choices = {"zero_forcing": methods.equalizer == "zf"}
    if way == "pallas":
        llr = detect_with_kernel(
            slot, scene, codewords, **choices, exact=methods.demapper == "exact", dtype=jnp.float32
        )
    else:
        plain = slot.rows.transform_precoding == 0
        data = equalize_slot(slot, scene, plain, **choices, implementation="xla")
        llr = demap_slot(
            slot, codewords, data, plain, jnp.zeros(codewords.length), demap=methods.demap
        )
    in_use = slot.layers.in_use
    # What a still channel misses is mere rounding, so it is compared as part of the whole error.
    passed_on, missed = channel.errors.passed_on, channel.errors.missed
    filtered = *reading, passed_on[..., 5], 0.001 * passed_on[..., 0] + missed[..., 0]
    return llr, residual, [jnp.where(in_use, x, 0) for x in filtered]


def assert_same(found, expected, limit_db=-70):
    for each, own in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert not np.any(each) if not np.any(own) else error_db(each, own) < limit_db


def turning(shape):
    turns = np.exp(0.3j * np.arange(shape[-2])[:, None] + 0.05j * np.arange(shape[-1]))
    return (noise((*shape[:-2], 1, 1)) * turns + 0.1 * noise(shape, 1)).astype(np.complex64)


@pytest.mark.parametrize(
    ("dmrs", "layers", "num_antennas", "names", "every_symbol"),
    [
        (TWO, (2, 1), 4, ("mmse", "exact"), False),
        pytest.param(UNEVEN, (2,), 6, ("irc", "exact"), False, marks=thorough),
        pytest.param(DOUBLE, (3, 2), 7, ("zf", "maxlog"), True, marks=thorough),
        pytest.param(nr.Dmrs((3,)), (1,), 1, ("mmse", "exact"), False, marks=pytest.mark.repeats),
    ],
)
def test_the_kernels_after_the_estimator_on_a_batch_of_groups(
    run_kernel, dmrs, layers, num_antennas, names, every_symbol
):
    pusch, methods = pusch_of(dmrs, layers), Methods(*names, None, "xla")

    def run(way, group, *arrays):
        slot = Slot.of_allocation(group)
        codewords = Codewords.of_form(slot, form_of(pusch), 0, pusch.rnti[0])
        return after_estimation(way, methods, slot, codewords, *arrays, every_symbol=every_symbol)

    h = turning((2, num_antennas, sum(layers), len(dmrs.positions), 36))
    arguments = pusch.group, as_pairs(noise((2, num_antennas, 14, 36))), h
    found, expected = (jax.vmap(functools.partial(run, way)) for way in ("pallas", "xla"))
    assert_same(run_kernel(found, *arguments), jax.jit(expected)(*arguments))


def test_the_detector_fills_a_code_word_of_several_pieces_with_ptrs(run_kernel):
    features = {"ptrs": [nr.Ptrs(4, 2, 1), None], "prb_mask": [1, 1, 0, 1, 1, 1], "rnti": (3, 4)}
    group = nr.UeGroup(TWO, 6, ports=(2, 0), layers_per_ue=(1, 1))
    pusch = nr.Pusch(group, (3, 12), **features)

    def run(way, rx_grid, h):
        llr = None
        for index, piece in enumerate(pusch.pieces):
            slot = Slot.of(Placed(piece, jnp.int32(0), 1, 6))
            channel = Channel(h[..., : 12 * piece.num_prb], None, no_errors(slot))
            scene = Scene(rx_grid, channel, jnp.full(1, 0.1, jnp.float32), None)
            codewords = Codewords.of_form(slot, form_of(pusch), index, pusch.rnti)
            llr = detect(
                slot, scene, codewords, Methods("mmse", "exact", None, way), jnp.float32, llr
            )
        return llr

    arguments = noise((2, 14, 72)).astype(np.complex64), turning((2, 2, 14, 36))
    found, expected = (functools.partial(run, way) for way in ("pallas", "xla"))
    assert error_db(run_kernel(found, *arguments), jax.jit(expected)(*arguments)) < -80


@thorough
def test_the_kernels_on_a_schedule_whose_gaps_hold_nan(run_kernel):
    rng, methods = np.random.default_rng(3), Methods("mmse", "exact", None, "xla")
    puschs, cells = slots.random_slot(rng, 2, 12, per_cell=2, max_layers=2)
    schedule = nr.Schedule.from_pusch(puschs, cells, max_groups=8, max_layers=2, max_total_prb=48)
    sent = nr.transmit_schedule(slots.random_blocks(rng, puschs), schedule, 12, num_cells=2)
    rx_grid = np.where(np.any(sent, axis=(1, 2), keepdims=True), noise((2, 2, 14, 144)), np.nan)

    def run(way, schedule, rx_grid):
        slot = Slot.of(Placed(schedule, jnp.zeros(1, jnp.int32), 2, 12))
        h, codewords = (
            filter_slot(way, slot, rx_grid).h,
            code_schedule(slot).codewords,
        )
        with jax.numpy_rank_promotion("allow"):
            estimate = cut_estimate(whole(slot), h)
            h = jnp.where(estimate == 0, jnp.nan, turning(h.shape))
        return estimate, after_estimation(way, methods, slot, codewords, rx_grid, h)

    arguments = schedule, rx_grid.astype(np.complex64)
    found, expected = (functools.partial(run, way) for way in ("pallas", "xla"))
    assert_same(run_kernel(found, *arguments), jax.jit(expected)(*arguments), limit_db=-60)


def assert_received_alike(receive, rx_grid, described, **options):
    found, expected = (
        receive(as_pairs(rx_grid), described, implementation=way, **options)
        for way in ("pallas", "xla")
    )
    np.testing.assert_array_equal(found.crc_ok, expected.crc_ok)
    assert_same(
        *((x.llr, x.noise_var, x.signal.rsrp, x.signal.timing_advance) for x in (found, expected)),
        -50,
    )
    np.testing.assert_allclose(
        found.signal.frequency_offset, expected.signal.frequency_offset, atol=0.1
    )
    return found


@pytest.mark.parametrize("equalizer", [pytest.param(x, marks=on_gpu) for x in ("mmse", "irc")])
def test_the_whole_receiver_on_a_jammed_batch(equalizer):
    pusch = pusch_of(UNEVEN, (1, 1), num_prb=50).replace(mcs=3)
    bits = nr.random_bits(jax.random.split(jax.random.key(0), 2), pusch)
    rx_grid, _ = slots.through_channel(nr.transmit(bits, pusch), 4, snr_db=20.0)
    rx_grid[1] += 0.5 * noise((4, 1, 1), 3) * noise((14, 600), 4)
    found = assert_received_alike(nr.receive, rx_grid, pusch, equalizer=equalizer)
    jax.tree.map(np.testing.assert_array_equal, found.bits, bits)


@pytest.mark.gpu
@pytest.mark.kernel
def test_the_whole_receiver_on_a_schedule_with_filters(filters):
    groups = nr.UeGroup(TWO, 40, ports=(0, 1, 2), layers_per_ue=(1, 2)), nr.UeGroup(UNEVEN, 3)
    puschs = [nr.Pusch(group, mcs=9) for group in groups]
    schedule = nr.Schedule.from_pusch(puschs, (0, 1), max_groups=4, max_positions=3)
    bits = slots.random_blocks(np.random.default_rng(0), puschs)
    sent = nr.transmit_schedule(bits, schedule, 50, num_cells=2)
    rx_grid, _ = slots.through_channel(sent, 4, snr_db=20.0)
    found = assert_received_alike(nr.receive_schedule, rx_grid, schedule, estimator=filters)
    jax.tree.map(np.testing.assert_array_equal, found.unpack(), bits)


@pytest.mark.parametrize(
    ("num_antennas", "room", "equalizer"),
    [
        pytest.param(4, {}, "mmse", marks=on_gpu),
        pytest.param(64, {"max_positions": 3, "max_dmrs_length": 2}, "irc", marks=on_gpu),
    ],
)
def test_the_whole_receiver_on_random_schedules(num_antennas, room, equalizer):
    rng = np.random.default_rng(0)
    for seed in range(5):
        puschs, cells = slots.random_slot(rng, 6, 106, per_cell=8, max_layers=4)
        schedule, bits = (
            nr.Schedule.from_pusch(puschs, cells, **room),
            slots.random_blocks(rng, puschs),
        )
        sent = nr.transmit_schedule(bits, schedule, 106, num_cells=6)
        rx_grid, h = slots.through_channel(sent, num_antennas, 28.0, seed)
        # One position cannot show an offset, which would cost 256-QAM its block.
        offsets = np.angle(h[:, 0, 0, 1, 0] / h[:, 0, 0, 0, 0]) / (2 * np.pi) * 28e3
        told = [
            offsets[cell] * (len(pusch.group.dmrs.positions) == 1)
            for pusch, cell in zip(puschs, cells, strict=True)
            for _ in pusch.blocks
        ]
        options = {"equalizer": equalizer, "expected_frequency_offset": np.array(told)}
        found = assert_received_alike(nr.receive_schedule, rx_grid, schedule, **options)
        jax.tree.map(np.testing.assert_array_equal, found.unpack(), bits)

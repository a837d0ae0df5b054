"""The SRS estimator against true channels, cuPHY's method and the bound."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks import sounding as benchmark
from jaxphy import nr
from jaxphy.nr.srs.estimate import _estimate_batch
from tests import vectors
from tests.nr.srs.scenes import DELAYS, NUM_PRB, PAIR, POWERS, sound
from tests.reference import decibels, error_db, noise

REPEATED = [nr.Srs(c_srs=3, num_symbols=4, repetition=4, cyclic_shift=shift) for shift in (0, 4)]
WIDE = [nr.Srs(c_srs=22, cyclic_shift=shift) for shift in (0, 4)]
SCENES = {"narrow": (PAIR, NUM_PRB, 4), "repeated": (REPEATED, NUM_PRB, 4), "wide": (WIDE, 88, 32)}


def estimate(*arguments, **options):
    return jax.device_get(nr.estimate_srs(*arguments, **options))


@pytest.mark.parametrize("index", range(4))
def test_beats_cuphys_method_and_nears_the_bound(index):
    case, config = vectors.load(f"srs/rx_{index:02}.npz")
    scores = json.loads(case["results"].item())
    result = estimate(case["rx_grid"], [nr.Srs(**ue) for ue in config["ues"]])
    groups = 12 * case["prg_start_prb"][:, None] + np.arange(12 * config["prg_size"])
    error = error_db(result.h[..., groups].mean(axis=-1), case["h"][..., groups].mean(axis=-1))
    assert error < scores["ramp_restored_nmse_db"] - 1.5
    assert error < scores["lmmse_nmse_db"] + 2
    np.testing.assert_allclose(10 * np.log10(result.noise_var / case["noise_var"]), 0, atol=1)
    np.testing.assert_allclose(1e6 * result.delay, scores["model_timing_us"], atol=0.12)


@pytest.mark.smoke
@pytest.mark.parametrize("snr_db", [0, 20, 35])
def test_ues_on_one_comb_are_separated_and_measured(snr_db):
    late = np.array([0.4e-6, -0.2e-6])
    rx_grid, h = sound(PAIR, snr_db, late=late, gains=(1, 2))
    result = estimate(rx_grid, PAIR)
    error = decibels(abs(result.h - h) ** 2)
    assert error < -snr_db - 6
    assert abs(decibels(result.error_var) - error) < 2.5
    powers = [decibels(abs(own) ** 2) for own in np.split(h, [1], axis=1)]
    np.testing.assert_allclose(result.snr_db, np.add(powers, snr_db), atol=1.5)
    np.testing.assert_allclose(10 * np.log10(result.rsrp), powers, atol=1)
    np.testing.assert_allclose(result.delay, late + DELAYS @ POWERS, atol=70e-9)
    assert result.valid & result.detected.all() & result.noise_trusted.all() & result.sounded.all()


def test_a_ue_25_db_below_its_neighbour_keeps_its_estimate():
    rx_grid, h = sound(PAIR, 40, gains=(10 ** (-25 / 20), 1))
    result = estimate(rx_grid, PAIR)
    assert error_db(result.h[:, 0], h[:, 0]) < -18
    assert result.detected.all()


def test_a_silent_ue_is_not_detected():
    rx_grid, h = sound(PAIR, gains=(0, 1))
    result = estimate(rx_grid, PAIR)
    assert (result.detected.tolist(), result.delay[0]) == ([False, True], 0)
    assert decibels(abs(result.h[:, 0]) ** 2) < -20 - 15  # It takes up 3% of the noise at most.
    assert decibels(abs(result.h - h)[:, 1:] ** 2) < -25


def test_a_silent_ue_does_not_take_its_neighbours_late_echoes():
    ues = [PAIR[0], PAIR[1].replace(cyclic_shift=5)]  # Its second port's home is 0.69 µs late.
    rx_grid, h = sound(ues, 30, gains=(1, 0), late=0.1e-6)
    result = estimate(rx_grid, ues)
    assert result.detected.tolist() == [True, False]
    assert error_db(result.h[:, 0], h[:, 0]) < -30
    assert not result.noise_trusted[1]


@pytest.mark.parametrize("late", [-6e-6, -3.5e-6, 4e-6])
def test_ues_far_off_time_are_found_where_they_are_expected(late):
    ues = [PAIR[0], PAIR[1].replace(comb_offset=1)]
    rx_grid, h = sound(ues, 25, late=(late, -late))
    blind, told = (estimate(rx_grid, ues, expected_delay=[x, -x]) for x in (0, late))
    assert error_db(told.h, h) < -30
    np.testing.assert_allclose(told.delay, np.add([late, -late], DELAYS @ POWERS), atol=70e-9)
    assert told.noise_trusted.all()
    assert error_db(blind.h[:, 0], h[:, 0]) > -3


def test_a_ue_that_is_missed_claims_no_accuracy():
    ues = [PAIR[0], PAIR[1].replace(comb_offset=1)]
    rx_grid, h = sound(ues, 25, late=(4.5e-6, 0))
    result = estimate(rx_grid, ues)
    assert result.detected.tolist() == result.noise_trusted.tolist() == [False, True]
    assert decibels(result.error_var[:, 0]) == pytest.approx(decibels(abs(h[:, 0]) ** 2), abs=2)


@pytest.mark.parametrize(
    ("offset", "doppler", "most"), [(0, 0, -39), (1500, 0, -39), (500, 400, -33)]
)
def test_repeated_symbols_give_the_channel_on_the_last(offset, doppler, most):
    ues = REPEATED
    channel = nr.TdlChannel("TDL-C", 100e-9, doppler=doppler, frequency_offset=(offset, -offset))
    slot = nr.simulate_sounding(jax.random.key(0), ues, channel, num_prb=NUM_PRB, snr_db=25)
    result = estimate(slot.rx_grid, ues)
    error = decibels(abs(result.h - np.asarray(slot.h)[:, :, 13]) ** 2)
    assert error < most
    assert decibels(result.error_var) == pytest.approx(error, abs=2.5)
    np.testing.assert_allclose(10 * np.log10(result.noise_var), -25, atol=1.5)


def test_noise_alone_is_not_detected():
    grids = [noise((4, 14, 12 * NUM_PRB), seed) for seed in range(40)]
    assert not np.any([estimate(grid, PAIR).detected for grid in grids])


def uneven_noise(kind, seed):
    """Of unit power on average over 4 antennas."""
    white = noise((4, 14, 12 * NUM_PRB), seed)
    if kind == "one direction":
        wave = np.exp(1.3j * np.arange(4))[:, None, None] * noise(white.shape[1:], seed + 1000)
        return (0.2 * white + 0.98 * wave).astype(np.complex64)
    sizes = {"one noisy antenna": [0.2, 1.97, 0.2, 0.2], "one live antenna": [0, 2, 0, 0]}[kind]
    return np.float32(sizes)[:, None, None] * white


@pytest.mark.parametrize("kind", ["one direction", "one noisy antenna", "one live antenna"])
def test_noise_that_does_not_average_out_is_not_detected(kind):
    detected = [estimate(uneven_noise(kind, seed), PAIR).detected for seed in range(40)]
    assert np.mean(detected) < 0.03


def test_an_interferer_from_one_direction_costs_about_as_much_as_noise():
    errors = []
    for seed in range(0, 40, 2):
        rx_grid, h = sound(PAIR, 100, seed=seed)
        added = noise(rx_grid.shape, 100 + seed), uneven_noise("one direction", 100 + seed)
        errors.append([np.mean(abs(estimate(rx_grid + 0.3 * x, PAIR).h - h) ** 2) for x in added])
    white, jammed = map(decibels, np.transpose(errors))
    assert jammed < white + 1.5


def uneven_slots(scene, count, *, snr_db=20, gains=1.0, noise_db=0.0):
    """The estimates and the channels. The last two broadcast to `[antenna, symbol, subcarrier]`."""
    ues, num_prb, num_antennas = SCENES[scene]
    results, channels = [], []
    for seed in range(0, 2 * count, 2):
        clean, h = sound(ues, np.inf, num_prb=num_prb, num_antennas=num_antennas, seed=seed)
        added = 10 ** ((noise_db - snr_db) / 20) * noise(clean.shape, seed + 1)
        results.append(estimate((gains * clean + added).astype(np.complex64), ues))
        channels.append(gains * h)
    return jax.tree.map(lambda *x: np.stack(x), *results), np.stack(channels)


def on_first_quarter(scene, value, others):
    """For each antenna."""
    return np.repeat([value, others, others, others], SCENES[scene][2] // 4)[:, None, None]


def assert_reports_are_right(result, h, noise_var):
    """As means over the antennas."""
    assert result.detected.all()
    assert result.noise_trusted.mean() > 0.6
    trusted = result.noise_trusted[:, 0]
    error = decibels(abs(result.h - h)[trusted] ** 2)
    assert decibels(result.error_var[trusted]) == pytest.approx(error, abs=2)
    assert decibels(result.noise_var[trusted]) == pytest.approx(decibels(noise_var), abs=1)
    power = decibels(abs(h[trusted, :, 0]) ** 2)
    assert decibels(result.rsrp[trusted, 0]) == pytest.approx(power, abs=1)


@pytest.mark.parametrize("excess_db", [20, 40, 60])
@pytest.mark.parametrize("scene", SCENES)
def test_noisy_antennas_do_not_spoil_the_others(scene, excess_db):
    noise_db, count = on_first_quarter(scene, excess_db, 0), 2 if scene == "wide" else 8
    is_quiet = noise_db.ravel() == 0
    usual, h = uneven_slots(scene, count)
    result, _ = uneven_slots(scene, count, noise_db=noise_db)
    most = error_db(usual.h[:, is_quiet], h[:, is_quiet]) + 1
    assert error_db(result.h[:, is_quiet], h[:, is_quiet]) < most
    # Better than both least squares and no estimate at all.
    assert error_db(result.h[:, ~is_quiet], h[:, ~is_quiet]) < min(excess_db - 20 - 6, 0.3)
    assert_reports_are_right(result, h, 10 ** ((noise_db - 20) / 10))


def test_most_antennas_may_be_noisy():
    noise_db = on_first_quarter("narrow", 0, 30)
    result, h = uneven_slots("narrow", 8, noise_db=noise_db)
    assert error_db(result.h[:, 0], h[:, 0]) < -20  # That is its least squares.
    assert result.detected.all()


@pytest.mark.parametrize(
    ("gain", "noise_db"),
    [(10, 20), (4, 0), (0, -np.inf), (0, -30)],
    ids=["amplified", "loud with signal", "dead", "deaf and quiet"],
)
def test_an_antenna_of_another_gain_is_not_taken_for_a_noisy_one(gain, noise_db):
    gains, noise_db = on_first_quarter("narrow", gain, 1), on_first_quarter("narrow", noise_db, 0)
    usual, plain = uneven_slots("narrow", 8)
    result, h = uneven_slots("narrow", 8, gains=gains, noise_db=noise_db)
    assert error_db(result.h[:, 1:], h[:, 1:]) < error_db(usual.h[:, 1:], plain[:, 1:]) + 1
    if gain:
        assert error_db(result.h[:, 0], h[:, 0]) < error_db(usual.h[:, 0], plain[:, 0]) + 1
    assert_reports_are_right(result, h, 10 ** ((noise_db - 20) / 10))


def test_the_power_of_each_slot_is_right_beside_an_amplified_antenna():
    gains, noise_db = on_first_quarter("narrow", 10, 1), on_first_quarter("narrow", 20, 0)
    result, h = uneven_slots("narrow", 12, gains=gains, noise_db=noise_db)
    powers = np.mean(abs(h[:, :, 0]) ** 2, axis=(1, 2))
    np.testing.assert_allclose(10 * np.log10(result.rsrp[:, 0] / powers), 0, atol=0.6)


def test_power_that_a_noisy_antenna_may_hide_is_not_trusted():
    gains, noise_db = on_first_quarter("narrow", 10, 1), on_first_quarter("narrow", 30, 0)
    result, h = uneven_slots("narrow", 12, snr_db=3, gains=gains, noise_db=noise_db)
    misjudged = abs(10 * np.log10(result.rsrp[:, 0] / np.mean(abs(h[:, :, 0]) ** 2, axis=(1, 2))))
    assert result.detected[:, 0].all()
    assert not np.any(result.noise_trusted[:, 0] & (misjudged > 4))


@pytest.mark.parametrize("prbs", [[0], [-1], [0, -1], [7], range(8)], ids=str)
@pytest.mark.parametrize("scene", SCENES)
def test_an_interferer_on_some_prbs_is_not_trusted(scene, prbs):
    noise_db = np.zeros((SCENES[scene][1], 12))
    noise_db[list(prbs)] = 15
    result, h = uneven_slots(scene, 1 if scene == "wide" else 4, noise_db=noise_db.ravel())
    errors = abs(result.h - h) ** 2
    assert decibels(errors[..., noise_db.ravel() > 0]) > decibels(errors[..., 120:150]) + 3
    assert result.detected.all()
    assert not result.noise_trusted.any()


@pytest.mark.parametrize("snr_db", [5, 30])
@pytest.mark.parametrize("scene", SCENES)
def test_even_noise_is_trusted(scene, snr_db):
    result, _ = uneven_slots(scene, 3 if scene == "wide" else 20, snr_db=snr_db)
    assert result.noise_trusted.mean() > 0.94


def test_a_neighbours_flank_on_few_pilots_is_not_detected():
    ues = [nr.Srs(c_srs=0, comb=4, cyclic_shift=shift) for shift in (0, 3, 6, 9)]
    grids = [sound(ues, 10, gains=(1, 0, 1, 0), num_prb=4, seed=2 * i)[0] for i in range(40)]
    detected = estimate(np.stack(grids), ues).detected
    assert detected[:, ::2].mean() > 0.95
    assert detected[:, 1::2].mean() < 0.05


def test_an_unlisted_ue_far_from_the_listed_shift_is_not_taken_for_an_echo():
    rx_grid, h = sound([PAIR[0], PAIR[0].replace(cyclic_shift=6), PAIR[1].replace(comb_offset=1)])
    result = estimate(rx_grid, [PAIR[0], PAIR[1].replace(comb_offset=1)])
    assert error_db(result.h[:, 0], h[:, 0]) < -26


def test_another_sequence_on_the_comb_counts_as_noise():
    ues = [PAIR[0], PAIR[1].replace(sequence_id=7, cyclic_shift=0)]
    rx_grid, h = sound(ues, 30, gains=(1, 0.1))
    result = estimate(rx_grid, ues)
    assert error_db(result.h[:, 0], h[:, 0]) < -24
    assert abs(decibels(result.noise_var[0]) + 20) < 3
    assert not result.noise_trusted.any()


def test_an_srs_that_is_not_due_is_not_estimated():
    ues = [PAIR[0].replace(offset=1, cyclic_shift=3), PAIR[1]]
    rx_grid, h = sound(ues)
    result = estimate(rx_grid, ues)
    assert result.valid & ~result.sounded[0, 0].any() & ~result.h[:, 0].any()
    assert np.isposinf(result.error_var[0, 0]).all()
    assert (result.detected.tolist(), result.rsrp[0]) == ([False, True], 0)
    assert decibels(abs(result.h - h)[:, 1:] ** 2) < -25


def test_new_slots_sequences_shifts_and_places_do_not_compile():
    estimate(sound(PAIR)[0], PAIR)
    before = _estimate_batch._cache_size()
    changes = {"slot_number": 6, "frame_number": 9, "sequence_id": 77, "start_symbol": 3}
    ues = [
        ue.replace(**changes, comb_offset=3, cyclic_shift=2 + 3 * i) for i, ue in enumerate(PAIR)
    ]
    rx_grid, h = sound(ues)
    moved = [ue.replace(n_shift=40) for ue in ues]
    assert error_db(estimate(rx_grid, moved, grid_start_prb=40).h, h) < -25
    assert _estimate_batch._cache_size() == before


def test_unlike_ues_keep_their_order_and_their_prbs():
    """The first and the last hop through half of their band, and the second stays put."""
    hopping = nr.Srs(c_srs=3, b_srs=1, num_symbols=4, repetition=2, hopping="group", comb=4)
    still = nr.Srs(c_srs=0, n_shift=5, start_symbol=2, num_ports=2)
    ues = [hopping, still, hopping.replace(cyclic_shift=6)]
    rx_grid, h = sound(ues, 30)
    rx_grid[:, 3:10] = np.nan
    result = estimate(rx_grid, ues)
    sent = np.asarray(nr.srs_grid(ues, NUM_PRB))
    sounded = sent.any(axis=1).reshape(4, NUM_PRB, 12).any(axis=2).repeat(12, axis=1)
    np.testing.assert_array_equal(result.sounded[0], sounded)
    assert sounded.sum(axis=1).tolist() == [96, 48, 48, 96]
    assert not result.h[:, ~sounded].any()
    assert error_db(result.h[:, sounded], h[:, sounded]) < -30
    np.testing.assert_allclose(result.error_var[0, :, -1], result.rsrp[[0, 1, 1, 2]], rtol=1e-5)
    np.testing.assert_allclose(10 * np.log10(result.noise_var), -30, atol=2)


def test_every_shift_of_a_narrow_comb_can_be_in_use():
    ues = [nr.Srs(c_srs=0, comb=4, num_ports=4, cyclic_shift=shift) for shift in range(3)]
    h = noise((4, 12, 1)).repeat(48, axis=2)
    result = estimate(np.einsum("apk,psk->ask", h, nr.srs_grid(ues, 4)), ues)
    assert error_db(result.h, h) < -10
    assert not result.noise_trusted.any()


@pytest.mark.parametrize("flat", [False, True])
def test_a_wide_band_is_precise_at_a_high_snr(flat):
    ues = WIDE
    rx_grid, h = sound(ues, 45, late=(2e-6, -1e-6), num_prb=88, num_antennas=32)
    if flat:  # One large eigenvalue is the hardest case for float32.
        h = h[..., :1].repeat(12 * 88, axis=2)
        rx_grid = np.einsum("apk,psk->ask", h, nr.srs_grid(ues, 88))
    result = estimate(rx_grid, ues)
    assert error_db(result.h, h) < -48
    np.testing.assert_allclose(result.rsrp, np.mean(abs(h) ** 2, axis=(0, 2)), rtol=0.15)


@pytest.mark.parametrize("scale", [1e-30, 1e25])
def test_the_estimate_follows_the_scale(scale):
    rx_grid, _ = sound(PAIR)
    plain, scaled = estimate(rx_grid, PAIR), estimate(rx_grid * np.float32(scale), PAIR)
    assert error_db(scaled.h.astype(complex) / scale, plain.h) < -60
    np.testing.assert_allclose(scaled.snr_db, plain.snr_db, atol=0.01)


def test_a_batch_of_traced_half_precision_slots_flags_the_invalid_ones():
    rx_grid, _ = sound(PAIR)
    halves = np.stack([rx_grid.real, rx_grid.imag], axis=-1).astype(np.float16)

    def with_second(shift, n_shift, frame):
        second = PAIR[1].replace(cyclic_shift=shift, n_shift=n_shift, frame_number=frame)
        return nr.estimate_srs(halves, [PAIR[0], second])

    values = np.array([[3, 0, 0], [6, 0, 0], [12, 0, 0], [3, 1, 0], [3, 0, 1]])
    with jax.enable_x64():
        result = jax.device_get(jax.jit(with_second)(*values.T))
    assert result.valid.tolist() == [True, False, False, False, False]
    assert {x.dtype.name for x in jax.tree.leaves(result)} == {"complex64", "float32", "bool"}
    assert error_db(result.h[0], estimate(rx_grid, PAIR).h) < -55
    assert np.isnan(result.h[1:]).all() & np.isnan(result.snr_db[1:]).all()


@pytest.mark.slow
def test_the_gradient_matches_differences_and_is_finite_in_silence():
    (rx_grid, h), step = sound(PAIR, 10), 0.01 * noise((4, 14, 12 * NUM_PRB), 5)

    def loss(result):
        return jnp.sum(abs(result.h - h) ** 2) + result.snr_db.sum() + result.error_var.sum()

    gradient = jax.jit(jax.grad(lambda grid: loss(nr.estimate_srs(grid, PAIR))))
    above, below = (loss(estimate(rx_grid + sign * step, PAIR)) for sign in (1, -1))
    slope = np.sum(np.asarray(gradient(rx_grid)) * step).real
    np.testing.assert_allclose(slope, (above - below) / 2, rtol=0.05)
    assert np.isfinite(gradient(0 * rx_grid)).all()
    uneven = np.stack([0 * rx_grid[0], 1e4 * step[1], *rx_grid[2:]])
    assert np.isfinite(gradient(uneven)).all()


@pytest.mark.slow
def test_the_gradient_of_repeated_symbols_is_finite_without_noise():
    ue = nr.Srs(c_srs=0, num_symbols=2, repetition=2)
    gradient = jax.jit(jax.grad(lambda grid: jnp.sum(abs(nr.estimate_srs(grid, ue).h - 1) ** 2)))
    flat = np.asarray(nr.srs_grid(ue, 4)).repeat(2, axis=0)
    assert all(np.isfinite(gradient(grid)).all() for grid in (flat, 0 * flat))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (PAIR[1].replace(cyclic_shift=6), "UEs 0 and 1 collide on symbol 13.*cyclic shift 0"),
        (PAIR[0].replace(sequence_id=30), "UEs 0 and 1 collide"),
        (PAIR[1].replace(n_shift=4), "collide.*from different first PRBs"),
        (PAIR[1].replace(n_shift=9), "UE 1, on PRBs 9..24, leaves the grid"),
    ],
)
def test_colliding_ues_are_refused(other, message):
    with pytest.raises(ValueError, match=message):
        nr.estimate_srs(np.zeros((1, 14, 12 * 24), np.complex64), [PAIR[0], other])


@pytest.mark.parametrize(
    ("delay", "message"), [(1.0, "seconds"), ([0, 0, 0], "axis of the 2 UEs"), (np.nan, "expected")]
)
def test_a_wrong_expected_delay_is_refused(delay, message):
    with pytest.raises(ValueError, match=message):
        nr.estimate_srs(np.zeros((1, 14, 12 * NUM_PRB), np.complex64), PAIR, expected_delay=delay)


@pytest.mark.kernel
@pytest.mark.gpu
def test_the_kernel_and_xla_agree():
    rx_grid, _ = sound(PAIR)
    results = [estimate(rx_grid, PAIR, implementation=way).h for way in ("pallas", "xla")]
    assert error_db(*results) < -60


@pytest.mark.slow
def test_the_benchmark_gives_rows_and_refuses_a_wrong_result(monkeypatch):
    monkeypatch.setattr(benchmark, "_NUM_DRAWS", 2)
    assert benchmark.error_row(benchmark.Layout(2, 0, 2, 1, 1))[:3] == [2, 4, 2]
    assert benchmark.uneven_row(benchmark.Layout(2, 0, 2, 1, 1))[-1] == "0%"
    monkeypatch.setattr(benchmark, "_NUM_PRB", NUM_PRB)
    monkeypatch.setattr(benchmark, "_SNR_DB", 0.0)
    monkeypatch.setattr(benchmark.timing, "num_input_sets", lambda _: 1)
    with pytest.raises(SystemExit, match="wrong result"):
        benchmark.time_row("pair", PAIR, 4)

import functools

import jax
import numpy as np
import pytest

from benchmarks import adaptive
from jaxphy import nr
from tests import vectors
from tests.nr.adaptive import joint_lmmse
from tests.reference import decibels, noise

TWO_SYMBOLS = nr.Dmrs((2, 11))
TWO_UES = nr.UeGroup(TWO_SYMBOLS, 6, ports=(0, 1, 2, 3), layers_per_ue=(1, 3))
FADING = nr.TdlChannel("TDL-C", 300e-9, doppler=100)


def simulate(group, channel, snr_db, num_slots=12, num_antennas=4):
    keys = jax.random.split(jax.random.key(7), num_slots)
    slots = nr.simulate_slot(keys, group, channel, num_antennas=num_antennas, snr_db=snr_db)
    return jax.device_get(slots)


def check_against_the_bound(group, channel, snr_db, most_loss, **sizes):
    slots = simulate(group, channel, snr_db, **sizes)
    result = jax.device_get(nr.estimate_adaptive(slots.rx_grid, group))
    best = joint_lmmse.estimate(slots.rx_grid, group, channel, 10 ** (-snr_db / 10))
    error = decibels(abs(result.h - slots.h) ** 2)
    assert -0.2 < error - decibels(abs(best - slots.h) ** 2) < most_loss
    assert decibels(result.error_var) == pytest.approx(error, abs=2)
    assert decibels(result.noise_var) == pytest.approx(-snr_db, abs=1)
    return result, error


@functools.cache
def error_without_offsets():
    return check_against_the_bound(TWO_UES, FADING, 20, 1)[1]


@pytest.mark.slow
def test_sionnas_slots_come_close_to_the_best_linear_estimator():
    gains, losses, ber_ratios = [], [], []
    for index in range(11):
        case, pusch, scores = vectors.slot_case(index)
        group = pusch.group
        result = nr.estimate_adaptive(case["rx_grid"], group, grid_start_prb=group.start_prb)
        allocated = np.s_[..., group.start_symbol : group.start_symbol + group.num_symbols, :]
        truth, result = case["channel"][allocated], jax.device_get(result)
        error = decibels(abs(result.h[allocated] - truth) ** 2)
        assert decibels(result.error_var[allocated]) == pytest.approx(error, abs=2)
        assert decibels(result.noise_var / case["noise_var"]) == pytest.approx(0, abs=1)
        nmse = error - decibels(abs(truth) ** 2)
        gains.append(scores["lmmse_ft"]["nmseDb"] - nmse)
        losses.append(nmse - scores["joint_lmmse"]["nmseDb"])
        ber_ratios.append(
            vectors.uncoded_ber(case, pusch, result) / scores["lmmse_ft"]["uncodedBER"]
        )
    assert np.exp(np.mean(np.log(ber_ratios))) < 0.8
    assert np.mean(gains) > 3.4
    assert np.mean(losses) < 0.4
    assert max(losses) < 1.3


@pytest.mark.parametrize(
    ("model", "spread", "doppler", "snr_db"),
    [
        ("TDL-A", 30e-9, 5, 0),
        ("TDL-B", 100e-9, 500, 15),
        ("TDL-C", 500e-9, 50, 30),
        ("TDL-C", 100e-9, 1200, 20),
        ("TDL-B", 200e-9, 20, 45),
        ("TDL-C", 300e-9, 100, 55),
    ],
)
@pytest.mark.optimized
@pytest.mark.slow
def test_any_channel_comes_close_to_the_bound(model, spread, doppler, snr_db):
    check_against_the_bound(TWO_UES, nr.TdlChannel(model, spread, doppler=doppler), snr_db, 1.3)


@pytest.mark.parametrize(
    ("late", "detuned"),
    [((0, 1e-6), (0, 0)), ((-0.7e-6, 1.2e-6), (0, 0)), ((0.5e-6, 0), (400, -250))],
)
@pytest.mark.optimized
@pytest.mark.slow
def test_offsets_are_measured_for_each_ue_and_cost_little(late, detuned):
    channel = FADING.replace(timing_offset=late, frequency_offset=detuned)
    result, error = check_against_the_bound(TWO_UES, channel, 20, 1)
    assert error < error_without_offsets() + 1
    mean_delay = 0.729 * 300e-9  # of TR 38.901's Table 7.7.2-3
    np.testing.assert_allclose(result.delay.mean(0), np.add(late, mean_delay), atol=50e-9)
    np.testing.assert_allclose(result.delay_spread.mean(0), 300e-9, rtol=0.2)
    np.testing.assert_allclose(result.doppler.mean(0), 100, rtol=0.25)
    np.testing.assert_allclose(result.frequency_offset.mean(0), detuned, atol=25)
    np.testing.assert_allclose(result.tap_powers.sum(-1).mean(0), 1, rtol=0.25)


@pytest.mark.optimized
@pytest.mark.slow
def test_a_noisy_antenna_does_not_choose_the_offset():
    slots = simulate(TWO_UES, FADING.replace(frequency_offset=(900, -700)), 20)
    rx_grid = slots.rx_grid.copy()
    rx_grid[:, 0] += 300 * noise(rx_grid[:, 0].shape)
    errors = abs(np.asarray(nr.estimate_adaptive(rx_grid, TWO_UES).h) - slots.h) ** 2
    assert decibels(errors[:, 1:]) < error_without_offsets() + 1


@pytest.mark.parametrize(
    "group",
    [
        nr.UeGroup(nr.Dmrs((2, 7, 11), 1, 2, 3), 5, ports=(0, 1, 4), n_id=9),
        *(
            pytest.param(group, marks=pytest.mark.slow)
            for group in (
                nr.UeGroup(TWO_SYMBOLS, 4, ports=(0, 1, 2, 3)),
                nr.UeGroup(nr.Dmrs((2, 3, 10, 11), 2), 4, ports=(0, 1, 4, 5), layers_per_ue=(2, 2)),
                nr.UeGroup(nr.Dmrs((2, 3, 10, 11), 2, 2, 2), 4, ports=(3,)),
                nr.UeGroup(nr.Dmrs((2, 11), transform_precoding=True, hopping="group"), 4),
            )
        ),
    ],
    ids=["type 2", "four layers", "time codes", "double", "transform precoding"],
)
def test_any_pattern_comes_close_to_the_bound(group):
    check_against_the_bound(group, FADING, 15, 1.3, num_slots=32)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("doppler", "offset", "snr_db", "most"),
    [(30, 0, 15, -34), (30, 1200, 15, -34), (30, 1200, 32, -50), (500, 0, 26, -25.5)],
    ids=["apart", "apart and turning", "turning", "fast"],
)
def test_eight_layers_on_a_wide_band_keep_their_time_codes_apart(doppler, offset, snr_db, most):
    """The pilots alone gain 6 dB, and the band at least 12. Two positions miss −28 dB at 500 Hz."""
    group = nr.UeGroup(nr.Dmrs((2, 3, 10, 11), 2), 106, ports=range(8), layers_per_ue=(4, 4))
    apart = {"frequency_offset": (offset, -offset), "timing_offset": (1e-6, 0)}
    channel = nr.TdlChannel("TDL-A", 30e-9, doppler=doppler, **apart)
    slots = simulate(group, channel, snr_db, num_slots=2)
    result = jax.device_get(nr.estimate_adaptive(slots.rx_grid, group))
    error = decibels(abs(result.h - slots.h) ** 2)
    assert error < most
    assert decibels(result.error_var) == pytest.approx(error, abs=2)


@pytest.mark.slow
@pytest.mark.optimized
def test_four_pilots_a_symbol_lose_little_more():
    group = nr.UeGroup(nr.Dmrs((2, 11), 1, 2, 1), 1)
    check_against_the_bound(group, FADING, 15, 1.5, num_slots=1024)


@pytest.mark.slow
def test_a_wide_allocation_gains_from_few_paths():
    group = nr.UeGroup(TWO_SYMBOLS, 273, ports=(0, 1, 2, 3))
    slots = simulate(group, FADING.replace(timing_offset=0.4e-6), 20, num_slots=2)
    result = jax.device_get(nr.estimate_adaptive(slots.rx_grid, group))
    errors = abs(result.h - slots.h) ** 2
    assert decibels(errors) < adaptive.bound_db(273, FADING, 20) + 2.5
    assert decibels(errors.reshape(-1, 273, 12).mean((0, 2)).max()) < -35
    assert decibels(result.error_var) == pytest.approx(decibels(errors), abs=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spread", "snr_db", "most_loss"),
    [(150e-9, 20, 1), (200e-9, 20, 1), (300e-9, 20, 1), (600e-9, 35, 2.5)],
)
def test_more_paths_than_taps_are_filtered_in_windows(spread, snr_db, most_loss):
    group = nr.UeGroup(TWO_SYMBOLS, 273, ports=(0, 1, 2, 3))
    channel = adaptive.dense_channel(spread)
    slots = simulate(group, channel, snr_db, num_slots=2)
    errors = abs(np.asarray(nr.estimate_adaptive(slots.rx_grid, group).h) - slots.h) ** 2
    bound = adaptive.bound_db(273, channel, snr_db)
    assert decibels(errors) < bound + most_loss
    assert decibels(errors.reshape(-1, 273, 12).mean((0, 2))[1:-1].max()) < bound + most_loss + 4


@pytest.mark.slow
def test_a_new_precoder_in_each_group_costs_nothing():
    group = nr.UeGroup(TWO_SYMBOLS, 11, ports=(0, 1), prg_size=4)
    h = simulate(group, FADING, 20).h
    turned = h * np.repeat([1, -1j, -1], [48, 48, 36]).astype(np.complex64)

    def error(h):
        rx_grid = nr.apply_channel(jax.random.key(0), nr.dmrs_grid(group), h, 20)
        return decibels(abs(np.asarray(nr.estimate_adaptive(rx_grid, group).h) - h) ** 2)

    assert error(turned) < min(error(h) + 0.3, -28)


@pytest.mark.optimized
@pytest.mark.slow
def test_ues_with_different_sequences_are_separated():
    group = TWO_UES.replace(ports=(0, 0, 2, 3), n_id=(1, 2, 2, 2))
    check_against_the_bound(group, FADING.replace(timing_offset=(0, 1e-6)), 30, 1.3)


@pytest.mark.slow
@pytest.mark.optimized
def test_with_few_pilots_an_offset_is_not_taken_for_speed():
    group, sizes = nr.UeGroup(TWO_SYMBOLS, 2), {"num_slots": 256, "num_antennas": 1}
    errors = [
        check_against_the_bound(group, FADING.replace(frequency_offset=hz), 20, 2, **sizes)[1]
        for hz in (0, 400)
    ]
    assert errors[1] < errors[0] + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "group",
    [
        nr.UeGroup(nr.Dmrs((3,)), 4),
        nr.UeGroup(nr.Dmrs((2, 3), 2), 4, ports=range(8), layers_per_ue=(4, 4)),
    ],
    ids=["one symbol", "both time codes"],
)
def test_one_position_shows_no_motion(group):
    still = FADING.replace(doppler=0)
    result, _ = check_against_the_bound(group, still, 15, 1.3, num_slots=32)
    assert not result.doppler.any()
    assert not result.frequency_offset.any()

"""The adaptive estimator on slots that it was not tuned on, and on hard ones."""

import json

import jax
import numpy as np
import pytest

from benchmarks import accuracy, random_links, unseen_slots
from jaxphy import nr
from tests import vectors
from tests.nr.adaptive.test_accuracy import simulate
from tests.reference import decibels, noise

pytestmark = pytest.mark.slow
# Sionna 2.2.0's NMSE in dB, from `python -m benchmarks unseen`.
SIONNAS_LMMSE = [
    *(-26.03, -15.30, -28.36, -23.19, -18.01, -25.57),
    *(-26.91, -20.01, -22.36, -34.38, -33.61, -17.18),
]


def test_it_beats_sionnas_lmmse_on_unseen_slots():
    errors = [
        case.error_db(nr.estimate_adaptive(case.slots.rx_grid, case.group).h)
        for case in unseen_slots.cases()
    ]
    assert np.mean(np.subtract(SIONNAS_LMMSE, errors)) > 1.5


@pytest.mark.optimized
@pytest.mark.parametrize("seed", [(20261231, 0), (20261231, 2), (20270104, 7)])
def test_it_keeps_up_with_the_default_on_random_links(seed):
    rng = np.random.default_rng(seed)
    layout = random_links.draw_layout(rng)
    for _ in range(12):
        found = accuracy.errors(layout, random_links.draw_condition(rng, layout), 32)
        assert found.behind < 1
        assert abs(found.noise) < 2
        assert max(found.adaptive.noise, found.adaptive.error) < 2


@pytest.mark.parametrize(
    ("dmrs", "channel", "num_antennas"),
    [
        # The error lies between the pilots.
        (
            nr.Dmrs((2, 7, 11), config_type=2),
            nr.TdlChannel("TDL-B", 24e-9, doppler=5, timing_offset=0.7e-6),
            1,
        ),
        # The offset could pass for fast fading.
        (nr.Dmrs((2, 11)), nr.TdlChannel("TDL-A", 30e-9, doppler=270, frequency_offset=-1070), 2),
        (nr.Dmrs((2, 7, 11)), nr.TdlChannel("TDL-C", 1e-7, doppler=450, frequency_offset=1800), 1),
    ],
)
def test_it_keeps_up_with_the_default_on_one_prb(dmrs, channel, num_antennas):
    group = nr.UeGroup(dmrs, 1)
    slots = simulate(group, channel, 34, 256, num_antennas)
    adaptive, default = (
        decibels(abs(estimator(slots.rx_grid, group).h - slots.h) ** 2)
        for estimator in (nr.estimate_adaptive, nr.channel_state)
    )
    assert adaptive < default + 1


@pytest.mark.parametrize(
    ("symbols", "offset", "expected"),
    [((2, 7, 11), -2200, 0), ((2, 7, 11), 7000, 0), ((2, 11), 1200, 0), ((2, 11), 4000, 3500)],
)
def test_one_antenna_follows_a_large_offset(symbols, offset, expected):
    group = nr.UeGroup(nr.Dmrs(symbols), 5)
    slots = simulate(group, nr.TdlChannel("TDL-A", 1e-9, frequency_offset=offset), 20, 64, 1)
    found = nr.estimate_adaptive(slots.rx_grid, group, expected_frequency_offset=expected)
    error = decibels(abs(found.h - slots.h) ** 2)
    assert error < -35
    assert decibels(found.error_var) == pytest.approx(error, abs=2)
    assert decibels(found.noise_var) == pytest.approx(-20, abs=0.5)
    assert np.median(found.frequency_offset) == pytest.approx(offset, abs=10)


def test_one_antenna_and_two_positions_cannot_vouch_for_the_variances():
    group = nr.UeGroup(nr.Dmrs((2, 11)), 5)
    channel = nr.TdlChannel("TDL-C", 30e-9, doppler=400, frequency_offset=700)
    slots = simulate(group, channel, 25, 64, 1)
    assert not nr.estimate_adaptive(slots.rx_grid, group).variances_trusted.any()


def test_one_prb_cannot_vouch_for_the_variances():
    group = nr.UeGroup(nr.Dmrs((2, 7, 11), config_type=2), 1)
    slots = simulate(group, nr.TdlChannel("TDL-D", 180e-9, doppler=50), 35, 256, 1)
    assert not nr.estimate_adaptive(slots.rx_grid, group).variances_trusted.any()


def test_a_recorded_slot_shows_its_snr():
    capture, config = vectors.load("captures/amarisoft.npz")
    results = json.loads(capture["results"].item())
    carrier = nr.Carrier(30e3, 51, fft_size=768, frequency=config["carrier_frequency"])
    samples = capture["samples"][:, results["slot_start"] :][:, : carrier.num_samples(18)]
    group = nr.UeGroup(nr.Dmrs((2, 7, 11)), 1, start_prb=1, slot_number=18, n_id=500)
    found = nr.estimate_adaptive(nr.ofdm_demodulate(samples, carrier, 18), group)
    assert decibels(abs(found.h) ** 2) - decibels(found.noise_var) == pytest.approx(19, abs=2)
    assert found.frequency_offset[0] == pytest.approx(results["frequency_offset"], abs=30)


PAIR = nr.UeGroup(nr.Dmrs((2, 11)), 8, ports=(0, 1), layers_per_ue=(1, 1))


@pytest.mark.parametrize("late", [0, 1.5e-6, -1.5e-6])
def test_an_unlisted_port_is_no_echo(late):
    slots = simulate(PAIR, nr.TdlChannel("TDL-C", 100e-9, doppler=50, timing_offset=(0, late)), 20)
    found = jax.device_get(nr.estimate_adaptive(slots.rx_grid, nr.UeGroup(PAIR.dmrs, 8)))
    assert decibels(abs(found.h - slots.h[:, :, :1]) ** 2) < -32
    assert decibels(found.noise_var) == pytest.approx(decibels(abs(slots.h[:, :, 1]) ** 2), abs=1)


@pytest.mark.parametrize("snr_db", [10, 20])
def test_an_unlisted_port_on_a_wide_band_does_not_hide_the_noise(snr_db):
    both = PAIR.replace(num_prb=59)
    slots = simulate(both, nr.TdlChannel("TDL-C", 100e-9, doppler=100), snr_db, num_slots=4)
    found = jax.device_get(nr.estimate_adaptive(slots.rx_grid, nr.UeGroup(PAIR.dmrs, 59)))
    error = decibels(abs(found.h - slots.h[:, :, :1]) ** 2)
    assert error < -snr_db - 15
    assert decibels(found.error_var) == pytest.approx(error, abs=2)
    np.testing.assert_allclose(found.delay_spread.mean(), 100e-9, rtol=0.4)


@pytest.mark.parametrize(
    ("model", "doppler", "snr_db", "trusted"),
    [("TDL-C", 100, 20, True), ("TDL-D", 20, 5, False), ("TDL-D", 400, 35, False)],
)
def test_it_says_when_paths_may_hide_beside_a_direct_one(model, doppler, snr_db, trusted):
    slots = simulate(PAIR, nr.TdlChannel(model, 150e-9, doppler=doppler), snr_db)
    found = nr.estimate_adaptive(slots.rx_grid, PAIR)
    np.testing.assert_array_equal(found.variances_trusted, trusted)


@pytest.mark.parametrize(("spread", "trusted"), [(300e-9, True), (1e-6, False)])
def test_it_says_when_echoes_are_too_late_for_its_variances(spread, trusted):
    slots = simulate(PAIR, nr.TdlChannel("TDL-C", spread, doppler=50), 40)
    found = nr.estimate_adaptive(slots.rx_grid, PAIR)
    np.testing.assert_array_equal(found.variances_trusted, trusted)


@pytest.mark.parametrize(("over_noise_db", "trusted"), [(-6, True), (6, False), (20, False)])
def test_it_says_when_an_interferer_spoils_its_variances(over_noise_db, trusted):
    slots = simulate(PAIR, nr.TdlChannel("TDL-C", 300e-9, doppler=20), 40)
    rx_grid = np.asarray(slots.rx_grid)
    direction = np.exp(1.3j * np.arange(rx_grid.shape[1]))[:, None, None]
    interference = 10 ** ((over_noise_db - 40) / 20) * direction * noise(rx_grid[:, :1].shape)
    found = nr.estimate_adaptive((rx_grid + interference).astype(np.complex64), PAIR)
    np.testing.assert_array_equal(found.variances_trusted, trusted)

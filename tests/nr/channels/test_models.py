"""AWGN, profiles, the standard's names, Annex G's correlation and its train."""

import jax
import numpy as np
import pytest
from scipy import integrate

from jaxphy import nr
from tests.reference import error_db

KEY = jax.random.key(0)
KEYS = jax.random.split(KEY, 3000)
ONE = nr.UeGroup(nr.Dmrs((2, 11)), 1)
THREE = nr.UeGroup(nr.Dmrs((2, 11)), 4, ports=(0, 1, 2), layers_per_ue=(2, 1))
SYMBOLS = 0.5e-3 / 14 * np.arange(14)


def test_awgn_has_gain_one_and_keeps_layers_apart():
    h = np.asarray(nr.sample_channel(KEY, THREE, " awgn"))
    gains = np.array([[1, 1, 1], [1, 1j, -1], [1, -1, 1], [1, -1j, -1]])
    np.testing.assert_allclose(h, np.broadcast_to(gains[..., None, None], h.shape), atol=1e-6)


@pytest.mark.slow
def test_a_key_keeps_its_tdl_draw():
    """Stored results and the docs' tables depend on it. These are from before `ChannelModel`."""
    settings = {"antenna_correlation": 0.3, "layer_correlation": 0.2, "timing_offset": 1e-7}
    channel = nr.TdlChannel("TDL-D", 3e-7, doppler=300, frequency_offset=100, **settings)
    slot = jax.device_get(nr.simulate_slot(KEY, THREE, channel))
    h = [-0.28664 - 0.56114j, 0.88898 + 0.32098j, 0.23468 + 0.8575j]
    np.testing.assert_allclose(slot.h[3, :, 13, 40], h, atol=1e-4)
    received = [-1.08397 + 1.9867j, 0.29536 + 0.78244j, 1.47022 + 0.6854j]
    np.testing.assert_allclose(slot.rx_grid[0, :3, 5], received, atol=1e-4)


def test_a_profile_has_its_own_taps_and_unit_power():
    profile = nr.DelayProfile([2e-6, 5e-6], [10, 7], direct_power_db=13)
    h = np.asarray(nr.sample_channel(KEYS[:1000], ONE, nr.TdlChannel(profile)))[:, :, 0, 0]
    echoes = np.exp(-2j * np.pi * np.outer(30e3 * (np.arange(12) - 6), [2e-6, 5e-6, 0]))
    gains = np.linalg.lstsq(echoes, h.reshape(-1, 12).T)[0]
    assert error_db(echoes @ gains, h.reshape(-1, 12).T) < -100
    powers = 10 ** np.array([1, 0.7, 1.3]) / 34.9645
    np.testing.assert_allclose(np.mean(abs(gains) ** 2, axis=1), powers, rtol=0.05)
    np.testing.assert_allclose(abs(gains[2]) ** 2, powers[2], rtol=1e-3)


def settings(channel):
    return channel.model, channel.doppler.tolist(), channel.correlation


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("TDLC300-100", ("TDL-C300", 100, "low")),
        ("TDLA30-10 Low", ("TDL-A30", 10, "low")),
        ("tdlb100-400 high", ("TDL-B100", 400, "high")),
        ("TDL-C300-100 Medium", ("TDL-C300", 100, "medium")),
        (" tdl_d30 ", ("TDL-D30", 0, "low")),
    ],
)
def test_the_standards_spellings(name, expected):
    assert settings(nr.TdlChannel(name)) == settings(nr.UeChannel(name).channel) == expected


def test_replace_takes_what_a_name_sets_and_keeps_the_rest():
    channel = nr.TdlChannel("TDLC300-100 High", timing_offset=1e-6)
    assert settings(channel.replace(doppler=5)) == ("TDL-C300", 5, "high")
    assert settings(channel.replace(model="tdla30")) == ("TDL-A30", 100, "high")
    assert settings(channel.replace(model="TDLA30-10 Low")) == ("TDL-A30", 10, "low")
    assert channel.replace(model="TDLB100-400").timing_offset == np.float32(1e-6)
    scaled = nr.TdlChannel("TDL-C", 1e-7, doppler=(5, 900))
    fixed = scaled.replace(model="TDLB100-400", delay_spread=None)
    assert settings(fixed) == ("TDL-B100", 400, "low")


def test_correlation_of_uniform_arrays():
    # 0.9 and 0.3 to the powers 1/9, 4/9 and 1.
    of_gnb = [1, 0.988361, 0.954253, 0.9]
    np.testing.assert_allclose(nr.correlation_matrix("high", 4)[0], of_gnb, atol=1e-6)
    np.testing.assert_allclose(
        nr.correlation_matrix("medium", 1, 4)[0], [1, 0.874787, 0.585611, 0.3], atol=1e-6
    )
    medium = [[1, 0.9, 0.3, 0.27], [0.9, 1, 0.27, 0.3], [0.3, 0.27, 1, 0.9], [0.27, 0.3, 0.9, 1]]
    np.testing.assert_allclose(nr.correlation_matrix("medium", 2, 2), medium)
    loaded = [1, 0.9883, 0.9542, 0.8999, 0.8999, 0.8894, 0.8587, 0.8099]
    np.testing.assert_allclose(nr.correlation_matrix("high", 4, 2)[0], loaded, atol=5e-5)
    assert nr.correlation_matrix("medium", 4, 4)[0, 3] == pytest.approx(0.9 / 1.00012)
    for level in ("low", "cross-low"):
        np.testing.assert_array_equal(nr.correlation_matrix(level, 8, 2), np.eye(16))


def test_correlation_of_crossed_pairs():
    matrix = nr.correlation_matrix("cross-medium", 4, 4).reshape((2,) * 8)
    for index in np.ndindex(matrix.shape):
        p, i, q, j, p2, i2, q2, j2 = index
        slants = 0 if p != p2 else 1 if q == q2 else (-0.2, 0.2)[p]
        assert matrix[index] == pytest.approx(0.6 ** (i != i2) * 0.3 ** (j != j2) * slants)
    np.testing.assert_allclose(nr.correlation_matrix("cross-high", 2), [[1, -0.3], [-0.3, 1]])


@pytest.mark.parametrize("level", [pytest.param("medium", marks=pytest.mark.slow), "cross-high"])
def test_draws_correlate_within_each_ue(level):
    channel = nr.TdlChannel(nr.DelayProfile([0, 1e-6], [0, 0]), correlation=level)
    h = np.asarray(nr.sample_channel(KEYS, THREE.replace(num_prb=1), channel))[..., 3, 5]
    links = h.transpose(2, 1, 0).reshape(12, -1)
    expected = np.zeros((12, 12))
    expected[:8, :8] = nr.correlation_matrix(level, 4, 2)
    expected[8:, 8:] = nr.correlation_matrix(level, 4, 1)
    np.testing.assert_allclose(links @ links.conj().T / len(KEYS), expected, atol=0.06)


def train_shift(time, apart, aside, speed, doppler):
    come = speed * time % (2 * apart)
    ahead = np.where(come <= apart, apart / 2 - come, come - 1.5 * apart)
    return doppler * ahead / np.hypot(aside, ahead)


@pytest.mark.parametrize(
    ("scenario", "track", "doppler", "speed"),
    [(1, (700, 150), 2334, 97.25), (3, (300, 2), 3334, 139)],
)
def test_the_trains_phase_is_the_integral_of_its_shift(scenario, track, doppler, speed):
    # Anywhere, then past a base station and across each end of the track.
    marks = np.array([0.5, 1, 1.5, 2]) * track[0] / speed - 2e-4
    starts = np.append(np.linspace(0, 20, 37), marks)
    channel = nr.TrainChannel(scenario, doppler=doppler, speed=speed, position=0)
    h = np.asarray(nr.sample_channel(KEY, ONE, channel, time=starts))[:, 3, 0, :, 7]

    times = starts[:, None] + SYMBOLS
    fine = np.union1d(np.linspace(0, 21, 10**6), times)
    turns = integrate.cumulative_trapezoid(
        train_shift(fine, *track, speed, doppler), fine, initial=0
    )
    ratio = h * np.exp(-2j * np.pi * np.interp(times, fine, turns))
    assert abs(ratio - ratio[:, :1]).max() < 1e-3
    # Float32 places the train to 0.1 mm.
    assert abs(ratio - 1).max() < 0.03


@pytest.mark.slow
def test_a_key_puts_the_train_anywhere_on_its_track():
    channel = nr.TrainChannel(1, doppler=1340)
    h = np.asarray(nr.sample_channel(KEYS, ONE, channel))[:, 0, 0, :2, 0]
    shifts = np.angle(h[:, 1] / h[:, 0]) / (2 * np.pi * SYMBOLS[1])
    expected = train_shift(np.linspace(0, 1400, 10**4), 700, 150, 1, 1340)
    assert abs(shifts.mean()) < 60
    assert shifts.std() == pytest.approx(expected.std(), rel=0.02)
    assert shifts.max() == pytest.approx(expected.max(), rel=1e-3)


@pytest.mark.slow
def test_traced_values_out_of_range_give_nan():
    @jax.jit
    @jax.vmap
    def is_nan(speed, power_db, neighbours, time):
        taps = nr.DelayProfile(0, 0)
        channels = [
            nr.UeChannel(nr.TrainChannel(1, doppler=100, speed=speed), power_db),
            nr.TdlChannel(taps, correlation="high", antenna_correlation=neighbours),
        ]
        return jax.numpy.isnan(nr.sample_channel(KEY, THREE, channels, time=time)).any()

    cases = [[50, 0, 0, 1], [350, 0, 0, 1], [50, 200, 0, 1], [50, 0, 0.5, 1], [50, 0, 0, 2e6]]
    assert is_nan(*np.float32(cases).T).tolist() == [False, True, True, True, True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nr.TdlChannel("TDLC300-100", doppler=5), "already sets doppler.*use TDL-C300"),
        (lambda: nr.TdlChannel("TDLA30 Low", correlation="high"), "already sets correlation"),
        (lambda: nr.TdlChannel("TDLC301-100"), "got 'TDLC301-100'"),
        (lambda: nr.TdlChannel("TDLA30", correlation=0.5), "correlation must be"),
        (lambda: nr.TdlChannel("TDLA30 High", layer_correlation=0.5), "layer_correlation.*'high'"),
        (lambda: nr.TdlChannel(nr.DelayProfile(0, 0), 1e-7), "takes no delay_spread"),
        (lambda: nr.DelayProfile([0, 300], [0, 0]), "delays must be in .*300 ns is 300e-9"),
        (lambda: nr.DelayProfile([0, 1e-6], [0]), "the same 1 to 1024 taps"),
        (lambda: nr.DelayProfile([0], [np.nan]), "powers_db"),
        (lambda: nr.DelayProfile([0], [0], 400), "direct_power_db"),
        (lambda: nr.correlation_matrix("cross-high", 3), "pairs of antennas"),
        (lambda: nr.correlation_matrix("high", 128), "num_antennas with correlation='high'"),
        (lambda: nr.TrainChannel(2, doppler=100), r"1 \(open space\) or 3"),
        (lambda: nr.TrainChannel(4, doppler=100), r"1 \(open space\) or 3"),
        (lambda: nr.TrainChannel(1, doppler=100, speed=350), "speed .*350 km/h is 97.2"),
        (lambda: nr.TrainChannel(1, doppler=-1), "doppler must be in"),
        (lambda: nr.TrainChannel(1, doppler=(1, 2)), "a list of channels"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()

import jax
import numpy as np
import pytest

from jaxphy import nr
from tests.reference import decibels, error_db, noise

TWO_UES = nr.UeGroup(nr.Dmrs((2, 7, 11)), 4, ports=(0, 1, 2), layers_per_ue=(2, 1), start_prb=3)
SYMBOL_SECONDS = 0.5e-3 / 14


def shrunk(samples, shrinkage):
    """Chen, Wiesel, Eldar and Hero's two estimators, from `[antenna, sample]`."""
    size, n = samples.shape
    r = samples @ samples.conj().T / n
    a, b = np.trace(r @ r).real, np.trace(r).real ** 2
    weights = {
        None: 0,
        "rblw": ((n - 2) / n * a + b) / ((n + 2) * (a - b / size)),
        "oas": ((1 - 2 / size) * a + b) / ((n + 1 - 2 / size) * (a - b / size)),
    }
    weight = min(weights[shrinkage], 1)
    return (1 - weight) * r + weight * np.trace(r) / size * np.eye(size)


@pytest.mark.parametrize(
    ("shrinkage", "dmrs", "subcarriers"),
    [
        ("rblw", nr.Dmrs((2, 11)), range(12)),
        ("oas", nr.Dmrs((2, 3), 2, num_cdm_groups_without_data=1), range(0, 12, 2)),
        (None, nr.Dmrs((3,), config_type=2), [0, 1, 2, 3, 6, 7, 8, 9]),
    ],
)
def test_covariance_is_that_of_the_residual_at_any_scale(shrinkage, dmrs, subcarriers):
    group = nr.UeGroup(dmrs, 3, ports=(0, 1), start_prb=5)
    h = noise((3, 2, 1, 36), 1).repeat(len(dmrs.positions), axis=2)
    disturbance = noise((3, 14, 36), 2)
    disturbance[..., :12] += 3 * noise((3, 1, 1), 3) * noise((14, 12), 4)
    rx_grid = np.einsum("alk,ltk->atk", h[:, :, 0], nr.dmrs_grid(group)) + disturbance
    rx_grid = np.pad(rx_grid, ((0, 0), (0, 0), (12, 24)), constant_values=np.nan)
    samples = disturbance[:, dmrs.symbols].reshape(3, -1, 3, 12)[..., list(subcarriers)]
    expected = [shrunk(samples[:, :, prb].reshape(3, -1), shrinkage) for prb in range(3)]

    for scale in (1, 1e-14, 1e14):
        found = nr.measure_noise(
            scale * rx_grid, scale * h, group, shrinkage=shrinkage, grid_start_prb=4
        )
        assert error_db(np.asarray(found.covariance, complex) / scale**2, expected) < -90
        assert float(found.noise_var) / scale**2 == pytest.approx(
            np.mean(abs(samples) ** 2), rel=1e-4
        )


@pytest.mark.parametrize("num_antennas", [1, 2])
def test_silence_measures_as_zero(num_antennas):
    state = nr.channel_state(
        np.zeros((num_antennas, 14, 84), np.complex64), TWO_UES, "least_squares"
    )
    for value in (state.h, state.noise_var, state.covariance, state.signal.frequency_offset):
        np.testing.assert_array_equal(value, 0)


def offset_channel(frequency_offsets, delays):
    times, frequencies = SYMBOL_SECONDS * np.arange(14)[:, None], 30e3 * np.arange(48)
    turns = [f * times - d * frequencies for f, d in zip(frequency_offsets, delays, strict=True)]
    gains = np.float32([1, 2, 0.5])[:, None, None] * np.exp(2j * np.angle(noise((2, 3, 1, 1))))
    return (gains * np.exp(2j * np.pi * np.array(turns)[[0, 0, 1]])).astype(np.complex64)


@pytest.mark.parametrize("scale", [1, 1e-14, 1e14])
def test_each_ue_gets_its_power_offset_and_timing(scale):
    h = scale * offset_channel([700, -2100], [1.5e-6, -0.4e-6])
    for estimate in (h, h[:, :, (2, 7, 11)]):
        signal = jax.device_get(nr.measure_signal(estimate, TWO_UES, 0.05 * scale**2))
        np.testing.assert_allclose(signal.rsrp / scale**2, [5, 0.25], rtol=1e-4)
        np.testing.assert_allclose(signal.sinr_db, [20, 10 * np.log10(5)], atol=1e-3)
        np.testing.assert_allclose(signal.frequency_offset, [700, -2100], rtol=1e-4)
        np.testing.assert_allclose(signal.timing_advance, [1.5e-6, -0.4e-6], rtol=1e-4)


@pytest.mark.parametrize("dmrs", [nr.Dmrs((2, 11)), nr.Dmrs((2,)), nr.Dmrs((2, 3, 10, 11), 2)])
def test_interpolation_follows_a_known_frequency_offset(dmrs):
    group, h = TWO_UES.replace(dmrs=dmrs), offset_channel([300, -500], [0, 1e-6])
    estimate = h[:, :, dmrs.symbols].reshape(2, 3, -1, dmrs.length, 48).mean(axis=3)
    assert error_db(nr.interpolate_time(estimate, group, frequency_offset=[300, -500]), h) < -55
    assert error_db(nr.interpolate_time(estimate, group), h) > -30


def test_the_state_corrects_the_offset_that_it_measures():
    channel = nr.TdlChannel("TDL-A30", frequency_offset=[1800, -1200], timing_offset=[0.2e-6, 0.0])
    slot = nr.simulate_slot(jax.random.key(0), TWO_UES, channel, snr_db=35.0)
    state, plain = (
        nr.channel_state(slot.rx_grid, TWO_UES, name, grid_start_prb=3, correct_frequency_offset=x)
        for name, x in (("auto", True), ("mmse", False))
    )
    np.testing.assert_allclose(state.signal.frequency_offset, [1800, -1200], atol=10)
    np.testing.assert_allclose(state.signal.timing_advance, [0.23e-6, 0.03e-6], atol=0.04e-6)
    assert error_db(state.h, slot.h) < -30
    assert error_db(plain.h, slot.h) > -10


@pytest.mark.parametrize(
    ("estimator", "num_prb"),
    [
        ("mmse", 1),
        *(pytest.param(*x, marks=pytest.mark.slow) for x in [("mmse", 24), ("least_squares", 6)]),
    ],
)
def test_noise_and_error_are_right_however_much_the_estimator_takes_up(estimator, num_prb):
    group = nr.UeGroup(nr.Dmrs((2, 11)), num_prb, ports=(0, 1, 2, 3), slot_number=np.arange(60))
    keys = jax.random.split(jax.random.key(1), 60)
    slots = jax.device_get(nr.simulate_slot(keys, group, nr.TdlChannel("TDL-A10"), snr_db=10.0))
    state = jax.device_get(
        jax.jit(nr.channel_state, static_argnums=2)(slots.rx_grid, group, estimator)
    )
    assert decibels(state.noise_var) == pytest.approx(-10, abs=0.5)
    assert decibels(np.diagonal(state.covariance, 0, -2, -1).real) == pytest.approx(-10, abs=0.5)
    assert decibels(state.error_var) == pytest.approx(
        decibels(abs(state.h - slots.h) ** 2), abs=0.7
    )


def simulate(group, channel, snr_db):
    keys = jax.random.split(jax.random.key(1), 60)
    return jax.device_get(nr.simulate_slot(keys, group, channel, snr_db=snr_db))


@pytest.mark.parametrize(
    ("symbols", "doppler", "noise_var"),
    [
        ((2, 11), 20, None),
        pytest.param((2,), 0, None, marks=pytest.mark.slow),
        pytest.param((2, 11), 400, None, marks=pytest.mark.slow),
        pytest.param((2, 11), 20, 1e-3, marks=pytest.mark.slow),
    ],
)
def test_what_an_estimator_cannot_follow_counts_once(symbols, doppler, noise_var):
    group = nr.UeGroup(nr.Dmrs(symbols), 4, ports=(0, 1, 2, 3))
    slots = simulate(group, nr.TdlChannel("TDL-C", 300e-9, doppler=doppler), 30.0)
    state = jax.device_get(
        jax.jit(lambda x: nr.channel_state(x, group, "least_squares", noise_var=noise_var))(
            slots.rx_grid
        )
    )
    errors = 4 * np.mean(abs(state.h - slots.h) ** 2)
    assert errors > 10 * 1e-3
    assert decibels(state.noise_var.mean() + 4 * state.error_var.mean()) == pytest.approx(
        decibels(1e-3 + errors), abs=2
    )


@pytest.mark.slow
def test_an_estimator_that_rounds_gets_its_variances_too(filters):
    def rounded(rx_grid, group):
        return jax.numpy.round(16 * nr.estimate_channel(rx_grid, group, filters).h) / 16

    group = nr.UeGroup(nr.Dmrs((2, 11)), 4, ports=(0, 1))
    slots = simulate(group, nr.TdlChannel("TDL-A30"), 11.0)
    state = jax.device_get(jax.jit(lambda x: nr.channel_state(x, group, rounded))(slots.rx_grid))
    assert decibels(state.noise_var) == pytest.approx(-11, abs=0.5)
    assert decibels(state.error_var) == pytest.approx(
        decibels(abs(state.h - slots.h) ** 2), abs=1.5
    )


@pytest.mark.parametrize("config_type", [1, 2])
def test_least_squares_is_exact_on_straight_lines_within_each_precoding_group(config_type):
    group = nr.UeGroup(nr.Dmrs((2,), config_type=config_type), 5, ports=(0, 2), prg_size=2)
    offsets, slopes = noise((2, 2, 2, 3)).repeat(24, axis=-1)[..., :60]
    h = offsets + 0.1 * slopes * np.arange(60)
    rx_grid = np.einsum("alk,ltk->atk", h, nr.dmrs_grid(group))
    assert error_db(nr.channel_state(rx_grid, group, "least_squares").h[:, :, 5], h) < -100


def test_a_known_noise_variance_is_white_where_there_is_no_residual():
    h = np.zeros((2, 3, 14, 48), np.complex64)
    state = nr.channel_state(h[:, 0], TWO_UES, h, noise_var=0.5, grid_start_prb=3)
    np.testing.assert_array_equal(state.covariance, np.broadcast_to(0.5 * np.eye(2), (4, 2, 2)))


def test_an_estimators_own_variances_are_used_and_it_runs_once():
    slot = nr.simulate_slot(jax.random.key(0), TWO_UES, nr.TdlChannel("TDL-A30"))
    starts = []

    def estimator(rx_grid, group, grid_start_prb):
        starts.append(grid_start_prb)
        return nr.ChannelState(slot.h, 0.5, np.full((1, 3, 1, 1), 0.25), None, None)

    state = nr.channel_state(slot.rx_grid, TWO_UES, estimator, grid_start_prb=3)
    assert starts == [3]
    assert state.noise_var == 0.5
    np.testing.assert_array_equal(state.error_var, 0.25)
    assert np.diagonal(state.covariance, 0, -2, -1).mean() == pytest.approx(0.5, rel=1e-4)
    assert (
        nr.channel_state(slot.rx_grid, TWO_UES, estimator, grid_start_prb=3, noise_var=2).noise_var
        == 2
    )

"""The channels' statistics against theory, and against the covariances that Sionna states."""

import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxphy import nr
from tests import reference, vectors

GROUP = nr.UeGroup(nr.Dmrs((2, 11)), 4, ports=(0, 1, 2), layers_per_ue=(2, 1))
KEYS = jax.random.split(jax.random.key(0), 600)
PERIOD = 0.5e-3 / 14


def draw(*arguments, spacing=30e3, **options):
    channel = nr.TdlChannel(*arguments, **options)
    h = nr.sample_channel(KEYS, GROUP, channel, num_antennas=3, subcarrier_spacing=spacing)
    return np.asarray(h)


def correlation(h, axis):
    """E[h(lag)·conj(h(0))] along an axis."""
    h = np.moveaxis(h, axis, 0).reshape(h.shape[axis], -1)
    return h @ h[0].conj() / h.shape[1]


@pytest.mark.parametrize("index", [1, 3, 8])
def test_covariances_are_sionnas(index):
    case, config = vectors.load(f"pusch/slot_{index:02}.npz")
    model, spacing = config["channel"], 1e3 * config["subcarrierSpacing"]
    spread, doppler = 1e-9 * model["delaySpreadNs"], model["maxDopplerHz"]
    h = draw(model["model"], spread, doppler=doppler, spacing=spacing)
    np.testing.assert_allclose(correlation(h, -1)[:36], case["cov_freq"][:36], atol=0.04)
    np.testing.assert_allclose(correlation(h, -2), case["cov_time"], atol=0.04)


@pytest.mark.parametrize(
    ("model", "spread"),
    [
        *((f"TDL-{letter}", 200e-9) for letter in "ABCDE"),
        *((f"TDL-{name}", None) for name in ("A10", "A30", "B100", "C60", "C300", "D10", "D30")),
    ],
)
@pytest.mark.slow
def test_power_is_one_and_the_delay_spread_is_as_named(model, spread):
    h = draw(model, spread)[..., 0, :].astype(complex)
    assert np.mean(abs(h) ** 2) == pytest.approx(1, abs=0.04)
    # The moments of the delay profile are those of the derivative across frequency.
    slope = np.diff(h) / (2 * np.pi * 30e3)
    power = np.mean(abs(h) ** 2)
    mean = np.mean(slope * h[..., 1:].conj()).imag / power
    rms = np.sqrt(np.mean(abs(slope) ** 2) / power - mean**2)
    assert mean < 0  # Later paths turn the phase backwards.
    assert rms == pytest.approx(spread or 1e-9 * int(model[5:]), rel=0.06)


@pytest.mark.parametrize("doppler", [0, 900, 20e3])
def test_time_correlation_is_jakess(doppler):
    expected = special.j0(2 * np.pi * doppler * PERIOD * np.arange(14))
    h = draw("TDL-B", 300e-9, doppler=doppler)
    np.testing.assert_allclose(correlation(h, -2), expected, atol=0.04)


@pytest.mark.smoke
def test_amplitudes_are_rayleigh_or_rice():
    rayleigh = abs(draw("TDL-C", 300e-9, doppler=300)[..., 5, 7]).ravel()
    assert stats.kstest(rayleigh, stats.rayleigh(scale=0.5**0.5).cdf).pvalue > 0.01

    direct = 0.8878  # TDL-D's −0.2 dB over the sum of its paths
    h = draw("TDL-D", 30e-9, doppler=500)
    sigma = np.sqrt((1 - direct) / 2)
    rice = stats.rice(direct**0.5 / sigma, scale=sigma)
    assert stats.kstest(abs(h[..., 5, 7]).ravel(), rice.cdf).pvalue > 0.01
    angle = 2 * np.pi * 500 * PERIOD * np.arange(14)
    expected = direct * np.exp(0.7j * angle) + (1 - direct) * special.j0(angle)
    np.testing.assert_allclose(correlation(h, -2), expected, atol=0.02)


def test_antennas_and_the_layers_of_one_ue_correlate():
    h = draw("TDL-C", 300e-9, antenna_correlation=0.8, layer_correlation=0.5)
    np.testing.assert_allclose(correlation(h, 1), [1, 0.8, 0.64], atol=0.06)
    np.testing.assert_allclose(correlation(h, 2), [1, 0.5, 0], atol=0.06)
    np.testing.assert_allclose(correlation(draw("TDL-C", 300e-9), 1), [1, 0, 0], atol=0.06)


def test_offsets_turn_each_ues_phase():
    moved = draw("TDL-A", 1e-7, timing_offset=(0, 1e-6), frequency_offset=(-300, 50))
    late, detuned = np.array([0, 0, 1e-6]), np.array([-300, -300, 50])
    turns = np.outer(detuned, PERIOD * np.arange(14))[:, :, None]
    turns = turns - np.outer(late, 30e3 * (np.arange(48) - 24))[:, None]
    assert reference.error_db(moved, draw("TDL-A", 1e-7) * np.exp(2j * np.pi * turns)) < -100


@pytest.mark.parametrize("name", ["dmrs_03", "dmrs_17", "dmrs_42"])
def test_a_slot_is_pilots_and_data_through_the_channel_plus_noise(name):
    case, group = vectors.pusch_case(f"pusch/{name}.npz")
    channel = nr.TdlChannel("TDL-C300", doppler=200)
    slot = nr.simulate_slot(KEYS[0], group, channel, num_antennas=16, snr_db=np.array([200, 7]))
    (clean, noisy), h = np.asarray(slot.rx_grid), np.asarray(slot.h[0], complex)
    np.testing.assert_allclose(slot.noise_var, [1e-20, 10**-0.7], rtol=1e-5)
    assert np.var(noisy - clean) == pytest.approx(10**-0.7, rel=0.06)

    sent = np.einsum("tkla,atk->ltk", np.linalg.pinv(h.transpose(2, 3, 0, 1)), clean)
    data = sent - case["dmrs_grid"]
    expected = np.broadcast_to(case["data_mask"] * 0.5**0.5, data.shape)
    for part in (data.real, data.imag):
        np.testing.assert_allclose(abs(part), expected, atol=1e-4)


def test_apply_channel_adds_up_the_layers():
    sent, h = reference.noise((5, 3, 2, 12)), reference.noise((4, 3, 2, 12), seed=1)
    received = nr.apply_channel(jax.random.PRNGKey(0), sent, h, snr_db=200)
    assert reference.error_db(received, np.einsum("bltk,altk->batk", sent, h)) < -100


def test_settings_are_traced_and_differentiable():
    traces = []

    @jax.jit
    def roughness(spread, doppler, snr_db):
        traces.append(None)
        channel = nr.TdlChannel("TDL-C", spread, doppler=doppler)
        slot = nr.simulate_slot(KEYS[0], GROUP, channel, snr_db=snr_db)
        return (abs(slot.h[..., 1:] - slot.h[..., :-1]) ** 2).mean()

    small, large = roughness(1e-8, 5.0, 3.0), roughness(2e-8, 0.0, 30.0)
    assert len(traces) == 1
    assert large / small == pytest.approx(4, rel=0.05)
    assert jax.grad(roughness)(1e-8, 5.0, 3.0) == pytest.approx(2 * float(small) / 1e-8, rel=0.02)
    assert np.isnan(roughness(-1e-8, 5.0, 3.0))


def test_x64_draws_the_same_slot():
    channel = nr.TdlChannel("TDL-E", 1e-7, doppler=50)
    with jax.enable_x64(True):
        wide = nr.simulate_slot(KEYS[0], GROUP, channel)
    assert wide.rx_grid.dtype == np.complex64
    expected = nr.simulate_slot(KEYS[0], GROUP, channel).rx_grid
    assert reference.error_db(wide.rx_grid, expected) < -100


PAIRS = {
    "delay_spread": (30e-9, 400e-9),
    "doppler": (5.0, 900.0),
    "antenna_correlation": (0.9, 0.2),
    "layer_correlation": (0.6, 0.1),
}


def one_draw(channel, group=GROUP):
    return np.asarray(nr.sample_channel(KEYS[0], group, channel))


def test_each_ue_fades_at_its_own_speed():
    h = draw("TDL-B", 300e-9, doppler=[3000, 900])
    for layer, doppler in enumerate((3000, 3000, 900)):
        expected = special.j0(2 * np.pi * doppler * PERIOD * np.arange(14))
        np.testing.assert_allclose(correlation(h[:, :, layer], -2), expected, atol=0.06)


@pytest.mark.filterwarnings("error")
def test_a_tuple_gives_each_ue_the_channel_of_its_own_values():
    def simulate(channel):
        return nr.simulate_slot(KEYS[0], GROUP, channel).h

    def build(settings):
        return nr.TdlChannel("TDL-D", timing_offset=(0, 1e-6), **settings)

    first, second = (simulate(build({k: x[ue] for k, x in PAIRS.items()})) for ue in (0, 1))
    expected = np.concatenate([first[:, :2], second[:, 2:]], axis=1)
    assert reference.error_db(simulate(build(PAIRS)), expected) < -100
    assert reference.error_db(jax.jit(simulate)(build(PAIRS)), expected) < -100
    assert reference.error_db(jax.jit(lambda x: simulate(build(x)))(PAIRS), expected) < -100


@pytest.mark.filterwarnings("error")
def test_replace_keeps_the_meaning_of_a_tuple():
    plain = nr.TdlChannel("TDL-C", 1e-7, doppler=5)
    moving = nr.TdlChannel("TDL-C", 1e-7, doppler=(5, 900))
    for changed, expected in [
        (plain.replace(doppler=(5, 900)), moving),
        (plain.replace(doppler=np.array([1, 2])).replace(doppler=(5, 900)), moving),
        (moving.replace(delay_spread=2e-7).replace(delay_spread=1e-7), moving),
        (jax.jit(lambda channel: channel.replace(delay_spread=1e-7))(moving), moving),
        (moving.replace(doppler=5), plain),
    ]:
        assert one_draw(changed).shape == (4, 3, 14, 48)
        np.testing.assert_array_equal(one_draw(changed), one_draw(expected))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_batches_stay_batches():
    lone, fixed = GROUP.replace(layers_per_ue=None), nr.TdlChannel("TDL-A30")
    for group, doppler in [
        (lone, (5, 900)),
        (GROUP, (5, 70, 900)),
        (GROUP, np.array([[5], [900]])),
    ]:
        h = one_draw(fixed.replace(doppler=doppler), group)
        assert h.shape[:-4] == np.shape(doppler)
        last = one_draw(fixed.replace(doppler=900), group)
        assert reference.error_db(h[-1].reshape(last.shape), last) < -100

    moving = nr.TdlChannel("TDL-C", 2e-7, doppler=(5, 900))
    swept = one_draw(moving.replace(delay_spread=np.array([[1e-7], [3e-7], [2e-7]])))
    assert swept.shape[:-4] == (3, 1)
    assert reference.error_db(swept[2, 0], one_draw(moving)) < -100
    late = one_draw(moving.replace(timing_offset=[[1e-6], [0]]))
    assert reference.error_db(late[1], one_draw(moving)) < -100


def test_an_array_as_long_as_the_ues_is_a_batch_with_a_warning():
    channel = nr.TdlChannel("TDL-A30", doppler=np.array([5, 900]))
    with pytest.warns(UserWarning, match=r"tuple\(doppler\).*doppler\[:, None\]") as caught:
        h = nr.simulate_slot(KEYS[0], GROUP, channel).h
    assert [warning.filename for warning in caught] == [__file__]
    expected = nr.simulate_slot(KEYS[0], GROUP, nr.TdlChannel("TDL-A30", doppler=900)).h
    assert reference.error_db(h[1], expected) < -100


FIXED = nr.TdlChannel("TDL-A30")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nr.TdlChannel("CDL-A", 1e-7), "one of 'TDL-A'"),
        (lambda: nr.TdlChannel("TDL-A"), "needs a delay_spread"),
        (lambda: nr.TdlChannel("TDL-A30", 1e-7), "use TDL-A$"),
        (lambda: nr.TdlChannel("TDL-A", 300), "300 ns is 300e-9"),
        (lambda: FIXED.replace(antenna_correlation=1.1), "antenna_correlation must be in 0..1"),
        (lambda: nr.simulate_slot(0, GROUP, FIXED), "jax.random.key"),
        (lambda: nr.simulate_slot(KEYS[0], GROUP, 30), "channel must be a name"),
        (lambda: nr.simulate_slot(KEYS[0], GROUP, FIXED, snr_db=np.nan), "snr_db"),
        (lambda: nr.simulate_slot(KEYS[:2], GROUP, FIXED, snr_db=[1, 2, 3]), "broadcast"),
        (lambda: nr.sample_channel(KEYS, GROUP, FIXED, num_antennas=0), "num_antennas"),
        (lambda: draw("TDL-A30", timing_offset=[0, 0, 0]), "counts UEs"),
        (lambda: nr.apply_channel(KEYS[0], np.ones((2, 3, 4)), np.ones((2, 3, 4)), 0), "tx_grid"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()

"""A channel for each UE, interferers, and channels that users write."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

from jaxphy import nr
from tests.reference import error_db, noise

KEY = jax.random.key(0)
ONE = nr.UeGroup(nr.Dmrs((2, 11)), 4, start_prb=10)
THREE = nr.UeGroup(nr.Dmrs((2, 11)), 4, ports=(0, 1, 2), layers_per_ue=(2, 1))
PERIOD = 0.5e-3 / 14
TIMES, FREQUENCIES = PERIOD * np.arange(14)[:, None], 30e3 * (np.arange(48) - 24)
AWGN = np.array([[1, 1, 1], [1, 1j, -1], [1, -1, 1], [1, -1j, -1]])[..., None, None]
FLAT = nr.TdlChannel(nr.DelayProfile(0, 0))


def turned(shift, delay, start=0):
    return np.exp(2j * np.pi * (shift * (start + TIMES) - delay * FREQUENCIES))


def test_each_ue_has_its_own_power_and_offsets():
    weak = nr.UeChannel("AWGN", np.array([0, -20]), timing_offset=1e-6, frequency_offset=-300)
    h = nr.sample_channel(KEY, THREE, ["AWGN", weak], time=10.001)
    expected = np.array([AWGN * turned(0, 0)] * 2)
    expected[:, :, 2] *= np.multiply.outer([1, 0.1], turned(-300, 1e-6, 10.001))[:, None]
    assert error_db(h, expected) < -100


@pytest.mark.slow
def test_equal_channels_in_a_list_fade_independently():
    h = nr.sample_channel(jax.random.split(KEY, 1000), THREE, [FLAT, nr.UeChannel(FLAT, -3)])
    layers = np.asarray(h)[..., 0, 0].reshape(-1, 3).T
    np.testing.assert_allclose(layers @ layers.conj().T / 4000, np.diag([1, 1, 0.5]), atol=0.05)


def test_each_ues_phase_walks_as_its_linewidth_says():
    channel, times = nr.UeChannel("AWGN", linewidth=100), 0.5e-3 * np.arange(2000)
    h = np.asarray(nr.sample_channel(KEY, THREE, channel, num_antennas=1, time=times))
    phases = np.angle(h[:, 0, :, :, 0])
    np.testing.assert_allclose(abs(h), 1, atol=1e-5)
    np.testing.assert_array_equal(phases[:, 0], phases[:, 1])
    np.testing.assert_allclose(phases[:, 2].var(axis=0), 2 * np.pi * 100 * TIMES[:, 0], rtol=0.1)
    assert abs(np.corrcoef(phases[:, 0, -1], phases[:, 2, -1])[0, 1]) < 0.07


def heard(interferers):
    """What they add to a slot. AWGN's port p turns by p quarters from antenna to antenna."""
    slot = nr.simulate_slot(KEY, ONE, "AWGN", snr_db=np.inf, interferers=interferers)
    assert error_db(slot.h[..., 0, 0], AWGN[:, :1, 0, 0]) < -100
    return np.fft.fft(np.asarray(slot.rx_grid), axis=0) / 4


def test_an_interferer_has_its_power_and_other_pilots_and_data():
    wanted, unwanted, *empty = heard(nr.Interferer(nr.UeChannel("AWGN", -2), -4))
    np.testing.assert_allclose(empty, 0, atol=1e-6)
    np.testing.assert_allclose(abs(unwanted), 10 ** (-6 / 20) * abs(wanted), atol=1e-6)
    for symbols in ([2, 11], [0, 1, 3, 4]):
        ours, theirs = wanted[symbols], unwanted[symbols]
        assert abs(np.vdot(ours, theirs)) < 0.35 * np.linalg.norm(ours) * np.linalg.norm(theirs)


@pytest.mark.slow
def test_interferers_are_heard_where_their_groups_overlap():
    below = nr.UeGroup(nr.Dmrs((3,)), 5, start_prb=6, n_id=7)
    above = nr.UeGroup(nr.Dmrs((3,)), 5, start_prb=12, n_id=9, num_symbols=8)
    _, *unwanted, _ = heard([nr.Interferer("AWGN", group=below), nr.Interferer("AWGN", 20, above)])
    pilots = np.zeros((2, 48), complex)
    pilots[0, :12] = np.asarray(nr.dmrs_grid(below))[0, 3, -12:]
    pilots[1, 24:] = 10 * np.asarray(nr.dmrs_grid(above))[0, 3, :24]
    np.testing.assert_allclose(np.array(unwanted)[:, 3], pilots, atol=1e-5)
    sizes = np.zeros((2, 14, 48))
    sizes[0, :, :12], sizes[1, :8, 24:], sizes[:, 3] = 1, 10, abs(pilots)
    np.testing.assert_allclose(np.abs(unwanted), sizes, atol=1e-5)


def test_replace_sets_an_interferers_power():
    assert nr.Interferer("AWGN", -10).replace(power_db=-3).power_db == -3


def echoes(gains, delays, key, link):
    return nr.Taps(gains[..., None], delays, frequency_offset=jnp.float32([100, 200, 300]))


@pytest.mark.parametrize("shape", [pytest.param((3, 2), marks=pytest.mark.slow), (4, 3, 2)])
def test_taps_of_your_own(shape):
    gains, delays = noise((4, 3, 2)), 1e-6 * noise(shape, 1).real
    h = nr.sample_channel(KEY, THREE, Partial(echoes, gains, delays))
    shifts = np.array([100, 200, 300]).reshape(3, 1, 1, 1)
    expected = gains[..., None, None] * turned(shifts, delays[..., None, None])
    assert error_db(h, expected.sum(axis=2)) < -100


@dataclasses.dataclass
class Measured:
    """Neither a pytree nor hashable."""

    h: np.ndarray
    num_antennas: int = 2

    def __call__(self, key, link):
        return self.h


def test_a_response_of_your_own_takes_a_ues_offsets():
    stored = noise((2, 1, 1, 48))
    channel = nr.UeChannel(Measured(stored), 20, timing_offset=1e-6, frequency_offset=500)
    h = jax.jit(lambda channel: nr.sample_channel(KEY, ONE, channel))(nr.UeChannel(channel.channel))
    assert error_db(h, stored * turned(0, 0)) < -100
    h = jax.jit(lambda: nr.sample_channel(KEY, ONE, channel))()
    assert error_db(h, 10 * stored * turned(500, 1e-6)) < -100


@pytest.mark.slow
def test_functions_and_pytrees_mix_outside_jit():
    def level(gain, key, link):
        return jnp.full((1, 1, 1, 1), gain)

    channels = [Partial(level, 2.0), lambda key, link: link.times.reshape(1, 1, -1, 1)]
    h = np.asarray(nr.sample_channel(KEY, THREE, channels, time=0.25))
    np.testing.assert_allclose(h[:, :2], 2)
    np.testing.assert_allclose(h[3, 2], (0.25 + TIMES) * turned(0, 0), rtol=1e-6)


def test_a_function_may_close_over_what_is_differentiated():
    def power(delay):
        def two_paths(key, link):
            return nr.Taps(np.ones((1, 1, 2, 1)), jnp.stack([0 * delay, delay]))

        return jnp.mean(abs(nr.sample_channel(KEY, ONE, two_paths)) ** 2)

    value, slope = jax.jit(jax.value_and_grad(power))(2e-7)
    angles = 2 * np.pi * FREQUENCIES
    assert value == pytest.approx(np.mean(2 + 2 * np.cos(angles * 2e-7)), rel=1e-4)
    assert slope == pytest.approx(np.mean(-2 * angles * np.sin(angles * 2e-7)), rel=1e-4)


def sample(channel):
    return jax.eval_shape(lambda: nr.sample_channel(KEY, THREE, channel))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sample(["AWGN"] * 3), "lists 3 channels for 2 UEs"),
        (lambda: sample("Rayleigh"), "channel must be 'AWGN'.*got 'Rayleigh'"),
        (lambda: sample("TDL-C"), "needs a delay_spread"),
        (lambda: sample("CDL-C"), "nr.CdlChannel"),
        (lambda: sample(nr.AwgnChannel), r"AwgnChannel\(\)"),
        (lambda: sample(nr.DelayProfile(0, 0)), r"nr.TdlChannel\(profile\)"),
        (lambda: sample(np.ones((4, 3, 14, 48))), "nr.StoredChannel"),
        (lambda: sample(lambda key: 0), r"function of \(key, link\)"),
        (lambda: sample(lambda key, link: np.ones(48)), r"h must be \[antenna, port, time"),
        (lambda: sample(lambda key, link: nr.Taps(np.ones(2), [0, 0])), "gains must be"),
        (lambda: sample(lambda key, link: nr.Taps(1, np.zeros((5, 2)))), "delays must broadcast"),
        (
            lambda: sample(lambda key, link: nr.Taps(np.ones((1, 1, 2, 1)), [0, 300])),
            "delays must be in .* seconds",
        ),
        (lambda: nr.UeChannel(nr.UeChannel("AWGN")), "replace"),
        (lambda: nr.UeChannel(["AWGN", "AWGN"]), "a list of UeChannels"),
        (lambda: nr.UeChannel("AWGN", 200), "power_db must be in -150..150 dB"),
        (lambda: nr.UeChannel("AWGN", (0, -3)), "a list of channels"),
        (lambda: nr.UeChannel("AWGN", timing_offset=2), "timing_offset .*1 µs is 1e-6"),
        (lambda: nr.UeChannel("AWGN", frequency_offset=3.5e9), "frequency_offset must be in"),
        (lambda: nr.UeChannel("AWGN", linewidth=-1), "linewidth must be in"),
        (lambda: nr.Interferer("AWGN", 200), "power_db must be in"),
        (lambda: nr.Interferer("AWGN", group=nr.stack_groups([ONE] * 2)), "is no batch"),
        (lambda: heard(["AWGN"]), r"nr.Interferer\(channel\)"),
        (lambda: heard([nr.Interferer("AWGN")] * 33), "the number of interferers"),
        (
            lambda: heard(nr.Interferer("AWGN", group=nr.UeGroup(ONE.dmrs, 1, extended_cp=True))),
            "extended_cp",
        ),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()

"""`propagate` against convolution, the frequency domain and the formulas for leakage."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

from jaxphy import nr
from jaxphy.nr.channels import time_domain
from tests.reference import error_db, noise

KEY = jax.random.key(0)
KEYS = jax.random.split(KEY, 100)
CARRIER = nr.Carrier(30e3, num_prb=6)  # 128 bins, of which 72 are used; a prefix of 9 samples
RATE, SLOT = CARRIER.sample_rate, CARRIER.num_samples()
GROUP = nr.UeGroup(nr.Dmrs((2,)), 6)
GRID = noise((1, 14, 72))
TONE = np.zeros((1, 14, 72), np.complex64)
TONE[..., 36] = 1


def over_the_air(channel, grid=GRID, key=KEY, carrier=CARRIER, advance=4, **options):
    samples = nr.ofdm_modulate(grid, carrier)
    received = nr.propagate(key, samples, carrier, channel, **{"num_antennas": 2} | options)
    return np.asarray(nr.ofdm_demodulate(received, carrier, window_advance=advance))


def _still(gains, delays, key, link):
    return nr.Taps(gains[..., None], delays)


def echoes(gains, delays, **offsets):
    """With delays in samples. Equal shapes share a program."""
    gains, seconds = np.complex64(gains), np.float32(np.divide(delays, RATE))
    return nr.UeChannel(Partial(_still, gains, seconds), **offsets)


def pair(first, second=0, gains=(1, 0), **offsets):
    return echoes(np.reshape(gains, (1, 1, 2)), [first, second], **offsets)


def shifted(samples, count):
    padded = np.pad(samples, abs(count))
    return padded[abs(count) - count :][: len(samples)]


@pytest.mark.smoke
@pytest.mark.parametrize("delays", [(0, 40), (-7, 300), (1900, -1900), (3, 2600), (-3800, 3839)])
def test_whole_delays_are_a_convolution_between_silences(delays):
    samples, gains = noise((1, SLOT)), (0.8, 0.6j)
    received = nr.propagate(KEY, samples, CARRIER, pair(*delays, gains), num_antennas=2)
    expected = sum(g * shifted(samples[0], d) for g, d in zip(gains, delays, strict=True))
    # Float32 holds a delay of 1900 samples to 1e-4 of one.
    np.testing.assert_allclose(received, [expected] * 2, atol=2e-3)


@pytest.mark.parametrize("delay", [0.5, -0.3, 2.25, 700.5])
def test_a_fractional_delay_is_exact_within_the_band(delay):
    def tones(at):
        frequencies = np.array([-36, -20.3, 0.4, 11, 35]) / 128
        return np.exp(2j * np.pi * np.outer(at, frequencies)).sum(axis=1)[None]

    at = np.arange(SLOT)
    received = np.asarray(nr.propagate(KEY, tones(at), CARRIER, pair(delay), num_antennas=2))
    settled = slice(round(delay) + 64, -64)
    assert error_db(received[:1, settled], tones(at - delay)[:, settled]) < -70


def test_an_echo_beyond_the_prefix_loses_what_the_window_misses():
    grid = np.zeros_like(GRID)
    grid[0, 5, 36] = 1
    received = over_the_air(pair(9 + 32), grid, advance=0)[0, :, 36]
    np.testing.assert_allclose(received, [0] * 5 + [0.75, 0.25] + [0] * 7, atol=1e-4)


@pytest.mark.parametrize("share", [0.05, -0.3, 2.5, 30.25])
def test_a_frequency_offset_leaks_as_the_dirichlet_kernel(share):
    received = over_the_air(pair(0, frequency_offset=share * 30e3), TONE, advance=0, time=0.01)
    apart = share - np.arange(-36, 36)
    kernel = np.sin(np.pi * apart) / (128 * np.sin(np.pi * apart / 128))
    # The phase is that in the middle of each window, and `time` is the middle of the first.
    middles = 0.01 + 137 * np.arange(14)[:, None] / RATE
    turns = share * 30e3 * middles - np.arange(-36, 36) * 127 / 256
    assert error_db(received[0], kernel * np.exp(2j * np.pi * turns)) < -80


def leakage(received):
    """Of the tone. A hundredth or two of it leave the band."""
    power = np.mean(abs(received) ** 2, axis=(0, 1, 2))
    return 1 - power[36] / power.sum()


@pytest.mark.slow
def test_doppler_leaks_as_theory_says():
    channel = nr.TdlChannel(nr.DelayProfile(0, 0), doppler=1500)
    expected = (np.pi * 1500 / 30e3) ** 2 / 6
    assert leakage(over_the_air(channel, TONE, KEYS)) == pytest.approx(expected, rel=0.12)


def test_phase_noise_leaks_as_theory_says_and_follows_the_frequency_domain():
    channel = nr.UeChannel("AWGN", linewidth=100)
    received, expected = over_the_air(channel, TONE, KEYS, advance=0), np.pi * 100 / 30e3 / 3
    assert leakage(received) == pytest.approx(expected, rel=0.07)
    h = np.asarray(nr.sample_channel(KEYS, GROUP, channel, num_antennas=2))
    # A walk's mean over T differs from its middle by a twelfth of its variance over T.
    error = np.angle(received[..., 36] / h[:, :, 0, :, 36])
    assert error.var() == pytest.approx(2 * np.pi * 100 / 30e3 / 12, rel=0.15)


@pytest.mark.slow
def test_phase_noise_is_even_in_samples_shorter_than_a_slot():
    channel, ones = nr.UeChannel("AWGN", linewidth=100), np.ones((1, 144), np.complex64)
    keys = jax.random.split(KEY, 4000)
    received = np.asarray(nr.propagate(keys, ones, CARRIER, channel, num_antennas=1))[:, 0]
    steps = np.angle(received[:, 143] / received[:, 74])
    assert steps.var() == pytest.approx(2 * np.pi * 100 * 69 / RATE, rel=0.07)


def test_the_noise_has_its_variance_on_the_grid_and_is_new_at_each_time():
    first, second = (over_the_air(pair(0), snr_db=7.0, time=x) - GRID for x in (0, 0.5e-3))
    noises = np.concatenate([first, second]).reshape(4, -1) * 10 ** (7 / 20)
    np.testing.assert_allclose(noises @ noises.conj().T / noises.shape[1], np.eye(4), atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("start", [0, 3600.25])
def test_several_ues_and_slots_agree_with_the_frequency_domain(start):
    carrier = nr.Carrier(30e3, num_prb=24)
    group = nr.UeGroup(nr.Dmrs((2,)), 24, ports=(0, 1, 2, 3), layers_per_ue=(2, 1, 1))
    channels = [
        nr.TdlChannel("TDLA30-10 Medium", timing_offset=3e-7),
        nr.UeChannel(nr.TdlChannel("TDL-D30", doppler=20), -3, frequency_offset=-15),
        nr.TrainChannel(1, doppler=20),
    ]
    grid, times = noise((4, 28, 288)), start + np.array([0, 0.5e-3])
    options = {"carrier": carrier, "advance": 18, "ports_per_ue": (2, 1, 1), "time": start}
    received = over_the_air(channels, grid, **options)
    h = np.concatenate(nr.sample_channel(KEY, group, channels, num_antennas=2, time=times), axis=2)
    # What is left is leakage, at about (π·20 Hz / 30 kHz)² / 6.
    assert error_db(received, (h * grid).sum(axis=1)) < -58


@pytest.mark.slow
def test_the_train_has_one_phase_in_both_domains():
    channel = nr.TrainChannel(3, doppler=3334, position=290)
    times = np.linspace(0, 0.05, 30)
    received = over_the_air(channel, TONE, advance=0, time=times)[..., 0, 36]
    h = np.asarray(nr.sample_channel(KEY, GROUP, channel, num_antennas=2, time=times))
    np.testing.assert_allclose(received / h[..., 0, 0, 36], np.sinc(3334 / 30e3), atol=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("length", "fft_length"), [(255, 512), (383, 640), (511, 768)])
def test_many_taps_with_delays_for_each_antenna(length, fft_length, monkeypatch):
    assert time_domain._quick_length(length + 256) == fft_length
    # Three turns of three taps, the last of them padded.
    monkeypatch.setattr(time_domain, "_ECHO_SAMPLES_AT_ONCE", 3 * 4 * fft_length)
    samples, gains = noise((2, length)), noise((2, 2, 7), 1)
    delays = np.random.default_rng(0).integers(-600, 600, gains.shape)
    received = nr.propagate(KEY, samples, CARRIER, echoes(gains, delays), num_antennas=2)
    expected = np.zeros((2, length), complex)
    for at in np.ndindex(gains.shape):
        expected[at[0]] += gains[at] * shifted(samples[at[1]], delays[at])
    assert error_db(received, expected) < -80


@pytest.mark.slow
def test_gradients_in_a_delay_a_gain_an_offset_and_the_samples():
    at, frequency = np.arange(400), 0.1
    middle, tone = 11 + 63.5, np.exp(2j * np.pi * frequency * at).astype(np.complex64)

    def sample_200(delay, gain, offset, scale):
        def path(key, link):
            return nr.Taps(gain.reshape(1, 1, 1, 1), delay / RATE, offset)

        sent = scale.astype(jnp.complex64) * tone[None]
        return nr.propagate(KEY, sent, CARRIER, path, num_antennas=1)[0, 200].real

    found = jax.jit(jax.grad(sample_200, range(4)))(*np.float32([3.3, 2, 500, 1]))
    seconds = (200 - middle) / RATE
    value = 2 * np.exp(2j * np.pi * (frequency * (200 - 3.3) + 500 * seconds))
    factors = np.array([-2j * np.pi * frequency, 1 / 2, 2j * np.pi * seconds, 1])
    np.testing.assert_allclose(found, (factors * value).real, rtol=2e-3)


@pytest.mark.slow
def test_batches_vmap_and_x64_give_the_same_samples():
    samples, shifts = noise((2, 1, 1, 100)), np.float32([0, 100, 900])
    model = nr.TdlChannel(nr.DelayProfile([0, 1e-6], [0, -3]), doppler=300)

    def send(samples, shift):
        channel = nr.UeChannel(model, frequency_offset=shift, linewidth=50)
        return nr.propagate(KEY, samples, CARRIER, channel, snr_db=20.0, time=0.003)

    batch = np.asarray(send(samples, shifts))
    assert batch.shape == (2, 3, 4, 100)
    with jax.enable_x64(True):
        mapped = jax.jit(jax.vmap(send, (None, 0)))(samples[1, 0].astype(complex), shifts)
    assert mapped.dtype == np.complex64
    assert error_db(mapped, batch[1]) < -100


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"samples": np.ones(100)}, r"samples\[..., None, :\]"),
        ({"samples": np.ones((1, 100, 2), np.int16)}, r"complex \[..., port, sample\]"),
        ({"samples": np.broadcast_to(1j, (1, 2**23 + 1))}, "the length of samples"),
        ({"carrier": 30e3}, "carrier must be"),
        ({"ports_per_ue": (1, 1)}, "ports_per_ue must add up to the 3"),
        ({"channel": ["AWGN"] * 2}, "3 ports .* 2 channels.*pass ports_per_ue"),
        ({"channel": lambda key, link: np.ones((1, 1, 1, 72))}, "only a frequency response"),
        ({"snr_db": np.nan}, "snr_db"),
        ({"num_antennas": 0}, "num_antennas"),
    ],
)
def test_mistakes_are_named(changes, message):
    arguments = {"samples": noise((3, 100)), "carrier": CARRIER, "channel": "AWGN"} | changes
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda: nr.propagate(KEY, **arguments))

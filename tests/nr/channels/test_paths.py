"""Given paths and stored responses, against their definitions in float64."""

import jax
import numpy as np
import pytest

from jaxphy import nr

KEY = jax.random.key(0)
GROUP = nr.UeGroup(nr.Dmrs((2, 11)), 1, ports=range(4), layers_per_ue=(2, 2))
TIMES = 0.5e-3 / 14 * np.arange(14)
CARRIER = 3.5e9


def noise(*shape):
    return np.random.default_rng(shape).normal(size=(*shape, 2)) @ [1, 1j]


def paths(num_paths, ends=(3, 4)):
    """Delays and shifts are rounded as the channel holds them."""
    rng, shape = np.random.default_rng(1), (*ends, num_paths)
    delays, dopplers = rng.uniform(0, 2e-6, shape), rng.uniform(-500, 500, shape)
    return noise(3, 4, num_paths), delays.astype(np.float32), dopplers.astype(np.float32)


def factors(delays, dopplers, start=0.0, count=12):
    frequencies = 30e3 * (np.arange(count) - count // 2)
    in_time = np.exp(2j * np.pi * np.multiply.outer(dopplers, start + TIMES))
    return in_time, np.exp(-2j * np.pi * np.multiply.outer(delays, frequencies))


def response(gains, *rest, **options):
    in_time, in_frequency = factors(*rest, **options)
    return (gains[..., None] * in_time).mT @ in_frequency


def assert_close(found, expected, error=1e-4):
    assert np.shape(found) == np.shape(expected)
    assert np.linalg.norm(np.asarray(found) - expected) <= error * np.linalg.norm(expected)


def sample(channel, **options):
    return np.asarray(nr.sample_channel(KEY, GROUP, channel, **options))


@pytest.mark.parametrize("ends", [(), (3, 4)])
def test_response_is_the_sum_of_the_paths_at_any_time(ends):
    given = paths(5, ends)
    assert_close(sample(nr.PathChannel(*given), time=1234.5), response(*given, start=1234.5))


@pytest.mark.parametrize("num_paths", [5, pytest.param(7001, marks=pytest.mark.slow)])
def test_gradients_are_the_closed_forms_also_for_padding(num_paths):
    gains, delays, dopplers = paths(num_paths)
    gains[..., -1] = delays[..., -1] = dopplers[..., -1] = 0
    weights = noise(3, 4, 14, 12).astype(np.complex64)

    def loss(channel):
        h = nr.sample_channel(KEY, GROUP, channel)
        return (weights * h).real.sum(), h

    found, h = jax.jit(jax.grad(loss, has_aux=True))(nr.PathChannel(gains, delays, dopplers))
    assert_close(h, response(gains, delays, dopplers))
    in_time, in_frequency = factors(delays, dopplers)

    def weighted(by):
        return np.sum(in_time @ (weights * by) * in_frequency, axis=-1)

    assert_close(found.gains, weighted(1))
    assert_close(found.delays, (gains * weighted(-2j * np.pi * 30e3 * np.arange(-6, 6))).real)
    assert_close(found.dopplers, (gains * weighted(2j * np.pi * TIMES[:, None])).real)


@pytest.mark.slow
def test_paths_run_in_the_time_domain_and_stored_responses_do_not():
    gains, delays, dopplers = paths(5, ())
    given, carrier = (gains, delays / 2 + 5e-7, dopplers / 10), nr.Carrier(30e3, 1)
    grid = noise(4, 14, 12).astype(np.complex64)
    samples = nr.ofdm_modulate(grid, carrier)
    received = nr.propagate(KEY, samples, carrier, nr.PathChannel(*given))
    assert_close(nr.ofdm_demodulate(received, carrier), (response(*given) * grid).sum(1), 0.02)
    with pytest.raises(ValueError, match="cannot run in the time domain"):
        nr.propagate(KEY, samples, carrier, nr.StoredChannel(noise(2, 3, 4, 14, 12)))


@pytest.mark.optimized
@pytest.mark.parametrize("ends", [(64, 4), pytest.param((1, 1), marks=pytest.mark.slow)])
def test_thousands_of_paths_need_little_more_memory_than_the_result(ends):
    channel = nr.PathChannel(np.ones((64, 4, 4000)), np.zeros((*ends, 4000)))
    compiled = jax.jit(nr.sample_channel).lower(KEY, GROUP.replace(num_prb=273), channel).compile()
    memory = compiled.memory_analysis()
    assert memory.temp_size_in_bytes < 4 * memory.output_size_in_bytes


def traced(is_synthetic=True):
    """As Sionna RT gives them, with 2 receivers and 2 UEs. The second UE has fewer paths."""
    rng = np.random.default_rng(2)
    shape = (2, 2, 5) if is_synthetic else (2, 3, 2, 2, 5)
    tau, doppler = rng.uniform(3e-6, 4e-6, shape), rng.uniform(-500, 500, shape)
    tau[(..., 1, slice(3, None)) if is_synthetic else (..., 1, slice(None), slice(3, None))] = -1
    a = noise(2, 3, 2, 2, 5) * np.array([1e-4, 1e-22])[:, None, None]
    return a.astype(np.complex64), tau.astype(np.float32), doppler.astype(np.float32)


def like_a(values):
    values = values[:, None, :, None] if values.ndim == 3 else values
    return np.broadcast_to(values, (2, 3, 2, 2, 5)).astype(float)


@pytest.mark.parametrize("is_synthetic", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_sionnas_two_forms_give_one_channel_with_each_ue_normalised(is_synthetic):
    a, tau, doppler = traced(is_synthetic)
    late, shifts = like_a(tau), like_a(doppler)
    baseband = np.where(late < 0, 0, a * np.exp(-2j * np.pi * CARRIER * late))
    power = np.mean(np.sum(abs(baseband) ** 2, -1, keepdims=True), (1, 3), keepdims=True)
    first = np.where(late < 0, np.inf, late).min((1, 3, 4), keepdims=True)
    expected = response(baseband / power**0.5, late - first, shifts)[1].reshape(3, 4, 14, 12)

    build = nr.PathChannel.from_sionna
    cir = baseband[..., None] * np.exp(2j * np.pi * shifts[..., None] * TIMES)
    assert_close(sample(build(cir, tau, doppler, receiver=1)), expected)
    options = {"carrier_frequency": CARRIER, "receiver": 1}
    assert_close(sample(build((a.real, a.imag), tau, doppler, **options)), expected)
    assert_close(sample(jax.jit(lambda *x: build(*x, **options))(a, tau, doppler)), expected)
    as_traced = build(a, tau, doppler, normalise=False, **options)
    assert_close(as_traced.gains, baseband[1].reshape(3, 4, 5))
    assert_close(sample(as_traced.normalised()), expected)


@pytest.mark.slow
def test_gradients_through_sionnas_layout_are_finite_with_a_silent_ue():
    a, tau, doppler = traced()
    tau[:, 1], tau[:, 0, -1], a[:, :, 0, :, -1] = -1, -1, np.nan

    def loss(*given):
        channel = nr.PathChannel.from_sionna(*given, carrier_frequency=CARRIER, receiver=0)
        return nr.sample_channel(KEY, GROUP, channel).real.sum()

    slopes = jax.device_get(jax.jit(jax.grad(loss, (0, 1, 2)))(a, tau, doppler))
    assert all(np.isfinite(slope).all() for slope in slopes)
    for slope in slopes[1:]:
        np.testing.assert_array_equal(slope[0] != 0, tau[0] != -1)


def test_a_traced_delay_out_of_range_spoils_only_its_entry_of_a_batch():
    gains, delays, _ = paths(5, ())
    both = np.stack([delays, delays - 1])[:, None, None]
    h = sample(jax.jit(lambda delays: nr.PathChannel(gains, delays))(both))
    assert_close(h[0], response(gains, delays, np.zeros(5)))
    assert np.isnan(h[1]).all()


@pytest.mark.slow
def test_x64_changes_nothing():
    def results():
        channel = nr.PathChannel.from_sionna(*traced(), carrier_frequency=CARRIER, receiver=0)
        return sample(channel), sample(nr.StoredChannel(noise(50, 3, 4, 1, 12)))

    with jax.enable_x64(True):
        wide = results()
    for found, expected in zip(wide, results(), strict=True):
        assert found.dtype == np.complex64
        assert_close(found, expected)


@pytest.mark.parametrize("num_symbols", [1, 14])
def test_keys_pick_stored_examples_evenly(num_symbols):
    stored = noise(3, 2, 4, num_symbols, 12)
    h = np.asarray(nr.sample_channel(jax.random.split(KEY, 300), GROUP, nr.StoredChannel(stored)))
    assert h.shape == (300, 2, 4, 14, 12)
    matches = (abs(h[:, None] - stored) < 1e-5).all(axis=(2, 3, 4, 5))
    assert (matches.sum(axis=1) == 1).all()
    np.testing.assert_allclose(matches.sum(axis=0), 100, atol=25)


def path_channel(shape=(3, 4, 5), delays=(0,) * 5, *rest, **options):
    return nr.PathChannel(np.ones(shape), delays, *rest, **options)


def from_sionna(shape=(1, 3, 2, 2, 5, 1), tau_shape=(1, 2, 5), delay=0, **options):
    return nr.PathChannel.from_sionna(np.ones(shape), np.full(tau_shape, delay), **options)


def stored_channel(*shape):
    return nr.StoredChannel(np.ones(shape))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: path_channel((4, 5)), r"gains must be \[..., antenna"),
        (lambda: nr.PathChannel([[[np.nan]]], [0]), "gains must be finite"),
        (lambda: path_channel(delays=[0, 0, 0, 0, 300]), "delays must be in .* got 300"),
        (lambda: path_channel(dopplers=1e9), "dopplers must be in"),
        (lambda: path_channel(delays=[0, 0]), r"delays must be \[path\]"),
        (lambda: path_channel((4, 3, 4, 5), np.zeros((4, 5))), r"delays\[..., None, None, :\]"),
        (lambda: path_channel((1, 4, 5)), "gains has 1 antennas, but num_antennas is 3"),
        (lambda: path_channel((3, 1, 5)), "gains has 1 ports, but the UEs send on 4"),
        (lambda: path_channel(ports_per_ue=(2, 1)), "ports_per_ue must add up to the 4"),
        (lambda: path_channel(ports_per_ue=(3, 1)), r"\(3, 1\) ports, .* \(2, 2\)"),
        (lambda: from_sionna((1, 3, 2, 2, 5)), "lacks the carrier's phase"),
        (lambda: from_sionna(carrier_frequency=CARRIER), "already holds the carrier's phase"),
        (lambda: from_sionna((1, 3, 2, 2, 5), carrier_frequency=3.5), "carrier_frequency must be"),
        (lambda: from_sionna((1, 3, 2, 2, 5, 14)), "14 time steps"),
        (lambda: from_sionna((1, 3, 2, 2, 0, 1)), "at least one path"),
        (lambda: from_sionna((2, 3, 2, 2, 5, 1)), "a has 2 receivers"),
        (lambda: from_sionna(receiver=1), r"receiver must be in 0\.\.0"),
        (lambda: from_sionna(tau_shape=(2, 1, 5)), r"tau must be \[rx, tx, path\]"),
        (lambda: from_sionna(delay=300), "tau must be in .* got 300"),
        (lambda: stored_channel(3, 4, 14, 12), r"h\[None\]"),
        (lambda: stored_channel(2, 3, 4, 7, 12), "14 or 1"),
        (lambda: stored_channel(2, 1, 4, 1, 12), "h has 1 antennas"),
        (lambda: stored_channel(2, 3, 1, 1, 12), "h has 1 ports"),
        (lambda: stored_channel(2, 3, 4, 1, 24), "h has 24 subcarriers, but the 1 PRBs have 12"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        sample(build(), num_antennas=3)

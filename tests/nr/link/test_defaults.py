"""The receiver with its default settings, on slots that a fixed filter gets wrong."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy import nr
from tests.reference import decibels, noise

pytestmark = [pytest.mark.slow, pytest.mark.optimized]
TWO, THREE = nr.Dmrs((2, 11)), nr.Dmrs((2, 7, 11))
NUM_SLOTS = 64
# Outside `jit`, these share their compiled stages, and all blocks share one decoder.
receive = functools.partial(nr.receive, implementation="xla")
channel_state = functools.partial(nr.channel_state, implementation="xla")
NAMES = ["auto", "mmse"]


def keys(seed):
    return jax.random.split(jax.random.key(seed), NUM_SLOTS)


def fading(spread, **settings):
    return nr.TdlChannel("TDL-C", spread, doppler=50, **settings)


def send(pusch, channel, snr_db, gains=1, seed=1, **options):
    h = nr.sample_channel(keys(seed), pusch.group, channel, **options)
    h = np.asarray(h) * np.reshape(gains, (-1, 1, 1)).astype(np.float32)
    sent = nr.transmit(nr.random_bits(keys(2), pusch), pusch)
    return np.asarray(nr.apply_channel(keys(3), sent, h, snr_db))


def num_lost(result):
    return int((~np.asarray(result.crc_ok)).sum(axis=0).max())


def two_ues(ports, mcs):
    return nr.Pusch(nr.UeGroup(TWO, 8, ports=ports, layers_per_ue=(1, 1)), mcs)


LONE = nr.Pusch(nr.UeGroup(TWO, 8), 14)


@pytest.mark.parametrize(
    ("pusch", "channel", "snr_db", "gains"),
    [
        (two_ues((0, 2), 14), fading(100e-9, timing_offset=(0, 1.5e-6)), 20.0, 1),
        (two_ues((0, 1), 14), fading(300e-9), 30.0, [1, 10**-0.75]),
        (nr.Pusch(nr.UeGroup(TWO, 8, ports=range(4)), 22), fading(300e-9), 35.0, 1),
    ],
    ids=["late", "weak", "four layers"],
)
def test_there_is_no_error_floor(pusch, channel, snr_db, gains):
    assert num_lost(receive(send(pusch, channel, snr_db, gains), pusch)) <= 1


def test_an_unlisted_ue_counts_as_noise_and_irc_rejects_it():
    rx_grid = send(two_ues((0, 1), 4), fading(100e-9), 20.0)
    assert num_lost(receive(rx_grid, LONE.replace(mcs=4))) <= 3
    for ports in ((0, 1), (0, 2)):
        rx_grid = send(two_ues(ports, 14), fading(100e-9), 20.0, [1, 3])
        result = receive(rx_grid, LONE, equalizer="irc")
        assert num_lost(result) == 0
        assert np.mean(result.noise_var) == pytest.approx(9, rel=0.2)


@pytest.mark.parametrize("snr_db", [15.0, 30.0])
def test_irc_rejects_an_interferer_30_db_above_the_noise(snr_db):
    h = np.asarray(nr.sample_channel(keys(4), LONE.group, fading(30e-9)))[:, :, 0]
    interference = h * noise((NUM_SLOTS, 1, 14, 96)) * 10 ** ((30 - snr_db) / 20)
    rx_grid = send(LONE, fading(100e-9), snr_db) + interference.astype(np.complex64)
    assert num_lost(receive(rx_grid, LONE, equalizer="irc")) <= 1


def test_the_variances_keep_their_scale_when_an_interferer_is_nulled():
    slots = nr.simulate_slot(keys(1), LONE.group, fading(100e-9), snr_db=20.0)
    h = np.asarray(nr.sample_channel(keys(4), LONE.group, fading(30e-9)))[:, :, 0]
    interference = (h * noise((NUM_SLOTS, 1, 14, 96))).astype(np.complex64)
    state = channel_state(slots.rx_grid + interference, LONE.group)
    assert decibels(state.noise_var) == pytest.approx(decibels(abs(h) ** 2 + 0.01), abs=0.5)
    assert decibels(state.error_var) == pytest.approx(decibels(abs(state.h - slots.h) ** 2), abs=3)


def test_an_unlisted_port_does_not_count_as_error():
    pair = two_ues((0, 1), 4)
    h = nr.sample_channel(keys(1), pair.group, fading(100e-9))
    state = channel_state(send(pair, fading(100e-9), 20.0, [1, 0.3]), LONE.group)
    error = decibels(abs(state.h - h[:, :, :1]) ** 2)
    assert decibels(state.error_var) == pytest.approx(error, abs=1)


def test_a_slot_without_noise_is_not_taken_for_a_jammed_one():
    slots = nr.simulate_slot(keys(1), LONE.group, fading(100e-9), snr_db=200.0)
    errors = abs(channel_state(slots.rx_grid, LONE.group).h - slots.h) ** 2
    assert errors.mean(axis=(1, 2, 3, 4)).max() < 1e-4


@pytest.mark.parametrize(("doppler", "offset", "most"), [(600, 0, 0.8), (450, 900, 1.15)])
def test_fast_fading_costs_no_more_blocks_than_with_straight_lines(doppler, offset, most):
    pusch = two_ues((0, 1), 27)
    channel = nr.TdlChannel("TDL-C", 100e-9, doppler=doppler, frequency_offset=(offset, -offset))
    rx_grids = [send(pusch, channel, 35.0, seed=seed) for seed in (1, 5, 6, 7)]
    ours, cuphys = (
        sum(int((~receive(x, pusch, estimator=name).crc_ok).sum()) for x in rx_grids)
        for name in NAMES
    )
    assert ours <= most * cuphys


@pytest.mark.parametrize(("dmrs", "doppler"), [(TWO, 600), (THREE, 1200)])
def test_the_error_of_fast_fading_is_known_but_not_trusted(dmrs, doppler):
    group = nr.UeGroup(dmrs, 8)
    slots = nr.simulate_slot(keys(1), group, fading(100e-9).replace(doppler=doppler), snr_db=30.0)
    state = channel_state(slots.rx_grid, group)
    errors = abs(state.h - slots.h) ** 2
    assert decibels(state.error_var) == pytest.approx(decibels(errors), abs=2)
    assert state.error_trusted.mean() < 0.05


@pytest.mark.optimized(False)
def test_the_error_is_trusted_where_the_pilots_show_the_motion():
    for group, num_antennas, trusted in [
        (LONE.group, 4, True),
        (LONE.group, 1, False),
        (nr.UeGroup(nr.Dmrs((2,)), 8), 4, False),
    ]:
        slots = nr.simulate_slot(keys(1), group, fading(100e-9), num_antennas=num_antennas)
        state = channel_state(slots.rx_grid, group)
        np.testing.assert_array_equal(state.error_trusted, trusted)
        assert state.noise_trusted.all()


@pytest.mark.optimized(False)
def test_the_flags_follow_the_batch_and_never_vouch_for_nan():
    rx_grid = np.array(send(LONE, fading(100e-9), 20.0))
    first = nr.estimate_channel(rx_grid[0], LONE.group)
    rx_grid[0, 0, 2, 11] = np.nan  # on the empty comb
    for state in (channel_state(rx_grid, LONE.group), nr.channel_state(rx_grid, LONE.group, first)):
        for trusted in (state.noise_trusted, state.error_trusted):
            np.testing.assert_array_equal(trusted, np.arange(NUM_SLOTS) > 0)


@pytest.mark.optimized(False)
def test_a_default_estimate_may_come_on_every_symbol_or_with_one_error():
    slots = nr.simulate_slot(keys(1), LONE.group, fading(100e-9), snr_db=20.0)
    found = nr.estimate_channel(slots.rx_grid, LONE.group)
    spread = found.replace(h=nr.interpolate_time(found.h, LONE.group))
    np.testing.assert_array_equal(nr.channel_state(slots.rx_grid, LONE.group, spread).h, spread.h)
    rough = found.replace(error_var=found.error_var.mean())
    assert decibels(abs(nr.channel_state(slots.rx_grid, LONE.group, rough).h - slots.h) ** 2) < -30


@pytest.mark.parametrize("snr_db", [5.0, 20.0])
@pytest.mark.optimized(False)
def test_the_noise_is_right_where_four_ues_fill_the_pilots_of_one_prb(snr_db):
    group = nr.UeGroup(nr.Dmrs((2, 3, 10, 11), 2, 2), 1, ports=range(4), layers_per_ue=(1,) * 4)
    channel = fading(50e-9, timing_offset=(0, 8e-7, -5e-7, 0), frequency_offset=(0, 700, -900, 300))
    rx_grid = nr.simulate_slot(keys(1), group, channel, snr_db=snr_db).rx_grid
    assert decibels(channel_state(rx_grid, group).noise_var) == pytest.approx(-snr_db, abs=1.5)


def test_one_prb_with_four_layers_loses_few_blocks_for_want_of_a_noise_variance():
    """About 4 more in 100, which a single batch is too small to show."""
    pusch, seeds = nr.Pusch(nr.UeGroup(nr.Dmrs((2,)), 1, ports=range(4)), 20), range(4, 12)
    num_more = 0
    for seed in seeds:
        rx_grid = send(pusch, nr.TdlChannel("TDL-C", 300e-9), 30.0, seed=seed)
        told, measured = receive(rx_grid, pusch, noise_var=1e-3), receive(rx_grid, pusch)
        num_more += num_lost(measured) - num_lost(told)
    assert num_more <= 0.06 * len(seeds) * NUM_SLOTS
    assert told.noise_trusted is None
    assert not measured.noise_trusted.any()


@pytest.mark.parametrize(("estimator", "num_prb"), [("auto", 8), ("mmse", 24)])
def test_the_sinr_is_unbiased_far_below_the_noise(estimator, num_prb):
    group = nr.UeGroup(TWO, num_prb)
    for snr_db in (20.0, -8.0, -15.0):
        many = jax.random.split(jax.random.key(0), 512)
        slots = nr.simulate_slot(many, group, fading(100e-9), snr_db=snr_db)
        signal = channel_state(slots.rx_grid, group, estimator).signal
        power = np.mean(abs(slots.h) ** 2, axis=(1, 2, 3, 4))
        assert 10 * np.log10(signal.rsrp.mean() / power.mean()) == pytest.approx(0, abs=0.5)
        errors = signal.sinr_db[:, 0] - 10 * np.log10(power) - snr_db
        assert np.median(errors) == pytest.approx(0, abs=0.5)
    for rx_grid in (noise(slots.rx_grid.shape).astype(np.complex64), 0 * slots.rx_grid):
        signal = channel_state(rx_grid, group, estimator).signal
        assert signal.detected.sum() <= 1
        assert not signal.timing_advance[~signal.detected].any()


@pytest.mark.parametrize("offset", [2900, 3334, -5000, 7000])
def test_unequal_gaps_resolve_a_large_offset(offset):
    pusch = nr.Pusch(nr.UeGroup(THREE, 5), 14)
    result = receive(send(pusch, fading(100e-9, frequency_offset=offset), 20.0), pusch)
    np.testing.assert_allclose(result.signal.frequency_offset, offset, atol=60)
    assert num_lost(result) == 0


@pytest.mark.parametrize("radians", [0.7, 1.0])
def test_a_jump_in_phase_is_no_large_offset(radians):
    pusch = nr.Pusch(nr.UeGroup(THREE, 5), 14)
    jump = np.exp(1j * radians * (np.arange(14) >= 5)).astype(np.complex64)[:, None]
    result = receive(send(pusch, fading(100e-9), 25.0) * jump, pusch)
    assert abs(result.signal.frequency_offset).max() < 1000


@pytest.mark.parametrize(
    ("offsets", "gains"), [((1400, 1400), (1, 1)), ((1200, -900), (1, 1)), ((1200, 0), (1, 0.2))]
)
def test_an_offset_does_not_mix_the_two_codes_of_a_double_symbol(offsets, gains):
    group = nr.UeGroup(nr.Dmrs((2, 3, 10, 11), 2), 6, ports=(0, 4), layers_per_ue=(1, 1))
    channel = fading(100e-9, timing_offset=(0, 5e-7), frequency_offset=offsets)
    h = np.asarray(nr.sample_channel(keys(1), group, channel)) * np.float32(gains)[:, None, None]
    state = channel_state(nr.apply_channel(keys(3), nr.dmrs_grid(group), h, 30.0), group)
    assert decibels(abs(state.h - h) ** 2) < -39
    assert decibels(state.noise_var) == pytest.approx(-30, abs=1)


def test_two_positions_measure_about_the_expected_offset():
    rx_grid = send(LONE, fading(100e-9, frequency_offset=4000), 20.0)
    result = receive(rx_grid, LONE, expected_frequency_offset=3000.0)
    np.testing.assert_allclose(result.signal.frequency_offset, 4000, atol=60)
    assert num_lost(result) == 0


def through_ofdm(pusch, offsets, window_advance):
    """Each layer has a flat channel of unit power, and its offset in the time samples."""
    carrier, num_layers = nr.Carrier(30e3, num_prb=24), pusch.group.num_layers
    sent = np.asarray(nr.transmit(nr.random_bits(keys(2), pusch), pusch))
    samples = np.asarray(nr.ofdm_modulate(np.pad(sent, [(0, 0)] * 3 + [(0, 228)]), carrier))
    times = np.arange(samples.shape[-1]) / carrier.sample_rate
    samples = samples * np.exp(2j * np.pi * np.outer(offsets, times))
    mixed = np.einsum("al,nlt->nat", np.fft.fft(np.eye(num_layers), norm="ortho"), samples)
    grid = np.asarray(nr.ofdm_demodulate(mixed, carrier, window_advance=window_advance))
    return (grid + 10 ** (-28.6 / 20) * noise(grid.shape)).astype(np.complex64)


@pytest.mark.parametrize(
    ("offsets", "window_advance"),
    [((0,), 0), ((2200,), 0), ((-4000,), 18), ((4000,), 18), ((2200, -1500), 30)],
)
def test_leakage_between_subcarriers_is_undone(offsets, window_advance):
    ues = (1,) * len(offsets)
    pusch = nr.Pusch(nr.UeGroup(THREE, 5, ports=(0, 2)[: len(ues)], layers_per_ue=ues), 27)
    result = receive(through_ofdm(pusch, offsets, window_advance), pusch)
    assert num_lost(result) == 0
    assert 10 * np.log10(np.mean(result.noise_var)) == pytest.approx(-28.6, abs=1)


def test_any_estimator_gets_the_grid_without_leakage_and_a_grid_without_any_is_left_alone():
    pusch = nr.Pusch(nr.UeGroup(THREE, 5), 27)
    assert num_lost(receive(through_ofdm(pusch, (2200,), 0), pusch, estimator="mmse")) == 0
    rx_grid = send(pusch, fading(100e-9, frequency_offset=2200), 30.0)
    untouched = nr.channel_state(rx_grid, pusch.group).allocation == rx_grid
    assert untouched.all(axis=(1, 2, 3)).sum() >= NUM_SLOTS - 1


@pytest.mark.optimized(False)
def test_the_spacing_comes_from_whatever_carries_it():
    group, filters = LONE.group, nr.design_filters(15e3)
    channel = nr.TdlChannel("TDL-A", 1e-9, frequency_offset=200, timing_offset=1e-6)
    rx_grid = nr.simulate_slot(keys(0)[0], group, channel, subcarrier_spacing=15e3).rx_grid
    for estimator in (
        filters,
        nr.LearnedFilters(filters),
        lambda rx_grid, group: nr.estimate_channel(rx_grid, group, filters),
        nr.estimate_channel(rx_grid, group, subcarrier_spacing=15e3),
    ):
        signal = nr.channel_state(rx_grid, group, estimator).signal
        assert signal.frequency_offset[0] == pytest.approx(200, abs=10)
        assert signal.timing_advance[0] == pytest.approx(1e-6, abs=3e-8)

    with pytest.raises(ValueError, match="the filters are for 15000"):
        nr.receive(rx_grid, LONE, filters, subcarrier_spacing=30e3)
    with pytest.raises(ValueError, match="the filters are for 30000"):
        nr.simulate_bler(keys(0)[0], LONE, channel, 0, {"a": filters, "b": nr.design_filters()})
    traced = jax.jit(lambda f: nr.channel_state(rx_grid, group, f, subcarrier_spacing=30e3).signal)
    assert np.isnan(traced(filters).frequency_offset).all()


@pytest.mark.optimized(False)
@pytest.mark.parametrize("equalizer", ["mmse", "irc"])
def test_llrs_have_a_finite_gradient_in_silence_and_in_leakage(equalizer):
    pusch = nr.Pusch(nr.UeGroup(THREE, 5), 27)
    leaking = through_ofdm(pusch, (2200,), 0)[0, ..., :60].repeat(2, axis=0)
    rx_grid = np.stack([0 * leaking, leaking + 0.02 * noise(leaking.shape).astype(np.complex64)])

    def loss(rx_grid):
        return jnp.tanh(receive(rx_grid, pusch, equalizer=equalizer).llr[0] / 50).mean()

    gradient = jax.jit(jax.grad(loss))(rx_grid)
    assert np.isfinite(gradient).all()
    assert gradient[1].any()

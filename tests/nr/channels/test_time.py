"""One key is one channel for all times, while data and noise are new at each."""

import jax
import numpy as np
import pytest
from scipy import special

from jaxphy import nr
from tests.reference import error_db

KEY = jax.random.key(0)
GROUP = nr.UeGroup(nr.Dmrs((2, 11)), 1)
SLOT = 0.5e-3
# A line of sight and an offset, whose phases must continue too.
MOVING = nr.TdlChannel(nr.DelayProfile([0, 1e-6], [0, -3], 0), doppler=400, frequency_offset=777.7)


@pytest.mark.parametrize("start", [0.0, -2.5, 36_000.123, 999_000.0])
def test_a_later_call_continues_the_fading(start):
    first, later = (
        np.asarray(nr.sample_channel(KEY, GROUP, MOVING, time=start + x)) for x in (0, SLOT / 2)
    )
    assert error_db(later[:, :, :7], first[:, :, 7:]) < -80
    assert error_db(later, first) > -10


@pytest.mark.slow
def test_jakess_correlation_holds_across_slots_hours_in():
    keys, slots = jax.random.split(KEY, (1000, 1)), np.array([0, 1, 2, 4, 8, 16, 100])
    channel = nr.TdlChannel(nr.DelayProfile(0, 0), doppler=100)
    h = np.asarray(nr.sample_channel(keys, GROUP, channel, time=7200 + SLOT * slots))[..., 0, 0, 0]
    measured = np.mean(h * h[:, :1].conj(), axis=(0, 2))
    np.testing.assert_allclose(measured, special.j0(2 * np.pi * 100 * SLOT * slots), atol=0.05)


def slots_at(times):
    snr_db = np.array([[np.inf], [0]])
    return nr.simulate_slot(KEY, GROUP.replace(num_prb=8), "AWGN", snr_db=snr_db, time=times)


@pytest.mark.parametrize("start", [0, 36_000])
def test_each_time_has_its_own_data_and_noise(start):
    slots = slots_at(start + np.array([0, SLOT, 2 * SLOT, 1, -SLOT]))
    clean, noisy = np.asarray(slots.rx_grid)
    np.testing.assert_array_equal(np.asarray(slots.noise_var)[:, 0], [0, 1])
    data = np.delete(clean[:, 0], (2, 11), axis=1)
    np.testing.assert_allclose(abs(data), 1, atol=1e-6)
    for fresh in (data.reshape(5, -1), (noisy - clean).reshape(5, -1)):
        np.testing.assert_allclose(fresh @ fresh.conj().T / fresh.shape[1], np.eye(5), atol=0.1)


def test_a_time_in_float32_gives_the_same_slot():
    """That is what `jit` makes of a Python float."""
    times = SLOT * np.array([0, 1, 3, 999, 4001])
    np.testing.assert_array_equal(slots_at(times).rx_grid, slots_at(np.float32(times)).rx_grid)


@pytest.mark.slow
def test_x64_keeps_a_traced_time_precise():
    expected = nr.sample_channel(KEY, GROUP, MOVING, time=36_000.123)
    with jax.enable_x64(True):
        h = jax.jit(lambda time: nr.sample_channel(KEY, GROUP, MOVING, time=time))(36_000.123)
    assert h.dtype == np.complex64
    assert error_db(h, expected) < -60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": 1.8e9}, "time must be in .* seconds, got 1.8e"),
        ({"time": np.nan}, "time must be finite"),
        ({"time": [0, 1], "snr_db": [0, 1, 2]}, r"time has \(2,\)"),
        ({"snr_db": -np.inf}, "snr_db"),
        ({"snr_db": 1000}, "or inf for no noise"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        nr.simulate_slot(KEY, GROUP, "AWGN", **options)

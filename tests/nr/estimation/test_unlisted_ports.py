"""The tracked delay when a port on the other frequency code is sent, but not listed."""

import functools

import jax
import numpy as np
import pytest

from jaxphy import nr
from pallas_kernels import gpus
from tests import reference

LONE = nr.UeGroup(nr.Dmrs((2, 11)), 8)
# The unlisted port's power in dB, and how late the listed and the unlisted one are, in µs.
CASES = [
    (power, *late) for power in (-10, 0, 6, 15) for late in ((0, 0), (0, 1.5), (1.5, 0), (0, -1.5))
]
TYPES = [1, pytest.param(2, marks=pytest.mark.thorough)]


def received(group, late, seed, num_antennas=4):
    """Without noise. Three paths lie within 0.1 µs of `late`, which is in µs."""
    delays = 1e-6 * (late + np.array([-0.1, 0, 0.1]))
    paths = np.exp(-2j * np.pi * 30e3 * np.outer(delays, np.arange(12 * group.num_prb)))
    channel = reference.noise((num_antennas, group.num_layers, 3), seed) @ paths / 3**0.5
    grid = np.zeros((num_antennas, 14, 12 * group.num_prb), np.complex64)
    for layer in range(group.num_layers):
        for symbol in group.dmrs.symbols:
            places, values = reference.sent_pilots(group, layer, symbol)
            grid[:, symbol, places] += 2**0.5 * values * channel[:, layer, places]
    return grid, channel


def shared_slot(group, power_db, late, other_late, seed=0):
    grid, channel = received(group, late, 3 * seed)
    other, _ = received(group.replace(ports=(1,)), other_late, 3 * seed + 1)
    noise = 0.1 * reference.noise(grid.shape, 3 * seed + 2)
    return grid + 10 ** (power_db / 20) * other + noise, channel


def shared_slots(group, cases):
    slots = [shared_slot(group, *case, seed) for seed, case in enumerate(cases)]
    return map(np.stack, zip(*slots, strict=True))


def of_type(config_type, **changes):
    group = LONE.replace(dmrs=LONE.dmrs.replace(config_type=config_type), **changes)
    return group, nr.design_filters(config_type=config_type)


def model_delay(grid, group, slope=reference.tracked_slope):
    pilots = reference.least_squares(grid, group)
    return slope(pilots, group.dmrs.config_type, group.prg_size) / 30e3


@pytest.mark.parametrize("config_type", TYPES)
def test_a_lone_layer_keeps_its_own_delay(run, config_type):
    group, filters = of_type(config_type)
    grids, channels = shared_slots(group, CASES)
    estimate = run(run.estimate, grids, group, filters)
    np.testing.assert_allclose(1e6 * estimate.delay, [case[1] for case in CASES], atol=0.2)
    np.testing.assert_allclose(estimate.delay, [model_delay(g, group) for g in grids], atol=1e-11)
    tables = reference.design(config_type)
    for (_, late, _), grid, h, channel in zip(CASES, grids, estimate.h, channels, strict=True):
        centred = tables | reference.rotations(config_type, 30e3 * 1e-6 * late)
        best = reference.estimate(grid, group, "fixed", centred)
        errors = [reference.error_db(x[:, :, 0], channel) for x in (h, best)]
        assert errors[0] < errors[1] + 2


@pytest.mark.parametrize("config_type", TYPES)
def test_a_lone_layer_keeps_its_own_delay_in_a_schedule(run, monkeypatch, config_type):
    if run.name == "interpreter":
        monkeypatch.setattr(gpus, "target_gpu", lambda: gpus.H100._replace(num_multiprocessors=1))
    group, filters = of_type(config_type)
    groups = [group.replace(prg_size=size) for size in (None, 3, None)] * 2
    cases = CASES[4:7] + CASES[13:]
    grids, _ = shared_slots(group, cases)
    scales = np.float32([1, 1e-30, 1e30] * 2)[:, None, None, None]
    schedule = nr.Schedule.from_groups(
        groups, np.arange(6), max_groups=8, max_layers=2, config_type=config_type
    )
    estimate = functools.partial(nr.estimate_schedule, implementation=run.implementation)
    delay = run(estimate, scales * grids, schedule, filters).delay[:6]
    np.testing.assert_allclose(1e6 * delay, [case[1] for case in cases], atol=0.2)
    np.testing.assert_allclose(delay, list(map(model_delay, grids, groups)), atol=1e-11)


@pytest.mark.thorough
def test_the_choice_holds_at_any_scale(run, filters):
    grid, _ = shared_slot(LONE, 15, 0.5, 2)
    scales = np.float32([1, 1e-30, 1e-9, 1e9, 1e30, 0, np.nan])[:, None, None, None]
    delay = run(run.estimate, scales * grid, LONE, filters).delay
    assert delay[0] == pytest.approx(0.5e-6, abs=0.2e-6)
    np.testing.assert_allclose(delay[1:], [*[delay[0]] * 4, 0, np.nan], rtol=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize("num_prb", [1, 8])
def test_without_such_a_port_the_delay_is_cuphys(run, filters, num_prb):
    group = LONE.replace(num_prb=num_prb)
    cases = [(late, snr_db) for late in (-6, -3, 0, 1, 4.2, 6) for snr_db in (-10, 0, 10, 60)]
    grids = np.stack([received(group, late, seed)[0] for seed, (late, _) in enumerate(cases)])
    levels = np.float32([10 ** (-snr_db / 20) for _, snr_db in cases])[:, None, None, None]
    grids += levels * reference.noise(grids.shape, 99)
    expected = [model_delay(grid, group, reference.cuphy_slope) for grid in grids]
    np.testing.assert_allclose(run(run.estimate, grids, group, filters).delay, expected, atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("config_type", [1, 2])
def test_several_layers_stay_between_the_ports_delays(config_type):
    group, filters = of_type(config_type, ports=(0, 2))
    grids, _ = shared_slots(group, CASES)
    delays = 1e6 * np.asarray(nr.estimate_channel(grids, group, filters).delay)
    for (power_db, late, other_late), delay in zip(CASES, delays, strict=True):
        reach = (late, other_late) if power_db > 0 else (late,)
        assert min(reach) - 0.15 < delay < max(reach) + 0.15


@pytest.mark.slow
@pytest.mark.parametrize("scheduled", [False, True])
def test_the_gradient_matches_differences_and_is_finite_on_silence(filters, scheduled):
    def microseconds(grid):
        if scheduled:
            schedule = nr.Schedule.from_groups([LONE], max_groups=2)
            return 1e6 * nr.estimate_schedule(grid[None], schedule, filters).delay[0]
        return 1e6 * nr.estimate_channel(grid, LONE, filters).delay

    gradient = jax.jit(jax.grad(microseconds))
    grid, _ = shared_slot(LONE, 15, 0, 1.5)
    step = 1e-5 * reference.noise(grid.shape, 7).astype(complex)
    expected = 1e6 * (model_delay(grid + step, LONE) - model_delay(grid - step, LONE)) / 2
    for scale in np.float32([1, 1e-30, 1e30]):
        slope = np.asarray(gradient(scale * grid), complex) * scale
        assert np.sum(slope * step).real == pytest.approx(expected, rel=1e-2)
    assert np.isfinite(gradient(0 * grid)).all()

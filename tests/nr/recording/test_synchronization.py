import re
import tracemalloc

import jax
import numpy as np
import pytest

from jaxphy import nr
from tests import reference
from tests.nr.recording import scenes
from tests.nr.recording.scenes import CARRIER, GROUP, SLOT, record, with_random_data


@pytest.fixture(scope="module")
def grid():
    return with_random_data(GROUP)


def assert_found(found, start, offset=0.0):
    assert np.all(found.detected)
    np.testing.assert_allclose(found.start, start, atol=1)
    np.testing.assert_allclose(found.frequency_offset, offset, atol=40)


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("start", "offset"), [(0, 0), (255, 3000), (4097, -15e3), (9001, 15e3), (3 * SLOT, -7777)]
)
def test_start_and_offset_are_found_and_taken_off_the_grid(grid, start, offset):
    found = nr.synchronize(record({start: grid}, offset, snr_db=30), CARRIER, GROUP)
    assert_found(found, start, offset)
    assert np.argmax(found.profile) == 512
    own, sent = np.asarray(found.grid)[0], grid[0]
    assert reference.error_db(own, sent * np.vdot(sent, own) / np.vdot(sent, sent)) < -22


@pytest.mark.parametrize("start", [-400, 3 * SLOT + 400])
def test_the_recording_may_begin_or_end_within_the_slot(grid, start):
    assert_found(nr.synchronize(record({start: grid}), CARRIER, GROUP), start)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_scale_dc_silence_and_nan_do_not_matter(grid, scale):
    samples = record({5000: grid}, 2000) + 30 - 10j
    samples[:, :3000], samples[:, 12000] = 0, np.nan
    assert_found(nr.synchronize(scale * samples, CARRIER, GROUP), 5000, 2000)


def test_a_radios_integers_are_taken_as_they_are(grid):
    samples = 2000 * record({700: grid})
    pairs = np.stack([samples.real, samples.imag], axis=-1).astype(np.int16)
    assert_found(nr.synchronize(pairs, CARRIER, scenes.PUSCH), 700)


def test_stronger_neighbours_in_time_and_frequency_are_passed_over(grid):
    loud = reference.noise(grid.shape, 3)
    beside = 10 * loud * (grid == 0).all(axis=1)
    samples = record({1000: 100 * loud, 1000 + SLOT: grid + beside, 1000 + 2 * SLOT: 100 * loud})
    assert_found(nr.synchronize(samples, CARRIER, GROUP), 1000 + SLOT)


def test_the_strongest_of_several_repeats_wins(grid):
    samples = record({100: 0.2 * grid, 5000: grid, 11000: 0.3 * grid})
    assert_found(nr.synchronize(samples, CARRIER, GROUP), 5000)


@pytest.mark.parametrize("offset", [-14e3, 0, 9e3])
@pytest.mark.parametrize(
    "changes",
    [{"dmrs": nr.Dmrs((2, 11), transform_precoding=True), "n_id": 0}, {"ports": (1,)}],
    ids=["low PAPR", "cover code"],
)
def test_pilots_with_aliases_give_the_true_peak(changes, offset):
    group = GROUP.replace(**changes)
    samples = record({6000: with_random_data(group)}, offset)
    assert_found(nr.synchronize(samples, CARRIER, group), 6000, offset)


def test_nothing_else_is_detected(grid):
    recordings = [record({}, seed=seed) for seed in range(10)] + [np.zeros((2, 999), complex)]
    assert not any(nr.synchronize(x, CARRIER, GROUP).detected for x in recordings)
    samples = record({5000: grid}, snr_db=40)
    others = [GROUP.replace(n_id=n_id) for n_id in range(10)] + [GROUP.replace(slot_number=8)]
    assert not any(nr.synchronize(samples, CARRIER, group).detected for group in others)


def test_a_long_file_is_searched_in_little_memory(grid, tmp_path):
    samples = np.lib.format.open_memmap(tmp_path / "long.npy", "w+", np.complex64, (2, 300_000))
    samples[:, 250_000 : 250_000 + 4 * SLOT] = record({123: grid})
    nr.synchronize(samples[:, :1000], CARRIER, GROUP)
    tracemalloc.start()
    found = nr.synchronize(samples, CARRIER, GROUP)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_found(found, 250_123)
    assert peak < samples.nbytes / 3


@pytest.mark.slow
def test_jit_and_vmap_trace_the_samples_and_the_group_where_slots_differ_in_length():
    carrier, starts, offsets = nr.Carrier(120e3, 8, 128, 28e9), [300, 2500], [-50e3, 20e3]
    groups = [GROUP.replace(slot_number=4), GROUP.replace(slot_number=5, start_prb=0, n_id=9)]
    samples = 0.01 * reference.noise((2, 5, 5000))
    for own, group, start, offset in zip(samples, groups, starts, offsets, strict=True):
        grid = with_random_data(group)[..., :96]
        sent = np.asarray(nr.ofdm_modulate(grid, carrier, group.slot_number))
        own[:, start : start + sent.shape[1]] += sent * scenes.tone(offset, sent.shape[1], 15.36e6)
    search = jax.jit(jax.vmap(lambda x, group: nr.synchronize(x, carrier, group)))
    assert_found(search(samples, nr.stack_groups(groups)), starts, offsets)


@pytest.mark.slow
@pytest.mark.no_gpu
def test_no_two_ffts_can_run_side_by_side_which_may_deadlock():
    search = jax.jit(lambda x: nr.synchronize(x, CARRIER, GROUP))
    program = search.lower(np.zeros((1, SLOT), np.complex64)).compile().as_text()
    with_ffts, count = set(), 0
    for computation in program.split("\n}\n"):
        earlier, ffts = {}, set()
        for name, rest in re.findall(r"(%\S+) = (.*)", computation):
            used = set(re.findall(r"%[\w.-]+", rest))
            earlier[name] = used.union(*(earlier.get(x, ()) for x in used))
            if " fft(" in rest or used & with_ffts:
                assert ffts <= earlier[name], name
                ffts.add(name)
        if ffts:
            with_ffts.add(re.search(r"(%\S+) \(.*\{\n", computation)[1])
            count += len(ffts)
    assert count >= 10


@pytest.mark.parametrize(
    ("samples", "group", "message"),
    [
        (np.ones(999, complex), GROUP, r"pass samples\[None\]"),
        (np.ones((999, 2), complex), GROUP, r"must be \[..., antenna, n\]"),
        (np.ones((2, 999)), GROUP, r"must be complex.*\(2, 999\)"),
        (np.ones((2, 999), complex), GROUP.replace(start_prb=9), "leaves the carrier"),
        (np.ones((2, 999), complex), GROUP.replace(slot_number=20), r"30 kHz must be in 0\.\.19"),
        (np.ones((2, 999), complex), GROUP.dmrs, "must be a UeGroup"),
        (np.broadcast_to(1j, (1, 2**31)), GROUP, "split them"),
    ],
)
def test_wrong_arguments_are_refused(samples, group, message):
    with pytest.raises(ValueError, match=message):
        nr.synchronize(samples, CARRIER, group)


def test_an_interferer_from_one_direction_does_not_hide_the_slot(grid):
    samples = record({5000: grid}, 2000, snr_db=26)
    samples = samples + np.array([[10], [10j]]) * reference.noise(samples.shape[1:], 3)
    assert_found(nr.synchronize(samples, CARRIER, GROUP), 5000, 2000)

import numpy as np
import pytest

from jaxphy import nr
from tests.nr.recording.scenes import CARRIER, GROUP, heard, record, with_random_data

MISTAKES = {
    "none": ({}, "no crc", None),
    "slot": ({"slot_number": 12}, "no pilots", 7),
    "identity": ({"n_id": 42}, "no pilots", None),
    "pattern": ({"dmrs": nr.Dmrs((3, 9))}, "no pilots", None),
    "comb": ({"ports": (2,)}, "no pilots", None),
    "place": ({"start_prb": 7}, "no energy", None),
}


@pytest.mark.parametrize(("changes", "cause", "slot_number"), MISTAKES.values(), ids=MISTAKES)
def test_each_mistake_on_a_grid_gets_its_cause(changes, cause, slot_number):
    (found,) = nr.diagnose(heard(with_random_data(GROUP), 10), GROUP.replace(**changes))
    assert (found.cause, found.fitting_slot_number) == (cause, slot_number)
    assert cause in str(found).lower()


@pytest.mark.parametrize("name", ["none", "slot", "identity", "place"])
def test_each_mistake_on_samples_gets_its_cause(name):
    changes, cause, slot_number = MISTAKES[name]
    samples = record({200: with_random_data(GROUP)}, 4000, length=4200, snr_db=10) + 1
    (found,) = nr.diagnose(samples, GROUP.replace(**changes), CARRIER)
    assert (found.cause, found.fitting_slot_number) == (cause, slot_number)


@pytest.mark.parametrize("value", [0, np.nan, "noise"])
def test_silence_has_no_energy(value):
    grid = (
        heard(np.zeros((1, 14, 132))) if value == "noise" else np.full((2, 14, 132), value, complex)
    )
    for group in (GROUP, GROUP.replace(start_prb=0, num_prb=11)):
        assert nr.diagnose(grid, group)[0].cause == "no energy"


def test_a_slot_that_fills_the_grid_has_energy():
    group = GROUP.replace(
        dmrs=nr.Dmrs((2, 11), num_cdm_groups_without_data=1), start_prb=0, num_prb=11
    )
    grid = with_random_data(group)
    grid[grid == 0] = 1
    assert nr.diagnose(heard(grid), group.replace(n_id=3))[0].cause == "no pilots"


def test_a_grid_that_is_late_by_more_than_the_prefix_says_by_how_much():
    late = with_random_data(GROUP) * np.exp(-2j * np.pi * 30e3 * 6e-6 * np.arange(132))
    assert "+6.0 µs off" in nr.diagnose(heard(late), GROUP)[0].message


@pytest.mark.slow
def test_each_ue_gets_its_own_cause():
    pair = GROUP.replace(ports=(0, 2), layers_per_ue=(1, 1))
    found = nr.diagnose(heard(with_random_data(GROUP)), pair)
    assert [each.cause for each in found] == ["no crc", "no pilots"]


def test_pilots_on_the_other_cover_code_are_not_taken_for_late_ones():
    (found,) = nr.diagnose(heard(with_random_data(GROUP)), GROUP.replace(ports=(1,)))
    assert (found.cause, "other cover code" in found.message) == ("no pilots", True)


def test_a_batch_is_refused():
    with pytest.raises(ValueError, match="one slot"):
        nr.diagnose(np.ones((3, 2, 14, 132), complex), GROUP)

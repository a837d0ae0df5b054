"""Estimation with transform precoding, and for each precoding group."""

import jax
import numpy as np
import pytest

from jaxphy import nr
from tests import reference
from tests.reference import error_db

thorough = pytest.mark.thorough


@pytest.mark.parametrize(
    ("num_prb", "hopping", "length"),
    [
        (12, "sequence", 2),
        pytest.param(3, "group", 1, marks=thorough),
        pytest.param(5, None, 1, marks=thorough),
        pytest.param(270, "group", 1, marks=thorough),
    ],
)
def test_transform_precoded_pilots_match_the_reference(run, filters, num_prb, hopping, length):
    dmrs = nr.Dmrs((2, 3), length, transform_precoding=True, hopping=hopping)
    layers = {"ports": (1, 4 * length - 2), "layers_per_ue": (1, 1), "n_id": (1007, 41)}
    group = nr.UeGroup(dmrs, num_prb, start_prb=1, slot_number=19, **layers)
    grid, channel = reference.received_slot(group, 1, num_prb + 1)
    estimate = run(run.estimate, grid, group, filters)
    assert error_db(estimate.h, reference.estimate(grid, group)) < -90
    assert error_db(estimate.h[:, :, 0], channel) < -30


@thorough
@pytest.mark.parametrize("hopping", ["group", "sequence"])
def test_bad_traced_identities_are_flagged_with_transform_precoding(run, filters, hopping):
    dmrs = nr.Dmrs((13,), transform_precoding=True, hopping=hopping)

    def estimate(n_id, slot):
        group = nr.UeGroup(dmrs, 2, ports=(0, 0), layers_per_ue=(1, 1), n_id=n_id, slot_number=slot)
        return run.estimate(reference.noise((1, 14, 24)), group, filters, delay="fixed").valid

    n_id = np.int32([[1007, 0], [1, 31], [1, 1], [1008, 0], [-7, 0], [1, 2], [1, 2]])
    valid = run(jax.vmap(estimate), n_id, np.int32([639, 0, 0, 0, 0, 640, -(2**31)]))
    # Identities 30 apart share a sequence group, unless the groups hop.
    assert valid.tolist() == [True, hopping == "group"] + [False] * 5


@pytest.mark.parametrize(
    ("config_type", "num_prb", "prg_size", "ports", "delay"),
    [
        (1, 39, 4, (0, 3), "tracked"),
        pytest.param(1, 9, 1, (2,), "tracked", marks=thorough),
        pytest.param(1, 3, 4, (2,), "fixed", marks=thorough),
        pytest.param(2, 19, 2, (1, 2), "tracked", marks=thorough),
        pytest.param(2, 29, 3, (3,), "fixed", marks=thorough),
    ],
)
def test_precoding_groups_match_the_reference(run, config_type, num_prb, prg_size, ports, delay):
    # Unrelated filters, with no zeros for padding, show which one each PRB gets.
    tables = reference.design(config_type)
    tables |= {name: np.cos(1e6 * tables[name]) for name in ("w_freq4", "w_freq_small")}
    group = nr.UeGroup(nr.Dmrs((2,), 1, config_type), num_prb, ports=ports, prg_size=prg_size)
    grid, _ = reference.received_slot(group, 2, num_prb)
    filters = nr.Filters(**tables, config_type=config_type)
    estimate = run(run.estimate, grid, group, filters, delay=delay)
    assert error_db(estimate.h, reference.estimate(grid, group, delay, tables)) < -90


def test_a_precoder_that_changes_needs_its_prg_size(filters):
    group = nr.UeGroup(nr.Dmrs((2,)), 13, ports=(0, 1))
    grid, channel = reference.received_slot(group, 2, 13)
    precoder = np.repeat(1j ** np.arange(7), 24)[: 12 * 13]
    errors = [
        error_db(nr.estimate_channel(grid * precoder, g, filters).h[:, :, 0], channel * precoder)
        for g in (group, group.replace(prg_size=2))
    ]
    assert errors[0] > -15
    assert errors[1] < -33


def test_prg_size_is_checked_and_shared_by_a_stack():
    group = nr.UeGroup(nr.Dmrs((2,)), 8)
    with pytest.raises(ValueError, match=r"prg_size must be in 1\.\.4, got 8"):
        group.replace(prg_size=8)
    with pytest.raises(ValueError, match="same prg_size"):
        nr.stack_groups([group, group.replace(prg_size=2)])

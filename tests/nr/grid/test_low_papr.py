"""The pilots of a transform-precoded PUSCH."""

import jax
import numpy as np
import pytest

from jaxphy import nr
from tests import reference

PLAIN = nr.Dmrs((2, 11), transform_precoding=True)


def expected_grid(group):
    grid = np.zeros((group.num_layers, 14, 12 * group.num_prb), complex)
    for layer in range(group.num_layers):
        for symbol in group.dmrs.symbols:
            places, values = reference.sent_pilots(group, layer, symbol)
            grid[layer, symbol, places] = 2**0.5 * values
    return grid


def sequences(dmrs, num_prb, **leaves):
    """Port 0's pilots at unit energy, `[..., DM-RS symbol, pilot]`."""
    grid = np.asarray(nr.dmrs_grid(nr.UeGroup(dmrs, num_prb, **leaves)))
    return grid[..., 0, dmrs.symbols, ::2] / 2**0.5


@pytest.mark.parametrize("num_prb", [1, 2, 3, 4, 5, 6, 270])
def test_every_sequence_group_matches_the_standard(num_prb):
    sent = sequences(PLAIN, num_prb, n_id=np.arange(30)[:, None], start_prb=7)
    expected = [reference.base_sequence(6 * num_prb, u, 0) for u in range(30)]
    np.testing.assert_allclose(sent[:, 1], expected, atol=2e-6)


def test_a_long_sequence_has_constant_modulus_and_a_flat_spectrum():
    sent = sequences(PLAIN, 270, n_id=29)[0]
    np.testing.assert_allclose(abs(sent), 1, atol=1e-6)
    np.testing.assert_allclose(abs(np.fft.fft(sent[:1619], norm="ortho")), 1, atol=1e-4)
    assert sent[1619] == sent[0]


@pytest.mark.parametrize(("hopping", "num_prb"), [("group", 3), ("group", 25), ("sequence", 12)])
def test_hopping_and_cover_codes_match_the_standard(hopping, num_prb):
    dmrs = nr.Dmrs((2, 3, 12, 13), 2, transform_precoding=True, hopping=hopping)
    group = nr.UeGroup(dmrs, num_prb, ports=(0, 7, 5), layers_per_ue=(1, 1, 1), n_id=(1007, 0, 512))
    for slot_number in (0, 7, 639):
        moved = group.replace(slot_number=slot_number)
        np.testing.assert_allclose(nr.dmrs_grid(moved), expected_grid(moved), atol=3e-6)


@pytest.mark.parametrize(("num_prb", "num_sequences"), [(10, 1), (12, 2)])
def test_sequences_hop_from_12_prbs_and_not_within_a_double_symbol(num_prb, num_sequences):
    dmrs = nr.Dmrs((2, 3), 2, transform_precoding=True, hopping="sequence")
    sent = sequences(dmrs, num_prb, n_id=41, slot_number=np.arange(20))
    np.testing.assert_array_equal(sent[:, 0], sent[:, 1])
    assert len(np.unique(sent[:, 0], axis=0)) == num_sequences


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({"config_type": 2}, "needs config_type=1"),
        ({"num_cdm_groups_without_data": 1}, "num_cdm_groups_without_data=2, got 1 and 1"),
        ({"hopping": "both"}, "'group', 'sequence'"),
        ({"hopping": "group", "transform_precoding": False}, "needs transform_precoding=True"),
        ({"transform_precoding": "yes"}, "True or False"),
    ],
)
def test_an_invalid_pattern_is_refused(changes, rule):
    with pytest.raises(ValueError, match=rule):
        PLAIN.replace(**changes)


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({"num_prb": 273}, "got 273; the nearest is 270"),
        ({"n_id": 1008}, r"n_id must be in 0\.\.1007"),
        ({"ports": (0, 1)}, r"one layer a UE, got 2.*layers_per_ue=\(1, 1\)"),
        ({"ports": (0, 0), "layers_per_ue": (1, 1), "n_id": (1, 31)}, "same pilots"),
        ({"ports": (0, 0), "layers_per_ue": (1, 1), "n_scid": (0, 1)}, "same pilots"),
    ],
)
def test_an_invalid_group_is_refused(changes, rule):
    with pytest.raises(ValueError, match=rule):
        nr.UeGroup(PLAIN, 4).replace(**changes)


def test_a_traced_identity_out_of_range_gives_nan():
    grids = jax.vmap(lambda n_id: nr.dmrs_grid(nr.UeGroup(PLAIN, 1, n_id=n_id)))(
        np.int32([1007, 1008, -1])
    )
    assert np.isnan(grids).all(axis=(1, 2, 3)).tolist() == [False, True, True]

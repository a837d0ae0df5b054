"""Batches of examples, and the error on them."""

import jax
import numpy as np
import pytest

from jaxphy import nr
from jaxphy.nr.learning.examples import batch_source, estimation_error_db
from tests import reference

KEY = jax.random.key(0)
GROUP = nr.UeGroup(nr.Dmrs((2, 3), length=2), 1, ports=(4,), start_prb=7)
GRIDS, H = reference.noise((3, 2, 14, 12)), reference.noise((3, 2, 1, 14, 12), 1)


def error_db(batch, group=GROUP):
    def error(model, batch):
        return estimation_error_db(model, batch, group=group, delay="fixed")

    return jax.jit(error)(nr.LearnedFilters(), batch)


def expected_db(groups):
    pairs = zip(GRIDS, groups, strict=True)
    estimates = [reference.estimate(x, g, "fixed", None, int(g.start_prb)) for x, g in pairs]
    return reference.error_db(estimates, (H[..., 2:3, :] + H[..., 3:4, :]) / 2)


def test_a_function_gives_a_fresh_example_in_every_row():
    source = batch_source(lambda key: jax.random.uniform(key, (2,)), 5)
    batches = np.stack([source(key) for key in jax.random.split(KEY)])
    assert batches.shape == (2, 5, 2)
    assert len(np.unique(batches)) == 20


def test_stored_rows_stay_together_and_all_get_drawn():
    source = batch_source((np.arange(20), {"twice": 2 * np.arange(20)}), 8)
    rows, others = jax.vmap(source)(jax.random.split(KEY, 50))
    assert rows.shape == (50, 8)
    np.testing.assert_array_equal(others["twice"], 2 * rows)
    np.testing.assert_array_equal(np.unique(rows), np.arange(20))


def test_a_set_no_larger_than_a_batch_is_used_whole():
    np.testing.assert_array_equal(batch_source(np.arange(3), 8)(KEY), [0, 1, 2])


def test_the_error_is_the_nmse_against_a_double_symbols_mean_at_any_scale():
    scales = np.float32([1, 1e-25, 1e25])
    found = jax.vmap(lambda s: error_db((s * GRIDS, s * H)))(scales.astype(np.complex64))
    np.testing.assert_allclose(found, [expected_db([GROUP] * 3)] * 3, atol=1e-3)


def test_examples_may_bring_their_groups_and_a_channel_at_the_positions():
    groups = [GROUP, GROUP.replace(start_prb=0, n_id=5), GROUP.replace(ports=(3,))]
    batch = GRIDS, H[..., 2:4, :].mean(axis=-2, keepdims=True), nr.stack_groups(groups)
    assert error_db(batch, group=None) == pytest.approx(expected_db(groups), abs=1e-3)


@pytest.mark.parametrize("data", [(GRIDS, H[:2]), (GRIDS[:0], H[:0]), None, "slots.npz"])
def test_data_without_a_common_first_axis_is_refused(data):
    with pytest.raises(ValueError, match="share a first axis"):
        batch_source(data, 8)


@pytest.mark.parametrize(
    ("batch", "group", "message"),
    [
        ({"rx_grid": GRIDS, "h": H}, GROUP, "must be a SimulatedSlot"),
        ((GRIDS, H), None, "given once"),
        ((GRIDS, H, GROUP), GROUP, "given once"),
        ((np.tile(GRIDS, 9), H), GROUP, "the allocation alone"),
        ((GRIDS, H[:, :, 0]), GROUP, r"h in data must be \[example, antenna, layer"),
    ],
)
def test_a_wrong_example_is_refused(batch, group, message):
    with pytest.raises(ValueError, match=message):
        error_db(batch, group)

import jax
import numpy as np
import pytest

from jaxphy import nr
from tests import reference

GRID = reference.noise((2, 3, 14, 30))
FREQ_FILTERS, TIME_FILTERS = reference.noise((2, 7, 4), 1).real, reference.noise((2, 5, 2), 2).real
FREQ_INDICES, TIME_INDICES = np.array([[0, 1, 6, 29], [3, 2, 9, 9]]), np.array([[2, 11], [0, 13]])
per_ue = jax.vmap(nr.estimate_separable, (None, 0, 0, 0, 0))


def test_each_ue_gets_the_double_sum():
    expected = np.zeros((2, 2, 3, 5, 7), complex)
    for ue, t, k, i, j in np.ndindex(2, 5, 7, 4, 2):
        pilot = GRID[..., TIME_INDICES[ue, j], FREQ_INDICES[ue, i]]
        expected[ue, ..., t, k] += FREQ_FILTERS[ue, k, i] * pilot * TIME_FILTERS[ue, t, j]
    h = per_ue(GRID, FREQ_FILTERS, TIME_FILTERS, FREQ_INDICES, TIME_INDICES)
    assert reference.error_db(h, expected) < -120


def test_gradient_reaches_the_filters():
    def total(freq_filters):
        indices = FREQ_INDICES[0], TIME_INDICES[0]
        return nr.estimate_separable(GRID, freq_filters, TIME_FILTERS[0], *indices).real.sum()

    pilots = GRID.real.sum(axis=(0, 1))[TIME_INDICES[0]][:, FREQ_INDICES[0]]
    expected = np.tile(TIME_FILTERS[0].sum(axis=0) @ pilots, (7, 1))
    np.testing.assert_allclose(jax.grad(total)(FREQ_FILTERS[0]), expected, rtol=1e-4)


@pytest.mark.parametrize("index", [-1, 30])
def test_an_index_outside_the_grid_is_refused_or_gives_nan(index):
    indices = np.array([[0, 1, 6, 29], [3, 2, 9, index]])
    with pytest.raises(ValueError, match=rf"freq_indices must be in 0\.\.29, got {index}"):
        nr.estimate_separable(GRID, FREQ_FILTERS[1], TIME_FILTERS[1], indices[1], TIME_INDICES[1])
    h = per_ue(GRID, FREQ_FILTERS, TIME_FILTERS, indices, TIME_INDICES)
    assert np.isfinite(h[0]).all()
    assert np.isnan(h[1]).all()


def test_filters_and_indices_must_agree():
    with pytest.raises(ValueError, match=r"time_filters .* \(5, 2\) and \(3,\)"):
        nr.estimate_separable(GRID, FREQ_FILTERS[0], TIME_FILTERS[0], FREQ_INDICES[0], (1, 2, 3))

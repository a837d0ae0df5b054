import jax
import numpy as np
import pytest

from jaxphy import nr
from tests.reference import noise


def test_pyaerials_axes():
    theirs = np.asfortranarray(noise((24, 14, 3)))
    np.testing.assert_array_equal(nr.import_grid(theirs, "pyaerial"), np.einsum("ksa->ask", theirs))
    grids = noise((5, 3, 14, 24))
    np.testing.assert_array_equal(nr.export_grid(grids, "pyaerial"), np.einsum("bask->bksa", grids))
    h = noise((3, 4, 2, 24))
    exported = jax.jit(nr.export_estimate, static_argnums=1)(h, "pyaerial")
    np.testing.assert_array_equal(exported, np.einsum("alpk->alkp", h))
    np.testing.assert_array_equal(nr.import_estimate(exported, "pyaerial"), h)


def test_sionnas_axes():
    grid = noise((5, 3, 14, 24))
    np.testing.assert_array_equal(nr.export_grid(grid, "sionna"), grid[:, None], strict=True)
    assert nr.export_grid(grid[0], "sionna").shape == (1, 1, 3, 14, 24)
    np.testing.assert_array_equal(nr.import_grid(grid[:, None], "sionna")[:, 0], grid)
    h = noise((5, 3, 6, 14, 24))
    exported = nr.export_estimate(h, "sionna", num_ues=2)
    assert exported.shape == (5, 1, 3, 2, 3, 14, 24)
    np.testing.assert_array_equal(exported[:, 0, :, 1, 0], h[:, :, 3])
    np.testing.assert_array_equal(nr.import_estimate(exported, "sionna")[:, 0], h)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nr.import_grid(noise((3, 14, 24)), "pyaerial"), "subcarrier, symbol, antenna"),
        (lambda: nr.import_grid(noise((3, 14, 24)), "sionna"), "batch, receiver"),
        (lambda: nr.import_grid(noise((3, 14, 24)), "matlab"), "source must be one of"),
        (lambda: nr.export_grid(noise((1, 1, 1, 3, 14, 24)), "sionna"), "two leading axes"),
        (lambda: nr.export_estimate(noise((3, 4, 2, 24)), "sionna"), "interpolate_time"),
        (lambda: nr.export_estimate(noise((3, 4, 14, 24)), "pyaerial"), "at most 4 DM-RS"),
        (lambda: nr.export_estimate(noise((3, 4, 14, 24)), "sionna", num_ues=3), "must divide"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()

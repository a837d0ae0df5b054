import numpy as np
import pytest
from scipy.interpolate import make_interp_spline

from jaxphy import nr
from tests import reference


@pytest.mark.parametrize(
    ("dmrs", "positions"),
    [
        (nr.Dmrs((2, 11)), (2, 11)),
        (nr.Dmrs((2, 5, 8, 11)), (2, 5, 8, 11)),
        (nr.Dmrs((0, 4, 13)), (0, 4, 13)),
        (nr.Dmrs((2, 3, 10, 11), length=2), (2, 10)),
    ],
)
def test_symbols_lie_on_lines_through_the_nearest_positions(dmrs, positions):
    h = reference.noise((3, 2, 1, len(positions), 24))
    expected = make_interp_spline(positions, h, k=1, axis=-2)(np.arange(14))
    np.testing.assert_allclose(nr.interpolate_time(h, nr.UeGroup(dmrs, 2)), expected, atol=2e-6)


def test_one_position_is_held():
    h = reference.noise((2, 1, 1, 12))
    spread = nr.interpolate_time(h, nr.UeGroup(nr.Dmrs((2, 3), length=2), 1))
    np.testing.assert_array_equal(spread, np.broadcast_to(h, (2, 1, 14, 12)))


def test_an_estimate_of_another_group_is_refused():
    with pytest.raises(ValueError, match=r"\(2, 12\), got shape \(1, 1, 3, 12\)"):
        nr.interpolate_time(reference.noise((1, 1, 3, 12)), nr.UeGroup(nr.Dmrs((2, 11)), 1))

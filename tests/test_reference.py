import pytest

from tests import reference, vectors


@pytest.mark.parametrize("name", vectors.CUPHY_CASES)
def test_float64_reference_matches_cuphy(name, delay):
    arrays, group = vectors.cuphy_case(name)
    h = reference.estimate(arrays["rx_grid"], group, delay)
    assert reference.error_db(h, arrays[f"h_{delay}_delay"]) < -100

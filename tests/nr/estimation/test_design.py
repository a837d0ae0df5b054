import jax
import numpy as np
import pytest

from jaxphy import nr
from tests import reference


def test_defaults_are_cuphys(filters):
    small = np.asarray(filters.w_freq_small)
    banks = [filters.w_freq[..., 0], filters.w_freq[..., 1]]
    banks += [filters.w_freq4[..., 0], filters.w_freq4[..., 1], *np.moveaxis(small, -1, 0)]
    corners = [-0.012892, 0.321169, -0.025904, 0.343563, 0.420767, 0.368712, 0.353824]
    norms = [1.551766, 1.873302, 1.290398, 1.607755, 1.952710, 1.983858, 2.160859]
    np.testing.assert_allclose([bank[0, 0] for bank in banks], corners, atol=5e-6)
    np.testing.assert_allclose([np.linalg.norm(bank) for bank in banks], norms, atol=1e-5)


@pytest.mark.parametrize("config_type", [1, 2])
@pytest.mark.parametrize(
    ("spacing", "width", "noise_var", "limit_db"),
    [
        (30e3, 1e-6, 1e-3, -110),
        (30e3, 1e-6, 1e-6, -76),
        (15e3, 0.1e-6, 1e-6, -76),
        (30e3, 4e-6, 1e-6, -76),
        (120e3, 8e-6, 10.0, -90),
    ],
)
def test_filters_match_a_float64_solve(config_type, spacing, width, noise_var, limit_db):
    filters = nr.design_filters(spacing, width, noise_var, config_type)
    for name, expected in reference.design(config_type, width, noise_var, spacing).items():
        assert reference.error_db(getattr(filters, name), expected) < limit_db, name


def test_delay_center_moves_the_rotations():
    filters = nr.design_filters(delay_center=-0.9e-6)
    expected = reference.design(center=-0.9e-6)
    assert reference.error_db(filters.unshift_seq, expected["unshift_seq"]) < -110


@pytest.mark.parametrize("noise_var", [1e-3, 1e-6])
@pytest.mark.parametrize("argument", ["width", "noise_var"])
def test_derivatives_match_float64_differences(argument, noise_var):
    point = {"width": 1e-6, "noise_var": noise_var}
    step = {name: value * (name == argument) for name, value in point.items()}
    _, tangent = jax.jvp(
        lambda p: nr.design_filters(30e3, p["width"], p["noise_var"]), (point,), (step,)
    )
    above, below = (
        reference.design(**(point | {argument: point[argument] * scale}))
        for scale in (1.002, 0.998)
    )
    for bank in ("w_freq", "w_freq4", "w_freq_small"):
        expected = (above[bank] - below[bank]) / 0.004
        assert reference.error_db(getattr(tangent, bank), expected) < -45, bank


def test_arrays_give_a_batch_of_filters():
    filters = nr.design_filters(delay_width=np.array([1e-6, 2e-6]))
    assert filters.batch_shape == (2,)
    assert reference.error_db(filters.w_freq[1], reference.design(width=2e-6)["w_freq"]) < -90


def test_traced_values_out_of_range_give_nan():
    design = jax.jit(lambda width, noise: nr.design_filters(30e3, width, noise).w_freq)
    for width, noise in [(-1e-6, 1e-3), (1e-6, 0.0), (1.0, 1e-3)]:
        assert np.isnan(design(width, noise)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"subcarrier_spacing": 30}, "in Hz"),
        ({"delay_width": 1}, "in seconds"),
        ({"delay_center": 0.4}, "in seconds"),
        ({"delay_width": 0}, "delay_width must be positive"),
        ({"noise_var": float("nan")}, "noise_var must be positive"),
        ({"noise_var": "low"}, "noise_var must hold real numbers"),
        ({"config_type": 3}, "config_type"),
    ],
)
def test_bad_design_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        nr.design_filters(**arguments)


def test_own_coefficients_must_have_cuphys_shapes(filters):
    with pytest.raises(ValueError, match=r"w_freq .* \(49, 48, 3\), got \(3, 48, 49\)"):
        filters.replace(w_freq=filters.w_freq.T)
    with pytest.raises(ValueError, match="w_freq4 must hold real numbers"):
        filters.replace(w_freq4=np.zeros((25, 24, 3), complex))


def test_own_tables_must_be_finite(filters):
    with pytest.raises(ValueError, match="shift_seq must be finite"):
        filters.replace(shift_seq=np.full(48, np.nan))


def test_a_batch_of_own_tables_may_share_one_spacing():
    tables = {name: np.stack([table, table]) for name, table in reference.design().items()}
    assert nr.Filters(**tables, subcarrier_spacing=15e3).subcarrier_spacing.tolist() == [15e3] * 2


def test_sequences_may_be_half_precision_pairs(filters):
    pairs = np.tile(np.float16([0.5, -2]), (48, 1))
    assert filters.replace(shift_seq=pairs).shift_seq.tolist() == [0.5 - 2j] * 48

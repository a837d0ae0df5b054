from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy import fixed
from tests.fixed import model


@pytest.mark.parametrize("rounding", model.ROUND)
@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
def test_every_boundary_matches_python(dtype, rounding):
    edges = [0, *(sign * 2**bits for sign in (-1, 1) for bits in (7, 15, 23, 24, 31, 100))]
    ties = np.array([edge + step / 2 for edge in edges for step in range(-4, 5)], np.float32)
    x = np.concatenate(
        [ties, *(np.nextafter(ties[ties != 0], np.float32(s)) for s in (-3e38, 3e38))]
    )
    result = fixed.quantize(x / 4, dtype, scale=4, rounding=rounding)
    expected, overflowed = zip(
        *(model.narrow(Fraction(float(v)), dtype, rounding) for v in x), strict=True
    )
    np.testing.assert_array_equal(result.values, np.array(expected, dtype), strict=True)
    np.testing.assert_array_equal(result.overflowed, overflowed)


def test_nan_infinity_and_a_bad_traced_scale_are_flagged():
    result = fixed.quantize([np.nan, np.inf, -1e300, 1], "int8")
    assert result.values.tolist() == [0, 127, -128, 1]
    assert result.overflowed.tolist() == [True, True, True, False]
    result = jax.vmap(lambda s: fixed.quantize(1.0, scale=s))(jnp.array([0, -1, np.inf, 2]))
    assert result.overflowed.tolist() == [True, True, True, False]
    np.testing.assert_array_equal(fixed.fake_quantize([np.nan, np.inf], "int8"), [np.nan, 127])


def test_complex_channels_go_there_and_back():
    x, options = np.array([[0.3 + 1j, -2j], [0.3 + 1j, -2j]]), {"scale": [4, 100], "axis": 0}
    values = fixed.quantize(x, "int8", **options).values
    assert values.tolist() == [[[1, 4], [0, -8]], [[30, 100], [0, -128]]]
    expected = np.array([[0.25 + 1j, -2j], [0.3 + 1j, -1.28j]], np.complex64)
    back = fixed.dequantize(values, **options, as_complex=True)
    np.testing.assert_allclose(back, expected, rtol=1e-6, strict=True)
    np.testing.assert_allclose(fixed.fake_quantize(x, "int8", **options), expected, rtol=1e-6)
    np.testing.assert_array_equal(fixed.dequantize([3, -8], scale=4), [0.75, -2])


def test_fake_quantisation_keeps_the_type_of_floats():
    found = fixed.fake_quantize(jnp.array([0.3], jnp.bfloat16), "int8", scale=4)
    assert (found.dtype, float(found[0])) == (jnp.bfloat16, 0.25)


def test_the_gradient_passes_straight_through_unless_saturated():
    def total(x, scale):
        return fixed.fake_quantize(x, "int8", scale=scale).real.sum()

    x = jnp.array([0.3, 63.5, 63.7, 64, -64, -70, np.inf])
    np.testing.assert_array_equal(jax.grad(total)(x, 2.0), [1, 1, 1, 0, 1, 0, 0])
    assert jax.grad(total)(0.3 + 99j, 2.0) == 1
    # Of round(x·s)/s with the rounding error held still, and of 127/s.
    assert jax.grad(total, 1)(0.3, 2.0) == pytest.approx(-0.4 / 4)
    assert jax.grad(total, 1)(70.0, 2.0) == pytest.approx(-127 / 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fixed.quantize([1.0], scale=0), "scale must be positive"),
        (lambda: fixed.quantize([1.0], "float32"), "dtype must be one of"),
        (lambda: fixed.quantize(np.ones((2, 3)), scale=[1, 2]), "each of the 3 channels"),
        (lambda: fixed.dequantize([1.0]), "values must be int8 or int16 or int32"),
        (lambda: fixed.dequantize([1, 2, 3], as_complex=True), "last axis of 2"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()

import jax
import numpy as np
import pytest

from jaxphy import fixed
from tests.fixed import model


def integers(shape, dtype, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max + 1, shape, dtype)


def assert_exact(a, b, dtype, **options):
    result = fixed.matmul(a, b, dtype, **options)
    expected, overflowed = model.requantize(
        a.astype(np.int64) @ b.astype(np.int64), dtype, **options
    )
    np.testing.assert_array_equal(result.values, expected.astype(dtype), strict=True)
    np.testing.assert_array_equal(result.overflowed, overflowed)


@pytest.mark.parametrize(
    ("left", "right", "types"),
    [
        ((5, 37), (37, 3), ("int8", "int8")),
        ((64, 256), (256, 48), ("int16", "int16")),
        ((2, 1, 5, 7), (3, 7, 2), ("int16", "int8")),
        ((7,), (2, 7, 3), ("int16", "int16")),
        ((2, 3, 7), (7,), ("int8", "int16")),
        ((300,), (300,), ("int16", "int16")),
        ((2, 0), (0, 3), ("int16", "int16")),
    ],
)
def test_products_are_exact_to_the_last_bit(left, right, types):
    assert_exact(integers(left, types[0]), integers(right, types[1], 1), "int32", overflow="wrap")


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_long_sums_of_extremes_outgrow_32_bits(dtype):
    limits = np.iinfo(dtype)
    a = np.repeat(np.array([[limits.min], [limits.max]], dtype), 2**17 + 255, axis=1)
    for shift in (0, 1, 20):
        assert_exact(a, a.T, "int32", shift=shift)


def test_each_column_has_its_own_requantisation():
    options = {"scale": [2**31 - 1, -77, 1], "shift": [52, 28, 10], "bias": [5, -(2**31), 0]}
    a, b = integers((6, 100), "int16"), integers((100, 3), "int16", 1)
    assert_exact(a, b, "int16", **options, rounding="half_up", minimum=0)


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("size", [1, 3, 12, 60])
def test_dft_is_the_rounded_sum_over_14_bit_twiddles(size, inverse):
    x, shift = model.signals(size), size.bit_length() - 1
    kernel = np.fft.fft(np.eye(size)) * 2**14
    kernel = np.round(kernel.conj() if inverse else kernel)
    exact = model.as_complex(x) @ kernel
    sums = np.stack([exact.real, exact.imag], axis=-1).astype(np.int64)
    expected, overflowed = model.requantize(sums, "int16", shift=14 + shift)
    result = fixed.dft(x.swapaxes(0, 1), shift, axis=0, inverse=inverse)
    np.testing.assert_array_equal(result.values.swapaxes(0, 1), expected)
    np.testing.assert_array_equal(result.overflows, overflowed.sum(axis=(1, 2)))
    np.testing.assert_array_equal(result.exponent, [shift] * len(x))


@pytest.mark.parametrize(("dtype", "floor_db"), [("int8", 30), ("int16", 78)])
def test_dft_of_12_approximates_the_float_one(dtype, floor_db):
    x = integers((4, 12, 2), dtype)
    result = fixed.dft(x)
    assert (result.values.dtype, result.exponent[0]) == (dtype, 4)
    assert (model.sqnr_db(result, np.fft.fft(model.as_complex(x))) > floor_db).all()


def test_a_traced_dft_shift_out_of_range_is_counted():
    result = jax.vmap(lambda s: fixed.dft([[4, 0]] * 3, s))(np.array([-1, 2, 50]))
    assert result.overflows.tolist() == [6, 0, 6]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fixed.matmul(np.ones((2, 2), np.int32), [1, 1]), "a must be int8 or int16"),
        (lambda: fixed.matmul([[1, 2]], [[1, 2]]), r"got shapes \(1, 2\) and \(1, 2\)"),
        (lambda: fixed.matmul(1, [1]), "a must be"),
        (lambda: fixed.matmul([[[1]]] * 2, [[[1]]] * 3), "must broadcast"),
        (lambda: fixed.dft(np.zeros((1025, 2), np.int16)), "must be in 1..1024"),
        (lambda: fixed.dft([[1, 0]], shift=[1, 2]), "one number"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()

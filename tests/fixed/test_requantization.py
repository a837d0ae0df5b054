import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy import fixed
from tests.fixed import model

TYPES = ["int8", "int16", "int32"]
LOW, HIGH = -(2**31), 2**31 - 1
EXTREMES = np.array([LOW, LOW + 1, -65537, -3, -1, 0, 1, 2, 65535, 65536, HIGH], np.int32)


def boundaries(shift):
    """Each type's limits and zero, with the ties around them and the neighbours of those."""
    edges = [0, *(sign * 2**bits for sign in (-1, 1) for bits in (7, 8, 15, 16, 31))]
    halves = [(2 * edge + step) << shift >> 1 for edge in edges for step in range(-4, 5)]
    return np.array([min(max(half + nudge, LOW), HIGH) for half in halves for nudge in (-1, 0, 1)])


def assert_matches_python(values, dtype, **options):
    result = fixed.requantize(values, dtype, **options)
    expected, overflowed = model.requantize(values, dtype, **options)
    np.testing.assert_array_equal(result.values, expected.astype(dtype), strict=True)
    np.testing.assert_array_equal(result.overflowed, overflowed)


@pytest.mark.parametrize("overflow", ["saturate", "wrap"])
@pytest.mark.parametrize("rounding", model.ROUND)
@pytest.mark.parametrize("dtype", TYPES)
def test_every_boundary_at_every_shift(dtype, rounding, overflow):
    shifts = np.array([*range(35), 47, 48, 63])
    values = np.stack([boundaries(min(int(shift), 32)) for shift in shifts], axis=-1)
    assert_matches_python(values, dtype, shift=shifts, rounding=rounding, overflow=overflow)


@pytest.mark.parametrize("overflow", ["saturate", "wrap"])
@pytest.mark.parametrize("rounding", model.ROUND)
def test_bias_and_scale_lose_nothing_at_their_extremes(rounding, overflow):
    channels = itertools.product(
        EXTREMES, [*EXTREMES, 2**30], [0, 1, 16, 17, 31, 32, 33, 49, 62, 63]
    )
    bias, scale, shift = np.array(list(channels)).T
    values = np.repeat(EXTREMES[:, None], len(bias), axis=1)
    options = {"bias": bias, "scale": scale, "shift": shift}
    assert_matches_python(values, "int32", **options, rounding=rounding, overflow=overflow)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "uint32"])
def test_other_input_types_keep_their_value(dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.min + 1, 0, limits.max - 1, limits.max], dtype)
    assert_matches_python(values, "int32", shift=1)
    assert_matches_python(values, "int16", shift=limits.bits, scale=values[-1], bias=values[0])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"rounding": "floor", "overflow": "wrap"}, [106, -2, 1, 2, -106]),
        ({"rounding": "half_up", "minimum": 0}, [0, 0, 2, 3, 127]),
        ({"rounding": "half_up"}, [-128, -1, 2, 3, 127]),
        ({"rounding": "half_up", "overflow": "wrap"}, [106, -1, 2, 3, -105]),
        ({"rounding": "half_up", "minimum": -5, "maximum": 2}, [-5, -1, 2, 2, 2]),
    ],
    ids=["none", "relu", "saturation", "rounding", "parameterised saturation"],
)
def test_fftlibs_modes(options, expected):
    assert (
        fixed.requantize([-300, -3, 3, 5, 301], "int8", shift=1, **options).values.tolist()
        == expected
    )
    assert_matches_python(boundaries(3), "int8", shift=3, **options)


def test_channels_may_lie_on_any_axis():
    result = fixed.requantize(np.full((2, 2), 8), "int8", scale=[1, 3], shift=[0, 1], axis=0)
    assert result.values.tolist() == [[8, 8], [12, 12]]


def test_a_traced_shift_out_of_range_is_flagged():
    result = jax.vmap(lambda s: fixed.requantize(64, "int8", shift=s))(jnp.array([-1, 3, 64, 67]))
    assert result.values.tolist() == [0, 8, 0, 0]
    assert result.overflowed.tolist() == [True, False, True, True]


def test_limits_may_be_traced_and_differ_by_channel():
    clamp = jax.jit(lambda low: fixed.requantize([-200] * 3, "int8", minimum=low, maximum=9))
    assert clamp(np.array([-5, -1000, 10])).values.tolist() == [-5, -128, 0]
    assert clamp(np.uint32(2**32 - 1)).values.tolist() == [0] * 3


def test_with_x64_traced_integers_keep_all_their_bits():
    values = np.array([-(2**63), 2**62 + 2**39, 2**63 - 1, 5])
    with jax.enable_x64(True):
        result = jax.jit(lambda v, s: fixed.requantize(v, "int32", shift=40, scale=s))(values, 3)
    expected, _ = model.requantize(values, "int32", shift=40, scale=3)
    np.testing.assert_array_equal(result.values, expected.astype(np.int32), strict=True)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([1.5], {}, "values must hold integers"),
        ([2**31], {}, "values must be in -2147483648..2147483647"),
        ([1], {"dtype": "uint8"}, "dtype must be one of"),
        ([1], {"dtype": None}, "dtype must be one of"),
        ([1], {"shift": -1}, "shift must be in 0..63"),
        ([1], {"scale": 0.5}, "scale must hold integers"),
        ([1], {"bias": 2**40}, "bias must be in"),
        ([1, 2, 3], {"scale": [1, 2]}, "each of the 3 channels"),
        ([1], {"minimum": 0, "overflow": "wrap"}, "need overflow='saturate'"),
        ([1], {"minimum": 5, "maximum": 4}, "must not be above maximum"),
        ([1], {"minimum": -129}, "minimum for int8"),
    ],
)
def test_bad_arguments_are_named(values, options, message):
    with pytest.raises(ValueError, match=message):
        fixed.requantize(values, **{"dtype": "int8"} | options)

"""Checks that the fixed-point calls share."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import jax
import numpy as np

from jaxphy._core import checks

Rounding = Literal["half_even", "half_up", "floor"]
Overflow = Literal["saturate", "wrap"]
OUTPUT_TYPES = ("int8", "int16", "int32")


def check_modes(rounding: Any, overflow: Any = "saturate") -> None:
    checks.choice("rounding", rounding, get_args(Rounding))
    checks.choice("overflow", overflow, get_args(Overflow))


def output_type(dtype: Any) -> str:
    name = checks.dtype_name(dtype)
    checks.choice("dtype", name, OUTPUT_TYPES)
    return name


def typed(name: str, value: Any, dtypes: Sequence[str]) -> Any:
    """An array of one of `dtypes`. Python's integers have no width, and take the last."""
    array = checks.array(name, value)
    if array.dtype.name in dtypes:
        return array
    if array.dtype.kind not in "iu":
        remedy = "make integers with fixed.quantize"
    elif isinstance(value, jax.Array | np.ndarray) or checks.is_traced(array):
        remedy = "cast it with astype if it fits, or narrow it with fixed.requantize"
    else:
        limits = np.iinfo(dtypes[-1])
        return checks.integers(name, array, limits.min, limits.max).astype(dtypes[-1])
    raise ValueError(f"{name} must be {' or '.join(dtypes)}, got {array.dtype}; {remedy}")


def transform_axis(x: Any, axis: Any) -> int:
    """Check that `x` holds complex pairs, and return `axis` counted from the first."""
    if x.ndim < 2 or x.shape[-1] != 2:
        raise ValueError(
            f"x must be [..., sample, 2], with real and imaginary parts last, got shape {x.shape}"
        )
    position = checks.static_int("axis", axis, -x.ndim, x.ndim - 1) % x.ndim
    if position == x.ndim - 1:
        raise ValueError(
            f"axis={axis} holds the real and imaginary parts; the last axis of samples is -2"
        )
    return position


def per_channel(name: str, value: Any, shape: tuple[int, ...], axis: Any) -> Any:
    """Give one value, or one for each channel along `axis`, as many axes as `shape` has."""
    if value.ndim == 0 or value.shape == (1,):
        return value.reshape((1,) * len(shape))
    if not shape:
        raise ValueError(f"{name} must be one number for one value, got shape {value.shape}")
    position = checks.static_int("axis", axis, -len(shape), len(shape) - 1) % len(shape)
    if value.shape != (shape[position],):
        raise ValueError(
            f"{name} must be one number, or one for each of the {shape[position]} channels on axis "
            f"{axis} of shape {shape}, got shape {value.shape}; check axis"
        )
    return value.reshape([size if i == position else 1 for i, size in enumerate(shape)])

"""Between floating point and integers."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array

from jaxphy._core import checks
from jaxphy.fixed import operands
from jaxphy.fixed.operands import Rounding
from jaxphy.fixed.requantization import Quantized


def quantize(
    x: ArrayLike,
    dtype: DTypeLike = "int16",
    *,
    scale: ArrayLike = 1.0,
    rounding: Rounding = "half_even",
    axis: int = -1,
) -> Quantized:
    """Round the float32 product x · scale, and saturate it.

    That product has 24 significant bits, also for int32 and for float64 input.
    NaN becomes 0 and counts as overflowed. So does everything under a traced scale that is not
    positive and finite.

    Args:
        x: Real or complex. Complex gives real and imaginary parts on an extra last axis.
        dtype: int8, int16 or int32.
        scale: The integer that 1.0 becomes: one for the call, or one for each channel.
        rounding: "half_even", "half_up" or "floor".
        axis: The axis of `x` that holds the channels.

    Examples:
        >>> quantize([0.5 - 0.25j, 1 + 0j], scale=32768).values.tolist()
        [[16384, -8192], [32767, 0]]
    """
    return _quantize(*_check(x, dtype, scale, rounding, axis))


def dequantize(
    values: ArrayLike, *, scale: ArrayLike = 1.0, axis: int = -1, as_complex: bool = False
) -> Array:
    """Undo `quantize`: values / scale as float32.

    With `as_complex`, a last axis of real and imaginary parts is first joined into complex64, and
    `axis` counts the axes that remain.
    """
    values = operands.typed("values", values, operands.OUTPUT_TYPES)
    if checks.flag("as_complex", as_complex) and values.shape[-1:] != (2,):
        raise ValueError(f"as_complex needs a last axis of 2, but values has shape {values.shape}")
    x = checks.join_pairs(values) if as_complex else jnp.asarray(values, jnp.float32)
    scale = _check_scale(scale, x.shape, axis)
    return x / _usable(scale).astype(x.dtype)


def fake_quantize(
    x: ArrayLike,
    dtype: DTypeLike = "int16",
    *,
    scale: ArrayLike = 1.0,
    rounding: Rounding = "half_even",
    axis: int = -1,
) -> Array:
    """`quantize`, then `dequantize`, with a straight-through gradient for training.

    Derivatives treat the rounding as the identity. So the gradient of `x` is 1, or 0 where it
    saturates, and `scale` can be learned too. NaN stays NaN, and floats keep their type.

    Examples:
        >>> jax.grad(lambda x: fake_quantize(x, "int8", scale=100).sum())(jnp.array([0.123, 2.0]))
        Array([1., 0.], dtype=float32)
    """
    x = checks.array("x", x)
    result = _fake_quantize(*_check(x, dtype, scale, rounding, axis))
    return result if x.dtype.kind in "iu" else result.astype(jax.dtypes.canonicalize_dtype(x.dtype))


def _check(x: Any, dtype: Any, scale: Any, rounding: Any, axis: Any) -> tuple[Any, Any, str, str]:
    operands.check_modes(rounding)
    x = checks.array("x", x)
    with np.errstate(over="ignore"):  # What float32 cannot hold saturates anyway.
        x = x.astype(np.complex64 if x.dtype.kind == "c" else np.float32)
    return x, _check_scale(scale, x.shape, axis), operands.output_type(dtype), rounding


def _check_scale(scale: Any, shape: tuple[int, ...], axis: Any) -> Any:
    return operands.per_channel("scale", checks.reals("scale", scale, positive=True), shape, axis)


def _usable(scale: Array) -> Array:
    return jnp.where((scale > 0) & jnp.isfinite(scale), scale, jnp.nan)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _quantize(x: Array, scale: Array, dtype: str, rounding: str) -> Quantized:
    if jnp.iscomplexobj(x):
        x, scale = jnp.stack([x.real, x.imag], axis=-1), scale[..., None]
    rounded, limits = _round(x * _usable(scale), rounding), np.iinfo(dtype)
    # float32 holds 2**31, but not the largest int32.
    low, high = rounded < float(limits.min), rounded >= float(limits.max + 1)
    overflowed = low | high | jnp.isnan(rounded)
    values = jnp.where(overflowed, 0, rounded).astype(dtype)
    return Quantized(jnp.where(low, limits.min, jnp.where(high, limits.max, values)), overflowed)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _fake_quantize(x: Array, scale: Array, dtype: str, rounding: str) -> Array:
    if jnp.iscomplexobj(x):
        parts = (_fake_quantize(part, scale, dtype, rounding) for part in (x.real, x.imag))
        return lax.complex(*parts)
    quantized, scale = _quantize(x, scale, dtype, rounding), _usable(scale)
    scaled = jnp.where(quantized.overflowed, 0, x) * scale
    through = _with_derivative_of(scaled, quantized.values.astype(jnp.float32))
    return jnp.where(jnp.isnan(x), x, through / scale)


@jax.custom_jvp
def _with_derivative_of(smooth: Array, value: Array) -> Array:
    return value


_with_derivative_of.defjvps(lambda tangent, *_: tangent, None)


def _round(x: Array, rounding: str) -> Array:
    if rounding == "half_even":
        return jnp.round(x)
    floor = jnp.floor(x)
    if rounding == "floor":
        return floor
    # Adding a half to x would round a second time.
    return jnp.where((x > floor) & (x >= floor + 0.5), floor + 1, floor)

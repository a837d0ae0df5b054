"""From wide integers to narrow ones."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Bool

from jaxphy._core import checks
from jaxphy._core.struct import Struct, static
from jaxphy.fixed import operands
from jaxphy.fixed.operands import Overflow, Rounding
from jaxphy.fixed.wide import MAX_SHIFT, Wide

_INT32 = np.iinfo(np.int32)


class Quantized(Struct):
    """Integers, and which of them are not what rounding alone would give.

    Attributes:
        values: int8, int16 or int32.
        overflowed: Where a value wrapped, or was clamped to a limit.
    """

    values: Array
    overflowed: Bool[Array, "..."]


class Requantizer(Struct):
    """The checked options of `requantize`, with arrays that broadcast against `shape`."""

    dtype: str = static()
    rounding: str = static()
    overflow: str = static()
    shift: Array
    scale: Array | None
    bias: Array | None
    minimum: Array
    maximum: Array

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: Any,
        shift: Any,
        scale: Any,
        bias: Any,
        rounding: Any,
        overflow: Any,
        minimum: Any,
        maximum: Any,
        axis: Any,
    ) -> None:
        operands.check_modes(rounding, overflow)
        if overflow == "wrap" and not (minimum is None and maximum is None):
            raise ValueError("minimum and maximum need overflow='saturate', got 'wrap'")
        dtype = operands.output_type(dtype)
        limits = np.iinfo(dtype)
        arrays = {
            "shift": checks.integers("shift", shift, 0, MAX_SHIFT),
            "scale": None if scale is None else _integers("scale", scale),
            "bias": None if bias is None else _integers("bias", bias),
            "minimum": _limit("minimum", limits.min if minimum is None else minimum, limits),
            "maximum": _limit("maximum", limits.max if maximum is None else maximum, limits),
        }
        for name, value in arrays.items():
            if value is not None:
                arrays[name] = operands.per_channel(name, value, shape, axis)
        self._set(dtype=dtype, rounding=rounding, overflow=overflow, **arrays)
        if not checks.is_traced(self.minimum, self.maximum) and (self.minimum > self.maximum).any():
            raise ValueError(f"minimum must not be above maximum, got {minimum} and {maximum}")

    def apply(self, wide: Wide) -> Quantized:
        if self.bias is not None:
            wide = wide.plus(Wide.of(self.bias))
        if self.scale is not None:
            wide = wide.times(Wide.of(self.scale))
        word, side = wide.shifted_right(self.shift, self.rounding).narrowed()
        confined = word
        if self.overflow == "saturate":
            beyond = jnp.where(side < 0, self.minimum, self.maximum)
            confined = jnp.where(side == 0, jnp.clip(word, self.minimum, self.maximum), beyond)
        values = confined.astype(self.dtype)
        overflowed = (side != 0) | (values.astype(jnp.int32) != word)
        bad = (self.shift < 0) | (self.shift > MAX_SHIFT) | (self.minimum > self.maximum)
        return Quantized(jnp.where(bad, 0, values), overflowed | bad)


def requantize(
    values: ArrayLike,
    dtype: DTypeLike,
    *,
    shift: ArrayLike = 0,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    rounding: Rounding = "half_even",
    overflow: Overflow = "saturate",
    minimum: ArrayLike | None = None,
    maximum: ArrayLike | None = None,
    axis: int = -1,
) -> Quantized:
    """Compute (values + bias) · scale / 2**shift exactly, round it once, and fit it into `dtype`.

    `shift`, `scale`, `bias` and the limits are integers: one for the call, or one for each channel.
    They may be traced. A traced shift out of range, or limits that cross, give 0 and count as
    overflowed.

    Args:
        values: Integers in the range of int32.
        dtype: int8, int16 or int32.
        shift: 0 to 63.
        scale: In the range of int32. None is 1.
        bias: Likewise. None is 0.
        rounding: "half_even", "half_up" or "floor".
        overflow: "saturate" clamps, and "wrap" keeps the low bits.
        minimum: Saturate here, above the type's own limit. 0 makes a ReLU.
        maximum: Likewise.
        axis: The axis of the channels.

    Examples:
        >>> result = requantize([-6, 6, 10, 1000], "int8", shift=2)
        >>> result.values.tolist(), result.overflowed.tolist()
        ([-2, 2, 2, 127], [False, False, False, True])
    """
    values = _integers("values", values)
    options = shift, scale, bias, rounding, overflow, minimum, maximum, axis
    return _requantize(values, Requantizer(values.shape, dtype, *options))


@jax.jit
def _requantize(values: Array, requantizer: Requantizer) -> Quantized:
    return requantizer.apply(Wide.of(values))


def _integers(name: str, value: Any) -> Any:
    value = checks.array(name, value, "iu")
    # JAX would cut a host's 64 bits to 32. Whatever it already holds, `Wide` takes whole.
    if isinstance(value, np.ndarray) and value.dtype.itemsize > 4:
        return checks.integers(name, value, _INT32.min, _INT32.max)
    return value


def _limit(name: str, value: Any, limits: np.iinfo) -> Any:
    if checks.is_traced(value):
        value = checks.array(name, value, "iu")
        own = np.iinfo(value.dtype)
        return jnp.clip(value, max(limits.min, own.min), min(limits.max, own.max)).astype(jnp.int32)
    return checks.integers(f"{name} for {limits.dtype}", value, limits.min, limits.max)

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
    limits: tuple[int, int] | None = static()  # None wraps
    shift: Array
    scale: Array | None
    bias: Array | None

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: Any,
        *,
        shift: Any = 0,
        scale: Any = None,
        bias: Any = None,
        rounding: Any = "half_even",
        overflow: Any = "saturate",
        minimum: Any = None,
        maximum: Any = None,
        axis: Any = -1,
    ) -> None:
        operands.check_modes(rounding, overflow)
        dtype = operands.output_type(dtype)
        arrays = {
            "shift": checks.integers("shift", shift, 0, MAX_SHIFT),
            "scale": None if scale is None else _integers("scale", scale),
            "bias": None if bias is None else _integers("bias", bias),
        }
        for name, value in arrays.items():
            if value is not None:
                arrays[name] = operands.per_channel(name, value, shape, axis)
        limits = _limits(dtype, overflow, minimum, maximum)
        self._set(dtype=dtype, rounding=rounding, limits=limits, **arrays)

    def apply(self, wide: Wide) -> Quantized:
        if self.bias is not None:
            wide = wide.plus(Wide.of(self.bias))
        if self.scale is not None:
            wide = wide.times(Wide.of(self.scale))
        word, side = wide.shifted_right(self.shift, self.rounding).narrowed()
        if self.limits is None:
            values = word.astype(self.dtype)
        else:
            low, high = self.limits
            beyond = jnp.where(side < 0, jnp.int32(low), jnp.int32(high))
            values = jnp.where(side == 0, jnp.clip(word, low, high), beyond).astype(self.dtype)
        overflowed = (side != 0) | (values.astype(jnp.int32) != word)
        bad_shift = (self.shift < 0) | (self.shift > MAX_SHIFT)
        return Quantized(jnp.where(bad_shift, 0, values), overflowed | bad_shift)


def requantize(
    values: ArrayLike,
    dtype: DTypeLike,
    *,
    shift: ArrayLike = 0,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    rounding: Rounding = "half_even",
    overflow: Overflow = "saturate",
    minimum: int | None = None,
    maximum: int | None = None,
    axis: int = -1,
) -> Quantized:
    """Compute (values + bias) · scale / 2**shift exactly, round it once, and fit it into `dtype`.

    `shift`, `scale` and `bias` are integers: one for the call, or one for each channel. They may
    be traced. A traced shift out of range gives 0, and counts as overflowed.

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
    modes = {"rounding": rounding, "overflow": overflow, "minimum": minimum, "maximum": maximum}
    return _requantize(
        values,
        Requantizer(values.shape, dtype, shift=shift, scale=scale, bias=bias, axis=axis, **modes),
    )


@jax.jit
def _requantize(values: Array, requantizer: Requantizer) -> Quantized:
    return requantizer.apply(Wide.of(values))


def _integers(name: str, value: Any) -> Any:
    value = checks.array(name, value, "iu")
    # JAX would cut a host's 64 bits to 32. Whatever it already holds, `Wide` takes whole.
    if isinstance(value, np.ndarray) and value.dtype.itemsize > 4:
        return checks.integers(name, value, _INT32.min, _INT32.max)
    return value


def _limits(dtype: str, overflow: str, minimum: Any, maximum: Any) -> tuple[int, int] | None:
    if overflow == "wrap":
        if minimum is not None or maximum is not None:
            raise ValueError("minimum and maximum need overflow='saturate', got 'wrap'")
        return None
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if minimum is not None:
        low = checks.static_int(f"minimum for {dtype}", minimum, low, high)
    if maximum is not None:
        high = checks.static_int(f"maximum for {dtype}", maximum, low, high)
    return low, high

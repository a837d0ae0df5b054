"""Exact integer matrix products, and the DFT as one of them."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Int16

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape
from jaxphy.fixed import operands
from jaxphy.fixed.operands import Overflow, Rounding
from jaxphy.fixed.requantization import Quantized, Requantizer
from jaxphy.fixed.transforms import Spectrum
from jaxphy.fixed.wide import MAX_SHIFT, Wide
from pallas_kernels.shared.fourier.arithmetic import phasors

_INPUT_TYPES = ("int8", "int16")
# A float32 holds the sum of this many products of bytes exactly.
_TERMS_PER_RUN = 256
_MAX_DFT_SIZE = 1024
# The most with which int16 holds 1 exactly.
_DFT_FRACTION_BITS = 14


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    dtype: DTypeLike = "int32",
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
    """Multiply int8 or int16 matrices exactly, then `requantize` the sums, however wide they are.

    The keywords are those of `requantize`. Channels are the columns, or with `axis=-2` the rows.

    Args:
        a: `[..., m, k]`, or a vector.
        b: `[..., k, n]`, or a vector. Leading axes broadcast, as in NumPy.
        dtype: int8, int16 or int32.

    Examples:
        >>> matmul([[32767] * 4], [[32767, -1]] * 4, "int16", shift=18).values.tolist()
        [[16383, 0]]
    """
    a, b = (operands.typed(*operand, _INPUT_TYPES) for operand in (("a", a), ("b", b)))
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(
            f"a must be [..., m, k] and b [..., k, n], got shapes {a.shape} and {b.shape}"
        )
    batch = common_batch_shape(a=a.shape[:-2], b=b.shape[:-2])
    shape = batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
    options = shift, scale, bias, rounding, overflow, minimum, maximum, axis
    return _matmul(a, b, Requantizer(shape, dtype, *options))


def dft(
    x: ArrayLike,
    shift: ArrayLike | None = None,
    rounding: Rounding = "half_even",
    overflow: Overflow = "saturate",
    *,
    axis: int = -2,
    inverse: bool = False,
) -> Spectrum:
    """A DFT of any size up to 1024: one `matmul` by `dft_matrix`, and so one rounding.

    Args:
        x: int8 or int16 `[..., N, 2]`, real and imaginary parts last. The result has its type.
        shift: Divide the sum by 2**shift, 0 to 49. The default is log2(N), rounded up.
        rounding: "half_even", "half_up" or "floor".
        overflow: "saturate" or "wrap". Either is counted.
        axis: The axis of `x` to transform.
        inverse: The inverse sum, not divided by N.

    Examples:
        >>> dft([[100, 0]] * 3, shift=0).values.tolist()
        [[300, 0], [0, 0], [0, 0]]
    """
    x = operands.typed("x", x, _INPUT_TYPES)
    axis = operands.transform_axis(x, axis)
    size = checks.static_int("the size of a DFT", x.shape[axis], 1, _MAX_DFT_SIZE)
    shift = (size - 1).bit_length() if shift is None else shift
    shift = checks.integers("shift", shift, 0, MAX_SHIFT - _DFT_FRACTION_BITS)
    if shift.ndim:
        raise ValueError(f"shift must be one number, got shape {shift.shape}; use vmap for more")
    operands.check_modes(rounding, overflow)
    return _dft(x, shift, rounding, overflow, axis, checks.flag("inverse", inverse))


def dft_matrix(size: int, *, inverse: bool = False) -> Int16[Array, "inputs outputs"]:
    """The real `[2·size, 2·size]` matrix by which `dft` multiplies a row of interleaved parts.

    Its entries have 14 bits after the point, so 1 is exact.

    Examples:
        >>> dft_matrix(1).tolist()
        [[16384, 0], [0, 16384]]
    """
    size = checks.static_int("size", size, 1, _MAX_DFT_SIZE)
    turns = np.outer(np.arange(size), np.arange(size)) % size / size
    factors = phasors(-turns if checks.flag("inverse", inverse) else turns, _DFT_FRACTION_BITS)
    times_j = factors[..., ::-1] * [-1, 1]
    return jnp.asarray(np.stack([factors, times_j], axis=1).reshape(2 * size, -1), jnp.int16)


@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5))
def _dft(
    x: Array, shift: Array, rounding: Rounding, overflow: Overflow, axis: int, inverse: bool
) -> Spectrum:
    x = jnp.moveaxis(x, axis, -2)
    *batch, size, _ = x.shape
    product = matmul(
        x.reshape(*batch, 2 * size),
        dft_matrix(size, inverse=inverse),
        x.dtype,
        shift=jnp.where(shift < 0, shift, shift + _DFT_FRACTION_BITS),  # A bad one stays bad.
        rounding=rounding,
        overflow=overflow,
    )
    return Spectrum(
        jnp.moveaxis(product.values.reshape(x.shape), -2, axis),
        jnp.broadcast_to(shift, batch),
        product.overflowed.sum(axis=-1, dtype=jnp.int32),
    )


@jax.jit
def _matmul(a: Array, b: Array, requantizer: Requantizer) -> Quantized:
    depth, axes = a.shape[-1], (-1, -min(b.ndim, 2))
    bound = depth * np.iinfo(a.dtype).min * np.iinfo(b.dtype).min
    num_runs, leftover = divmod(depth, _TERMS_PER_RUN)

    def run(start: Any, length: int) -> Wide:
        pieces = (
            lax.dynamic_slice_in_dim(x, start, length, axis % x.ndim)
            for x, axis in zip((a, b), axes, strict=True)
        )
        return _short_product(*pieces).within(bound)

    def add_run(index: Array, digits: list[Array]) -> list[Array]:
        term = run(leftover + index * _TERMS_PER_RUN, _TERMS_PER_RUN)
        return term.plus(Wide(digits, bound)).within(bound).digits

    digits = run(0, leftover).digits
    if num_runs:
        digits = lax.fori_loop(0, num_runs, add_run, digits)
    return requantizer.apply(Wide(digits, bound))


@jax.numpy_rank_promotion("allow")
def _short_product(a: Array, b: Array) -> Wide:
    """Bytes as floats are exact at every matmul precision.

    XLA's own int8 product is no use: on an H100 with JAX 0.11.2 it doubles some results.
    """
    terms = [
        Wide.of((left @ right).astype(jnp.int32)).within(2**24).shifted_left(i + j)
        for (left, i), (right, j) in itertools.product(_bytes(a), _bytes(b))
    ]
    return functools.reduce(Wide.plus, terms)


def _bytes(x: Array) -> list[tuple[Array, int]]:
    """float32 arrays, and the left shifts with which they add up to `x`."""
    parts = [(x, 0)] if x.dtype == jnp.int8 else [(x >> 8, 8), (x & 255, 0)]
    return [(part.astype(jnp.float32), shift) for part, shift in parts]

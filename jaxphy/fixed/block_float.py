"""O-RAN's block floating point: the 12 samples of a resource block share one exponent."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Bool, Integer, UInt8

from jaxphy._core import checks
from jaxphy.fixed import operands
from pallas_kernels.shared.fourier.arithmetic import INT16_MAX, INT16_MIN, magnitude

_BLOCK = (12, 2)
_NUM_MANTISSAS = 24
_MAX_WIDTH = 16
_EXPONENT_MASK = 0x0F


def bfp_compress(iq: ArrayLike, width: int = 9) -> UInt8[Array, "... byte"]:
    """Pack int16 `[..., 12, 2]` into O-RAN's `[..., 1 + 3 * width]` bytes.

    The first byte is the smallest exponent with which the block fits. The 24 mantissas of `width`
    bits, 1 to 16, follow with their highest bit first. They are floored, not rounded.

    Examples:
        >>> bfp_compress([[256, -1]] * 12, width=8)[:3].tolist()
        [2, 64, 255]
    """
    width = checks.static_int("width", width, 1, _MAX_WIDTH)
    iq = operands.typed("iq", iq, ["int16"])
    if iq.shape[-2:] != _BLOCK:
        raise ValueError(
            f"iq must be [..., 12, 2], a resource block of I and Q, got shape {iq.shape}; "
            "reshape its subcarriers to (-1, 12)"
        )
    return _compress(iq, width)


def bfp_decompress(
    packed: ArrayLike, width: int = 9, dtype: DTypeLike = "int16"
) -> Integer[Array, "... 12 2"]:
    """Unpack O-RAN's `[..., 1 + 3 * width]` bytes into `[..., 12, 2]`, as int16 or int32.

    The high four bits of the first byte are reserved, and ignored. int32 holds every block. With
    int16, an exponent that takes a sample beyond it is refused. If it is traced the sample
    saturates, and `bfp_valid` tells.

    Examples:
        >>> bfp_decompress([15] + [127, 128] * 12, width=8, dtype="int32")[0].tolist()
        [4161536, -4194304]
    """
    dtype = checks.dtype_name(dtype)
    checks.choice("dtype", dtype, ("int16", "int32"))
    packed, width = _check_packed(packed, width)
    if dtype == "int32":
        return _expand(packed, width)
    iq, valid = _decompress(packed, width)
    if not checks.is_traced(valid) and not valid.all():
        raise ValueError(
            f"packed has an exponent that takes a sample beyond int16 at width={width}; check "
            "that each block begins with its exponent, pass dtype='int32', or find such blocks "
            "with bfp_valid"
        )
    return iq


def bfp_valid(packed: ArrayLike, width: int = 9) -> Bool[Array, "..."]:
    """Whether each block's samples fit int16, as all that `bfp_compress` writes do."""
    return _decompress(*_check_packed(packed, width))[1]


def _check_packed(packed: Any, width: Any) -> tuple[Any, int]:
    width = checks.static_int("width", width, 1, _MAX_WIDTH)
    packed = operands.typed("packed", packed, ["uint8"])
    if packed.shape[-1:] != (1 + 3 * width,):
        raise ValueError(
            f"packed must be [..., {1 + 3 * width}] bytes at width={width}, got shape "
            f"{packed.shape}; check the width, or reshape a flat buffer to (-1, {1 + 3 * width})"
        )
    return packed, width


@functools.partial(jax.jit, static_argnums=1)
@jax.numpy_rank_promotion("allow")
def _compress(iq: Array, width: int) -> Array:
    values = iq.reshape(*iq.shape[:-2], _NUM_MANTISSAS).astype(jnp.int32)
    num_bits = 32 - lax.clz(magnitude(values).max(axis=-1, keepdims=True))
    exponent = jnp.maximum(num_bits + 1 - width, 0)
    # Writing over a dummy first byte is much faster on a GPU than concatenating.
    ends = 8 * np.arange(1 + 3 * width, dtype=np.int32)
    packed = _bits_before(ends, 8, (values >> exponent) & (2**width - 1), width)
    return jnp.where(ends == 0, exponent, packed).astype(jnp.uint8)


@functools.partial(jax.jit, static_argnums=1)
def _expand(packed: Array, width: int) -> Array:
    words = packed.astype(jnp.int32)
    ends = 8 + width * np.arange(1, _NUM_MANTISSAS + 1, dtype=np.int32)
    mantissas = _bits_before(ends, width, words, 8) << (32 - width) >> (32 - width)
    values = mantissas << (words[..., :1] & _EXPONENT_MASK)
    return values.reshape(*packed.shape[:-1], *_BLOCK)


@functools.partial(jax.jit, static_argnums=1)
def _decompress(packed: Array, width: int) -> tuple[Array, Array]:
    values = _expand(packed, width)
    iq = jnp.clip(values, INT16_MIN, INT16_MAX)
    return iq.astype(jnp.int16), (iq == values).all(axis=(-2, -1))


@jax.numpy_rank_promotion("allow")
def _bits_before(ends: np.ndarray, count: int, fields: Array, field_bits: int) -> Array:
    """The `count` bits before each of `ends`, in the stream of `fields` on the last axis."""
    first, last = (ends - count) // field_bits, (ends - 1) // field_bits
    window: Any = 0
    for back in range((last - first).max() + 1):
        window |= fields[..., np.maximum(last - back, 0)] << (back * field_bits)
    return (window >> (-ends % field_bits)) & (2**count - 1)

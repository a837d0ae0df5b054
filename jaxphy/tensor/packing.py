"""Between arrays and flat buffers, by reshapes, padding and transposes. Nothing is gathered."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxphy._core import checks
from jaxphy.tensor import elements
from jaxphy.tensor.descriptor import Descriptor, nested_axes, span

_KINDS_TAKEN = {"b": "b", "i": "iu", "u": "iu", "f": "iuf", "c": "iufc"}


def pack(array: Any, descriptor: Descriptor) -> Array:
    """Lay an array out as a flat buffer, with zeros in the padding.

    Leading axes are batch axes. Complex pairs are interleaved, so that their buffer has
    2 · `buffer_size` parts. For "complex_float16" the array may be complex.

    Examples:
        >>> pack([[1, 2], [3, 4]], Descriptor((2, 2), "int8", strides=(1, 3))).tolist()
        [1, 3, 0, 2, 4, 0]
    """
    _check_descriptor(descriptor)
    array = checks.array("array", array, "biufc")
    if array.dtype.kind == "c" and descriptor.dtype in elements.PAIR_TYPES:
        if descriptor.dtype != "complex_float16":
            raise ValueError(f"array for {descriptor.dtype} is complex; pass it to fixed.quantize")
        array = array.__array_namespace__().stack([array.real, array.imag], axis=-1)
    array = _as_parts("array", array, descriptor)
    shape = descriptor.shape + elements.part_shape(descriptor.dtype)
    if array.shape[max(array.ndim - len(shape), 0) :] != shape:
        raise ValueError(
            f"array must end in shape {shape}, for axes {descriptor.axes} of {descriptor.dtype}, "
            f"got {array.shape}; descriptor.transpose lists the axes in another order"
        )
    return _pack(array, descriptor)


def unpack(buffer: ArrayLike, descriptor: Descriptor) -> Array:
    """The inverse of `pack`. The buffer may lack the padding after its last element."""
    return _unpack(_check_buffer(buffer, descriptor), descriptor)


def convert(buffer: ArrayLike, source: Descriptor, target: Descriptor) -> Array:
    """Move a flat buffer to another layout. Axes are matched by name.

    Examples:
        >>> rows = Descriptor((2, 3), "int32", "HW")
        >>> convert([0, 1, 2, 3, 4, 5], rows, rows.column_major()).tolist()
        [0, 3, 1, 4, 2, 5]
    """
    buffer = _check_buffer(buffer, source)
    _check_descriptor(target)
    sizes = [dict(zip(d.axes, d.shape, strict=True)) for d in (source, target)]
    if sizes[0] != sizes[1] or source.dtype != target.dtype:
        raise ValueError(
            f"source and target must agree in axes, sizes and type, got {sizes[0]} of "
            f"{source.dtype} and {sizes[1]} of {target.dtype}"
        )
    return _convert(buffer, source.transpose(target.axes), target)


def _check_descriptor(descriptor: Any) -> None:
    checks.instance("descriptor", descriptor, Descriptor, "build one with tensor.Descriptor(...)")


def _as_parts(name: str, value: Any, descriptor: Descriptor) -> Any:
    """Cast to the descriptor's type, if that loses nothing but floating-point precision."""
    wanted = elements.part_type(descriptor.dtype)
    if jax.dtypes.canonicalize_dtype(wanted) != wanted:
        raise ValueError(f"JAX would cut {wanted} to 32 bits; turn on jax_enable_x64")
    kind = "f" if jnp.issubdtype(wanted, jnp.floating) else wanted.kind
    value = checks.array(f"{name} for {descriptor.dtype}", value, _KINDS_TAKEN[kind])
    if np.can_cast(value.dtype, wanted) or (checks.is_traced(value) and kind in "fc"):
        return value if value.dtype == wanted else value.astype(wanted)
    if checks.is_traced(value):
        raise ValueError(f"{name} must be {wanted}, got {value.dtype}; cast it if it fits")
    if kind in "iu":
        checks.integers(name, value, np.iinfo(wanted).min, np.iinfo(wanted).max)
    with np.errstate(over="ignore"):
        narrow = np.asarray(value).astype(wanted)
    if (lost := np.asarray(value)[np.isinf(narrow) & np.isfinite(value)]).size:
        raise ValueError(f"{name} holds {lost[0]}, which is too large for {wanted}")
    return narrow


def _check_buffer(buffer: Any, descriptor: Descriptor) -> Any:
    _check_descriptor(descriptor)
    wanted = elements.part_type(descriptor.dtype)
    # A cast would read bytes, or another program's integers, as if they were the values.
    if not isinstance(buffer, list | tuple):
        found = checks.array("buffer", buffer, "biufc").dtype
        if found != wanted:
            raise ValueError(
                f"buffer must be {wanted} for elements of {descriptor.dtype}, got {found}; use "
                "view or np.frombuffer for raw bytes, or astype for values"
            )
    buffer, parts = _as_parts("buffer", buffer, descriptor), _num_parts(descriptor)
    length, leftover = divmod(buffer.shape[-1], parts) if buffer.ndim else (-1, 0)
    if leftover or not span(descriptor) <= length <= descriptor.buffer_size:
        raise ValueError(
            f"buffer must be flat, with {parts * descriptor.buffer_size} {wanted} on its last "
            f"axis, for shape {descriptor.shape} with strides {descriptor.strides}; got shape "
            f"{buffer.shape}"
        )
    return buffer


def _num_parts(descriptor: Descriptor) -> int:
    return math.prod(elements.part_shape(descriptor.dtype))


@functools.partial(jax.jit, static_argnums=1)
def _pack(array: Array, descriptor: Descriptor) -> Array:
    rank, parts = len(descriptor.shape), _num_parts(descriptor)
    batch = array.shape[: array.ndim - rank - len(elements.part_shape(descriptor.dtype))]
    if 0 in descriptor.shape:
        return array.reshape(*batch, 0)
    nested, first = nested_axes(descriptor), len(batch)
    array = jnp.moveaxis(array, [first + a for a in nested], range(first, first + len(nested)))
    rows = array.reshape(*batch, *(descriptor.shape[axis] for axis in nested), parts)
    for axis in reversed(nested):
        rows = _resize(rows, descriptor.strides[axis] * parts)
        rows = rows.reshape(*rows.shape[:-2], math.prod(rows.shape[-2:]))
    return _resize(rows, descriptor.buffer_size * parts)


@functools.partial(jax.jit, static_argnums=1)
def _unpack(buffer: Array, descriptor: Descriptor) -> Array:
    batch, parts = buffer.shape[:-1], _num_parts(descriptor)
    shape = batch + descriptor.shape + elements.part_shape(descriptor.dtype)
    if 0 in descriptor.shape:
        return buffer.reshape(shape)
    nested, first, rows = nested_axes(descriptor), len(batch), buffer
    for axis in nested:
        split = descriptor.shape[axis], descriptor.strides[axis] * parts
        rows = _resize(rows, math.prod(split)).reshape(*rows.shape[:-1], *split)
    order = [*range(first), *(first + np.argsort(nested)).astype(int), rows.ndim - 1]
    return _resize(rows, parts).transpose(order).reshape(shape)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _convert(buffer: Array, source: Descriptor, target: Descriptor) -> Array:
    return _pack(_unpack(buffer, source), target)


def _resize(rows: Array, length: int) -> Array:
    """Cut the last axis to `length`, or fill it up with zeros."""
    if length <= rows.shape[-1]:
        return rows[..., :length]
    widths = [(0, 0, 0)] * (rows.ndim - 1) + [(0, length - rows.shape[-1], 0)]
    return lax.pad(rows, jnp.zeros((), rows.dtype), widths)

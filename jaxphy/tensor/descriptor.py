"""Where each element of a tensor lies in a flat buffer."""

import dataclasses
import functools
import math
import operator
import string
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxphy._core import checks
from jaxphy._core.struct import printable
from jaxphy.tensor import elements
from jaxphy.tensor.alignment import aligned_stride, check_power_of_two

Names = str | Sequence[str]
_MAX_INDEX = 2**31 - 1


@jax.tree_util.register_static
@printable
@dataclasses.dataclass(frozen=True, init=False)
class Descriptor:
    """A tensor's named axes, and their strides in a flat buffer. It is static and hashable.

    Attributes:
        shape: The size of each axis.
        dtype: A NumPy type's name, or "complex_int8", "complex_int16", "complex_int32" or
            "complex_float16". Arrays hold those as real and imaginary parts on a last axis of 2.
        axes: A name for each axis: letters, as in "NCHW", or a tuple of names. The default is
            "A", "B" and so on.
        strides: The step of each axis, in elements. The default is dense, the last axis fastest.

    Examples:
        >>> images = Descriptor((2, 3, 4, 5), "float32", "NCHW")
        >>> images.offset(1, 2, 3, 4), images.coords(119)
        (119, (1, 2, 3, 4))
        >>> images.stored_as("NHWC").strides
        (60, 1, 15, 3)
    """

    shape: tuple[int, ...]
    dtype: str
    axes: tuple[str, ...]
    strides: tuple[int, ...]

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike = "float32",
        axes: Names | None = None,
        strides: Sequence[int] | None = None,
    ) -> None:
        shape = checks.static_ints("shape", shape, 0, _MAX_INDEX)
        if strides is None:
            strides = [math.prod(max(n, 1) for n in shape[i + 1 :]) for i in range(len(shape))]
        else:
            strides = checks.static_ints("strides", strides, 0, _MAX_INDEX)
        names = _names(string.ascii_uppercase[: len(shape)] if axes is None else axes)
        if len(names) != len(shape) or len(set(names)) != len(names):
            raise ValueError(
                f"axes must give each axis of shape {shape} a name of its own, as letters or as a "
                f"tuple of names, got {axes!r}"
            )
        if len(strides) != len(shape):
            raise ValueError(f"strides must have one step for each of shape {shape}, got {strides}")
        vars(self).update(
            shape=shape,
            dtype=elements.check_element_type(dtype),
            axes=names,
            strides=tuple(strides),
        )
        self._check_strides()

    @property
    def buffer_size(self) -> int:
        """The elements in a buffer, with the padding after the last row."""
        if 0 in self.shape:
            return 0
        return max([1, *map(operator.mul, self.shape, self.strides)])

    @property
    def num_bytes(self) -> int:
        return self.buffer_size * elements.item_bytes(self.dtype)

    @property
    def alignment(self) -> int:
        """The largest power of two, in bytes, that divides every stride but the fastest.

        In a buffer that is aligned so, every row is too.
        """
        step = math.gcd(*sorted(filter(None, self.strides))[1:]) or 1
        return (step & -step) * elements.item_bytes(self.dtype)

    def stored_as(self, order: Names, *, row_alignment: int = 1) -> Self:
        """The same tensor with new strides: `order` names its axes from slowest to fastest.

        Each row, along the fastest axis, is padded to a multiple of `row_alignment` bytes.
        """
        row_alignment = check_power_of_two("row_alignment", row_alignment)
        item_bytes, strides, step = elements.item_bytes(self.dtype), [0] * len(self.shape), 1
        for depth, axis in enumerate(reversed(self._positions(order))):
            strides[axis], step = step, step * max(self.shape[axis], 1)
            if depth == 0:
                step = aligned_stride(step * item_bytes, row_alignment) // item_bytes
        return dataclasses.replace(self, strides=tuple(strides))

    def column_major(self, *, row_alignment: int = 1) -> Self:
        """`stored_as` with the first axis fastest. cuPHY's padded rows have an alignment of 128.

        Examples:
            >>> Descriptor((3276, 14, 4), "complex_float16").column_major(row_alignment=128).strides
            (1, 3296, 46144)
        """
        return self.stored_as(self.axes[::-1], row_alignment=row_alignment)

    def transpose(self, order: Names) -> Self:
        """The same buffer, with its axes listed in another order."""
        positions = self._positions(order)
        shape, strides = ([field[i] for i in positions] for field in (self.shape, self.strides))
        return type(self)(shape, self.dtype, order, strides)

    def offset(self, *coords: Any, **named: Any) -> Any:
        """The place of an element in the buffer, from coordinates in order or by name.

        They are integers or arrays, also inside a Pallas kernel. Concrete ones out of range are
        refused, and traced ones give −1.
        """
        given = dict(zip(self.axes, coords, strict=False)) | named
        if len(coords) + len(named) != len(self.axes) or given.keys() != set(self.axes):
            raise ValueError(
                f"offset needs one coordinate for each of {self.axes}, got {len(coords)} in order "
                f"and {tuple(named)} by name"
            )
        indices = [
            checks.integers(f"coordinate {name}", given[name], 0, size - 1)
            for name, size in zip(self.axes, self.shape, strict=True)
        ]
        if not checks.is_traced(indices):
            return _plain(sum(map(operator.mul, indices, self.strides), np.int32(0)))
        indices = list(jnp.broadcast_arrays(*indices))
        inside = _all([(i >= 0) & (i < size) for i, size in zip(indices, self.shape, strict=True)])
        return jnp.where(inside, sum(map(operator.mul, indices, self.strides)), -1)

    def coords(self, offset: Any) -> tuple[Any, ...]:
        """The inverse of `offset`: a coordinate for each axis, all −1 in padding.

        A concrete offset outside the buffer is refused, and a traced one gives −1.
        """
        rest = checks.integers("offset", offset, 0, self.buffer_size - 1)
        traced = checks.is_traced(rest)
        found, inside = [rest * 0] * len(self.shape), [(rest >= 0) & (rest < self.buffer_size)]
        for axis in nested_axes(self):
            stride = np.int32(self.strides[axis])
            # Flooring would cost a kernel several more instructions.
            found[axis] = lax.div(rest, stride) if traced else rest // stride
            rest = rest - found[axis] * stride
            inside.append(found[axis] < self.shape[axis])
        valid = _all([*inside, rest == 0])
        return tuple(
            jnp.where(valid, i, -1) if traced else _plain(np.where(valid, i, -1)) for i in found
        )

    def _positions(self, order: Names) -> list[int]:
        names = _names(order)
        if sorted(names) != sorted(self.axes):
            raise ValueError(f"expected each of the axes {self.axes} once, got {order!r}")
        return [self.axes.index(name) for name in names]

    def _check_strides(self) -> None:
        reach = 0
        for axis in reversed(nested_axes(self)):
            if self.strides[axis] <= reach:
                raise ValueError(
                    f"strides {self.strides} overlap for shape {self.shape}: axis "
                    f"{self.axes[axis]} needs a stride above {reach}, the reach of the faster "
                    "axes; strides count elements, in the order of shape"
                )
            reach += (self.shape[axis] - 1) * self.strides[axis]
        if self.buffer_size > _MAX_INDEX:
            raise ValueError(
                f"shape {self.shape} spans {self.buffer_size} elements, with any padding, and "
                "JAX's indices need fewer than 2**31; describe one entry of a batch"
            )


def nested_axes(descriptor: Descriptor) -> list[int]:
    """The axes along which an offset can change, from slowest to fastest."""
    if 0 in descriptor.shape:
        return []
    moving = (axis for axis, size in enumerate(descriptor.shape) if size > 1)
    return sorted(moving, key=lambda axis: -descriptor.strides[axis])


def span(descriptor: Descriptor) -> int:
    """The elements from the first to the last, without the padding after that."""
    if 0 in descriptor.shape:
        return 0
    pairs = zip(descriptor.shape, descriptor.strides, strict=True)
    return 1 + sum((size - 1) * stride for size, stride in pairs)


def _names(axes: Any) -> tuple[str, ...]:
    if not isinstance(axes, str | tuple | list) or not all(isinstance(a, str) and a for a in axes):
        raise ValueError(f"axes must be letters, as in 'NCHW', or a tuple of names, got {axes!r}")
    return tuple(axes)


def _all(conditions: Sequence[Any]) -> Any:
    return functools.reduce(operator.and_, conditions)


def _plain(value: Any) -> Any:
    return value if value.ndim else int(value)

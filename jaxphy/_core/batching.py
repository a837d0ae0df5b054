"""Leading axes as batch axes."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

Result = TypeVar("Result")
Shape = tuple[int, ...]


def common_batch_shape(**shapes: Shape) -> Shape:
    """Broadcast the batch shapes of named arguments, or say which ones clash."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        found = ", ".join(f"{name} has {shape}" for name, shape in shapes.items() if shape)
        raise ValueError(f"leading (batch) axes must broadcast together, but {found}") from None


def map_batch_axes(function: Callable[..., Result], **arguments: tuple[Any, Shape]) -> Result:
    """Call `function` on each entry of a batch, with NumPy's broadcasting and no copies.

    Each argument is a pytree with the batch shape that all of its leaves start with. The
    arguments reach `function` in order; their names are for error messages.
    """
    batch = common_batch_shape(**{name: shape for name, (_, shape) in arguments.items()})
    values, mapped = [], []
    for value, shape in arguments.values():
        padded = (1,) * (len(batch) - len(shape)) + shape
        mapped.append([size == full for size, full in zip(padded, batch, strict=True)])
        kept = tuple(size for size, full in zip(padded, batch, strict=True) if size == full)
        values.append(_reshape_batch(value, shape, kept))
    for axis in reversed(range(len(batch))):
        function = jax.vmap(function, in_axes=tuple(0 if m[axis] else None for m in mapped))
    return function(*values)


def _reshape_batch(tree: Any, old: Shape, new: Shape) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(new + leaf.shape[len(old) :]), tree)

"""A lane's number, and making and regrouping registers."""

import contextvars
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.mosaic.gpu import utils as mgpu_utils

from pallas_kernels.gpus import interpreted
from pallas_kernels.interpreter import value_width
from pallas_kernels.lanes import mosaic
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, LANES_PER_WARP

lane_in_turn: contextvars.ContextVar[Array | None] = contextvars.ContextVar("lane", default=None)


def lane_index() -> Array:
    """Each lane's number in its block."""
    if interpreted.value:
        return lax.iota(jnp.int32, value_width.get())
    if (lane := lane_in_turn.get()) is not None:
        return lane
    result = (LANES_PER_BLOCK,), jnp.int32
    return mosaic.emit(lambda: [[mgpu_utils.thread_idx()]], (), [result])[0]


def warp_index() -> Array:
    """The number in its block of each lane's warp."""
    return lane_index() >> 5


def lane_in_warp() -> Array:
    return lane_index() & (LANES_PER_WARP - 1)


def iota(shape: tuple[int, ...], axis: int = 0) -> Array:
    """A `[*shape, 128]` value that counts along one of its register axes."""
    return constants(np.indices(shape)[axis])


def constants(table: np.ndarray) -> Array:
    """An int32 value that is `table` in every lane. The compiler folds it into instructions."""
    shape, entries = (*table.shape, value_width.get()), table.ravel().tolist()
    if interpreted.value:
        # A kernel cannot close over an array.
        return jnp.stack([jnp.full(shape[-1], e, jnp.int32) for e in entries]).reshape(shape)
    return mosaic.emit(
        lambda: [[mosaic.constant(entry) for entry in entries]], (), [(shape, jnp.int32)]
    )[0]


def choose(condition: Array, first: Any, second: Any) -> Array:
    """`jnp.where` for int32. Mosaic makes that unsigned if `first` is the same in every lane."""
    chosen = jnp.where(condition, jnp.asarray(first, jnp.int32), jnp.asarray(second, jnp.int32))
    return chosen.astype(jnp.uint32).astype(jnp.int32)


def unstack(value: Array) -> list[Array]:
    """Split a value along its first register axis."""
    if interpreted.value:
        return list(value)
    types = [(value.shape[1:], value.dtype)] * len(value)
    return mosaic.emit(lambda registers: np.split(np.array(registers), len(types)), [value], types)


def fold(combine: Callable[[Array, Array], Array], value: Array) -> Array:
    """Combine a value's registers along their first axis."""
    return functools.reduce(combine, unstack(value))


def stack(values: Sequence[Array]) -> Array:
    """Join values along a new first register axis."""
    return rearrange(lambda xp, *values: xp.stack(values), *values)


def rearrange(move: Callable[..., Any], *values: Array) -> Array:
    """Rename registers, at no cost: `move(xp, *values)` slices, reshapes and joins with `xp`.

    That is NumPy or `jax.numpy`, and the values come without their axis of lanes.
    """
    if interpreted.value:
        return jax.vmap(functools.partial(move, jnp), in_axes=-1, out_axes=-1)(*values)

    def build(*registers: Any) -> list[Any]:
        pairs = zip(registers, values, strict=True)
        return [np.ravel(move(np, *(np.reshape(r, value.shape[:-1]) for r, value in pairs)))]

    shape = np.shape(move(np, *(np.empty(value.shape[:-1]) for value in values)))
    return mosaic.emit(build, values, [((*shape, LANES_PER_BLOCK), values[0].dtype)])[0]

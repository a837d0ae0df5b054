"""The interpreter's memory, which checks every index."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pallas_kernels.lanes.mosaic import Mask, Ref
from pallas_kernels.lanes.offsets import Offsets
from pallas_kernels.lanes.values import constants, lane_index


def checked_index(ref: Ref, index: Any, mask: Mask) -> Array:
    """Check the indices of active lanes, and send the masked ones past the end."""
    size = math.prod(ref.shape)
    if isinstance(index, Offsets):
        index = index.start + constants(index.table)
    index, active = jnp.broadcast_arrays(
        jnp.asarray(index, jnp.int32), True if mask is None else mask, lane_index()
    )[:2]
    # `ref.at[...]` would clamp its own indices.
    views = [
        (length, at)
        for view in getattr(ref, "transforms", ())
        for length, at in zip(view.shape, view.indices, strict=True)
        if isinstance(at, int | Array)
    ]
    check = functools.partial(_check_bounds, size, [length for length, _ in views])
    return jax.pure_callback(check, jax.typeof(index), index, active, [at for _, at in views])


def _check_bounds(
    size: int, lengths: list[int], index: Any, active: Any, entries: list[Any]
) -> np.ndarray:
    index, active = np.asarray(index), np.asarray(active)
    if (outside := index[active & ((index < 0) | (index >= size))]).size:
        raise IndexError(f"a lane reached element {outside[0]} of {size}")
    for length, entry in zip(lengths, map(int, entries), strict=True):
        if active.any() and not 0 <= entry < length:
            raise IndexError(f"a block reached entry {entry} of {length}")
    return np.where(active, index, np.int32(size))


def load(ref: Ref, index: Any, mask: Mask) -> Array:
    return ref[...].reshape(-1).at[checked_index(ref, index, mask)].get(mode="fill", fill_value=0)


def store(ref: Ref, stores: Sequence[tuple[Any, Array]], mask: Mask) -> None:
    memory = ref[...].reshape(-1)
    for index, value in stores:
        index, value = jnp.broadcast_arrays(checked_index(ref, index, mask), value)
        memory = memory.at[index].set(value, mode="drop")
    ref[...] = memory.reshape(ref.shape)


def exchange(
    update: Callable[..., Array], ref: Ref, index: Any, mask: Mask, *values: Array
) -> Array:
    """Replace `old = ref[index]` by `update(old, *values)`, one lane after another."""

    def one_lane(memory: Array, lane: list[Array]) -> tuple[Array, Array]:
        at, *values = lane
        old = memory.at[at].get(mode="fill", fill_value=0)
        return memory.at[at].set(update(old, *values), mode="drop"), old

    operands = jnp.broadcast_arrays(checked_index(ref, index, mask), *values)
    memory, old = lax.scan(one_lane, ref[...].reshape(-1), [x.reshape(-1) for x in operands])
    ref[...] = memory.reshape(ref.shape)
    return old.reshape(operands[0].shape)

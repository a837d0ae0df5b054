"""Lengths rounded up outside `jit`, so that inputs of many sizes share a few compilations."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxphy._core import checks
from pallas_kernels.shared.sizes import next_power_of_two

_SMALLEST, _LARGEST_DOUBLED = 256, 2**17


def size_class(length: int) -> int:
    if length <= _LARGEST_DOUBLED:
        return max(next_power_of_two(length), _SMALLEST)
    # Long inputs run for longer than they compile. The trigger's limits are just below such sizes.
    step = next_power_of_two(length + 1) // 8
    return length | step - 1


def resize(array: Any, length: int, axis: int = -1, fill: ArrayLike = 0) -> Any:
    """Cut or pad one axis; on the host if possible, as a device would compile for each length."""
    if array.shape[axis] == length:
        return array
    is_on_device = isinstance(array, jax.Array)
    stays = is_on_device and (checks.is_traced(array) or len(array.devices()) > 1)
    xp = jnp if stays else np
    cut = xp.asarray(array)[(slice(None),) * (axis % array.ndim) + (slice(length),)]
    widths = [(0, 0)] * array.ndim
    widths[axis] = 0, length - cut.shape[axis]
    resized = xp.pad(cut, widths, constant_values=fill)
    if stays or not is_on_device:
        return resized
    with jax.ensure_compile_time_eval():
        return jax.device_put(resized, array.sharding if array.committed else None)

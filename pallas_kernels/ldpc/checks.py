"""The min-sum rule for a check of two code words at once, one in each half of a register.

A level is a multiple of float16's least step. Up to 2,047 of them, all that happens here is exact,
and a value's bits are its sign and its count.
"""

import functools
import itertools

import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.lanes import on_halves
from pallas_kernels.shared.ldpc.levels import OFFSET

STEP = 2.0**-24
SIGNS = 0x8000_8000
_UNDER_A_HALF = 0.49  # Up to twice the offset, a product with this rounds to half, rounded down.
# A recorded value is below 64 levels, so it needs bits 0 to 5 and 15 of each half. Rotated by 7, a
# second one fits in bits 6 to 12.
_RECORDED_BITS, _ROTATION = SIGNS | 0x003F_003F, 7


def update(beliefs: Array, messages: Array, limit: Array) -> tuple[Array, Array]:
    """Return the `[edge]` beliefs and messages. `limit` is one more input, which gets none."""
    inputs = on_halves("subtract", beliefs, messages)
    others = _least_of_others(inputs, limit)
    near_zero = on_halves("signed_min", others, 2 * OFFSET * STEP)
    messages = on_halves("multiply_add", near_zero, -_UNDER_A_HALF, others)
    return on_halves("add", inputs, messages), messages


def _least_of_others(inputs: Array, limit: Array) -> Array:
    """For each input, the `signed_min` of `limit` and the rest.

    Two chains take as many steps as a tree, but let the first stores overlap the last steps.
    """
    least = functools.partial(on_halves, "signed_min")
    each = lanes.unstack(inputs)
    after = list(itertools.accumulate(each[:0:-1], least, initial=limit))[::-1]
    before = itertools.accumulate(each[:-1], least)
    return lanes.stack([after[0], *map(least, after[1:], before)])


def message_mask(is_first: Array) -> Array:
    """For `unpack`, to which messages are silent in the first iteration."""
    return (~is_first).astype(jnp.uint32) * jnp.uint32(_RECORDED_BITS)


def unpack(record: Array, degree: int, mask: Array) -> tuple[Array, Array]:
    """A row's own level and its messages."""
    weave = lambda xp, *both: xp.ravel(xp.stack(both, axis=1))[1 : degree + 1]  # noqa: E731
    messages = lanes.rearrange(weave, record, _rotated(record, 32 - _ROTATION))
    return lanes.unstack(record)[0] & jnp.uint32(_RECORDED_BITS), messages & mask


def pack(own: Array, messages: Array) -> Array:
    values = [own, *lanes.unstack(messages), lanes.spread(jnp.uint32(0))]
    size = len(values) // 2
    return lanes.stack(values[0::2][:size]) + _rotated(lanes.stack(values[1::2]), _ROTATION)


def _rotated(value: Array, places: int) -> Array:
    return value << places | value >> 32 - places

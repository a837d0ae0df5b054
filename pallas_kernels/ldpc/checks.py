"""The min-sum rule for a check of two code words at once, one in each half of a register.

A level is a multiple of float16's least step. Up to 2,047 of them, all that happens here is exact,
and a positive value's bits are its count. Messages and beliefs are kept `BIAS` higher, so that a
message is a byte.
"""

import functools
import itertools

import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.lanes import on_halves
from pallas_kernels.ldpc.levels import OFFSET

BIAS = 128
STEP = 2.0**-24
SILENCE = BIAS * 0x10001
_UNDER_A_HALF = 0.49  # Up to twice the offset, a product with this rounds to half, rounded down.
# For `pick_bytes` from a cell and the bias.
_EVEN_BYTES, _ODD_BYTES, _BIAS_BYTES = 0x5250, 0x5351, 0x5454


def unbiased(value: Array) -> Array:
    return on_halves("subtract", value, BIAS * STEP)


def update(beliefs: Array, messages: Array, limit: Array) -> tuple[Array, Array]:
    """Return the `[edge]` beliefs and messages. `limit` is one more input, which gets none."""
    inputs = on_halves("subtract", beliefs, messages)
    others = _least_of_others(inputs, limit)
    near_zero = on_halves("signed_min", others, 2 * OFFSET * STEP)
    biased = on_halves("add", others, BIAS * STEP)
    messages = on_halves("multiply_add", near_zero, -_UNDER_A_HALF, biased)
    return on_halves("add", inputs, messages), messages


def _least_of_others(inputs: Array, limit: Array) -> Array:
    """For each input, the `signed_min` of `limit` and the rest.

    Two chains take as many steps as a tree, but let the first stores overlap the last steps.
    """
    least = functools.partial(on_halves, "signed_min")
    each = lanes.unstack(inputs)
    before = list(itertools.accumulate(each[:-1], least, initial=limit))
    after = list(itertools.accumulate(each[:0:-1], least))[::-1]
    return lanes.stack([*map(least, before, after), before[-1]])


def byte_picks(is_first: Array, noise: Array) -> list[Array]:
    """For `unpack`, to which messages are silent in the first iteration.

    `noise` fills the upper half, which is ignored. If it differs between lanes, these stay in
    registers, and else they are copied there for each use.
    """
    even, odd = (lanes.choose(is_first, _BIAS_BYTES, x) for x in (_EVEN_BYTES, _ODD_BYTES))
    return [noise + _EVEN_BYTES, noise + even, noise + odd]


def unpack(record: Array, degree: int, picks: list[Array]) -> tuple[Array, Array]:
    """A row's own level and its messages."""
    own = lanes.pick_bytes(picks[0], lanes.unstack(record)[0], BIAS)
    even, odd = (lanes.pick_bytes(digits, record, BIAS) for digits in picks[1:])
    weave = lambda xp, *both: xp.ravel(xp.stack(both, axis=1))[1 : degree + 1]  # noqa: E731
    return own, lanes.rearrange(weave, even, odd)


def pack(own: Array, messages: Array) -> Array:
    values = [own, *lanes.unstack(messages), lanes.spread(jnp.uint32(0))]
    size = len(values) // 2
    return lanes.stack(values[0::2][:size]) + 256 * lanes.stack(values[1::2])

"""The min-sum rule for a check of two code words at once, one in each half of a register.

Levels are integers held as float16, in which all that happens here is exact.

A check's messages have only two magnitudes. It remembers them as a word of four bytes, then a word
for every 8 edges, in which each half has an edge's sign and whether it got the second magnitude.
"""

import functools
import operator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.lanes import on_halves
from pallas_kernels.ldpc.code import OFFSET
from pallas_kernels.sizes import ceil_div

SIGNS = np.uint32(0x80008000)
_TWOS = np.uint32(0x40004000)  # The next bit, which alone reads as 2.0.
_EDGES_PER_WORD = 8
# From here float16 counts in ones, so a small integer added to this is the low byte.
_BIAS = 1024.0
_BIAS_HIGH_BYTE = 0x64


def memory_size(degree: int) -> int:
    return 1 + ceil_div(degree, _EDGES_PER_WORD)


def update(inputs: Array, max_level: int, num_remembered: int) -> tuple[Array, Array]:
    """From `[edge]` inputs, return the messages, and the memory of the first few."""
    magnitudes = on_halves("abs", inputs)
    first, *others = lanes.unstack(magnitudes)
    least = on_halves("min", first, max_level)
    second: Any = max_level
    for magnitude in others:
        second = on_halves("min", second, on_halves("max", least, magnitude))
        least = on_halves("min", least, magnitude)
    biased = _corrected_plus_bias(lanes.stack([least, second]))

    signs = lanes.fold(operator.xor, inputs) & SIGNS
    usual, to_least = lanes.unstack(on_halves("subtract", biased, _BIAS) ^ signs)
    is_least = on_halves("equal", magnitudes, least)
    messages = (is_least & to_least | ~is_least & usual) ^ (inputs & SIGNS)

    flags = (messages & SIGNS | is_least & _TWOS) >> _flag_shifts(len(inputs))
    each = lanes.unstack(flags)[:num_remembered]
    words = (each[i : i + _EDGES_PER_WORD] for i in range(0, num_remembered, _EDGES_PER_WORD))
    both = lanes.pick_bytes(0x6420, *lanes.unstack(biased))
    return messages, lanes.stack([both, *(functools.reduce(operator.or_, w) for w in words)])


def recall(memory: Array, degree: int) -> Array:
    """The messages that `update` remembered. Zeros give zeros."""
    both = lanes.rearrange(lambda _, x: x[0], memory)
    usual, to_least = (lanes.pick_bytes(d, both, _BIAS_HIGH_BYTE) for d in (0x4140, 0x4342))
    half_gap = on_halves("multiply_add", on_halves("subtract", to_least, usual), 0.5, 0.0)
    words = lanes.rearrange(lambda xp, x: xp.repeat(x[1:], _EDGES_PER_WORD)[:degree], memory)
    flags = words << _flag_shifts(degree)
    unbiased = on_halves("subtract", usual, _BIAS)
    return on_halves("multiply_add", flags & _TWOS, half_gap, unbiased) | flags & SIGNS


def _corrected_plus_bias(level: Array) -> Array:
    # Less a quarter, a half rounds down.
    halved = on_halves("multiply_add", on_halves("subtract", level, 0.5), 0.5, _BIAS)
    return on_halves("max", on_halves("add", level, _BIAS - OFFSET), halved)


def _flag_shifts(degree: int) -> Array:
    return lanes.constants(2 * (np.arange(degree) % _EDGES_PER_WORD)).astype(jnp.uint32)

"""The pilots of a transform-precoded PUSCH (TS 38.211 §5.2.2 and §6.4.1.1.1.2).

This is arithmetic on elements alone, which XLA and the kernels share. Phases are reduced in
integers, so they are exact at every length.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

NO_HOPPING, GROUP_HOPPING, SEQUENCE_HOPPING = range(3)
NUM_SEQUENCE_GROUPS = 30
PILOTS_PER_PRB = 6
MAX_SHORT_PILOTS = 24
BITS_PER_HOP = 8

_MAX_SHORT_PRB = MAX_SHORT_PILOTS // PILOTS_PER_PRB
_MIN_SEQUENCE_HOPPING_PRB = 12
_TOP_BIT = -(2**31)


class Tables(NamedTuple):
    prime_lengths: Any  # int32 [num_prb]: of the Zadoff-Chu sequence
    short_phases: Any  # int32 [num_prb - 1, sequence group, pilot], in eighths of a turn
    gold_masks: Any  # int32 [bit]: a bit is the parity of its mask & (c_init | 1 << 31)


class Sequence(NamedTuple):
    """What selects a layer's pilots, as int32 values."""

    num_prb: Any
    n_id: Any
    hopping: Any


def turns(
    tables: Tables,
    sequence: Sequence,
    symbol_in_frame: Array,
    pilot: Array,
    look_up: Callable[[Any, Array], Array],
    count_ones: Callable[[Array], Array],
) -> Array:
    """The phase of each pilot, counted from the start of the allocation, in float32 turns.

    `symbol_in_frame` is the first of a double symbol, and `look_up(table, index)` reads a table as
    if flat. With `num_prb`, the symbol and the pilot in range, so is every index.
    """
    num_prb, n_id, hopping = sequence

    def gold_bit(c_init: Array, n: Array) -> Array:
        return count_ones(look_up(tables.gold_masks, n) & (c_init | _TOP_BIT)) & 1

    n_id &= 1023
    c_init = lax.div(n_id, jnp.int32(NUM_SEQUENCE_GROUPS))
    first_bit = BITS_PER_HOP * symbol_in_frame
    hop = sum(gold_bit(c_init, first_bit + bit) << bit for bit in range(BITS_PER_HOP))
    group = _modulo(jnp.where(hopping == GROUP_HOPPING, n_id + hop, n_id), NUM_SEQUENCE_GROUPS)
    has_second = (hopping == SEQUENCE_HOPPING) & (num_prb >= _MIN_SEQUENCE_HOPPING_PRB)
    number = jnp.where(has_second, gold_bit(n_id, symbol_in_frame), jnp.int32(0))

    word = (jnp.minimum(num_prb, _MAX_SHORT_PRB) - 1) * NUM_SEQUENCE_GROUPS + group
    entry = MAX_SHORT_PILOTS * word + jnp.minimum(pilot, MAX_SHORT_PILOTS - 1)
    short = look_up(tables.short_phases, entry).astype(jnp.float32) * 0.125
    # The formula for 5 PRBs is the sequence of length 31 without its first element.
    element = jnp.where(num_prb == _MAX_SHORT_PRB + 1, pilot + 1, pilot)
    long = _zadoff_chu(look_up(tables.prime_lengths, num_prb), group, number, element)
    return jnp.where(num_prb <= _MAX_SHORT_PRB, short, long)


def _zadoff_chu(length: Array, group: Array, number: Array, element: Array) -> Array:
    twice_centre = lax.div(2 * length * (group + 1), jnp.int32(NUM_SEQUENCE_GROUPS + 1))
    root = ((twice_centre + 1) >> 1) + number * (1 - 2 * (twice_centre & 1))
    # The length is odd, so this repeats with it, which is the cyclic extension.
    triangle = _modulo((element * (element + 1)) >> 1, length)
    return _modulo(root * triangle, length).astype(jnp.float32) / (-length).astype(jnp.float32)


def _modulo(value: Array, divisor: Any) -> Array:
    """Of a value that is not negative."""
    return lax.rem(value, jnp.broadcast_to(jnp.asarray(divisor, jnp.int32), value.shape))

"""LDPC encoding (TS 38.212 §5.3.2)."""

import collections
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, UInt8

from pallas_kernels.ldpc.code import NUM_CORE_ROWS, Code, Edge


def encode_words(messages: UInt8[Array, "word k"], code: Code) -> UInt8[Array, "word n"]:
    """Whole code words, punctured columns included."""
    columns = messages.reshape(len(messages), code.num_message_columns, code.lifting_size)
    columns = jnp.concatenate([columns, _core_parity(columns, code)], axis=1)
    if extension := code.rows[NUM_CORE_ROWS:]:
        columns = jnp.concatenate([columns, _sum_known(columns, extension)], axis=1)
    return columns.reshape(len(messages), -1)


def _core_parity(columns: Array, code: Code) -> Array:
    core, first = code.rows[:NUM_CORE_ROWS], code.num_message_columns
    sums = _sum_known(columns, core)
    # In the sum of the four rows, all parity cancels but one shift of the first column.
    counts = collections.Counter(edge for row in core for edge in row if edge.column >= first)
    (lone,) = (edge for edge, count in counts.items() if count % 2)
    parity = {first: jnp.roll(lax.reduce_xor(sums, (1,)), lone.shift, axis=1)}
    # Each further row then has one unknown, its last column, which is not shifted.
    for index, (*known, unknown) in enumerate(core[:-1]):
        total = sums[:, index]
        for column, shift in known:
            if column >= first:
                total ^= jnp.roll(parity[column], -shift, axis=1)
        parity[unknown.column] = total
    return jnp.stack(list(parity.values()), axis=1)


def _sum_known(
    columns: UInt8[Array, "word column z"], rows: Sequence[Sequence[Edge]]
) -> UInt8[Array, "word row z"]:
    """Each check's sum over the columns that there are so far."""
    num_words, num_known, size = columns.shape
    past_the_end = num_known * size
    places = np.full((len(rows), max(map(len, rows)), size), past_the_end, np.int32)
    for index, row in enumerate(rows):
        for slot, (column, shift) in enumerate(edge for edge in row if edge.column < num_known):
            places[index, slot] = column * size + (np.arange(size) + shift) % size
    then_zero = jnp.pad(columns.reshape(num_words, -1), ((0, 0), (0, 1)))
    return lax.reduce_xor(jnp.take(then_zero, places, axis=1, mode="clip"), (2,))

"""A table's code blocks, each with its share of the bits and its ring (TS 38.212 §5.4.2.1)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int32

from jaxphy.nr.coding.graphs import LIFTING_SETS
from jaxphy.nr.coding.layout import FLIPS_PER_CHUNK, Layout
from jaxphy.nr.coding.packed import take
from jaxphy.nr.coding.scrambling import MAX_N_ID, MAX_RNTI
from jaxphy.nr.coding.sizes import MAX_SMALL_SIZE
from pallas_kernels.shared.ldpc.code import (
    CODE_BLOCK_CRC,
    CODE_BLOCK_CRC_LENGTH,
    LONG_BLOCK_CRC,
    MAX_LIFTING_SIZE,
    NUM_PUNCTURED_COLUMNS,
    SHORT_BLOCK_CRC,
    Word,
    num_message_columns,
    soft_length,
)
from pallas_kernels.shared.schedule_rules import between

MAX_RV = 3
_FIRST_COLUMNS = np.array([(0, 17, 33, 56), (0, 13, 25, 43)], np.int32)  # Table 5.4.2.1-2
_SHIFT_SETS = np.array([LIFTING_SETS.get(n, 0) for n in range(MAX_LIFTING_SIZE + 1)], np.int32)


class Transmission(NamedTuple):
    """What changes no size. int32 `[row]`."""

    rnti: Any
    n_id: Any
    rv: Any

    @classmethod
    def stack(cls, each: Sequence["Transmission"]) -> "Transmission":
        """From one for each row."""
        return cls(*(jnp.stack(column, axis=-1) for column in zip(*each, strict=True)))

    @property
    def valid(self) -> Bool[Array, " row"]:
        return (
            between(self.rnti, 0, MAX_RNTI)
            & between(self.n_id, 0, MAX_N_ID)
            & between(self.rv, 0, MAX_RV)
        )


def block_crc(size: Int32[Array, "..."]) -> Int32[Array, "..."]:
    return jnp.where(size > MAX_SMALL_SIZE, jnp.int32(LONG_BLOCK_CRC), SHORT_BLOCK_CRC)


def words_of(
    layout: Layout, rv: Int32[Array, " row"], valid: Bool[Array, " row"], number: Array
) -> Word:
    """The code blocks of these numbers, without soft buffers. A row not `valid` gets no bits."""
    row = take(layout.rows, number)
    sizes, segments, starts = Layout.parts(take(layout.columns, slice(None), row))
    _, count, length, lifting_size = segments
    index, has_bits = number - starts.code_block, take(valid, row) & (row < len(valid))

    offset = index * jnp.where(count > 1, length - CODE_BLOCK_CRC_LENGTH, length)
    num_bits = jnp.minimum(sizes.size - offset, segments.size_with_crc // count)

    step = sizes.modulation_order * sizes.num_layers
    num_steps, num_longer = jnp.divmod(sizes.num_coded_bits // step, count)
    among_longer = index - (count - num_longer)
    coded_offset = sizes.lead + step * (index * num_steps + jnp.maximum(among_longer, 0))
    num_coded_bits = step * jnp.where(among_longer >= 0, num_steps + 1, num_steps)

    whole = soft_length(sizes.base_graph, lifting_size)
    limited = jnp.minimum(whole, 3 * sizes.lbrm_size // (2 * count))
    buffer_length = jnp.where(sizes.lbrm_size > 0, limited, whole)
    first_column = take(_FIRST_COLUMNS, sizes.base_graph - 1, take(rv, row))
    first_filler = length - NUM_PUNCTURED_COLUMNS * lifting_size
    num_fillers = num_message_columns(sizes.base_graph) * lifting_size - length
    ring_length, ring_start = (
        end - jnp.clip(end - first_filler, 0, num_fillers)
        for end in (buffer_length, first_column * buffer_length // whole * lifting_size)
    )
    return Word(
        number=number,
        row=row,
        base_graph=sizes.base_graph,
        lifting_size=lifting_size,
        shift_set=take(_SHIFT_SETS, lifting_size),
        message_length=length,
        crc=jnp.where(count > 1, CODE_BLOCK_CRC, block_crc(sizes.size)),
        crc_exponent=segments.size_with_crc - 1 - offset,
        first_bit=8 * starts.byte + offset,
        num_bits=jnp.where(has_bits, num_bits, 0),
        ring_length=ring_length,
        ring_start=ring_start % ring_length,
        modulation_order=sizes.modulation_order,
        first_coded_bit=starts.coded_bit + coded_offset,
        num_coded_bits=jnp.where(has_bits, num_coded_bits, 0),
        first_flip=FLIPS_PER_CHUNK * starts.flip_chunk + coded_offset,
        first_soft=jnp.full_like(number, -1),
        combines=jnp.zeros_like(number),
    )

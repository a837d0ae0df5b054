"""Bit selection and interleaving (TS 38.212 §5.4.2), with a full circular buffer.

The ring is the buffer without its fillers. A transmission is then one run around it.
"""

import itertools

import jax.numpy as jnp
from jaxtyping import Array, Float32, UInt8

from jaxphy.nr.coding.block import TransportBlock, message_length
from jaxphy.nr.coding.graphs import NUM_MESSAGE_COLUMNS, NUM_PUNCTURED_COLUMNS, NUM_ROWS
from pallas_kernels.ldpc.code import NUM_CORE_ROWS
from pallas_kernels.sizes import ceil_div

MAX_RV = 3
_FIRST_COLUMNS = {1: (0, 17, 33, 56), 2: (0, 13, 25, 43)}  # of each version: Table 5.4.2.1-2


def rate_match(buffers: UInt8[Array, "code_block n"], block: TransportBlock, rv: int) -> Array:
    """The coded bits. The buffers need only reach as far as `rows_reached`."""
    fillers, start = _fillers(block), _start(block, rv)
    rings = jnp.concatenate([buffers[:, : fillers.start], buffers[:, fillers.stop :]], axis=1)
    pieces = []
    for members, length in _equal_lengths(block):
        repeated = jnp.tile(rings[members], (1, ceil_div(start + length, rings.shape[1])))
        selected = repeated[:, start : start + length]
        pieces.append(selected.reshape(len(selected), block.modulation_order, -1).mT.ravel())
    return jnp.concatenate(pieces)


def rate_recover(
    llr: Float32[Array, " coded_bit"], block: TransportBlock, rv: int
) -> Float32[Array, "code_block n"]:
    """Whole buffers, with the sum of a bit's copies, and zero for bits that were not sent."""
    start, ring_length = _start(block, rv), _ring_length(block)
    pieces, first = [], 0
    for members, length in _equal_lengths(block):
        count = members.stop - members.start
        received = llr[first : first + count * length].reshape(count, -1, block.modulation_order)
        ends = (start, -(start + length) % ring_length)
        laps = jnp.pad(received.mT.reshape(count, length), ((0, 0), ends))
        pieces.append(laps.reshape(count, -1, ring_length).sum(axis=1))
        first += count * length
    before, after = jnp.split(jnp.concatenate(pieces), [_fillers(block).start], axis=1)
    return jnp.concatenate([before, jnp.pad(after, ((0, 0), (block.num_filler_bits, 0)))], axis=1)


def rows_reached(block: TransportBlock, rv: int) -> int:
    """How many rows of the base graph it takes to make every bit that is sent."""
    end = _start(block, rv) + block.code_block_lengths[-1] + block.num_filler_bits
    columns = NUM_PUNCTURED_COLUMNS + ceil_div(end, block.lifting_size)
    rows = columns - NUM_MESSAGE_COLUMNS[block.base_graph]
    return min(max(rows, NUM_CORE_ROWS), NUM_ROWS[block.base_graph])


def _fillers(block: TransportBlock) -> range:
    start = message_length(block) - NUM_PUNCTURED_COLUMNS * block.lifting_size
    return range(start, start + block.num_filler_bits)


def _ring_length(block: TransportBlock) -> int:
    return block.soft_buffer_shape[1] - block.num_filler_bits


def _start(block: TransportBlock, rv: int) -> int:
    in_buffer, fillers = _FIRST_COLUMNS[block.base_graph][rv] * block.lifting_size, _fillers(block)
    return in_buffer - min(max(in_buffer - fillers.start, 0), len(fillers))


def _equal_lengths(block: TransportBlock) -> list[tuple[slice, int]]:
    """The one or two runs of code blocks that get the same number of bits."""
    runs, first = [], 0
    for length, members in itertools.groupby(block.code_block_lengths):
        count = len(list(members))
        runs.append((slice(first, first + count), length))
        first += count
    return runs

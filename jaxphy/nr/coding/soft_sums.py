"""A soft buffer as a plain sum, apart from the decoder, which has no derivative."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32

from jaxphy._core.batching import map_batch_axes
from jaxphy.nr.coding import packed, scrambling
from jaxphy.nr.coding.block import TransportBlock
from jaxphy.nr.coding.equal_rows import EqualRows
from jaxphy.nr.coding.words import Transmission, words_of
from pallas_kernels.shared.ldpc.code import NUM_PUNCTURED_COLUMNS
from pallas_kernels.shared.ldpc.recovery import finite


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def as_sum_of(
    block: TransportBlock, soft_buffer: Array, llr: Array, earlier: Array | None, sent: Transmission
) -> Array:
    """`soft_buffer`, with its derivatives in `llr` and `earlier`."""
    return soft_buffer


@as_sum_of.defjvp
def _sum_tangents(block: TransportBlock, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (soft_buffer, *_, sent), (_, llr, earlier, _) = primals, tangents
    total = jnp.broadcast_to(_add_up(block, llr, earlier, sent), soft_buffer.shape)
    return as_sum_of(block, *primals), total


@functools.partial(jax.jit, static_argnames="block")
def sum_llrs(block: TransportBlock, llr: Array, earlier: Array | None, sent: Transmission) -> Array:
    """`Decoded.soft_buffer`, without decoding. The block's bits are the last of `llr`."""
    return _add_up(block, finite(llr), earlier if earlier is None else finite(earlier), sent)


def _add_up(block: TransportBlock, llr: Array, earlier: Array | None, sent: Transmission) -> Array:
    columns = {name: (x, x.shape) for name, x in sent._asdict().items()}
    total = map_batch_axes(functools.partial(_recover, block), llr=(llr, llr.shape[:-1]), **columns)
    return total if earlier is None else jnp.add(*jnp.broadcast_arrays(total, earlier))


def _recover(block: TransportBlock, llr: Array, *sent: Array) -> Float32[Array, "code_block n"]:
    lead = len(llr) - block.num_coded_bits
    layout, (rnti, n_id, rv) = EqualRows(block, (), lead=lead).layout, (x[None] for x in sent)
    number = np.repeat(np.arange(block.num_code_blocks, dtype=np.int32), block.code_block_lengths)
    word = words_of(layout, rv, layout.valid, jax.lax.optimization_barrier(number))
    place = jnp.arange(lead, len(llr), dtype=jnp.int32) - word.first_coded_bit
    symbol, plane = jnp.divmod(place, block.modulation_order)
    copy = plane * (word.num_coded_bits // block.modulation_order) + symbol
    in_ring = (word.ring_start + copy) % word.ring_length
    first_filler = word.message_length - NUM_PUNCTURED_COLUMNS * block.lifting_size
    index = jnp.where(in_ring >= first_filler, in_ring + block.num_filler_bits, in_ring)
    is_flipped = packed.split(scrambling.flips(layout, rnti, n_id), 1, len(llr)) == 1
    blank = jnp.zeros(block.soft_buffer_shape, jnp.float32)
    return blank.at[number, index].add(jnp.where(is_flipped, -llr, llr)[lead:])

"""A table's transport blocks, from packed bits to packed coded bits."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, UInt8, UInt32

from jaxphy.nr.coding import crc, packed, scrambling
from jaxphy.nr.coding.layout import Layout
from jaxphy.nr.coding.ldpc_encoder import encode_words
from jaxphy.nr.coding.packed import WIDTH, take
from jaxphy.nr.coding.rate_matching import rate_match
from jaxphy.nr.coding.words import Transmission, block_crc, words_of
from pallas_kernels.shared.ldpc.code import (
    CODE_BLOCK_CRC,
    CODE_BLOCK_CRC_LENGTH,
    MAX_LIFTING_SIZE,
    MAX_MESSAGE_COLUMNS,
    Word,
)
from pallas_kernels.shared.sizes import ceil_div

_WORDS_PER_CHUNK = 8


@jax.jit
@jax.numpy_rank_promotion("allow")
def encode_rows(
    data: UInt8[Array, " byte"], layout: Layout, sent: Transmission, valid: Bool[Array, " row"]
) -> UInt32[Array, " element"]:
    """Rows that are not `valid` give zeros."""
    # XLA would spend seconds on folding what follows from constants.
    layout, sent = lax.optimization_barrier((layout, sent))
    capacities = layout.capacities
    max_words, max_lifting_size = capacities.max_code_blocks, capacities.max_lifting_size
    words = words_of(layout, sent.rv, valid, jnp.arange(max_words, dtype=jnp.int32))
    bits, words = lax.optimization_barrier((packed.from_bytes(data), words))
    powers, kind = crc.tables(len(data)), take(block_crc(layout.sizes.size), words.row)
    num_elements = ceil_div(MAX_MESSAGE_COLUMNS * max_lifting_size, WIDTH)
    place = WIDTH * jnp.arange(num_elements, dtype=jnp.int32)
    words_per_chunk = _WORDS_PER_CHUNK * MAX_LIFTING_SIZE // max_lifting_size
    chunks = layout.num_code_blocks, max_words, words_per_chunk

    def cut(number: Array) -> tuple[Array, Array]:
        first, count = (take(x, number)[:, None] for x in (words.first_bit, words.num_bits))
        message = packed.window(bits, first + place) & packed.first_bits(count - place)
        return message, crc.sum_terms(message, take(kind, number))

    messages, sums = packed.map_used(cut, *chunks)
    shares = crc.times_power(sums, kind, words.crc_exponent, powers)
    block_crcs = crc.on_top(take(crc.sum_by_row(shares, words.row, len(valid)), words.row), kind)
    # Only a row's last word has room for it.
    is_last = words.crc_exponent < words.message_length
    block_crcs = jnp.where(is_last, block_crcs, 0)

    def complete(number: Array) -> Array:
        word: Word = jax.tree.map(lambda field: take(field, number), words)
        message = take(messages, number)
        message |= packed.moved(take(block_crcs, number)[:, None], word.num_bits[:, None] - place)
        own = crc.sum_terms(message, word.crc)
        own = crc.times_power(own, word.crc, word.message_length - 1, powers)
        own = jnp.where(word.crc == CODE_BLOCK_CRC, crc.on_top(own, word.crc), 0)
        message |= packed.moved(
            own[:, None], word.message_length[:, None] - CODE_BLOCK_CRC_LENGTH - place
        )
        return encode_words(lax.optimization_barrier(message), word, max_lifting_size)

    columns, flips = lax.optimization_barrier(
        (packed.map_used(complete, *chunks), scrambling.flips(layout, sent.rnti, sent.n_id))
    )
    return rate_match(columns, words, flips, capacities.max_coded_bits)

"""Between a transport block and its code blocks, with their CRCs (TS 38.212 §5.2.2)."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, UInt8

from jaxphy.nr.coding import crc
from jaxphy.nr.coding.block import TransportBlock, block_crc


def segment(bits: UInt8[Array, " size"], block: TransportBlock) -> UInt8[Array, "code_block bit"]:
    """The code blocks, with their fillers."""
    parts = block_crc(block).attach(bits).reshape(block.num_code_blocks, -1)
    if block.num_code_blocks > 1:
        parts = crc.CODE_BLOCK.attach(parts)
    return jnp.pad(parts, ((0, 0), (0, block.num_filler_bits)))


def join(
    parts: UInt8[Array, "code_block bit"], block: TransportBlock
) -> tuple[UInt8[Array, " size"], Bool[Array, ""], Bool[Array, " code_block"]]:
    """From code blocks without fillers: the bits, whether all CRCs hold, and each part's own."""
    if block.num_code_blocks == 1:
        holds = block_crc(block).holds(parts)
        return parts[0, : block.size], holds[0], holds
    each_holds = crc.CODE_BLOCK.holds(parts)
    whole = parts[:, : -crc.CODE_BLOCK.length].ravel()
    return whole[: block.size], block_crc(block).holds(whole) & each_holds.all(), each_holds

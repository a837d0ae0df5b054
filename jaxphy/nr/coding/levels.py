"""From LLRs to the integer levels that the decoder works on."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float32, Int16

from jaxphy.nr.coding.block import TransportBlock, message_length
from jaxphy.nr.coding.graphs import NUM_PUNCTURED_COLUMNS
from pallas_kernels.ldpc.code import LEVELS_PER_UNIT, Code

_EXPONENT_BITS = 0x7F800000
_MAX_GAIN = 2.0**120
_TINY = 2.0**-126
_CERTAIN = 16.0  # Above every code's highest level.
# Sums of magnitudes for a message bit. Not quite 8 and 10, so that LLRs such as ±1 are on no edge
# that rounding could move.
_LEAST_SUM, _AMPLE_SUM = 7.9, 9.9


def to_levels(
    buffers: Float32[Array, "code_block n"], block: TransportBlock, code: Code
) -> Int16[Array, "code_block column_bit"]:
    """The levels of all of the code's bits: zero if punctured, and the highest for a filler."""
    num_punctured, length = NUM_PUNCTURED_COLUMNS * code.lifting_size, message_length(block)
    llr = buffers[:, : code.num_columns * code.lifting_size - num_punctured]
    scaled = jnp.round(llr * (LEVELS_PER_UNIT * _gain(llr, length))[:, None])
    levels = jnp.clip(scaled, -code.max_level, code.max_level).astype(jnp.int16)
    levels = jnp.pad(levels, ((0, 0), (num_punctured, 0)))
    place = lax.broadcasted_iota(jnp.int32, (1, levels.shape[1]), 1)
    return jnp.where(
        (place >= length) & (place < length + block.num_filler_bits), code.max_level, levels
    )


def _gain(llr: Float32[Array, "word n"], num_message_bits: int) -> Float32[Array, " word"]:
    """1 for plausible LLRs. Others get the power of two that makes them so."""
    magnitude = abs(llr)

    # An LLR holds at most one bit of information, and at most a quarter of its magnitude. So true
    # ones that can be decoded add up to 4 for each message bit that the certain ones leave open.
    # Twice that, rounded down to a power of two, leaves them alone.
    certain = magnitude >= _CERTAIN
    num_open = jnp.maximum(num_message_bits - certain.sum(axis=1, dtype=jnp.float32), 0)
    uncertain_sum = jnp.maximum(jnp.where(certain, 0, magnitude).sum(axis=1), _TINY)
    up = _round_down(_LEAST_SUM * num_open / uncertain_sum)

    # LLRs are turned down only if nearly all are large, so this mean lets the small ones dominate.
    sent = jnp.sign(magnitude)
    count = jnp.maximum(sent.sum(axis=1), 1)
    mean_inverse_root = (sent * lax.rsqrt(jnp.maximum(magnitude, _TINY))).sum(axis=1) / count
    down = jnp.maximum(
        _AMPLE_SUM * num_message_bits / count * mean_inverse_root**2,
        _LEAST_SUM * num_message_bits / magnitude.sum(axis=1),
    )
    return jnp.where(up > 1, up, jnp.minimum(_round_down(down), 1))


def _round_down(value: Array) -> Array:
    """To a power of two."""
    bits = lax.bitcast_convert_type(jnp.minimum(value, _MAX_GAIN), jnp.int32)
    return lax.bitcast_convert_type(bits & _EXPONENT_BITS, jnp.float32)

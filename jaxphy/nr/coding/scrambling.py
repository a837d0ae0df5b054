"""The scrambling sequence of PUSCH data (TS 38.211 §6.3.1.1), packed."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int32, UInt32

from jaxphy._core import checks
from jaxphy.nr.coding import packed
from jaxphy.nr.coding.layout import FLIPS_PER_CHUNK, Layout
from jaxphy.nr.coding.packed import WIDTH, take
from jaxphy.nr.coding.segmentation import MAX_BITS
from jaxphy.nr.grid.gold import SECOND_POLYNOMIAL, gold_bits, gold_masks
from jaxphy.nr.grid.shift_register import powers_of_x
from pallas_kernels.shared.sizes import ceil_div, next_power_of_two

MAX_RNTI = 65535
MAX_N_ID = 1023
_SECOND_REGISTER = 2**31 - 1  # of a Gold mask
_CHUNKS_PER_STEP = 128


def check_identities(rnti: Any, n_id: Any) -> tuple[Any, Any]:
    return checks.integers("rnti", rnti, 0, MAX_RNTI), checks.integers("n_id", n_id, 0, MAX_N_ID)


def flips(
    layout: Layout, rnti: Int32[Array, " row"], n_id: Int32[Array, " row"]
) -> UInt32[Array, " n"]:
    """The rows' sequences end to end, each from the start of a chunk."""
    fixed, jumps = _tables_for(layout.capacities.max_coded_bits)
    first_outputs = packed.join_bits(_first_outputs(rnti, n_id))

    # The second register's output n + j is the sum of its outputs i + j, for each xⁱ in xⁿ.
    def fill(chunk: Array) -> Array:
        row = take(layout.flip_rows, chunk)
        own = chunk - take(layout.starts.flip_chunk, row)
        high, low = take(first_outputs, slice(None), row)[..., None]
        jump, total = take(jumps, own), take(fixed, own)
        for i in range(WIDTH - 1):
            total ^= jnp.where(jump & 1 << i != 0, high << i | low >> WIDTH - i, 0)
        return total

    num_used = (layout.flip_rows < len(rnti)).sum(dtype=jnp.int32)
    return packed.map_used(fill, num_used, len(layout.flip_rows), _CHUNKS_PER_STEP).ravel()


def seeds(rnti: Int32[Array, " row"], n_id: Int32[Array, " row"]) -> UInt32[Array, "2 row"]:
    """For `flip_at`."""
    return packed.join_bits(_first_outputs(rnti, n_id)[..., ::-1])


def flip_at(seeds: UInt32[Array, "2 row"], row: Array, place: Array, longest: int) -> Array:
    """Single bits of the rows' sequences, from places below `longest`, as booleans."""
    fixed, jump = (take(x.ravel().view(np.uint32), place >> 5) for x in _tables_for(longest))
    shift = (place & WIDTH - 1).astype(jnp.uint32)
    outputs = take(seeds[0], row) >> shift | take(seeds[1], row) << WIDTH - shift
    return (lax.population_count(outputs & jump) ^ fixed >> WIDTH - 1 - shift) & 1 == 1


def _first_outputs(rnti: Array, n_id: Array) -> UInt32[Array, "2 row 32"]:
    """Of the second register."""
    seed, masks = (rnti << 15) + n_id, gold_masks(2 * WIDTH) & _SECOND_REGISTER
    return gold_bits(seed[None, :, None], jnp.reshape(masks, (2, 1, WIDTH))).astype(jnp.uint32)


def _tables_for(length: int) -> tuple[np.ndarray, np.ndarray]:
    return _tables(next_power_of_two(ceil_div(min(length, MAX_BITS), FLIPS_PER_CHUNK)))


@functools.cache
def _tables(num_chunks: int) -> tuple[np.ndarray, np.ndarray]:
    """`[chunk, element]`: the first register's outputs, and the second's xⁿ for the first bit."""
    length = FLIPS_PER_CHUNK * num_chunks
    outputs = np.packbits(gold_masks(length) < 0).view(">u4").astype(np.uint32)
    jumps = powers_of_x(SECOND_POLYNOMIAL, length)[::WIDTH].astype(np.int32)
    return outputs.reshape(num_chunks, -1), jumps.reshape(num_chunks, -1)

"""Add the copies of each bit of a codeword, and turn the sums into whole numbers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float32, Int32

from jaxphy._core.batching import most_of_entries
from jaxphy.nr.control.words import array_module, rows_per_step
from pallas_kernels.shared.polar import TOTAL_LEVEL
from pallas_kernels.shared.sizes import ceil_div
from pallas_kernels.shared.transforms import varying_like

_MAX_LLR = 2.0**100  # The sum of millions is still finite.
_MAX_CONSTANT_TABLE = 2**16

# From int32 `[row]` of codewords and `[row, 1]` of copies to LLRs and which of them exist.
ReadCopies = Callable[[Any, Any], tuple[Array, Any]]


def add_copies(
    read: ReadCopies, num_copies: Any, width: int, operands: Any
) -> Float32[Array, "codeword width"]:
    """Each copy of each codeword is read once, as a row. `operands` are what `read` holds."""
    xp, count = array_module(num_copies), len(num_copies)
    ends = xp.cumsum(num_copies, dtype=xp.int32)

    def sum_rows(xp: Any, rows: Any) -> Array:
        is_past = rows[:, None] >= ends[None, :-1]
        codeword = is_past.sum(axis=1, dtype=xp.int32)
        llr, exists = read(codeword, (rows - xp.asarray(ends - num_copies)[codeword])[:, None])
        llr = jnp.where(exists, jnp.clip(lax.stop_gradient(llr), -_MAX_LLR, _MAX_LLR), 0)
        # A scatter would add in any order. In a product, a NaN would reach every codeword.
        is_own = codeword[None] == np.arange(count, dtype=np.int32)[:, None]
        is_nan = jnp.isnan(llr := lax.optimization_barrier(llr))
        sums = jnp.matmul(is_own.astype("float32"), jnp.where(is_nan, 0, llr), precision="highest")
        return jnp.where((is_own & is_nan.any(axis=1)[None]).any(axis=1)[:, None], jnp.nan, sums)

    if xp is np and ends[-1] * width <= _MAX_CONSTANT_TABLE:
        return sum_rows(np, np.arange(ends[-1], dtype=np.int32))
    # A batch of small slots must not pay for the rows of a large one.
    chunk = min(rows_per_step(width, on_gpu=1024), ceil_div(_largest(operands), width))

    def step(number: Array, sums: Array) -> Array:
        return sums + sum_rows(jnp, number * chunk + jnp.arange(chunk, dtype=jnp.int32))

    zeros = varying_like(jnp.zeros((count, width), jnp.float32), (num_copies, operands))
    num_steps = most_of_entries(jnp.asarray(ceil_div(ends[-1], chunk)))
    return lax.fori_loop(jnp.int32(0), num_steps, step, zeros)


def _largest(arrays: Any) -> int:
    return max(np.size(array) for array in jax.tree.leaves(arrays))


def to_levels(llr: Float32[Array, "codeword width"]) -> Int32[Array, "codeword width"]:
    """Scale each codeword to a fixed sum of magnitudes. One with a NaN is erased.

    Whole numbers add up the same in any order, so all decoders agree. Rounding keeps every sign.
    """
    share = abs(llr) / abs(llr).sum(axis=1, keepdims=True)
    levels = jnp.sign(llr) * jnp.maximum(jnp.round(TOTAL_LEVEL * share), 1)
    return jnp.where(jnp.isnan(levels), 0, levels).astype(jnp.int32)

"""Write a channel out on every symbol, as a weighted sum of a few rows of subcarriers."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels import complex_rows, lanes, launch
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, ceil_div
from pallas_kernels.shared.transforms import Shape, batchable

_WIDTH = 2 * LANES_PER_BLOCK  # subcarriers of a block


def write_out(
    weights: Array, rows: Array, sources: Sequence[Array], counts: Shape, width: int
) -> Array:
    """`[channel, symbol, width]`, from `weights[channel, symbol, term]`.

    The terms are `counts[i]` from each of `sources[i][row, subcarrier]`, in `rows[channel, term]`.
    """
    shape = *weights.shape[:2], width

    def start(batch: Shape, *operands: Any) -> tuple[Array, ...]:
        return launch.run(
            functools.partial(_write_out, counts),
            operands,
            [jax.ShapeDtypeStruct(shape, jnp.complex64)],
            batch=batch,
            num_blocks=shape[0] * ceil_div(width, _WIDTH),
            name="write_out_symbols",
        )

    return batchable(start)(weights, rows, list(sources))[0]


def _write_out(
    counts: Shape, block: Array, weights: Any, rows: Any, sources: list[Any], channels: Any
) -> None:
    _, num_symbols, width = channels.shape
    channel, piece = launch.unravel(block, (-1, ceil_div(width, _WIDTH)))
    subcarrier = _WIDTH * piece + 2 * lanes.lane_index()
    inside, zero = subcarrier < width, lanes.spread(jnp.int32(0))
    own = lanes.unstack(lanes.gather(rows.at[channel], lanes.Offsets(zero, np.arange(sum(counts)))))
    of_terms = [x for x, count in zip(sources, counts, strict=True) for _ in range(count)]
    terms = [
        lanes.load_complex_pair(source, source.shape[-1] * row + subcarrier, inside)
        for source, row in zip(of_terms, own, strict=True)
    ]
    symbols = np.arange(num_symbols)
    factors = [
        lanes.load_complex(weights.at[channel], lanes.Offsets(zero, len(terms) * symbols + term))
        for term in range(len(terms))
    ]
    pair = [
        complex_rows.sum_products(zip(factors, x, strict=True)) for x in zip(*terms, strict=True)
    ]
    lanes.store_complex(
        channels.at[channel], lanes.Offsets(subcarrier, width * symbols), pair, inside
    )

"""Strips, the filtering work of one warp.

A tile is up to 24 subcarriers of a cluster. A strip is up to 8 tiles that use the same rows of one
filter, four lanes to a tile.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.channel_estimation.plan import Plan
from pallas_kernels.lanes import choose
from pallas_kernels.shared.resource_map import SUBCARRIERS_PER_PRB

TILE_WIDTH = 24
TILES_PER_STRIP = 8
NARROW_WINDOW_PRB, WIDE_WINDOW_PRB = 4, 8  # Smaller windows use the small bank.
MIDDLE, LOWER, UPPER = range(3)


class Strip(NamedTuple):
    filter_index: Any
    first_row: Any
    window_prb: Any  # where the first tile starts reading
    into_window: Any  # subcarriers from there to where it starts writing
    step_prb: Any  # from one tile to the next
    num_tiles: Any
    width: Any
    window_size: Any  # PRBs that a tile reads


def strip_table(plan: Plan) -> np.ndarray:
    """The strips of a group with one precoder, as int32 `[strip, 8]`."""
    assert plan.prg_size is None
    strips = []
    for filter_index, first_row, window_prb, first_prb, cluster_prb, num_clusters in plan.runs:
        width = SUBCARRIERS_PER_PRB * cluster_prb
        strips += [
            Strip(
                filter_index=filter_index,
                first_row=first_row + offset,
                window_prb=window_prb + cluster * cluster_prb,
                into_window=SUBCARRIERS_PER_PRB * (first_prb - window_prb) + offset,
                step_prb=cluster_prb,
                num_tiles=min(TILES_PER_STRIP, num_clusters - cluster),
                width=min(TILE_WIDTH, width - offset),
                window_size=plan.window_prb,
            )
            for cluster in range(0, num_clusters, TILES_PER_STRIP)
            for offset in range(0, width, TILE_WIDTH)
        ]
    return np.array(strips, np.int32)


def read_strip(table: Any, index: Array) -> Strip:
    first, second = (lanes.gather_vector(table, 8 * index + half, 4) for half in (0, 4))
    return Strip(*first, *second)


def count_precoded_strips(num_prb: Any, prg_size: Any, num_whole: Any) -> Any:
    """The strips of `num_whole` precoding groups of up to 4 PRBs, and of what is left over."""
    rest = num_prb - num_whole * prg_size
    return ((num_whole + TILES_PER_STRIP - 1) >> 3) * ((prg_size + 1) >> 1) + ((rest + 1) >> 1)


def precoded_strip(num_prb: Any, prg_size: Any, num_whole: Any, index: Array) -> Strip:
    """One of those. A tile is half of a precoding group, or all of it up to 2 PRBs."""
    split = (prg_size - 1) >> 1
    past_whole = index - count_precoded_strips(num_whole * prg_size, prg_size, num_whole)
    whole = past_whole < 0
    size = choose(whole, prg_size, num_prb - num_whole * prg_size)
    half = choose(whole, index & split, past_whole)
    first = choose(whole, TILES_PER_STRIP * (index >> split), num_whole)
    return Strip(
        *lone_filter(size, half),
        window_prb=first * prg_size,
        into_window=TILE_WIDTH * half,
        step_prb=prg_size,
        num_tiles=choose(whole, jnp.minimum(num_whole - first, TILES_PER_STRIP), 1),
        width=jnp.minimum(SUBCARRIERS_PER_PRB * size - TILE_WIDTH * half, TILE_WIDTH),
        window_size=size,
    )


def lone_filter(num_prb: Array, half: Array) -> tuple[Array, Array]:
    """The filter and its first row for a half of up to 4 PRBs that are filtered on their own."""
    narrow = num_prb == NARROW_WINDOW_PRB
    return choose(narrow, LOWER + half, num_prb - 1), choose(narrow, 0, TILE_WIDTH * half)

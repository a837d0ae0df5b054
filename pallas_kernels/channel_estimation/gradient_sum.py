"""The backward pass's second kernel, which joins the blocks' partial sums into a bank.

A team of lanes gathers the terms of each element. Atomics would add them in no fixed order.
"""

import functools
import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.gradient_work import NUM_ROWS, Shares
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, LANES_PER_WARP, ceil_div, next_power_of_two

_TERMS_PER_LANE = 4


def add_partial_sums(shares: Shares, partial_sums: Array, bank: jax.ShapeDtypeStruct) -> Array:
    """Return `[*kept, row, tap, filter]`: the real part alone if `bank` is real."""
    num_terms = shares.num_shares * max(len(family.strips) for family in shares.families)
    team_size = min(next_power_of_two(ceil_div(num_terms, _TERMS_PER_LANE)), LANES_PER_WARP)
    (total,) = launch.run(
        functools.partial(_add_block, shares, team_size),
        [partial_sums.reshape(*shares.kept, -1)],
        [bank],
        batch=shares.kept,
        num_blocks=ceil_div(bank.size * team_size, LANES_PER_BLOCK),
        name="add_partial_sums",
    )
    return total


def _add_block(shares: Shares, team_size: int, block: Array, partial_sums: Any, bank: Any) -> None:
    num_rows, num_taps, num_filters = bank.shape
    # Taps come last, so that neighbouring teams read neighbouring words.
    filter_index, row, tap, member = launch.unravel(
        block * LANES_PER_BLOCK + lanes.lane_index(), (-1, num_rows, num_taps, team_size)
    )
    part, tap_in_part = launch.unravel(tap, (-1, shares.taps_per_block))
    terms_per_part = math.prod(shares.grid[-2:])

    terms = []
    for family in shares.families:
        own_row = row - family.first_row
        covered = (filter_index == family.filter_index) & (tap < family.num_taps)
        covered &= (own_row >= 0) & (own_row < NUM_ROWS)
        first, stop = (shares.num_shares * end for end in (family.strips.start, family.strips.stop))
        for start in range(first, stop, team_size):
            term = start + member
            source = (part * terms_per_part + term) * NUM_ROWS + own_row
            element = source * shares.taps_per_block + tap_in_part
            pair = lanes.gather_vector(partial_sums, 2 * element, 2, covered & (term < stop))
            terms.append(Complex(*pair))
    own_sum = functools.reduce(operator.add, terms)
    total = own_sum.map(lambda x: lanes.warp_reduce(operator.add, x, team_size))

    element = (row * num_taps + tap) * num_filters + filter_index
    writes = (member == 0) & (filter_index < num_filters)
    if bank.dtype == jnp.complex64:
        lanes.store_complex(bank, element, [total], writes)
    else:
        lanes.scatter(bank, element, total.re, writes)

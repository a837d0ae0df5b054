"""Sums of products of an estimate. Each warp takes a share of one layer, and writes its sums."""

import functools
import itertools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.work import largest_divisor
from pallas_kernels.complex_rows import unstack, where
from pallas_kernels.receiver.tables import Group, Table
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.resource_map import SUBCARRIERS_PER_PRB
from pallas_kernels.shared.sizes import LANES_PER_WARP, WARPS_PER_BLOCK, ceil_div
from pallas_kernels.shared.transforms import Shape

_ANTENNAS_AT_ONCE = 4
_SHARES_IN_A_SCHEDULE = 16


def position_pairs(num_positions: int) -> list[tuple[int, int]]:
    return list(itertools.combinations_with_replacement(range(num_positions), 2))


def add_moments(table: Table, batch: Shape, groups: Array, h: Array) -> Array:
    """Return `[group, layer, sum, share]`, which is not written for a layer that is not in use.

    The sums are real and imaginary parts: for each of `position_pairs`, and of a subcarrier times
    the next. The last is the power of those two.
    """
    _, num_layers, num_positions, width = h.shape[-4:]
    most = LANES_PER_WARP if table.num_rows == 1 else _SHARES_IN_A_SCHEDULE
    num_blocks = ceil_div(min(ceil_div(width, LANES_PER_WARP), most), WARPS_PER_BLOCK)
    num_sums = 2 * len(position_pairs(num_positions)) + 3
    shape = table.num_rows, num_layers, num_sums, WARPS_PER_BLOCK * num_blocks
    return launch.run(
        functools.partial(_add_block, table),
        [groups, h],
        [jax.ShapeDtypeStruct(shape, jnp.float32)],
        batch=batch,
        num_blocks=table.num_rows * num_layers * num_blocks,
        name="add_moments",
    )[0]


def _add_block(table: Table, block: Array, groups: Any, h: Any, result: Any) -> None:
    _, num_layers, num_sums, num_shares = result.shape
    number, share = launch.unravel(WARPS_PER_BLOCK * block + lanes.warp_index(), (-1, num_shares))
    row, layer = launch.unravel(number, (-1, num_layers))
    group = table.read(Group, groups, row)
    width = SUBCARRIERS_PER_PRB * group.num_prb

    def step(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        first, sums = carry
        sums = _add_subcarriers(h, group, layer, first + lanes.lane_in_warp(), sums)
        return first + LANES_PER_WARP * num_shares, sums

    def add(_: None) -> None:
        start = LANES_PER_WARP * share, lanes.stack([lanes.spread(jnp.float32(0))] * num_sums)
        sums = lanes.while_any(lambda carry: carry[0] < width, step, start)[1]
        index = num_shares * (num_sums * number + lanes.iota((num_sums,))) + share
        lanes.scatter(
            result, index, lanes.warp_reduce(operator.add, sums), lanes.lane_in_warp() == 0
        )

    lanes.if_any(layer < group.num_layers, add, None)


def _add_subcarriers(h: Any, group: Group, layer: Array, subcarrier: Array, sums: Array) -> Array:
    num_antennas, num_layers, num_positions, width = h.shape
    at_once = largest_divisor(num_antennas, _ANTENNAS_AT_ONCE)
    position, antenna = np.indices((num_positions, at_once))
    rows = antenna * num_layers * num_positions + position
    exists = (subcarrier < SUBCARRIERS_PER_PRB * group.num_prb) & (
        lanes.constants(position) < group.num_positions
    )
    # Pairs stay within a PRB, as a precoder may change between two.
    paired = lanes.divide(subcarrier, SUBCARRIERS_PER_PRB)[1] < SUBCARRIERS_PER_PRB - 1

    def add_antennas(step: Array, sums: Array) -> Array:
        row = (at_once * step * num_layers + layer) * num_positions
        index = lanes.Offsets(row * width + group.first_subcarrier + subcarrier, rows * width)
        own, following = (
            lanes.load_complex(h, index, exists),
            lanes.load_complex(h, index + 1, exists & paired),
        )
        each, lower = unstack(own), where(paired, own)
        terms = [each[p] * each[q].conj() for p, q in position_pairs(num_positions)]
        terms.append((lower * following.conj()).map(_total))
        power = _total(0.5 * (_power(lower) + _power(following)))
        return sums + lanes.stack([_total(x) for x in (*jax.tree.leaves(terms), power)])

    return lanes.loop(num_antennas // at_once, add_antennas, sums)


def _power(value: Complex) -> Array:
    return value.re * value.re + value.im * value.im


def _total(values: Array) -> Array:
    return lanes.fold(operator.add, values)

"""Sums of the residual on the DM-RS symbols. A block takes a share of a group, at four antennas.

A warp takes two PRBs of one symbol at a time, so that it has each subcarrier's neighbours.
"""

import functools
import math
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels import gpus, lanes, launch
from pallas_kernels.channel_estimation import pilots
from pallas_kernels.channel_estimation.work import largest_divisor
from pallas_kernels.complex_rows import move, total, unstack, where, zeros
from pallas_kernels.receiver.channel import Channel, for_each_antenna, interpolate
from pallas_kernels.receiver.tables import Group, Layer, Table
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.residual_sums import ANTENNA_PAIRS, LEAKING_DISTANCES, SET_SIZE
from pallas_kernels.shared.resource_map import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT, has
from pallas_kernels.shared.sizes import LANES_PER_WARP, WARPS_PER_BLOCK, ceil_div
from pallas_kernels.shared.transforms import Shape

NUM_SUMS = SET_SIZE + 2 * len(ANTENNA_PAIRS) + 2
_PRB_PER_WARP = LANES_PER_WARP // SUBCARRIERS_PER_PRB
_BLOCKS_PER_MULTIPROCESSOR = 6
_LAYERS_AT_ONCE = 4


class Plan(NamedTuple):
    groups: Table
    layers: Table
    grid_subcarriers: int
    max_tasks: int  # PRBs of a group times its DM-RS symbols
    pair_spacing: int
    pilot_gap: int
    transform_precoding: bool | None  # None if it differs between groups
    max_slot_number: int
    symbols_per_slot: int  # that the pilots' sequences count


class Inputs(NamedTuple):
    groups: Any
    layers: Any
    rx_grid: Any
    channel: Channel
    offsets: Any  # [group, layer]: the frequency offsets, in any unit
    gold_masks: Any  # as in the estimator's `Slot`
    low_papr: Any


def add_residual(plan: Plan, batch: Shape, inputs: Inputs) -> Array:
    """Return `[group, share, set, sum]`.

    The sums are each antenna's power, the real and imaginary part of each pair's product, and the
    match and the energy of the leakage.
    """
    num_sets = ceil_div(inputs.channel.h.shape[-4], SET_SIZE)
    wanted = _BLOCKS_PER_MULTIPROCESSOR * gpus.target_gpu().num_multiprocessors
    enough = ceil_div(wanted, max(math.prod(batch), 1) * plan.groups.num_rows * num_sets)
    num_shares = min(enough, ceil_div(plan.max_tasks, _PRB_PER_WARP * WARPS_PER_BLOCK))
    shape = plan.groups.num_rows, num_shares, num_sets
    return launch.run(
        functools.partial(_add_block, plan),
        [inputs],
        [jax.ShapeDtypeStruct((*shape, NUM_SUMS), jnp.float32)],
        batch=batch,
        num_blocks=math.prod(shape),
        shared=[jax.ShapeDtypeStruct((NUM_SUMS * WARPS_PER_BLOCK,), jnp.float32)],
        name="add_residual",
    )[0]


def _add_block(plan: Plan, block: Array, inputs: Inputs, result: Any, of_warps: Any) -> None:
    _, num_shares, num_sets, _ = result.shape
    row, share, antenna_set = launch.unravel(lanes.spread(block), (-1, num_shares, num_sets))
    group = plan.groups.read(Group, inputs.groups, row)
    num_symbols = group.num_positions * group.dmrs_length
    num_tasks = num_symbols * lanes.divide(group.num_prb + (_PRB_PER_WARP - 1), _PRB_PER_WARP)[0]

    @lanes.lane_read_anew()
    def step(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        task, sums = carry
        # Symbols come last, so that a block's warps find each other's channel in the L1 cache.
        stretch, dmrs = lanes.divide(task, num_symbols)
        terms = _terms(plan, inputs, group, row, antenna_set, _PRB_PER_WARP * stretch, dmrs)
        return task + WARPS_PER_BLOCK * num_shares, sums + terms

    zeros = lanes.stack([lanes.spread(jnp.float32(0))] * NUM_SUMS)
    start = WARPS_PER_BLOCK * share + lanes.warp_index(), zeros
    _, sums = lanes.while_any(lambda carry: carry[0] < num_tasks, step, start)

    index, lane = WARPS_PER_BLOCK * lanes.iota((NUM_SUMS,)) + lanes.warp_index(), lanes.lane_index()
    lanes.scatter(of_warps, index, lanes.warp_reduce(operator.add, sums), lanes.lane_in_warp() == 0)
    lanes.barrier()
    parts = lanes.gather_vector(of_warps, WARPS_PER_BLOCK * lane, WARPS_PER_BLOCK, lane < NUM_SUMS)
    lanes.scatter(
        result, NUM_SUMS * block + lane, functools.reduce(operator.add, parts), lane < NUM_SUMS
    )


def _terms(
    plan: Plan,
    inputs: Inputs,
    group: Group,
    row: Array,
    antenna_set: Array,
    first_prb: Array,
    dmrs: Array,
) -> Array:
    num_antennas, num_layers = inputs.channel.h.shape[:2]
    own_prb, in_prb = lanes.divide(lanes.lane_in_warp(), SUBCARRIERS_PER_PRB)
    exists = (own_prb < _PRB_PER_WARP) & (first_prb + own_prb < group.num_prb)
    prb = jnp.minimum(first_prb + jnp.minimum(own_prb, _PRB_PER_WARP - 1), group.num_prb - 1)
    position, member = dmrs >> group.dmrs_length - 1, dmrs & group.dmrs_length - 1
    symbol, subcarrier = group.position(position) + member, SUBCARRIERS_PER_PRB * prb + in_prb
    first = SET_SIZE * antenna_set
    counted = (
        exists
        & (has(group.without_data, in_prb) == 1)
        & (first + lanes.iota((SET_SIZE,)) < num_antennas)
    )

    element = (
        group.first_element
        + (SYMBOLS_PER_SLOT * first + symbol) * plan.grid_subcarriers
        + subcarrier
    )
    rows = SYMBOLS_PER_SLOT * plan.grid_subcarriers * np.arange(SET_SIZE)
    received = lanes.load_complex(inputs.rx_grid, lanes.Offsets(element, rows), counted)
    at_once = largest_divisor(num_layers, _LAYERS_AT_ONCE)

    def add_layers(step: Array, sums: tuple[Complex, Complex]) -> tuple[Complex, Complex]:
        run = at_once * step, at_once
        h = inputs.channel.load(group, run, (first, SET_SIZE), subcarrier, symbol)
        number = num_layers * row + run[0] + lanes.iota((at_once,))
        layers = plan.layers.read(Layer, inputs.layers, number)
        sent = _pilots(plan, inputs, group, layers, symbol - member, member, subcarrier)
        weights = inputs.channel.load_weights(row, run, symbol)
        each = interpolate(
            h, move(lambda _, x: x[None], sent) if weights is None else weights * sent
        )
        offsets = for_each_antenna(Complex(*[lanes.gather(inputs.offsets, number)] * 2), each).re
        return sums[0] + total(each), sums[1] + total(each * offsets)

    expected, weighted = lanes.loop(num_layers // at_once, add_layers, (zeros((SET_SIZE,)),) * 2)
    residual = where(counted, received - expected)
    leaked = where(counted, _leaked(weighted, in_prb))
    each = unstack(residual)
    powers = [(x * x.conj()).re for x in each]
    products = [each[one] * each[other].conj() for one, other in ANTENNA_PAIRS]
    of_leaks = [total(x * leaked.conj()).re for x in (residual, leaked)]
    return lanes.stack(jax.tree.leaves((powers, products, of_leaks)))


def _pilots(
    plan: Plan,
    inputs: Inputs,
    group: Group,
    layers: Layer,
    first_symbol: Array,
    member: Array,
    subcarrier: Array,
) -> Complex:
    """What each layer sends on an element."""
    pair, rest = lanes.divide(
        subcarrier + plan.pair_spacing - layers.comb_offset, plan.pair_spacing
    )
    is_pilot = (pair > 0) & ((rest == 0) | (rest == plan.pilot_gap))
    pilot = jnp.maximum(2 * pair - 2, 0) + jnp.minimum(rest, 1)
    known = plan.transform_precoding
    sequence = pilots.Sequence(
        *(layers.frequency_code, layers.time_code, group.first_pilot, layers.n_id, layers.n_scid),
        *(group.num_prb, group.transform_precoding != 0 if known is None else known, group.hopping),
    )
    in_frame = plan.symbols_per_slot * group.slot_number + first_symbol
    (sent,) = pilots.sent_pilots(plan.max_slot_number, inputs, sequence, in_frame, [member], pilot)
    return where(
        is_pilot, sent * jnp.sqrt(0.5 * group.num_cdm_groups_without_data.astype(jnp.float32))
    )


def _leaked(weighted: Complex, in_prb: Array) -> Complex:
    def from_distance(distance: int) -> Complex:
        source = lanes.lane_in_warp() + distance & LANES_PER_WARP - 1
        within = (in_prb + distance >= 0) & (in_prb + distance < SUBCARRIERS_PER_PRB)
        share = jnp.where(within, jnp.float32(1 / distance), jnp.float32(0))
        return weighted.map(lambda part: lanes.shuffle(part, source)) * share

    return functools.reduce(operator.add, map(from_distance, LEAKING_DISTANCES))

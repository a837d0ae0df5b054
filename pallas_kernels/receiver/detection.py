"""From the grid and the estimate at the DM-RS positions to LLRs, with nothing between in memory.

A block takes 32 subcarriers of a group, and its warps share the symbols that carry data. For each
element, a lane interpolates the channel in time, equalises and demaps.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.work import largest_divisor
from pallas_kernels.complex_rows import move, sum_products, unstack, zeros
from pallas_kernels.equalizer.elimination import factors_of, solve
from pallas_kernels.receiver.channel import Channel, Run, interpolate
from pallas_kernels.receiver.demapping import axis_llrs
from pallas_kernels.receiver.tables import Group, Table
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.constellation import MIN_NOISE_VAR
from pallas_kernels.shared.resource_map import (
    SUBCARRIERS_PER_PRB,
    SYMBOLS_PER_SLOT,
    WordMap,
    below,
    has,
)
from pallas_kernels.shared.sizes import LANES_PER_WARP, WARPS_PER_BLOCK, ceil_div
from pallas_kernels.shared.transforms import Shape

_MOST_HELD = 32  # complex values of the estimate, which then stay in registers for all symbols


class Codeword(NamedTuple):
    """Of a layer."""

    modulation_order: Any
    first_bit: Any
    step: Any


class Plan(NamedTuple):
    groups: Table
    codewords: Table
    grid_subcarriers: int
    num_blocks: int
    orders: tuple[int, ...]
    zero_forcing: bool
    exact: bool


class WhiteNoise(NamedTuple):
    """`noise_var`, and for each layer `spread * passed_on + missed`."""

    noise_var: Any  # [group]
    spread: Any  # [layer, 1 or 14, subcarrier]
    passed_on: Any  # [group, layer, 14]
    missed: Any


class Rejection(NamedTuple):
    whitening: Any  # [antenna, antenna, prb]: lower triangles
    noise: Any  # [14, subcarrier]


class Inputs(NamedTuple):
    groups: Any
    codewords: Any
    maps: Any  # a `WordMap` for each layer; None if the words just fill their groups
    ends: Any  # [group]: the tasks up to and including its own; None for a lone group
    rx_grid: Any
    channel: Channel
    noise: WhiteNoise | Rejection


class _Task(NamedTuple):
    row: Array
    group: Group
    subcarrier: Array  # in the allocation
    exists: Array


def num_tasks(num_prb: Any) -> Any:
    return ceil_div(SUBCARRIERS_PER_PRB * num_prb, LANES_PER_WARP)


def detect(
    plan: Plan, length: int, dtype: DTypeLike, batch: Shape, inputs: Inputs, into: Array | None
) -> Array:
    """Return the LLRs. Those that no task covers are those of `into`, or else not written."""
    return launch.run(
        functools.partial(_detect_block, plan),
        [inputs],
        [jax.ShapeDtypeStruct((length,), dtype)] if into is None else [],
        updated=[] if into is None else [into],
        batch=batch,
        num_blocks=plan.num_blocks,
        approximate=True,
        name="detect_elements",
    )[0]


def _detect_block(plan: Plan, block: Array, inputs: Inputs, llr: Any) -> None:
    row, number = _find(inputs.ends, lanes.spread(block))

    def detect_task(_: None) -> None:
        group = plan.groups.read(Group, inputs.groups, row)
        wanted, width = (
            LANES_PER_WARP * number + lanes.lane_in_warp(),
            SUBCARRIERS_PER_PRB * group.num_prb,
        )
        _detect_task(
            plan, inputs, _Task(row, group, jnp.minimum(wanted, width - 1), wanted < width), llr
        )

    lanes.if_any(row < plan.groups.num_rows, detect_task, None)


def _find(ends: Any, number: Array) -> tuple[Array, Array]:
    """The group of a task, or one past the last, and its number there."""
    if ends is None:
        return 0 * number, number
    row = (
        LANES_PER_WARP * lanes.iota((ceil_div(ends.shape[0], LANES_PER_WARP),))
        + lanes.lane_in_warp()
    )
    end = lanes.gather(ends, row, row < ends.shape[0])
    is_earlier = (row < ends.shape[0]) & (end <= number)
    count = lanes.warp_total("add", lanes.fold(operator.add, lanes.choose(is_earlier, 1, 0)))
    return count, number - lanes.warp_total(
        "max", lanes.fold(jnp.maximum, lanes.choose(is_earlier, end, 0))
    )


def _detect_task(plan: Plan, inputs: Inputs, task: _Task, llr: Any) -> None:
    channel, resources, lane = inputs.channel, task.group.resources, lanes.lane_in_warp()
    num_antennas, num_layers, num_times, _ = channel.h.shape
    held = None
    # A schedule's masks and modulations leave no registers for that.
    has_room = plan.groups.num_rows == 1 and num_antennas * num_layers * num_times <= _MOST_HELD
    if channel.weights is not None and has_room:
        held = _gains(inputs, task, (0, num_antennas), None)
    has_data = (lane < SYMBOLS_PER_SLOT) & (resources.data(lane) != 0)
    with_data = lanes.ballot(has_data).astype(jnp.int32)
    num_symbols, rank = lanes.count_ones(with_data), lanes.count_ones(with_data & below(lane & 15))
    prb, in_prb = lanes.divide(task.subcarrier, SUBCARRIERS_PER_PRB)

    def step(turn: Array) -> Array:
        symbol = lanes.warp_total("max", lanes.choose(has_data & (rank == turn), lane, 0))
        noise = _noise(inputs.noise, task, symbol)
        symbols, variances = solve(
            _equations(plan, inputs, task, symbol, held), noise, plan.zero_forcing
        )
        is_data = task.exists & (turn < num_symbols) & (has(resources.data(symbol), in_prb) == 1)
        _demap_layers(plan, inputs, task, symbols, variances, (symbol, prb, in_prb), is_data, llr)
        return turn + WARPS_PER_BLOCK

    lanes.while_any(lambda turn: turn < num_symbols, step, lanes.warp_index())


def _equations(
    plan: Plan, inputs: Inputs, task: _Task, symbol: Array, held: Complex | None
) -> Complex:
    num_antennas, num_layers = inputs.channel.h.shape[:2]
    weights = inputs.channel.load_weights(task.row, (0, num_layers), symbol)
    first = task.group.first_element + symbol * plan.grid_subcarriers + task.subcarrier

    def received(antennas: Run) -> Complex:
        stride = SYMBOLS_PER_SLOT * plan.grid_subcarriers
        index = lanes.Offsets(first + stride * antennas[0], stride * np.arange(antennas[1]))
        return lanes.load_complex(inputs.rx_grid, index)

    def terms(antennas: Run, h: Complex, start: Complex | None = None) -> Complex:
        signals = unstack(_whitened(inputs, task, received, antennas))
        gains = unstack(move(lambda _, x: x.T, interpolate(h, weights)))
        return sum_products(map(factors_of, gains, signals), start)

    if held:
        return terms((0, num_antennas), held)
    at_once = largest_divisor(num_antennas, 2)

    def add_antennas(step: Array, system: Complex) -> Complex:
        antennas = at_once * step, at_once
        return terms(antennas, _gains(inputs, task, antennas, symbol), system)

    return lanes.loop(num_antennas // at_once, add_antennas, zeros((num_layers, num_layers + 1)))


def _gains(inputs: Inputs, task: _Task, antennas: Run, symbol: Array | None) -> Complex:
    def load(antennas: Run) -> Complex:
        layers = 0, inputs.channel.h.shape[1]
        return inputs.channel.load(task.group, layers, antennas, task.subcarrier, symbol)

    return _whitened(inputs, task, load, antennas)


def _whitened(
    inputs: Inputs, task: _Task, load: Callable[[Run], Complex], antennas: Run
) -> Complex:
    """What `load` gives at some antennas, which are its last axis, after any whitening."""
    if not isinstance(inputs.noise, Rejection):
        return load(antennas)
    whitening, (first, count) = inputs.noise.whitening, antennas
    _, num_antennas, num_prb = whitening.shape
    prb, _ = lanes.divide(task.group.first_subcarrier + task.subcarrier, SUBCARRIERS_PER_PRB)

    def term(other: Any) -> Complex:
        index = lanes.Offsets(
            (first * num_antennas + other) * num_prb + prb,
            num_antennas * num_prb * np.arange(count),
        )
        return move(
            lambda xp, x: xp.repeat(x, count, axis=-1), load((other, 1))
        ) * lanes.load_complex(whitening, index)

    return lanes.loop(num_antennas - 1, lambda other, total: total + term(other + 1), term(0))


def _noise(noise: WhiteNoise | Rejection, task: _Task, symbol: Array) -> Array:
    place = task.group.first_subcarrier + task.subcarrier
    if isinstance(noise, Rejection):
        return lanes.gather(noise.noise, symbol * noise.noise.shape[1] + place)
    num_layers, num_times, width = noise.spread.shape
    layer, in_use = np.arange(num_layers), lanes.iota((num_layers,)) < task.group.num_layers
    first = symbol * width + place if num_times > 1 else place
    spread = lanes.gather(noise.spread, lanes.Offsets(first, layer * num_times * width), in_use)
    entries = lanes.Offsets(
        num_layers * SYMBOLS_PER_SLOT * task.row + symbol, SYMBOLS_PER_SLOT * layer
    )
    passed_on, missed = (lanes.gather(x, entries, in_use) for x in (noise.passed_on, noise.missed))
    return lanes.gather(noise.noise_var, task.row) + lanes.fold(
        operator.add, spread * passed_on + missed
    )


def _demap_layers(
    plan: Plan,
    inputs: Inputs,
    task: _Task,
    symbols: Complex,
    variances: Array,
    element: tuple[Array, Array, Array],
    is_data: Array,
    llr: Any,
) -> None:
    """The layers take turns in the same registers, so that each modulation's code is there once."""
    num_layers = len(variances)
    sharpness = lanes.reciprocal(jnp.maximum(variances, MIN_NOISE_VAR))

    in_group = task.group.resources.data_index(lanes.count_ones, *element)

    def demap(layer: Any, values: Array) -> None:
        re, im, sharpness = lanes.unstack(values)
        row, index, is_sent = num_layers * task.row + layer, in_group, is_data
        word = plan.codewords.read(Codeword, inputs.codewords, row)
        if inputs.maps is not None:
            own = Table((), plan.codewords.num_rows).read(WordMap, inputs.maps, row)
            index = own.data_index(lanes.count_ones, *element)
            is_sent &= ~own.is_ptrs(*element)

        def store(order: int, _: None) -> None:
            each = axis_llrs(lanes.stack([re, im]), sharpness, order // 2, plan.exact)
            bits = [bit for pair in each for bit in lanes.unstack(pair)]
            first, is_own = word.first_bit + word.step * index, word.modulation_order == order
            # After a word with PT-RS, the next may start at any even bit.
            width = order if inputs.maps is None else 2
            for bit in range(0, order, width):
                lanes.scatter_floats(llr, first + bit, bits[bit : bit + width], is_sent & is_own)

        for order in plan.orders:
            lanes.if_any(word.modulation_order == order, functools.partial(store, order), None)

    def step(layer: Array, waiting: Array) -> Array:
        demap(layer, lanes.rearrange(lambda _, x: x[:, 0], waiting))
        return lanes.rearrange(lambda xp, x: xp.roll(x, -1, axis=1), waiting)

    lanes.loop(num_layers, step, lanes.stack([symbols.re, symbols.im, sharpness]))

"""From the moments to the Wiener filter in time. A warp takes one symbol of one UE.

Each of them weighs all hypotheses for itself, with the Doppler shifts spread over its lanes. That
is little work, and needs no barrier.
"""

import functools
import math
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels import lanes, launch
from pallas_kernels.receiver.moments import position_pairs
from pallas_kernels.receiver.tables import Group, Layer, Table
from pallas_kernels.shared import time_filter as method
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.regularization import TINY
from pallas_kernels.shared.resource_map import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from pallas_kernels.shared.sizes import LANES_PER_WARP, WARPS_PER_BLOCK, ceil_div
from pallas_kernels.shared.time_filter import FIRST_OUTPUT, LEAST_POWER, Tables
from pallas_kernels.shared.transforms import Shape

_BLOCKS_PER_LAYER = ceil_div(SYMBOLS_PER_SLOT, WARPS_PER_BLOCK)


class Plan(NamedTuple):
    groups: Table
    layers: Table
    num_antennas: int
    max_positions: int
    turns: bool  # whether the filter follows the offset


class Inputs(NamedTuple):
    groups: Any
    layers: Any
    moments: Any  # from `add_moments`
    error_var: Any  # [group, layer]
    expected: Any  # [group, layer]: the frequency offset, in turns per symbol
    roughly: Any  # the same, near enough to the true one to tell the whole turns


class Results(NamedTuple):
    """Of each layer's UE; zeros for a layer that is not in use."""

    rsrp: Any  # [group, layer]
    rotation: Any
    slope: Any
    weights: Any  # [group, layer, 14, position]
    passed_on: Any  # [group, layer, 14]
    missed: Any
    offset_chance: Any  # [group, layer]


class _Ue(NamedTuple):
    """At about unit power."""

    correlation: dict[tuple[int, int], Complex]  # the upper triangle
    noise: Array
    step: Complex
    step_power: Array
    level: Array  # that power


def follow(plan: Plan, batch: Shape, inputs: Inputs, tables: Tables) -> Results:
    shape = inputs.expected.shape[-2:]
    of_layers = jax.ShapeDtypeStruct(shape, jnp.float32)
    of_symbols = jax.ShapeDtypeStruct((*shape, SYMBOLS_PER_SLOT), jnp.float32)
    weights = jax.ShapeDtypeStruct((*of_symbols.shape, plan.max_positions), jnp.complex64)
    found = launch.run(
        functools.partial(_follow_block, plan),
        [inputs, jax.tree.map(lambda x: x[(None,) * len(batch)], tables)],
        Results(of_layers, of_layers, of_layers, weights, of_symbols, of_symbols, of_layers),
        batch=batch,
        num_blocks=math.prod(shape) * _BLOCKS_PER_LAYER,
        approximate=True,
        name="follow_channel",
    )
    return Results(*found)


def _follow_block(plan: Plan, block: Array, inputs: Inputs, tables: Tables, *refs: Any) -> None:
    task = WARPS_PER_BLOCK * block + lanes.warp_index()
    number, symbol = launch.unravel(task, (-1, WARPS_PER_BLOCK * _BLOCKS_PER_LAYER))
    row, layer_index = launch.unravel(number, (-1, inputs.expected.shape[1]))
    group = plan.groups.read(Group, inputs.groups, row)
    layer, in_use = plan.layers.read(Layer, inputs.layers, number), layer_index < group.num_layers
    # A UE's first layer does the work, and its lanes write for all.
    is_first = ~in_use | (layer.first_of_ue == layer_index)
    writer = is_first & (symbol < SYMBOLS_PER_SLOT) & (lanes.lane_in_warp() < layer.num_in_ue)
    symbol = jnp.minimum(symbol, SYMBOLS_PER_SLOT - 1)

    def design(_: Results) -> Results:
        ue = _add_layers(plan, inputs, group, number, layer.num_in_ue)
        rotation = _rotation(plan, group, ue, lanes.gather(inputs.roughly, number))
        offsets = [
            x if plan.turns else 0 * ue.noise
            for x in (lanes.gather(inputs.expected, number), rotation)
        ]
        num_layers = _real(layer.num_in_ue)
        weights, passed_on, missed, chance = _Filter(
            plan, tables, group, ue, offsets, num_layers
        ).at(symbol)
        rsrp = _trace(ue.correlation) * ue.level / _real(group.num_positions)
        return Results(
            rsrp,
            rotation,
            _turns_of(ue.step),
            weights,
            passed_on,
            missed * ue.level / num_layers,
            chance,
        )

    zero = lanes.spread(jnp.float32(0))
    blank = Results(zero, zero, zero, [Complex(zero, zero)] * plan.max_positions, zero, zero, zero)
    found, results = lanes.if_any(in_use & is_first, design, blank), Results(*refs)
    number += lanes.lane_in_warp()
    element = SYMBOLS_PER_SLOT * number + symbol
    for position, weight in enumerate(found.weights):
        lanes.store_complex(
            results.weights, plan.max_positions * element + position, [weight], writer
        )
    for name in ("passed_on", "missed"):
        lanes.scatter(getattr(results, name), element, getattr(found, name), writer)
    for name in ("rsrp", "rotation", "slope", "offset_chance"):
        lanes.scatter(getattr(results, name), number, getattr(found, name), writer & (symbol == 0))


def _add_layers(plan: Plan, inputs: Inputs, group: Group, first: Array, count: Array) -> _Ue:
    _, max_layers, num_sums, num_shares = inputs.moments.shape
    share, shape = lanes.lane_in_warp(), (max_layers, num_sums)
    layer, which = lanes.iota(shape, 0), lanes.iota(shape, 1)
    index = num_shares * (num_sums * (first + layer) + which) + share
    shares = lanes.gather(inputs.moments, index, (layer < count) & (share < num_shares))
    sums = lanes.warp_reduce(operator.add, lanes.fold(operator.add, shares))
    *parts, step_re, step_im, step_power = lanes.unstack(sums)
    layer = lanes.iota((max_layers,))
    noise = lanes.fold(operator.add, lanes.gather(inputs.error_var, first + layer, layer < count))

    per_value = lanes.reciprocal(_real(plan.num_antennas * SUBCARRIERS_PER_PRB * group.num_prb))
    pairs = position_pairs(plan.max_positions)
    correlation = {
        pair: Complex(*parts[2 * i : 2 * i + 2]) * per_value for i, pair in enumerate(pairs)
    }
    level = jnp.maximum(_trace(correlation) + noise, TINY)
    unit = lanes.reciprocal(level)
    correlation = {pair: value * unit for pair, value in correlation.items()}
    step = Complex(step_re, step_im) * per_value * unit
    return _Ue(correlation, noise * unit, step, step_power * per_value * unit, level)


def _rotation(plan: Plan, group: Group, ue: _Ue, roughly: Array) -> Array:
    total = 0 * roughly
    for later in range(1, plan.max_positions):
        gap = _real(jnp.maximum(group.position(later) - group.position(later - 1), 1))
        turns = _turns_of(ue.correlation[later - 1, later].conj() * lanes.phasor(-roughly * gap))
        total += jnp.where(later < group.num_positions, turns / gap, 0)
    return roughly + total / _real(jnp.maximum(group.num_positions - 1, 1))


class _Filter:
    """`smoothing._design`. Lists run over the two offsets, and then over positions or modes."""

    def __init__(
        self,
        plan: Plan,
        tables: Tables,
        group: Group,
        ue: _Ue,
        offsets: list[Array],
        num_layers: Array,
    ) -> None:
        self._tables, self._group, self._offsets = tables, group, offsets
        self._modes = modes = range(plan.max_positions)
        self._noise = noise = jnp.maximum(ue.noise, LEAST_POWER)
        num_dopplers = tables.log_prior.shape[0]
        self._doppler = (
            LANES_PER_WARP * lanes.iota((num_dopplers // LANES_PER_WARP,)) + lanes.lane_in_warp()
        )
        self._times = [_real(2 * group.position(p) + group.dmrs_length - 1) * 0.5 for p in modes]
        first = len(modes) ** 2 * group.pattern
        self._basis = [
            lanes.unstack(
                lanes.gather(tables.basis, first + len(modes) * p + lanes.iota((len(modes),)))
            )
            for p in modes
        ]
        self._powers = [self._row(tables.powers, len(modes) * group.pattern + m) for m in modes]

        energies = [self._energies(ue.correlation, offset) for offset in offsets]
        self._means = means = [own[0] for own in energies]
        signals = [[mean * power for power in self._powers] for mean in means]
        self._kept = [[1.0, *(x * lanes.reciprocal(x + noise) for x in own[1:])] for own in signals]
        coherence = jnp.sqrt(ue.step.re * ue.step.re + ue.step.im * ue.step.im) / jnp.maximum(
            ue.step_power, TINY
        )
        width = _real(SUBCARRIERS_PER_PRB * group.num_prb)
        count = method.num_values(coherence, width, plan.num_antennas * num_layers)

        log_odds = []
        for energy, signal in zip(energies, signals, strict=True):
            costs = (
                method.mode_cost(e, s, noise) for e, s in zip(energy[1:], signal[1:], strict=True)
            )
            log_odds.append(
                self._row(tables.log_prior, 0) - count * sum(costs, jnp.log(energy[0] + noise))
            )
        slope_var, unit = (
            signals[1][min(1, modes[-1])] + noise,
            lanes.gather(tables.slope_per_offset, group.pattern),
        )
        log_odds[1] += method.offset_prior(
            offsets[1] - offsets[0], slope_var, means[1], count, unit
        )
        odds = _softmax(log_odds[0] - self._row(tables.caution, 0), log_odds[1])
        # One position shows no motion: it has the expected offset, and the least Doppler shift.
        moves = group.num_positions > 1
        self._odds = [
            jnp.where(moves, odds[0], _real(self._doppler == 0)),
            jnp.where(moves, odds[1], 0),
        ]
        self._chance = jnp.where(moves, _total(_softmax(*log_odds)[1]), 0)

    def at(self, symbol: Array) -> tuple[list[Complex], Array, Array, Array]:
        """The weights, the error passed on, the power missed and the offset's chance."""
        tables, group, modes = self._tables, self._group, self._modes
        output = tables.unexplained.shape[1] * group.pattern + (
            symbol - group.position(0) - FIRST_OUTPUT
        )
        slower = lanes.choose(group.num_positions == 2, method.SLOWER_WITH_TWO, 0)
        best = [self._row(tables.interpolation, len(modes) * output + m) for m in modes]
        used = [self._row(tables.interpolation, len(modes) * output + m, slower) for m in modes]
        turns = [
            [lanes.phasor(x * (_real(symbol) - time)) for time in self._times]
            for x in self._offsets
        ]

        def mix(shares: list[list[Any]]) -> list[Complex]:
            of_modes = [
                [_total(odds * share * curve) for share, curve in zip(own, used, strict=True)]
                for odds, own in zip(self._odds, shares, strict=True)
            ]
            return [
                _sum(turns[o][p] * _dot(of_modes[o], self._basis[p]) for o in (0, 1)) for p in modes
            ]

        unsmoothed = mix([[1.0] * len(modes)] * 2)
        unexplained = self._row(tables.unexplained, output)
        share = missed = 0 * unexplained
        for odds, mean, kept, turn in zip(self._odds, self._means, self._kept, turns, strict=True):
            at_rest = [weight * own.conj() for weight, own in zip(unsmoothed, turn, strict=True)]
            curve = [_sum(at_rest[p] * self._basis[p][m] for p in modes) for m in modes]
            bent = [(x.re - y) * (x.re - y) + x.im * x.im for x, y in zip(curve, best, strict=True)]
            missed += odds * mean * (unexplained + _dot(bent, self._powers))
            share += odds * _dot(kept, [x * x for x in used])
        passed_on = method.passed_on(
            _total(share), _real(group.num_positions), self._noise, self._means[1]
        )
        return mix(self._kept), passed_on, _total(missed), self._chance

    def _energies(self, correlation: dict[tuple[int, int], Complex], offset: Array) -> list[Array]:
        """Of each mode, in the frame that turns with an offset."""
        times, basis = self._times, self._basis
        at_rest = {
            (p, q): x.re if p == q else 2 * (x * lanes.phasor(offset * (times[q] - times[p]))).re
            for (p, q), x in correlation.items()
        }
        energies = (
            _sum(basis[p][m] * basis[q][m] * x for (p, q), x in at_rest.items())
            for m in self._modes
        )
        return [jnp.maximum(energy, LEAST_POWER) for energy in energies]

    def _row(self, table: Any, row: Any, slower: Any = 0) -> Array:
        return lanes.gather(table, table.shape[-1] * row + jnp.maximum(self._doppler - slower, 0))


def _softmax(first: Array, second: Array) -> list[Array]:
    peak = lanes.warp_reduce(jnp.maximum, lanes.fold(jnp.maximum, jnp.maximum(first, second)))
    odds = [jnp.exp(x - peak) for x in (first, second)]
    unit = lanes.reciprocal(_total(odds[0] + odds[1]))
    return [x * unit for x in odds]


def _total(values: Any) -> Array:
    """Over the Doppler shifts."""
    return lanes.warp_reduce(operator.add, lanes.fold(operator.add, values))


def _trace(correlation: dict[tuple[int, int], Complex]) -> Array:
    return _sum(x.re for (p, q), x in correlation.items() if p == q)


def _turns_of(value: Complex) -> Array:
    is_silent = jnp.maximum(abs(value.re), abs(value.im)) < TINY
    return jnp.where(is_silent, 0, lax.atan2(value.im, value.re) * (0.5 / math.pi))


def _dot(first: Iterable[Any], second: Iterable[Any]) -> Array:
    return _sum(map(operator.mul, first, second))


def _sum(terms: Iterable[Any]) -> Any:
    return functools.reduce(operator.add, terms)


def _real(value: Array) -> Array:
    return value.astype(jnp.float32)

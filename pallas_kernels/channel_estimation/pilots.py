"""The least-squares stage, straight from the grid: each lane despreads the pilots it needs."""

import functools
import math
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.plan import Plan, Slot
from pallas_kernels.shared import low_papr
from pallas_kernels.shared import schedule_rules as rules
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.resource_map import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from pallas_kernels.shared.schedule_table import PER_LAYER, Columns

_TOP_BIT = -(2**31)
_FLOAT_ONE = 0x3F800000


class Layer(NamedTuple):
    """A layer's schedule, clamped so that even a wrong one stays inside every array."""

    frequency_code: Array
    time_code: Array
    comb_offset: Array
    first_subcarrier: Array  # of the allocation, in the grid
    first_pilot: Array  # of the allocation, in the sequence
    slot_number: Array
    n_id: Array
    n_scid: Array
    # The rest are static for a lone group, and per-lane values in a schedule.
    num_prb: Any
    positions: tuple[Any, ...]
    length: Any
    transform_precoding: Any
    hopping: Any


class Sequence(NamedTuple):
    """The fields of a `Layer` that select its pilots."""

    frequency_code: Array
    time_code: Array
    first_pilot: Array
    n_id: Array
    n_scid: Array
    num_prb: Any
    transform_precoding: Any
    hopping: Any


def read_layer(plan: Plan, slot: Slot, layer: Array) -> Layer:
    start_prb = lanes.gather(slot.start_prb, 0)
    prb_in_grid = start_prb - lanes.gather(slot.grid_start_prb, 0)
    return Layer(
        *split_port(plan, lanes.gather(slot.ports, layer)),
        first_subcarrier=SUBCARRIERS_PER_PRB * clamp(prb_in_grid, _spare_prb(plan)),
        first_pilot=plan.pilots_per_prb
        * clamp(start_prb, plan.limits.max_common_prb - plan.num_prb),
        slot_number=lanes.gather(slot.slot_number, 0),
        n_id=lanes.gather(slot.n_id, layer),
        n_scid=lanes.gather(slot.n_scid, layer),
        num_prb=plan.num_prb,
        positions=plan.positions,
        length=plan.length,
        transform_precoding=slot.low_papr is not None,
        hopping=plan.hopping,
    )


def split_port(plan: Plan, port: Array) -> tuple[Array, Array, Array]:
    """A port's frequency code, time code and comb offset."""
    time_code, cdm_group, frequency_code = launch.unravel(port & 15, (2, plan.num_cdm_groups, 2))
    return frequency_code, time_code, plan.group_spacing * cdm_group


def is_valid(plan: Plan, slot: Slot) -> Array:
    """Whether the whole group's schedule is legal. A warp's lanes check a layer each."""
    _, layer = launch.unravel(lanes.lane_in_warp(), (-1, plan.num_layers))
    leaves = {name: lanes.gather(getattr(slot, name), layer) for name in PER_LAYER}
    leaves |= {name: lanes.gather(getattr(slot, name), 0) for name in ("start_prb", "slot_number")}
    row = jax.tree.map(lambda value: lanes.spread(jnp.int32(value)), plan.row)._replace(**leaves)
    origin, num_grid_prb = (
        lanes.gather(slot.grid_start_prb, 0),
        plan.grid_subcarriers // SUBCARRIERS_PER_PRB,
    )
    legal = rules.leaf_rules(jnp, plan.limits, row, origin, num_grid_prb)
    return lanes.warp_all(legal & sends_own_pilots(row, layer, plan.num_layers))


def sends_own_pilots(row: Columns, layer: Array, num_layers: int) -> Array | bool:
    """Whether no other layer has the same. A warp's lanes hold the layers in turn."""
    labels, distances = rules.pilot_labels(jnp, row, layer), range(1, num_layers // 2 + 1)
    return functools.reduce(
        operator.and_, (labels != lanes.shuffle(labels, layer + x) for x in distances), True
    )


def pilot_subcarrier(plan: Plan, pilot: Array) -> Array:
    return plan.pilot_gap * pilot + (plan.pair_spacing - 2 * plan.pilot_gap) * (pilot >> 1)


class Despreader:
    """Reads `scale` times the least-squares estimate at some pilots of one position.

    The sequence, the cover codes and `scale` are multiplied together once, for all antennas.
    """

    def __init__(
        self, plan: Plan, slot: Any, layer: Layer, position: Any, pilot: Array, scale: Complex
    ) -> None:
        symbol = lanes.spread(jnp.asarray(layer.positions[0], jnp.int32))
        for index, first_symbol in enumerate(layer.positions[1:], 1):
            symbol = lanes.choose(position == index, first_symbol, symbol)

        self._plan, self._rx_grid = plan, slot.rx_grid
        first = symbol * plan.grid_subcarriers + layer.first_subcarrier + layer.comb_offset
        self._element = first + pilot_subcarrier(plan, pilot)
        # Among double symbols, a single one is read twice.
        self._members = [0, layer.length - 1][: plan.length]

        scale *= 1 / (math.sqrt(2) * plan.length)
        symbol += plan.symbols_per_slot * layer.slot_number
        sent = sent_pilots(plan.max_slot_number, slot, layer, symbol, self._members, pilot)
        self._weights = [values.conj() * scale for values in sent]

    def read(self, antenna: Array) -> Complex:
        width = self._plan.grid_subcarriers
        element = antenna * (SYMBOLS_PER_SLOT * width) + self._element
        terms = [
            lanes.load_complex(self._rx_grid, element + member * width) * weight
            for member, weight in zip(self._members, self._weights, strict=True)
        ]
        return functools.reduce(operator.add, terms)


def sent_pilots(
    max_slot_number: int,
    slot: Any,
    layer: Layer | Sequence,
    symbol_in_frame: Array,
    members: list[Any],
    pilot: Array,
) -> list[Complex]:
    """The pilots on each symbol of a position, with their cover codes, at energy 2."""
    covers = [(layer.frequency_code & pilot) ^ (layer.time_code & member) for member in members]

    def gold() -> list[Complex]:
        masks = lanes.gather_vector(slot.gold_masks, 2 * (layer.first_pilot + pilot), 2)
        sent = []
        for member, cover in zip(members, covers, strict=True):
            count = symbol_in_frame + (member + 1)
            c_init = (count * (2 * layer.n_id + 1) << 17) + 2 * layer.n_id + layer.n_scid
            re, im = (_sign(lanes.count_ones(m & (c_init | _TOP_BIT)) ^ cover) for m in masks)
            sent.append(Complex(re, im))
        return sent

    def constant_modulus() -> list[Complex]:
        num_prb, hopping = (
            lanes.spread(jnp.asarray(value, jnp.int32)) for value in (layer.num_prb, layer.hopping)
        )
        sequence = low_papr.Sequence(num_prb, layer.n_id, hopping)
        symbol = clamp(symbol_in_frame, SYMBOLS_PER_SLOT * (max_slot_number + 1) - 1)
        turns = low_papr.turns(
            slot.low_papr, sequence, symbol, pilot, lanes.gather, lanes.count_ones
        )
        values = lanes.phasor(turns) * math.sqrt(2)
        return [values * _sign(cover) for cover in covers]

    if isinstance(layer.transform_precoding, bool):
        return constant_modulus() if layer.transform_precoding else gold()
    return lanes.either(layer.transform_precoding, constant_modulus, gold)


def _sign(parity: Array) -> Array:
    """(−1) to the power `parity`."""
    return lax.bitcast_convert_type(parity << 31 | _FLOAT_ONE, jnp.float32)


def _spare_prb(plan: Plan) -> int:
    return plan.grid_subcarriers // SUBCARRIERS_PER_PRB - plan.num_prb


def clamp(value: Array, high: int | Array) -> Array:
    return jnp.minimum(jnp.maximum(value, 0), high)

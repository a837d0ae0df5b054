"""A slot, put in the terms of the receiver's Pallas kernels."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxphy.nr.grid.numerology import MAX_COMMON_PRB, SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.grid.resources import map_resources
from jaxphy.nr.grid.rows import row_of
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.tracking.patterns import pattern_numbers
from pallas_kernels.shared.regularization import MAX_KERNEL_LAYERS
from pallas_kernels.shared.schedule_table import Columns

if TYPE_CHECKING:
    from pallas_kernels.receiver.tables import Table


class Described(NamedTuple):
    table: "Table"
    rows: Array


def kernel_obstacle(slot: Slot, h: Array, *others: Any) -> str | None:
    """`others` are further arrays that a kernel indexes."""
    if slot.limits.max_layers > MAX_KERNEL_LAYERS:
        return f"the receiver's kernels take up to {MAX_KERNEL_LAYERS} layers"
    if max(x.size for x in (h, *others)) >= 2**31 or h.shape[-1] >= 2**20:
        return f"a slot's estimate of shape {h.shape} outgrows the kernels' 32-bit indices"
    return None


def describe_groups(slot: Slot, num_antennas: int) -> Described:
    from pallas_kernels.receiver.tables import Group, pack

    placed, rows, constants = slot.placed, slot.rows, {}
    per_cell = num_antennas * SYMBOLS_PER_SLOT * placed.num_grid_prb
    fields = Group(
        **_sizes(slot, rows),
        first_subcarrier=SUBCARRIERS_PER_PRB * slot.place,
        first_element=SUBCARRIERS_PER_PRB * (rows.cell * per_cell + slot.first_prb),
        pattern=pattern_numbers(slot),
        first_pilot=slot.comb.pilots_per_prb
        * jnp.clip(rows.start_prb, 0, MAX_COMMON_PRB - rows.num_prb),
        slot_number=rows.slot_number,
    )
    if slot.group:
        constants = {name: int(x) for name, x in _sizes(slot, row_of(slot.group)).items()}
        constants |= {"first_subcarrier": 0, "pattern": 0}
        constants |= {"first_element": 0} if placed.num_grid_prb == slot.max_prb else {}
    return Described(*pack(fields, constants))


def describe_layers(slot: Slot) -> Described:
    from pallas_kernels.receiver.tables import Layer, pack

    layers, rows = slot.layers, slot.rows
    fields = Layer(
        layers.frequency_code,
        layers.time_code,
        slot.comb.group_spacing * layers.cdm_group,
        rows.n_id,
        rows.n_scid,
        np.arange(slot.limits.max_layers, dtype=np.int32)[None] - layers.place_in_ue,
        layers.num_in_ue,
    )
    return Described(*pack(fields, {}))


def _sizes(slot: Slot, rows: Columns) -> dict[str, Any]:
    """The fields that are static in a `UeGroup`."""
    names = (
        "num_layers",
        "num_positions",
        "dmrs_length",
        "num_cdm_groups_without_data",
        "transform_precoding",
        "hopping",
    )
    positions = (rows.dmrs_positions[..., i] << 4 * i for i in range(slot.limits.max_positions))
    resources = map_resources(rows, slot.limits.config_type)._asdict()
    return {name: getattr(rows, name) for name in names} | resources | {"positions": sum(positions)}

"""A UE group as a row of a slot's table."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxphy.nr.grid.dmrs import HOPPING_MODES
from jaxphy.nr.grid.group import UeGroup, layers_of_ues
from jaxphy.nr.grid.limits import limits_of
from pallas_kernels.shared import schedule_rules as rules
from pallas_kernels.shared.schedule_rules import Limits
from pallas_kernels.shared.schedule_table import Columns


def row_of(group: UeGroup) -> Columns:
    """In cell 0, and without the UEs' coding. What is static comes in NumPy."""
    dmrs = group.dmrs
    static = {
        "cell": 0,
        "num_prb": group.num_prb,
        "num_layers": group.num_layers,
        "num_positions": len(dmrs.positions),
        "prg_size": group.prg_size or 0,
        "dmrs_length": dmrs.length,
        "num_cdm_groups_without_data": dmrs.num_cdm_groups_without_data,
        "transform_precoding": dmrs.transform_precoding,
        "hopping": HOPPING_MODES.index(dmrs.hopping),
        "start_symbol": group.start_symbol,
        "num_symbols": group.num_symbols,
        "dmrs_positions": dmrs.positions,
        "layers_per_ue": layers_of_ues(group),
    }
    return Columns(
        start_prb=group.start_prb,
        slot_number=group.slot_number,
        ports=group.ports,
        n_id=group.n_id,
        n_scid=group.n_scid,
        **{name: np.array(value, np.int32) for name, value in static.items()},
    )


def limits_of_group(group: UeGroup) -> Limits:
    dmrs, num_ues = group.dmrs, len(layers_of_ues(group))
    widths = dmrs.length, group.num_layers, len(dmrs.positions), num_ues
    return limits_of(dmrs.config_type, *widths, False, group.extended_cp)


def is_receivable(num_grid_prb: int, group: UeGroup, grid_start_prb: Array) -> Bool[Array, ""]:
    """The checks of `UeGroup` and of its place in a grid, for one traced group."""
    row = row_of(group)
    obeyed = rules.leaf_rules(jnp, limits_of_group(group), row, grid_start_prb, num_grid_prb)
    labels = rules.pilot_labels(jnp, row, layer=0)
    return obeyed.all() & ((labels[:, None] == labels[None]).sum() == group.num_layers)

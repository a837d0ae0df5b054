"""What makes a UE group legal, alone or as a row of a schedule.

This is arithmetic on elements alone, which the host's checks, XLA and the kernels share. `xp` is
NumPy or `jax.numpy`. Rules are returned by the name of the column that they judge.
"""

import functools
import operator
from typing import Any, NamedTuple

from pallas_kernels.shared.low_papr import GROUP_HOPPING, NUM_SEQUENCE_GROUPS, SEQUENCE_HOPPING
from pallas_kernels.shared.schedule_table import PER_LAYER, Columns, RowLayout

# Up to 275 PRBs, the sizes 2^a·3^b·5^c are the divisors of this.
DFT_SIZES_MULTIPLE = 2**8 * 3**5 * 5**3


class Limits(NamedTuple):
    """The schedule's capacities, then the standard's ranges."""

    config_type: int
    max_layers: int
    max_positions: int
    max_ues: int
    max_dmrs_length: int
    whole_pusch: bool

    num_cdm_groups: int
    max_prb: int
    max_common_prb: int
    max_prg_size: int
    max_slot_number: int
    max_n_id: int
    max_pusch_identity: int
    max_dmrs_symbols: int
    symbols_per_slot: int

    @property
    def layout(self) -> RowLayout:
        return RowLayout(self.max_layers, self.max_positions, self.max_ues, self.whole_pusch)


def size_rules(limits: Limits, row: Columns) -> dict[str, Any]:
    """A row that breaks one of these has no place in the estimate."""
    return {
        "num_prb": between(row.num_prb, 1, limits.max_prb),
        "start_prb": between(row.start_prb, 0, limits.max_common_prb - row.num_prb),
        "cell": row.cell >= 0,
        "num_layers": between(row.num_layers, 1, limits.max_layers),
        "num_positions": between(row.num_positions, 1, limits.max_positions),
    }


def is_inside(row: Columns, grid_start_prb: Any, num_cells: int, num_grid_prb: int) -> Any:
    """Whether a row of legal size lies in the grid. `grid_start_prb` is that of its cell."""
    fits = between(row.start_prb - grid_start_prb, 0, num_grid_prb - row.num_prb)
    return (row.cell < num_cells) & (grid_start_prb >= 0) & fits


def pilot_rules(
    xp: Any, limits: Limits, row: Columns, layer: Any, position: Any, previous: Any
) -> dict[str, Any]:
    """The rules for a row's symbols and DM-RS, at some of its layers and positions.

    `previous` is the entry of `dmrs_positions` before the one in `row`.
    """
    length, num_cdm_groups = row.dmrs_length, row.num_cdm_groups_without_data
    cp_ofdm = row.transform_precoding == 0
    may_precode = (
        (row.transform_precoding == (1 if limits.config_type == 1 else 0))
        & (num_cdm_groups == 2)
        & (DFT_SIZES_MULTIPLE % xp.maximum(row.num_prb, 1) == 0)
    )
    last_port = 2 * num_cdm_groups - 1
    time_coded = (length == 2) & between(row.ports - 2 * limits.num_cdm_groups, 0, last_port)
    identity_ok = between(row.n_id, 0, limits.max_n_id) & (
        cp_ofdm | (row.n_id <= limits.max_pusch_identity)
    )
    last_position = row.start_symbol + row.num_symbols - length
    symbols_ok = between(row.dmrs_positions, row.start_symbol, last_position) & (
        (position == 0) | (row.dmrs_positions >= previous + length)
    )
    spare_layer = layer >= row.num_layers
    return {
        "dmrs_length": between(length, 1, limits.max_dmrs_length)
        & (length * row.num_positions <= limits.max_dmrs_symbols),
        "num_cdm_groups_without_data": between(num_cdm_groups, 1, limits.num_cdm_groups),
        "slot_number": between(row.slot_number, 0, limits.max_slot_number),
        "prg_size": between(row.prg_size, 0, limits.max_prg_size),
        "transform_precoding": cp_ofdm | may_precode,
        "hopping": (row.hopping == 0) | (between(row.hopping, 1, SEQUENCE_HOPPING) & ~cp_ofdm),
        "start_symbol": between(row.start_symbol, 0, limits.symbols_per_slot - 1),
        "num_symbols": between(row.num_symbols, 1, limits.symbols_per_slot - row.start_symbol),
        "ports": spare_layer | between(row.ports, 0, last_port) | time_coded,
        "n_id": spare_layer | identity_ok,
        "n_scid": spare_layer | between(row.n_scid, 0, 1),
        "dmrs_positions": (position >= row.num_positions) | symbols_ok,
    }


def leaf_rules(
    xp: Any, limits: Limits, row: Columns, grid_start_prb: Any, num_grid_prb: int
) -> Any:
    """Those for the fields of a lone UE group that may be traced, at some of its layers."""
    obeyed = size_rules(limits, row) | pilot_rules(xp, limits, row, 0, 0, row.dmrs_positions)
    leaves = (obeyed[name] for name in ("start_prb", "slot_number", *PER_LAYER))
    return functools.reduce(operator.and_, leaves, is_inside(row, grid_start_prb, 1, num_grid_prb))


def sequence_labels(xp: Any, row: Columns) -> Any:
    """Numbers that are equal for two layers of a row with the same pilot sequence."""
    low_papr = xp.where(row.hopping == GROUP_HOPPING, row.n_id, row.n_id % NUM_SEQUENCE_GROUPS)
    return xp.where(row.transform_precoding == 0, 2 * row.n_id + row.n_scid, low_papr)


def pilot_labels(xp: Any, row: Columns, layer: Any) -> Any:
    """Numbers that are equal for two layers of a row if they send the same pilots."""
    return xp.where(layer < row.num_layers, 16 * sequence_labels(xp, row) + row.ports, -1 - layer)


def between(value: Any, low: Any, high: Any) -> Any:
    return (value >= low) & (value <= high)

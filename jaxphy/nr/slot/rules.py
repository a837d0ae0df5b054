"""Which rows of a schedule are wrong: as errors if it is concrete, and as flags if it is traced."""

import functools
import operator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int32

from jaxphy.nr.grid import numerology
from jaxphy.nr.grid.dmrs import COMBS, MAX_DMRS_SYMBOLS
from pallas_kernels.shared import schedule_rules as rules
from pallas_kernels.shared.schedule_rules import Limits
from pallas_kernels.shared.schedule_table import Columns, RowLayout

_MUST_BE = {
    "num_prb": "in 1..{max_prb}, or 0 for padding",
    "start_prb": "0 or more, and the allocation must end before PRB {max_common_prb}",
    "cell": "0 or more",
    "num_layers": "in 1..{max_layers}, the width of ports",
    "num_positions": "in 1..{max_positions}, the width of dmrs_positions",
    "dmrs_length": "in 1..max_dmrs_length={max_dmrs_length}, with {max_dmrs_symbols} DM-RS "
    "symbols at most",
    "num_cdm_groups_without_data": "in 1..{num_cdm_groups} for DM-RS type {config_type}",
    "slot_number": "in 0..{max_slot_number}",
    "prg_size": "in 1..{max_prg_size}, or 0 for one precoder",
    "transform_precoding": "0, or 1 with DM-RS type 1, 2 CDM groups without data and a num_prb of "
    "the form 2^a·3^b·5^c",
    "hopping": "0, or 1 (group) or 2 (sequence) with transform precoding",
    "ports": "those of the CDM groups without data, and need dmrs_length 2 for a time code",
    "n_id": "in 0..{max_n_id}, or 0..{max_pusch_identity} with transform precoding",
    "n_scid": "0 or 1",
    "dmrs_positions": "ascending, at least dmrs_length apart, and end within the slot",
}


class Verdict(NamedTuple):
    placed: Bool[Array, " group"]  # has a legal size, and lies in the grid
    first_prb: Int32[Array, " group"]  # in its cell's grid
    overlapping: Bool[Array, " group"]
    valid: Bool[Array, " group"]  # True for padding too


def limits_of(layout: RowLayout, config_type: int, max_dmrs_length: int) -> Limits:
    return Limits(
        config_type=config_type,
        max_layers=layout.max_layers,
        max_positions=layout.max_positions,
        max_dmrs_length=max_dmrs_length,
        num_cdm_groups=COMBS[config_type].num_cdm_groups,
        max_prb=numerology.MAX_PRB,
        max_common_prb=numerology.MAX_COMMON_PRB,
        max_prg_size=numerology.MAX_PRG_SIZE,
        max_slot_number=numerology.MAX_SLOT_NUMBER,
        max_n_id=numerology.MAX_N_ID,
        max_pusch_identity=numerology.MAX_PUSCH_IDENTITY,
        max_dmrs_symbols=MAX_DMRS_SYMBOLS,
        symbols_per_slot=numerology.SYMBOLS_PER_SLOT,
    )


def check_rows(limits: Limits, columns: Columns) -> None:
    """Refuse a concrete table with a wrong row, whatever the grid."""
    in_use = columns.num_prb != 0
    pilot_rules, repeats = _judge_pilots(np, limits, columns)
    for name, obeyed in (rules.size_rules(limits, columns) | pilot_rules).items():
        if row := _first(in_use & ~obeyed):
            raise ValueError(
                f"{name} of {_name(row)} must be {_MUST_BE[name].format(**limits._asdict())}, got "
                f"{getattr(columns, name)[row].tolist()}"
            )
    if row := _first(in_use & repeats):
        raise ValueError(
            f"ports {columns.ports[row].tolist()} of {_name(row)} repeat a port with the same "
            "sequence, so two layers would send the same pilots; give each layer its own port"
        )
    if pair := _first(_overlaps(columns, in_use)):
        one, other = pair[:-1], (*pair[:-2], pair[-1])
        raise ValueError(
            f"{_name(one)}, on {_span(columns, one)}, overlaps {_name(other)}, on "
            f"{_span(columns, other)}; UEs that share PRBs belong in one group"
        )


def check_inside(columns: Columns, origins: np.ndarray, num_cells: int, num_grid_prb: int) -> None:
    """Refuse a concrete table with a row outside the grid. `origins` is `[..., cell or 1]`."""
    batch = np.broadcast_shapes(columns.cell.shape[:-1], origins.shape[:-1])
    places = {
        name: np.broadcast_to(getattr(columns, name), batch + columns.cell.shape[-1:])
        for name in ("cell", "start_prb", "num_prb")
    }
    columns, origins = columns._replace(**places), np.broadcast_to(origins, (*batch, num_cells))
    origin = np.take_along_axis(origins, columns.cell.clip(0, num_cells - 1), axis=-1)
    inside = rules.is_inside(columns, origin, num_cells, num_grid_prb)
    if row := _first((columns.num_prb != 0) & ~inside):
        raise ValueError(
            f"{_name(row)}, on {_span(columns, row)}, leaves rx_grid, which holds cells "
            f"0..{num_cells - 1} and PRBs {origin[row]}..{origin[row] + num_grid_prb - 1}; check "
            "the row, or set grid_start_prb to the PRB at which the grid begins"
        )


def judge(
    limits: Limits, columns: Columns, origins: Array, num_cells: int, num_grid_prb: int
) -> Verdict:
    """Both checks for one traced table."""
    origin = jnp.take(origins, columns.cell, mode="clip")
    placed = functools.reduce(operator.and_, rules.size_rules(limits, columns).values())
    placed &= rules.is_inside(columns, origin, num_cells, num_grid_prb)
    overlapping = _overlaps(columns, placed).any(axis=-1)
    pilot_rules, repeats = _judge_pilots(jnp, limits, columns)
    legal = functools.reduce(operator.and_, pilot_rules.values(), placed & ~repeats & ~overlapping)
    return Verdict(placed, columns.start_prb - origin, overlapping, legal | (columns.num_prb == 0))


def _judge_pilots(xp: Any, limits: Limits, columns: Columns) -> tuple[dict[str, Any], Any]:
    """For each row: whether it obeys each rule, and whether two layers send the same pilots."""
    rank = columns.ports.ndim
    row = Columns(*(column if column.ndim == rank else column[..., None] for column in columns))
    layer, position = (
        np.arange(count, dtype=np.int32).reshape((1,) * (rank - 1) + (count,))
        for count in (limits.max_layers, limits.max_positions)
    )
    previous = xp.roll(row.dmrs_positions, 1, axis=-1)
    obeyed = rules.pilot_rules(xp, limits, row, layer, position, previous)
    labels = rules.pilot_labels(xp, row, layer)
    repeats = (labels[..., :, None] == labels[..., None, :]).sum(axis=(-2, -1)) > limits.max_layers
    return {name: flags.all(axis=-1) for name, flags in obeyed.items()}, repeats


def _overlaps(columns: Columns, counted: Any) -> Any:
    """`[..., group, group]`: whether two different rows, both counted, share a PRB."""
    cell, start, stop = columns.cell, columns.start_prb, columns.start_prb + columns.num_prb
    reaches = counted[..., :, None] & (stop[..., :, None] > start[..., None, :])
    other = ~np.eye(cell.shape[-1], dtype=bool)[(None,) * (cell.ndim - 1)]
    return reaches & reaches.swapaxes(-1, -2) & (cell[..., :, None] == cell[..., None, :]) & other


def _first(flags: np.ndarray) -> tuple[int, ...]:
    """The index of the first flag that is set, or `()`."""
    return tuple(np.argwhere(flags)[0].tolist()) if flags.any() else ()


def _name(row: tuple[int, ...]) -> str:
    return f"group {row[-1]}" + (f" in batch entry {list(row[:-1])}" if row[:-1] else "")


def _span(columns: Columns, row: tuple[int, ...]) -> str:
    start = columns.start_prb[row]
    return f"PRBs {start}..{start + columns.num_prb[row] - 1} of cell {columns.cell[row]}"

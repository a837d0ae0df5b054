"""Which rows of a schedule are wrong: as errors if it is concrete, and as flags if it is traced."""

import functools
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int32

from jaxphy.nr.coding.rules import Rule
from jaxphy.nr.coding.segmentation import MAX_BITS, choose_base_graph
from jaxphy.nr.coding.sizes import MAX_MCS, MCS_TABLES
from jaxphy.nr.coding.table import size_rules, transmission_rules
from jaxphy.nr.grid.numerology import MAX_LAYERS_PER_UE
from jaxphy.nr.grid.resources import count_ones, map_resources
from jaxphy.nr.slot.blocks import Contents, contents_of, scheme_of, transmission_columns
from jaxphy.nr.slot.features import feature_rules
from jaxphy.nr.slot.pieces import follows_its_row
from pallas_kernels.shared import schedule_rules as rules
from pallas_kernels.shared.schedule_rules import Limits, between
from pallas_kernels.shared.schedule_table import PER_UE, Columns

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
    "start_symbol": "within the slot",
    "num_symbols": "1 or more, and end within the slot",
    "ports": "those of the CDM groups without data, and need dmrs_length 2 for a time code",
    "n_id": "in 0..{max_n_id}, or 0..{max_pusch_identity} with transform precoding",
    "n_scid": "0 or 1",
    "dmrs_positions": "ascending, at least dmrs_length apart, and within the group's symbols",
    "layers_per_ue": f"in 1..{MAX_LAYERS_PER_UE} for each UE, or 1 with transform precoding, then "
    "zeros, and add up to num_layers",
    "mcs_table": f"0, 1 or 2, for {', '.join(MCS_TABLES)}",
    "mcs": f"in 0..{MAX_MCS}, and a reserved one (from 29, or 28) needs size and base_graph",
    "overhead": "0 or more, and below the data elements of a PRB, of which there must be some",
    "size": f"in 1..{MAX_BITS}, or 0 for that of the MCS",
    "base_graph": "1 or 2, or without a size 0 for that of the MCS",
    "retransmission": "0 or 1",
    "continues": "0, or 1 for higher PRBs on the symbols of the row before, or 2 for as many PRBs "
    "on the symbols that follow it; in the same cell, and with the same ports and UEs",
}


class Verdict(NamedTuple):
    placed: Bool[Array, " group"]  # has a legal size, and lies in the grid
    first_prb: Int32[Array, " group"]  # in its cell's grid
    overlapping: Bool[Array, " group"]
    valid: Bool[Array, " group"]  # True for padding too


def check_rows(limits: Limits, columns: Columns) -> None:
    """Refuse a concrete table with a wrong row, whatever the grid."""
    in_use = (columns.num_prb != 0)[..., None]
    pilot_rules, repeats = _pilot_rules(np, limits, columns)
    _enforce(limits, columns, in_use, rules.size_rules(limits, _widened(columns)) | pilot_rules)
    if row := _first(in_use[..., 0] & repeats):
        raise ValueError(
            f"ports {columns.ports[row].tolist()} of {_name(row)} repeat a port with the same "
            "sequence, so two layers would send the same pilots; give each layer its own port"
        )
    check_apart(columns, by_symbol=True)
    if not limits.max_ues:
        return
    _enforce(limits, columns, in_use, _ue_rules(np, limits, columns))
    blocks, in_use = transmission_columns(columns), in_use & (columns.layers_per_ue > 0)
    of_blocks = transmission_rules(blocks)
    # Sizes that follow from the MCS alone are right, and finding them takes time.
    if limits.whole_pusch or (columns.size | columns.base_graph | columns.lbrm_size).any():
        contents = contents_of(np, columns, limits.config_type)
        blocks = {name: getattr(columns, name) for name in PER_UE} | contents.blocks
        of_blocks += _size_rules(np, limits, columns, contents)
    for holds, message in of_blocks:
        if ue := _first_broken(in_use, holds):
            text = message.format(**{name: x[ue] for name, x in blocks.items() if x is not None})
            raise ValueError(
                f"UE {ue[-1]} of {_name(ue[:-1])}: {text.replace('n_id', 'data_n_id')}"
            )


def check_apart(columns: Columns, *, by_symbol: bool) -> None:
    """Refuse two rows on the same PRBs, unless `by_symbol` and their symbols differ."""
    if _may_overlap(columns) and (
        pair := _first(_overlaps(columns, columns.num_prb != 0, by_symbol))
    ):
        one, other = pair[:-1], (*pair[:-2], pair[-1])
        remedy = (
            "UEs that share PRBs and symbols belong in one group"
            if by_symbol
            else "the estimate has one place for both, so give each mini-slot a schedule of its own"
        )
        raise ValueError(
            f"{_name(one)}, on {_span(columns, one)}, overlaps {_name(other)}, on "
            f"{_span(columns, other)}; {remedy}"
        )


def shares_prbs(columns: Columns) -> Any:
    return _overlaps(columns, columns.num_prb != 0, by_symbol=False).any(axis=-1)


def check_inside(columns: Columns, origins: np.ndarray, num_cells: int, num_grid_prb: int) -> None:
    """Refuse a concrete table with a row outside the grid. `origins` is `[..., cell or 1]`."""
    if origins.size == 1:
        origin = np.full(columns.cell.shape, origins.item())
    else:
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
            "the row, or set grid_start_prb to the PRB at which the grid begins. For "
            "transmit_schedule, num_cells and num_prb give the grid's size"
        )


def judge(
    limits: Limits,
    columns: Columns,
    origins: Array,
    num_cells: int,
    num_grid_prb: int,
    *,
    with_data: bool,
) -> Verdict:
    """All those checks for one traced table.

    Without data, only the pilots are judged, and a group claims its PRBs for the whole slot. With
    data, a row that is wrong by itself claims nothing.
    """
    origin = jnp.take(origins, columns.cell, mode="clip")
    placed = _all(rules.size_rules(limits, columns).values())
    placed &= rules.is_inside(columns, origin, num_cells, num_grid_prb)
    obeyed, repeats = _pilot_rules(jnp, limits, columns)
    legal = placed & ~repeats & _all(x.all(axis=-1) for x in obeyed.values())
    if with_data:
        contents = contents_of(jnp, columns, limits.config_type)
        of_blocks = _size_rules(jnp, limits, columns, contents) + transmission_rules(
            contents.blocks
        )
        sound = (columns.layers_per_ue == 0) | _all(holds for holds, _ in of_blocks)
        legal &= _all([sound, *_ue_rules(jnp, limits, columns).values()]).all(axis=-1)
    overlapping = _overlaps(columns, legal if with_data else placed, with_data).any(axis=-1)
    valid = legal & ~overlapping | (columns.num_prb == 0)
    return Verdict(placed, columns.start_prb - origin, overlapping, valid)


def _pilot_rules(xp: Any, limits: Limits, columns: Columns) -> tuple[dict[str, Any], Any]:
    """Whether each entry obeys each rule, and whether two layers of a row send the same pilots."""
    row, rank = _widened(columns), columns.ports.ndim
    layer, position = (
        np.arange(count, dtype=np.int32).reshape((1,) * (rank - 1) + (count,))
        for count in (limits.max_layers, limits.max_positions)
    )
    obeyed = rules.pilot_rules(xp, limits, row, layer, position, _previous(xp, row.dmrs_positions))
    labels = rules.pilot_labels(xp, row, layer)
    pairs = ((one, other) for one in range(limits.max_layers) for other in range(one))
    distinct = (labels[..., one] != labels[..., other] for one, other in pairs)
    return obeyed, ~_all([xp.ones(labels.shape[:-1], bool), *distinct])


def _ue_rules(xp: Any, limits: Limits, columns: Columns) -> dict[str, Any]:
    """Those that a `BlockTable` does not have."""
    row, layers = _widened(columns), columns.layers_per_ue
    most = xp.where(row.transform_precoding == 0, MAX_LAYERS_PER_UE, 1)
    has_rate = scheme_of(xp, columns).rate > 0
    per_prb = map_resources(columns, limits.config_type).data_per_prb(count_ones)[..., None]
    of_each = {
        "mcs_table": between(row.mcs_table, 0, len(MCS_TABLES) - 1),
        "mcs": between(row.mcs, 0, MAX_MCS) & (has_rate | (row.size > 0)),
        "overhead": between(row.overhead, 0, per_prb - 1),
        "size": between(row.size, 0, MAX_BITS),
        "base_graph": between(row.base_graph, 0, 2) & ((row.size == 0) | (row.base_graph > 0)),
        "retransmission": between(row.retransmission, 0, 1),
    }
    divided = between(layers, 0, most) & ((layers == 0) | (_previous(xp, layers) > 0))
    divided &= layers.sum(axis=-1, keepdims=True, dtype="int32") == row.num_layers
    of_rows = {"layers_per_ue": divided}
    if limits.whole_pusch:
        of_rows["continues"] = follows_its_row(xp, columns)[..., None] & divided
    return of_rows | {name: (layers == 0) | x for name, x in of_each.items()}


def _size_rules(xp: Any, limits: Limits, columns: Columns, contents: Contents) -> list[Rule]:
    blocks = contents.blocks
    can_have = (columns.base_graph != 1) | (
        choose_base_graph(xp, blocks["size"], blocks["code_rate"]) == 1
    )
    rules = [(can_have, "a block of {size} bits has base_graph 2, got 1"), *size_rules(xp, blocks)]
    if not limits.whole_pusch:
        return rules
    with_data = [((columns.has_data == 0) | holds, message) for holds, message in rules]
    return feature_rules(xp, columns, contents, limits.config_type) + with_data


def _enforce(limits: Limits, columns: Columns, in_use: Any, obeyed: dict[str, Any]) -> None:
    for name, holds in obeyed.items():
        if row := _first_broken(in_use, holds)[:-1]:
            raise ValueError(
                f"{name} of {_name(row)} must be {_MUST_BE[name].format(**limits._asdict())}, got "
                f"{getattr(columns, name)[row].tolist()}"
            )


def _may_overlap(columns: Columns) -> bool:
    """Whether two rows of legal size share a PRB. Sorting is quicker than trying every pair."""
    starts = np.where(columns.num_prb > 0, columns.cell * np.int64(2**16) + columns.start_prb, -1)
    return bool((np.sort(starts + columns.num_prb)[..., :-1] > np.sort(starts)[..., 1:]).any())


def _overlaps(columns: Columns, counted: Any, by_symbol: bool) -> Any:
    """`[..., group, group]`: whether two different rows, both counted, share a place."""

    def reaches(start: Any, length: Any) -> Any:
        return (start + length)[..., :, None] > start[..., None, :]

    cell = columns.cell
    meets = counted[..., :, None] & reaches(columns.start_prb, columns.num_prb)
    if by_symbol:
        meets &= reaches(columns.start_symbol, columns.num_symbols)
    other = ~np.eye(cell.shape[-1], dtype=bool)[(None,) * (cell.ndim - 1)]
    return meets & meets.swapaxes(-1, -2) & (cell[..., :, None] == cell[..., None, :]) & other


def _widened(columns: Columns) -> Columns:
    """Single entries get an axis, so that they broadcast against the lists."""
    rank = columns.ports.ndim
    return Columns(*(x if x is None or x.ndim == rank else x[..., None] for x in columns))


def _previous(xp: Any, entries: Any) -> Any:
    """The entry before each of a list. The first stands for its own."""
    return xp.concatenate([entries[..., :1], entries[..., :-1]], axis=-1)


def _all(flags: Iterable[Any]) -> Any:
    return functools.reduce(operator.and_, flags)


def _first_broken(in_use: np.ndarray, holds: np.ndarray) -> tuple[int, ...]:
    return _first(in_use > holds)  # One pass over the flags, where `& ~` takes two.


def _first(flags: np.ndarray) -> tuple[int, ...]:
    """The index of the first flag that is set, or `()`."""
    return tuple(np.argwhere(flags)[0].tolist()) if np.count_nonzero(flags) else ()


def _name(row: tuple[int, ...]) -> str:
    return f"group {row[-1]}" + (f" in batch entry {list(row[:-1])}" if row[:-1] else "")


def _span(columns: Columns, row: tuple[int, ...]) -> str:
    start = columns.start_prb[row]
    return f"PRBs {start}..{start + columns.num_prb[row] - 1} of cell {columns.cell[row]}"

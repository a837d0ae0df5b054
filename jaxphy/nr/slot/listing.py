"""From lists of `UeGroup`s or `Pusch`s to a schedule's padded columns."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxphy._core import checks
from jaxphy.nr.control.uci import from_units
from jaxphy.nr.grid.group import UeGroup, check_group
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from jaxphy.nr.grid.rows import row_of
from jaxphy.nr.slot.features import UNUSED
from jaxphy.nr.slot.pusch import Pusch, cut_pusch, ue_columns
from pallas_kernels.shared.schedule_rules import Limits
from pallas_kernels.shared.schedule_table import PER_UE, Columns

MAX_GROUPS = 192
_LARGEST = 2**31 - 2


def group_rows(groups: Sequence[UeGroup], cells: Any, limits: Limits) -> list[Columns]:
    return [
        _checked_row(f"groups[{i}]", group, limits)._replace(cell=cell)
        for i, (group, cell) in enumerate(zip(groups, _each_cell(cells, groups), strict=True))
    ]


def pusch_rows(
    puschs: Sequence[Pusch], cells: Any, max_groups: int, limits: Limits, **of_ues: Any
) -> list[Columns]:
    """`of_ues` are columns with one value, or one for each UE of the whole list."""
    ends = np.cumsum([0, *(len(pusch.mcs) for pusch in puschs)]).tolist()
    of_ues = {name: checks.one_or_each(name, x, ends[-1], "UEs") for name, x in of_ues.items()}
    rows = []
    for i, (pusch, cell) in enumerate(zip(puschs, _each_cell(cells, puschs), strict=True)):
        if not limits.whole_pusch and needs_whole_pusch(pusch):
            raise ValueError(f"puschs[{i}] has features that need whole_pusch=True; pass it")
        columns = {name: [x] * len(pusch.mcs) for name, x in UNUSED.items()} | ue_columns(pusch)
        columns |= {"cell": cell, "rnti": pusch.rnti, "data_n_id": pusch.n_id}
        columns |= {name: x[ends[i] : ends[i + 1]] for name, x in of_ues.items()}
        for piece, group in zip(cut_pusch(pusch), pusch.pieces, strict=True):
            row = _checked_row(f"puschs[{i}]", group, limits)
            rows.append(row._replace(**columns | {"continues": piece.continues}))
    if len(rows) > max_groups:
        raise ValueError(
            f"the hops and runs of PRBs take {len(rows)} rows for max_groups={max_groups}; raise "
            f"it, or beyond {MAX_GROUPS} split the cells among several schedules"
        )
    return rows


def needs_whole_pusch(pusch: Pusch) -> bool:
    return len(cut_pusch(pusch)) > 1 or not UNUSED.keys().isdisjoint(ue_columns(pusch))


def padded_columns(rows: Sequence[Columns], max_groups: int, limits: Limits) -> dict[str, Any]:
    """As the arguments of `Schedule`."""
    lengths, columns = limits.layout.list_lengths, {}
    for name in (name for name in limits.layout.names if limits.max_ues or name not in PER_UE):
        entries, blank = [getattr(row, name) for row in rows], [0] * lengths.get(name, 0)
        xp: Any = jnp if checks.is_traced(entries) else np
        if blank:
            each = entries if xp is jnp else (np.asarray(entry).tolist() for entry in entries)
            entries = [[*entry, *blank][: len(blank)] for entry in each]
        columns[name] = xp.asarray(entries + [blank or 0] * (max_groups - len(rows)), np.int32)
    return from_units(columns)


def _each_cell(cells: Any, groups: Sequence[Any]) -> Any:
    cells = checks.integers("cells", cells, 0, _LARGEST)
    return checks.one_or_each("cells", cells, len(groups), "groups")


def check_list(name: str, values: Any, kind: type, max_groups: int) -> None:
    if not isinstance(values, Sequence):
        raise ValueError(f"{name} must be a list of {kind.__name__}s, got {type(values).__name__}")
    if len(values) > max_groups:
        raise ValueError(
            f"got {len(values)} groups for max_groups={max_groups}; raise it, or beyond "
            f"{MAX_GROUPS} split the cells among several schedules"
        )
    for index, value in enumerate(values):
        checks.instance(f"{name}[{index}]", value, kind, f"build each with nr.{kind.__name__}")


def _checked_row(name: str, group: UeGroup, limits: Limits) -> Columns:
    check_group(group)
    if group.batch_shape:
        raise ValueError(f"{name} is a batch of shape {group.batch_shape}; list its groups singly")
    if group.dmrs.config_type != limits.config_type:
        raise ValueError(
            f"{name} has DM-RS type {group.dmrs.config_type} but config_type is "
            f"{limits.config_type!r}; pass config_type={group.dmrs.config_type}, and make one "
            "schedule for each type"
        )
    if group.extended_cp != (limits.symbols_per_slot < SYMBOLS_PER_SLOT):
        raise ValueError(
            f"{name} has extended_cp={group.extended_cp}, unlike the first; make one schedule for "
            "each prefix"
        )
    needs = {
        "max_layers": group.num_layers,
        "max_positions": len(group.dmrs.positions),
        "max_dmrs_length": group.dmrs.length,
    }
    for keyword, need in needs.items():
        if need > (capacity := getattr(limits, keyword)):
            raise ValueError(f"{name} needs {keyword}={need} or more, got {capacity}; raise it")
    return row_of(group)

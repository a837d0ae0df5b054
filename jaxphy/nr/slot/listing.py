"""From lists of `UeGroup`s or `Pusch`s to a schedule's padded columns."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxphy._core import checks
from jaxphy.nr.coding.sizes import MCS_TABLES
from jaxphy.nr.grid.group import UeGroup, check_group
from jaxphy.nr.grid.rows import row_of
from jaxphy.nr.slot.pusch import Pusch
from pallas_kernels.shared.schedule_rules import Limits
from pallas_kernels.shared.schedule_table import PER_UE, Columns

MAX_GROUPS = 192
_LARGEST = 2**31 - 2


def group_rows(groups: Any, max_groups: int, limits: Limits) -> list[Columns]:
    _check_list("groups", groups, UeGroup, max_groups)
    return [_checked_row(f"groups[{i}]", group, limits) for i, group in enumerate(groups)]


def pusch_rows(puschs: Any, max_groups: int, limits: Limits, **of_ues: Any) -> list[Columns]:
    """`of_ues` are columns with one value, or one for each UE of the whole list."""
    _check_list("puschs", puschs, Pusch, max_groups)
    ends = np.cumsum([0, *(len(pusch.mcs) for pusch in puschs)]).tolist()
    of_ues = {name: checks.one_or_each(name, x, ends[-1], "UEs") for name, x in of_ues.items()}
    return [
        _checked_row(f"puschs[{i}]", pusch.group, limits)._replace(
            **_coding_of(pusch), **{name: x[ends[i] : ends[i + 1]] for name, x in of_ues.items()}
        )
        for i, pusch in enumerate(puschs)
    ]


def padded_columns(
    rows: Sequence[Columns], cells: Any, max_groups: int, limits: Limits
) -> dict[str, Any]:
    cells = checks.integers("cells", cells, 0, _LARGEST)
    cells = checks.one_or_each("cells", cells, len(rows), "groups")
    rows = [row._replace(cell=cell) for row, cell in zip(rows, cells, strict=True)]
    lengths, columns = limits.layout.list_lengths, {}
    for name in (name for name in Columns._fields if limits.max_ues or name not in PER_UE):
        entries, blank = [getattr(row, name) for row in rows], [0] * lengths.get(name, 0)
        xp: Any = jnp if checks.is_traced(entries) else np
        if blank:
            each = entries if xp is jnp else (np.asarray(entry).tolist() for entry in entries)
            entries = [[*entry, *blank][: len(blank)] for entry in each]
        columns[name] = xp.asarray(entries + [blank or 0] * (max_groups - len(rows)), np.int32)
    return columns


def _check_list(name: str, values: Any, kind: type, max_groups: int) -> None:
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
    needs = {
        "max_layers": group.num_layers,
        "max_positions": len(group.dmrs.positions),
        "max_dmrs_length": group.dmrs.length,
    }
    for keyword, need in needs.items():
        if need > (capacity := getattr(limits, keyword)):
            raise ValueError(f"{name} needs {keyword}={need} or more, got {capacity}; raise it")
    return row_of(group)


def _coding_of(pusch: Pusch) -> dict[str, Any]:
    names = "mcs", "rv", "overhead", "size", "base_graph", "lbrm_size"
    return {name: [x or 0 for x in getattr(pusch, name)] for name in names} | {
        "mcs_table": [MCS_TABLES.index(table) for table in pusch.mcs_table],
        "rnti": pusch.rnti,
        "data_n_id": pusch.n_id,
    }

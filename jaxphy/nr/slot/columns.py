"""From the arguments of `Schedule` to its table."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape
from jaxphy.nr.coding.sizes import MCS_TABLES
from jaxphy.nr.control.uci import UNITS, in_units
from jaxphy.nr.grid.dmrs import MAX_DMRS_SYMBOLS
from jaxphy.nr.grid.numerology import MAX_LAYERS, symbols_in_slot
from jaxphy.nr.slot.features import UNUSED
from jaxphy.nr.slot.listing import MAX_GROUPS
from pallas_kernels.shared.schedule_table import FEATURES, PER_UE, Columns, RowLayout

_WIDEST = (-(2**31), 2**31 - 2)  # Entries that are not in use may hold anything.
_FLAGS = "transform_precoding", "retransmission", "has_data", "ptrs_boost", "pi2_bpsk"


def check_columns(given: dict[str, Any], whole_pusch: Any, extended_cp: bool) -> Columns:
    """Fill in the defaults, and give every list its last axis."""
    features = {name: given.pop(name) for name in FEATURES}
    given |= _with_defaults(features, whole_pusch, given["mcs"] is not None)
    if given["num_symbols"] is None:
        given["num_symbols"] = symbols_in_slot(extended_cp)
    of_ues = {name: given.pop(name) for name in PER_UE if name in given}
    for name, count in (("ports", "num_layers"), ("dmrs_positions", "num_positions")):
        given[name] = as_lists(name, given[name])
        given[count] = given[name].shape[-1] if given[count] is None else given[count]
    given = {name: check_column(name, value) for name, value in given.items()}
    for name in ("n_id", "n_scid"):
        _check_entries(name, given[name], given["ports"].shape[-1])
    if of_ues["mcs"] is None:
        return Columns(**given)

    layers = of_ues.pop("layers_per_ue")
    layers = given["num_layers"][..., None] if layers is None else as_lists("layers_per_ue", layers)
    if isinstance(name := of_ues["mcs_table"], str):
        checks.choice("mcs_table", name, MCS_TABLES)
        of_ues["mcs_table"] = MCS_TABLES.index(name)
    if of_ues["rnti"] is None:
        of_ues["rnti"] = np.arange(1, layers.shape[-1] + 1)[None]
    for name, value in of_ues.items():
        column = check_column(name, value)
        given[name] = column[:, None] if column.ndim == layers.shape[-1] == 1 else column
        _check_entries(name, given[name], layers.shape[-1])
    return Columns(**given, layers_per_ue=check_column("layers_per_ue", layers))


def check_column(name: str, value: Any) -> Any:
    if name in UNITS:
        value = checks.array(name, value, "iuf").astype(np.float32)
        return in_units(jnp if checks.is_traced(value) else np, name, value)
    if name in _FLAGS and type(value) is not int:
        value = checks.array(name, value, "biufc")
        value = value.astype(np.int32) if value.dtype == bool else value
    return checks.integers(name, value, *_WIDEST)


def as_lists(name: str, value: Any) -> Any:
    longest = MAX_DMRS_SYMBOLS if name == "dmrs_positions" else MAX_LAYERS
    lists = checks.array(name, value)
    lists = lists.reshape(lists.shape or (1,))
    if not 1 <= lists.shape[-1] <= longest:
        raise ValueError(
            f"{name} must list 1 to {longest} entries on its last axis, got shape {lists.shape}"
        )
    return lists


def _with_defaults(features: dict[str, Any], whole_pusch: Any, has_mcs: bool) -> dict[str, Any]:
    """All of them, or none."""
    used = {name: x for name, x in features.items() if x is not None}
    if used and whole_pusch is not None and not whole_pusch:
        raise ValueError(f"the column {next(iter(used))} needs whole_pusch=True; leave that out")
    if not (used or (whole_pusch is not None and checks.flag("whole_pusch", whole_pusch))):
        return {}
    if not has_mcs:
        raise ValueError(f"{next(iter(used), 'whole_pusch')} needs the column mcs")
    return {name: x / UNITS[name] if name in UNITS else x for name, x in UNUSED.items()} | used


def _check_entries(name: str, column: Any, width: int) -> None:
    # A flat list could mean either the groups or the entries of each.
    if column.ndim == 1 or column.shape[-1:] not in ((), (1,), (width,)):
        shapes = " or ".join(f"[..., group, {n}]" for n in sorted({1, width}))
        raise ValueError(
            f"{name} must be one value, or of shape {shapes}, got {column.shape}; "
            f"for one a group, pass {name}[:, None]"
        )


def pack_columns(layout: RowLayout, given: Columns) -> Any:
    columns = {name: x for name, x in given._asdict().items() if x is not None}
    lists = layout.list_lengths
    rows = common_batch_shape(
        **{name: v.shape[:-1] if name in lists else v.shape for name, v in columns.items()}
    ) or (1,)
    if not 1 <= rows[-1] <= MAX_GROUPS:
        raise ValueError(
            f"a schedule has 1 to {MAX_GROUPS} rows on the last axis of num_prb, got shape {rows}; "
            "pad with num_prb=0, or split the cells among several schedules"
        )
    return layout.pack(jnp if checks.is_traced(columns) else np, columns, rows)

"""A slot's schedule: a padded table of UE groups, in which only the capacities are static."""

from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape
from jaxphy._core.struct import Struct, static
from jaxphy.nr.coding.layout import MAX_CAPACITY
from jaxphy.nr.coding.sizes import MCS_TABLES, McsTable
from jaxphy.nr.grid.dmrs import MAX_DMRS_SYMBOLS
from jaxphy.nr.grid.group import Integers, UeGroup
from jaxphy.nr.grid.limits import check_limits, limits_of
from jaxphy.nr.grid.numerology import MAX_LAYERS, MAX_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.slot.blocks import block_columns, claimed_sizes
from jaxphy.nr.slot.listing import MAX_GROUPS, group_rows, padded_columns, pusch_rows
from jaxphy.nr.slot.pusch import Pusch
from jaxphy.nr.slot.rules import check_rows
from pallas_kernels.shared.schedule_rules import Limits
from pallas_kernels.shared.schedule_table import PER_UE, Columns, RowLayout
from pallas_kernels.shared.sizes import ceil_div

_WIDEST = (-(2**31), 2**31 - 2)  # Entries that are not in use may hold anything.


class _Column:
    """A column of the table, as an attribute."""

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, schedule: "Schedule | None", _: type) -> Any:
        if schedule is None:
            return self
        column = _layout(schedule).column(schedule.table, self._name)
        return checks.leaf(column, np.int32) if isinstance(column, np.ndarray) else column


class Schedule(Struct):
    """The UE groups of one slot, in one or more cells. `from_pusch` builds one from a list.

    The only leaf is `table`, an int32 array with a row for each group, so a new schedule of the
    same shape never recompiles. The arguments are its columns, and can be read back as attributes.
    They broadcast to `[..., group]`, or to lists `[..., group, layer or position or ue]`. A row
    with `num_prb=0` is padding. Its other entries are ignored, as are those past the end of a list.

    Attributes:
        config_type: The DM-RS type of every group. Static.
        max_dmrs_length: 2 if any group may have double symbols, which is slower; else 1. Static.
        max_layers: The width of `ports`, and the layers of the estimate. Static.
        max_positions: Likewise for `dmrs_positions`. Static.
        max_ues: Likewise for `layers_per_ue`; 0 without `mcs`, for estimation alone. Static.
        max_total_prb: The receiver's room for the sum of `num_prb`. None is twice the PRBs of all
            cells, and 550 more. Static.
        max_bits: Its room for the sum of the block sizes. None is what the grid can carry. Static.
        cell: Which cell's grid holds the group.
        start_prb: The first PRB, counted from common resource block 0.
        num_prb: The width of the allocation, 1 to 275.
        start_symbol, num_symbols, slot_number: As in `UeGroup`.
        num_layers: How many of the row's `ports` are in use; by default all.
        num_positions: How many of its `dmrs_positions` are in use; by default all.
        dmrs_length: 1 for single symbols, or 2 for double ones.
        num_cdm_groups_without_data: As in `Dmrs`.
        prg_size: As in `UeGroup`, with 0 for the whole allocation.
        transform_precoding: 0 or 1. With it, each layer is a UE.
        hopping: With transform precoding: 0 for none, 1 for group and 2 for sequence hopping.
        ports: The DM-RS port of each layer.
        n_id: As in `UeGroup`: one value, `[..., group, 1]` or `[..., group, layer]`.
        n_scid: Likewise.
        dmrs_positions: The first symbol of each single or double symbol, ascending.
        layers_per_ue: A list, ended by zeros. None is one UE, whose columns may be `[group]`.
        mcs, rv, overhead, rnti: As in `Pusch`: one value, `[..., group, 1]` or `[..., group, ue]`.
        data_n_id: Likewise, for the `n_id` of `Pusch`.
        mcs_table: Likewise, as 0, 1 or 2 for "qam64", "qam256" and "qam64LowSE"; or one name.
        size, base_graph, lbrm_size: Likewise, with 0 for None.
        process, retransmission: Likewise, as in `BlockTable`.

    Raises:
        ValueError: A row breaks a rule of `UeGroup` or `Pusch`, or two share a resource element.
            If any column is traced, the calls that take the schedule flag those rows instead.
    """

    config_type: int = static()
    max_dmrs_length: int = static()
    max_layers: int = static()
    max_positions: int = static()
    max_ues: int = static()
    max_total_prb: int | None = static()
    max_bits: int | None = static()
    table: Int32[Array, "... group entry"]

    cell = _Column()
    start_prb = _Column()
    num_prb = _Column()
    num_layers = _Column()
    num_positions = _Column()
    prg_size = _Column()
    dmrs_length = _Column()
    num_cdm_groups_without_data = _Column()
    slot_number = _Column()
    transform_precoding = _Column()
    hopping = _Column()
    start_symbol = _Column()
    num_symbols = _Column()
    ports = _Column()
    n_id = _Column()
    n_scid = _Column()
    dmrs_positions = _Column()
    layers_per_ue = _Column()
    mcs = _Column()
    mcs_table = _Column()
    rv = _Column()
    overhead = _Column()
    size = _Column()
    base_graph = _Column()
    lbrm_size = _Column()
    rnti = _Column()
    data_n_id = _Column()
    process = _Column()
    retransmission = _Column()

    def __init__(
        self,
        *,
        start_prb: Integers,
        num_prb: Integers,
        dmrs_positions: Integers,
        ports: Integers = (0,),
        cell: Integers = 0,
        num_layers: Integers | None = None,
        num_positions: Integers | None = None,
        dmrs_length: Integers = 1,
        num_cdm_groups_without_data: Integers = 2,
        slot_number: Integers = 0,
        n_id: Integers = 0,
        n_scid: Integers = 0,
        prg_size: Integers = 0,
        transform_precoding: Integers = 0,
        hopping: Integers = 0,
        start_symbol: Integers = 0,
        num_symbols: Integers = SYMBOLS_PER_SLOT,
        layers_per_ue: Integers | None = None,
        mcs: Integers | None = None,
        mcs_table: McsTable | Integers = "qam64",
        rv: Integers = 0,
        overhead: Integers = 0,
        size: Integers = 0,
        base_graph: Integers = 0,
        lbrm_size: Integers = 0,
        rnti: Integers | None = None,
        data_n_id: Integers = 1,
        process: Integers = -1,
        retransmission: Integers = False,
        config_type: int = 1,
        max_dmrs_length: int = 1,
        max_total_prb: int | None = None,
        max_bits: int | None = None,
    ) -> None:
        arguments = locals()
        given = _check_columns({name: arguments[name] for name in Columns._fields})
        widths = (x.shape[-1] for x in (given.ports, given.dmrs_positions))
        max_ues = 0 if mcs is None else given.layers_per_ue.shape[-1]
        limits = check_limits(config_type, max_dmrs_length, *widths, max_ues)  # type: ignore[call-arg]
        table = _pack(limits.layout, given)
        if not checks.is_traced(table):
            check_rows(limits, limits.layout.unpack(table))
            # It stays on the host, for the checks of a call, which also transfers it most quickly.
            table = np.ascontiguousarray(table)
            table.flags.writeable = False
        self._set(
            config_type=limits.config_type,
            max_dmrs_length=limits.max_dmrs_length,
            **limits.layout._asdict(),
            max_total_prb=_room("max_total_prb", max_total_prb, MAX_GROUPS * MAX_PRB),
            max_bits=_room("max_bits", max_bits, MAX_CAPACITY),
            table=table,
        )

    @classmethod
    def from_pusch(
        cls,
        puschs: Sequence[Pusch],
        cells: Integers = 0,
        *,
        process: Integers = -1,
        retransmission: Integers = False,
        max_groups: int = MAX_GROUPS,
        max_layers: int = 4,
        max_positions: int = 2,
        max_dmrs_length: int = 1,
        config_type: int = 1,
        max_total_prb: int | None = None,
        max_bits: int | None = None,
    ) -> Self:
        """Give each `Pusch` a row, in order, and pad the table to fixed capacities.

        Schedules with the same capacities share one compilation, whatever their groups.

        Args:
            puschs: Any number of them up to `max_groups`, none of them a batch.
            cells: The cell of each, or one for all.
            process: The HARQ process of each UE of the whole list in a `SoftPool`, or −1 for none.
            retransmission: For each UE, or for all: whether to combine with what that holds.
            max_groups, max_layers, max_positions, max_dmrs_length, config_type: As in
                `from_groups`.
            max_total_prb, max_bits: As in `Schedule`.
        """
        max_groups = checks.static_int("max_groups", max_groups, 1, MAX_GROUPS)
        limits = check_limits(config_type, max_dmrs_length, max_layers, max_positions, max_layers)
        harq = {"process": process, "retransmission": retransmission}
        harq = {name: _integers(name, value) for name, value in harq.items()}
        rows = pusch_rows(puschs, max_groups, limits, **harq)
        return cls(
            **padded_columns(rows, cells, max_groups, limits),
            config_type=config_type,
            max_dmrs_length=max_dmrs_length,
            max_total_prb=max_total_prb,
            max_bits=max_bits,
        )

    @classmethod
    def from_groups(
        cls,
        groups: Sequence[UeGroup],
        cells: Integers = 0,
        *,
        max_groups: int = MAX_GROUPS,
        max_layers: int = 4,
        max_positions: int = 2,
        max_dmrs_length: int = 1,
        config_type: int = 1,
    ) -> Self:
        """`from_pusch` for groups without their coding, which is enough for `estimate_schedule`.

        Schedules with the same keyword arguments share one compilation, whatever their groups.

        Args:
            groups: Any number of `UeGroup`s up to `max_groups`, none of them a batch.
            cells: The cell of each group, or one for all.
            max_groups: The rows of the table, up to 192.
            max_layers: The most layers in a group, and so in the estimate.
            max_positions: Likewise for DM-RS positions.
            max_dmrs_length: 2 if any group may have double symbols.
            config_type: The DM-RS type of every group.
        """
        max_groups = checks.static_int("max_groups", max_groups, 1, MAX_GROUPS)
        limits = check_limits(config_type, max_dmrs_length, max_layers, max_positions, max_ues=0)
        columns = padded_columns(group_rows(groups, max_groups, limits), cells, max_groups, limits)
        return cls(**columns, config_type=config_type, max_dmrs_length=max_dmrs_length)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The axes before that of the groups."""
        return self.table.shape[:-2]

    @property
    def block_size(self) -> Int32[Array, "... group ue"]:
        """The bits of each UE's transport block, or 0 where there is no UE."""
        check_coded(self)
        xp: Any = jnp if checks.is_traced(self.table) else np
        rows = columns_of(self)
        return claimed_sizes(xp, rows, block_columns(xp, rows, self.config_type)["size"])

    @property
    def first_byte(self) -> Int32[Array, "... group ue"]:
        """Where each block starts when all are packed end to end, in whole bytes."""
        lengths = ceil_div(self.block_size, 8)
        flat = lengths.reshape(*self.batch_shape, lengths.shape[-2] * lengths.shape[-1])
        return flat.cumsum(axis=-1, dtype=np.int32).reshape(lengths.shape) - lengths

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some columns changed, checked like a new one.

        Given `ports` or `dmrs_positions` of another width, groups that all used the whole of the
        old list use the whole of the new one. An identity that a group's layers share is kept.
        """
        columns = columns_of(self)
        kept = {name: x for name, x in columns._asdict().items() if x.shape[-1]}
        for name, count in (("ports", "num_layers"), ("dmrs_positions", "num_positions")):
            width = kept[name].shape[-1]
            if name not in changes or _lists(name, changes[name]).shape[-1] == width:
                continue
            if checks.is_traced(self.table):
                if count not in changes:
                    raise ValueError(
                        f"{name} changes its width in a traced schedule; pass {count} as well"
                    )
                continue
            in_use = (np.arange(width) < kept[count][..., None]) & (columns.num_prb > 0)[..., None]
            if in_use[columns.num_prb > 0].all():
                kept[count] = None
            for identity in ("n_id", "n_scid") if name == "ports" else ():
                if (kept[identity] == kept[identity][..., :1])[in_use].all():
                    kept[identity] = kept[identity][..., :1]
        if self.max_ues == 1:
            del kept["layers_per_ue"]  # A lone UE has all the layers.
        names = "config_type", "max_dmrs_length", "max_total_prb", "max_bits"
        statics = {name: getattr(self, name) for name in names}
        return type(self)(**(kept | statics | changes))


def check_schedule(schedule: Any) -> None:
    """Tree maps bypass the constructor, and the kernels rely on the table's type and shape."""
    checks.instance(
        "schedule", schedule, Schedule, "build one with nr.Schedule.from_pusch or from_groups"
    )
    checks.leaves_of_type("schedule", schedule, "int32", "change it with schedule.replace")
    shape, width = schedule.table.shape, _layout(schedule).width
    if len(shape) < 2 or shape[-1] != width or not 1 <= shape[-2] <= MAX_GROUPS:
        raise ValueError(
            f"the table of schedule must be [..., group, {width}] with 1 to {MAX_GROUPS} groups, "
            f"got shape {shape}; change it with schedule.replace"
        )


def check_coded(schedule: Any) -> None:
    check_schedule(schedule)
    if not schedule.max_ues:
        raise ValueError(
            "schedule has no MCS, so it serves only estimate_schedule; build it with "
            "nr.Schedule.from_pusch, or give it the column mcs"
        )


def columns_of(schedule: Schedule) -> Columns:
    """NumPy arrays if the schedule is concrete."""
    table = schedule.table
    return _layout(schedule).unpack(table if checks.is_traced(table) else np.asarray(table))


def schedule_limits(schedule: Schedule) -> Limits:
    return limits_of(schedule.config_type, schedule.max_dmrs_length, *_layout(schedule))


def _layout(schedule: Schedule) -> RowLayout:
    return RowLayout(schedule.max_layers, schedule.max_positions, schedule.max_ues)


def _room(name: str, value: Any, most: int) -> int | None:
    return None if value is None else checks.static_int(name, checks.whole(value), 1, most)


def _check_columns(given: dict[str, Any]) -> Columns:
    """Fill in the defaults, and give every list its last axis."""
    of_ues = {name: given.pop(name) for name in PER_UE}
    for name, count in (("ports", "num_layers"), ("dmrs_positions", "num_positions")):
        given[name] = _lists(name, given[name])
        given[count] = given[name].shape[-1] if given[count] is None else given[count]
    given = {name: _integers(name, value) for name, value in given.items()}
    for name in ("n_id", "n_scid"):
        _check_entries(name, given[name], given["ports"].shape[-1])
    if of_ues["mcs"] is None:
        return Columns(**given)

    layers = of_ues.pop("layers_per_ue")
    layers = given["num_layers"][..., None] if layers is None else _lists("layers_per_ue", layers)
    if isinstance(name := of_ues["mcs_table"], str):
        checks.choice("mcs_table", name, MCS_TABLES)
        of_ues["mcs_table"] = MCS_TABLES.index(name)
    if of_ues["rnti"] is None:
        of_ues["rnti"] = np.arange(1, layers.shape[-1] + 1)[None]
    for name, value in of_ues.items():
        column = _integers(name, value)
        given[name] = column[:, None] if column.ndim == layers.shape[-1] == 1 else column
        _check_entries(name, given[name], layers.shape[-1])
    return Columns(**given, layers_per_ue=_integers("layers_per_ue", layers))


def _integers(name: str, value: Any) -> Any:
    if name in ("transform_precoding", "retransmission") and type(value) is not int:
        value = checks.array(name, value, "biufc")
        value = value.astype(np.int32) if value.dtype == bool else value
    return checks.integers(name, value, *_WIDEST)


def _lists(name: str, value: Any) -> Any:
    longest = MAX_DMRS_SYMBOLS if name == "dmrs_positions" else MAX_LAYERS
    lists = checks.array(name, value)
    lists = lists.reshape(lists.shape or (1,))
    if not 1 <= lists.shape[-1] <= longest:
        raise ValueError(
            f"{name} must list 1 to {longest} entries on its last axis, got shape {lists.shape}"
        )
    return lists


def _check_entries(name: str, column: Any, width: int) -> None:
    # A flat list could mean either the groups or the entries of each.
    if column.ndim == 1 or column.shape[-1:] not in ((), (1,), (width,)):
        shapes = " or ".join(f"[..., group, {n}]" for n in sorted({1, width}))
        raise ValueError(
            f"{name} must be one value, or of shape {shapes}, got {column.shape}; "
            f"for one a group, pass {name}[:, None]"
        )


def _pack(layout: RowLayout, given: Columns) -> Any:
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

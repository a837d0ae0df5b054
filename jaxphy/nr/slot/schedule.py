"""A slot's schedule: a padded table of UE groups, in which only the capacities are static."""

from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Int32

from jaxphy._core import checks
from jaxphy._core.struct import Struct, static
from jaxphy.nr.coding.layout import MAX_CAPACITY
from jaxphy.nr.coding.sizes import McsTable
from jaxphy.nr.control.uci import from_units
from jaxphy.nr.grid.group import Integers, UeGroup
from jaxphy.nr.grid.limits import check_limits, limits_of
from jaxphy.nr.grid.numerology import MAX_PRB
from jaxphy.nr.slot.blocks import claimed_sizes, contents_of
from jaxphy.nr.slot.columns import as_lists, check_column, check_columns, pack_columns
from jaxphy.nr.slot.listing import (
    MAX_GROUPS,
    check_list,
    group_rows,
    needs_whole_pusch,
    padded_columns,
    pusch_rows,
)
from jaxphy.nr.slot.pusch import Pusch
from jaxphy.nr.slot.rules import check_rows
from pallas_kernels.shared.schedule_rules import Limits
from pallas_kernels.shared.schedule_table import Columns, RowLayout
from pallas_kernels.shared.sizes import ceil_div


class _Column:
    """A column of the table, as an attribute."""

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, schedule: "Schedule | None", _: type) -> Any:
        if schedule is None:
            return self
        if self._name not in _layout(schedule).names:
            return None
        (column,) = from_units(
            {self._name: _layout(schedule).column(schedule.table, self._name)}
        ).values()
        return checks.leaf(column, column.dtype) if isinstance(column, np.ndarray) else column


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
        whole_pusch: Whether the table has the columns from `continues` on, which makes the calls
            slower. None is True if any of them is given. Static.
        extended_cp: As in `UeGroup`, for every group. Static.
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
        continues: 0 if a row starts a PUSCH. 1 if it is a further run of PRBs of the PUSCH in the
            row before, and 2 if it is the second hop. It repeats that row's UEs and ports.
        has_data, pi2_bpsk, tpmi, num_antenna_ports: As in `Pusch`, for each UE, with a `tpmi` of
            −1 for None.
        num_ack_bits, num_csi1_bits, num_csi2_bits, beta_ack, beta_csi1, beta_csi2, alpha: As in
            `Uci`, for each UE.
        ptrs_time_density, ptrs_frequency_density, ptrs_re_offset, ptrs_port, ptrs_boost: As in
            `Ptrs`, for each UE, with a time density of 0 for none and a port of −1 for None.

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
    whole_pusch: bool = static()
    extended_cp: bool = static()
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
    continues = _Column()
    has_data = _Column()
    num_ack_bits = _Column()
    num_csi1_bits = _Column()
    num_csi2_bits = _Column()
    beta_ack = _Column()
    beta_csi1 = _Column()
    beta_csi2 = _Column()
    alpha = _Column()
    ptrs_time_density = _Column()
    ptrs_frequency_density = _Column()
    ptrs_re_offset = _Column()
    ptrs_port = _Column()
    ptrs_boost = _Column()
    pi2_bpsk = _Column()
    tpmi = _Column()
    num_antenna_ports = _Column()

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
        num_symbols: Integers | None = None,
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
        continues: Integers | None = None,
        has_data: Integers | None = None,
        num_ack_bits: Integers | None = None,
        num_csi1_bits: Integers | None = None,
        num_csi2_bits: Integers | None = None,
        beta_ack: ArrayLike | Sequence[Any] | None = None,
        beta_csi1: ArrayLike | Sequence[Any] | None = None,
        beta_csi2: ArrayLike | Sequence[Any] | None = None,
        alpha: ArrayLike | Sequence[Any] | None = None,
        ptrs_time_density: Integers | None = None,
        ptrs_frequency_density: Integers | None = None,
        ptrs_re_offset: Integers | None = None,
        ptrs_port: Integers | None = None,
        ptrs_boost: Integers | None = None,
        pi2_bpsk: Integers | None = None,
        tpmi: Integers | None = None,
        num_antenna_ports: Integers | None = None,
        config_type: int = 1,
        max_dmrs_length: int = 1,
        max_total_prb: int | None = None,
        max_bits: int | None = None,
        whole_pusch: bool | None = None,
        extended_cp: bool = False,
    ) -> None:
        arguments = locals()
        given = check_columns(
            {name: arguments[name] for name in Columns._fields}, whole_pusch, extended_cp
        )
        widths = given.ports.shape[-1], given.dmrs_positions.shape[-1]
        max_ues = 0 if mcs is None else given.layers_per_ue.shape[-1]
        limits = check_limits(
            config_type, max_dmrs_length, *widths, max_ues, given.continues is not None, extended_cp
        )
        table = pack_columns(limits.layout, given)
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
            extended_cp=extended_cp,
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
        whole_pusch: bool | None = None,
    ) -> Self:
        """Give each `Pusch` a row for each of its pieces, in order, and pad to fixed capacities.

        Schedules with the same capacities share one compilation, whatever their groups.

        Args:
            puschs: Any number of them up to `max_groups`, none of them a batch.
            cells: The cell of each, or one for all.
            process: The HARQ process of each UE of the whole list in a `SoftPool`, or −1 for none.
            retransmission: For each UE, or for all: whether to combine with what that holds.
            max_groups, max_layers, max_positions, max_dmrs_length, config_type: As in
                `from_groups`.
            max_total_prb, max_bits: As in `Schedule`.
            whole_pusch: Whether there is room for UCI, PT-RS, pieces, π/2-BPSK and codebooks. None
                is True if the list needs it, so a stream of slots may compile twice.
        """
        max_groups = checks.static_int("max_groups", max_groups, 1, MAX_GROUPS)
        check_list("puschs", puschs, Pusch, max_groups)
        whole_pusch = any(map(needs_whole_pusch, puschs)) if whole_pusch is None else whole_pusch
        extended_cp = bool(puschs) and puschs[0].group.extended_cp
        widths = max_dmrs_length, max_layers, max_positions, max_layers
        limits = check_limits(config_type, *widths, whole_pusch, extended_cp)
        harq = {"process": process, "retransmission": retransmission}
        harq = {name: check_column(name, value) for name, value in harq.items()}
        rows = pusch_rows(puschs, cells, max_groups, limits, **harq)
        return cls(
            **padded_columns(rows, max_groups, limits),
            config_type=config_type,
            max_dmrs_length=max_dmrs_length,
            max_total_prb=max_total_prb,
            max_bits=max_bits,
            extended_cp=extended_cp,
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
        check_list("groups", groups, UeGroup, max_groups)
        extended_cp = bool(groups) and groups[0].extended_cp
        widths = max_dmrs_length, max_layers, max_positions, 0
        limits = check_limits(config_type, *widths, False, extended_cp)
        return cls(
            **padded_columns(group_rows(groups, cells, limits), max_groups, limits),
            config_type=config_type,
            max_dmrs_length=max_dmrs_length,
            extended_cp=extended_cp,
        )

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
        return claimed_sizes(xp, rows, contents_of(xp, rows, self.config_type).blocks["size"])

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
        kept = from_units(
            {n: x for n, x in columns._asdict().items() if x is not None and x.shape[-1]}
        )
        for name, count in (("ports", "num_layers"), ("dmrs_positions", "num_positions")):
            width = kept[name].shape[-1]
            if name not in changes or as_lists(name, changes[name]).shape[-1] == width:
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
        names = "config_type", "max_dmrs_length", "max_total_prb", "max_bits", "extended_cp"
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
    return limits_of(
        schedule.config_type, schedule.max_dmrs_length, *_layout(schedule), schedule.extended_cp
    )


def _layout(schedule: Schedule) -> RowLayout:
    return RowLayout(
        schedule.max_layers, schedule.max_positions, schedule.max_ues, schedule.whole_pusch
    )


def _room(name: str, value: Any, most: int) -> int | None:
    return None if value is None else checks.static_int(name, checks.whole(value), 1, most)

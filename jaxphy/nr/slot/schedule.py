"""A slot's schedule: a padded table of UE groups, in which only the capacities are static."""

from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape
from jaxphy._core.struct import Struct, static
from jaxphy.nr.grid.dmrs import HOPPING_MODES, MAX_DMRS_SYMBOLS
from jaxphy.nr.grid.group import Integers, UeGroup, check_group
from jaxphy.nr.grid.numerology import MAX_LAYERS
from jaxphy.nr.slot.rules import check_rows, limits_of
from pallas_kernels.shared.schedule_rules import Limits
from pallas_kernels.shared.schedule_table import Columns, RowLayout

MAX_GROUPS = 192
_WIDEST = (-(2**31), 2**31 - 2)  # Entries that are not in use may hold anything.


class _Column:
    """A column of the table, as an attribute."""

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, schedule: "Schedule | None", _: type) -> Any:
        return self if schedule is None else _layout(schedule).column(schedule.table, self._name)


class Schedule(Struct):
    """The UE groups of one slot, in one or more cells. `from_groups` builds one from `UeGroup`s.

    The only leaf is `table`, an int32 array with a row for each group, so a new schedule of the
    same shape never recompiles. The arguments are its columns, and can be read back as attributes.
    They broadcast to `[..., group]`, or to `[..., group, layer]` and `[..., group, position]`. A
    row with `num_prb=0` is padding. Its other entries are ignored, as are those past a row's
    `num_layers` and `num_positions`.

    Attributes:
        config_type: The DM-RS type of every group. Static.
        max_dmrs_length: 2 if any group may have double symbols, which is slower; else 1. Static.
        max_layers: The width of `ports`, and the layers of the estimate. Static.
        max_positions: Likewise for `dmrs_positions`. Static.
        cell: Which cell's grid holds the group.
        start_prb: The first PRB, counted from common resource block 0.
        num_prb: The width of the allocation, 1 to 275.
        num_layers: How many of the row's `ports` are in use; by default all.
        num_positions: How many of its `dmrs_positions` are in use; by default all.
        dmrs_length: 1 for single symbols, or 2 for double ones.
        num_cdm_groups_without_data: As in `Dmrs`.
        slot_number: The slot in the frame.
        prg_size: As in `UeGroup`, with 0 for the whole allocation.
        transform_precoding: 0 or 1. With it, each layer is a UE.
        hopping: With transform precoding: 0 for none, 1 for group and 2 for sequence hopping.
        ports: The DM-RS port of each layer.
        n_id: As in `UeGroup`: one value, `[..., group, 1]` or `[..., group, layer]`.
        n_scid: Likewise.
        dmrs_positions: The first symbol of each single or double symbol, ascending.

    Raises:
        ValueError: A row breaks a rule of `UeGroup`, or two share a PRB. If any column is traced,
            `estimate_schedule` flags them instead.
    """

    config_type: int = static()
    max_dmrs_length: int = static()
    max_layers: int = static()
    max_positions: int = static()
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
    ports = _Column()
    n_id = _Column()
    n_scid = _Column()
    dmrs_positions = _Column()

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
        config_type: int = 1,
        max_dmrs_length: int = 1,
    ) -> None:
        config_type = checks.static_int("config_type", config_type, 1, 2)
        max_dmrs_length = checks.static_int("max_dmrs_length", max_dmrs_length, 1, 2)
        ports = _lists("ports", ports)
        dmrs_positions = _lists("dmrs_positions", dmrs_positions)
        flags = checks.array("transform_precoding", transform_precoding, "biufc")
        given = Columns(
            cell=cell,
            start_prb=start_prb,
            num_prb=num_prb,
            num_layers=ports.shape[-1] if num_layers is None else num_layers,
            num_positions=dmrs_positions.shape[-1] if num_positions is None else num_positions,
            dmrs_length=dmrs_length,
            num_cdm_groups_without_data=num_cdm_groups_without_data,
            slot_number=slot_number,
            prg_size=prg_size,
            transform_precoding=flags.astype(np.int32) if flags.dtype == bool else flags,
            hopping=hopping,
            ports=ports,
            n_id=_identities("n_id", n_id, ports.shape[-1]),
            n_scid=_identities("n_scid", n_scid, ports.shape[-1]),
            dmrs_positions=dmrs_positions,
        )
        layout = RowLayout(ports.shape[-1], dmrs_positions.shape[-1])
        table = _pack(layout, given)
        if not checks.is_traced(table):
            check_rows(limits_of(layout, config_type, max_dmrs_length), layout.unpack(table))
        self._set(
            config_type=config_type,
            max_dmrs_length=max_dmrs_length,
            **layout._asdict(),
            table=checks.leaf(table, np.int32),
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
        """Give each group a row, in order, and pad the table to fixed capacities.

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
        capacities = {
            "max_layers": checks.static_int("max_layers", max_layers, 1, MAX_LAYERS),
            "max_positions": checks.static_int("max_positions", max_positions, 1, MAX_DMRS_SYMBOLS),
            "max_dmrs_length": checks.static_int("max_dmrs_length", max_dmrs_length, 1, 2),
        }
        if not isinstance(groups, Sequence):
            raise ValueError(f"groups must be a list of UeGroups, got {type(groups).__name__}")
        if len(groups) > max_groups:
            raise ValueError(
                f"got {len(groups)} groups for max_groups={max_groups}; raise it, or beyond "
                f"{MAX_GROUPS} split the cells among several schedules"
            )
        cell_of = checks.integers("cells", cells, 0, _WIDEST[1])
        if cell_of.shape not in ((), (len(groups),)):
            raise ValueError(
                f"cells must be one value, or one for each of the {len(groups)} groups, got shape "
                f"{cell_of.shape}"
            )
        for index, group in enumerate(groups):
            _check_fits(f"groups[{index}]", group, config_type, capacities)

        xp: Any = jnp if checks.is_traced(groups, cell_of) else np
        cell_of = xp.broadcast_to(cell_of, (len(groups),))
        rows = [_row(group, cell) for group, cell in zip(groups, cell_of, strict=True)]
        lengths = RowLayout(max_layers, max_positions).list_lengths
        columns = {
            name: _padded(xp, [getattr(row, name) for row in rows], max_groups, lengths.get(name))
            for name in Columns._fields
        }
        return cls(**columns, config_type=config_type, max_dmrs_length=max_dmrs_length)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The axes before that of the groups."""
        return self.table.shape[:-2]

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some columns changed, checked like a new one.

        Given `ports` or `dmrs_positions` of another width, groups that all used the whole of the
        old list use the whole of the new one. An identity that a group's layers share is kept.
        """
        columns = columns_of(self)
        kept = columns._asdict()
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
        statics = {"config_type": self.config_type, "max_dmrs_length": self.max_dmrs_length}
        return type(self)(**(kept | statics | changes))


def check_schedule(schedule: Any) -> None:
    """Tree maps bypass the constructor, and the kernels rely on the table's type and shape."""
    checks.instance("schedule", schedule, Schedule, "build one with nr.Schedule.from_groups")
    checks.leaves_of_type("schedule", schedule, "int32", "change it with schedule.replace")
    shape, width = schedule.table.shape, _layout(schedule).width
    if len(shape) < 2 or shape[-1] != width or not 1 <= shape[-2] <= MAX_GROUPS:
        raise ValueError(
            f"the table of schedule must be [..., group, {width}] with 1 to {MAX_GROUPS} groups, "
            f"got shape {shape}; change it with schedule.replace"
        )


def columns_of(schedule: Schedule) -> Columns:
    """NumPy arrays if the schedule is concrete."""
    table = schedule.table
    return _layout(schedule).unpack(table if checks.is_traced(table) else np.asarray(table))


def schedule_limits(schedule: Schedule) -> Limits:
    return limits_of(_layout(schedule), schedule.config_type, schedule.max_dmrs_length)


def _layout(schedule: Schedule) -> RowLayout:
    return RowLayout(schedule.max_layers, schedule.max_positions)


def _lists(name: str, value: Any) -> Any:
    longest = MAX_LAYERS if name == "ports" else MAX_DMRS_SYMBOLS
    lists = checks.array(name, value)
    lists = lists.reshape(lists.shape or (1,))
    if not 1 <= lists.shape[-1] <= longest:
        raise ValueError(
            f"{name} must list 1 to {longest} entries on its last axis, got shape {lists.shape}"
        )
    return lists


def _identities(name: str, value: Any, max_layers: int) -> Any:
    identities = checks.array(name, value)
    # A flat list could mean either the groups or the layers.
    if identities.ndim == 1 or identities.shape[-1:] not in ((), (1,), (max_layers,)):
        raise ValueError(
            f"{name} must be one value, or of shape [..., group, 1] or [..., group, {max_layers}], "
            f"got {identities.shape}; for one a group, pass {name}[:, None]"
        )
    return identities


def _pack(layout: RowLayout, given: Columns) -> Any:
    columns = {name: checks.integers(name, v, *_WIDEST) for name, v in given._asdict().items()}
    lists = layout.list_lengths
    rows = common_batch_shape(
        **{name: v.shape[:-1] if name in lists else v.shape for name, v in columns.items()}
    ) or (1,)
    if not 1 <= rows[-1] <= MAX_GROUPS:
        raise ValueError(
            f"a schedule has 1 to {MAX_GROUPS} rows on the last axis of num_prb, got shape {rows}; "
            "pad with num_prb=0, or split the cells among several schedules"
        )
    return layout.pack(jnp if checks.is_traced(columns) else np, Columns(**columns), rows)


def _check_fits(name: str, group: Any, config_type: int, capacities: dict[str, int]) -> None:
    checks.instance(name, group, UeGroup, "build each with nr.UeGroup")
    check_group(group)
    if group.batch_shape:
        raise ValueError(f"{name} is a batch of shape {group.batch_shape}; list its groups singly")
    if group.dmrs.config_type != config_type:
        raise ValueError(
            f"{name} has DM-RS type {group.dmrs.config_type} but config_type is {config_type!r}; "
            "make one schedule for each type"
        )
    needs = (group.num_layers, len(group.dmrs.positions), group.dmrs.length)
    for (keyword, capacity), need in zip(capacities.items(), needs, strict=True):
        if need > capacity:
            raise ValueError(f"{name} needs {keyword}={need} or more, got {capacity}; raise it")


def _row(group: UeGroup, cell: Any) -> Columns:
    dmrs = group.dmrs
    return Columns(
        cell=cell,
        start_prb=group.start_prb,
        num_prb=group.num_prb,
        num_layers=group.num_layers,
        num_positions=len(dmrs.positions),
        dmrs_length=dmrs.length,
        num_cdm_groups_without_data=dmrs.num_cdm_groups_without_data,
        slot_number=group.slot_number,
        prg_size=group.prg_size or 0,
        transform_precoding=int(dmrs.transform_precoding),
        hopping=HOPPING_MODES.index(dmrs.hopping),
        ports=group.ports,
        n_id=group.n_id,
        n_scid=group.n_scid,
        dmrs_positions=dmrs.positions,
    )


def _padded(xp: Any, entries: list[Any], num_rows: int, length: int | None) -> Any:
    rows = [xp.asarray(entry, np.int32) for entry in entries]
    if length:
        rows = [xp.concatenate([row, np.zeros(length - len(row), np.int32)]) for row in rows]
    padding = np.zeros((num_rows - len(rows), *([length] if length else [])), np.int32)
    return xp.concatenate([*(row[None] for row in rows), padding])

"""The checks of `receive_schedule` and `transmit_schedule`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxphy._core import checks
from jaxphy.nr.coding.mixed import check_pool
from jaxphy.nr.coding.table import BlockTable
from jaxphy.nr.estimation.filters import Filters
from jaxphy.nr.grid.codebook import count_antenna_ports
from jaxphy.nr.grid.numerology import symbol_period
from jaxphy.nr.link.carriers import check_carriers
from jaxphy.nr.link.estimators import AUTO, awaits_spacing, is_named, spacing_for
from jaxphy.nr.slot.blocks import contents_of, has_ue
from jaxphy.nr.slot.cells import check_cells
from jaxphy.nr.slot.coded import room_for_bits
from jaxphy.nr.slot.geometry import Placed, room_for_prbs
from jaxphy.nr.slot.schedule import Schedule, check_coded, columns_of
from pallas_kernels.shared.sizes import ceil_div


class ScheduleArguments(NamedTuple):
    rx_grid: Array
    placed: Placed
    true_h: Array | None
    noise_var: Array | None
    offset: Array  # the expected one of each UE, in Hz
    spacing: Array | None  # None if a function's result will tell it

    @property
    def expected(self) -> Array:
        """In turns per symbol."""
        if self.spacing is None:
            return self.offset  # which is then zero
        offset, spacing = jnp.broadcast_arrays(self.offset, self.spacing[..., None])
        return offset * symbol_period(self.placed.source.extended_cp) / spacing


def check_schedule_arguments(
    rx_grid: Any,
    schedule: Schedule,
    estimator: Any,
    pool: Any,
    grid_start_prb: Any,
    noise_var: Any,
    expected_offset: Any,
    subcarrier_spacing: Any,
) -> ScheduleArguments:
    check_coded(schedule)
    rx_grid, placed = check_cells(rx_grid, schedule, grid_start_prb)
    check_room(placed)
    _check_harq(placed, pool)
    num_groups, name = schedule.table.shape[-2], "expected_frequency_offset"
    if noise_var is not None:
        noise_var = checks.variances("noise_var", noise_var)
        noise_var = _up_to("noise_var", noise_var, num_groups, schedule, of_ues=False)
    offset = checks.reals(name, 0.0 if expected_offset is None else expected_offset)
    offset = _up_to(name, offset, num_groups * schedule.max_ues, schedule, of_ues=True)
    true_h = _true_channel(estimator, rx_grid, schedule)
    awaits = awaits_spacing(estimator, subcarrier_spacing, expected_offset)
    spacing = None if awaits else spacing_for(estimator, subcarrier_spacing, schedule.extended_cp)
    return ScheduleArguments(rx_grid, placed, true_h, noise_var, offset, spacing)


def check_room(placed: Placed) -> None:
    """Refuse a concrete schedule that exceeds a capacity."""
    schedule, (max_bits, _) = placed.source, room_for_bits(placed)
    assert isinstance(schedule, Schedule)
    if checks.is_traced(schedule):
        return
    rows = columns_of(schedule)
    needs = {"max_total_prb": (rows.num_prb.sum(axis=-1).max(initial=0), room_for_prbs(placed))}
    if schedule.max_bits or rows.size.any():
        num_bytes = ceil_div(schedule.block_size, 8).sum(axis=(-2, -1))
        needs["max_bits"] = 8 * num_bytes.max(initial=0), max_bits
    for name, (need, room) in needs.items():
        if need > room:
            raise ValueError(f"the schedule needs {name}={need} or more, and has {room}; raise it")


def _host_table(placed: Placed) -> BlockTable:
    """The blocks of one concrete schedule."""
    schedule = placed.source
    assert isinstance(schedule, Schedule)
    groups = columns_of(schedule)
    columns, used = contents_of(np, groups, schedule.config_type).blocks, has_ue(groups)
    max_bits, max_coded_bits = room_for_bits(placed)
    rows = {
        name: np.pad(column[used], (0, used.size - used.sum())) for name, column in columns.items()
    }
    return BlockTable(**rows, max_bits=max_bits, max_coded_bits=max_coded_bits)


def check_ports(schedule: Schedule, num_antenna_ports: int) -> None:
    if checks.is_traced(schedule):
        return
    rows = columns_of(schedule)
    need = np.where(has_ue(rows), count_antenna_ports(np, rows), 0).sum(axis=-1).max(initial=0)
    if need > num_antenna_ports:
        raise ValueError(
            f"a group sends on {need} antenna ports; pass num_antenna_ports={need} or more"
        )


def _check_harq(placed: Placed, pool: Any) -> None:
    schedule = placed.source
    assert isinstance(schedule, Schedule)
    is_known = not (checks.is_traced(schedule, pool) or schedule.batch_shape)
    rows = columns_of(schedule) if is_known else None
    names_any = rows and (rows.process[has_ue(rows)] >= 0).any()
    check_pool(pool, _host_table(placed) if names_any else None, noun="UE")


def check_detector(schedule: Schedule) -> None:
    """A detector gets one PRB at a time, and so could not undo a DFT."""
    if checks.is_traced(schedule):
        return
    rows = columns_of(schedule)
    for row in np.argwhere((rows.transform_precoding == 1) & (rows.num_prb > 0))[:1]:
        raise ValueError(
            f"group {row[-1]} has transform precoding, which a schedule's detector cannot undo; "
            "pass an equalizer and a demapper instead, or use nr.receive"
        )


def _counts_in_use(schedule: Schedule) -> tuple[int, int]:
    """The groups and the UEs, up to the padding at the end. Those of a traced one are not known."""
    num_groups = schedule.table.shape[-2]
    if checks.is_traced(schedule):
        return num_groups, num_groups * schedule.max_ues
    rows = columns_of(schedule)
    ends = np.where(rows.num_prb != 0, np.arange(1, num_groups + 1), 0)
    return ends.max(initial=0), has_ue(rows).sum(axis=(-2, -1)).max(initial=0)


def _up_to(name: str, values: Any, count: int, schedule: Schedule, of_ues: bool) -> Any:
    """From one value or a list, which may leave out the padding, to `[..., count]`."""
    values = values.reshape(values.shape or (1,))
    length = values.shape[-1]
    if length != 1 and not max(least := _counts_in_use(schedule)[of_ues], 1) <= length <= count:
        noun = "UEs" if of_ues else "groups"
        without = "as it is traced" if checks.is_traced(schedule) else f"or {least} without"
        raise ValueError(
            f"{name} must be one value, or end in an axis for the schedule's {noun}: {count} with "
            f"its padding, {without}; got shape {values.shape}"
        )
    return values[..., np.minimum(np.arange(count), length - 1)]


def _true_channel(estimator: Any, rx_grid: Any, schedule: Schedule) -> Any:
    """None for an estimator."""
    if isinstance(estimator, jax.Array | np.ndarray):
        remedy = "; for an estimate at the positions, pass all of estimate_schedule's result"
        return check_carriers("the true channel", estimator, rx_grid, schedule, 1, remedy)
    has_name = is_named(estimator, AUTO) or is_named(estimator, "mmse")
    if not (
        has_name or isinstance(estimator, Filters) or callable(estimator) or hasattr(estimator, "h")
    ):
        given = repr(estimator) if isinstance(estimator, str) else type(estimator).__name__
        raise ValueError(
            "a schedule's estimator must be 'auto', 'mmse', Filters, a function of (rx_grid, "
            f"schedule) or the channel itself, got {given}; for others use nr.receive"
        )
    return None

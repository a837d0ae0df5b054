"""The grids of a schedule's cells."""

from typing import Any

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape
from jaxphy.nr.grid.numerology import MAX_COMMON_PRB
from jaxphy.nr.grid.received import check_grid, count_prbs, grid_shape, pad_slot
from jaxphy.nr.slot.geometry import Placed
from jaxphy.nr.slot.rules import check_inside
from jaxphy.nr.slot.schedule import Schedule, columns_of


def check_cells(rx_grid: Any, schedule: Schedule, grid_start_prb: Any) -> tuple[Any, Placed]:
    rx_grid = pad_slot(check_grid(rx_grid), schedule.extended_cp)
    shape, num_grid_prb = grid_shape(rx_grid), count_prbs(rx_grid)
    if len(shape) < 4 or shape[-4] == 0:
        raise ValueError(
            f"rx_grid must have the axes [..., cell, antenna, symbol, subcarrier], got shape "
            f"{shape}; for one cell, pass rx_grid[None]"
        )
    common_batch_shape(rx_grid=shape[:-4], schedule=schedule.batch_shape)
    return rx_grid, place_schedule(schedule, grid_start_prb, shape[-4], num_grid_prb)


def place_schedule(
    schedule: Schedule, grid_start_prb: Any, num_cells: int, num_grid_prb: int
) -> Placed:
    origins = checks.integers("grid_start_prb", grid_start_prb, 0, MAX_COMMON_PRB - 1)
    origins = origins.reshape(origins.shape or (1,))
    if origins.shape[-1] not in (1, num_cells):
        raise ValueError(
            f"grid_start_prb must be one value, or one for each of the {num_cells} cells on its "
            f"last axis, got shape {origins.shape}"
        )
    common_batch_shape(schedule=schedule.batch_shape, grid_start_prb=origins.shape[:-1])
    if not checks.is_traced(schedule, origins):
        check_inside(columns_of(schedule), origins, num_cells, num_grid_prb)
    return Placed(schedule, origins, num_cells, num_grid_prb)

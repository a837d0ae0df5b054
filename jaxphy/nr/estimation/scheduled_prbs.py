"""A schedule PRB by PRB, for the estimators in XLA.

Shapes cannot follow the groups, so every PRB of the carrier looks up its group, and with it its
pilots, its window and its rows of a filter.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex64, Int32

from jaxphy._core import checks
from jaxphy.nr.estimation.filters import BANKS
from jaxphy.nr.estimation.tiling import tile
from jaxphy.nr.grid.dmrs import COMBS, Comb
from jaxphy.nr.grid.low_papr import low_papr_pilots
from jaxphy.nr.grid.numerology import MAX_PRB, SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.grid.pilots import gold_pilots, with_cover_codes
from jaxphy.nr.grid.received import grid_shape
from jaxphy.nr.slot.rules import Verdict, judge
from jaxphy.nr.slot.schedule import Schedule, schedule_limits
from pallas_kernels.shared.low_papr import Sequence
from pallas_kernels.shared.schedule_table import Columns

Pilots = Complex64[Array, "prb layer antenna position pilot"]


class Prbs(NamedTuple):
    """The PRBs of all cells, end to end."""

    group: Int32[Array, " prb"]  # the valid group that holds each, or else the number of rows
    row: Columns  # that group's entries; arbitrary where there is none
    offset: Int32[Array, " prb"]  # from the start of its allocation
    estimated: Bool[Array, "prb layer position"]
    claimed: Bool[Array, "prb layer position"]  # by any group with a place, valid or not


class Carriers(NamedTuple):
    columns: Columns
    verdict: Verdict
    prbs: Prbs
    pilots: Pilots  # by least squares, at an energy of 2
    num_cells: int

    @classmethod
    def of(cls, rx_grid: Array, schedule: Schedule, origins: Array) -> "Carriers":
        num_cells, _, _, num_subcarriers = grid_shape(rx_grid)
        num_grid_prb, limits = num_subcarriers // SUBCARRIERS_PER_PRB, schedule_limits(schedule)
        columns = limits.layout.unpack(schedule.table)
        verdict = judge(limits, columns, origins, num_cells, num_grid_prb)
        prbs = _lay_out(columns, verdict, num_cells, num_grid_prb)
        pilots = _despread(rx_grid, prbs, COMBS[schedule.config_type], schedule.max_dmrs_length)
        return cls(columns, verdict, prbs, pilots, num_cells)

    def join(self, filtered: Complex64[Array, "prb layer antenna position 12"], into: Any) -> Array:
        """Return `[cell, antenna, layer, position, subcarrier]`."""

        def on_carrier(values: Array) -> Array:
            by_cell = jnp.broadcast_to(values, filtered.shape)
            by_cell = by_cell.reshape(self.num_cells, -1, *filtered.shape[1:])
            by_cell = by_cell.transpose(0, 3, 2, 4, 1, 5)
            return by_cell.reshape(*by_cell.shape[:4], -1)

        masks = self.prbs.estimated, self.prbs.claimed
        estimated, claimed = (mask[:, :, None, :, None] for mask in masks)
        h = on_carrier(jnp.where(estimated, filtered, jnp.nan))
        return jnp.where(on_carrier(claimed), h, 0 if into is None else into)


class Window(NamedTuple):
    """What each PRB is estimated from."""

    which: Array  # filter, of those of every bank
    first_row: Array  # of that filter
    into_window: Array  # how many PRBs earlier the window starts
    num_prb: Array
    pilots: Complex64[Array, "prb layer antenna position tap"]


def find_windows(pilots: Pilots, prbs: Prbs, *, wide: bool) -> Window:
    """Each precoding group is filtered as an allocation of its own."""
    row = prbs.row
    prg_size = jnp.where(row.prg_size > 0, row.prg_size, MAX_PRB)
    place = prbs.offset % prg_size
    size = jnp.minimum(prg_size, row.num_prb - (prbs.offset - place))
    entries = jnp.asarray(_tilings(wide)).at[size, place].get(mode="clip")
    which, first_row, into_window, window_prb = jnp.unstack(entries, axis=1)

    ahead = count(tile(8, wide=wide).window_prb)[None]
    windows = take(pilots, (count(len(pilots)) - into_window)[:, None] + ahead)
    windows = jnp.where(lax.expand_dims(ahead < window_prb[:, None], (2, 3, 4, 5)), windows, 0)
    windows = jnp.moveaxis(windows, 1, -2).reshape(*pilots.shape[:-1], -1)
    return Window(which, first_row, into_window, window_prb, windows)


def _lay_out(columns: Columns, verdict: Verdict, num_cells: int, num_grid_prb: int) -> Prbs:
    num_rows, num_prb = len(columns.cell), num_cells * num_grid_prb
    begin = jnp.where(verdict.placed, columns.cell * num_grid_prb + verdict.first_prb, 0)
    end = jnp.where(verdict.placed, begin + columns.num_prb, 0)

    def sum_over_groups(values: Array) -> Array:
        """For each PRB, over the groups that cover it."""
        steps = jnp.zeros((num_prb + 1, *values.shape[1:]), jnp.int32)
        return jnp.cumsum(steps.at[begin].add(values).at[end].add(-values), axis=0)[:-1]

    layer, position = (count(c.shape[1])[None] for c in (columns.ports, columns.dmrs_positions))
    in_use = (layer < columns.num_layers[:, None])[:, :, None]
    in_use &= (position < columns.num_positions[:, None])[:, None, :]
    claimed = sum_over_groups(in_use.astype(jnp.int32)) > 0
    # Valid groups do not overlap, so this sum has one term at most.
    group = num_rows + sum_over_groups(jnp.where(verdict.valid, count(num_rows) - num_rows, 0))
    return Prbs(
        group=group,
        row=Columns(*(take(column, group) for column in columns)),
        offset=count(num_prb) - take(begin, group),
        estimated=claimed & (group < num_rows)[:, None, None],
        claimed=claimed,
    )


def _despread(rx_grid: Array, prbs: Prbs, comb: Comb, max_length: int) -> Pilots:
    """The least-squares estimate, scaled to pilots of energy 2. Zero where nothing is estimated."""

    def of_prb(received: Array, row: Columns, offset: Array) -> Array:
        # The axes are layer, position, symbol of the position, and pilot.
        ports, n_id, n_scid = (x[:, None, None, None] for x in (row.ports, row.n_id, row.n_scid))
        first_symbol = row.dmrs_positions[None, :, None, None]
        # Among double symbols, a single one is read twice.
        member = jnp.minimum(count(max_length), row.dmrs_length - 1)[None, None, :, None]
        pilot = comb.pilots_per_prb * offset + count(comb.pilots_per_prb)[None, None, None, :]
        in_frame = SYMBOLS_PER_SLOT * row.slot_number + first_symbol
        in_carrier = comb.pilots_per_prb * row.start_prb + pilot
        sequence = jnp.where(
            row.transform_precoding == 1,
            low_papr_pilots(
                Sequence(jnp.clip(row.num_prb, 1, MAX_PRB), n_id, row.hopping), in_frame, pilot
            ),
            gold_pilots(n_id, n_scid, in_frame + member, in_carrier),
        )
        sent = with_cover_codes(sequence, comb, ports, pilot, member)
        subcarrier = comb.subcarriers(1)[None, None, None, :] + comb_offsets(comb, ports)
        element = SUBCARRIERS_PER_PRB * (first_symbol + member) + subcarrier
        heard = jnp.take(received.reshape(len(received), -1), element, axis=1, mode="clip")
        gain = jnp.sqrt(2 / jnp.maximum(row.num_cdm_groups_without_data, 1).astype(jnp.float32))
        return (heard * sent.conj()[None]).mean(axis=3).swapaxes(0, 1) * gain.astype(jnp.complex64)

    grid = checks.as_complex(rx_grid)
    by_prb = jnp.moveaxis(grid.reshape(*grid.shape[:-1], -1, SUBCARRIERS_PER_PRB), 3, 1)
    pilots = jax.vmap(of_prb)(by_prb.reshape(-1, *by_prb.shape[2:]), prbs.row, prbs.offset)
    return jnp.where(prbs.estimated[:, :, None, :, None], pilots, 0)


@functools.cache
def _tilings(wide: bool) -> np.ndarray:
    """The first four fields of `Window`, by an allocation's size and a PRB of it."""
    table = np.zeros((MAX_PRB + 1, MAX_PRB, 4), np.int32)
    for size in range(1, MAX_PRB + 1):
        tiling = tile(size, wide=wide)
        for run in tiling.runs:
            prb = np.arange(run.num_clusters * run.cluster_prb)
            in_cluster = prb % run.cluster_prb
            entry: list[Any] = [
                3 * BANKS.index(tiling.bank) + run.filter_index,
                run.first_row + SUBCARRIERS_PER_PRB * in_cluster,
                run.first_prb - run.window_prb + in_cluster,
                tiling.window_prb,
            ]
            table[size, run.first_prb + prb] = np.stack(np.broadcast_arrays(*entry), axis=-1)
    return table


def comb_offsets(comb: Comb, ports: Array) -> Array:
    return comb.group_spacing * comb.split_ports(ports)[1]


def take(values: Array, index: Array) -> Array:
    return jnp.take(values, index, axis=0, mode="clip")


def count(stop: int) -> Array:
    return jnp.arange(stop, dtype=jnp.int32)

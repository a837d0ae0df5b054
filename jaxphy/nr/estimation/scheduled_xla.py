"""The estimator for a whole schedule in XLA, which defines it.

Shapes cannot follow the groups, so every PRB of the carrier looks up its group, and with it its
pilots, its window and its rows of a filter.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex64, Float32, Int32

from jaxphy._core import checks
from jaxphy._core.struct import Struct
from jaxphy.nr.estimation import delay
from jaxphy.nr.estimation.filters import BANKS, Filters
from jaxphy.nr.estimation.tiling import MAX_WINDOW_PRB, tile
from jaxphy.nr.grid.dmrs import COMBS, Comb
from jaxphy.nr.grid.low_papr import low_papr_pilots
from jaxphy.nr.grid.numerology import MAX_PRB, SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.grid.pilots import gold_pilots, with_cover_codes
from jaxphy.nr.grid.received import grid_shape
from jaxphy.nr.grid.schedule import Schedule, schedule_limits
from jaxphy.nr.grid.schedule_checks import Verdict, judge
from pallas_kernels.delay_rules import lone_slope
from pallas_kernels.low_papr import Sequence
from pallas_kernels.schedule_table import Columns

Pilots = Complex64[Array, "prb layer antenna position pilot"]


class ScheduleEstimate(Struct):
    """The result of `estimate_schedule`.

    Attributes:
        h: Each group's estimate at its own cell and subcarriers, in its first layers and positions.
            It is NaN there if the group is not valid, and zero where there is no group.
        delay: Each group's delay in seconds, as in `ChannelEstimate`. NaN if it is not valid, and
            zero for padding.
        valid: False for a group that breaks a rule, leaves the grid or overlaps another. True for
            padding, so `valid.all()` checks a slot.
        overlapping: True for each of the groups that share a PRB.
    """

    h: Complex64[Array, "... cell antenna layer position subcarrier"]
    delay: Float32[Array, "... group"]
    valid: Bool[Array, "... group"]
    overlapping: Bool[Array, "... group"]


class _Prbs(NamedTuple):
    """The PRBs of all cells, end to end."""

    group: Int32[Array, " prb"]  # the valid group that holds each, or else the number of rows
    row: Columns  # that group's entries; arbitrary where there is none
    offset: Int32[Array, " prb"]  # from the start of its allocation
    estimated: Bool[Array, "prb layer position"]
    claimed: Bool[Array, "prb layer position"]  # by any group with a place, valid or not


def estimate_with_xla(
    rx_grid: Array,
    schedule: Schedule,
    filters: Filters,
    origins: Array,
    into: Array | None,
    *,
    tracked: bool,
) -> ScheduleEstimate:
    num_cells, num_antennas, _, num_subcarriers = grid_shape(rx_grid)
    num_grid_prb = num_subcarriers // SUBCARRIERS_PER_PRB
    limits, comb = schedule_limits(schedule), COMBS[schedule.config_type]
    columns = limits.layout.unpack(schedule.table)
    verdict = judge(limits, columns, origins, num_cells, num_grid_prb)
    prbs = _lay_out(columns, verdict, num_cells, num_grid_prb)

    pilots = _despread(rx_grid, prbs, comb, schedule.max_dmrs_length)
    if tracked:
        slope = _tracked_slopes(pilots, prbs, columns, comb)
        of_groups = jax.vmap(functools.partial(delay.rotations, comb=comb))(slope)
        shift, unshift = (_take(sequences, prbs.group) for sequences in of_groups)
    else:
        slope = delay.fixed_slope(filters.unshift_seq)
        shift, unshift = (
            jnp.tile(s, (len(pilots), 1)) for s in (filters.shift_seq, filters.unshift_seq)
        )
    filtered = _filter(pilots, prbs, comb, filters, shift, unshift)

    def on_carrier(values: Array) -> Array:
        values = jnp.broadcast_to(values, filtered.shape)
        by_cell = values.reshape(num_cells, num_grid_prb, *values.shape[1:])
        shape = (num_cells, num_antennas, limits.max_layers, limits.max_positions, num_subcarriers)
        return by_cell.transpose(0, 3, 2, 4, 1, 5).reshape(shape)

    estimated, claimed = (mask[:, :, None, :, None] for mask in (prbs.estimated, prbs.claimed))
    h = on_carrier(jnp.where(estimated, filtered, jnp.nan))
    seconds = jnp.where(columns.num_prb == 0, 0, slope / filters.subcarrier_spacing)
    return ScheduleEstimate(
        h=jnp.where(on_carrier(claimed), h, 0 if into is None else into),
        delay=jnp.where(verdict.valid, seconds, jnp.nan),
        valid=verdict.valid,
        overlapping=verdict.overlapping,
    )


def _lay_out(columns: Columns, verdict: Verdict, num_cells: int, num_grid_prb: int) -> _Prbs:
    num_rows, num_prb = len(columns.cell), num_cells * num_grid_prb
    begin = jnp.where(verdict.placed, columns.cell * num_grid_prb + verdict.first_prb, 0)
    end = jnp.where(verdict.placed, begin + columns.num_prb, 0)

    def sum_over_groups(values: Array) -> Array:
        """For each PRB, over the groups that cover it."""
        steps = jnp.zeros((num_prb + 1, *values.shape[1:]), jnp.int32)
        return jnp.cumsum(steps.at[begin].add(values).at[end].add(-values), axis=0)[:-1]

    layer, position = (_count(c.shape[1])[None] for c in (columns.ports, columns.dmrs_positions))
    in_use = (layer < columns.num_layers[:, None])[:, :, None]
    in_use &= (position < columns.num_positions[:, None])[:, None, :]
    claimed = sum_over_groups(in_use.astype(jnp.int32)) > 0
    # Valid groups do not overlap, so this sum has one term at most.
    group = num_rows + sum_over_groups(jnp.where(verdict.valid, _count(num_rows) - num_rows, 0))
    return _Prbs(
        group=group,
        row=Columns(*(_take(column, group) for column in columns)),
        offset=_count(num_prb) - _take(begin, group),
        estimated=claimed & (group < num_rows)[:, None, None],
        claimed=claimed,
    )


def _despread(rx_grid: Array, prbs: _Prbs, comb: Comb, max_length: int) -> Pilots:
    """The least-squares estimate, scaled to pilots of energy 2. Zero where nothing is estimated."""

    def of_prb(received: Array, row: Columns, offset: Array) -> Array:
        # The axes are layer, position, symbol of the position, and pilot.
        ports, n_id, n_scid = (x[:, None, None, None] for x in (row.ports, row.n_id, row.n_scid))
        first_symbol = row.dmrs_positions[None, :, None, None]
        # Among double symbols, a single one is read twice.
        member = jnp.minimum(_count(max_length), row.dmrs_length - 1)[None, None, :, None]
        pilot = comb.pilots_per_prb * offset + _count(comb.pilots_per_prb)[None, None, None, :]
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
        subcarrier = comb.subcarriers(1)[None, None, None, :] + _comb_offsets(comb, ports)
        element = SUBCARRIERS_PER_PRB * (first_symbol + member) + subcarrier
        heard = jnp.take(received.reshape(len(received), -1), element, axis=1, mode="clip")
        gain = jnp.sqrt(2 / jnp.maximum(row.num_cdm_groups_without_data, 1).astype(jnp.float32))
        return (heard * sent.conj()[None]).mean(axis=3).swapaxes(0, 1) * gain.astype(jnp.complex64)

    grid = checks.as_complex(rx_grid)
    by_prb = jnp.moveaxis(grid.reshape(*grid.shape[:-1], -1, SUBCARRIERS_PER_PRB), 3, 1)
    pilots = jax.vmap(of_prb)(by_prb.reshape(-1, *by_prb.shape[2:]), prbs.row, prbs.offset)
    return jnp.where(prbs.estimated[:, :, None, :, None], pilots, 0)


def _tracked_slopes(
    pilots: Pilots, prbs: _Prbs, columns: Columns, comb: Comb
) -> Float32[Array, " group"]:
    """`delay.tracked_slope` for every group at once."""
    num_rows, within_prb = len(columns.cell), (1, 2, 3, 4)
    peaks = lax.stop_gradient(jnp.maximum(abs(pilots.real), abs(pilots.imag)).max(within_prb))
    peak = _take(jax.ops.segment_max(peaks, prbs.group, num_rows + 1), prbs.group)
    inverse = (1 / jnp.maximum(peak, delay.SMALLEST_SCALE)).astype(jnp.complex64)
    pilots *= lax.expand_dims(inverse, within_prb)

    block_prb = jnp.where(prbs.row.prg_size > 0, prbs.row.prg_size, delay.LAG_BLOCK_PRB)
    continues = (prbs.offset + 1 < prbs.row.num_prb) & ((prbs.offset + 1) % block_prb != 0)

    # Within a PRB every pair has a neighbour, and the last has one if its block continues.
    per_prb, ends = comb.pilots_per_prb // 2, ~continues[:, None]
    counted = ~(ends & (_count(per_prb) == per_prb - 1)[None])
    closes_block = ends & (_count(per_prb) == per_prb - 2)[None]
    counted, closes_block = (lax.expand_dims(x, (1, 2, 3)) for x in (counted, closes_block))
    next_prb = jnp.roll(pilots[..., :2], -1, axis=0)
    next_prb = jnp.where(lax.expand_dims(continues, within_prb), next_prb, 0)
    following = jnp.concatenate([pilots[..., 2:], next_prb], axis=-1)

    def total(terms: Array) -> Array:
        of_prbs = jnp.where(counted, terms, 0).sum(within_prb)
        return jax.ops.segment_sum(of_prbs, prbs.group, num_rows)

    own, neighbour = (x[..., 0::2] + x[..., 1::2] for x in (pilots, following))
    of_several = delay.slope_of(total(own.conj() * neighbour), comb.pair_spacing)

    sums = jax.tree.map(total, delay.lone_terms(pilots[:, :1], following[:, :1], closes_block))
    repeats = pilots.shape[2] * columns.num_positions.astype(jnp.float32)
    num_products, num_blocks = (
        # Padding has no terms, and must not divide by zero.
        jnp.maximum(repeats * total(mask.astype(jnp.float32)), 1)
        for mask in (counted, closes_block)
    )
    of_one = lone_slope(sums, num_products, num_blocks, comb.pilot_gap, comb.pair_spacing)
    return jnp.where(columns.num_layers == 1, of_one, of_several)


def _filter(
    pilots: Pilots, prbs: _Prbs, comb: Comb, filters: Filters, shift: Array, unshift: Array
) -> Complex64[Array, "prb layer antenna position 12"]:
    # Each precoding group is filtered as an allocation of its own.
    row = prbs.row
    prg_size = jnp.where(row.prg_size > 0, row.prg_size, MAX_PRB)
    place = prbs.offset % prg_size
    size = jnp.minimum(prg_size, row.num_prb - (prbs.offset - place))
    entries = jnp.asarray(_tilings()).at[size, place].get(mode="clip")
    which, first_row, into_window, window_prb = jnp.unstack(entries, axis=1)

    ahead = _count(MAX_WINDOW_PRB)[None]
    windows = _take(pilots, (_count(len(pilots)) - into_window)[:, None] + ahead)
    windows = jnp.where(lax.expand_dims(ahead < window_prb[:, None], (2, 3, 4, 5)), windows, 0)
    windows = jnp.moveaxis(windows, 1, -2).reshape(*pilots.shape[:-1], -1)
    windows *= shift[:, None, None, None, :]

    spare_rows = comb.max_offset - _comb_offsets(comb, row.ports)
    outputs = spare_rows[:, :, None] + _count(SUBCARRIERS_PER_PRB)[None, None, :]
    rows = _stacked(filters).at[which[:, None, None], first_row[:, None, None] + outputs]
    weights = rows.get(mode="clip")
    real, imag = (
        jnp.einsum("nlapm,nlkm->nlapk", part, weights, precision=lax.Precision.HIGHEST)
        for part in (windows.real, windows.imag)
    )
    rotation = jax.vmap(_take)(unshift, SUBCARRIERS_PER_PRB * into_window[:, None, None] + outputs)
    return lax.complex(real, imag) * rotation[:, :, None, None, :]


@functools.cache
def _tilings() -> np.ndarray:
    """By an allocation's size and a PRB of it: the filter in `_stacked` and its row for that PRB,
    how many PRBs earlier the window starts, and how many it holds."""
    table = np.zeros((MAX_PRB + 1, MAX_PRB, 4), np.int32)
    for size in range(1, MAX_PRB + 1):
        tiling = tile(size)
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


def _stacked(filters: Filters) -> Float32[Array, "9 output pilot"]:
    """The filters of every bank, padded to the largest."""
    padded = []
    for bank in (getattr(filters, name) for name in BANKS):
        missing = np.subtract(filters.w_freq.shape, bank.shape).tolist()
        padded.append(jnp.pad(bank, [(0, count) for count in missing]))
    return jnp.moveaxis(jnp.concatenate(padded, axis=-1), -1, 0)


def _comb_offsets(comb: Comb, ports: Array) -> Array:
    return comb.group_spacing * comb.split_ports(ports)[1]


def _take(values: Array, index: Array) -> Array:
    return jnp.take(values, index, axis=0, mode="clip")


def _count(stop: int) -> Array:
    return jnp.arange(stop, dtype=jnp.int32)

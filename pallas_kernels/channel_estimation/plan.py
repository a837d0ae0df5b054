"""What the channel-estimation kernels are told: static sizes, and arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Plan(NamedTuple):
    """A group, or the largest that a schedule can hold."""

    num_antennas: int
    num_layers: int
    num_prb: int
    grid_subcarriers: int

    length: int
    num_cdm_groups: int
    pilots_per_prb: int
    pair_spacing: int  # subcarriers from one pair of pilots to the next,
    pilot_gap: int  # within a pair,
    group_spacing: int  # and from one CDM group to the next
    max_slot_number: int
    symbols_per_slot: int  # that the pilots' sequences count

    tracked: bool  # whether the delay is measured from the slot
    lag_block_subcarriers: int

    # A schedule's kernels find the rest in its table.
    positions: tuple[int, ...] = ()  # the first symbol of each single or double symbol
    limits: Any = None  # `schedule_rules.Limits`
    row: Any = None  # `Columns`, with the group's static fields as integers
    hopping: int = 0  # of low-PAPR pilots

    gain: float = 1.0
    window_prb: int = 0
    # Filter, its first row, first PRB read, first PRB written, PRBs a cluster, clusters.
    runs: Sequence[tuple[int, int, int, int, int, int]] = ()
    prg_size: int | None = None  # if there are several precoding groups; `runs` then describe one


class Slot(NamedTuple):
    """One group's received slot and schedule."""

    rx_grid: Any  # complex64 [antenna, 14, subcarrier], or float16 with a last axis of 2
    grid_start_prb: Any  # int32 []
    gold_masks: Any  # int32 [bit]: a bit is the parity of its mask & (c_init | 1 << 31)
    ports: Any  # int32 [layer]
    n_id: Any  # int32 [layer]
    n_scid: Any  # int32 [layer]
    start_prb: Any  # int32 []
    slot_number: Any  # int32 []
    low_papr: Any = None  # `low_papr.Tables`, if the group is transform-precoded


class Tables(NamedTuple):
    bank: Any  # float32 [row, tap, filter]
    shift: Any  # complex64 [tap]
    unshift: Any  # complex64 [subcarrier]
    subcarrier_spacing: Any  # float32 []
    small_bank: Any = None  # like `bank`, for windows under 4 PRBs, if windows vary in size

"""What the kernel says about each row: its delay, and whether it is valid or overlaps another."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.channel_estimation.design.layer import Designs
from pallas_kernels.channel_estimation.filtering import delay_seconds, nan_unless
from pallas_kernels.channel_estimation.plan import Tables
from pallas_kernels.channel_estimation.scheduled.claims import Claims
from pallas_kernels.channel_estimation.scheduled.queue import take_spare_turns
from pallas_kernels.channel_estimation.scheduled.rows import (
    Capacity,
    Group,
    ScheduledSlot,
    has_legal_pilots,
    read_group,
)
from pallas_kernels.channel_estimation.scheduled.tracking import group_slope


class Inputs(NamedTuple):
    slot: ScheduledSlot
    partial_sums: Any  # None if the delay is fixed
    tables: Tables | Designs
    wide_bank: Any  # None beside `Designs`

    @property
    def wide(self) -> bool:
        return self.wide_bank is not None


class Findings(NamedTuple):
    slope: Array | None
    valid: Array
    overlapping: Array


def examine(capacity: Capacity, inputs: Inputs, claims: Claims, group: Group) -> Findings:
    """Every warp that works on a placed group finds this for itself."""
    overlapping = claims.overlap(group)
    valid = has_legal_pilots(capacity.limits, inputs.slot, group) & ~overlapping
    sums = inputs.partial_sums
    slope = None if sums is None else group_slope(capacity.plan, sums, group)
    return Findings(slope, valid, overlapping)


class Reports(NamedTuple):
    delay: Any
    valid: Any
    overlapping: Any
    spacing: Any  # of `Tables`, which XLA would take a launch to repeat

    @staticmethod
    def buffers(capacity: Capacity) -> list[jax.ShapeDtypeStruct]:
        rows = [jax.ShapeDtypeStruct((capacity.num_rows,), t) for t in (jnp.float32, bool, bool)]
        return [*rows, jax.ShapeDtypeStruct((1,), jnp.float32)]

    def write_unplaced(self, capacity: Capacity, groups: Group, mask: Array) -> None:
        """Padding, and rows that have no place, of those that the lanes hold."""
        padding = groups.row.num_prb == 0
        mask &= ~groups.placed & (groups.row_index < capacity.num_rows)
        self._write(groups.row_index, mask, 0 * nan_unless(padding), padding, groups.placed)

    def write_placed(
        self, capacity: Capacity, inputs: Inputs, claims: Claims, block: Array, num_blocks: int
    ) -> None:
        """The other rows, a warp to each."""

        def take_turn(row: Array) -> None:
            group = read_group(capacity, inputs.slot, jnp.minimum(row, capacity.num_rows - 1))
            writer = group.placed & (row < capacity.num_rows) & (lanes.lane_in_warp() == 0)

            def write(_: None) -> None:
                slope, valid, overlapping = examine(capacity, inputs, claims, group)
                seconds = delay_seconds(inputs.tables, slope) * nan_unless(valid)
                self._write(row, writer, seconds, valid, overlapping)

            lanes.if_any(writer, write, None)

        take_spare_turns(capacity.num_rows, block, num_blocks, take_turn)
        if isinstance(inputs.tables, Tables):
            is_first = (block == 0) & (lanes.lane_index() == 0)
            lanes.scatter(
                self.spacing, 0, lanes.gather(inputs.tables.subcarrier_spacing, 0), is_first
            )

    def _write(self, row: Array, mask: Array, *values: Array) -> None:
        for ref, value in zip(self[:3], values, strict=True):
            lanes.scatter(ref, row, value, mask)

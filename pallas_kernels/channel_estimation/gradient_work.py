"""How the backward pass is dealt out to blocks."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels import gpus, launch
from pallas_kernels.channel_estimation.plan import Plan
from pallas_kernels.channel_estimation.strips import (
    NARROW_WINDOW_PRB,
    Strip,
    count_precoded_strips,
    precoded_strip,
    strip_table,
)
from pallas_kernels.channel_estimation.work import Split, Task, split_work
from pallas_kernels.shared.sizes import ceil_div
from pallas_kernels.shared.transforms import Shape

NUM_ROWS = 32  # of a filter, for each strip: a tile's outputs and the spare rows, in eights
_MAX_TAPS_PER_BLOCK = 24  # More sums would not fit in the registers.
_REGISTERS_PER_LANE = 208  # as assembled for double symbols and a tracked delay


class Family(NamedTuple):
    """Strips that use the same rows of one filter."""

    filter_index: int
    first_row: int
    num_taps: int
    strips: range


class Share(NamedTuple):
    """A block's work: some taps of one strip of one bank, for a run of items."""

    kept: list[Array]  # which bank
    strip: Array
    first_tap: Array
    first_item: Array
    num_items: Array


class Shares(NamedTuple):
    """An item is a task of `split` for each warp of a block, all in one group."""

    kept: Shape
    summed: Shape  # the batch, with 1 for each kept axis
    split: Split
    families: tuple[Family, ...]
    num_parts: int  # that a strip's taps are cut into
    taps_per_block: int
    items_per_share: int

    @property
    def num_items(self) -> int:
        return math.prod(self.summed) * self.split.num_blocks

    @property
    def num_shares(self) -> int:
        return ceil_div(self.num_items, self.items_per_share)

    @property
    def grid(self) -> Shape:
        return (*self.kept, self.num_parts, self.families[-1].strips.stop, self.num_shares)

    @property
    def num_blocks(self) -> int:
        return math.prod(self.grid)

    def of_block(self, block: Array) -> Share:
        *kept, part, strip, share = launch.unravel(block, self.grid)
        first_item = share * self.items_per_share
        num_items = jnp.minimum(self.num_items - first_item, self.items_per_share)
        return Share(kept, strip, part * self.taps_per_block, first_item, num_items)

    def item(self, share: Share, step: Array, groups: Any) -> tuple[Any, Task]:
        """Return the refs of one group among `groups`, and this warp's task in it."""
        shape = (*self.summed, self.split.num_blocks)
        *summed, block = launch.unravel(share.first_item + step, shape)
        entry = [kept + other for kept, other in zip(share.kept, summed, strict=True)]
        return jax.tree.map(lambda ref: launch.entry_of(ref, entry), groups), self.split.task(block)


def strips_of_bank(plan: Plan, small: bool) -> np.ndarray:
    """The strips that use the small bank, or else those that do not, as int32 `[strip, 8]`.

    Those of a family are adjacent.
    """
    table = _precoded_strips(plan, small) if plan.prg_size else strip_table(plan)
    strips = Strip(*table.T)
    return table[np.lexsort((strips.first_row, strips.filter_index))]


def share_out(plan: Plan, batch: Shape, kept: Shape, strips: np.ndarray) -> Shares:
    """Make at most as many blocks as the device runs at once, however many groups share a bank."""
    families = tuple(_families(plan, strips))
    num_strips, num_taps = len(strips), max(family.num_taps for family in families)
    num_parts = ceil_div(num_taps, _MAX_TAPS_PER_BLOCK)
    taps_per_block = 8 * ceil_div(num_taps, 8 * num_parts)
    wanted_blocks = gpus.target_gpu().resident_blocks(_REGISTERS_PER_LANE)

    # Antennas are spread over warps until those fill the device, and each group fills a block.
    num_tasks, num_pieces = len(plan.positions) * plan.num_layers, num_strips * num_parts
    num_warps = math.prod(batch) * num_pieces * num_tasks
    antennas_per_warp = min(
        gpus.share_per_warp(plan.num_antennas, num_warps, wanted_blocks),
        gpus.share_per_warp(plan.num_antennas, num_tasks, wanted_blocks=1),
    )
    split = split_work(plan, 1, antennas_per_warp, max_at_once=1)

    summed = tuple(size if own == 1 else 1 for size, own in zip(batch, kept, strict=True))
    num_shares = max(wanted_blocks // max(math.prod(kept) * num_pieces, 1), 1)
    items_per_share = max(ceil_div(math.prod(summed) * split.num_blocks, num_shares), 1)
    return Shares(kept, summed, split, families, num_parts, taps_per_block, items_per_share)


def _precoded_strips(plan: Plan, small: bool) -> np.ndarray:
    assert plan.prg_size
    sizes = plan.num_prb, plan.prg_size, plan.num_prb // plan.prg_size
    with jax.ensure_compile_time_eval():
        strips = precoded_strip(*sizes, jnp.arange(count_precoded_strips(*sizes), dtype=jnp.int32))
    table = np.stack(np.broadcast_arrays(*strips), axis=1, dtype=np.int32)
    return table[(np.asarray(strips.window_size) < NARROW_WINDOW_PRB) == small]


def _families(plan: Plan, table: np.ndarray) -> Iterator[Family]:
    def rows_used(strip: Strip) -> tuple[int, int, int]:
        return strip.filter_index, strip.first_row, plan.pilots_per_prb * strip.window_size

    stop = 0
    for rows, members in itertools.groupby(map(Strip._make, table.tolist()), rows_used):
        start, stop = stop, stop + len(list(members))
        yield Family(*rows, range(start, stop))

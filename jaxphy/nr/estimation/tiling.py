"""Which filter estimates which PRBs of an allocation, as in cuPHY."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Complex64

from jaxphy.nr.grid.dmrs import comb_of
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB

MIDDLE, LOWER, UPPER = 0, 1, 2  # along the last axis of a bank
MAX_SMALL_PRB = 3
MAX_WINDOW_PRB = 8
WINDOW_PRB = {"w_freq": 8, "w_freq4": 4}  # each filter writes half as many


class Run(NamedTuple):
    """Adjacent clusters that use the same rows of the same filter."""

    filter_index: int
    first_row: int  # the filter's output at which a cluster begins
    window_prb: int  # where the first cluster starts reading
    first_prb: int  # where it starts writing
    cluster_prb: int  # how many PRBs each writes, and so the step to the next
    num_clusters: int = 1


class Tiling(NamedTuple):
    bank: str  # a field of `Filters`
    window_prb: int  # how many PRBs each cluster reads
    runs: tuple[Run, ...]


def output_offsets(window_prb: int) -> tuple[int, int, int]:
    """How many PRBs into the window the middle, lower and upper filters start writing."""
    return window_prb // 4, 0, window_prb // 2


def precoding_groups(num_prb: int, prg_size: int | None) -> list[tuple[int, int]]:
    """The size and number of an allocation's whole precoding groups, then of a shorter last one."""
    size = prg_size or num_prb
    num_whole, rest = divmod(num_prb, size)
    return [pair for pair in [(size, num_whole), (rest, 1)] if all(pair)]


def tile(num_prb: int, *, wide: bool = True) -> Tiling:
    """Give every PRB of an allocation exactly one cluster. `wide` allows windows of 8 PRBs."""
    if num_prb <= MAX_SMALL_PRB:
        return Tiling("w_freq_small", num_prb, (Run(num_prb - 1, 0, 0, 0, num_prb),))

    bank = "w_freq" if wide and num_prb >= 8 and num_prb % 4 == 0 else "w_freq4"
    window = WINDOW_PRB[bank]
    step = window // 2
    num_middle = (num_prb - 1) // step - 1
    last_prb = step * (num_middle + 1)
    last_width = num_prb - last_prb  # a single PRB if the allocation is odd
    skipped_rows = SUBCARRIERS_PER_PRB * (step - last_width)
    runs = (
        Run(LOWER, 0, 0, 0, step),
        Run(MIDDLE, 0, step // 2, step, step, num_middle),
        Run(UPPER, skipped_rows, num_prb - window, last_prb, last_width),
    )
    return Tiling(bank, window, tuple(run for run in runs if run.num_clusters))


def filter_allocation(
    pilots: Complex64[Array, "antenna layer position pilot"],
    group: UeGroup,
    weights_of: Callable[[int, Tiling, Run], Complex64[Array, "layer output tap"]],
    *,
    wide: bool,
) -> Complex64[Array, "antenna layer position subcarrier"]:
    """Filter each precoding group alone. `weights_of` gets its index in `precoding_groups`."""
    per_prb, pieces, start = comb_of(group.dmrs).pilots_per_prb, [], 0
    for index, (num_prb, count) in enumerate(precoding_groups(group.num_prb, group.prg_size)):
        tiling, stop = tile(num_prb, wide=wide), start + per_prb * num_prb * count
        rows = pilots[..., start:stop].reshape(*pilots.shape[:2], -1, per_prb * num_prb)
        runs = [
            jnp.einsum(
                "alpcm,lkm->alpck",
                _cluster_windows(rows, run, per_prb, per_prb * tiling.window_prb),
                weights_of(index, tiling, run),
                precision="highest",
            ).reshape(*rows.shape[:-1], -1)
            for run in tiling.runs
        ]
        pieces.append(jnp.concatenate(runs, axis=-1).reshape(*pilots.shape[:-1], -1))
        start = stop
    return jnp.concatenate(pieces, axis=-1)


def _cluster_windows(
    pilots: Complex64[Array, "... pilot"], run: Run, pilots_per_prb: int, num_taps: int
) -> Complex64[Array, "... cluster tap"]:
    """Each cluster's pilots. Overlapping slices transpose more cheaply than a gather."""
    start, step = pilots_per_prb * run.window_prb, pilots_per_prb * run.cluster_prb
    shape = (*pilots.shape[:-1], run.num_clusters, step)
    parts = [
        pilots[..., offset : offset + run.num_clusters * step].reshape(shape)
        for offset in range(start, start + num_taps, step)
    ]
    return jnp.concatenate(parts, axis=-1)

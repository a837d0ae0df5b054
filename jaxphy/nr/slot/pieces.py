"""A PUSCH that hops, or skips PRBs, as several rows of a slot: one for each hop or run of PRBs.

Each is estimated and measured on its own, and one code word goes through them all.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxphy._core import checks
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import MAX_COMMON_PRB, MAX_PRB, SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from pallas_kernels.shared.schedule_table import PER_UE, Columns

NEXT_RUN, SECOND_HOP = 1, 2  # what the column `continues` may hold, besides 0
_SHARED_BY_PIECES = (
    "cell",
    "num_layers",
    "num_cdm_groups_without_data",
    "transform_precoding",
    "ports",
    *PER_UE,
)


class Piece(NamedTuple):
    """Of a group that spans them all."""

    continues: int
    first_prb: int  # from the start of the group, or of the second hop
    num_prb: int
    symbols: range
    positions: tuple[int, ...]  # of its DM-RS

    def of(self, group: UeGroup, second_hop_prb: Any) -> UeGroup:
        origin = second_hop_prb if self.continues == SECOND_HOP else group.start_prb
        xp: Any = jnp if checks.is_traced(origin) else np
        return group.replace(
            dmrs=group.dmrs.replace(symbols=[x for x in group.dmrs.symbols if x in self.symbols]),
            num_prb=self.num_prb,
            start_symbol=self.symbols.start,
            num_symbols=len(self.symbols),
            start_prb=xp.asarray(origin) + self.first_prb,
        )


def cut_pieces(group: UeGroup, hops: bool, prb_mask: tuple[bool, ...] | None) -> list[Piece]:
    symbols = range(group.start_symbol, group.start_symbol + group.num_symbols)
    spans = [(0, 0, group.num_prb, symbols)]
    if hops:
        middle = len(symbols) // 2
        spans = [
            (0, 0, group.num_prb, symbols[:middle]),
            (SECOND_HOP, 0, group.num_prb, symbols[middle:]),
        ]
    elif prb_mask:
        runs = np.flatnonzero(np.diff([0, *prb_mask, 0])).reshape(-1, 2).tolist()
        spans = [(NEXT_RUN * (i > 0), a, b - a, symbols) for i, (a, b) in enumerate(runs)]
    return [Piece(*x, tuple(p for p in group.dmrs.positions if p in x[-1])) for x in spans]


def check_hop(group: UeGroup, second_hop_prb: Any) -> Any:
    if second_hop_prb is None:
        return None
    one, other = cut_pieces(group, True, None)
    if group.dmrs.length != 1 or not (one.positions and other.positions):
        raise ValueError(
            f"each hop needs single DM-RS symbols of its own, but the second begins at symbol "
            f"{other.symbols.start} and the group has {group.dmrs.symbols} of length "
            f"{group.dmrs.length}; take them from nr.dmrs_symbols(..., hops=True)"
        )
    return checks.integers("second_hop_prb", second_hop_prb, 0, MAX_COMMON_PRB - group.num_prb)


def check_mask(group: UeGroup, prb_mask: Any, hops: bool) -> tuple[bool, ...] | None:
    """None if it leaves nothing out."""
    if prb_mask is None:
        return None
    mask = checks.bits("prb_mask", checks.host_array("prb_mask", prb_mask, "biuf")) == 1
    if mask.shape != (group.num_prb,) or not mask.any():
        raise ValueError(
            f"prb_mask must have a flag for each of the group's {group.num_prb} PRBs, and some of "
            f"them set, got shape {mask.shape} with {mask.sum()} set"
        )
    if mask.all():
        return None
    if hops or group.dmrs.transform_precoding:
        raise ValueError("a PUSCH with a prb_mask can neither hop nor have transform precoding")
    flags = tuple(mask.tolist())
    if any(piece.first_prb % (group.prg_size or 1) for piece in cut_pieces(group, False, flags)):
        raise ValueError(f"prb_mask must begin each run at a multiple of prg_size={group.prg_size}")
    return flags


def join_pieces(pieces: Sequence[Piece], num_prb: int, grids: Sequence[Array]) -> Array:
    """From `[..., 14, subcarrier]` for each piece to the group's width, with zeros between runs."""
    if len(pieces) == 1 and pieces[0].num_prb == num_prb:
        return grids[0]

    def placed(piece: Piece, grid: Array) -> Array:
        first, stop = piece.symbols.start, piece.symbols.stop
        prbs = piece.first_prb, num_prb - piece.first_prb - piece.num_prb
        widths = (first, SYMBOLS_PER_SLOT - stop), tuple(SUBCARRIERS_PER_PRB * x for x in prbs)
        return jnp.pad(grid[..., first:stop, :], [*[(0, 0)] * (grid.ndim - 2), *widths])

    return functools.reduce(jnp.add, map(placed, pieces, grids))


class Pieces(NamedTuple):
    """Which rows of a table belong together. `xp` is NumPy or `jax.numpy`."""

    continues: Any  # `[..., group]`, and 0 for padding
    together: Any  # `[..., group, group]`

    @classmethod
    def of(cls, xp: Any, rows: Columns) -> "Pieces":
        continues = xp.where(rows.num_prb != 0, rows.continues, 0)
        number = xp.cumsum(continues == 0, axis=-1, dtype="int32")
        return cls(continues, number[..., :, None] == number[..., None, :])

    def total(self, xp: Any, values: Any, only_earlier: bool = False) -> Any:
        """For each row, the sum of `[..., group, more axes]` over its PUSCH's rows."""
        together, axis = self.together, self.continues.ndim - 1
        together = xp.tril(together, -1) if only_earlier else together
        together = together.reshape(together.shape + (1,) * (values.ndim - axis - 1))
        terms = xp.where(together, xp.expand_dims(values, axis), 0)
        return terms.sum(axis=axis + 1, dtype=values.dtype)

    def all(self, xp: Any, flags: Any) -> Any:
        return self.total(xp, (~flags).astype("int32")) == 0


def starts_pusch(rows: Columns) -> Any:
    """`[..., group]`."""
    in_use = rows.num_prb != 0
    return in_use if rows.continues is None else in_use & (rows.continues == 0)


def follows_its_row(xp: Any, rows: Columns) -> Any:
    """`[..., group]`: whether a row starts a PUSCH, or else fits the row before it."""
    group = np.arange(rows.num_prb.shape[-1])
    axis = rows.num_prb.ndim - 1
    before = Columns(*(xp.take(x, np.maximum(group - 1, 0), axis=axis) for x in rows))

    def agree(*names: str) -> Any:
        each = (getattr(rows, name) == getattr(before, name) for name in names)
        flags = (x.all(axis=-1) if x.ndim > axis + 1 else x for x in each)
        return functools.reduce(operator.and_, flags)

    is_run = agree("start_symbol", "num_symbols", "num_positions", "dmrs_positions", "dmrs_length")
    is_run &= (rows.start_prb >= before.start_prb + before.num_prb) & (
        before.continues != SECOND_HOP
    )
    is_run &= (rows.continues == NEXT_RUN) & (rows.transform_precoding == 0)
    is_hop = (rows.continues == SECOND_HOP) & (before.continues == 0) & agree("num_prb")
    is_hop &= rows.start_symbol == before.start_symbol + before.num_symbols
    follows = (is_run | is_hop) & (before.num_prb != 0) & agree(*_SHARED_BY_PIECES)
    width = Pieces.of(xp, rows).total(xp, xp.where(rows.continues == SECOND_HOP, 0, rows.num_prb))
    return (rows.continues == 0) | follows & (width <= MAX_PRB)

"""Work on a slot in XLA, a run of PRBs at a time, so that its cost follows the load.

Shapes cannot follow a schedule's groups, so each PRB looks up its group. A stage is written for one
`Part`, with the subcarriers on the last axis. One UE group is usually a single part.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex64, Int32

from jaxphy._core import checks
from jaxphy._core.batching import most_of_entries
from jaxphy._core.dispatch import differentiated_as
from jaxphy.nr.coding.packed import take
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.slot.geometry import Slot, leading
from pallas_kernels.shared.resource_map import ResourceMap, has
from pallas_kernels.shared.sizes import ceil_div
from pallas_kernels.shared.transforms import varying_like

Tree = TypeVar("Tree")
Groups = Bool[Array, " group"] | None  # those to work on; None for all
_ENTRIES_AT_ONCE = 4


class Part(NamedTuple):
    slot: Slot
    first: Array | None  # its first PRB in the slot's arrays; None if it is all of them
    group: Int32[Array, " prb"]  # arbitrary where not used
    offset: Int32[Array, " prb"]  # from the start of that group
    used: Bool[Array, " prb"]
    overhangs: bool = False  # whether it may reach past the ends of the arrays

    @classmethod
    def of(cls, slot: Slot, first: Array | None, size: int, where: Groups) -> "Part":
        offsets = _prbs(first, size)[:, None] - slot.place[None]
        holds = (offsets >= 0) & (offsets < _chosen(slot, where)[None])
        group = jnp.where(holds, count(len(slot.place))[None], 0).sum(axis=1, dtype=jnp.int32)
        offset = jnp.where(holds, offsets, 0).sum(axis=1, dtype=jnp.int32)
        return cls(slot, first, group, offset, holds.any(axis=1))

    def widened(self, before: int, after: int) -> "Part":
        """With so many more PRBs at either end, of any group."""
        first = jnp.int32(-before) + (0 if self.first is None else self.first)
        wider = Part.of(self.slot, first, before + len(self.group) + after, None)
        return wider._replace(overhangs=True)

    @property
    def owners(self) -> Int32[Array, " prb"]:
        """`group`, with −1 where not used."""
        return jnp.where(self.used, self.group, -1)

    @property
    def subcarrier(self) -> Int32[Array, " subcarrier"]:
        """Within its PRB."""
        return count(SUBCARRIERS_PER_PRB * len(self.group)) % SUBCARRIERS_PER_PRB

    @property
    def resources(self) -> ResourceMap:
        return ResourceMap(*map(self.spread, self.slot.resources))

    @property
    def has_data(self) -> Bool[Array, "14 subcarrier"]:
        return self.holds(self.resources.data(count(SYMBOLS_PER_SLOT)[:, None]))

    def holds(self, subcarriers: Int32[Array, "_ subcarrier"]) -> Bool[Array, "_ subcarrier"]:
        """From the sets of a resource map."""
        return (has(subcarriers, self.subcarrier) == 1) & widen(self.used)

    def of_prbs(self, values: Array) -> Array:
        """From `[group, ...]` to `[prb, ...]`."""
        if len(values) == 1:
            return jnp.broadcast_to(values, self.group.shape + values.shape[1:])
        return take(values, self.group)

    def spread(self, values: Array) -> Array:
        """From `[group, ...]` to `[..., subcarrier]`, or to `[..., 1]` for a lone group."""
        if len(values) == 1:
            return values[0, ..., None]
        return widen(jnp.moveaxis(self.of_prbs(values), 0, -1))

    def total(self, values: Array) -> Array:
        """From `[..., subcarrier]` to the sums `[group, ...]`; or from any entries a PRB."""
        step = values.shape[-1] // len(self.group)
        values = jnp.where(jnp.repeat(self.used, step), values, 0)
        if len(self.slot.place) == 1:
            return values.sum(axis=-1)[None]
        of_prbs = jnp.moveaxis(values.reshape(*values.shape[:-1], -1, step).sum(axis=-1), -1, 0)
        return jax.ops.segment_sum(of_prbs, self.group, len(self.slot.place))

    def cut(self, values: Array) -> Array:
        """Its share of an array whose last axis is the slot's PRBs or their subcarriers."""
        step, size = values.shape[-1] // self.slot.max_prb, len(self.group)
        if self.first is None:
            return values
        if not self.overhangs:
            return lax.dynamic_slice_in_dim(values, step * self.first, step * size, axis=-1)
        of_prbs = values.reshape(*values.shape[:-1], -1, step)
        own = jnp.take(of_prbs, jnp.maximum(_prbs(self.first, size), 0), axis=-2, mode="clip")
        return own.reshape(*values.shape[:-1], -1)

    def paste(self, whole: Array, values: Array) -> Array:
        """The inverse of `cut`, where used."""
        step = whole.shape[-1] // self.slot.max_prb
        own = jnp.where(jnp.repeat(self.used, step), values, self.cut(whole))
        if self.first is None:
            return own
        return lax.dynamic_update_slice_in_dim(whole, own, step * self.first, axis=-1)

    def read(self, grid: Array) -> Complex64[Array, "antenna 14 subcarrier"]:
        """Its PRBs of a received grid, on all symbols."""
        if self._is_the_grid:
            return checks.as_complex(grid)
        cell, prb = self._places
        own = checks.as_complex(take(self._by_prb(grid), cell, slice(None), slice(None), prb))
        return jnp.moveaxis(own, 0, 2).reshape(*own.shape[1:3], -1)

    def write(self, grid: Array, values: Complex64[Array, "... 14 subcarrier"]) -> Array:
        """The inverse of `read`, on each group's own symbols. The grid keeps its type."""
        symbol, (cell, prb) = count(SYMBOLS_PER_SLOT)[:, None], self._places
        owned = (has(self.of_prbs(self.slot.resources.symbols), symbol) == 1) & self.used
        is_pairs, in_prbs = checks.is_half_pairs(grid), self._by_prb(grid)
        values = jnp.moveaxis(by_prb(values.reshape(-1, *values.shape[-2:])), 0, 2)
        if is_pairs:
            values = jnp.stack([values.real, values.imag], axis=-1).astype(grid.dtype)
        if self._is_the_grid:
            old = jnp.moveaxis(in_prbs[0], 0, 2)
            new = jnp.where(leading(owned, values), values, old)
            return jnp.moveaxis(new, 2, 0).reshape(grid.shape)
        target = in_prbs.at[jnp.where(owned, cell, len(in_prbs)), :, symbol, prb]
        return target.set(values, mode="drop").reshape(grid.shape)

    @property
    def _is_the_grid(self) -> bool:
        slot = self.slot
        return bool(slot.group) and self.first is None and slot.max_prb == slot.placed.num_grid_prb

    @property
    def _places(self) -> tuple[Array, Array]:
        return self.of_prbs(self.slot.rows.cell), self.of_prbs(self.slot.first_prb) + self.offset

    def _by_prb(self, grid: Array) -> Array:
        """`[cell, antenna, 14, prb, 12]`, and perhaps a last axis of pairs."""
        placed, pairs = self.slot.placed, grid.shape[-1:] * checks.is_half_pairs(grid)
        shape = grid.shape[-2 - len(pairs)], placed.num_grid_prb, SUBCARRIERS_PER_PRB
        return grid.reshape(placed.num_cells, -1, *shape, *pairs)


def stage(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """For a function of a slot, arrays and static keywords that uses the loops below.

    A loop of traced length has no reverse mode, so derivatives take the whole slot at once.
    """

    lenient = jax.numpy_rank_promotion("allow")(jax.numpy_dtype_promotion("standard")(function))

    @functools.wraps(function)
    def call(slot: Slot, *arrays: Any, **static: Any) -> Tree:
        run, operands = functools.partial(lenient, **static), (slot, *arrays)
        if slot.part_prb is None:
            return run(*operands)

        def at_once(_: Any, __: Any, moved: tuple[Any, ...]) -> Tree:
            return run(moved[0].replace(part_prb=None), *moved[1:])

        return differentiated_as(at_once, run, varying_like(operands, operands))

    return call


def fold_parts(
    slot: Slot, step: Callable[[Part, Tree], Tree], start: Tree, where: Groups = None
) -> Tree:
    size = slot.part_prb
    if _is_one_part(slot) or size is None:
        return step(whole(slot, where), start)
    firsts = size * count(ceil_div(slot.max_prb, size))[:, None]
    num_prb = _chosen(slot, where)
    needed = (num_prb > 0) & (slot.place < firsts + size) & (slot.place + num_prb > firsts)

    def take_part(numbers: Array, carry: Tree) -> Tree:
        # The last part slides back to fit.
        wanted = size * numbers[0]
        first = jnp.minimum(wanted, slot.max_prb - size)
        part = Part.of(slot, first, size, where)
        return step(part._replace(used=part.used & (_prbs(first, size) >= wanted)), carry)

    return _fold_needed(take_part, needed.any(axis=1), 1, varying_like(start, slot))


def sum_parts(slot: Slot, function: Callable[[Part], Tree], where: Groups = None) -> Tree:
    """Add up what each part gives, such as its `total`."""
    if _is_one_part(slot):
        return function(whole(slot, where))
    start = jax.tree.map(jnp.zeros_like, _shapes(slot, function))
    return fold_parts(slot, lambda part, x: jax.tree.map(jnp.add, x, function(part)), start, where)


def map_parts(slot: Slot, function: Callable[[Part], Tree], where: Groups = None) -> Tree:
    """Join what each part gives along the last axis. It is zero where nothing is used."""

    def blank(own: Any, size: int) -> Array:
        return jnp.zeros((*own.shape[:-1], own.shape[-1] // size * slot.max_prb), own.dtype)

    def step(part: Part, joined: Any) -> Tree:
        found = function(part)
        if joined is None:
            joined = jax.tree.map(lambda x: blank(x, slot.max_prb), found)
        return jax.tree.map(part.paste, joined, found)

    start: Any = None
    if slot.part_prb and not _is_one_part(slot):
        start = jax.tree.map(functools.partial(blank, size=slot.part_prb), _shapes(slot, function))
    return fold_parts(slot, step, start, where)


def map_entries(
    slot: Slot, function: Callable[..., Tree], needed: Bool[Array, "..."], *arrays: Any
) -> Tree:
    """`vmap` over the leading axes of `needed`, such as groups. Elsewhere it may give anything."""
    shape = needed.shape
    flat = jax.tree.map(lambda x: x.reshape(needed.size, *x.shape[len(shape) :]), arrays)
    each = jax.vmap(jax.jit(function))
    if slot.group or slot.part_prb is None or jax.default_backend() != "cpu":
        found = each(*flat)
    else:

        def step(index: Array, joined: Tree) -> Tree:
            own = each(*jax.tree.map(lambda x: take(x, index), flat))
            return jax.tree.map(lambda x, y: x.at[index].set(y, mode="drop"), joined, own)

        start = varying_like(jax.tree.map(jnp.zeros_like, jax.eval_shape(each, *flat)), slot)
        found = _fold_needed(step, needed.ravel(), _ENTRIES_AT_ONCE, start)
    return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), found)


def whole(slot: Slot, where: Groups = None) -> Part:
    if slot.group and where is None:
        prb = count(slot.max_prb)
        return Part(slot, None, jnp.zeros_like(prb), prb, jnp.ones(prb.shape, bool))
    return Part.of(slot, None, slot.max_prb, where)


def count(stop: int) -> Array:
    return jnp.arange(stop, dtype=jnp.int32)


def widen(values: Array) -> Array:
    """From `[..., prb]` to `[..., subcarrier]`."""
    return jnp.repeat(values, SUBCARRIERS_PER_PRB, axis=-1)


def by_prb(values: Array) -> Array:
    """From `[..., subcarrier]` to `[..., prb, 12]`."""
    return values.reshape(*values.shape[:-1], -1, SUBCARRIERS_PER_PRB)


def _fold_needed(
    step: Callable[[Array, Tree], Tree], needed: Array, at_once: int, start: Tree
) -> Tree:
    """Call `step` on the indices that are needed, padded with the first past the end."""
    ranks = jnp.cumsum(needed, dtype=jnp.int32)

    def advance(number: Array, carry: Tree) -> Tree:
        wanted = at_once * number + count(at_once)
        return step((ranks[None] <= wanted[:, None]).sum(axis=1, dtype=jnp.int32), carry)

    return lax.fori_loop(np.int32(0), most_of_entries(ceil_div(ranks[-1], at_once)), advance, start)


def _shapes(slot: Slot, function: Callable[[Part], Tree]) -> Tree:
    return jax.eval_shape(lambda: function(Part.of(slot, jnp.int32(0), slot.part_prb or 0, None)))


def _is_one_part(slot: Slot) -> bool:
    return slot.part_prb is None or slot.max_prb <= slot.part_prb


def _chosen(slot: Slot, where: Groups) -> Int32[Array, " group"]:
    return slot.rows.num_prb if where is None else jnp.where(where, slot.rows.num_prb, 0)


def _prbs(first: Array | None, size: int) -> Array:
    return count(size) if first is None else first + count(size)

"""The stash in XLA. Each call takes entries at home, and costs little if none `exists`."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxphy._core.batching import any_entry
from jaxphy.cuckoo.xla import pool
from pallas_kernels.shared.cuckoo.layout import Entry, Layout
from pallas_kernels.shared.cuckoo.stash import (
    COPIES,
    MAX_PROBES,
    VACATED,
    WORDS_PER_CELL,
    Cell,
    cell_of,
    home_word,
)
from pallas_kernels.shared.transforms import varying_like

# A lane's probe counts up from 0, until it is one of these.
_FAILED, _ADDED, _CLAIMED = range(MAX_PROBES, MAX_PROBES + 3)


class _Search(NamedTuple):
    probe: Array
    active: Array
    found: Array


def count(layout: Layout, stash: Array, homes: Entry) -> Array:
    return _search(
        layout, stash, homes, lambda total, _, cell: total + cell.copies.astype(jnp.int32)
    )


def add(
    layout: Layout, stash: Array, homes: Entry, may_claim: ArrayLike, copies: ArrayLike = 1
) -> tuple[Array, Array, Array]:
    """Count more `copies` of each. Return the stash, which were added, and the cells claimed."""

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        stash, probe = state
        active, index = probe < MAX_PROBES, cell_of(layout, homes, probe)
        cell = _read(stash, index)
        adding = active & cell.belongs_to(homes)
        claiming = active & may_claim & cell.is_open_to(homes)
        words, won = pool.elect(stash.ravel(), WORDS_PER_CELL * index + COPIES, claiming)
        # One sum serves both: a winner adds whatever turns the cell into its own.
        number = pool.lane(len(index)).astype(jnp.uint32)
        more = jnp.asarray(copies).astype(jnp.uint32) - jnp.where(won, number, 0)
        change = jnp.stack([home_word(homes) - cell.home, homes.tag - cell.tag, more], axis=1)
        target = jnp.where(adding | won, index, len(stash))
        stash = words.reshape(stash.shape).at[target].add(change, mode="drop")
        onward = jnp.where(cell.ends_search, _FAILED, probe + 1)
        probe = jnp.where(claiming | ~active, probe, onward)
        return stash, jnp.where(won, _CLAIMED, jnp.where(adding, _ADDED, probe))

    start = stash, jnp.where(homes.exists, jnp.int32(0), jnp.int32(_FAILED))
    stash, probe = pool.repeat_while(
        lambda state: pool.any_lane(state[1] < MAX_PROBES), step, start, (may_claim, copies)
    )
    return stash, probe > _FAILED, pool.totals(probe == _CLAIMED)[0]


def remove(layout: Layout, stash: Array, homes: Entry) -> tuple[Array, Array]:
    """Count one copy fewer of each. Return the stash, and which had one."""

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        stash, removed, _ = state
        index = _search(layout, stash, homes.only_if(~removed), lambda _, index, __: index + 1) - 1
        # In order of cell, a lane is served unless the one `copies` before it wants the same cell.
        lanes = index, varying_like(pool.lane(len(index)), index)
        is_asked = any_entry(pool.any_lane(index >= 0))
        index, order = lax.cond(is_asked, lax.sort, lambda lanes: lanes, lanes)
        cell = _read(stash, jnp.maximum(index, 0))
        earlier = pool.lane(len(index)) - cell.copies.astype(jnp.int32)

        def wants_the_same(other: Array) -> Array:
            return (other >= 0) & (jnp.take(index, other, mode="clip") == index)

        served = (index >= 0) & ~wants_the_same(earlier)
        is_last = wants_the_same(earlier + 1)
        vacating = (jnp.where(is_last, word, 0) for word in (cell.home - VACATED, cell.tag))
        change = jnp.stack([*vacating, jnp.ones_like(cell.copies)], axis=1)
        stash = stash.at[jnp.where(served, index, len(stash))].subtract(change, mode="drop")
        removed = pool.put(removed, jnp.where(served, order, len(order)), True)
        # Those that were not served may have another cell.
        return stash, removed, pool.any_lane((index >= 0) & ~served)

    start = stash, jnp.zeros_like(homes.exists), pool.any_lane(homes.exists)
    return pool.repeat_while(lambda state: state[2], step, start, homes)[:2]


def _search(
    layout: Layout, stash: Array, homes: Entry, note: Callable[[Array, Array, Cell], Array]
) -> Array:
    """Start from 0, and `note(found, index, cell)` each cell that belongs to a lane."""

    def step(state: _Search) -> _Search:
        index = cell_of(layout, homes, state.probe)
        cell = _read(stash, index)
        is_own = state.active & cell.belongs_to(homes)
        return _Search(
            state.probe + 1,
            state.active & ~cell.ends_search & (state.probe + 1 < MAX_PROBES),
            jnp.where(is_own, note(state.found, index, cell), state.found),
        )

    start = _Search(jnp.int32(0), homes.exists, jnp.zeros_like(homes.bucket))
    return pool.repeat_while(lambda state: pool.any_lane(state.active), step, start, stash).found


def _read(stash: Array, index: Array) -> Cell:
    return Cell(*jnp.unstack(pool.read(stash, index), axis=1))

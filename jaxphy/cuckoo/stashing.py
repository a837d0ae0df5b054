"""The stash in XLA. Each call takes entries at home, and costs little if none `exists`."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxphy.cuckoo import pool
from jaxphy.cuckoo.groups import rank_among_equals
from pallas_kernels.shared.cuckoo.layout import Entry, Layout
from pallas_kernels.shared.cuckoo.stash import (
    COPIES,
    HOME,
    MAX_PROBES,
    TAG,
    VACATED,
    WORDS_PER_CELL,
    Cell,
    cell_of,
)

Removing = tuple[Array, Array]


class _Adding(NamedTuple):
    stash: Array
    probe: Array
    active: Array
    added: Array
    num_claimed: Array


def count(layout: Layout, stash: Array, homes: Entry) -> Array:
    def step(counts: Array, lanes: pool.Lanes) -> tuple[Array, pool.Lanes]:
        cell = _read(stash, cell_of(layout, lanes.entry, lanes.num_tries))
        copies = jnp.where(lanes.entry.exists & cell.belongs_to(lanes.entry), cell.copies, 0)
        return counts.at[lanes.key_index].add(copies.astype(jnp.int32)), _onward(lanes, cell)

    return pool.drain(homes, step, jnp.zeros_like(homes.bucket))


def add(
    layout: Layout, stash: Array, homes: Entry, may_claim: ArrayLike, copies: ArrayLike = 1
) -> tuple[Array, Array, Array]:
    """Count more `copies` of each. Return the stash, which were added, and the cells claimed."""

    def step(state: _Adding) -> _Adding:
        index = cell_of(layout, homes, state.probe)
        cell = _read(state.stash, index)
        adding = state.active & cell.belongs_to(homes)
        claiming = state.active & may_claim & cell.is_open_to(homes)
        edit, first = cell.claim(homes), WORDS_PER_CELL * index
        words, made = pool.compare_and_swap(
            state.stash.ravel(), first + edit.word, edit.old, edit.new, claiming
        )
        words = words.at[first + COPIES].add(jnp.where(adding, copies, 0).astype(jnp.uint32))
        probe = jnp.where(claiming, state.probe, state.probe + 1)
        return _Adding(
            words.reshape(stash.shape),
            probe,
            state.active & ~adding & (claiming | ~cell.ends_search) & (probe < MAX_PROBES),
            state.added | adding,
            state.num_claimed + (made & (edit.word == TAG)).sum(dtype=jnp.int32),
        )

    nothing = jnp.zeros_like(homes.bucket), homes.exists, homes.exists & False, jnp.int32(0)
    end = pool.repeat_while(lambda state: state.active.any(), step, _Adding(stash, *nothing), ())
    return end.stash, end.added, end.num_claimed


def remove(layout: Layout, stash: Array, homes: Entry) -> Removing:
    """Count one copy fewer of each. Return the stash, and which had one."""

    def step(state: Removing, lanes: pool.Lanes) -> tuple[Removing, pool.Lanes]:
        stash, removed = state
        index = cell_of(layout, lanes.entry, lanes.num_tries)
        cell = _read(stash, index)
        asking = lanes.entry.exists & cell.belongs_to(lanes.entry)
        left = cell.copies.astype(jnp.int32) - 1 - rank_among_equals(jnp.where(asking, index, -1))
        served, is_last = asking & (left >= 0), asking & (left == 0)
        stash = stash.at[index, COPIES].subtract(served.astype(jnp.uint32))
        vacated = jnp.zeros(WORDS_PER_CELL, jnp.uint32).at[HOME].set(VACATED)
        stash = stash.at[jnp.where(is_last, index, len(stash))].set(vacated, mode="drop")
        state = stash, removed.at[lanes.key_index].max(served)
        return state, _onward(lanes._replace(entry=lanes.entry.only_if(~served)), cell)

    return pool.drain(homes, step, (stash, homes.exists & False))


def _read(stash: Array, index: Array) -> Cell:
    return Cell(*jnp.unstack(lax.optimization_barrier(pool.take(stash, index)), axis=1))


def _onward(lanes: pool.Lanes, cell: Cell) -> pool.Lanes:
    probe = lanes.num_tries + 1
    entry = lanes.entry.only_if(~cell.ends_search & (probe < MAX_PROBES))
    return pool.Lanes(lanes.key_index, entry, probe)

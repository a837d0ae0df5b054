"""Deleting from levels that are not nested, as after a merge of unrelated sizes.

A key may then match in two levels, with neither match the more specific. To remove the wrong one
would lose the key that it belongs to. So a copy is removed only once it is certain: if t deleted
keys match the same entries, and c of those are in other levels, then at least t − c are in this
one. A key that is still in doubt is kept whole, as a debt, and is tried again in every delete.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxphy._core import checks
from jaxphy._core.dispatch import Implementation
from jaxphy.cuckoo import single
from jaxphy.cuckoo.groups import first_equal, rank_among_equals
from jaxphy.cuckoo.level import Level
from jaxphy.cuckoo.table import Debts, Filter
from jaxphy.cuckoo.xla import pool
from pallas_kernels.shared.cuckoo.hashing import Wide, xxh64
from pallas_kernels.shared.cuckoo.layout import KeyWords

Levels = tuple[Level, ...]


class _Settling(NamedTuple):
    levels: Levels
    waiting: Array
    removed: Array
    has_progressed: Array


def delete(
    implementation: Implementation, levels: Levels, debts: Debts, keys: KeyWords
) -> tuple[Filter, Array]:
    requests = _after_debts(debts, keys)
    waiting = requests.mask
    for level in levels:  # Such a key may have no copy at all.
        waiting &= ~single.has_overflowed(level, requests)

    def settle(state: _Settling) -> _Settling:
        asked = requests._replace(mask=state.waiting)
        waiting, certain = _assign(*_matches(implementation, state.levels, asked))
        levels, removed = list(state.levels), jnp.zeros_like(waiting)
        for i, mask in enumerate(certain):
            levels[i], more = single.delete(implementation, levels[i], requests._replace(mask=mask))
            removed |= more
        return _Settling(tuple(levels), waiting & ~removed, state.removed | removed, removed.any())

    state = _Settling(levels, waiting, jnp.zeros_like(waiting), jnp.bool_(True))
    if checks.is_transformed(state):
        state = pool.repeat_while(lambda state: state.has_progressed, settle, state, like=())
    else:  # That loop would compile all levels anew.
        while state.has_progressed:
            state = settle(state)
    # A debt stays one even if its key has since come to look overflowed.
    waiting = state.waiting | requests.mask & ~waiting & _is_debt(debts, requests)
    debts, deleted = _record(debts, requests._replace(mask=waiting), state.removed)
    return Filter(state.levels, debts), deleted


def count(implementation: Implementation, levels: Levels, debts: Debts, keys: KeyWords) -> Array:
    requests = _after_debts(debts, keys)
    return _less_debts(debts, requests, *_matches(implementation, levels, requests))


@jax.jit
def _after_debts(debts: Debts, keys: KeyWords) -> KeyWords:
    mask = jnp.ones_like(keys.low, jnp.bool_) if keys.mask is None else keys.mask
    owed = KeyWords(debts.low, debts.high, jnp.arange(len(debts.low)) < debts.count)
    return jax.tree.map(jnp.append, owed, keys._replace(mask=mask))


def _is_debt(debts: Debts, requests: KeyWords) -> Array:
    return jnp.arange(len(requests.low)) < debts.count


def _matches(
    implementation: Implementation, levels: Levels, keys: KeyWords
) -> tuple[list[Array], Wide]:
    """Each key's matches in each level, and a hash of which entries those are."""
    counts = [single.count(implementation, level, keys) for level in levels]
    signature = jnp.zeros_like(keys.low), jnp.zeros_like(keys.low)
    for level, copies in zip(levels, counts, strict=True):
        signature = _sign(signature, level, keys, copies)
    return counts, signature


@jax.jit
def _sign(signature: Wide, level: Level, keys: KeyWords, copies: Array) -> Wide:
    home = level.layout.locate(keys.low, keys.high)
    bucket, tag = (jnp.where(copies > 0, word.astype(jnp.uint32), 0) for word in home)
    return xxh64(signature[0] ^ bucket, signature[1] ^ tag)


@jax.jit
def _assign(counts: list[Array], signature: Wide) -> tuple[Array, list[Array]]:
    """Which requests have a copy somewhere, and which are certain to have one in each level."""
    total, rank = sum(counts[1:], counts[0]), rank_among_equals(*signature)
    has_copy = rank < total
    num_asking = _sum_over_equals(has_copy, signature)
    certain, start = [], jnp.zeros_like(rank)
    for copies in counts:
        end = start + jnp.maximum(num_asking - (total - copies), 0)
        certain.append((start <= rank) & (rank < end))
        start = end
    return has_copy, certain


@jax.jit
def _less_debts(debts: Debts, requests: KeyWords, counts: list[Array], signature: Wide) -> Array:
    owed = _sum_over_equals(_is_debt(debts, requests), signature)
    return jnp.maximum(sum(counts[1:], counts[0]) - owed, 0)[len(debts.low) :]


def _sum_over_equals(flags: Array, signature: Wide) -> Array:
    first = first_equal(*signature)
    return jnp.zeros_like(first).at[first].add(flags.astype(jnp.int32))[first]


@jax.jit
def _record(old: Debts, waiting: KeyWords, removed: Array) -> tuple[Debts, Array]:
    """The new debts, and whether each key was deleted. One that finds no room here was not."""
    size = len(old.low)
    place = jnp.cumsum(waiting.mask, dtype=jnp.int32) - 1
    kept = waiting.mask & (place < size)
    low, high = (
        jnp.zeros_like(old.low).at[jnp.where(kept, place, size)].set(words, mode="drop")
        for words in (waiting.low, waiting.high)
    )
    return Debts(kept.sum(dtype=jnp.int32), low, high), (removed | kept)[size:]

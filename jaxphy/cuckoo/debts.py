"""Deleting from levels that are not nested, as after a merge of unrelated sizes.

A key may then match in two levels, with neither match the more specific. To remove the wrong one
would lose the key that it belongs to. So a copy is removed only once it is certain: if t deleted
keys match the same entries, and c of those are in other levels, then at least t − c are in this
one. A key that is still in doubt is kept whole, as a debt, and is tried again in later deletes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxphy._core import checks
from jaxphy._core.dispatch import Implementation
from jaxphy.cuckoo import single
from jaxphy.cuckoo.groups import group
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
    requests, is_debt = _after_debts(debts, keys)
    levels, waiting, removed = settle(implementation, levels, requests, is_debt)
    debts, deleted = _record(debts, requests._replace(mask=waiting), removed)
    return Filter(levels, debts), deleted


def count(implementation: Implementation, levels: Levels, debts: Debts, keys: KeyWords) -> Array:
    return count_less_debts(implementation, levels, *_after_debts(debts, keys))[len(debts.low) :]


def settle(
    implementation: Implementation, levels: Levels, requests: KeyWords, is_debt: ArrayLike
) -> tuple[Levels, Array, Array]:
    """Debts come first. Return the levels, the requests still in doubt, and those that are done."""
    waiting = requests.mask
    for level in filter(single.may_have_overflowed, levels):  # Such a key may have no copy at all.
        waiting = waiting & ~single.has_overflowed(level, requests)

    def remove_certain(state: _Settling) -> _Settling:
        asked = requests._replace(mask=state.waiting)
        waiting, certain = _assign(*_matches(implementation, state.levels, asked))
        levels, removed = list(state.levels), jnp.zeros_like(waiting)
        for i, mask in enumerate(certain):
            levels[i], more = single.delete(implementation, levels[i], requests._replace(mask=mask))
            removed |= more
        return _Settling(tuple(levels), waiting & ~removed, state.removed | removed, removed.any())

    state = _Settling(levels, waiting, jnp.zeros_like(waiting), jnp.bool_(True))
    if checks.is_transformed(state):
        state = pool.repeat_while(
            lambda state: state.has_progressed, remove_certain, state, like=()
        )
    else:  # That loop would compile all levels anew.
        while state.has_progressed:
            state = remove_certain(state)
    # A debt stays one even if its key has since come to look overflowed.
    return state.levels, state.waiting | is_debt & ~waiting, state.removed


def count_less_debts(
    implementation: Implementation, levels: Levels, requests: KeyWords, is_debt: ArrayLike
) -> Array:
    return _less_debts(is_debt, *_matches(implementation, levels, requests))


def _after_debts(debts: Debts, keys: KeyWords) -> tuple[KeyWords, Array]:
    """The debts and then the keys as one row, and which of it are debts."""
    mask = keys.wanted()
    is_debt = pool.lane(len(debts.low) + len(mask)) < debts.count
    owed = KeyWords(debts.low, debts.high, is_debt[: len(debts.low)])
    return jax.tree.map(jnp.append, owed, keys._replace(mask=mask)), is_debt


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
    total, equals = sum(counts[1:], counts[0]), group(*signature)
    rank, has_copy = equals.rank, equals.rank < total
    num_asking = equals.total(has_copy)
    certain, start = [], jnp.zeros_like(rank)
    for copies in counts:
        end = start + jnp.maximum(num_asking - (total - copies), 0)
        certain.append((start <= rank) & (rank < end))
        start = end
    return has_copy, certain


@jax.jit
def _less_debts(is_debt: Array, counts: list[Array], signature: Wide) -> Array:
    return jnp.maximum(sum(counts[1:], counts[0]) - group(*signature).total(is_debt), 0)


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

"""Each operation on one level and one row of keys, by either implementation.

They are compiled one by one, so that a filter that grows compiles only for its new level. Outside
`jit`, an update takes the level's memory for its result.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxphy._core import checks
from jaxphy._core.dispatch import Implementation, dispatch
from jaxphy.cuckoo.level import Level, saturating_sum
from jaxphy.cuckoo.sizing import comfortable_count
from jaxphy.cuckoo.xla import calls as xla_calls
from jaxphy.cuckoo.xla import pool
from pallas_kernels.shared.cuckoo.layout import Entry, KeyWords, count_true
from pallas_kernels.shared.cuckoo.storage import Calls

# An update's rounds are short. A CPU's threads gain nothing on them, and if another process has a
# core, waiting for it doubles the time.
_ONE_THREAD = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


def _dispatched(operation: Callable[..., Any], *, updates: bool = False) -> Callable[..., Any]:
    """Turn `operation(calls, *operands)` into a compiled `run(implementation, *operands)`."""

    def in_xla(keys: Any, *level: Level) -> Any:
        return operation(xla_calls, *level, keys)

    def in_kernels(keys: Any, *level: Level) -> Any:
        from pallas_kernels.cuckoo_filter import calls

        return operation(calls, *level, keys)

    def run(implementation: Implementation, *operands: Any) -> Any:
        # The keys go first: a missing GPU is reported only if the first array is used.
        return dispatch(implementation, *operands[::-1], xla=in_xla, kernel=in_kernels)

    run.__name__ = operation.__name__
    nested = jax.jit(run, static_argnums=0)
    if not updates:
        return nested
    # Only a program that runs by itself can be given options.
    alone = jax.jit(run, static_argnums=0, donate_argnums=1, compiler_options=_ONE_THREAD)
    return lambda *arguments: (nested if checks.is_transformed(arguments) else alone)(*arguments)


_updating = functools.partial(_dispatched, updates=True)


@_dispatched
def contains(calls: Calls, level: Level, keys: KeyWords) -> Array:
    return calls.contains(level.layout, level.storage, level.has_spilled, keys)


@_dispatched
def count(calls: Calls, level: Level, keys: KeyWords) -> Array:
    return calls.count(level.layout, level.storage, level.has_spilled, keys)


@_dispatched
def first_copies(calls: Calls, keys: KeyWords) -> Array:
    return calls.first_copies(keys)


@_updating
def insert(calls: Calls, level: Level, keys: KeyWords | Entry) -> tuple[Level, Array]:
    """Return the level, and how many keys overflowed."""
    room = comfortable_count(level) - level.num_stored
    storage, done = calls.insert(level.layout, level.storage, room, keys)
    return level.replace(
        **storage._asdict(),
        num_stored=level.num_stored + keys.num_wanted() - done.num_overflowed,
        num_overflowed=saturating_sum(level.num_overflowed, done.num_overflowed),
        num_claimed=saturating_sum(level.num_claimed, done.num_claimed),
        num_displaced=saturating_sum(level.num_displaced, done.num_displaced),
        has_spilled=level.has_spilled | (done.num_claimed > 0) | (done.num_overflowed > 0),
    ), done.num_overflowed


@_updating
def delete(calls: Calls, level: Level, keys: KeyWords) -> tuple[Level, Array]:
    flags = level.num_displaced, level.has_spilled
    storage, removed = calls.delete(level.layout, level.storage, *flags, keys)
    num_stored = level.num_stored - count_true(removed)
    # A hint may stand for several keys, so only an empty table is sure to need none.
    in_use = num_stored > 0
    names = "words", "stash", "num_claimed", "num_displaced"
    arrays = [storage.words, storage.stash, level.num_claimed, level.num_displaced]
    return level.replace(
        **dict(zip(names, calls.wipe(arrays, (level.num_displaced > 0) & ~in_use), strict=True)),
        num_stored=num_stored,
        has_spilled=level.has_spilled & in_use | (level.num_overflowed > 0),
    ), removed


def may_have_overflowed(level: Level) -> bool:
    return checks.is_transformed(level) or bool(level.num_overflowed)


@jax.jit
def has_overflowed(level: Level, keys: KeyWords) -> Array:
    """Whether each key is in the overflow set, and so may have no copy that can be deleted."""
    layout = level.layout
    word, bits = layout.overflow_bits(layout.locate(keys.low, keys.high))
    return pool.take(level.overflow, word) & bits == bits

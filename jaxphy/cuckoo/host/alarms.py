"""Outside `jit`: what to tell the caller about keys that overflowed under it."""

import warnings

import jax
from jax import Array

from jaxphy.cuckoo import chain, staged
from jaxphy.cuckoo.host.growth import most
from jaxphy.cuckoo.level import Level, rate_in_buckets, rate_in_overflow
from jaxphy.cuckoo.mesh.shards import ShardedFilter, filters_of
from jaxphy.cuckoo.table import Filter

_MOST_NEW_KEYS_DROPPED = 0.01
_MANY_LEVELS = 8
_REMEDY = "insert the keys into a new filter, and call cuckoo.reserve before jit or scan"


def check_overflow(table: Filter | ShardedFilter, operation: staged.Operation | None) -> None:
    """Refuse to deduplicate with a filter that overflow has spoilt. Else warn if it matters."""
    levels = [level for level in filters_of(table)._levels if most(level.num_overflowed)]
    if not levels:
        return
    added = min(sum(float(_rates(level)[0]) for level in levels), 1)
    usual = sum(float(_rates(level)[1]) for level in filters_of(table)._levels)
    problem = (
        f"{most(table.num_overflowed):,} keys overflowed this filter while its size was fixed, as "
        f"under jit; they, and keys that look like them, cannot be deleted, and they "
        f"add {added:.2%} to its false positives"
    )
    if operation is chain.insert_unique and added > max(usual, _MOST_NEW_KEYS_DROPPED):
        raise ValueError(f"{problem}, so as many new keys would be dropped as repeats; {_REMEDY}")
    if added > usual or operation not in chain.QUERIES:
        warnings.warn(f"{problem}; {_REMEDY}", RuntimeWarning, stacklevel=4)


def check_merged(table: Filter | ShardedFilter) -> None:
    if table.num_levels < _MANY_LEVELS:
        return
    if (rate := float(table.false_positive_rate.max())) > _MOST_NEW_KEYS_DROPPED:
        warnings.warn(
            f"the merged filter has {table.num_levels} levels and {rate:.1%} false positives; "
            "give each filter the capacity of the whole, so that they share one level",
            RuntimeWarning,
            stacklevel=3,
        )


@jax.jit
def _rates(level: Level) -> tuple[Array, Array]:
    return rate_in_overflow(level).max(), rate_in_buckets(level).max()

"""Each operation on one filter and one row of keys, in terms of either implementation's calls."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxphy._core.struct import Struct
from jaxphy.cuckoo.sizing import comfortable_count
from jaxphy.cuckoo.table import MAX_COUNT, Filter, layout_of
from pallas_kernels.shared.cuckoo.layout import KeyWords

Calls = Any  # the module `with_xla`, or the kernels' `calls`


class InsertInfo(Struct):
    """What became of one call's keys. The two counts add up to the keys that were not masked.

    Attributes:
        num_inserted: How many more slots are in use.
        num_overflowed: How many keys, new or displaced, were left with no slot. They are still
            found, but cannot be deleted, and they raise the false-positive rate.
    """

    num_inserted: jax.Array
    num_overflowed: jax.Array


def contains(calls: Calls, table: Filter, keys: KeyWords) -> Array:
    layout = layout_of(table)
    return calls.contains(layout, table._words, table._overflow, table.num_overflowed, keys)


def insert(calls: Calls, table: Filter, keys: KeyWords) -> tuple[Filter, InsertInfo]:
    room = comfortable_count(table) - table.num_stored
    words, overflow, num_overflowed, found_full = calls.insert(
        layout_of(table), table._words, table._overflow, room, keys
    )
    info = InsertInfo(keys.num_wanted() - num_overflowed, num_overflowed)
    counted = jnp.minimum(num_overflowed, MAX_COUNT - table.num_overflowed)
    return table.replace(
        num_stored=table.num_stored + info.num_inserted,
        num_overflowed=table.num_overflowed + counted,
        _words=words,
        _overflow=overflow,
        _has_hints=table._has_hints | found_full,
    ), info


def insert_unique(calls: Calls, table: Filter, keys: KeyWords) -> tuple[Filter, Array]:
    absent = ~contains(calls, table, keys._replace(mask=None))
    is_new = calls.first_copies(
        keys._replace(mask=absent if keys.mask is None else absent & keys.mask)
    )
    return insert(calls, table, keys._replace(mask=is_new))[0], is_new


def delete(calls: Calls, table: Filter, keys: KeyWords) -> tuple[Filter, Array]:
    words, removed = calls.delete(layout_of(table), table._words, table._has_hints, keys)
    num_stored = table.num_stored - removed.sum(dtype=jnp.int32)
    # A hint may stand for several keys, so only an empty table is sure to need none.
    return table.replace(
        num_stored=num_stored,
        _words=calls.wipe(words, table._has_hints & (num_stored == 0)),
        _has_hints=table._has_hints & (num_stored > 0),
    ), removed

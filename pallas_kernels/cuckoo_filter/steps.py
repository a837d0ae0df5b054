"""One step of an insertion or a deletion, which many lanes take at once without locks.

A tag is always either in the table or in exactly one lane's hands, so none can be lost.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.cuckoo_filter.memory import Table
from pallas_kernels.shared.cuckoo.buckets import Bucket, Edit
from pallas_kernels.shared.cuckoo.hashing import scramble
from pallas_kernels.shared.cuckoo.layout import Entry


class Walker(NamedTuple):
    """A tag in search of a slot. Once inactive it has found one, or else it still `exists`."""

    entry: Entry
    num_tries: Array
    active: Array


def settle(table: Table, entry: Entry, active: Array) -> tuple[Entry, Array]:
    """Take a free slot in the entry's bucket. Return what is left, and whether to try again."""
    here = table.read(entry.bucket, active)
    fits = active & here.has_room()
    placed = table.apply(entry.bucket, here.insertion(entry.tag), fits)
    return entry.only_if(~placed), fits & ~placed


def walk(table: Table, walker: Walker, max_tries: Array) -> Walker:
    """Take a free slot, or else a resident's, and walk on with its tag."""
    entry, num_tries, active = walker
    here = table.read(entry.bucket, active)
    fits = active & here.has_room()
    searching = active & ~fits & (num_tries < max_tries)
    slot, num_tries, evicting = _choose_victim(table, here, Walker(entry, num_tries, searching))

    hint, exchange = here.eviction(slot, entry.tag)
    unhinted = evicting & (hint.new != hint.old)
    evicting &= ~unhinted | table.apply(entry.bucket, hint, unhinted)
    pairs = zip(here.insertion(entry.tag), exchange, strict=True)
    edit = Edit(*(jnp.where(fits, *pair) for pair in pairs))
    # Copies of one key would queue up to swap a tag for itself.
    needless = evicting & (edit.new == edit.old)
    stored = needless | table.apply(entry.bucket, edit, (fits | evicting) & ~needless)
    victim = table.layout.move(Entry(entry.bucket, here.tag_at(slot))).only_if(evicting)
    return Walker(entry.replaced_if(stored, victim), num_tries, searching | fits & ~stored)


def _choose_victim(table: Table, here: Bucket, walker: Walker) -> tuple[Array, Array, Array]:
    """Look for a resident whose other bucket has room, which keeps most tags at home.

    After half a bucket any will do. Return the last slot tried, the tries, and whether it will do.
    """
    layout, (entry, num_tries, searching) = table.layout, walker
    patience = layout.bucket_size // 2
    salt = (entry.bucket + (num_tries & -patience) * 0x10001).astype(jnp.uint32)
    start = layout.below(layout.bucket_size, scramble(scramble(entry.tag) + salt))

    def slot_of(num_tries: Array) -> Array:
        return (start + num_tries) & (layout.bucket_size - 1)

    def try_next(state: tuple[Array, Array]) -> tuple[Array, Array]:
        looking, num_tries = state
        num_tries = jnp.where(looking, num_tries + 1, num_tries)
        victim = layout.move(Entry(entry.bucket, here.tag_at(slot_of(num_tries))))
        looking &= num_tries & (patience - 1) != 0
        return looking & ~table.glance(victim.bucket, looking).has_room(), num_tries

    looking, num_tries = lanes.while_any(lambda state: state[0], try_next, (searching, num_tries))
    return slot_of(num_tries), num_tries, searching & ~looking


def remove(table: Table, entry: Entry, keep_hints: Array) -> tuple[Entry, Array]:
    """Remove one copy, or turn to the second bucket. Return what is left, and whether one went."""
    here = table.read(entry.bucket, entry.exists)
    found = entry.exists & here.holds(entry.tag)
    removed = table.apply(entry.bucket, here.removal(entry.tag, keep_hints), found)
    onward = entry.exists & ~entry.is_away & here.may_have_sent_away(entry.tag)
    left = entry.only_if(~removed).replaced_if(~found, table.layout.move(entry).only_if(onward))
    return left, removed

"""One step of an insertion or a deletion, which many lanes take at once without locks.

A tag is always either in the table or in exactly one lane's hands, so none can be lost.
"""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels.cuckoo_filter.buckets import Bucket, Edit
from pallas_kernels.cuckoo_filter.hashing import scramble
from pallas_kernels.cuckoo_filter.layout import Entry, Layout

_FEWEST_TRIES = 4
_MOST_TRIES = 512


class Table(Protocol):
    layout: Layout

    def read(self, bucket: Array, mask: Array) -> Bucket:
        """A bucket as it is now. Where masked it is anything."""

    def glance(self, bucket: Array, mask: Array) -> Bucket:
        """A bucket as it is or lately was."""

    def apply(self, bucket: Array, edit: Edit, mask: Array) -> Array:
        """Make the edit unless another lane changed that word first. Return whether it was made."""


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
    """Take a free slot, or else try one resident: take its slot, and walk on with its tag."""
    layout, (entry, num_tries, active) = table.layout, walker
    here = table.read(entry.bucket, active)
    fits = active & here.has_room()
    searching = active & ~fits & (num_tries < max_tries)

    # Holding out for a resident with somewhere to go keeps most tags at home. In the end any goes.
    patience = layout.bucket_size // 2
    salt = entry.bucket + (num_tries & -patience) * 0x10001
    start = layout.below(layout.bucket_size, scramble(scramble(entry.tag) + salt.astype(np.uint32)))
    slot = (start + num_tries) & (layout.bucket_size - 1)
    victim = layout.move(Entry(entry.bucket, here.tag_at(slot)))
    impatient = (num_tries + 1) & (patience - 1) == 0
    evicting = searching & (impatient | table.glance(victim.bucket, searching).has_room())

    hint, exchange = here.eviction(slot, entry.tag)
    unhinted = evicting & (hint.new != hint.old)
    evicting &= ~unhinted | table.apply(entry.bucket, hint, unhinted)
    pairs = zip(here.insertion(entry.tag), exchange, strict=True)
    edit = Edit(*(jnp.where(fits, *pair) for pair in pairs))
    stored = table.apply(entry.bucket, edit, fits | evicting)
    return Walker(
        entry.replaced_if(stored, victim.only_if(evicting)),
        jnp.where(searching, num_tries + 1, num_tries),
        searching | fits & ~stored,
    )


def allowed_tries(num_keys: int, num_doomed: Array) -> Array:
    """Give up sooner the more keys overflow, so that a call wastes only a few tries a key."""
    share = np.float32(4 * num_keys) / (num_doomed.astype(jnp.float32) + np.float32(1e-3))
    return jnp.minimum(jnp.maximum(share, _FEWEST_TRIES), _MOST_TRIES).astype(jnp.int32)


def at_home(layout: Layout, entry: Entry) -> Entry:
    return entry.replaced_if(entry.is_away, layout.move(entry))


def remove(table: Table, entry: Entry, keep_hints: Array) -> tuple[Entry, Array]:
    """Remove one copy, or turn to the second bucket. Return what is left, and whether one went."""
    here = table.read(entry.bucket, entry.exists)
    found = entry.exists & here.holds(entry.tag)
    removed = table.apply(entry.bucket, here.removal(entry.tag, keep_hints), found)
    onward = entry.exists & ~entry.is_away & here.may_have_sent_away(entry.tag)
    left = entry.only_if(~removed).replaced_if(~found, table.layout.move(entry).only_if(onward))
    return left, removed

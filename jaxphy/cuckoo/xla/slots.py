"""What a pool's lanes do to the buckets, a whole row of words at a time."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxphy.cuckoo.xla import pool
from pallas_kernels.shared.cuckoo import packed
from pallas_kernels.shared.cuckoo.buckets import Bucket
from pallas_kernels.shared.cuckoo.hashing import scramble
from pallas_kernels.shared.cuckoo.layout import AWAY, Entry, Layout

TRIES_PER_EVICTION = 4  # The residents that are considered. No bucket has fewer.


def differences(layout: Layout, words: Array, entry: Entry) -> Array:
    """Each entry's bucket, with zero in the slots that hold its tag."""
    everywhere = packed.replicate(entry.tag, layout.tag_bits)
    return pool.read(words, entry.bucket) ^ everywhere[..., None]


def settle(layout: Layout, words: Array, entry: Entry) -> tuple[Array, Array]:
    """Take a free slot in each entry's bucket. Return the words, and which entries are left."""
    # Each lane tries the words in an order of its own, so that few meet in one.
    start = (pool.lane(len(entry.tag)) + entry.bucket) & layout.words_per_bucket - 1
    index, old = _word_with(layout, words, entry.bucket, jnp.zeros_like(entry.tag), start)
    fits, new = entry.exists & old.has_room(), old.insertion(entry.tag).new
    words, placed = _swap(words, index, new, fits, lowest=False)
    return words, entry.exists & ~placed


def remove(
    layout: Layout, words: Array, entry: Entry, keep_hints: Array
) -> tuple[Array, Array, Array]:
    """Return the words, which buckets held the tag, and which lanes removed a copy."""
    index, old = _word_with(layout, words, entry.bucket, entry.tag, jnp.zeros_like(entry.bucket))
    found, new = entry.exists & old.holds(entry.tag), old.removal(entry.tag, keep_hints).new
    words, removed = _swap(words, index, new, found, lowest=True)
    return words, found, removed


def evict(layout: Layout, words: Array, entry: Entry, salt: Array) -> tuple[Array, Entry, Array]:
    """In each bucket that is full, take a resident's slot.

    Return the words, the entries now in hand, and which buckets were full.
    """
    rows = pool.read(words, entry.bucket)
    is_full = entry.exists & ~_has_room(layout, rows)
    slot = _choose_victim(layout, words, entry, rows, salt)
    victim = lax.optimization_barrier(_tags_at(layout, rows, slot[:, None]))

    column, bit = np.arange(layout.words_per_bucket, dtype=np.int32)[None], slot * layout.tag_bits
    bottom = jnp.uint32(1) << (bit & 31).astype(jnp.uint32)
    new = packed.replace(rows, bottom[:, None], entry.tag[:, None], layout.tag_bits)
    new = jnp.where(column == (bit >> 5)[:, None], new, rows)
    # A word's hint does not depend on the others, so whole rows can stand in for each word.
    bucket = Bucket([rows] * layout.words_per_bucket, layout.tag_bits)
    sends_away = (victim & AWAY == 0) & (column == bucket.word_for(victim))
    new = bucket.with_hint(new, bucket.is_hinted(rows) | sends_away)

    # Copies of one key would queue up to swap a tag for itself.
    needless = is_full & (new == rows).all(axis=1)
    flat, won = pool.elect(words.ravel(), entry.bucket * words.shape[1], is_full & ~needless)
    words = pool.put(flat.reshape(words.shape), jnp.where(won, entry.bucket, len(words)), new)
    moved = layout.move(Entry(entry.bucket, victim[:, 0]))
    return words, entry.replaced_if(won | needless, moved), is_full


def _choose_victim(layout: Layout, words: Array, entry: Entry, rows: Array, salt: Array) -> Array:
    """The slot of one of a few residents: best is one whose other bucket has room and is home."""
    mixed = scramble(scramble(entry.tag) + (entry.bucket + salt * 0x10001).astype(jnp.uint32))
    start, last = layout.below(layout.bucket_size, mixed), layout.bucket_size - 1
    turn = np.arange(TRIES_PER_EVICTION, dtype=np.int32)[None]
    tags = lax.optimization_barrier(_tags_at(layout, rows, start[:, None] + turn & last))
    other = layout.move(Entry(entry.bucket[:, None], tags))
    # A kernel that does nothing but read has more cache misses in flight.
    has_room = _has_room(layout, pool.read(words, lax.optimization_barrier(other.bucket)))
    merit = jnp.where(has_room, 2 - other.is_away.astype(jnp.int32), 0)
    return start + (merit * TRIES_PER_EVICTION + turn).max(axis=1) % TRIES_PER_EVICTION & last


def _tags_at(layout: Layout, rows: Array, slots: Array) -> Array:
    bit = slots * layout.tag_bits
    words = pool.take(rows.ravel(), pool.lane(len(rows))[:, None] * rows.shape[1] + (bit >> 5))
    return words >> (bit & 31).astype(jnp.uint32) & packed.slot_mask(layout.tag_bits)


def _has_room(layout: Layout, rows: Array) -> Array:
    return packed.has_zero(rows, layout.tag_bits).any(axis=-1)


def _word_with(
    layout: Layout, words: Array, bucket: Array, tag: Array, start: Array
) -> tuple[Array, Bucket]:
    """A word of each bucket, with `tag` in it if any has: its index in the table, and it alone."""
    size, rows = layout.words_per_bucket, pool.read(words, bucket)
    holds = packed.has_zero(rows ^ packed.replicate(tag, layout.tag_bits)[:, None], layout.tag_bits)
    turns = start[:, None] ^ np.arange(size, dtype=np.int32)[None]
    column = jnp.where(holds, turns, size - 1).min(axis=1) ^ start
    word = pool.read(rows.ravel(), pool.lane(len(rows)) * size + column)
    return bucket * size + column, Bucket([word], layout.tag_bits)


def _swap(
    words: Array, index: Array, new: Array, mask: Array, *, lowest: bool
) -> tuple[Array, Array]:
    """`mask` must come from the same read as `new`, or XLA may copy the words to read them late."""
    flat, won = pool.elect(words.ravel(), index, mask, lowest=lowest)
    return pool.put(flat, jnp.where(won, index, len(flat)), new).reshape(words.shape), won

"""Where a key belongs. Saved filters depend on every detail.

A key has a home bucket and a fingerprint. Its tag is the fingerprint and, as the bottom bit,
whether the tag is away from home, in its second bucket. So a lookup matches only keys with the
same home and fingerprint, wherever their tags have gone.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pallas_kernels.shared.cuckoo.hashing import MultiplyHigh, multiply_by_halves, scramble, xxh64

AWAY = 1
BITS_PER_OVERFLOW = 3

# Near enough to be in the same cache as home, and far enough to even out the load.
_MAX_DISTANCE = 2**14
_FLAGS_PER_SUM = 32


def count_true(flags: Array) -> Array:
    """Of a row. On a CPU a plain sum would first write all of it out as int32."""
    if len(flags) % _FLAGS_PER_SUM:
        return flags.sum(dtype=jnp.int32)
    return flags.reshape(-1, _FLAGS_PER_SUM).sum(1, dtype=jnp.uint8).sum(dtype=jnp.int32)


class KeyWords(NamedTuple):
    """A row of keys. Without a mask, all of them count."""

    low: Any
    high: Any
    mask: Any

    def wanted(self) -> Array:
        if self.mask is not None:
            return self.mask
        # The barrier keeps XLA from working through a long constant as it compiles.
        return lax.optimization_barrier(jnp.ones_like(self.low, jnp.bool_))

    def num_wanted(self) -> Array | int:
        return len(self.low) if self.mask is None else count_true(self.mask)


class Entry(NamedTuple):
    """A tag at a bucket. Tag 0 stands for no key."""

    bucket: Array  # int32
    tag: Array  # uint32

    @property
    def exists(self) -> Array:
        return self.tag != 0

    @property
    def is_away(self) -> Array:
        return self.tag & AWAY != 0

    def only_if(self, condition: Array) -> "Entry":
        return Entry(self.bucket, jnp.where(condition, self.tag, np.uint32(0)))

    def num_wanted(self) -> Array:
        return count_true(self.exists)

    def replaced_if(self, condition: Array, other: "Entry") -> "Entry":
        return Entry(*(jnp.where(condition, *pair) for pair in zip(other, self, strict=True)))


class Layout(NamedTuple):
    num_buckets: int
    bucket_size: int
    tag_bits: int
    num_overflow_words: int
    num_cells: int  # of the stash
    multiply_high: MultiplyHigh = multiply_by_halves  # A kernel has one instruction for it.

    @property
    def words_per_bucket(self) -> int:
        return self.bucket_size * self.tag_bits // 32

    @property
    def num_fingerprints(self) -> int:
        return 2 ** (self.tag_bits - 1) - 1

    def locate(self, low: Array, high: Array) -> Entry:
        """A key's entry at home."""
        for_bucket, for_tag = xxh64(low, high, self.multiply_high)
        fingerprint = 1 + self.below(self.num_fingerprints, for_tag).astype(jnp.uint32)
        return Entry(self.below(self.num_buckets, for_bucket), fingerprint << 1)

    def move(self, entry: Entry) -> Entry:
        """The same key's entry in its other bucket, which is never the same one."""
        size = self.num_buckets
        distance = 1 + self.below(min(size - 1, _MAX_DISTANCE), scramble(entry.tag >> 1))
        bucket = entry.bucket + jnp.where(entry.is_away, size - distance, distance)
        return Entry(jnp.where(bucket < size, bucket, bucket - size), entry.tag ^ AWAY)

    def at_home(self, entry: Entry) -> Entry:
        return entry.replaced_if(entry.is_away, self.move(entry))

    def overflow_bits(self, home: Entry) -> tuple[Array, Array]:
        """Which word of the overflow set records a key, and with which bits."""
        for_word, for_bits = xxh64(home.bucket.astype(jnp.uint32), home.tag, self.multiply_high)
        bits: Any = 0
        for i in range(BITS_PER_OVERFLOW):
            bits |= jnp.uint32(1) << (for_bits >> 5 * i & 31)
        return self.below(self.num_overflow_words, for_word), bits

    def below(self, limit: int, hashed: Array) -> Array:
        """Scale a hash to 0..limit − 1 by its top bits, with no division."""
        return self.multiply_high(hashed, np.uint32(limit)).astype(jnp.int32)

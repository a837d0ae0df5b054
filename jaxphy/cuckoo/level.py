"""One cuckoo table. A filter starts with one, and gains more as it grows or is merged."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, UInt32

from jaxphy._core.struct import Struct, static
from pallas_kernels.shared.cuckoo.layout import BITS_PER_OVERFLOW, Layout
from pallas_kernels.shared.cuckoo.stash import WORDS_PER_CELL
from pallas_kernels.shared.cuckoo.storage import Storage

MAX_COUNT = 2**31 - 1


class Level(Struct):
    num_stored: Int[Array, "..."]  # copies in the buckets and the stash
    num_overflowed: Int[Array, "..."]
    num_claimed: Int[Array, "..."]  # cells of the stash, since it was built
    num_displaced: Int[Array, "..."]  # keys that found their home full; if 0, no hint is set
    has_spilled: Bool[Array, "..."]  # into the stash or the overflow set
    words: UInt32[Array, "... bucket word"]
    stash: UInt32[Array, "... cell cell_word"]
    overflow: UInt32[Array, "... overflow_word"]
    capacity: int = static()
    tag_bits: int = static()
    bucket_size: int = static()

    @property
    def layout(self) -> Layout:
        sizes = self.overflow.shape[-1], self.stash.shape[-2]
        return Layout(self.words.shape[-2], self.bucket_size, self.tag_bits, *sizes)

    @property
    def storage(self) -> Storage:
        return Storage(self.words, self.stash, self.overflow)

    @property
    def num_slots(self) -> int:
        return self.words.shape[-2] * self.bucket_size

    @property
    def num_bytes(self) -> int:
        others = WORDS_PER_CELL * self.stash.shape[-2] + self.overflow.shape[-1]
        return self.num_slots * self.tag_bits // 8 + 4 * others


def leaf_types(layout: Layout) -> dict[str, tuple[tuple[int, ...], str]]:
    """The shape and type of each array of one level."""
    counts = "num_stored", "num_overflowed", "num_claimed", "num_displaced"
    return {
        **dict.fromkeys(counts, ((), "int32")),
        "has_spilled": ((), "bool"),
        "words": ((layout.num_buckets, layout.words_per_bucket), "uint32"),
        "stash": ((layout.num_cells, WORDS_PER_CELL), "uint32"),
        "overflow": ((layout.num_overflow_words,), "uint32"),
    }


def empty_level(capacity: int, layout: Layout) -> Level:
    leaves: dict[str, Any] = {name: jnp.zeros(*kind) for name, kind in leaf_types(layout).items()}
    return Level(
        **leaves, capacity=capacity, tag_bits=layout.tag_bits, bucket_size=layout.bucket_size
    )


def rate_in_buckets(level: Level) -> Float[Array, "..."]:
    """The chance that the buckets or the stash hold a key that was never inserted."""
    layout = level.layout
    return -jnp.expm1(-level.num_stored.astype(jnp.float32) / _num_classes(layout))


def rate_in_overflow(level: Level) -> Float[Array, "..."]:
    filled = lax.population_count(level.overflow).astype(jnp.float32) / 32
    return jnp.mean(filled**BITS_PER_OVERFLOW, axis=-1)


def saturating_sum(count: Array, more: Array) -> Array:
    return count + jnp.minimum(more, MAX_COUNT - count)


def _num_classes(layout: Layout) -> float:
    return float(layout.num_buckets * layout.num_fingerprints)

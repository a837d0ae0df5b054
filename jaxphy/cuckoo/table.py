"""The filter's state, and what it says about itself."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, UInt32

from jaxphy._core import checks
from jaxphy._core.struct import Struct, static
from pallas_kernels.shared.cuckoo.layout import BITS_PER_OVERFLOW, Layout

MAX_COUNT = 2**31 - 1


class Filter(Struct):
    """An approximate multiset of keys. `create` or `load` makes one.

    Attributes:
        num_stored: Keys that hold a slot, each copy counted.
        num_overflowed: Keys that ever found none, up to 2³¹ − 1. They stay present until `clear`.
        capacity: The number of keys that the filter was sized for.
    """

    num_stored: Int[Array, "..."]
    num_overflowed: Int[Array, "..."]
    _words: UInt32[Array, "... bucket word"]
    _overflow: UInt32[Array, "... overflow_word"]  # a Bloom filter of the keys with no slot
    _has_hints: Bool[Array, "..."]  # whether a bucket has been full since the table was empty
    capacity: int = static()
    tag_bits: int = static()
    bucket_size: int = static()

    @property
    def num_slots(self) -> int:
        return self._words.shape[-2] * self.bucket_size

    @property
    def num_bytes(self) -> int:
        """The memory of one filter's slots and overflow set."""
        return self.num_slots * self.tag_bits // 8 + 4 * self._overflow.shape[-1]

    @property
    def load(self) -> Float[Array, "..."]:
        """The fraction of slots in use."""
        return jnp.asarray(self.num_stored, jnp.float32) / float(self.num_slots)

    @property
    def false_positive_rate(self) -> Float[Array, "..."]:
        """The chance that `contains` finds a key that was never inserted.

        It takes the stored keys to be distinct, so copies make it an overestimate.
        """
        return _false_positive_rate(self)


def layout_of(table: Filter) -> Layout:
    num_buckets, num_overflow_words = table._words.shape[-2], table._overflow.shape[-1]
    return Layout(num_buckets, table.bucket_size, table.tag_bits, num_overflow_words)


def check_filter(table: Filter) -> None:
    unpack = "an update returns a pair, as in `table, info = insert(...)`"
    remedy = unpack if isinstance(table, tuple) else "make one with cuckoo.create"
    checks.instance("table", table, Filter, remedy)
    batch, layout = jnp.shape(table.num_stored), layout_of(table)
    shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(table)]
    words = (*batch, layout.num_buckets, layout.words_per_bucket)
    expected = [batch, batch, words, (*batch, layout.num_overflow_words), batch]
    if shapes != expected or {table._words.dtype.name, table._overflow.dtype.name} != {"uint32"}:
        raise ValueError(
            f"table's arrays, of shapes {shapes}, do not belong together; its fields cannot be "
            "changed, and a batch needs the same leading axes on all of them"
        )


@jax.jit
def _false_positive_rate(table: Filter) -> Array:
    per_bucket = table.load * table.bucket_size
    in_table = -jnp.expm1(-per_bucket / float(layout_of(table).num_fingerprints))
    filled = lax.population_count(table._overflow).astype(jnp.float32) / 32
    in_overflow = jnp.mean(filled**BITS_PER_OVERFLOW, axis=-1)
    return in_table + (1 - in_table) * in_overflow

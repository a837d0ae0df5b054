"""A kernel's view of the table and of the keys."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.shared.cuckoo.buckets import Bucket, Edit
from pallas_kernels.shared.cuckoo.layout import Entry, KeyWords, Layout
from pallas_kernels.shared.sizes import LANES_PER_BLOCK


def for_lanes(layout: Layout) -> Layout:
    return layout._replace(multiply_high=lanes.multiply_high)


def own_index(block: Array, per_lane: int) -> Array:
    """The `[per_lane, 128]` consecutive items of a block."""
    return (block * per_lane + lanes.iota((per_lane,))) * LANES_PER_BLOCK + lanes.lane_index()


class Table:
    """The buckets, in global memory."""

    def __init__(self, layout: Layout, words: Any) -> None:
        self.layout, self._words = layout, words

    def read(self, bucket: Array, mask: Array) -> Bucket:
        """A bucket as it is now. Where masked it is zeros."""
        return self._load(lanes.gather_changing, bucket, mask)

    def glance(self, bucket: Array, mask: Array) -> Bucket:
        """A bucket as it is or lately was."""
        return self._load(lanes.gather_vector, bucket, mask)

    def apply(self, bucket: Array, edit: Edit, mask: Array) -> Array:
        """Make the edit unless another lane changed that word first. Say whether it was made."""
        index = bucket * self.layout.words_per_bucket + edit.word
        found = lanes.compare_and_swap(self._words, index, edit.old, edit.new, mask)
        return mask & (found == edit.old)

    def _load(self, gather: Any, bucket: Array, mask: Array) -> Bucket:
        size = self.layout.words_per_bucket
        width = min(size, 4)
        parts = (gather(self._words, bucket * size + i, width, mask) for i in range(0, size, width))
        return Bucket([word for part in parts for word in part], self.layout.tag_bits)


class RawKeys(KeyWords):
    """Keys as the caller has them. Like `Entries`, it holds arrays outside a kernel and refs in."""

    @property
    def size(self) -> int:
        return self.low.shape[-1]

    def words(self, index: Array) -> tuple[Array, Array, Array]:
        """Each key's two words, and whether there is such a key."""
        inside = index < self.size
        index = jnp.minimum(index, self.size - 1)  # Cheaper than masking the loads.
        wanted = inside if self.mask is None else inside & lanes.gather(self.mask, index)
        return lanes.gather(self.low, index), lanes.gather(self.high, index), wanted

    def read(self, layout: Layout, index: Array) -> Entry:
        low, high, wanted = self.words(index)
        return layout.locate(low, high).only_if(wanted)


class Entries(NamedTuple):
    """Keys that have been hashed."""

    pairs: Any  # uint32 [entry, (bucket, tag)]

    @staticmethod
    def buffer(size: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((size, 2), jnp.uint32)

    @property
    def size(self) -> int:
        return self.pairs.shape[-2]

    def read(self, _: Layout, index: Array, size: Array | None = None) -> Entry:
        inside = index < (self.size if size is None else size)
        bucket, tag = lanes.gather_vector(self.pairs, 2 * index, 2, inside)
        return Entry(bucket.astype(jnp.int32), tag)

    def write(self, index: Array, entry: Entry, mask: Array | None = None) -> None:
        pair = [entry.bucket.astype(jnp.uint32), entry.tag]
        lanes.scatter_vector(self.pairs, 2 * index, pair, mask)


Source = RawKeys | Entries

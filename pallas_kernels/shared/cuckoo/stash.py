"""The stash: a small hash table that counts the copies for which the buckets have no slot.

A cell is three words: a home bucket, a tag at home, and how many copies they have here. A lane
claims a cell by swapping in the first word and then the second, so none waits for another. A
cell whose last copy is deleted is vacated, and can be claimed again. One key may so come to have
several cells, and a search ends only at a cell that was never used.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels.shared.cuckoo.buckets import Edit
from pallas_kernels.shared.cuckoo.hashing import scramble
from pallas_kernels.shared.cuckoo.layout import Entry, Layout

HOME, TAG, COPIES = range(WORDS_PER_CELL := 3)
UNUSED, VACATED, FIRST_HOME = np.uint32([0, 1, 2])  # what the home word holds
MAX_CELLS = 2**29  # Their words have int32 indices.
MAX_PROBES = 32  # The cells are a multiple of it.


def cell_of(layout: Layout, home: Entry, probe: Array) -> Array:
    """The cell that a key tries after `probe` others. Each is in another part of the stash."""
    mixed = scramble(scramble(home.bucket.astype(jnp.uint32)) + home.tag)
    part, size = (
        ((mixed >> 27).astype(jnp.int32) + probe) & MAX_PROBES - 1,
        layout.num_cells // MAX_PROBES,
    )
    return part * size + layout.below(size, scramble(mixed + probe.astype(jnp.uint32)))


def home_word(home: Entry) -> Array:
    return home.bucket.astype(jnp.uint32) + FIRST_HOME


class Cell(NamedTuple):
    home: Array
    tag: Array
    copies: Array

    @property
    def ends_search(self) -> Array:
        return self.home == UNUSED

    def belongs_to(self, home: Entry) -> Array:
        return (self.home == home_word(home)) & (self.tag == home.tag)

    def is_open_to(self, home: Entry) -> Array:
        return (self.home < FIRST_HOME) | (self.home == home_word(home)) & (self.tag == 0)

    def claim(self, home: Entry) -> Edit:
        """The next of the two swaps, for a cell that is open. That of `TAG` completes the claim."""
        is_free = self.home < FIRST_HOME
        return Edit(
            jnp.where(is_free, np.int32(HOME), np.int32(TAG)),
            jnp.where(is_free, self.home, np.uint32(0)),
            jnp.where(is_free, home_word(home), home.tag),
        )

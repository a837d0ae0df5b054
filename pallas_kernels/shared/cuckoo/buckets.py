"""What a bucket holds, and the edits to one word that change it.

A bucket's hints spare most misses their second read. Each word has one, which says that a key of
this bucket whose fingerprint picks this word may be away. It takes no room, being the order of
the word's halves: set if the upper is not the smaller. Equal halves can so set a needless hint,
which costs a read and no more. Words of one 32-bit tag have no halves, and are always hinted.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels.shared.cuckoo import packed
from pallas_kernels.shared.cuckoo.layout import AWAY

# An empty word with its hint set. No tag looks like this, as no fingerprint is 0.
_BARE_HINT = np.uint32(AWAY << 16)


class Edit(NamedTuple):
    word: Array  # its index in the bucket
    old: Array
    new: Array


class Bucket(NamedTuple):
    words: Sequence[Array]
    tag_bits: int

    def holds(self, tag: Array) -> Array:
        everywhere = packed.replicate(tag, self.tag_bits)
        return packed.any_has_zero((word ^ everywhere for word in self.words), self.tag_bits)

    def copies_of(self, tag: Array) -> Array:
        everywhere = packed.replicate(tag, self.tag_bits)
        counts = (packed.count_zeros(word ^ everywhere, self.tag_bits) for word in self.words)
        return functools.reduce(operator.add, counts)

    def has_room(self) -> Array:
        return _any(self._words_with_room())

    def may_have_sent_away(self, tag: Array) -> Array:
        return self.is_hinted(self._word(self.word_for(tag)))

    def tag_at(self, slot: Array) -> Array:
        index, shift = self._find(slot)
        return self._word(index) >> shift & packed.slot_mask(self.tag_bits)

    def insertion(self, tag: Array) -> Edit:
        """For a bucket that has room."""
        index, old = self._first(self._words_with_room(), tag)
        tags = old if self.tag_bits == 32 else jnp.where(old == _BARE_HINT, np.uint32(0), old)
        new = packed.replace(tags, packed.first_zero(tags, self.tag_bits), tag, self.tag_bits)
        return Edit(index, old, self.with_hint(new, self.is_hinted(old)))

    def removal(self, tag: Array, keep_hint: Array) -> Edit:
        """For a bucket that holds the tag."""
        index, old = self._first(self._words_with(tag), tag)
        bottom = packed.first_zero(old ^ packed.replicate(tag, self.tag_bits), self.tag_bits)
        new = packed.replace(old, bottom, 0, self.tag_bits)
        return Edit(index, old, self.with_hint(new, keep_hint & self.is_hinted(old)))

    def eviction(self, slot: Array, tag: Array) -> tuple[Edit, Edit]:
        """Hint at the tag in `slot`, then put `tag` in its place. The first may change nothing."""
        index, shift = self._find(slot)
        victim = self.tag_at(slot)
        leaves_home, hint_index = victim & AWAY == 0, self.word_for(victim)
        old, holder = self._word(index), self._word(hint_index)
        # Within one word, the second edit does both jobs.
        hinted = jnp.where(leaves_home & (hint_index != index), self._hinted(holder), holder)
        new = packed.replace(old, jnp.uint32(1) << shift, tag, self.tag_bits)
        new = self.with_hint(new, self.is_hinted(old) | leaves_home & (hint_index == index))
        return Edit(hint_index, holder, hinted), Edit(index, old, new)

    def _words_with(self, tag: Array) -> list[Array]:
        everywhere = packed.replicate(tag, self.tag_bits)
        return [packed.has_zero(word ^ everywhere, self.tag_bits) for word in self.words]

    def _words_with_room(self) -> list[Array]:
        return [packed.has_zero(word, self.tag_bits) for word in self.words]

    def word_for(self, tag: Array) -> Array:
        return (tag >> 1).astype(jnp.int32) & (len(self.words) - 1)

    def _first(self, wanted: Sequence[Array], tag: Array) -> tuple[Array, Array]:
        """Each tag tries the words in an order of its own, so that lanes seldom meet in one."""
        start, last = self.word_for(tag), np.int32(len(self.words) - 1)
        turns = (jnp.where(is_wanted, start ^ i, last) for i, is_wanted in enumerate(wanted))
        index = functools.reduce(jnp.minimum, turns) ^ start
        return index, self._word(index)

    def _find(self, slot: Array) -> tuple[Array, Array]:
        bit = slot * self.tag_bits
        return bit >> 5, (bit & 31).astype(jnp.uint32)

    def _word(self, index: Array) -> Array:
        words = self.words
        while len(words) > 1:
            half = len(words) // 2
            upper = index & half != 0
            words = [jnp.where(upper, words[half + i], words[i]) for i in range(half)]
        return words[0]

    def is_hinted(self, word: Array) -> Array:
        if self.tag_bits == 32:
            return word == word
        return (word >= _swap_halves(word)) & (word != 0)

    def _hinted(self, word: Array) -> Array:
        if self.tag_bits == 32:
            return word
        return jnp.maximum(jnp.maximum(word, _swap_halves(word)), _BARE_HINT)

    def with_hint(self, word: Array, hint: Array) -> Array:
        if self.tag_bits == 32:
            return word
        return jnp.where(hint, self._hinted(word), jnp.minimum(word, _swap_halves(word)))


def _swap_halves(word: Array) -> Array:
    return word << 16 | word >> 16


def _any(conditions: Iterable[Array]) -> Array:
    return functools.reduce(operator.or_, conditions)

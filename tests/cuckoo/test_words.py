"""Packed words, sizes, the hash and single buckets, on values built by hand."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest

from pallas_kernels.shared import sizes
from pallas_kernels.shared.cuckoo import packed
from pallas_kernels.shared.cuckoo.buckets import Bucket
from pallas_kernels.shared.cuckoo.hashing import xxh64
from tests.cuckoo import model

u32 = jnp.uint32


@pytest.mark.parametrize(
    ("bits", "word", "mask", "first", "occupied"),
    [
        (16, 0x0001_0000, 0x0000_8000, 0x1, 1),  # The borrow would also flag the 1.
        (8, 0x01_01_01_00, 0x00_00_00_80, 0x1, 3),
        (8, 0x01_00_01_7F, 0x00_80_00_00, 0x10000, 3),
        (8, 0x80_00_FF_00, 0x00_80_00_80, 0x1, 2),
        (16, 0x0000_8000, 0x8000_0000, 0x10000, 1),
        (16, 0x0100_0001, 0, 0, 2),
        (8, 0, 0x80_80_80_80, 0x1, 0),
        (32, 0, 0x8000_0000, 0x1, 0),
        (32, 0x8000_0000, 0, 0, 1),
    ],
)
def test_zero_slots_are_found_exactly(bits, word, mask, first, occupied):
    assert int(packed.zero_mask(u32(word), bits)) == mask
    assert bool(packed.has_zero(u32(word), bits)) == (mask != 0)
    assert int(packed.first_zero(u32(word), bits)) == first
    assert int(packed.count_zeros(u32(word), bits)) == 32 // bits - occupied


def test_zero_masks_hold_for_every_word_of_awkward_bytes():
    slots = np.array(list(itertools.product([0, 1, 2, 0x7F, 0x80, 0x81, 0xFF], repeat=4)), np.uint8)
    words = jnp.asarray(slots.view("<u4")[:, 0])
    flags = np.where(slots == 0, 0x80, 0).astype(np.uint8).view("<u4")[:, 0]
    np.testing.assert_array_equal(packed.zero_mask(words, 8), flags)
    np.testing.assert_array_equal(packed.has_zero(words, 8), flags != 0)


def test_replicate_and_replace():
    assert int(packed.replicate(u32(0xAB), 8)) == 0xABABABAB
    assert int(packed.replicate(u32(0xF00D), 16)) == 0xF00DF00D
    assert int(packed.replicate(u32(0xDEADBEEF), 32)) == 0xDEADBEEF
    assert int(packed.replace(u32(0x11223344), u32(0x10000), u32(0xEE), 8)) == 0x11EE3344
    assert int(packed.replace(u32(0x11223344), u32(1), 0, 32)) == 0


def test_sizes():
    assert [sizes.ceil_div(n, 4) for n in (0, 1, 4, 5, 2**70 + 1)] == [0, 1, 1, 2, 2**68 + 1]
    assert [n for n in range(-4, 20) if sizes.is_power_of_two(n)] == [1, 2, 4, 8, 16]
    wanted = {0: 1, 1: 1, 2: 2, 3: 4, 1024: 1024, 2**40 + 1: 2**41}
    assert {n: sizes.next_power_of_two(n) for n in wanted} == wanted


def test_the_hash_is_xxh64():
    published = {
        0: 0x34C96ACDCADB1BBB,
        1: 0x9F29CB17A2A49995,
        2**32: 0xCA6084DF268EA2A9,
        2**64 - 1: 0x85D136ADB773C6C9,
    }
    values = np.concatenate([np.array(list(published), np.uint64), model.random_keys(1000)])
    assert model.xxh64(values)[:4].tolist() == list(published.values())
    low, high = xxh64(u32(values.astype(np.uint32)), u32((values >> 32).astype(np.uint32)))
    np.testing.assert_array_equal(np.uint64(high) << 32 | np.uint64(low), model.xxh64(values))


def test_removal_spares_the_neighbour_that_a_borrow_would_flag():
    edit = Bucket([u32(0x43_43_43_42)], 8).removal(u32(0x42), jnp.bool_(True))
    assert int(edit.new) == 0x43_43_43_00


@pytest.mark.parametrize(
    ("word", "without", "again"),
    [
        (0x0004_0000, 0x0001_0000, 0x0004_0000),  # hinted, also while empty
        (0x0000_0004, 0, 0x0000_0004),
        (0x0008_0004, 0x0008_0000, 0x0008_0004),
        (0x0004_0008, 0x0000_0008, 0x0004_0008),
    ],
)
def test_a_words_hint_outlasts_its_tags(word, without, again):
    assert int(Bucket([u32(word)], 16).removal(u32(4), jnp.bool_(True)).new) == without
    assert int(Bucket([u32(without)], 16).insertion(u32(4)).new) == again

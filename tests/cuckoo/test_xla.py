"""The XLA version on batches that take its pool of lanes many rounds."""

from collections import Counter

import jax
import numpy as np
import pytest

from jaxphy import cuckoo
from jaxphy.cuckoo import single
from jaxphy.cuckoo.xla import wide
from pallas_kernels.shared.cuckoo.layout import KeyWords, Layout
from tests.cuckoo import model

NUM_KEYS = 5003  # The last part of the batch overlaps the one before.
INDEX = np.arange(NUM_KEYS)
MASKS = {
    "all": INDEX >= 0,
    "none": INDEX < 0,
    "first": INDEX == 0,
    "last": INDEX == NUM_KEYS - 1,
    "middle": (INDEX > 1500) & (INDEX < 3100),
    "scattered": INDEX % 7 == 3,
}


def words_of(values, mask=None):
    return KeyWords(values.astype(np.uint32), (values >> 32).astype(np.uint32), mask)


def empty_level():
    return model.only_level(cuckoo.create(NUM_KEYS))


@pytest.mark.smoke
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("tag_bits", [8, 32])
def test_64_bit_arithmetic_places_keys_as_the_kernels_do(x64, tag_bits):
    layout = Layout(2**29 - 3, 4, tag_bits, 1001, 32)
    keys = words_of(np.append(model.random_keys(998), np.uint64([0, 2**64 - 1])).reshape(2, -1))

    def widely(keys):
        home = wide.locate(wider := wide.widened(layout), keys)
        return home, wider.move(home), wider.overflow_bits(home)

    with jax.enable_x64(x64):
        found = jax.jit(jax.vmap(jax.jit(widely)))(keys)
    home = jax.jit(layout.locate)(keys.low, keys.high)
    np.testing.assert_array_equal(found, (home, layout.move(home), layout.overflow_bits(home)))


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_every_unmasked_key_is_taken_exactly_once(mask):
    values = model.random_keys(2000)[np.random.default_rng(0).integers(0, 2000, NUM_KEYS)]
    keys = words_of(values, mask)
    np.testing.assert_array_equal(
        single.first_copies("xla", keys), model.first_copies(values, mask)
    )
    level, _ = single.insert("xla", empty_level(), keys)
    held = Counter(model.classes(level, values[mask]))
    assert model.contents(level) == held
    copies = np.array([held[one] for one in model.classes(level, values)])
    np.testing.assert_array_equal(single.count("xla", level, keys), copies * mask)
    np.testing.assert_array_equal(single.contains("xla", level, keys), mask)
    level, removed = single.delete("xla", level, keys)
    np.testing.assert_array_equal(removed, mask)
    assert not level.words.any()


def test_distinct_keys_fill_a_filter_without_the_stash_and_mostly_at_home():
    level, _ = single.insert(
        "xla", empty_level(), words_of(model.random_keys(NUM_KEYS), MASKS["all"])
    )
    assert not level.has_spilled
    assert 0.07 < level.num_displaced / NUM_KEYS < 0.12
    assert np.mean(np.asarray(level.words).view(np.uint16) & 1) < 0.13


def test_the_earliest_deletes_take_the_copies_in_the_buckets_and_the_stash():
    values = model.random_keys(3)[INDEX % 3]
    held = np.array([2, 40, 1500])[INDEX % 3] > INDEX // 3
    level, _ = single.insert("xla", empty_level(), words_of(values, held))
    assert level.has_spilled
    _, removed = single.delete("xla", level, words_of(values, MASKS["all"]))
    np.testing.assert_array_equal(removed, held)

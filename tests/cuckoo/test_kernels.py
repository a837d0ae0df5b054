"""What only the kernels meet: sorted batches, and lanes that race."""

import functools
from collections import Counter

import jax
import numpy as np
import pytest

from jaxphy import cuckoo
from tests.cuckoo import model

insert, contains, delete, insert_unique = (
    functools.partial(operation, implementation="pallas")
    for operation in (cuckoo.insert, cuckoo.contains, cuckoo.delete, cuckoo.insert_unique)
)


insert_as_it_is = jax.jit(insert)


def on_gpu(test):
    return pytest.mark.gpu(pytest.mark.kernel(test))


@pytest.fixture
def always_sorted(monkeypatch):
    monkeypatch.setattr("pallas_kernels.cuckoo_filter.sorting._LARGEST_CACHED_TABLE", 0)
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.mark.thorough
@pytest.mark.usefixtures("always_sorted")
def test_sorted_batches_give_results_in_input_order(run_kernel):
    values, rng = model.random_keys((2, 2501)), np.random.default_rng(0)
    inserted = rng.random(values.shape) < 0.9
    deleted = inserted & (rng.random(values.shape) < 0.5)

    @functools.partial(jax.vmap, in_axes=(None, 0, 0, 0))
    def use(table, keys, inserted, deleted):
        table, removed = delete(insert(table, keys, inserted)[0], keys, deleted)
        return table, removed, contains(table, keys)

    arguments = cuckoo.create(2300), cuckoo.as_keys(values), inserted, deleted
    assert "sort_keys" in str(jax.make_jaxpr(use)(*arguments))
    tables, removed, found = run_kernel(use, *arguments)
    np.testing.assert_array_equal(removed, deleted)
    for i, left in enumerate(inserted & ~deleted):
        table, members = jax.tree.map(lambda leaf, i=i: leaf[i], tables), values[i][left]
        assert model.contents(table) == Counter(model.classes(table, members))
        np.testing.assert_array_equal(found[i], model.expected_answers(table, members, values[i]))


@on_gpu
@pytest.mark.parametrize(("tag_bits", "bucket_size"), [(16, 16), (8, 32), (16, 4), (32, 8)])
def test_many_keys_aimed_at_one_bucket(tag_bits, bucket_size):
    empty, drawn = cuckoo.create(256 * bucket_size, tag_bits, bucket_size), model.random_keys(10**6)
    aimed = drawn[model.homes_and_fingerprints(empty, drawn)[0] == 3]
    few = aimed[: 8 * bucket_size]
    for _ in range(20):
        table, info = insert(empty, cuckoo.as_keys(few))
        assert info.num_overflowed == 0
        assert model.contents(table) == Counter(model.classes(table, few))
        table, removed = delete(table, cuckoo.as_keys(np.tile(few, 1000)))
        assert removed.sum() == len(few)
        assert not table._levels[0].words.any()

        table, _ = insert_as_it_is(empty, cuckoo.as_keys(np.tile(aimed, 10)))
        assert model.only_level(table).has_spilled
        assert jax.jit(contains)(table, cuckoo.as_keys(aimed)).all()
        assert model.contents(table).keys() <= set(model.classes(table, aimed))


@on_gpu
def test_a_million_lanes_race_for_a_few_keys():
    values = np.random.default_rng(0).integers(0, 50, 10**6)
    keys = cuckoo.as_keys(values)
    _, is_new = insert_unique(cuckoo.create(10**5), keys)
    np.testing.assert_array_equal(is_new, model.first_copies(values, values >= 0))
    table, info = insert(cuckoo.create(10**7), keys)
    assert (info.num_inserted, info.num_overflowed) == (10**6, 0)
    counts = cuckoo.count(table, keys, implementation="pallas")
    np.testing.assert_array_equal(counts, np.bincount(values)[values])
    table, removed = delete(table, cuckoo.as_keys(np.tile(values, 2)))
    np.testing.assert_array_equal(np.bincount(np.tile(values, 2), removed), np.bincount(values))
    assert not contains(table, keys).any()


@on_gpu
@pytest.mark.parametrize(("tag_bits", "bucket_size"), [(16, 16), (8, 4), (8, 8), (32, 32)])
def test_a_large_filter_survives_churn_at_capacity_and_then_overfilling(tag_bits, bucket_size):
    values = model.random_keys((24, 250_000))
    keys, table = cuckoo.as_keys(values), cuckoo.create(10**6, tag_bits, bucket_size)
    for i in range(20):
        if i >= 4:
            table, removed = delete(table, keys[i - 4], donate=True)
            assert removed.all()
        table, _ = insert(table, keys[i], donate=True)
    assert model.contents(table) == Counter(model.classes(table, values[16:20].ravel()))
    for i in range(20, 24):
        table, _ = insert_as_it_is(table, keys[i])
        assert jax.jit(contains)(table, keys[16 : i + 1]).all()
    assert int(table.num_stored) + int(table.num_overflowed) == 2 * 10**6


@on_gpu
def test_a_table_beyond_the_cache_answers_as_xla_does():
    keys = cuckoo.as_keys(model.random_keys(40_000_001))
    mask = np.random.default_rng(1).random(len(keys)) < 0.74
    table, info = insert(cuckoo.create(30_000_000), keys, mask)
    assert (info.num_inserted, info.num_overflowed) == (mask.sum(), 0)
    found = np.asarray(contains(table, keys))
    assert found[mask].all()
    np.testing.assert_array_equal(found, cuckoo.contains(table, keys, implementation="xla"))
    table, removed = delete(table, keys, mask)
    np.testing.assert_array_equal(removed, mask)
    assert not table._levels[0].words.any()

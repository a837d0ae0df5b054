"""Outside `jit` a filter makes room for its keys. Under `jit` it says when it could not."""

import functools
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxphy import cuckoo
from jaxphy.cuckoo.host import contents, growth, padding, upkeep
from tests.cuckoo import model


def inserted(table, values, **options):
    return cuckoo.insert(table, cuckoo.as_keys(values), **options)[0]


def found(table, values):
    return np.asarray(cuckoo.contains(table, cuckoo.as_keys(values)))


@pytest.mark.smoke
def test_twice_the_capacity_is_deduplicated_at_the_usual_rate():
    table, values = cuckoo.create(1000), model.random_keys((2, 1000))
    for row in values:
        table, is_new = cuckoo.insert_unique(table, cuckoo.as_keys(row))
        assert is_new.sum() >= 996
    assert found(table, values[0]).all()
    assert found(table, values[1]).all()
    assert not table.is_overfull


@pytest.mark.slow
def test_a_thousandfold_growth_keeps_its_rate_its_memory_and_every_key():
    table, values = cuckoo.create(200), model.random_keys(210_000)
    sizes = np.geomspace(200, len(values), 40).astype(int)
    for start, end in zip([0, *sizes], sizes, strict=False):
        padded = np.resize(values[start:end], 2**16)
        table = inserted(table, padded, mask=np.arange(2**16) < end - start, donate=True)
        assert end < 10_000 or 8 * table.num_bytes / end < 48
    values, others = values[: sizes[-1]], model.random_keys((8, 2**16), 1)
    rate = np.mean([found(table, row) for row in others])
    assert rate == pytest.approx(float(table.false_positive_rate), rel=0.1)
    assert rate < 0.005

    # About 200 of the keys also match in a level that does not hold them.
    parts = np.array_split(np.random.default_rng(0).permutation(values), 4)
    for index, part in enumerate(parts):
        table, removed = cuckoo.delete(table, cuckoo.as_keys(part), donate=True)
        assert removed.all()
        assert all(found(table, later).all() for later in parts[index + 1 :])
    assert not any(level.words.any() for level in table._levels)


@pytest.mark.parametrize("first", [0, 1])
def test_of_two_matches_the_more_specific_is_deleted(first):
    table = inserted(cuckoo.create(200), np.arange(200))
    candidates = model.random_keys(300_000)
    table = cuckoo.reserve(table, 200)
    (coarse, fine), (old_coarse, old_fine) = (
        model.alike(table, values) for values in (candidates, np.arange(200))
    )
    # A new key that the old level takes for an old key, and that the new level does not.
    new = np.flatnonzero(np.isin(coarse, old_coarse) & ~np.isin(fine, old_fine))[0]
    pair = [np.flatnonzero(old_coarse == coarse[new])[0], candidates[new]]
    table = inserted(table, [pair[1]])
    table, _ = cuckoo.delete(table, cuckoo.as_keys([pair[first]]))
    assert found(table, [pair[1 - first]])
    table, _ = cuckoo.delete(table, cuckoo.as_keys([pair[1 - first]]))
    assert not found(table, pair).any()


@pytest.mark.parametrize("donate", [False, True])
def test_copies_that_overfill_the_stash_get_a_larger_one(donate):
    values = np.repeat(np.arange(100), 10)
    table = inserted(cuckoo.create(1000, bucket_size=4), values, donate=donate)
    assert model.contents(table) == Counter(model.classes(table, values))
    table, removed = cuckoo.delete(table, cuckoo.as_keys(values))
    assert removed.all()
    assert not found(table, values).any()


def test_a_window_of_repeated_keys_neither_grows_nor_clogs_the_filter():
    table = inserted(cuckoo.create(200), [-1] * 40)
    for key in range(100):
        table = inserted(table, [key] * 100, donate=True)
        table, removed = cuckoo.delete(table, cuckoo.as_keys([key] * 100), donate=True)
        assert removed.all()
    assert model.contents(table) == Counter(model.classes(table, [2**64 - 1] * 40))
    assert table.num_bytes == cuckoo.create(200).num_bytes


def test_room_in_an_old_level_is_used_again_under_jit_too():
    values = model.random_keys((3, 200))
    table = inserted(inserted(cuckoo.create(200), values[0]), values[1])
    table, _ = cuckoo.delete(table, cuckoo.as_keys(values[0]))
    for insert in (cuckoo.insert, jax.jit(cuckoo.insert)):
        again, _ = insert(table, cuckoo.as_keys(values[2]))
        assert (again.capacity, again.num_stored, again.is_overfull) == (table.capacity, 400, False)
        assert all(level.num_stored <= level.capacity for level in again._levels)


def test_growth_shares_no_memory_with_the_filter_that_it_came_from():
    old = inserted(cuckoo.create(200), np.arange(200))
    for new in (
        inserted(old, np.arange(200, 400)),
        cuckoo.reserve(old, 200),
        cuckoo.merge(old, old),
    ):
        cuckoo.delete(new, cuckoo.as_keys(np.arange(200)), donate=True)
    assert found(old, np.arange(200)).all()


def test_reserve_makes_room_for_a_scan():
    stream = cuckoo.as_keys(model.random_keys((10, 200)))
    table = cuckoo.reserve(inserted(cuckoo.create(200), np.arange(200)), 2000)
    table, is_new = lax.scan(cuckoo.insert_unique, table, stream)
    assert is_new.sum() >= 1995
    assert not table.is_overfull
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda: cuckoo.reserve(table, 1))()


@pytest.mark.slow
@pytest.mark.repeats
@pytest.mark.parametrize("bucket_size", [8, 16])
def test_after_reserve_keys_may_repeat_in_any_way_under_jit(run, bucket_size):
    copies = [3, 5, 8, 10, 17, 20, 33, 40]
    table = cuckoo.reserve(cuckoo.create(10_000, bucket_size=bucket_size), 10_000)
    batches = [cuckoo.as_keys(np.arange(10_000) // each) for each in copies]
    insert = run.compile(cuckoo.insert, table, batches[0], implementation=run.implementation)
    assert not any(insert(table, keys)[0].is_overfull for keys in batches)


@pytest.mark.slow
@pytest.mark.no_gpu
def test_a_filter_that_was_made_outside_a_mesh_grows_under_it():
    table = inserted(cuckoo.create(200), np.arange(10))
    with jax.set_mesh(jax.make_mesh((2,), ("x",), devices=jax.devices("cpu")[:2])):
        table = inserted(table, np.arange(10, 250))
    assert found(inserted(table, [250]), np.arange(251)).all()


def test_a_filter_that_jit_overfilled_says_so_at_once_and_in_the_next_call():
    keys, insert = cuckoo.as_keys(model.random_keys(2000)), jax.jit(cuckoo.insert)
    slightly, _ = insert(cuckoo.create(1000), keys, np.arange(2000) < 1010)
    assert slightly.is_overfull
    assert not inserted(slightly, [1]).is_overfull

    table, _ = insert(cuckoo.create(1000), keys, np.arange(2000) < 2000)
    assert table.is_overfull
    with pytest.raises(ValueError, match=r"new keys would be dropped as repeats.*reserve"):
        cuckoo.insert_unique(table, keys[:1000], donate=True)
    with pytest.warns(RuntimeWarning, match="keys overflowed") as caught:
        assert cuckoo.contains(table, keys).all()
    assert caught[0].filename == __file__
    with pytest.warns(RuntimeWarning, match="keys overflowed"):
        assert inserted(table, [1]).capacity > 1000


@pytest.mark.filterwarnings("ignore:.*keys overflowed")
def test_deleting_a_key_that_overflowed_takes_no_other_keys_copy():
    old, candidates = np.arange(200), model.random_keys(300_000)
    table = cuckoo.reserve(inserted(cuckoo.create(200), old), 200)
    (coarse, fine), (old_coarse, old_fine) = (model.alike(table, x) for x in (candidates, old))
    twins = candidates[np.isin(coarse, old_coarse) & ~np.isin(fine, old_fine)][:50]
    for values in (model.random_keys(100, seed) for seed in range(1, 12)):
        table, _ = jax.jit(cuckoo.insert)(table, cuckoo.as_keys(values))
    table, info = jax.jit(cuckoo.insert)(table, cuckoo.as_keys(twins))
    assert info.num_overflowed > 40
    table, _ = cuckoo.delete(table, cuckoo.as_keys(twins))
    assert table._levels[0].num_stored == 200


def test_constants_inside_jit_leave_the_size_alone():
    table, keys = cuckoo.create(10), cuckoo.as_keys(np.arange(12))
    assert jax.jit(lambda: cuckoo.insert(table, keys)[0])().capacity == 10


@pytest.mark.slow
def test_a_batch_of_filters_grows_as_one():
    tables = jax.tree.map(lambda leaf: jnp.stack([leaf] * 2), cuckoo.create(50))
    values = np.stack([np.arange(200), np.arange(200) // 5 * 5])
    tables, is_new = cuckoo.insert_unique(tables, cuckoo.as_keys(values))
    assert is_new.sum(1).tolist() == tables.num_stored.tolist() == [200, 40]
    assert not tables.is_overfull.any()


@pytest.mark.parametrize(
    ("options", "most_added"),
    [({"tag_bits": 8}, 3e-4), ({"false_positive_rate": 1e-5, "tag_bits": 16}, 1e-5)],
)
def test_an_added_level_has_a_low_rate_of_its_own(options, most_added):
    table = cuckoo.create(1000, **options)
    table = model.altered(table, num_stored=jnp.int32(1000))
    _, added = cuckoo.reserve(table, 1000)._levels
    load = added.capacity / added.num_slots
    assert model.theoretical_rate(added.tag_bits, added.bucket_size, load) <= 1.01 * most_added


def test_misses_stay_as_quick_as_in_a_fresh_filter_while_keys_are_replaced(monkeypatch):
    monkeypatch.setattr(upkeep, "_follows_hints", lambda _: True)
    monkeypatch.setattr(contents, "_SLOTS_AT_A_TIME", 6000)
    values, table = model.random_keys((50, 1000)), cuckoo.create(10_000)
    for index, row in enumerate(values):
        if index >= 10:
            table, _ = cuckoo.delete(table, cuckoo.as_keys(values[index - 10]), donate=True)
        table = inserted(table, row, donate=True)
        words = np.array(model.only_level(table).words)
        assert np.mean((words >> 16 >= words & 0xFFFF) & (words != 0)) < 0.45
    assert model.contents(table) == Counter(model.classes(table, values[40:].ravel()))


def test_batches_of_any_length_share_a_few_compilations(monkeypatch):
    monkeypatch.setattr(padding, "_MOST_SHAPES_ON_DEVICE", 0)
    table, compiled = cuckoo.create(200_000), []

    def use(table, values):
        keys = cuckoo.as_keys(values)
        table, is_new = cuckoo.insert_unique(table, keys, donate=True)
        assert np.asarray(cuckoo.contains(table, keys)).tolist() == [True] * len(values)
        return cuckoo.delete(table, keys, np.asarray(is_new), donate=True)[0]

    def listen(event, *_, **__):
        compiled.append(event)

    table = use(table, np.arange(1000))
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        functools.reduce(use, map(np.arange, range(257, 1024, 13)), table)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not compiled
    lengths = np.geomspace(1, 2**29, 5000).astype(int).tolist()
    padded = np.array([padding.padded_length(length) for length in lengths])
    assert len(set(padded)) < 50
    assert (padded >= lengths).all()
    assert padded.max() == 2**29


def test_sizes_past_the_limits_are_refused_before_any_work(monkeypatch):
    table = inserted(cuckoo.create(200), [1])
    with pytest.raises(ValueError, match="at most 1073741824 keys"):
        cuckoo.reserve(table, 2**30)
    monkeypatch.setattr(growth, "MAX_KEYS_HELD", 250)
    with pytest.raises(ValueError, match="at most 250 keys"):
        inserted(table, np.arange(250), donate=True)
    assert table.num_stored == 1

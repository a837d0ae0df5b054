"""Merged filters hold every copy of both, and each can be deleted."""

import contextlib
import functools
import io
from collections import Counter

import jax
import numpy as np
import pytest

from jaxphy import cuckoo
from jaxphy.cuckoo.host import growth
from pallas_kernels import gpus
from tests.cuckoo import model


def holding(values, *arguments):
    return cuckoo.insert(cuckoo.create(*arguments), cuckoo.as_keys(values))[0]


def test_filters_of_one_size_share_a_table_if_they_fit():
    a, b = np.append(np.arange(400), [7] * 50), np.append(np.arange(300, 700), [7] * 50)
    merged = cuckoo.merge(holding(a, 1000), holding(b, 1000))
    assert merged.num_slots == cuckoo.create(1000).num_slots
    assert model.contents(merged) == Counter(model.classes(merged, np.append(a, b)))


def test_filters_of_one_size_that_are_full_stay_side_by_side():
    values = model.random_keys((2, 1000))
    merged = cuckoo.merge(*(holding(row, 1000) for row in values))
    for row in values:
        assert cuckoo.contains(merged, cuckoo.as_keys(row)).all()
        merged, removed = cuckoo.delete(merged, cuckoo.as_keys(row))
        assert removed.all()
    assert not cuckoo.contains(merged, cuckoo.as_keys(values[0])).any()


@pytest.mark.parametrize(
    "jit", [pytest.param(jax.jit, marks=pytest.mark.slow), lambda f: f], ids=["jit", "host"]
)
def test_keys_that_match_in_both_of_two_unrelated_filters_lose_no_other(jit):
    """With 8-bit tags one key in nine does."""
    values = model.random_keys(1000)
    merged = jit(cuckoo.merge)(holding(values[:450], 450, 8), holding(values[450:], 550, 8))
    keys, order = cuckoo.as_keys(values), np.random.default_rng(0).permutation(1000)
    delete, count = jit(cuckoo.delete), jit(cuckoo.count)
    for turn in range(10):
        merged, removed = delete(merged, keys, order // 100 == turn)
        np.testing.assert_array_equal(removed, order // 100 == turn)
        assert np.all(np.asarray(count(merged, keys)) >= (order // 100 > turn))
        assert merged.num_stored == 900 - 100 * turn
        assert (merged._debts.count > 0) == (turn < 9)
    assert not cuckoo.contains(merged, keys).any()


@pytest.mark.slow
def test_under_jit_a_delete_with_no_room_for_its_debt_fails_and_changes_nothing():
    values = model.random_keys(1000)
    keys = cuckoo.as_keys(values)
    merged = cuckoo.merge(holding(values, 1000), holding(values, 1100))
    left, removed = jax.jit(cuckoo.delete)(merged, keys)
    assert 0 < removed.sum() < 1000
    np.testing.assert_array_equal(np.asarray(cuckoo.count(left, keys)) == 1, removed)
    assert cuckoo.delete(merged, keys)[1].all()
    assert jax.jit(cuckoo.delete)(cuckoo.reserve(merged, 1000), keys)[1].all()


def test_a_key_that_both_held_is_counted_down_whatever_else_is_owed():
    keys = cuckoo.as_keys(np.arange(450))
    merged = cuckoo.merge(holding(np.arange(450), 450), holding(np.arange(450), 550))
    merged, _ = cuckoo.delete(merged, keys)
    for index in (0, 7, 449):
        assert cuckoo.count(merged, keys[index]) == 1
        merged, removed = cuckoo.delete(merged, keys[index], donate=True)
        assert removed
        assert not cuckoo.contains(merged, keys[index])
    assert merged.num_stored == merged._debts.count == 447


def test_an_empty_filter_keeps_its_room_and_its_rate_in_a_merge():
    total, part = cuckoo.create(10**5, false_positive_rate=1e-8), holding(np.arange(50), 200)
    for merged in (cuckoo.merge(total, part), cuckoo.merge(part, total)):
        assert (merged.capacity, merged.tag_bits) == (10**5 + 200, 32)


@pytest.mark.no_gpu
def test_filters_on_two_devices_are_merged_on_the_first():
    parts = holding(np.arange(200), 200), holding(np.arange(200, 400), 200)
    merged = cuckoo.merge(*map(jax.device_put, parts, jax.devices("cpu")))
    assert {leaf.device for leaf in jax.tree.leaves(merged)} == {jax.devices("cpu")[0]}
    assert merged.num_stored == 400


def test_many_full_filters_warn_of_their_false_positives():
    full = holding(np.arange(200), 200)
    with pytest.warns(RuntimeWarning, match=r"32 levels and 1.3% false positives"):
        functools.reduce(lambda table, _: cuckoo.merge(table, table), range(5), full)


def test_what_cannot_be_merged_is_refused(monkeypatch):
    table = holding(np.arange(200), 200)
    with pytest.raises(ValueError, match="b must be a Filter, got Keys"):
        cuckoo.merge(table, cuckoo.as_keys([1]))
    with pytest.raises(ValueError, match=r"a is one filter and b is a batch of shape \(1,\)"):
        cuckoo.merge(table, jax.tree.map(lambda leaf: leaf[None], table))
    monkeypatch.setattr(growth, "MAX_LEVELS", 1)
    with pytest.raises(ValueError, match="at most 1 levels"):
        cuckoo.merge(table, table)


@contextlib.contextmanager
def outside_jit(run):
    if run.name != "interpreter":
        yield
        return
    with (
        gpus.interpreted(True),
        jax.default_device(jax.devices("cpu")[0]),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "shape", "other_capacity"),
    [(0, (16, 16), 100), pytest.param(1, (8, 4), 130, marks=pytest.mark.repeats)],
)
def test_random_histories_match_a_multiset(run, seed, shape, other_capacity):
    """Insert, delete, grow, merge, save and load. Keys repeat, and a few of them very often."""
    way, rng = {"implementation": run.implementation}, np.random.default_rng(seed)
    # Many of these look alike to the first level.
    drawn, table = model.random_keys(5000, seed), cuckoo.create(100, *shape)
    universe = drawn[np.argsort(model.alike(table, drawn)[0])[:256]]
    keys, weights = cuckoo.as_keys(universe), rng.dirichlet(np.full(256, 0.3))
    members, taken = np.zeros(256, int), set()

    def draw(most):
        index = rng.choice(256, rng.integers(1, most), p=weights)
        return cuckoo.as_keys(universe[index]), index

    with outside_jit(run):
        for _ in range(25 if run.name == "interpreter" else 150):
            actions = ["insert", "unique", "delete", "reserve", "merge", "reload"]
            action = rng.choice(actions) if members.sum() < 300 else "delete"
            taken.add(action)
            if action == "insert":
                batch, index = draw(200)
                table, _ = cuckoo.insert(table, batch, donate=bool(rng.integers(2)), **way)
                np.add.at(members, index, 1)
            elif action == "unique":
                batch, index = draw(200)
                table, is_new = cuckoo.insert_unique(table, batch, **way)
                np.add.at(members, index[np.asarray(is_new)], 1)
                assert (members[index[np.asarray(is_new)]] == 1).all()
            elif action == "delete":
                index = rng.permutation(np.repeat(np.arange(256), members))[: rng.integers(256)]
                table, removed = cuckoo.delete(table, cuckoo.as_keys(universe[index]), **way)
                assert np.all(np.asarray(removed))
                np.subtract.at(members, index, 1)
            elif action == "reserve":
                table = cuckoo.reserve(table, 100, **way)
            elif action == "merge" and table.num_levels < 4:
                batch, index = draw(100)
                other, _ = cuckoo.insert(cuckoo.create(other_capacity, *shape), batch, **way)
                table = cuckoo.merge(table, other, **way)
                np.add.at(members, index, 1)
            elif action == "reload":
                cuckoo.save(file := io.BytesIO(), table)
                table = cuckoo.load(io.BytesIO(file.getvalue()))

            counts = np.asarray(cuckoo.count(table, keys, **way))
            assert (table.num_stored, table.is_overfull) == (members.sum(), False)
            assert (counts >= members).all()
            np.testing.assert_array_equal(cuckoo.contains(table, keys, **way), counts > 0)
            # A key that no level takes for another is counted exactly.
            twins = sum(same[:, None] == same[None] for same in model.alike(table, universe))
            alone = np.count_nonzero(twins, axis=1) == 1
            np.testing.assert_array_equal(counts[alone], members[alone])
    assert len(taken) == 6

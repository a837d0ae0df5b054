"""What each operation promises, in XLA and in the kernels."""

import functools
import itertools
from collections import Counter

import jax
import numpy as np
import pytest

from jaxphy import cuckoo
from tests.cuckoo import model

thorough, slow, repeats = pytest.mark.thorough, pytest.mark.slow, pytest.mark.repeats


def operations(run):
    """`insert`, `contains`, `delete` and `insert_unique`, each compiled once for each shape."""

    def prepared(operation):
        compiled = {}

        def call(table, values, *mask):
            arguments = table, cuckoo.as_keys(values), *mask
            if (shape := (len(values), len(mask))) not in compiled:
                compiled[shape] = run.compile(
                    operation, *arguments, implementation=run.implementation
                )
            return jax.device_get(compiled[shape](*arguments))

        return call

    return map(prepared, (cuckoo.insert, cuckoo.contains, cuckoo.delete, cuckoo.insert_unique))


def is_blank(table):
    return not any(np.any(leaf) for leaf in jax.tree.leaves(table))


def every_shape():
    """The interpreter takes each width of a tag, and buckets of 1, 2, 4, 8 and 32 words."""
    marks = {(16, 16): pytest.mark.smoke} | dict.fromkeys(
        [(8, 4), (16, 4), (8, 16), (32, 32)], slow
    )
    for shape in itertools.product((8, 16, 32), (4, 8, 16, 32)):
        yield pytest.param(*shape, marks=marks.get(shape, [slow, repeats]))


@pytest.mark.parametrize(("tag_bits", "bucket_size"), list(every_shape()))
def test_a_full_filter_holds_exactly_its_keys_and_empties_again(run, tag_bits, bucket_size):
    insert, contains, delete, _ = operations(run)
    members = model.random_keys(1003)
    table, info = insert(cuckoo.create(1003, tag_bits, bucket_size), members)
    assert (info.num_inserted, info.num_overflowed) == (1003, 0)
    assert model.contents(table) == Counter(model.classes(table, members))

    queries = np.random.default_rng(1).permutation(model.random_keys(2000))
    np.testing.assert_array_equal(
        contains(table, queries), model.expected_answers(table, members, queries)
    )

    table, removed = delete(table, members[::-1])
    assert removed.all()
    assert is_blank(table)


@thorough
def test_no_key_is_lost_at_twice_the_capacity(run):
    insert, contains, delete, _ = operations(run)
    values, table = model.random_keys((2, 600)), cuckoo.create(600)
    table, _ = insert(table, values[0])
    table, info = insert(table, values[1])
    assert info.num_inserted + info.num_overflowed == 600
    assert table.num_overflowed == info.num_overflowed > 0
    assert table.is_overfull
    assert model.contents(table) <= Counter(model.classes(table, values.ravel()))
    assert all(contains(table, row).all() for row in values)
    assert contains(delete(table, values[0])[0], values[1]).all()


@thorough
def test_one_key_inserted_10000_times_costs_no_other_key(run):
    insert, contains, delete, _ = operations(run)
    others = model.random_keys(900)
    table, _ = insert(cuckoo.create(1000), others)
    table, info = insert(table, np.full(10_000, 77))
    assert (info.num_inserted, info.num_overflowed) == (10_000, 0)
    assert contains(table, np.append(others, np.uint64(77))).all()
    counts = run(cuckoo.count, table, cuckoo.as_keys([77, 78]), implementation=run.implementation)
    assert counts.tolist() == [10_000, 0]
    table, removed = delete(table, np.full(10_000, 77))
    assert removed.all()
    assert model.contents(table) == Counter(model.classes(table, others))


@repeats
def test_eight_copies_of_each_key_at_capacity_can_all_be_deleted(run):
    insert, _, delete, _ = operations(run)
    values = np.repeat(np.arange(2500), 8)
    table, _ = insert(cuckoo.create(20_000), values)
    assert model.contents(table) == Counter(model.classes(table, values))
    table, removed = delete(table, values)
    assert removed.all()
    assert is_blank(table)


@thorough
@pytest.mark.parametrize("bucket_size", [pytest.param(4, marks=[slow, repeats]), 16])
def test_a_hot_key_leaves_the_others_in_its_batch_their_slots(run, bucket_size):
    insert, _, _, _ = operations(run)
    others = model.random_keys(1950)
    batch = np.random.default_rng(0).permutation(np.append(others, np.full(4000, 77, np.uint64)))
    table, _ = insert(cuckoo.create(2000, bucket_size=bucket_size), batch)
    assert model.contents(table) >= Counter(model.classes(table, others))


@thorough
def test_k_deletes_of_c_copies_succeed_the_lesser_number_of_times(run):
    insert, contains, delete, _ = operations(run)
    held, asked = (
        np.array([1, 2, 2, 5, 17, 32, 32, 0, 50, 50, 50]),
        np.array([3, 1, 2, 200, 16, 31, 40, 4, 9, 49, 70]),
    )
    keys = np.arange(len(held))
    table, info = insert(cuckoo.create(5000), np.repeat(keys, held))
    assert info.num_overflowed == 0
    requests = np.random.default_rng(0).permutation(np.repeat(keys, asked))
    table, removed = delete(table, requests)
    np.testing.assert_array_equal(np.bincount(requests, removed), np.minimum(held, asked))
    np.testing.assert_array_equal(contains(table, keys), held > asked)


@thorough
def test_two_copies_in_one_word_leave_nothing_behind(run):
    insert, _, delete, _ = operations(run)
    assert is_blank(delete(insert(cuckoo.create(100), [9, 9])[0], [9, 9])[0])


@thorough
def test_insert_unique_marks_first_copies_of_unseen_keys(run):
    *_, insert_unique = operations(run)
    rng, table, seen = np.random.default_rng(0), cuckoo.create(700, tag_bits=32), []
    # Keys that share one of their words are not the same.
    for values in rng.integers(0, 25, (2, 500), np.uint64) * (2**32) + rng.integers(
        0, 25, (2, 500), np.uint64
    ):
        mask = rng.random(500) < 0.8
        table, is_new = insert_unique(table, values, mask)
        np.testing.assert_array_equal(
            is_new, model.first_copies(values, mask & ~np.isin(values, seen))
        )
        seen += values[is_new].tolist()
    assert model.contents(table) == Counter(model.classes(table, seen))


@thorough
@pytest.mark.parametrize(
    ("seed", "tag_bits", "bucket_size", "universe"),
    [
        (0, 16, 16, 3000),
        pytest.param(1, 8, 4, 400, marks=slow),
        pytest.param(2, 8, 8, 150, marks=[slow, repeats]),
    ],
)
def test_random_operations_match_a_multiset(run, seed, tag_bits, bucket_size, universe):
    insert, contains, delete, insert_unique = operations(run)
    rng, everything = np.random.default_rng(seed), model.random_keys(universe, seed)
    table, members, states = cuckoo.create(300, tag_bits, bucket_size), Counter(), Counter()
    for _ in range(20 if run.name == "interpreter" else 300):
        values, mask = rng.choice(everything, 128), rng.random(128) < rng.random()
        action = rng.choice(["insert", "unique", "delete", "clear"], p=[0.4, 0.25, 0.3, 0.05])
        if action == "insert":
            table, info = insert(table, values, mask)
            assert info.num_inserted + info.num_overflowed == mask.sum()
            members.update(values[mask].tolist())
        elif action == "unique":
            absent = ~contains(table, values)
            table, is_new = insert_unique(table, values, mask)
            np.testing.assert_array_equal(is_new, model.first_copies(values, mask & absent))
            members.update(values[is_new].tolist())
        elif action == "delete":
            chosen = rng.permutation(np.fromiter(members.elements(), np.uint64))[:128]
            values[: len(chosen)], mask[len(chosen) :] = chosen, False
            table, removed = delete(table, values, mask)
            assert not removed[~mask].any()
            assert table.num_overflowed or removed[mask].all()
            members -= Counter(values[mask].tolist())
        else:
            table, members = jax.device_get(cuckoo.clear(table)), Counter()
            assert is_blank(table)

        found, held = contains(table, everything), list(members.elements())
        expected = model.expected_answers(table, held, everything)
        states[bool(table.num_overflowed)] += 1
        if table.num_overflowed:
            assert found[expected].all()
        else:
            np.testing.assert_array_equal(found, expected)
            assert model.contents(table) == Counter(model.classes(table, held))
    assert len(states) == 2 or run.name == "interpreter"


@thorough
def test_each_implementation_updates_what_the_other_built(run_kernel):
    insert, contains, delete, _ = operations(run_kernel)
    values = model.random_keys((3, 500))
    first, _, third = map(cuckoo.as_keys, values)
    cpu = jax.devices("cpu")[0]

    def on_cpu(operation, *arguments):
        return jax.device_get(operation(*jax.device_put(arguments, cpu), implementation="xla"))

    table, _ = insert(on_cpu(cuckoo.insert, cuckoo.create(1000), first)[0], values[1])
    table, removed = on_cpu(cuckoo.delete, table, first)
    table, _ = on_cpu(cuckoo.insert, table, third)
    assert removed.all()
    assert contains(table, values[1]).all()
    assert contains(table, values[2]).all()
    table, _ = delete(table, values[2])
    assert model.contents(table) == Counter(model.classes(table, values[1]))


def test_most_misses_need_one_read():
    table, _ = cuckoo.insert(cuckoo.create(50_000), cuckoo.as_keys(model.random_keys(50_000)))
    words = np.asarray(table._levels[0].words)
    assert np.mean((words >> 16 >= words & 0xFFFF) & (words != 0)) < 0.2


def test_the_overflow_count_stops_at_the_largest_int32():
    table = model.altered(cuckoo.create(100), num_overflowed=np.int32(2**31 - 10))
    table, info = jax.jit(cuckoo.insert)(table, cuckoo.as_keys(np.arange(500)))
    assert info.num_overflowed > 300
    assert table.num_overflowed == 2**31 - 1


@pytest.mark.parametrize(
    "operation", [cuckoo.insert, cuckoo.insert_unique, cuckoo.delete, cuckoo.contains, cuckoo.count]
)
def test_mistakes_are_named(operation):
    table, keys = cuckoo.create(10), cuckoo.as_keys([1, 2, 3])
    mistakes = [
        (
            (table, np.array([2**32 + 5], np.uint64)),
            {},
            "keys must be a Keys, got ndarray; .*as_keys",
        ),
        ((keys, table), {}, "table must be a Filter, got Keys"),
        (((table, None), keys), {}, "an update returns a pair"),
        ((model.altered(table, tag_bits=8), keys), {}, "do not belong together"),
        ((table, keys), {"implementation": "cuda"}, "implementation must be one of"),
    ]
    if operation not in (cuckoo.contains, cuckoo.count):
        mistakes += [
            ((table, keys, [True, False]), {}, r"keys' shape \(3,\), got \(2,\)"),
            ((table, keys, [0, 2, 1]), {}, "mask must hold booleans"),
            ((table, keys), {"donate": "yes"}, "donate must be True or False"),
        ]
    for arguments, options, message in mistakes:
        with pytest.raises(ValueError, match=message):
            operation(*arguments, **options)
    with pytest.raises(ValueError, match="as_keys outside jit"):
        jax.jit(operation)(table, np.arange(3))
    too_many = jax.tree.map(lambda x: jax.ShapeDtypeStruct((2**29 + 1,), x.dtype), keys)
    with pytest.raises(ValueError, match="at most 536870912 keys"):
        jax.eval_shape(functools.partial(operation, table), too_many)

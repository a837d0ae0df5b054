"""Memory, load and false positives."""

import jax
import numpy as np
import pytest

from jaxphy import cuckoo
from tests.cuckoo import model


def planned(*arguments, **options):
    return jax.eval_shape(lambda: cuckoo.create(*arguments, **options))


@pytest.mark.parametrize("capacity", [10_000, 2**20 + 1, 3_000_017, 2**30])
@pytest.mark.parametrize(("bucket_size", "load"), [(4, 0.90), (8, 0.94), (16, 0.95), (32, 0.95)])
def test_memory_follows_capacity(capacity, bucket_size, load):
    table = planned(capacity, 8, bucket_size)
    assert load - 0.01 < capacity / table.num_slots <= load
    # For every 64 slots, a cell of the stash and a byte of the overflow set.
    assert table.num_bytes / table.num_slots == pytest.approx(1 + 13 / 64, abs=0.04)
    assert 0 < sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(table)) - table.num_bytes < 20


@pytest.mark.slow
@pytest.mark.parametrize("bucket_size", [4, 8, 16, 32])
@pytest.mark.parametrize("capacity", [1, 30, 200, 1000])
def test_small_filters_hold_their_capacity(capacity, bucket_size):
    keys, empty = (
        cuckoo.as_keys(model.random_keys((500, capacity))),
        cuckoo.create(capacity, 8, bucket_size),
    )
    _, info = jax.vmap(cuckoo.insert, (None, 0))(empty, keys)
    assert not info.num_overflowed.any()


@pytest.mark.parametrize(
    ("rate", "given", "tag_bits", "bucket_size"),
    [
        (0.2, {}, 8, 16),
        (0.03, {}, 8, 4),
        (1e-3, {}, 16, 16),
        (1e-4, {}, 16, 4),
        (1e-6, {}, 32, 16),
        (1e-4, {"bucket_size": 16}, 32, 16),
        (1e-2, {"tag_bits": 8}, 8, 4),
    ],
)
def test_a_target_rate_gives_the_smallest_filter_that_meets_it(rate, given, tag_bits, bucket_size):
    table = planned(10**6, false_positive_rate=rate, **given)
    assert (table.tag_bits, table.bucket_size) == (tag_bits, bucket_size)
    load = 10**6 / table.num_slots
    expected = model.theoretical_rate(tag_bits, bucket_size, load)
    assert expected <= rate
    assert load > 0.89 or expected > 0.99 * rate


PATTERNS = {
    "random": lambda count: model.random_keys(count),
    "sequential": lambda count: np.arange(count, dtype=np.uint64),
    "high word": lambda count: np.arange(count, dtype=np.uint64) << 32 | 5,
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize(("tag_bits", "bucket_size"), [(16, 16), (8, 4)])
def test_false_positives_follow_theory(pattern, tag_bits, bucket_size):
    keys = cuckoo.as_keys(PATTERNS[pattern](2_050_000))
    table, info = cuckoo.insert(cuckoo.create(50_000, tag_bits, bucket_size), keys[:50_000])
    assert info.num_overflowed == 0
    assert float(table.load) == pytest.approx(50_000 / table.num_slots)
    expected = model.theoretical_rate(tag_bits, bucket_size, float(table.load))
    assert np.mean(np.asarray(cuckoo.contains(table, keys[50_000:]))) == pytest.approx(
        expected, 0.1
    )
    assert float(table.false_positive_rate) == pytest.approx(expected, 0.01)


@pytest.mark.parametrize("fill", [1.1, 1.2, 2])
def test_the_reported_rate_includes_overflow(fill):
    keys = cuckoo.as_keys(model.random_keys(2_100_000))
    mask = np.arange(100_000) < fill * 50_000
    table, info = jax.jit(cuckoo.insert)(cuckoo.create(50_000), keys[:100_000], mask)
    assert info.num_overflowed > 0
    measured = np.mean(np.asarray(jax.jit(cuckoo.contains)(table, keys[100_000:])))
    assert float(table.false_positive_rate) == pytest.approx(measured, 0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"capacity": 0}, "capacity must be in 1"),
        ({"capacity": 10.5}, "capacity must be an integer"),
        ({"capacity": 2**31}, "capacity must be in 1"),
        ({"tag_bits": 12}, "tag_bits must be a power of two from 8"),
        ({"bucket_size": 2}, "bucket_size must be in 4..32"),
        ({"false_positive_rate": 0}, "false_positive_rate must be a number"),
        ({"false_positive_rate": float("nan")}, "false_positive_rate must be a number"),
        ({"false_positive_rate": 1e-9, "tag_bits": 8}, "allow a higher rate"),
    ],
)
def test_impossible_filters_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        cuckoo.create(**{"capacity": 1e4} | options)

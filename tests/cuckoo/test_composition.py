"""The filter under `jit`, `vmap`, `scan`, `grad` and `shard_map`, and updates in place."""

import functools
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxphy import cuckoo
from tests.cuckoo import model

UPDATES = [cuckoo.insert, cuckoo.insert_unique, cuckoo.delete]


def entry(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def stacked(table, count):
    return jax.tree.map(lambda leaf: jnp.stack([leaf] * count), table)


@pytest.mark.thorough
def test_a_stream_is_deduplicated_in_a_scan(run):
    values = model.random_keys(400)[np.random.default_rng(0).integers(0, 400, (5, 200))]
    step = functools.partial(cuckoo.insert_unique, implementation=run.implementation)
    table, is_new = run(
        functools.partial(lax.scan, step), cuckoo.create(400, 32), cuckoo.as_keys(values)
    )
    np.testing.assert_array_equal(
        is_new.ravel(), model.first_copies(values.ravel(), np.full(1000, True))
    )
    assert table.num_stored == np.unique(values).size


@pytest.mark.slow
def test_vmap_treats_each_filter_and_each_batch_of_keys_alone(run):
    way = {"implementation": run.implementation}
    values = model.random_keys((3, 401))
    mask = np.arange(401) < np.array([[200], [401], [37]])

    def fill_and_empty(empty, keys, mask):
        tables, info = jax.vmap(functools.partial(cuckoo.insert, **way), (None, 0, 0))(
            empty, keys, mask
        )
        contains = jax.vmap(functools.partial(cuckoo.contains, **way), (None, 0))
        found = jax.vmap(contains, (0, None))(tables, keys)
        return tables, info, found, *cuckoo.delete(tables, keys, mask, **way)

    tables, info, found, emptied, removed = run(
        fill_and_empty, cuckoo.create(200), cuckoo.as_keys(values), mask
    )
    np.testing.assert_array_equal(info.num_inserted + info.num_overflowed, [200, 401, 37])
    np.testing.assert_array_equal(tables.num_overflowed > 0, [False, True, False])
    assert found[1, 1].all()
    for i in (0, 2):
        table, members = entry(tables, i), values[i][mask[i]]
        assert model.contents(table) == Counter(model.classes(table, members))
        np.testing.assert_array_equal(
            found[i].ravel(), model.expected_answers(table, members, values.ravel())
        )
        np.testing.assert_array_equal(removed[i], mask[i])
        assert not emptied._levels[0].words[i].any()


def test_one_filter_takes_keys_of_any_shape():
    keys = cuckoo.as_keys([[1, 2, 3], [3, 4, 1]])
    table, is_new = cuckoo.insert_unique(cuckoo.create(100), keys, [True, False, True])
    assert is_new.tolist() == [[True, False, True], [False, False, False]]
    assert cuckoo.contains(table, cuckoo.as_keys(3)).tolist() is True
    same, removed = cuckoo.delete(table, keys[:, :0])
    assert (removed.shape, same.num_stored) == ((2, 0), 2)


@pytest.mark.slow
def test_a_batch_of_filters_broadcasts_against_rows_of_keys():
    tables, _ = cuckoo.insert(stacked(cuckoo.create(100), 2), cuckoo.as_keys([[1, 2], [2, 3]]))
    found = cuckoo.contains(tables, cuckoo.as_keys([1, 2, 3]))
    assert found.tolist() == [[True, True, False], [False, True, True]]
    assert tables.load.shape == tables.false_positive_rate.shape == (2,)
    with pytest.raises(ValueError, match=r"table has \(2,\), keys has \(3,\)"):
        cuckoo.contains(tables, cuckoo.as_keys([[1], [2], [3]]))


def test_a_filter_is_given_up_only_when_donated():
    keys, empty = cuckoo.as_keys([1, 2, 3]), cuckoo.create(100)
    table, _ = cuckoo.insert(empty, keys)
    assert not cuckoo.contains(cuckoo.clear(table), keys).any()
    assert not cuckoo.contains(empty, keys).any()
    for update in (cuckoo.clear, lambda *a, **k: cuckoo.delete(*a, keys, **k)[0]):
        old, address = table, table._levels[0].words.unsafe_buffer_pointer()
        table = update(table, donate=True)
        assert old._levels[0].words.is_deleted()
        assert "donated" in repr(old)
        assert table._levels[0].words.unsafe_buffer_pointer() == address


def look_up_then_insert(table, keys, implementation):
    """The manual's way to keep XLA from copying the table for the lookup."""
    found = cuckoo.contains(table, keys, implementation=implementation)
    return cuckoo.insert(table, keys, found | ~found, implementation=implementation)[0], found


@pytest.mark.slow
@pytest.mark.parametrize("update", [*UPDATES, look_up_then_insert])
@pytest.mark.parametrize("implementation", ["xla", "auto"])
@pytest.mark.parametrize("form", ["call", "scan", "vmap"])
def test_a_small_update_does_not_copy_a_large_table(update, implementation, form):
    step = functools.partial(update, implementation=implementation)
    table, keys = (
        jax.eval_shape(lambda: cuckoo.create(2**26)),
        cuckoo.as_keys(model.random_keys((2, 500))),
    )
    function = {"call": step, "scan": functools.partial(lax.scan, step), "vmap": jax.vmap(step)}[
        form
    ]
    if form == "vmap":
        table = jax.eval_shape(lambda: stacked(cuckoo.create(2**26), 2))
    memory = jax.jit(function, donate_argnums=0).lower(table, keys).compile().memory_analysis()
    assert memory.alias_size_in_bytes >= table.num_bytes
    assert memory.temp_size_in_bytes < table.num_bytes / 200


@pytest.mark.slow
def test_results_do_not_depend_on_x64(run):
    values = model.random_keys(500)

    def use(table, keys):
        way = {"implementation": run.implementation}
        table, is_new = cuckoo.insert_unique(table, keys[:300], **way)
        table, removed = cuckoo.delete(table, keys[:100], **way)
        return table, is_new, removed, cuckoo.contains(table, keys, **way)

    with jax.enable_x64(True):
        table, is_new, removed, found = run(use, cuckoo.create(300, 8), cuckoo.as_keys(values))
        assert (table.num_stored.dtype, table.false_positive_rate.dtype) == (np.int32, np.float32)
    assert is_new.all()
    assert removed.all()
    np.testing.assert_array_equal(found, model.expected_answers(table, values[100:300], values))


@pytest.mark.slow
def test_gradients_pass_beside_a_filter():
    def loss(weights):
        _, is_new = cuckoo.insert_unique(cuckoo.create(10), cuckoo.Keys(weights.astype(jnp.int32)))
        return jnp.where(is_new, weights**2, 0).sum()

    assert jax.grad(loss)(jnp.array([1.0, 2.0, 1.5])).tolist() == [2, 4, 0]


@pytest.mark.slow
def test_filters_and_keys_can_be_spread_over_devices():
    def on_device(keys):
        table, is_new = cuckoo.insert_unique(cuckoo.create(10), keys)
        return is_new, cuckoo.contains(cuckoo.delete(table, keys[:1])[0], keys)

    mesh, keys = jax.sharding.Mesh(jax.devices("cpu")[:2], "x"), cuckoo.as_keys([1, 1, 2, 2, 3, 4])
    sharded = jax.shard_map(on_device, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"))
    is_new, found = jax.jit(sharded)(keys)
    assert (is_new.tolist(), found.tolist()) == ([1, 0, 1, 1, 1, 1], [0, 0, 1, 0, 1, 1])

    keys = jax.device_put(keys, jax.NamedSharding(mesh, jax.P("x")))
    table, _ = cuckoo.insert(cuckoo.create(10), keys, np.arange(6) > 2)
    assert cuckoo.contains(table, keys).tolist() == [0, 0, 1, 1, 1, 1]


@pytest.mark.no_gpu
def test_asking_for_the_kernel_without_a_gpu_says_so():
    with pytest.raises(NotImplementedError, match="implementation='xla'"):
        cuckoo.contains(cuckoo.create(10), cuckoo.as_keys([1]), implementation="pallas")

"""A filter over four devices, against the documented format in NumPy."""

import hashlib
import struct
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxphy import cuckoo
from jaxphy.cuckoo.mesh import shards
from tests.cuckoo import model
from tests.vectors import ROOT

COUNT, CAPACITY = 1200, 2000
POOL = model.random_keys(12 * COUNT)


def owners(values, num_shards=4):
    return (model.xxh64(~values) & model.WORD) * num_shards >> 32


def shard(table, index):
    return jax.tree.map(lambda x: np.asarray(x)[index], table.shards)


def expected_answers(table, members, queries):
    def classes(values):
        return zip(owners(values).tolist(), model.classes(shard(table, 0), values), strict=True)

    known = set(classes(members))
    return [one in known for one in classes(queries)]


def assert_holds(table, values):
    for index in range(4):
        own = shard(table, index)
        assert model.contents(own) == Counter(model.classes(own, values[owners(values) == index]))


SPREAD, ONE_SHARD = POOL[:COUNT], POOL[owners(POOL) == 2][:COUNT]


@pytest.mark.parametrize("values", [SPREAD, ONE_SHARD], ids=["spread", "one shard"])
def test_each_key_reaches_its_shard_and_answers_keep_their_order(any_mesh, values):
    mask = np.arange(COUNT) % 3 == 1
    empty = cuckoo.create(CAPACITY, mesh=any_mesh)
    table, info = cuckoo.insert(empty, cuckoo.as_keys(values), mask)
    assert (info.num_inserted, info.num_overflowed, table.num_stored) == (400, 0, 400)
    assert_holds(table, values[mask])
    assert table.shards._levels[0].words.addressable_shards[0].data.shape[0] == 1

    found = cuckoo.contains(table, cuckoo.as_keys(values))
    assert found.tolist() == expected_answers(table, values[mask], values)

    leaving = mask & (np.arange(COUNT) % 2 == 0)
    table, removed = cuckoo.delete(table, cuckoo.as_keys(values), leaving)
    np.testing.assert_array_equal(removed, leaving)
    assert_holds(table, values[mask & ~leaving])
    assert empty.num_stored == 0


@pytest.mark.parametrize("values", [ONE_SHARD, np.full(COUNT, 7, np.uint64)], ids=["many", "one"])
def test_a_shard_that_gets_every_key_grows_and_keeps_them_deletable(mesh, values):
    keys, empty = cuckoo.as_keys(values), cuckoo.create(CAPACITY, mesh=mesh)
    table, info = cuckoo.insert(empty, keys)
    assert (info.num_inserted, table.is_overfull) == (COUNT, False)
    assert table.capacity > CAPACITY
    assert table.shards._levels[0].words.addressable_shards[0].data.shape[0] == 1
    table, removed = cuckoo.delete(table, keys)
    assert removed.all()
    assert table.num_stored == 0


def test_under_jit_a_full_shard_overflows_and_loses_no_key(mesh):
    keys = cuckoo.as_keys(ONE_SHARD)
    table, info = jax.jit(cuckoo.insert)(cuckoo.create(CAPACITY, mesh=mesh), keys)
    assert info.num_overflowed == table.num_overflowed > 400
    assert table.is_overfull
    with pytest.warns(RuntimeWarning, match="overflowed"):
        assert cuckoo.contains(table, keys).all()


@pytest.mark.slow
def test_sharded_filters_are_merged_counted_and_reserved(any_mesh, tmp_path):
    keys = cuckoo.as_keys(SPREAD)
    a, _ = cuckoo.insert(cuckoo.create(CAPACITY, mesh=any_mesh), keys)
    b, _ = cuckoo.insert(cuckoo.reserve(cuckoo.create(10, mesh=any_mesh), COUNT), keys[:1100])
    assert b.capacity >= COUNT
    cuckoo.save(tmp_path / "f", cuckoo.merge(a, b))
    table, removed = cuckoo.delete(cuckoo.load(tmp_path / "f", mesh=any_mesh), keys)
    assert removed.all()
    assert table.num_stored == 1100
    assert cuckoo.count(table, keys).tolist() == [1] * 1100 + [0] * 100
    half, _ = cuckoo.insert(cuckoo.create(CAPACITY, mesh=any_mesh), keys, np.arange(COUNT) < 600)
    assert_holds(cuckoo.merge(a, half), np.append(SPREAD, SPREAD[:600]))
    with pytest.raises(ValueError, match=r"a is 4 shards on .* and b is one filter"):
        cuckoo.merge(a, cuckoo.create(10))


@pytest.mark.parametrize("pool", [SPREAD, ONE_SHARD], ids=["spread", "one shard"])
def test_the_first_copy_in_the_whole_input_is_the_new_one(mesh, pool):
    rng = np.random.default_rng(0)
    values, mask = rng.choice(pool[:500], COUNT), rng.random(COUNT) < 0.9
    table = cuckoo.create(CAPACITY, tag_bits=32, mesh=mesh)
    _, is_new = cuckoo.insert_unique(table, cuckoo.as_keys(values), mask)
    np.testing.assert_array_equal(is_new, model.first_copies(values, mask))


@pytest.mark.parametrize("shape", [(), (0,), (7,), (3, 5), (4, 2)])
def test_keys_have_any_shape(mesh, shape):
    values = POOL[: int(np.prod(shape))].reshape(shape)
    table, _ = cuckoo.insert(
        cuckoo.create(CAPACITY, mesh=mesh), cuckoo.as_keys(SPREAD), np.arange(COUNT) % 2 == 0
    )
    expected = (np.arange(values.size) % 2 == 0).reshape(shape)
    np.testing.assert_array_equal(cuckoo.contains(table, cuckoo.as_keys(values)), expected)


@pytest.mark.slow
def test_sharded_keys_in_a_scan_under_set_mesh(any_mesh):
    values = np.random.default_rng(0).choice(SPREAD, (3, 400))
    with jax.set_mesh(any_mesh):
        stream = jax.device_put(cuckoo.as_keys(values), jax.P(None, any_mesh.axis_names))
        empty = cuckoo.create(CAPACITY, tag_bits=32, mesh=any_mesh)
        table, is_new = lax.scan(cuckoo.insert_unique, empty, stream)
        cleared = cuckoo.clear(table)
    expected = model.first_copies(values.ravel(), np.ones(values.size, bool))
    np.testing.assert_array_equal(is_new, expected.reshape(3, 400))
    assert (table.num_stored, cleared.num_stored) == (expected.sum(), 0)
    assert not cleared.shards._levels[0].words.is_fully_replicated


@pytest.mark.slow
def test_it_holds_its_capacity_at_the_rate_that_it_reports(mesh):
    members, others = model.random_keys(200_000, 1), model.random_keys(200_000, 2)
    empty = cuckoo.create(200_000, tag_bits=8, mesh=mesh)
    table, info = cuckoo.insert(empty, cuckoo.as_keys(members), donate=True)
    assert info.num_overflowed == 0
    assert empty.shards._levels[0].words.is_deleted()
    assert float(table.load) == pytest.approx(200_000 / table.num_slots)
    assert table.load > 0.92
    rate = np.mean(np.asarray(cuckoo.contains(table, cuckoo.as_keys(others))))
    assert rate == pytest.approx(float(table.false_positive_rate), rel=0.03)


def test_totals_stop_at_the_limit_of_int32():
    totals = [shards._total(jnp.full(n, 2**30 - 1, jnp.int32)).item() for n in (2, 3, 5)]
    assert totals == [2**31 - 2, 2**31 - 1, 2**31 - 1]


@pytest.fixture
def saved(mesh, tmp_path):
    empty, keys = cuckoo.create(CAPACITY, mesh=mesh), cuckoo.as_keys(SPREAD)
    cuckoo.save(tmp_path / "f", cuckoo.insert(empty, keys, np.ones(COUNT, bool))[0])
    return tmp_path / "f"


@pytest.mark.parametrize("num_devices", [None, 2, 4])
def test_a_saved_filter_opens_on_fewer_devices(saved, num_devices):
    mesh = num_devices and jax.sharding.Mesh(jax.devices("cpu")[:num_devices], "x")
    table = cuckoo.load(saved, mesh=mesh)
    assert (table.capacity, table.num_shards, table.mesh.size) == (CAPACITY, 4, num_devices or 1)
    table, removed = cuckoo.delete(table, cuckoo.as_keys(SPREAD[:100]))
    assert removed.all()
    cuckoo.save(saved, table)
    assert_holds(cuckoo.load(saved), SPREAD[100:])


def test_the_file_is_as_documented_and_damage_is_refused(saved):
    data = saved.read_bytes()
    assert data[:32] == b"jaxphy-shards\r\n\x1a" + struct.pack("<IIQ", 2, 4, CAPACITY)
    records = [row.tobytes() for row in np.frombuffer(data[32:-32], np.uint8).reshape(4, -1)]
    assert data[-32:] == hashlib.sha256(data[:32] + b"".join(r[-32:] for r in records)).digest()

    swapped = data[:32] + b"".join(records[::-1]) + data[-32:]
    no_shards = data[:20] + bytes(4) + data[24:]
    for damaged in (data[:20], data[:32], data[:-1], data + b"\0", swapped, no_shards):
        saved.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            cuckoo.load(saved)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_file_keeps_loading(mesh, version):
    table = cuckoo.load(ROOT / f"tests/data/cuckoo/sharded_v{version}.cuckoo", mesh=mesh)
    assert (table.capacity, table.num_stored) == (100, 100)
    assert_holds(table, np.arange(100, dtype=np.uint64))


def test_a_file_opens_on_the_mesh_that_is_set(mesh, saved):
    with jax.set_mesh(mesh):
        assert cuckoo.load(saved).mesh == mesh


def test_mistakes_are_named(mesh, saved):
    with pytest.raises(ValueError, match="mesh cannot be replaced"):
        cuckoo.load(saved).replace(mesh=mesh)
    with pytest.raises(ValueError, match=r"mesh must be a Mesh, got list.*make_mesh"):
        cuckoo.create(10, mesh=jax.devices())
    with pytest.raises(ValueError, match="4 shards, which 3 devices cannot share"):
        cuckoo.load(saved, mesh=jax.sharding.Mesh(jax.devices("cpu")[:3], "x"))
    with pytest.raises(ValueError, match="holds one filter, which cannot be split"):
        cuckoo.load(ROOT / "tests/data/cuckoo/filter_v1.cuckoo", mesh=mesh)
    stacked = jax.tree.map(lambda x: np.stack([x, x]), cuckoo.load(saved))
    with pytest.raises(ValueError, match="cannot be stacked"):
        cuckoo.contains(stacked, cuckoo.as_keys([1]))

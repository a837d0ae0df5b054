import functools
import hashlib
from collections import deque

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.dispatch import runtime_tokens
from jax.sharding import AxisType

from jaxphy import cuckoo
from jaxphy.cuckoo.inputs.columns import host_keys
from tests.cuckoo import model


class Frame(dict):
    columns = property(list)


def blake2b_key(data):
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little")


def values_of(*columns):
    return cuckoo.as_keys(*columns).to_numpy().tolist()


@pytest.mark.parametrize("x64", [False, True])
def test_integers_keep_all_64_bits(x64):
    values = [0, 5, 2**32 + 5, 2**63, 2**64 - 1]
    with jax.enable_x64(x64):
        assert values_of(np.array(values, np.uint64)) == values
        assert values_of(values) == values_of(list(np.array(values, np.uint64))) == values
        assert values_of(list(jnp.array([-1, 3], jnp.int16))) == [2**64 - 1, 3]
        assert values_of([-1, 2**63 + 1]) == [2**64 - 1, 2**63 + 1]
        assert jax.jit(lambda k: k)(cuckoo.as_keys(values)).to_numpy().tolist() == values


@pytest.mark.parametrize("dtype", ["i1", "i2", ">i4", "i8"])
def test_a_key_is_its_value_whatever_the_type(dtype):
    assert values_of(np.array([-128, -1, 127], dtype)) == [2**64 - 128, 2**64 - 1, 127]


@pytest.mark.smoke
def test_strings_and_bytes_are_hashed_alike_in_any_container():
    texts = ["", "a", "Größe", "ACGT" * 100]
    encoded = [text.encode() for text in texts]
    expected = [blake2b_key(data) for data in encoded]
    for column in (texts, encoded, np.array(texts), np.array(encoded), np.array(texts, "T")):
        assert values_of(column) == expected
    assert values_of("Größe") == values_of(bytearray(encoded[2])) == expected[2]
    assert len(set(values_of([b"a", b"a\0", "1", 1]))) == 4
    assert values_of(np.frombuffer(b"a\0bc", "V2")) == values_of([b"a\0", b"bc"])


@pytest.mark.parametrize("buffer", [bytearray, memoryview])
def test_buffers_of_equal_length_are_one_key_each(buffer):
    digests = [hashlib.sha256(bytes([i])).digest() for i in range(3)]
    expected = [blake2b_key(digest) for digest in digests]
    buffers = [buffer(digest) for digest in digests]
    as_objects = np.fromiter(buffers, object)
    assert values_of(buffers) == values_of(deque(buffers)) == values_of(as_objects) == expected
    assert values_of([buffers, digests]) == [expected, expected]


def test_arrays_in_a_list_keep_their_keys():
    rows = [np.array([-1, 2]), np.array([2**63, 3], np.uint64), np.array(["a", "b"]), [4, 5]]
    expected = [[2**64 - 1, 2], [2**63, 3], [blake2b_key(b"a"), blake2b_key(b"b")], [4, 5]]
    assert values_of(rows) == expected


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64", "uint16", "float32"])
def test_words_that_changed_type_are_refused(dtype, x64):
    table = cuckoo.create(10)
    keys = jax.tree.map(lambda words: np.asarray(words).astype(dtype), cuckoo.as_keys([1, 2]))
    operations = cuckoo.contains, cuckoo.insert, cuckoo.insert_unique, cuckoo.delete
    uses = [functools.partial(operation, table) for operation in operations]
    for use in (*uses, cuckoo.as_keys, cuckoo.Keys.to_numpy):
        with jax.enable_x64(x64), pytest.raises(ValueError, match=f"must be uint32, got {dtype}"):
            use(keys)


def test_columns_make_one_key_a_row():
    a, b, c = (model.random_keys(50, seed) for seed in range(3))
    expected = (model.xxh64(model.xxh64(a) ^ b) ^ c).tolist()
    assert values_of(a, b, c) == values_of(Frame({"a": a, "b": b, "c": c})) == expected
    assert values_of(np.rec.fromarrays([a, b, c])) == expected
    traced = jax.jit(cuckoo.as_keys)(*map(cuckoo.as_keys, (a, b, c)))
    assert traced.to_numpy().tolist() == expected
    rows, columns = np.indices((300, 300))
    assert np.unique(cuckoo.as_keys(rows, columns).to_numpy()).size == 300 * 300


def test_keys_are_built_from_traced_words():
    signed = np.array([-2, 7], np.int32)
    assert jax.jit(cuckoo.Keys)(signed.astype(np.int8)).to_numpy().tolist() == [2**64 - 2, 7]
    assert jax.jit(lambda x: cuckoo.Keys(x, x >> 31))(signed).to_numpy().tolist() == [2**64 - 2, 7]
    assert jax.jit(cuckoo.Keys)(signed.view(np.uint32)).to_numpy().tolist() == [2**32 - 2, 7]
    assert jax.jit(cuckoo.Keys)(signed, 3).to_numpy().tolist() == [4 * 2**32 - 2, 3 * 2**32 + 7]


def test_keys_are_indexed_like_an_array():
    values = model.random_keys((3, 4))
    keys = cuckoo.as_keys(values)
    for index in (1, np.s_[:, ::2], np.s_[..., None], values > 2**63, [2, 0], [], np.s_[-1, -1]):
        np.testing.assert_array_equal(keys[index].to_numpy(), values[index])
    assert (len(keys), keys.reshape(-1).shape, len(list(keys))) == (3, (12,), 3)
    assert cuckoo.as_keys([]).shape == (0,)
    for index in (3, jnp.array([0, 5])):
        with pytest.raises(IndexError):
            keys[index]
    with pytest.raises(TypeError, match="to_numpy"):
        np.asarray(keys)
    with pytest.raises(TypeError, match="contains"):
        _ = keys[0] in keys


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cuckoo.as_keys(np.arange(3.0)), "got float64; .* round"),
        (lambda: cuckoo.as_keys(jnp.zeros(3, jnp.bfloat16)), "got bfloat16"),
        (lambda: cuckoo.as_keys([1, 2.0]), r"got float \(2.0\)"),
        (lambda: cuckoo.as_keys(["a", None]), "missing value .* got None"),
        (lambda: cuckoo.as_keys(["a", np.nan]), "missing value"),
        (lambda: cuckoo.as_keys(np.array([1, np.nan])), "missing value"),
        (lambda: cuckoo.as_keys([("x", 1), ("y", 2)]), "a row or a column"),
        (lambda: cuckoo.as_keys((np.arange(3), np.arange(3))), "a row or a column"),
        (lambda: cuckoo.as_keys([[(1, 2)], [(3, 4)]]), "a row or a column"),
        (lambda: cuckoo.as_keys([np.ma.masked_equal([1, 2], 2)]), "masked"),
        (lambda: cuckoo.as_keys({1, 2}), "make it a list"),
        (lambda: cuckoo.as_keys([[1, 2], [3]]), "one shape"),
        (lambda: cuckoo.as_keys([1, [2, 3]]), "flatten"),
        (lambda: cuckoo.as_keys([2**64]), "fit in 64 bits"),
        (lambda: cuckoo.as_keys(np.ma.masked_equal([1, 2], 2)), "masked"),
        (lambda: cuckoo.as_keys([1, 2], [1]), r"same shape, got \(2,\), \(1,\)"),
        (cuckoo.as_keys, "at least one column"),
        (lambda: jax.jit(cuckoo.as_keys)(np.arange(3)), "outside jit"),
        (lambda: jax.jit(lambda x: cuckoo.as_keys([x, x]))(1), "outside jit"),
        (lambda: cuckoo.Keys(np.array([2**32 + 5], np.uint64)), "fit in 32 bits"),
        (lambda: cuckoo.Keys([0.5]), "must hold integers"),
        (lambda: cuckoo.Keys([1, 2], [1, 2, 3]), "broadcast together"),
    ],
)
def test_what_cannot_be_a_key_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_traced_64_bit_words_are_not_cut():
    with jax.enable_x64(True), pytest.raises(ValueError, match="at most 32 bits"):
        jax.jit(cuckoo.Keys)(np.arange(3))


def test_booleans_and_generators():
    assert values_of([True, np.False_, 2]) == [1, 0, 2]
    assert values_of(np.array([True, False])) == values_of(1 - i for i in range(2)) == [1, 0]


def test_host_keys_are_numpy_and_leave_keys_alone():
    keys = cuckoo.as_keys([1, 2])
    assert host_keys(keys, text_hash="xxh64") is keys
    for columns, shape in [(("a",), ()), ((1, "a"), ()), ((keys, [3, 4]), (2,)), (([[]],), (1, 0))]:
        found = host_keys(*columns, text_hash="xxh64")
        assert (type(found), found.dtype, found.shape) == (np.ndarray, np.uint64, shape)


def test_new_lengths_compile_nothing(caplog):
    words = jax.device_put(np.arange(1237, dtype=np.int32), jax.devices("cpu")[0])
    with jax.log_compiles(), jax.default_device(jax.devices("cpu")[0]):
        keys = cuckoo.as_keys(cuckoo.Keys(words), words, ["a"] * 1237, cuckoo.Keys(words, words))
        keys[7:].reshape(2, -1)[:, np.arange(615) % 2 == 0][1, 3].to_numpy()
    assert "Compiling" not in caplog.text


def test_indexed_keys_stay_on_their_device():
    device = jax.devices("cpu")[1]
    keys = jax.device_put(cuckoo.as_keys(range(6)), device)
    assert keys[2:].reshape(2, 2).low.devices() == {device}


IDS = np.array([[5, 6], [7, 3_000_000_000]])


def test_ids_that_jax_has_cut_are_refused():
    for use in (cuckoo.as_keys, cuckoo.Keys, lambda x: cuckoo.as_keys(list(x[1]))):
        with pytest.raises(ValueError, match=r"may be 3000000000 .* x >> 31"):
            use(jnp.asarray(IDS))
    assert values_of(jnp.asarray(IDS.astype(np.uint32))) == IDS.tolist()
    assert cuckoo.Keys(np.int32(-1)).to_numpy() == 2**64 - 1
    with jax.enable_x64(True):
        assert values_of(jnp.int32(-1)) == jax.jit(cuckoo.Keys)(np.int32(-1)).to_numpy()


def mesh(kind):
    return jax.make_mesh((2,), ("x",), (kind,), devices=jax.devices("cpu")[:2])


def sharded(function, kind):
    return lambda x: jax.jit(function)(jax.device_put(x, jax.NamedSharding(mesh(kind), jax.P("x"))))


def under_grad(ids):
    def loss(weight):
        keys = cuckoo.Keys(weight.astype(np.int32) * ids)
        return weight * keys.high.sum().astype(weight.dtype), keys

    return jax.grad(jax.jit(loss), has_aux=True)(1.0)[1]


def under_shard_map(ids):
    specs = {"in_specs": jax.P("x"), "out_specs": jax.P("x")}
    return jax.shard_map(cuckoo.Keys, mesh=mesh(AxisType.Auto), **specs)(ids)


TRANSFORMED = {
    "jit": jax.jit(cuckoo.Keys),
    "vmap": jax.jit(jax.vmap(jax.vmap(cuckoo.Keys))),
    "scan": jax.jit(functools.partial(jax.lax.map, cuckoo.Keys)),
    "grad": jax.jit(under_grad),
    "shard_map": jax.jit(under_shard_map),
    "auto": sharded(cuckoo.Keys, AxisType.Auto),
    "explicit": sharded(cuckoo.Keys, AxisType.Explicit),
    "explicit vmap": sharded(jax.vmap(cuckoo.Keys), AxisType.Explicit),
}


@pytest.mark.parametrize("name", TRANSFORMED)
def test_traced_int32_is_refused_only_when_negative(name):
    assert TRANSFORMED[name](IDS % 100).to_numpy().tolist() == [[5, 6], [7, 0]]
    try:
        with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="may be 3000000000"):
            TRANSFORMED[name](IDS).to_numpy()
    finally:
        runtime_tokens.clear()  # JAX would raise the error again at its next barrier.


def test_unsigned_and_paired_words_are_not_checked():
    for words in ([np.uint32(1)], [np.int32(1), np.int32(1)]):
        assert "callback" not in str(jax.make_jaxpr(cuckoo.Keys)(*words))


def test_digests_in_arrays_that_drop_zeros_are_found_or_refused():
    digests = [hashlib.sha1(str(i).encode()).digest() for i in range(2000)]
    cut = [digest for digest in digests if digest.endswith(b"\0")]
    whole = [digest for digest in digests if digest not in cut]
    assert values_of(np.array(whole)) == list(map(blake2b_key, whole))
    for some in (digests, cut, cut[:1], [b"\x05\0\0\0".ljust(20, b"\0")]):
        array = np.array(some, "S20")
        records = np.rec.fromarrays([array, np.arange(len(some))])
        for column in (array, array[::-1], [array], list(array), records):
            with pytest.raises(ValueError, match=r"\.view\(f?.V"):
                cuckoo.as_keys(column)
        assert values_of(records["f0"].view("V20")) == list(map(blake2b_key, some))
    lines = [b"a\tb\r\n", b"", "Größe".encode()]
    assert values_of(np.array(lines, "S20")) == list(map(blake2b_key, lines))

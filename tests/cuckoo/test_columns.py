"""One value has one key, whichever library holds it."""

import datetime as dt
import hashlib
import sys
import tracemalloc
import uuid

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xxhash

from jaxphy.cuckoo.inputs import text
from jaxphy.cuckoo.inputs.columns import host_keys

HASHES = {
    "xxh64": xxhash.xxh64_intdigest,
    "blake2b": lambda x: int.from_bytes(hashlib.blake2b(x, digest_size=8).digest(), "little"),
}
WORDS = ["a", "", "a\0", "Größe", "🙂\0\0", "longer than a view holds", "a"]
ENCODED = [word.encode() for word in WORDS]


def keys_of(*columns, text_hash="xxh64"):
    return host_keys(*columns, text_hash=text_hash).tolist()


def hash_of_integer(value):
    return xxhash.xxh64_intdigest((value % 2**64).to_bytes(8, "little"))


def containers(values):
    arrow = pa.array(values)
    yield from (values, np.array(values, object), arrow, pa.table({"x": arrow}))
    yield pa.chunked_array([arrow[:1], arrow[:0], arrow[1:]])
    yield pa.concat_arrays([arrow, arrow, arrow])[len(values) : 2 * len(values)]
    yield arrow.dictionary_encode()
    yield from (pd.Series(values), pd.Series(values, dtype=object), pd.Index(values))
    yield from (pd.Series(values, dtype="category"), pd.DataFrame({"x": values}))
    if not isinstance(values[0], bytes):  # pandas 2 would drop their trailing zeros.
        yield pd.array(values)
    yield pd.Series(arrow, dtype=pd.ArrowDtype(arrow.type))
    yield from (pl.Series(values), pl.DataFrame({"x": values}), pl.from_arrow(arrow))


@pytest.mark.parametrize("text_hash", HASHES)
def test_text_has_one_key_in_every_container(text_hash):
    expected = list(map(HASHES[text_hash], ENCODED))
    types = [pa.large_string(), pa.large_binary(), pa.string_view(), pa.binary_view()]
    codes = [pl.Categorical, pl.Enum(sorted(set(WORDS)))]
    # pandas' own categories take a zero for the end of a string.
    categories = pd.Index(["unused", *WORDS[:-1]], dtype=object)
    for column in (
        *(x for x in containers(WORDS) if getattr(x, "dtype", None) != "category"),
        *containers(ENCODED),
        *(pa.array(["", *WORDS], kind)[1:] for kind in types),
        *(pl.Series(WORDS, dtype=kind) for kind in codes),
        *(pd.Series(WORDS, dtype=f"string[{storage}]") for storage in ("python", "pyarrow")),
        pa.DictionaryArray.from_arrays([1, 2, 3, 4, 5, 6, 1], [None, *WORDS]),
        pd.Categorical.from_codes([1, 2, 3, 4, 5, 6, 1], categories),
        np.array(WORDS, "T"),
    ):
        assert keys_of(column, text_hash=text_hash) == expected, column


def test_polars_needs_no_pyarrow(monkeypatch):
    columns = [pl.Series(WORDS), pl.Series(ENCODED), pl.Series(WORDS, dtype=pl.Categorical)]
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    for column in columns:
        assert keys_of(column) == list(map(xxhash.xxh64_intdigest, ENCODED))


@pytest.mark.parametrize("values", [[-1, 2**62 + 1, 0], [True, False, True]])
def test_integers_and_booleans_are_their_own_keys(values):
    wide = pl.Series(values).cast(pl.Int128)
    for column in (*containers(values), wide):
        assert keys_of(column) == [value % 2**64 for value in values], column


def test_uuids_are_their_bytes():
    ids = [uuid.UUID(int=2**100), uuid.UUID(int=12345)]
    raw = pa.array([b"0" * 16, *(x.bytes for x in ids)], pa.binary(16))[1:]
    columns = [ids, pd.Series(ids), pl.Series(ids, dtype=pl.Object), raw]
    if hasattr(pa, "uuid"):
        typed = pa.ExtensionArray.from_storage(pa.uuid(), raw)
        columns += [typed, pd.Series(typed, dtype=pd.ArrowDtype(typed.type)), pl.from_arrow(typed)]
    for column in columns:
        assert keys_of(column) == [xxhash.xxh64_intdigest(x.bytes) for x in ids], column


@pytest.mark.smoke
def test_an_instant_has_one_key_in_every_unit_and_zone():
    naive = [dt.datetime(1969, 12, 31, 23, 59, 59, 250_000), dt.datetime(2024, 1, 1)]
    expected = [hash_of_integer(-1) ^ 25 * 10**16, hash_of_integer(1_704_067_200)]
    zone = dt.timezone(dt.timedelta(hours=9))
    aware = [x.replace(tzinfo=dt.UTC).astimezone(zone) for x in naive]
    columns = [*containers(naive), aware, list(map(pd.Timestamp, aware)), pd.Series(aware)]
    columns += [np.array(naive, ">M8[50ms]"), [np.datetime64(naive[0]), dt.date(2024, 1, 1)]]
    for unit in ("ms", "us", "ns"):
        arrow = pa.array(naive, pa.timestamp(unit, "Asia/Tokyo"))
        columns += [np.array(naive, f"M8[{unit}]"), arrow, pl.from_arrow(arrow), arrow.to_pandas()]
    for column in columns:
        assert keys_of(column) == expected, column
    assert keys_of([np.datetime64("2024", unit) for unit in "YMDhms"]) == [expected[1]] * 6
    assert (
        keys_of(pd.Timestamp(1)) == keys_of(np.datetime64(1000, "ps")) != keys_of(pd.Timestamp(0))
    )


def test_far_dates_do_not_wrap():
    dates = [dt.date(1, 1, 1), dt.date(9999, 12, 31)]
    expected = [hash_of_integer(-62_135_596_800), hash_of_integer(253_402_214_400)]
    for column in (*containers(dates), pa.array(dates, pa.date64()), np.array(dates, "M8[D]")):
        assert keys_of(column) == expected, column
    assert keys_of([np.datetime64(dates[0]), np.datetime64(0, "ns")])[0] == expected[0]


def test_durations_are_not_instants():
    spans = [dt.timedelta(days=2), dt.timedelta(milliseconds=-750)]
    expected = [hash_of_integer(172_800) ^ 2**63, hash_of_integer(-1) ^ 25 * 10**16 ^ 2**63]
    for column in (*containers(spans), list(map(pd.Timedelta, spans)), np.array(spans, "m8[ns]")):
        assert keys_of(column) == expected, column


def test_a_struct_gives_a_key_a_row():
    rows = [{"a": 1, "b": 2, "c": "x"}, {"a": 3, "b": 4, "c": "y"}]
    expected = [
        hash_of_integer(hash_of_integer(a) ^ b) ^ xxhash.xxh64_intdigest(c.encode())
        for a, b, c in map(dict.values, rows)
    ]
    arrow, frame = pa.array(rows[::-1] + rows)[2:], pd.DataFrame(rows)
    nested = [{"a": row["a"], "rest": {"b": row["b"], "c": row["c"]}} for row in rows]
    for column in (
        *(arrow, pa.chunked_array([arrow]), pa.array(nested), pa.RecordBatch.from_pylist(nested)),
        *(pl.Series(rows), pl.Series(nested), pl.DataFrame(nested)),
        *(frame, pd.MultiIndex.from_frame(frame), frame.to_records(index=False)),
        pd.Series(arrow, dtype=pd.ArrowDtype(arrow.type)),
    ):
        assert keys_of(column) == expected, column


@pytest.mark.parametrize("value", [1, True, "a", dt.datetime(2024, 1, 1, tzinfo=dt.UTC), {"a": 1}])
def test_missing_values_are_refused(value):
    arrow = pa.array([value, None])
    columns = [arrow, pl.Series([value, None]), pd.Series(arrow, dtype=pd.ArrowDtype(arrow.type))]
    if not isinstance(value, dict):
        columns += [*containers([value, None]), [value, pd.NA], [value, pd.NaT]]
        columns += [arrow.dictionary_encode(null_encoding="encode")]
    for column in columns:
        with pytest.raises(ValueError, match="missing value"):
            keys_of(column)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (lambda: containers([0.5, 1.0]), "round to integers"),
        (lambda: containers([dt.time(1), dt.time(2)]), "got time"),
        (lambda: [pa.array([[1, 2]]), pa.array([[1, 2]], pa.list_(pa.int8(), 2))], "explode"),
        (lambda: [pl.Series([[1, 2]]), pl.Series([[1]], dtype=pl.Array(pl.Int8, 1))], "explode"),
        (lambda: [pd.Series([[1, 2], [3, 4]])], "flatten"),
        (lambda: [pl.LazyFrame({"a": [1]})], "collect"),
        (lambda: [np.timedelta64(1, "M")], "fixed length"),
        (lambda: [np.array([2**60]).view(f"M8[{unit}]") for unit in "YD"], "too large"),
    ],
)
def test_other_types_are_refused(columns, message):
    for column in columns():
        with pytest.raises(ValueError, match=message):
            keys_of(column)


def test_large_batches_hash_as_the_reference_does():
    random = np.random.default_rng(0)
    noise = random.bytes(2**16)
    # Blocks end by count, by bytes, and at a value larger than a block.
    lengths = np.concatenate([np.arange(40_000) % 300, np.full(34_000, 255), np.arange(9000) % 9])
    binary = [noise[i % 60_000 :][:n] for i, n in enumerate(lengths)]
    binary[20_000] = noise * 150
    strings = [x.decode("latin-1") + "€🙂"[: i % 3] for i, x in enumerate(binary[:10_000])]
    for values in (binary, strings, [str(i) for i in range(9000)]):
        encoded = values if values is binary else [x.encode() for x in values]
        expected = list(map(xxhash.xxh64_intdigest, encoded))
        assert keys_of(values) == keys_of(pl.Series(values)) == expected
        assert keys_of(pa.array(values)[3:]) == expected[3:]
    assert keys_of([*values, "\ud800", 7])[-2:] == [xxhash.xxh64_intdigest(b"\xed\xa0\x80"), 7]


def test_the_hash_program_ignores_the_callers_contexts():
    values = [b"%d" % i for i in range(9000)]
    expected = list(map(xxhash.xxh64_intdigest, values))
    text._program.cache_clear()

    @jax.jit
    def traced():
        assert keys_of(values) == expected

    with jax.set_mesh(jax.make_mesh((2,), ("x",), devices=jax.devices("cpu")[1:3])):
        traced()
        with jax.disable_jit():
            assert keys_of(values) == expected


@pytest.mark.parametrize("text_hash", HASHES)
def test_one_long_string_does_not_pad_the_others(text_hash):
    column = pl.Series([*map(str, range(20_000)), "x" * 4000])
    keys_of(column)
    tracemalloc.start()
    host_keys(column, text_hash=text_hash)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 12 * 2**20

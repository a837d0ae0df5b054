import gzip
import hashlib
import io
import struct
from collections import Counter

import jax
import numpy as np
import pytest

from jaxphy import cuckoo
from tests.cuckoo import model
from tests.vectors import ROOT

# Version 1, of `create(200)` given 0 to 179, "ACGT", the row ("chr1", 1500), and then 40 times 7.
SAMPLE = ROOT / "tests/data/cuckoo/filter_v1.cuckoo"
# Version 2, of a `Set(50)` given 0 to 39, "ACGT" and 40 times 7, merged with a `Set(100)` given
# 30 to 59, after which 35 was removed once.
SET_SAMPLE = ROOT / "tests/data/cuckoo/set_v2.cuckoo"


def resealed(content, offset, value):
    """Change a header field and mend the checksum."""
    body = content[:offset] + value + content[offset + len(value) : -32]
    return body + hashlib.sha256(body).digest()


@pytest.mark.smoke
def test_a_version_1_file_keeps_its_meaning():
    table = cuckoo.load(SAMPLE)
    assert (table.capacity, table.tag_bits, table.bucket_size) == (200, 16, 16)
    assert int(table.num_stored) + int(table.num_overflowed) == 222
    named = [cuckoo.as_keys("ACGT").to_numpy(), cuckoo.as_keys("chr1", 1500).to_numpy()]
    values = np.append(np.arange(180, dtype=np.uint64), named)
    assert model.contents(table) <= Counter(
        model.classes(table, np.append(values, [values[7]] * 40))
    )
    assert cuckoo.contains(table, cuckoo.as_keys(values)).all()
    without_slots = model.altered(table, words=model.only_level(table).words * 0)
    assert cuckoo.contains(without_slots, cuckoo.as_keys([7, 1000])).tolist() == [True, False]


@pytest.mark.filterwarnings("ignore:11 keys overflowed")
def test_a_version_1_file_opens_as_a_set_that_grows_and_still_finds_its_strings():
    seen, file = cuckoo.Set.load(SAMPLE), io.BytesIO()
    seen.add(["TTAG", *range(1000, 1200)])
    seen.save(file)
    again = cuckoo.load(io.BytesIO(file.getvalue()))
    assert cuckoo.contains(again, cuckoo.as_keys(["ACGT", "TTAG", 179, 1199])).all()
    assert seen.contains(["ACGT", "TTAG", "GGGG"]).tolist() == [True, True, False]
    assert seen.contains("chr1", 1500)
    with pytest.raises(ValueError, match="hash text differently"):
        seen.merge(cuckoo.Set())


def test_a_version_2_file_keeps_its_meaning():
    seen = cuckoo.Set.load(SET_SAMPLE)
    assert len(seen) == 81 + 30 - 1
    assert seen.count(["ACGT", 7, 0, 34, 35, 59, 60]).tolist() == [1, 41, 1, 2, 1, 1, 0]
    with pytest.raises(ValueError, match=r"holds a Set.*Set\.load"):
        cuckoo.load(SET_SAMPLE)


def test_version_2_is_as_documented():
    content = SET_SAMPLE.read_bytes()
    fields = struct.unpack_from("<16sI16s16s3I", content)
    names = b"xxh64-seed0".ljust(16, b"\0"), b"xxh64".ljust(16, b"\0")
    assert fields[:6] == (b"jaxphy-cuckoo\r\n\x1a", 2, *names, 2, 1)
    levels = [struct.unpack_from("<10I", content, 64 + 40 * i) for i in range(2)]
    num_words = sum(m * b * f // 32 + 3 * cells + v for m, b, f, v, *_, cells, _ in levels)
    assert len(content) == 64 + 80 + 4 * num_words + 8 * fields[6] + 32
    assert struct.unpack_from("<I", content, 64 + 80 + 4 * num_words) == (35,)
    assert content[-32:] == hashlib.sha256(content[:-32]).digest()


def test_saving_what_was_loaded_gives_the_same_bytes(tmp_path):
    cuckoo.Set.load(SET_SAMPLE).save(str(tmp_path / "again"))
    assert (tmp_path / "again").read_bytes() == SET_SAMPLE.read_bytes()


def test_filters_follow_each_other_in_a_file_object(tmp_path):
    with gzip.open(tmp_path / "two.gz", "wb") as file:
        cuckoo.save(file, cuckoo.load(SAMPLE))
        cuckoo.save(file, cuckoo.create(10))
    with gzip.open(tmp_path / "two.gz") as file:
        assert [cuckoo.load(file).capacity for _ in range(2)] == [200, 10]
    with SAMPLE.open() as file, pytest.raises(ValueError, match="open it with mode 'rb'"):
        cuckoo.load(file)
    with pytest.raises(ValueError, match="open it with mode 'wb'"):
        cuckoo.save(io.StringIO(), cuckoo.create(10))


def test_a_loaded_filter_is_the_saved_one(tmp_path):
    keys = cuckoo.as_keys(model.random_keys(400))
    table, _ = cuckoo.insert(cuckoo.create(200, 8, 4), keys)
    cuckoo.save(tmp_path / "seen", table)
    loaded = cuckoo.load(tmp_path / "seen")
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), loaded, table)
    assert cuckoo.clear(loaded, donate=True).num_stored == 0


@pytest.mark.parametrize("sample", [SAMPLE, SET_SAMPLE], ids=["1", "2"])
def test_any_cut_flip_or_addition_is_refused(tmp_path, sample):
    content, path = sample.read_bytes(), tmp_path / "damaged"
    cuts = [content[:size] for size in range(len(content))]
    flips = [content[:i] + bytes([byte ^ 1]) + content[i + 1 :] for i, byte in enumerate(content)]
    for damaged in [*cuts, *flips, content + b"\0"]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"damaged (is|has|was)"):
            cuckoo.Set.load(path)


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [
        (0, b"PK\3\4", "not a saved cuckoo filter"),
        (16, struct.pack("<I", 3), "format version 3, .* upgrade"),
        (20, b"murmur3\0\0\0\0", "hash b'murmur3'"),
        (36, struct.pack("<I", 2**26), "cut short"),
        (36, struct.pack("<I", 2**31), "sizes that no filter has"),
        (56, struct.pack("<I", 3), "does not match its slots"),
    ],
)
def test_a_foreign_header_is_explained(tmp_path, offset, value, message):
    (tmp_path / "other").write_bytes(resealed(SAMPLE.read_bytes(), offset, value))
    with pytest.raises(ValueError, match=message):
        cuckoo.load(tmp_path / "other")


def test_a_refused_save_leaves_the_old_file(tmp_path):
    table, path = cuckoo.create(10), tmp_path / "seen"
    path.write_text("old")
    with pytest.raises(ValueError, match="a file holds one filter"):
        cuckoo.save(path, jax.tree.map(lambda leaf: leaf[None], table))
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda table: cuckoo.save(path, table))(table)
    with pytest.raises(ValueError, match="it comes first"):
        cuckoo.save(table, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]

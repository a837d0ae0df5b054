import hashlib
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
    without_slots = table.replace(_words=table._words * 0)
    assert cuckoo.contains(without_slots, cuckoo.as_keys([7, 1000])).tolist() == [True, False]


def test_saving_what_was_loaded_gives_the_same_bytes(tmp_path):
    cuckoo.save(str(tmp_path / "again"), cuckoo.load(SAMPLE))
    assert (tmp_path / "again").read_bytes() == SAMPLE.read_bytes()


def test_a_loaded_filter_is_the_saved_one(tmp_path):
    keys = cuckoo.as_keys(model.random_keys(400))
    table, _ = cuckoo.insert(cuckoo.create(200, 8, 4), keys)
    cuckoo.save(tmp_path / "seen", table)
    loaded = cuckoo.load(tmp_path / "seen")
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), loaded, table)
    assert cuckoo.clear(loaded, donate=True).num_stored == 0


def test_any_cut_flip_or_addition_is_refused(tmp_path):
    content, path = SAMPLE.read_bytes(), tmp_path / "damaged"
    cuts = [content[:size] for size in range(len(content))]
    flips = [content[:i] + bytes([byte ^ 1]) + content[i + 1 :] for i, byte in enumerate(content)]
    for damaged in [*cuts, *flips, content + b"\0"]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"damaged (is|has|was)"):
            cuckoo.load(path)


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [
        (0, b"PK\3\4", "not a saved cuckoo filter"),
        (16, struct.pack("<I", 2), "format version 2, .* upgrade"),
        (20, b"murmur3\0\0\0\0", "hash b'murmur3'"),
        (36, struct.pack("<I", 2**26), "should have"),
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

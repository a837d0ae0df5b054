import functools
import gzip
import io

import jax
import numpy as np
import pyarrow as pa
import pytest
import xxhash

from jaxphy import cuckoo

COMPLEMENT = str.maketrans("ACGT", "TGCA")
DIGITS = str.maketrans("ACGT", "0123")
FASTA = ">chr1 a GATTACA cat\r\nACGTTG\r\nCAagu\r\n\r\n>chr2 > GATTACA\nGGCTA\nTTNACGTCA\n"


def reference(sequence, k):
    """A key for each window, and None for one that is not valid."""
    sequence, keys = sequence.upper().replace("U", "T"), []
    for window in (sequence[i : i + k] for i in range(len(sequence) - k + 1)):
        if set(window) - set("ACGT"):
            keys.append(None)
            continue
        value = int(min(window, window.translate(COMPLEMENT)[::-1]).translate(DIGITS), 4)
        key = value % 2**64
        for shift in range(64, 2 * k, 64):
            key = xxhash.xxh64_intdigest(key.to_bytes(8, "little")) ^ (value >> shift) % 2**64
        keys.append(key)
    return keys


def listed(found):
    return np.where(found.valid, found.keys.to_numpy().astype(object), None).tolist()


def letters(text):
    return np.frombuffer(text.encode(), np.uint8)


def random_sequence(length, seed=0):
    odds = np.array([100] * 9 + [1] * 3)
    return "".join(np.random.default_rng(seed).choice(list("ACGTacgtUN-R"), length, p=odds / 903))


@pytest.mark.parametrize("k", [1, 5, 16, 17, 31, 32, 33, 100])
def test_kmers_are_the_lesser_strand(k):
    # The strands of the second part differ only in the middle.
    sequence = random_sequence(700) + "A" * 50 + "GC" + "G" + "T" * 50
    assert listed(cuckoo.kmers(sequence, k)) == reference(sequence, k)


def test_only_ten_bytes_are_bases():
    symbols = bytes(set(range(256)) - set(b"> \t\r\n"))
    valid = np.asarray(cuckoo.kmers(symbols, 1).valid)
    assert bytes(sorted(np.frombuffer(symbols, np.uint8)[valid])) == b"ACGTUacgtu"


def test_fasta_text_keeps_kmers_across_lines_and_none_across_records():
    expected = reference("ACGTTGCAaguNGGCTATTNACGTCA", 5)
    assert listed(cuckoo.kmers(FASTA, 5)) == listed(cuckoo.kmers(FASTA.encode(), 5)) == expected
    expected += [None] * (len(FASTA) - 4 - len(expected))
    for kmers in (cuckoo.kmers, jax.jit(cuckoo.kmers, static_argnums=1)):
        assert listed(kmers(letters(FASTA), 5)) == expected


def test_reads_get_a_row_each():
    reads = ["ACGTTGCA", "", "GGC", "TTNACGTCAG\n"]
    expected = [reference(read.strip().ljust(10, "N"), 5) for read in reads]
    for given in (reads, iter(reads), np.array(reads), np.array(reads, "S"), pa.array(reads)):
        assert listed(cuckoo.kmers(given, 5)) == expected
    for short, shape in [("ACGT", (0,)), ("", (0,)), (["AC", "G"], (2, 0)), ([], (0, 0))]:
        keys, valid = cuckoo.kmers(short, 5)
        assert keys.shape == valid.shape == shape


def test_arrays_are_batched_traced_and_sharded():
    reads = [random_sequence(40, seed) for seed in range(4)]
    array, expected = np.stack(list(map(letters, reads))), [reference(x, 21) for x in reads]
    kmers = functools.partial(cuckoo.kmers, k=21)
    assert listed(kmers(array)) == listed(jax.jit(jax.vmap(kmers))(array)) == expected
    assert listed(jax.jit(lambda: kmers(reads))()) == expected
    mesh = jax.make_mesh((2,), ("x",), devices=jax.devices("cpu")[:2])
    assert listed(kmers(jax.device_put(array, jax.NamedSharding(mesh, jax.P("x"))))) == expected


def test_lengths_share_their_compilations(caplog):
    cuckoo.kmers("A" * 200, 5)
    with jax.log_compiles():
        for given in ("C" * 201, ["ACGTAC"] * 7, jax.device_put(letters("G" * 77))):
            cuckoo.kmers(given, 5)
    assert "Compiling" not in caplog.text


def test_a_filter_finds_the_other_strand():
    table, _ = cuckoo.insert(cuckoo.create(100), *cuckoo.kmers("AACCGNTTGCA", 5))
    keys, _ = cuckoo.kmers("CGGTTGCAA", 5)
    assert cuckoo.contains(table, keys).tolist() == [True, False, False, True, True]


@pytest.mark.parametrize(
    ("sequence", "k", "message"),
    [
        ("ACGT", 0, "k must be in 1..128"),
        ("@read\nACGT\n+\nAAAA\n", 3, "FASTQ"),
        (gzip.compress(b"ACGT", mtime=0), 3, "gzip"),
        (FASTA.splitlines(), 3, "FASTA text whole"),
        (io.StringIO(FASTA), 3, "file.read"),
        ({"chr1": "ACGT"}, 3, "values"),
        (["ACGT", None], 3, "string or bytes"),
        (["A" * 10**5] + ["A"] * 1000, 3, "join"),
        (np.uint8([0, 1, 2, 3]), 3, "codes"),
        (np.int32([65, 67, 71]), 3, r"got int32\[3\]"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_no_sequence_is_refused(sequence, k, message):
    with pytest.raises(ValueError, match=message):
        cuckoo.kmers(sequence, k)

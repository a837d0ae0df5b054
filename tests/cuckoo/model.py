"""The filter's format as `docs/cuckoo-filter.md` gives it, in NumPy's 64-bit integers."""

from collections import Counter

import numpy as np

P1, P2, P3 = np.uint64([0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9])
P4, P5 = np.uint64([0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5])
WORD = 2**32 - 1


def random_keys(count, seed=0):
    return np.random.default_rng(seed).integers(0, 2**64, count, dtype=np.uint64)


def xxh64(values):
    def rotate(x, by):
        return x << by | x >> (64 - by)

    h = (P5 + np.uint64(8)) ^ rotate(np.asarray(values, np.uint64) * P2, 31) * P1
    h = rotate(h, 27) * P1 + P4
    h = (h ^ h >> 33) * P2
    h = (h ^ h >> 29) * P3
    return h ^ h >> 32


def only_level(table):
    (level,) = getattr(table, "_levels", [table])
    return level


def altered(table, **fields):
    return table.replace(_levels=(only_level(table).replace(**fields),))


def num_buckets(table):
    return len(only_level(table).words)


def homes_and_fingerprints(table, values):
    h = xxh64(values)
    home = (h & WORD) * num_buckets(table) >> 32
    return home, 1 + ((h >> 32) * (2 ** (table.tag_bits - 1) - 1) >> 32)


def classes(table, values):
    """For each key, all that the filter knows of it."""
    return list(zip(*(x.tolist() for x in homes_and_fingerprints(table, values)), strict=True))


def distance(table, fingerprint):
    x = fingerprint * 0x9E3779B1 & WORD
    x = (x ^ x >> 15) * 0x85EBCA77 & WORD
    return 1 + (x * min(num_buckets(table) - 1, 2**14) >> 32)


def contents(table):
    """The multiset of classes in the slots and the stash. A tag that is away must be hinted at."""
    words, stash = (np.asarray(array) for array in only_level(table).storage[:2])
    slots = np.ascontiguousarray(words, "<u4").view(f"<u{table.tag_bits // 8}").astype(np.int64)
    bucket, slot = np.nonzero(slots >> 1)
    fingerprint, away = slots[bucket, slot] >> 1, slots[bucket, slot] & 1
    home = (bucket - away * distance(table, fingerprint.astype(np.uint64)).astype(int)) % len(words)
    if table.tag_bits < 32:
        holder = words[home, fingerprint % words.shape[1]][away == 1]
        assert np.all((holder >> 16 >= holder & 0xFFFF) & (holder != 0))
    held = Counter(zip(home.tolist(), fingerprint.tolist(), strict=True))
    for home_word, tag, copies in stash[stash[:, 2] > 0].tolist():
        held[home_word - 2, tag >> 1] += copies
    assert held.total() == table.num_stored
    return held


def expected_answers(table, members, queries):
    known = set(classes(table, members))
    return np.array([one in known for one in classes(table, queries)])


def alike(table, values):
    """For each level, a number for each key that is equal for keys that it cannot tell apart."""
    pairs = (homes_and_fingerprints(level, values) for level in table._levels)
    return [home << 32 | fingerprint for home, fingerprint in pairs]


def first_copies(values, mask):
    is_first = np.zeros(len(values), bool)
    is_first[np.flatnonzero(mask)[np.unique(values[mask], return_index=True)[1]]] = True
    return is_first


def theoretical_rate(tag_bits, bucket_size, load):
    """The rate of a textbook cuckoo filter (Fan, Andersen, Kaminsky and Mitzenmacher, 2014)."""
    return 1 - (1 - 1 / (2**tag_bits - 1)) ** (2 * bucket_size * load)

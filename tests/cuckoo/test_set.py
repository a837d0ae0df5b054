import copy
import os
import pickle
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxphy import cuckoo
from jaxphy.cuckoo import operations

URLS = [f"https://example.org/{i % 150}" for i in range(200)]


@pytest.mark.smoke
def test_a_frame_is_deduplicated_by_the_answers():
    frame, seen = pd.DataFrame({"url": URLS}), cuckoo.Set()
    is_new = seen.add_unique(frame.url)
    assert type(is_new) is np.ndarray
    assert frame.iloc[is_new].url.tolist() == URLS[:150]
    assert len(seen) == 150


@pytest.mark.parametrize("column", [list, np.array, pa.array, pd.Series, pl.Series])
def test_values_are_found_in_whichever_container_they_come(column):
    seen = cuckoo.Set()
    seen.add(URLS)
    asked = column([URLS[0], URLS[149], "https://example.org/150"])
    assert seen.contains(asked).tolist() == [True, True, False]
    assert seen.count(asked).tolist() == [2, 1, 0]
    assert seen.remove(asked).tolist() == [True, True, False]
    assert seen.contains(asked).tolist() == [True, False, False]


def test_single_values_rows_and_nothing():
    seen, name = cuckoo.Set(), uuid.UUID(int=5)
    assert not seen
    for value in ("text", b"\0", {2**63}, name, []):
        seen.add(value)
    seen.add(["chr1", "chr2"], [10, 20])
    assert len(seen) == 6
    assert all(value in seen for value in ("text", b"\0", 2**63, name))
    assert "t" not in seen
    assert ("chr2", 20) in seen
    assert seen.contains(["chr1", "chr1"], [10, 20]).tolist() == [True, False]
    with pytest.raises(ValueError, match="takes one value"):
        _ = ["text"] in seen


def test_kmers_that_are_not_valid_are_skipped():
    seen = cuckoo.Set()
    assert seen.add_unique(cuckoo.kmers("AAANTTT", 3)).tolist() == [1, 0, 0, 0, 0]
    assert seen.count(cuckoo.kmers("TTTN", 3)).tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"without a \*"):
        seen.add(*cuckoo.kmers("AAAA", 3))


def test_keys_of_text_that_was_hashed_another_way_are_refused():
    seen = cuckoo.Set()
    seen.add(cuckoo.as_keys([1, 2]))
    assert 2 in seen
    for keys in (cuckoo.as_keys(URLS), cuckoo.as_keys(URLS)[:5], cuckoo.as_keys([1], ["a"])):
        with pytest.raises(ValueError, match="pass the values themselves"):
            seen.add(keys)


def test_copies_and_unions_have_lives_of_their_own():
    a, b = cuckoo.Set(), cuckoo.Set()
    a.add("a")
    b.add("b")
    others = [a | b, copy.copy(a), copy.deepcopy(a), pickle.loads(pickle.dumps(a))]
    for other in others:
        assert other.remove("a")
    a.merge(b)
    assert [len(each) for each in (a, b, *others)] == [2, 1, 1, 0, 0, 0]


def test_threads_that_share_a_set_see_each_value_as_new_once():
    seen = cuckoo.Set()
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(seen.add_unique, [URLS[i:] for i in range(40)]))
    assert sum(is_new.sum() for is_new in answers) == len(seen) == 150


def test_bad_values_and_interruptions_leave_the_set_whole(monkeypatch):
    seen, insert = cuckoo.Set(), operations.insert
    seen.add("a")
    with pytest.raises(ValueError, match="missing"):
        seen.add(["b", None])
    with pytest.raises(ValueError, match="inside jit"):
        jax.jit(lambda: seen.add("b"))()

    def interrupted(*arguments, **options):
        result = insert(*arguments, **options)
        os.kill(os.getpid(), signal.SIGINT)
        return result

    monkeypatch.setattr(operations, "insert", interrupted)
    with pytest.raises(KeyboardInterrupt):
        seen.add("c")
    assert seen.contains(["a", "b", "c"]).tolist() == [True, False, True]

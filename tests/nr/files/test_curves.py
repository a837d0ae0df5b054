import csv

import numpy as np
import pytest

from jaxphy import nr
from tests.vectors import ROOT

CLEAN = (ROOT / "tests/data/bler/curves.csv").read_text("utf-8")
LABELS = ("=1+1", "+a", "-3 dB", "@x", " =1", "\t=1", "'=1", "'tis", "a;=1", 'x,"y"\nz', "a\r=1")
LABELS += ("TRUE", "true")


def assert_is_the_sample(curves):
    assert curves.estimators == ("mmse", "wide, 3 µs")
    assert curves.snr_db.tolist() == [-1.5, 2]
    assert curves.num_slots.tolist() == [[10, 200], [10, 0]]
    assert curves.num_errors.tolist() == [[[10, 5], [1, 0]], [[9, 4], [0, 0]]]


def with_cells(change, separator=","):
    rows = (change(row) for row in csv.reader(CLEAN.splitlines()))
    return "".join(separator.join(f'"{cell}"' for cell in row) + "\n" for row in rows)


VARIANTS = {
    "as written": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "german": with_cells(lambda row: [cell.replace(".", ",") for cell in row], ";"),
    "tabs": with_cells(list, "\t"),
    "title": "Monday's run\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,,,,\n\n"),
    "capitals": CLEAN.replace("estimator,snr_db", "Estimator, SNR_dB"),
    "other columns": with_cells(lambda row: ["", *row[4::-1]]),
    "joined to itself": 2 * CLEAN,
    "floats": CLEAN.replace(",200,", ",200.0,"),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.smoke
def test_a_csv_as_people_save_it_gives_the_curves(tmp_path, variant, encoding):
    (tmp_path / "a.csv").write_bytes(VARIANTS[variant].encode(encoding))
    assert_is_the_sample(nr.load_bler(tmp_path / "a.csv"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header with the columns"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.replace(",200,", ",2.000,"), "line 4: slots must be a whole number.*'2.000'"),
        (CLEAN.replace("-1.5", "-1,5"), "line 2: it has 9 fields"),
        (CLEAN.replace("-1.5", "nan"), "line 2: snr_db must be a number"),
        (CLEAN.replace(",10,10,", ",10,11,"), "11 errors in 10 slots"),
        (CLEAN + "mmse,2,0,200,7\n", "two results for 'mmse' at 2 dB"),
        (CLEAN + "mmse,3,0,200,7\n", "a row for each UE of 'mmse' at 3 dB"),
        (CLEAN + "mmse,3,0,20", "ends before the column errors"),
        (CLEAN + "mmse,3,999999999,20,1", "spans"),
        (CLEAN + "\n" * 2**24, "over the limit"),
    ],
    ids=lambda value: value[-20:],
)
def test_what_is_unclear_is_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text, "utf-8")
    with pytest.raises(ValueError, match=message):
        nr.load_bler(tmp_path / "a.csv")


def test_no_label_is_a_formula_and_each_comes_back(tmp_path):
    counts = np.ones((len(LABELS), 1), int)
    nr.save_bler(
        tmp_path / "a.csv", nr.BlerCurves(LABELS, np.array([-2.0]), counts, counts[..., None])
    )
    for separator in ",;\t":
        with open(tmp_path / "a.csv", newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
        assert {x for x in cells if x.lstrip().startswith(tuple("=+-@"))} <= {"-2"}
    assert nr.load_bler(tmp_path / "a.csv").estimators == LABELS


def test_spaces_about_a_label_make_no_other_estimator(tmp_path):
    (tmp_path / "a.csv").write_text("estimator,snr_db,ue,slots,errors\n a ,0,0,9,1\na,1,0,8,2\n")
    curves = nr.load_bler(tmp_path / "a.csv")
    assert (curves.estimators, curves.num_slots.tolist()) == (("a",), [[9, 8]])

import json

import pytest

from jaxphy.nr.files.grants import Grant, count_slots, read_grants
from jaxphy.nr.files.settings_sources import combine

GRANTS = [
    {"slot_number": 4, "rnti": 17921, "dmrs_symbols": [2, 11], "mcs_table": "qam256", "alpha": 0.5},
    {"slot_number": 9, "rnti": 70, "dmrs_symbols": [2, 7, 11], "mcs_table": "qam64"},
]
HEADER = "slot_number,rnti,dmrs_symbols,mcs_table,alpha\n"
FILES = {
    "plain.csv": HEADER + '4,17921,"2,11",qam256,0.5\n9,70,2 7 11,qam64,\n',
    "sheet.csv": "Grants;;\r\n\r\nSlot;RNTI;DMRS symbols;MCS-table;Alpha;\r\n"
    "04;0x4601;2,11;QAM256;0,5;\r\n;;;;;\r\n9.0;70;[2, 7, 11];1;;\r\n",
    "list.json": json.dumps(GRANTS),
    "nested.json": json.dumps({"Grants": GRANTS, "rnti": 1}),
    "list.toml": "".join(
        "[[grants]]\n" + "".join(f"{key} = {json.dumps(x)}\n" for key, x in grant.items())
        for grant in GRANTS
    ),
}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", FILES)
def test_every_spelling_gives_the_same_grants(tmp_path, name, encoding):
    (tmp_path / name).write_bytes(FILES[name].encode(encoding))
    grants, foreign = read_grants(tmp_path / name)
    assert ([combine(grant.source) for grant in grants], foreign) == (GRANTS, [])


def test_a_logs_further_columns_are_named(tmp_path):
    (tmp_path / "log.csv").write_text("time,sfn,slot,tb_size\n12:00,1023,4,88\n")
    ((source, frame_number, _),), foreign = read_grants(tmp_path / "log.csv")
    assert (combine(source), frame_number, foreign) == ({"slot_number": 4}, 1023, ["time"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", HEADER + "4,17921,2,11,qam256,0.5\n", "line 2 has 6 fields.*in quotes"),
        ("a.csv", HEADER + "4,17921\n", "line 2 has 2 fields"),
        ("a.csv", "4,17921\n", "no header"),
        ("a.csv", HEADER, "must list 1 to"),
        ("a.csv", "slot,mcs,rnit\n1,2,3", "did you mean 'rnti'"),
        ("a.csv", "slot,slot_number\n1,2", "two values for slot_number"),
        ("a.csv", "slot,frame\n1,2\n3,", "line 3 has no frame_number"),
        ("a.csv", "slot,frame\n1,-2", "whole number from 0, got '-2'"),
        ("a.json", '{"mcs": 4}', "a list of grants"),
        ("a.json", '[{"mcs": 4}', "not valid JSON"),
        pytest.param("a.json", " " * 2**24 + "[]", "limit of 16 MiB", id="large"),
    ],
)
def test_a_wrong_list_names_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        read_grants(tmp_path / name)


def test_without_frame_numbers_each_grant_takes_its_ues_next_slot():
    slots = count_slots([Grant(None)] * 5, [18, 19, 19, 19, 3], "aabaa", per_frame=20)
    assert slots == [18, 19, 19, 39, 43]


def test_frame_numbers_wrap_and_may_come_in_any_order():
    grants = [Grant(None, frame) for frame in (1023, 1, 1022)]
    assert count_slots(grants, [5, 5, 0], "aaa", per_frame=20) == [20465, 20505, 20440]

"""TriggerApplication's tables of hits, PMTs and tank size. They number PMTs from 1."""

from pathlib import Path

import numpy as np

from jaxphy.trigger.files.headers import Column
from jaxphy.trigger.files.tables import Table, read_table
from jaxphy.trigger.files.text import at_line
from jaxphy.trigger.geometry.detector import MAX_LENGTH, MAX_TIME_OFFSET
from jaxphy.trigger.times import time_limit

_NUMBER = "id|no|num|number"
_ID = Column("id", (f"(digi)?(hit)?(pmt|tube|channel|cable|sensor)({_NUMBER}|index)?", _NUMBER))
_TIME = Column("time", ("(digi)?(hit|pmt)?(timestamp|times|time|ts|t)",), "ns")
_OFFSET = Column("offset", ("(time)?offsets?|t0",), "ns")
_XYZ = [Column(axis, (f"(pmt|vertex|pos|position)?{axis}",), "cm") for axis in "xyz"]
_TANK = [
    Column("height", ("(detector|tank)?(length|height)", "l|h"), "cm"),
    Column("radius", ("(detector|tank)?radius", "r"), "cm"),
]


def read_hit_table(path: Path, num_pmts: int) -> tuple[np.ndarray, np.ndarray]:
    table = read_table(path, [_ID, _TIME])
    time = table.columns[1]
    limit = time_limit(time)
    table.refuse((time < -limit) | (time > limit), 1, f"the time {{}} is beyond ±{limit:g} ns")
    return _known_pmts(table, num_pmts), time


def read_positions(path: Path) -> np.ndarray:
    table = read_table(path, [_ID, *_XYZ])
    count = len(table.lines)
    ids = table.columns[0]
    table.refuse(
        (ids < 1) | (ids > count), 0, f"the ids of {count} PMTs must be 1..{count}, got {{}}"
    )
    _refuse_repeats(table)
    return _points(table, first_column=1)[np.argsort(ids)]


def read_vertices(path: Path) -> np.ndarray:
    return _points(read_table(path, _XYZ), first_column=0)


def read_tank(path: Path) -> tuple[float, float]:
    """Return the height and radius. The third number, the PMTs' radius, plays no part."""
    table = read_table(path, _TANK, optional=1)
    if not len(table.lines):
        raise ValueError(f"{path} has no numbers; expected the tank's height and radius in cm")
    if len(table.lines) > 1:
        raise ValueError(
            at_line(path, table.lines[1], "expected only one line: the height and the radius")
        )
    for index, size in enumerate(table.columns):
        problem = f"{_TANK[index].name} must be in 1..{MAX_LENGTH:g} cm, got {{}}"
        table.refuse((size < 1) | (size > MAX_LENGTH), index, problem)
    return float(table.columns[0][0]), float(table.columns[1][0])


def read_pmt_list(path: Path, num_pmts: int) -> np.ndarray:
    return _known_pmts(read_table(path, [_ID]), num_pmts)


def read_offsets(path: Path, num_pmts: int) -> np.ndarray:
    """A PMT that is not listed has an offset of 0."""
    table = read_table(path, [_ID, _OFFSET])
    _refuse_repeats(table)
    problem = f"an offset must be within ±{MAX_TIME_OFFSET:g} ns, got {{}}"
    table.refuse(abs(table.columns[1]) > MAX_TIME_OFFSET, 1, problem)
    offsets = np.zeros(num_pmts)
    offsets[_known_pmts(table, num_pmts)] = table.columns[1]
    return offsets


def _known_pmts(table: Table, num_pmts: int) -> np.ndarray:
    ids = table.columns[0]
    problem = f"unknown PMT {{}}; in a text file the ids are 1..{num_pmts}"
    table.refuse((ids < 1) | (ids > num_pmts), 0, problem)
    return (ids - 1).astype(np.int32)


def _refuse_repeats(table: Table) -> None:
    repeated = np.ones(len(table.lines), bool)
    repeated[np.unique(table.columns[0], return_index=True)[1]] = False
    table.refuse(repeated, 0, "PMT {} is listed twice")


def _points(table: Table, first_column: int) -> np.ndarray:
    if not len(table.lines):
        raise ValueError(f"{table.path} has no rows of numbers")
    for index in range(first_column, first_column + 3):
        problem = f"a position must be within ±{MAX_LENGTH:g} cm, got {{}}"
        table.refuse(abs(table.columns[index]) > MAX_LENGTH, index, problem)
    return np.stack(table.columns[first_column:], axis=-1).astype(np.float64)

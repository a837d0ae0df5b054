"""Block error rates as CSV."""

import csv
import io
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxphy._files.atomic import atomic_write
from jaxphy._files.paths import as_path
from jaxphy._files.text import as_cell, from_cell, read_text
from jaxphy.nr.studies.curves import BlerCurves, check_curves

MAX_FILE_BYTES = 2**24
_MAX_COUNTS = 2**22
_RATES = ("bler", "bler_low", "bler_high")
_SEPARATORS = ",;\t"


class _Row(NamedTuple):
    estimator: str
    snr_db: float
    ue: int
    slots: int
    errors: int


def save_bler(path: str | os.PathLike[str], curves: BlerCurves) -> None:
    """Write a CSV row for each estimator, SNR and UE, with the 95% confidence interval.

    A label that a spreadsheet would take for a formula gets an apostrophe before it.
    """
    path, text = as_path(path), as_csv(curves)
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def load_bler(path: str | os.PathLike[str]) -> BlerCurves:
    """Read a CSV of `save_bler` or `jaxphy bler`, of up to 16 MiB, also after a spreadsheet.

    Estimators and SNRs keep the order in which they first appear. A point without a row has no
    slots, so `simulate_bler(..., resume=)` fills it in.
    """
    rows = list(_read_rows(path := as_path(path)))
    if not rows:
        raise ValueError(f"{path} has no rows below its header")
    labels = _numbered(row.estimator for row in rows)
    points = _numbered(row.snr_db for row in rows)
    shape = len(labels), len(points), 1 + max(row.ue for row in rows)
    if math.prod(shape) > _MAX_COUNTS:
        raise ValueError(f"{path} spans {shape} estimators, SNRs and UEs, over {_MAX_COUNTS:,}")
    slots, errors = np.zeros(shape, int), np.zeros(shape, int)
    for row in rows:
        at = labels[row.estimator], points[row.snr_db], row.ue
        if slots[at] and (slots[at], errors[at]) != (row.slots, row.errors):
            raise ValueError(f"{path} has two results for {_named(row)}, UE {row.ue}; keep one")
        slots[at], errors[at] = row.slots, row.errors
    for row in rows:
        if (slots[labels[row.estimator], points[row.snr_db]] != row.slots).any():
            raise ValueError(f"{path} needs a row for each UE of {_named(row)}, with equal slots")
    return BlerCurves(tuple(labels), np.array(list(points)), slots[..., 0], errors)


def as_csv(curves: BlerCurves) -> str:
    check_curves(curves)
    text = io.StringIO()
    plain, quoted = (
        csv.writer(text, lineterminator="\n", quoting=quoting)
        for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    )
    plain.writerow([*_Row._fields, *_RATES])
    rates = np.stack([curves.bler, *curves.interval()], axis=-1)
    for estimator, point, ue in np.ndindex(curves.num_errors.shape):
        if slots := curves.num_slots[estimator, point]:
            label = as_cell(curves.estimators[estimator])
            place = (label, f"{curves.snr_db[point]:.10g}", ue)
            counts = (slots, curves.num_errors[estimator, point, ue])
            # Some spreadsheets would begin a new cell at these, which could be a formula.
            writer = quoted if re.search("[;\t\r]", label) else plain
            writer.writerow([*place, *counts, *(f"{x:.6g}" for x in rates[estimator, point, ue])])
    return text.getvalue()


def _numbered(values: Iterable[Any]) -> dict[Any, int]:
    return {value: index for index, value in enumerate(dict.fromkeys(values))}


def _named(row: _Row) -> str:
    return f"{row.estimator!r} at {row.snr_db:g} dB"


def _read_rows(path: Path) -> Iterator[_Row]:
    lines = io.StringIO(read_text(path, MAX_FILE_BYTES), newline="")
    header_line, separator, header = _find_header(lines, path)
    reader = csv.reader(lines, delimiter=separator, strict=True)
    try:
        for cells in reader:
            # Files that were joined repeat their header.
            if "".join(cells).strip() and _as_names(cells) != header:
                if any(cells[len(header) :]):
                    raise ValueError(f"it has {len(cells)} fields, and the header {len(header)}")
                yield _parse(dict(zip(header, cells, strict=False)))
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}, line {header_line + reader.line_num}: {error}") from None


def _find_header(lines: Iterator[str], path: Path) -> tuple[int, str, list[str]]:
    """Read up to the header. Return its line's number, its separator and its names."""
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            if set(names := _as_names(line.split(separator))) >= set(_Row._fields):
                return number, separator, names
    raise ValueError(f"{path} has no header with the columns {', '.join(_Row._fields)}")


def _as_names(cells: list[str]) -> list[str]:
    return [cell.strip().strip('"').lower() for cell in cells]


def _parse(cells: dict[str, str]) -> _Row:
    if missing := [name for name in _Row._fields if name not in cells]:
        raise ValueError(f"it ends before the column {missing[0]}")
    ue, slots, errors = (_count(name, cells[name]) for name in _Row._fields[2:])
    if not errors <= slots or not slots:
        raise ValueError(f"{errors} errors in {slots} slots cannot be")
    snr = cells["snr_db"].strip().replace(",", ".").replace("−", "-")
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?", snr):
        raise ValueError(f"snr_db must be a number, got {cells['snr_db']!r}")
    name = cells["estimator"].strip(" ")
    # A spreadsheet takes the name of the true channel for a truth value.
    label = "true" if name == "TRUE" else from_cell(name)
    return _Row(label, float(snr), ue, slots, errors)


def _count(name: str, cell: str) -> int:
    """1.000 and 1,000 are refused: either is one in some countries, and a thousand in others."""
    if not (found := re.fullmatch(r"\s*(\d{1,15})([.,]00?)?\s*", cell)):
        raise ValueError(f"{name} must be a whole number without separators, got {cell!r}")
    return int(found[1])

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
from jaxphy._files.text import as_cell, csv_text, from_cell, read_text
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
    block_size: int  # 0 if the file does not say
    retransmissions: tuple[int, ...]


_REQUIRED = _Row._fields[:5]


def save_bler(path: str | os.PathLike[str], curves: BlerCurves) -> None:
    """Write a CSV row for each estimator, SNR and UE, with the 95% confidence interval.

    With HARQ or several sizes of block, it also has the throughput and what that follows from.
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
    num_again = len(rows[0].retransmissions)
    if math.prod(shape) * (1 + num_again) > _MAX_COUNTS:
        raise ValueError(f"{path} spans {shape} estimators, SNRs and UEs, over {_MAX_COUNTS:,}")
    counts, sizes = np.zeros((*shape, 2 + num_again), int), np.zeros(shape[::2], int)
    slots, errors, again = counts[..., 0], counts[..., 1], counts[..., 2:]
    for row in rows:
        at = labels[row.estimator], points[row.snr_db], row.ue
        own = [row.slots, row.errors, *row.retransmissions]
        if slots[at] and counts[at].tolist() != own:
            raise ValueError(f"{path} has two results for {_named(row)}, UE {row.ue}; keep one")
        if sizes[at[::2]] not in (0, row.block_size):
            raise ValueError(f"{path} has two block sizes for {row.estimator!r}, UE {row.ue}")
        counts[at], sizes[at[::2]] = own, row.block_size
    for row in rows:
        if (slots[labels[row.estimator], points[row.snr_db]] != row.slots).any():
            raise ValueError(f"{path} needs a row for each UE of {_named(row)}, with equal slots")
    return BlerCurves(
        tuple(labels),
        np.array(list(points)),
        slots[..., 0],
        errors,
        again if num_again else None,
        sizes if sizes.any() else None,
    )


def as_csv(curves: BlerCurves) -> str:
    check_curves(curves)
    rates = dict(zip(_RATES, (curves.bler, *curves.interval()), strict=True))
    columns = {"errors": curves.num_errors} | rates | _throughput_columns(curves)
    rows: list[list[Any]] = [[*_REQUIRED[:-1], *columns]]
    for at in np.ndindex(curves.num_errors.shape):
        if slots := curves.num_slots[at[:2]]:
            place = as_cell(curves.estimators[at[0]]), f"{curves.snr_db[at[1]]:.10g}", at[2]
            cells = (f"{x[at]:.6g}" if x.dtype.kind == "f" else x[at] for x in columns.values())
            rows.append([*place, slots, *cells])
    return csv_text(rows)


def _throughput_columns(curves: BlerCurves) -> dict[str, np.ndarray]:
    """None where the error rates say it all."""
    sizes, again = curves.block_size, curves.num_retransmissions
    if again is None and (sizes is None or len({tuple(x) for x in sizes if x.any()}) < 2):
        return {}
    rates = curves.throughput, *curves.throughput_interval()
    columns = dict(zip(("throughput", "throughput_low", "throughput_high"), rates, strict=True))
    if sizes is not None:
        columns["block_size"] = np.broadcast_to(sizes[:, None], curves.num_errors.shape)
    each: Any = [] if again is None else np.moveaxis(again, -1, 0)
    return columns | {f"sent_{number}": counts for number, counts in enumerate(each, 2)}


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
                yield _parse(header, cells)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}, line {header_line + reader.line_num}: {error}") from None


def _find_header(lines: Iterator[str], path: Path) -> tuple[int, str, list[str]]:
    """Read up to the header. Return its line's number, its separator and its names."""
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            if set(names := _as_names(line.split(separator))) >= set(_REQUIRED):
                return number, separator, names
    raise ValueError(f"{path} has no header with the columns {', '.join(_REQUIRED)}")


def _as_names(cells: list[str]) -> list[str]:
    return [cell.strip().strip('"').lower() for cell in cells]


def _parse(header: list[str], row: list[str]) -> _Row:
    cells = dict(zip(header, row, strict=False))
    found = [name for name in header if re.fullmatch(r"sent_\d+", name)]
    again = [f"sent_{number + 2}" for number in range(len(found))]
    if absent := [name for name in again if name not in found]:
        raise ValueError(f"the header has {found[-1]} but no column {absent[0]}")
    optional = [*({"block_size"} & set(header)), *again]
    if missing := [name for name in (*_REQUIRED, *optional) if name not in cells]:
        raise ValueError(f"it ends before the column {missing[0]}")
    ue, slots, errors = (_count(name, cells[name]) for name in _REQUIRED[2:])
    if not errors <= slots or not slots:
        raise ValueError(f"{errors} errors in {slots} slots cannot be")
    retransmissions = tuple(_count(name, cells[name]) for name in again)
    if (np.diff([slots, *retransmissions, errors]) > 0).any():
        raise ValueError(f"slots, {', '.join(again)} and errors cannot rise from one to the next")
    snr = cells["snr_db"].strip().replace(",", ".").replace("−", "-")
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?|(?i:inf)", snr):
        raise ValueError(f"snr_db must be a number, got {cells['snr_db']!r}")
    name = cells["estimator"].strip(" ")
    # A spreadsheet takes the name of the true channel for a truth value.
    label = "true" if name == "TRUE" else from_cell(name)
    size = _count("block_size", cells.get("block_size", "0"))
    return _Row(label, float(snr), ue, slots, errors, size, retransmissions)


def _count(name: str, cell: str) -> int:
    """1.000 and 1,000 are refused: either is one in some countries, and a thousand in others."""
    if not (found := re.fullmatch(r"\s*(\d{1,15})([.,]00?)?\s*", cell)):
        raise ValueError(f"{name} must be a whole number without separators, got {cell!r}")
    return int(found[1])

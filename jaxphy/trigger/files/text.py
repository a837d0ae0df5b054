"""Tables of text as people save them. Every error names its file and line."""

import array
import decimal
import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

MAX_TEXT_BYTES = 2**31

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)", re.IGNORECASE)
_BLANK_IN_A_TITLE = re.compile(
    r"(?<=pmt) (?=id|no|num)|(?<=hit) (?=time)|(?<=\w) +(?=[(\[]|[nuµm]s\b|[cm]m\b)"
)
_UNIT = re.compile(r"(?:[_ ]|\s*[(\[])(ns|ps|us|µs|ms|s|cm|mm|m)[)\]]?$")


class Column(NamedTuple):
    name: str
    titles: str  # a pattern for what a header may call it
    unit: str | None = None  # None for whole numbers


class Table(NamedTuple):
    path: Path
    lines: np.ndarray
    columns: list[np.ndarray]

    def refuse(self, wrong: np.ndarray, column: int, problem: str) -> None:
        """Raise for the first row that is wrong. `{}` in `problem` stands for its value."""
        if wrong.any():
            row = wrong.argmax()
            raise error_at(self.path, self.lines[row], problem.format(self.columns[column][row]))


class _Layout(NamedTuple):
    places: Sequence[int]
    widths: range
    by_tabs: bool = False

    def split(self, text: str) -> list[str]:
        return split_fields(text.replace("\t", ";") if self.by_tabs else text)


def error_at(path: Path, line: int, problem: str) -> ValueError:
    return ValueError(f"{path}, line {line}: {problem}")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each line that has any, without its `#` comment."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_TEXT_BYTES // 2**30} GiB for text")
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.peek(4)[:4])
        # A stray byte is harmless in a comment, and is refused anywhere else.
        for number, line in enumerate(io.TextIOWrapper(file, encoding, errors="replace"), 1):
            if "\0" in line:
                raise ValueError(f"{path} is not a text file")
            text = (
                line.partition("#")[0].lstrip("\ufeff ").rstrip().rstrip(",;\t ").replace("−", "-")
            )
            if text.strip('",; \t'):
                yield number, text


def split_fields(text: str) -> list[str]:
    """Split at semicolons, or else commas, or else blanks. Empty fields are kept."""
    separator = ";" if ";" in text else "," if "," in text else None
    if separator is None and '"' not in text:
        return text.split()
    if separator is None:
        return [field.strip('"') for field in re.findall(r'"[^"]*"|\S+', text)]
    return [field.strip().strip('"').strip() for field in text.split(separator)]


def parse_number(text: str, name: str) -> int | float:
    """Return an int if the value is whole, so that large times stay exact."""
    if text.isascii() and text.isdigit() and len(text) < 19:
        return int(text)
    if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text)):
        hint = ", with a point for decimals and no grouping" if re.search(r"\d[, ]\d", text) else ""
        raise ValueError(f"{name} must be a finite number{hint}, got {text[:40]!r}")
    if abs(value) >= 2**53:
        exact = decimal.Decimal(text)
        if abs(exact) >= 2**63 or exact % 1:
            raise ValueError(f"{name} is too large to hold exactly, got {text[:40]}")
        return int(exact)
    return int(value) if value.is_integer() else value


def read_table(path: Path, columns: Sequence[Column], optional: int = 0) -> Table:
    """Read rows of numbers, each column as int64 if it is all whole, or else as float64.

    A header may put the columns in another order, and among others. Without one, a row may have up
    to `optional` more fields, which are not read.
    """
    lines = array.array("q")
    values: list[array.array] = [array.array("q") for _ in columns]
    layout = _Layout(range(len(columns)), range(len(columns), len(columns) + optional + 1))
    unexplained = None
    for number, text in read_lines(path):
        fields = layout.split(text)
        try:
            if not lines and not any(map(_looks_numeric, fields)):
                named = _read_header(text, columns)
                layout = named or layout
                unexplained = None if named or len(fields) in layout.widths else (number, text)
                continue
            if len(fields) not in layout.widths:
                raise ValueError(_wrong_width(columns, layout.widths, text, len(fields)))
            for index, (column, place) in enumerate(zip(columns, layout.places, strict=True)):
                values[index] = _append(values[index], column, fields[place])
        except ValueError as error:
            raise error_at(path, number, str(error)) from None
        lines.append(number)
    if unexplained and not lines:
        raise error_at(path, unexplained[0], f"expected numbers, got {unexplained[1][:60]!r}")
    return Table(path, np.array(lines), [np.array(column) for column in values])


def _looks_numeric(field: str) -> bool:
    return bool(_NUMBER.match(field) or _NOT_FINITE.fullmatch(field))


def _append(values: array.array, column: Column, field: str) -> array.array:
    value = parse_number(field, column.name)
    if isinstance(value, float) and column.unit is None:
        raise ValueError(f"{column.name} must be a whole number, got {field}")
    if isinstance(value, float) and values.typecode == "q":
        values = array.array("d", values)
    values.append(value)
    return values


def _read_header(header: str, columns: Sequence[Column]) -> _Layout | None:
    """Return None if it names too few of the columns."""
    header = _BLANK_IN_A_TITLE.sub("_", header.lower())
    by_tabs = "\t" in header and not re.search("[,;]", header)
    titles = header.split("\t") if by_tabs else split_fields(header)
    places: dict[str, int] = {}
    for place, title in enumerate(title.strip('" ') for title in titles):
        unit = _UNIT.search(title)
        for column in columns:
            if re.fullmatch(column.titles, re.sub(r"[\W_]", "", _UNIT.sub("", title))):
                if unit and unit[1] != column.unit:
                    raise ValueError(f"{column.name} must be in {column.unit}, got {title!r}")
                places.setdefault(column.name, place)
    if len(places) < len(columns):
        for place, column in enumerate(columns):
            if len(titles) == len(columns) and places.get(column.name, place) != place:
                names = ", ".join(column.name for column in columns)
                raise ValueError(f"cannot tell the columns apart; call them {names}")
        return None
    found = [places[column.name] for column in columns]
    if by_tabs and sum(map(bool, titles)) == len(columns):  # The tabs may only be alignment.
        return _Layout([sorted(found).index(x) for x in found], range(len(found), len(found) + 1))
    # A delimiter shows which field is empty; those at the end of a row are gone.
    delimited = by_tabs or re.search("[,;]", header)
    return _Layout(
        found, range(max(found) + 1 if delimited else len(titles), len(titles) + 1), by_tabs
    )


def _wrong_width(columns: Sequence[Column], widths: range, text: str, found: int) -> str:
    names = ", ".join(column.name for column in columns)
    hint = "; a header that names the columns allows others" if found > widths[-1] else ""
    return f"expected the fields {names}, but found {found} in {text[:60]!r}{hint}"

"""Tables of numbers in text. Every error names its file and line."""

import array
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxphy.trigger.files.headers import Column, Layout, read_header
from jaxphy.trigger.files.text import at_line, looks_numeric, parse_number, read_lines


class Table(NamedTuple):
    path: Path
    lines: np.ndarray
    columns: list[np.ndarray]

    def refuse(self, wrong: np.ndarray, column: int, problem: str) -> None:
        """Raise for the first row that is wrong. `{}` in `problem` stands for its value."""
        if wrong.any():
            row = wrong.argmax()
            raise ValueError(
                at_line(self.path, self.lines[row], problem.format(self.columns[column][row]))
            )


def read_table(path: Path, columns: Sequence[Column], optional: int = 0) -> Table:
    """Read rows of numbers, each column as int64 if it is all whole, or else as float64.

    A header may put the columns in another order, and among others. Without one, a row may have up
    to `optional` more fields, which are not read.
    """
    lines = array.array("q")
    values: list[array.array] = [array.array("q") for _ in columns]
    plain = Layout(range(len(columns)), range(len(columns), len(columns) + optional + 1))
    layout, header_line, words_line = plain, 0, 0
    for number, text in read_lines(path):
        fields = layout.split(text)
        try:
            if not lines and not any(map(looks_numeric, fields)):
                words_line, header = number, read_header(text, columns, plain)
                if header and header_line and not layout.caveat:
                    raise ValueError(f"expected numbers below the header, got {text[:60]!r}")
                layout, header_line = (header, number) if header else (layout, header_line)
                continue
            if len(fields) not in layout.widths:
                raise ValueError(_wrong_width(columns, layout.widths, text, len(fields)))
            for index, (column, place) in enumerate(zip(columns, layout.places, strict=True)):
                values[index] = _append(values[index], column, fields[place])
        except ValueError as error:
            raise ValueError(at_line(path, number, error)) from None
        lines.append(number)
    if words_line and not (lines or header_line):
        raise ValueError(at_line(path, words_line, "expected numbers, but there are only words"))
    if layout.caveat:
        warnings.warn(at_line(path, header_line, layout.caveat), stacklevel=2)
    return Table(path, np.array(lines), [np.array(column) for column in values])


def _append(values: array.array, column: Column, field: str) -> array.array:
    value = parse_number(field, column.name)
    if isinstance(value, float) and column.unit is None:
        raise ValueError(f"{column.name} must be a whole number, got {field}")
    if isinstance(value, float) and values.typecode == "q":
        values = array.array("d", values)
    values.append(value)
    return values


def _wrong_width(columns: Sequence[Column], widths: range, text: str, found: int) -> str:
    names = ", ".join(column.name for column in columns)
    hint = f"; others need a header that names {names}" if found > widths[-1] else ""
    return f"expected the fields {names}, but found {found} in {text[:60]!r}{hint}"

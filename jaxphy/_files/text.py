"""Users' text: out of their files, and on its way into a terminal or a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

# Controls, the marks that reverse what follows, and the stand-ins for a name's undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# With the apostrophes that it may already have, so that `from_cell` undoes `as_cell`.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r]|TRUE$)")


def read_text(path: Path, max_bytes: int) -> str:
    with path.open("rb") as file:
        return decode_text(file.read(max_bytes + 1), str(path), max_bytes)


def decode_text(content: bytes, source: str, max_bytes: int) -> str:
    """From UTF-8, UTF-16 or UTF-32."""
    if len(content) > max_bytes:
        raise ValueError(f"{source} is over the limit of {max_bytes / 2**20:g} MiB")
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise ValueError(f"{source} is not UTF-8 text; save it as UTF-8 ({error})") from None


def printable(text: object) -> str:
    r"""Spell out what would act on a terminal.

    >>> print(printable("µs\x1b[2J"))
    µs\x1b[2J
    """
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def as_cell(text: str) -> str:
    """Mark with an apostrophe what a spreadsheet would take for a formula or a truth value."""
    return f"'{text}" if _FORMULA.match(text) else text


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    for row in rows:
        # Some spreadsheets would begin a new cell at these, which could be a formula.
        is_risky = re.search("[;\t\r]", "".join(map(str, row)))
        quoting: Any = csv.QUOTE_ALL if is_risky else csv.QUOTE_MINIMAL
        csv.writer(text, lineterminator="\n", quoting=quoting).writerow(row)
    return text.getvalue()


def from_cell(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell

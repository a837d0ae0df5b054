"""Lines, fields and numbers of text as people save it."""

import decimal
import io
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path

MAX_TEXT_BYTES = 2**31

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)", re.IGNORECASE)


def at_line(path: Path, line: int, problem: object) -> str:
    return f"{path}, line {line}: {problem}"


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each line that has any, less comments and empty last fields."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_TEXT_BYTES // 2**30} GiB for text")
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.peek(4)[:4])
        # A stray byte is harmless in a comment, and is refused anywhere else.
        for number, line in enumerate(io.TextIOWrapper(file, encoding, errors="replace"), 1):
            if "\0" in line:
                raise ValueError(f"{path} is not a text file")
            text = line.partition("#")[0].lstrip("\ufeff ").rstrip().rstrip(",;\t ")
            if text.strip('",; \t') and not text.startswith(("%", "//")):
                yield number, text.replace("−", "-")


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


def looks_numeric(field: str) -> bool:
    return bool(_NUMBER.match(field) or _NOT_FINITE.fullmatch(field))

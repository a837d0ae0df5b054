"""Users' text, such as a label or a file's name, on its way into a terminal or a spreadsheet."""

import re

# Controls, the marks that reverse what follows, and the stand-ins for a name's undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# With the apostrophes that it may already have, so that `from_cell` undoes `as_cell`.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r]|TRUE$)")


def printable(text: object) -> str:
    r"""Spell out what would act on a terminal.

    >>> print(printable("µs\x1b[2J"))
    µs\x1b[2J
    """
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def as_cell(text: str) -> str:
    """Mark with an apostrophe what a spreadsheet would take for a formula or a truth value."""
    return f"'{text}" if _FORMULA.match(text) else text


def from_cell(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell

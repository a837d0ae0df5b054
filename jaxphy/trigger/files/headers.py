"""What the lines above a table's numbers say about its columns."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from jaxphy.trigger.files.text import split_fields

_UNITS = r"(pico|nano|micro|milli|[pnuμm])?s(ec|econds?)?|(centi|milli|[cm])?m(eters?|etres?)?"
_SPELLINGS = {"ns": r"(nano|n)s(ec|econds?)?", "cm": r"(centi|c)m(eters?|etres?)?"}
# As in "PMT id", "hit time", "time (ns)" and "x cm", where blanks also part the titles
_BLANK_IN_A_TITLE = re.compile(
    r"(?<=pmt) (?=id|no|num)|(?<=hit) (?=time)|(?<=\w) +(?=[(\[]|[nuμm]?s\b|[cm]m\b)"
)


class Column(NamedTuple):
    name: str
    titles: tuple[str, ...]  # patterns for its title without punctuation, the surest first
    unit: str | None = None  # None for whole numbers


class Layout(NamedTuple):
    places: Sequence[int]  # of the wanted columns in a row
    widths: range  # how many fields a row may have
    by_tabs: bool = False
    caveat: str | None = None

    def split(self, row: str) -> list[str]:
        return split_fields(row.replace("\t", ";") if self.by_tabs else row)


def read_header(line: str, columns: Sequence[Column], plain: Layout) -> Layout | None:
    """Return the layout that a line of words gives; None if it is a caption or a row of units."""
    line = _BLANK_IN_A_TITLE.sub("_", unicodedata.normalize("NFKC", line).lower())
    by_tabs = "\t" in line and not re.search("[,;]", line)
    titles = [_squash(x) for x in (line.split("\t") if by_tabs else split_fields(line))]
    if _is_row_of_units(titles, columns):
        return None
    found = [_find(column, titles) for column in columns]
    places = [place for place in found if place is not None]
    names, num_titles = ", ".join(column.name for column in columns), sum(map(bool, titles))

    if len(places) < len(columns):
        if num_titles not in plain.widths:
            return None
        if any(place not in (None, expected) for expected, place in enumerate(found)):
            raise ValueError(f"cannot tell the columns apart; call them {names}")
        return plain._replace(
            caveat=f"the header is not understood, so its columns are taken as {names}"
        )
    if by_tabs and num_titles == len(columns):  # The tabs may only be for alignment.
        return Layout([sorted(places).index(x) for x in places], range(num_titles, num_titles + 1))
    # Only a delimiter shows which field is empty.
    fewest = max(places) + 1 if re.search("[,;\t]", line) else len(titles)
    has_events = any(re.fullmatch(r"(event|evt)(id|no|number|index)?", title) for title in titles)
    caveat = "the event column is not read, so all rows are one event" if has_events else None
    return Layout(places, range(fewest, len(titles) + 1), by_tabs, caveat)


def _squash(title: str) -> str:
    """Drop the punctuation, without turning "time (s)" into "times"."""
    return re.sub(r"[\W_]", "", re.sub(r"[\W_]s\W*$", "sec", title))


def _find(column: Column, titles: list[str]) -> int | None:
    unit = rf"((in)?(?P<unit>{_UNITS}))?" if column.unit else ""
    for pattern in column.titles:
        matches = {
            i: m for i, x in enumerate(titles) if (m := re.fullmatch(f"({pattern}){unit}", x))
        }
        rivals = " and ".join(titles[place] for place in matches)
        if len(matches) > 1 and rivals != "r and r":  # the tank's R, then the PMTs' r
            raise ValueError(f"both {rivals} could be the {column.name}; rename one")
        for place, match in matches.items():
            if (
                column.unit
                and match["unit"]
                and not re.fullmatch(_SPELLINGS[column.unit], match["unit"])
            ):
                raise ValueError(f"{column.name} must be in {column.unit}, not {match['unit']}")
            return place
    return None


def _is_row_of_units(titles: list[str], columns: Sequence[Column]) -> bool:
    units = [title for title in titles if title]
    if not all(re.fullmatch(_UNITS, unit) for unit in units):
        return False
    wanted = sorted({column.unit for column in columns if column.unit})
    for unit in units:
        if not any(re.fullmatch(_SPELLINGS[name], unit) for name in wanted):
            raise ValueError(
                f"the numbers must be in {' and '.join(wanted) or 'no unit'}, not {unit}"
            )
    return True

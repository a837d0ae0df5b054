"""A list of grants from JSON, TOML or CSV, and the slots that they fall in."""

import csv
import difflib
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxphy._files.text import read_text
from jaxphy.nr.files.settings_keys import FIELDS, as_key, is_result
from jaxphy.nr.files.settings_sources import Source, parse

MAX_FILE_BYTES = 2**24
MAX_GRANTS = 100_000
_FRAMES_PER_CYCLE = 1024
_PLACES = ("frame_number", "grid_index")
_ALIASES = {"slot": "slot_number", "frame": "frame_number", "sfn": "frame_number"}
_KEYS = (*FIELDS, *_PLACES)
_REAL_KEYS = ("beta_ack", "beta_csi1", "beta_csi2", "alpha")
_SEPARATORS = ",;\t|"


class Grant(NamedTuple):
    source: Source
    frame_number: int | None = None
    grid_index: int | None = None


def read_grants(path: Path) -> tuple[list[Grant], list[str]]:
    """Also return the keys that are not ours: a scheduler's log has further columns."""
    text, suffix = read_text(path, MAX_FILE_BYTES), path.suffix.lower()
    if suffix in (".json", ".toml"):
        rows = list(_listed_rows(parse(text, str(path), suffix), path))
    else:
        rows = list(_csv_rows(text, path))
    if not 0 < len(rows) <= MAX_GRANTS:
        raise ValueError(f"{path} must list 1 to {MAX_GRANTS:,} grants, got {len(rows):,}")
    foreign = [
        *dict.fromkeys(name for _, row in rows for name, _ in row if _key(name) not in _KEYS)
    ]
    foreign = [name for name in foreign if not is_result(_key(name))]
    for name in foreign:
        if close := difflib.get_close_matches(_key(name), _KEYS, n=1, cutoff=0.7):
            raise ValueError(f"{path} has the unknown key {name!r}; did you mean {close[0]!r}?")
    grants = [_grant(where, row) for where, row in rows]
    for key in _PLACES:
        lacking = [grant for grant in grants if getattr(grant, key) is None]
        if 0 < len(lacking) < len(grants):
            raise ValueError(f"{lacking[0].source.name} has no {key}; give it for all or for none")
    return grants, foreign


def count_slots(
    grants: Sequence[Grant], slot_numbers: Sequence[int], rntis: Sequence[Any], per_frame: int
) -> list[int]:
    """Each grant's slot, counted on from the first one's frame, or else from frame 0.

    Without frame numbers, a grant falls in the next slot of its number in which its UE has none.
    """
    slots: list[int] = []
    served: set[Any] = set()
    for grant, slot_number, rnti in zip(grants, slot_numbers, rntis, strict=True):
        last = slots[-1] if slots else (grant.frame_number or 0) * per_frame
        if grant.frame_number is not None:
            half = _FRAMES_PER_CYCLE // 2  # Frame numbers wrap, so the nearest is meant.
            frames_on = (grant.frame_number - last // per_frame + half) % _FRAMES_PER_CYCLE - half
            slot = (last // per_frame + frames_on) * per_frame + slot_number
        else:
            slot = last + (slot_number - last) % per_frame
            slot += per_frame * ((slot, rnti) in served)
        served.add((slot, rnti))
        slots.append(slot)
    return slots


Row = tuple[str, list[tuple[str, Any]]]


def _key(name: str) -> str:
    key = as_key(name)
    return _ALIASES.get(key, key)


def _grant(where: str, row: list[tuple[str, Any]]) -> Grant:
    values: dict[str, Any] = {}
    for name, value in row:
        if (key := _key(name)) in _KEYS and values.setdefault(key, value) not in (value,):
            raise ValueError(f"{where} has two values for {key}; keep one")
    places = {key: values.pop(key) for key in _PLACES if values.get(key) is not None}
    for key, value in places.items():
        if not (whole := re.fullmatch(r"(\d{1,9})(\.0*)?", str(value))):
            raise ValueError(f"{key} must be a whole number from 0, got {value!r} in {where}")
        places[key] = int(whole[1])
    return Grant(Source(where, values), **places)


def _listed_rows(content: Any, path: Path) -> Iterator[Row]:
    """Keys beside the list hold for each of its grants."""
    shared = dict(content) if isinstance(content, dict) else {"grants": content}
    rows = shared.pop("grants", None)
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise ValueError(
            f"{path} must hold a list of grants, each with keys and values, alone or under the key "
            "'grants'"
        )
    for index, row in enumerate(rows):
        own = set(map(_key, row))
        inherited = [(name, value) for name, value in shared.items() if _key(name) not in own]
        yield f"grant {index} of {path}", [*inherited, *row.items()]


def _csv_rows(text: str, path: Path) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    header_line, separator, header = _find_header(lines, path)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            cells, where = (
                [cell.strip() for cell in cells],
                f"{path}, line {header_line + reader.line_num}",
            )
            if not any(cells) or cells[0].startswith("#") or cells == header:
                continue
            if any(cells[len(header) :]) or any(header[len(cells) :]):
                raise ValueError(
                    f"{where} has {len(cells)} fields, and the header {len(header)}; put a list "
                    "such as 2,11 in quotes, or write it with a space"
                )
            pairs = [
                (name, cell) for name, cell in zip(header, cells, strict=False) if name and cell
            ]
            yield where, [(name, _with_point(name, cell)) for name, cell in pairs]
    except csv.Error as error:
        raise ValueError(f"{path}, line {header_line + reader.line_num}: {error}") from None


def _with_point(name: str, cell: str) -> str:
    is_decimal = _key(name) in _REAL_KEYS and re.fullmatch(r"\d+,\d+", cell)
    return cell.replace(",", ".") if is_decimal else cell


def _find_header(lines: Iterator[str], path: Path) -> tuple[int, str, list[str]]:
    """Read up to the header. Return its line's number, its separator and its names."""
    for number, line in enumerate(lines, 1):
        splits = {
            x: [name.strip().strip('"').strip() for name in line.lstrip("#").split(x)]
            for x in _SEPARATORS
        }
        known = {x: sum(_key(name) in _KEYS for name in names) for x, names in splits.items()}
        separator = max(known, key=known.__getitem__)
        if known[separator] >= max(min(sum(map(bool, splits[separator])), 2), 1):
            return number, separator, splits[separator]
    raise ValueError(
        f"{path} has no header that names settings, such as slot_number,rnti,mcs; a list in JSON "
        "or TOML must end in .json or .toml"
    )

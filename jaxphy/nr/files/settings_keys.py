"""How people spell the keys of settings, and their values."""

import difflib
import re
from collections.abc import Collection, Iterable
from typing import Any

import msgspec

from jaxphy.nr.coding.sizes import MCS_TABLES
from jaxphy.nr.files.pusch_settings import PuschSettings

FIELDS = {field.name: field for field in msgspec.structs.fields(PuschSettings)}
_ALIASES = {"dmrs_hopping": "hopping"}
# Files that describe a PUSCH often hold these too. They follow from the settings, or say nothing.
_RESULTS = re.compile(
    "tb_size|modulation_order|code_rate_x1024|num_coded_(ack|csi1|csi2|data)_bits|"
    "num_reserved_bits|origin"
)
_WORDS: dict[str, dict[Any, str]] = {
    "mcs_table": {
        spelling: name
        for number, name in enumerate(MCS_TABLES, 1)
        for spelling in (number, str(number), name.lower())
    },
    "hopping": {"neither": "none"},
}


def as_key(name: str) -> str:
    """Our keys may be in any letter case, and have dashes as the flags do."""
    key = re.sub(r"[-\s]+", "_", name.strip().lower())
    return _ALIASES.get(key, key)


def is_result(key: str) -> bool:
    return bool(_RESULTS.fullmatch(key))


def by_key(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for name, value in pairs:
        if is_result(ours := as_key(name)):
            continue
        key = ours if ours in FIELDS or ours == "grants" else name
        if table.get(key) is None:
            table[key] = value
        elif value not in (None, table[key]):
            raise ValueError(f"the key {key!r} appears twice")
    return table


def unknown_key(key: str, source: str, known: Collection[str]) -> ValueError:
    close = difflib.get_close_matches(as_key(key), known, n=1, cutoff=0.7)
    hint = f"did you mean {close[0]!r}?" if close else "the keys are the flags that --help lists"
    return ValueError(f"{source} has the unknown key {key!r}; {hint}")


def checked(key: str, value: Any, source: str) -> Any:
    """Convert one key's value. A whole float is an integer: MATLAB stores every number so."""
    field = FIELDS[key]
    if value == []:
        # To MATLAB's toolbox an empty identity is the cell's, which is not our default.
        if field.default is not None or key in ("dmrs_n_id", "rnti"):
            raise ValueError(f"{key} in {source} is empty; give it a value")
        return None
    entries = re.findall(r"[^\s,;\[\]()]+", value.lower()) if isinstance(value, str) else value
    if isinstance(value, str) and len(entries) == 1:
        entries = entries[0]
    plain = [_plain(key, x) for x in entries] if isinstance(entries, list) else _plain(key, entries)
    try:
        return msgspec.convert(plain, field.type, strict=False)
    except msgspec.ValidationError:
        wanted = _description(msgspec.json.schema(field.type))
        raise ValueError(f"{key} must be {wanted}, got {value!r} in {source}") from None


def _plain(key: str, value: Any) -> Any:
    if isinstance(value, str):
        value = value.lower()
        if re.fullmatch("0x[0-9a-f]{1,8}", value):  # Logs give an RNTI so.
            return int(value, 16)
        value = value.lstrip("0") or "0" if value.isdecimal() else value
    elif isinstance(value, float) and value in (0, 1):  # msgspec takes no float for a flag.
        value = int(value)
    return _WORDS.get(key, {}).get(value, value) if type(value) in (str, int, float) else value


def _description(schema: dict[str, Any]) -> str:
    return schema.get("description") or _description(schema["anyOf"][0])

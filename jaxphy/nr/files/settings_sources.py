"""Settings from JSON, TOML or an entry of an array file, and how several sources combine."""

import difflib
import json
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxphy._files.arrays import ArrayFile
from jaxphy._files.entries import Record
from jaxphy.nr.files.settings import FIELDS, checked

MAX_SETTINGS_BYTES = 2**20


class Source(NamedTuple):
    """Values of known keys, not yet checked. One that could not be read is its error."""

    name: str
    values: dict[str, Any]
    ignored: str | None = None


def combine(*sources: Source) -> dict[str, Any]:
    """Later sources override earlier ones, and only the values that count are checked."""
    last = {
        key: (value, source.name)
        for source in sources
        for key, value in source.values.items()
        if value is not None
    }
    for value, _ in last.values():
        if isinstance(value, ValueError):
            raise value
    return {key: checked(key, *given) for key, given in last.items()}


def read_settings(path: Path) -> Source:
    """Read a JSON or TOML file, in UTF-8, UTF-16 or UTF-32."""
    with path.open("rb") as file:
        content = file.read(MAX_SETTINGS_BYTES + 1)
    table = _parse(content, str(path), path.suffix.lower())
    for key in table:
        if key not in FIELDS:
            close = difflib.get_close_matches(key, FIELDS, n=1, cutoff=0.7)
            hint = f"did you mean {close[0]!r}?" if close else f"expected {', '.join(FIELDS)}"
            raise ValueError(f"{path} has the unknown key {key!r}; {hint}")
    return Source(str(path), table)


def embedded_settings(file: ArrayFile) -> Source:
    """Read a file's `config` entry, JSON text or a record.

    Other programs use that name too, so what is foreign in the entry is no error.
    """
    name = f"the config entry of {file.path}"
    try:
        table = _embedded_table(file, name) if "config" in file.entries else {}
    except ValueError as error:
        return Source(name, {}, f"ignored the config entry: {error}")
    unknown = ", ".join(key for key in table if key not in FIELDS)
    known = {key: value for key, value in table.items() if key in FIELDS}
    return Source(name, known, f"ignored unknown keys in {name}: {unknown}" if unknown else None)


def _embedded_table(file: ArrayFile, source: str) -> dict[str, Any]:
    if isinstance(entry := file.entries["config"], Record):
        names = _by_key((name, name) for name in file.fields(entry))
        return {
            key: _plain(file, f"config/{name}") if key in FIELDS else None
            for key, name in names.items()
        }
    array = file.read("config", 4 * MAX_SETTINGS_BYTES)  # NumPy takes 4 bytes for a character.
    text = array.item() if array.size == 1 else None
    if not isinstance(text, str | bytes):
        raise ValueError(f"{source} must be JSON text, but it is {array.dtype} {array.shape}")
    return _parse(text.encode() if isinstance(text, str) else text, source, ".json")


def _plain(file: ArrayFile, key: str) -> Any:
    """A number, string or list. MATLAB stores each as a matrix."""
    try:
        array = file.read(key, MAX_SETTINGS_BYTES)
    except ValueError as error:
        return error
    value = np.squeeze(array).tolist() if array.size else []
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _parse(content: bytes, source: str, suffix: str) -> dict[str, Any]:
    if len(content) > MAX_SETTINGS_BYTES:
        raise ValueError(f"{source} is over the limit of {MAX_SETTINGS_BYTES} bytes for settings")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise ValueError(f"{source} is not UTF-8 text: {error}") from None
    is_json = suffix == ".json" or (suffix != ".toml" and text.lstrip().startswith("{"))
    try:
        if is_json:
            table = json.loads(text, object_pairs_hook=_by_key)
        else:
            table = _by_key(tomllib.loads(text).items())
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{source} is not valid {'JSON' if is_json else 'TOML'}: {error}"
        ) from None
    if not isinstance(table, dict):
        raise ValueError(f"{source} must hold keys and values, got a {type(table).__name__}")
    return table


def _by_key(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Our keys may be in any letter case, and have dashes as the flags do."""
    table: dict[str, Any] = {}
    for name, value in pairs:
        ours = name.strip().lower().replace("-", "_")
        if (key := ours if ours in FIELDS else name) in table:
            raise ValueError(f"the key {key!r} appears twice")
        table[key] = value
    return table

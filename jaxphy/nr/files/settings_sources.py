"""Settings from JSON, TOML or an entry of an array file, and how several sources combine."""

import json
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxphy._files.arrays import ArrayFile
from jaxphy._files.entries import Record
from jaxphy._files.text import decode_text, read_text
from jaxphy.nr.files.settings_keys import FIELDS, by_key, checked, unknown_key

MAX_SETTINGS_BYTES = 2**20


class Source(NamedTuple):
    """Values of known keys, not yet checked. One that could not be read is its error."""

    name: str
    values: dict[str, Any]
    ignored: str | None = None


def combine(*sources: Source, keys: Collection[str] = FIELDS) -> dict[str, Any]:
    """Later sources override earlier ones, and only the values that count are checked."""
    last = {
        key: (value, source.name)
        for source in sources
        for key, value in source.values.items()
        if value is not None and key in keys
    }
    for value, _ in last.values():
        if isinstance(value, ValueError):
            raise value
    return {key: checked(key, *given) for key, given in last.items()}


def read_settings(path: Path) -> Source:
    """Read a JSON or TOML file, in UTF-8, UTF-16 or UTF-32."""
    text = read_text(path, MAX_SETTINGS_BYTES)
    table = parse(text, str(path), path.suffix.lower())
    if isinstance(table, list) or "grants" in table:
        raise ValueError(f"{path} must hold keys and values; a list of grants goes in --grants")
    for key in table:
        if key not in FIELDS:
            raise unknown_key(key, str(path), FIELDS)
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
        names = by_key((name, name) for name in file.fields(entry))
        return {
            key: _plain(file, f"config/{name}") if key in FIELDS else None
            for key, name in names.items()
        }
    array = file.read("config", 4 * MAX_SETTINGS_BYTES)  # NumPy takes 4 bytes for a character.
    text = array.item() if array.size == 1 else None
    if not isinstance(text, str | bytes):
        raise ValueError(f"{source} must be JSON text, but it is {array.dtype} {array.shape}")
    content = text.encode() if isinstance(text, str) else text
    table = parse(decode_text(content, source, MAX_SETTINGS_BYTES), source, ".json")
    if isinstance(table, list):
        raise ValueError(f"{source} must hold keys and values, got a list")
    return table


def _plain(file: ArrayFile, key: str) -> Any:
    """A number, string or list. MATLAB stores each as a matrix."""
    try:
        array = file.read(key, MAX_SETTINGS_BYTES)
    except ValueError as error:
        return error
    value = np.squeeze(array).tolist() if array.size else []
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def parse(text: str, source: str, suffix: str) -> Any:
    """A table or a list, from JSON or TOML."""
    is_json = suffix == ".json" or (suffix != ".toml" and text.lstrip().startswith("{"))
    try:
        if is_json:
            table = json.loads(text, object_pairs_hook=by_key)
        else:
            table = by_key(tomllib.loads(text).items())
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{source} is not valid {'JSON' if is_json else 'TOML'}: {error}"
        ) from None
    if not isinstance(table, dict | list):
        raise ValueError(f"{source} must hold keys and values, got a {type(table).__name__}")
    return table

"""An allocation and filter settings, from JSON, TOML or an entry of an array file."""

import dataclasses
import difflib
import json
import tomllib
from pathlib import Path
from typing import Any

import numpy as np

from jaxphy._core import checks
from jaxphy._core.arrays import ArrayFile
from jaxphy.nr.estimation.design import design_filters
from jaxphy.nr.estimation.filters import Filters
from jaxphy.nr.grid.dmrs import Dmrs
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import MAX_COMMON_PRB, SYMBOLS_PER_SLOT

MAX_SETTINGS_BYTES = 2**20
_MAY_BE_LISTS = ("dmrs_symbols", "ports", "layers_per_ue", "n_id", "n_scid")
_FLAGS = ("transform_precoding",)


@dataclasses.dataclass(frozen=True)
class Settings:
    """The keys of a settings file, and their defaults. The calls that they feed check them."""

    dmrs_symbols: Any
    dmrs_length: Any = 1
    config_type: Any = 1
    num_cdm_groups_without_data: Any = 2
    transform_precoding: Any = False
    hopping: Any = "none"
    ports: Any = 0
    layers_per_ue: Any = None  # one UE
    prg_size: Any = None  # one precoder
    start_prb: Any = None  # where the grid begins
    num_prb: Any = None  # the rest of the grid
    grid_start_prb: Any = 0
    start_symbol: Any = 0
    num_symbols: Any = None  # the rest of the slot
    slot_number: Any = 0
    n_id: Any = 0
    n_scid: Any = 0
    subcarrier_spacing_khz: Any = 30
    delay: Any = "tracked"
    delay_width: Any = 1e-6
    delay_center: Any = None
    noise_var: Any = 1e-3

    def group(self, num_grid_prb: int) -> UeGroup:
        origin = checks.static_int("grid_start_prb", self.grid_start_prb, 0, MAX_COMMON_PRB - 1)
        start_prb = origin if self.start_prb is None else self.start_prb
        start_prb = checks.static_int("start_prb", start_prb, 0, MAX_COMMON_PRB - 1)
        rest = max(origin + num_grid_prb - start_prb, 1)
        start_symbol = checks.static_int("start_symbol", self.start_symbol, 0, SYMBOLS_PER_SLOT - 1)
        khz = self._spacing_khz()
        last_slot = round(10 * khz / 15) - 1  # A frame has 10 slots at 15 kHz.
        checks.static_int(f"slot_number at {khz:g} kHz", self.slot_number, 0, last_slot)
        return UeGroup(
            self._dmrs(),
            rest if self.num_prb is None else self.num_prb,
            start_symbol=start_symbol,
            num_symbols=(
                SYMBOLS_PER_SLOT - start_symbol if self.num_symbols is None else self.num_symbols
            ),
            layers_per_ue=None if self.layers_per_ue is None else _listed(self.layers_per_ue),
            prg_size=self.prg_size,
            ports=self.ports,
            start_prb=start_prb,
            slot_number=self.slot_number,
            n_id=self.n_id,
            n_scid=self.n_scid,
        )

    def subcarrier_spacing(self) -> float:
        return 1e3 * self._spacing_khz()

    def filters(self) -> Filters:
        spacing = self.subcarrier_spacing()
        return design_filters(
            spacing, self.delay_width, self.noise_var, self.config_type, self.delay_center
        )

    def _dmrs(self) -> Dmrs:
        checks.choice("hopping", self.hopping, ("none", "group", "sequence"))
        return Dmrs(
            checks.static_ints("dmrs_symbols", _listed(self.dmrs_symbols), 0, SYMBOLS_PER_SLOT - 1),
            checks.static_int("dmrs_length", self.dmrs_length, 1, 2),
            self.config_type,
            self.num_cdm_groups_without_data,
            self.transform_precoding,
            None if self.hopping == "none" else self.hopping,
        )

    def _spacing_khz(self) -> float:
        khz = float(checks.reals("subcarrier_spacing_khz", self.subcarrier_spacing_khz))
        if not 15 <= khz <= 960:
            raise ValueError(f"subcarrier_spacing_khz must be in 15..960, such as 30, got {khz:g}")
        return khz


KEYS = tuple(field.name for field in dataclasses.fields(Settings))


def read_settings(path: Path) -> dict[str, Any]:
    """Read a JSON or TOML file, in UTF-8, UTF-16 or UTF-32."""
    with path.open("rb") as file:
        content = file.read(MAX_SETTINGS_BYTES + 1)
    settings = _parse(content, str(path), path.suffix.lower())
    for key in settings:
        if key not in KEYS:
            close = difflib.get_close_matches(key, KEYS, n=1, cutoff=0.7)
            hint = f"did you mean {close[0]!r}?" if close else f"expected {', '.join(KEYS)}"
            raise ValueError(f"{path} has the unknown key {key!r}; {hint}")
    return _known(settings, str(path))


def embedded_settings(file: ArrayFile) -> tuple[dict[str, Any], str | None]:
    """Read a file's `config` entry, JSON text or a record, and say what of it was ignored.

    Other programs use that name too, so what is foreign in the entry is no error.
    """
    if "config" not in file.entries:
        return {}, None
    source = f"the config entry of {file.path}"
    try:
        settings = _as_table(file.read("config"), source)
    except ValueError as error:
        return {}, f"ignored the config entry: {error}"
    unknown = ", ".join(key for key in settings if key not in KEYS)
    return _known(settings, source), unknown and f"ignored unknown keys in {source}: {unknown}"


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_table(entry: Any, source: str) -> dict[str, Any]:
    if isinstance(entry, dict):
        return entry
    text = entry.item() if entry.size == 1 else None
    if not isinstance(text, str | bytes):
        raise ValueError(f"{source} must be JSON text, but it is {entry.dtype} {entry.shape}")
    return _parse(text.encode() if isinstance(text, str) else text, source, ".json")


def _parse(content: bytes, source: str, suffix: str) -> dict[str, Any]:
    if len(content) > MAX_SETTINGS_BYTES:
        raise ValueError(f"{source} is over the limit of {MAX_SETTINGS_BYTES} bytes for settings")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise ValueError(f"{source} is not UTF-8 text: {error}") from None
    is_json = suffix == ".json" or (suffix != ".toml" and text.lstrip().startswith("{"))
    try:
        table = json.loads(text, object_pairs_hook=_unique) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{source} is not valid {'JSON' if is_json else 'TOML'}: {error}"
        ) from None
    if not isinstance(table, dict):
        raise ValueError(f"{source} must hold keys and values, got a {type(table).__name__}")
    return table


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} appears twice")
        table[key] = value
    return table


def _known(settings: dict[str, Any], source: str) -> dict[str, Any]:
    given = {key: value for key, value in settings.items() if key in KEYS and value is not None}
    return {key: _plain(key, value, source) for key, value in given.items()}


def _plain(key: str, value: Any, source: str) -> Any:
    """A flag, number, string or flat list. MATLAB stores every integer as a matrix of doubles."""
    if isinstance(value, np.ndarray | np.generic):
        value = np.squeeze(value).tolist()
    if key in _FLAGS:
        if value not in (0, 1):  # MATLAB's logicals load as numbers.
            raise ValueError(f"{key} in {source} must be true or false, got {value!r}")
        return bool(value)
    if isinstance(value, list) and key in _MAY_BE_LISTS:
        return [_scalar(key, entry, source) for entry in value]
    return _scalar(key, value, source)


def _scalar(key: str, value: Any, source: str) -> Any:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if type(value) not in (int, float, str):
        wanted = "a value or a flat list" if key in _MAY_BE_LISTS else "a single value"
        raise ValueError(f"{key} in {source} must be {wanted}, got {value!r}")
    return checks.whole(value)

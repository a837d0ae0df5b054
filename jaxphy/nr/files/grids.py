"""A received grid from a file, and an estimate into one."""

import re
from pathlib import Path

import numpy as np

from jaxphy._core import checks
from jaxphy._core.atomic import atomic_write
from jaxphy.nr.estimation.mmse import ChannelEstimate
from jaxphy.nr.files.arrays import ArrayFile
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT

ESTIMATE_FORMAT_VERSION = 1
_AXES = ("antenna", "symbol", "subcarrier")


def read_grid(file: ArrayFile, key: str | None, axes: str) -> np.ndarray:
    """Return complex64 `[..., antenna, symbol, subcarrier]`; `axes` names the stored order."""
    names = _parse_axes(axes)
    key = _find_key(file) if key is None else key.lstrip("/")
    stored = file.read(key)
    where = f"{key!r} in {file.path}"
    if isinstance(stored, dict) or not (stored.dtype.kind == "c" or checks.is_half_pairs(stored)):
        found = "a record" if isinstance(stored, dict) else f"{stored.dtype} {stored.shape}"
        raise ValueError(
            f"{where} must be complex, or float16 pairs on a last axis of 2, but it is {found}"
        )
    grid = np.asarray(checks.as_complex(stored))

    # One antenna may be left without an axis; MATLAB always drops a last axis of length 1.
    if "antenna" in names and grid.ndim == len(names) - 1:
        names.remove("antenna")
    if grid.ndim < len(names):
        raise ValueError(f"{where} has shape {grid.shape}, too few axes for {axes!r}")
    names = ["batch"] * (grid.ndim - len(names)) + names
    if "antenna" not in names:
        names, grid = [*names, "antenna"], grid[..., None]

    ordered = np.moveaxis(grid, [names.index(axis) for axis in _AXES], [-3, -2, -1])
    *_, num_symbols, num_subcarriers = ordered.shape
    if num_symbols != SYMBOLS_PER_SLOT or num_subcarriers % SUBCARRIERS_PER_PRB or not grid.size:
        raise ValueError(
            f"{where} has shape {stored.shape}, read as {axes!r}; expected {SYMBOLS_PER_SLOT} "
            f"symbols and a multiple of {SUBCARRIERS_PER_PRB} subcarriers. For pyAerial and "
            "MATLAB files pass --axes subcarrier,symbol,antenna"
        )
    return ordered


def write_estimate(path: Path, estimate: ChannelEstimate) -> None:
    with atomic_write(path) as file:
        np.savez(file, h=estimate.h, delay=estimate.delay, format_version=ESTIMATE_FORMAT_VERSION)


def _parse_axes(axes: str) -> list[str]:
    names = re.findall(r"[^,\s]+", axes.lower())
    if sorted(name for name in names if name != "batch") not in (sorted(_AXES), sorted(_AXES[1:])):
        raise ValueError(
            "--axes must name antenna, symbol and subcarrier once each, and any other axis batch, "
            f"such as subcarrier,symbol,antenna; got {axes!r}"
        )
    return names


def _find_key(file: ArrayFile) -> str:
    if "rx_grid" in file.entries:
        return "rx_grid"
    slots = [name for name, entry in file.entries.items() if SYMBOLS_PER_SLOT in entry.shape]
    arrays = [name for name, entry in file.entries.items() if len(entry.shape) >= 2]
    if len(candidates := slots or arrays) != 1:
        raise ValueError(
            f"expected an entry 'rx_grid' or a single grid in {file.path}, which holds "
            f"{file.describe()}; name the grid with --key"
        )
    return candidates[0]

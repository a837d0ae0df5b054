"""A received grid from a file, and an estimate into one."""

import dataclasses
import itertools
import re
from pathlib import Path

import numpy as np

from jaxphy._core import checks
from jaxphy._core.arrays import ArrayFile
from jaxphy._core.atomic import atomic_write
from jaxphy.nr.adaptive.estimate import AdaptiveEstimate
from jaxphy.nr.estimation.mmse import ChannelEstimate
from jaxphy.nr.grid.layouts import GRID_AXES
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT

ESTIMATE_FORMAT_VERSION = 1
MAX_LIKELY_ANTENNAS = 64


def read_grid(file: ArrayFile, key: str | None, axes: str | None) -> np.ndarray:
    """Return complex64 `[..., antenna, symbol, subcarrier]`; `axes` names the stored order."""
    names = list(GRID_AXES) if axes is None else parse_axes(axes)
    order = ",".join(names)
    key = _find_key(file) if key is None else key.strip("/")
    where = f"{key!r} in {file.path}"
    stored = _read_complex(file, key, where)
    grid = np.asarray(checks.as_complex(stored))

    # One antenna may be left without an axis; MATLAB always drops a last axis of length 1.
    if "antenna" in names and grid.ndim == len(names) - 1:
        names.remove("antenna")
    if grid.ndim < len(names):
        raise ValueError(f"{where} has shape {grid.shape}, too few axes for {order}")

    ordered = _reorder(grid, names)
    *_, num_antennas, num_symbols, num_subcarriers = ordered.shape
    misread = f"{where} has shape {stored.shape}, read as {order}"
    if not is_slot(num_symbols, num_subcarriers) or not grid.size:
        raise ValueError(
            f"{misread}; expected {SYMBOLS_PER_SLOT} symbols and a multiple of "
            f"{SUBCARRIERS_PER_PRB} subcarriers{_suggest_axes(grid.shape)}"
        )
    # With 12 or 24 antennas, a grid in pyAerial's order passes for one in ours.
    if axes is None and num_antennas > MAX_LIKELY_ANTENNAS:
        raise ValueError(
            f"{misread}, which makes {num_antennas} antennas; confirm that with --axes {order}, "
            "or pass --axes subcarrier,symbol,antenna"
        )
    return ordered


def write_estimate(path: Path, estimate: ChannelEstimate | AdaptiveEstimate) -> None:
    names = [field.name for field in dataclasses.fields(estimate) if field.name != "valid"]
    arrays = {name: getattr(estimate, name) for name in names}
    method = "adaptive" if isinstance(estimate, AdaptiveEstimate) else "mmse"
    with atomic_write(path) as file:
        np.savez(file, **arrays, method=method, format_version=ESTIMATE_FORMAT_VERSION)


def _read_complex(file: ArrayFile, key: str, where: str) -> np.ndarray:
    stored = file.read(key)
    if isinstance(stored, dict):
        found = f"a record of {', '.join(stored)}; name a field, as in --key {key}/FIELD"
    elif stored.dtype.kind == "c" or checks.is_half_pairs(stored):
        return stored
    else:
        found = f"{stored.dtype} {stored.shape}"
    raise ValueError(
        f"{where} must be complex, or float16 pairs on a last axis of 2, but it is {found}"
    )


def _reorder(grid: np.ndarray, names: list[str]) -> np.ndarray:
    """Put the batch axes first. `names` covers the last axes, and may lack an antenna."""
    names = ["batch"] * (grid.ndim - len(names)) + names
    if "antenna" not in names:
        names, grid = [*names, "antenna"], grid[..., None]
    return np.moveaxis(grid, [names.index(axis) for axis in GRID_AXES], [-3, -2, -1])


def parse_axes(axes: str) -> list[str]:
    names = re.findall(r"[^,\s]+", axes.lower())
    if sorted(name for name in names if name != "batch") not in (
        sorted(GRID_AXES),
        sorted(GRID_AXES[1:]),
    ):
        raise ValueError(
            "--axes must name antenna, symbol and subcarrier once each, and any other axis batch, "
            f"such as subcarrier,symbol,antenna; got {axes!r}"
        )
    return names


def is_slot(num_symbols: int, num_subcarriers: int) -> bool:
    return num_symbols == SYMBOLS_PER_SLOT and num_subcarriers % SUBCARRIERS_PER_PRB == 0


def _slot_axes(shape: tuple[int, ...]) -> tuple[int, int] | None:
    """The likeliest symbol and subcarrier axes, if the shape could be a slot's."""
    pairs = itertools.permutations(range(len(shape)), 2)
    fits = [(first, second) for first, second in pairs if is_slot(shape[first], shape[second])]
    return max(fits, key=lambda pair: shape[pair[1]], default=None)


def _suggest_axes(shape: tuple[int, ...]) -> str:
    if 0 in shape or not (found := _slot_axes(shape)):
        return ""
    names = dict(zip(found, GRID_AXES[1:], strict=True))
    if others := [axis for axis in range(len(shape)) if axis not in names]:
        names[min(others, key=lambda axis: abs(axis - found[0]))] = "antenna"
    return "; try --axes " + ",".join(names.get(axis, "batch") for axis in range(len(shape)))


def _find_key(file: ArrayFile) -> str:
    if "rx_grid" in file.entries:
        return "rx_grid"
    slots = [name for name, entry in file.entries.items() if _slot_axes(entry.shape)]
    arrays = [name for name, entry in file.entries.items() if len(entry.shape) >= 2]
    if len(candidates := slots or arrays) != 1:
        raise ValueError(
            f"expected an entry 'rx_grid' or a single grid in {file.path}, which holds "
            f"{file.describe()}; name the grid with --key"
        )
    return candidates[0]

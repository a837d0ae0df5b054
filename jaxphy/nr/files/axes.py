"""Which axis of a stored grid is which."""

import itertools
import re

import numpy as np

from jaxphy.nr.grid.layouts import AERIAL_GRID_AXES, GRID_AXES
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT

MAX_LIKELY_ANTENNAS = 64
_MAX_PLAUSIBLE_ANTENNAS = 256
Shape = tuple[int, ...]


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


def is_slot(num_symbols: int, num_subcarriers: int, per_slot: int = SYMBOLS_PER_SLOT) -> bool:
    return num_symbols == per_slot and num_subcarriers % SUBCARRIERS_PER_PRB == 0


def slot_axes(shape: Shape) -> tuple[int, int] | None:
    """The likeliest symbol and subcarrier axes, if the shape could be a slot's."""
    pairs = itertools.permutations(range(len(shape)), 2)
    fits = [(first, second) for first, second in pairs if is_slot(shape[first], shape[second])]
    return max(fits, key=lambda pair: shape[pair[1]], default=None)


def in_grid_order(
    grid: np.ndarray, names: list[str] | None, *, from_matlab: bool, where: str, per_slot: int
) -> np.ndarray:
    """Return `[..., antenna, symbol, subcarrier]`. `names` are those of the last axes, if known."""
    found = f"{where} has shape {grid.shape}"
    stated = names is not None
    names = list(_usual_order(grid.shape, from_matlab, found) if names is None else names)
    order = ",".join(names)

    # MATLAB drops last axes of length 1, and anyone may leave out a lone antenna.
    while from_matlab and len(names) > grid.ndim and names[grid.ndim] in ("antenna", "batch"):
        grid = grid[..., None]
    if grid.ndim == len(names) - 1 and "antenna" in names:
        if "batch" in names:
            raise ValueError(
                f"{found}, one axis too few for {order}, so it may lack either the antenna or the "
                "batch; name in --axes only those that it has"
            )
        names.remove("antenna")
    if grid.ndim < len(names):
        raise ValueError(f"{found}, too few axes for {order}")

    ordered = _reorder(grid, names)
    *_, num_antennas, num_symbols, num_subcarriers = ordered.shape
    if not is_slot(num_symbols, num_subcarriers, per_slot) or not grid.size:
        raise ValueError(
            f"{found}, read as {order}; expected {per_slot} symbols and a multiple of "
            f"{SUBCARRIERS_PER_PRB} subcarriers{_suggest_axes(grid.shape)}"
        )
    if not stated and num_antennas > MAX_LIKELY_ANTENNAS:
        raise ValueError(
            f"{found}, read as {order}, which makes {num_antennas} antennas; confirm that with "
            f"--axes {order}, or pass --axes {','.join(reversed(names))}"
        )
    return ordered


def _usual_order(shape: Shape, from_matlab: bool, found: str) -> tuple[str, ...]:
    """Ours, or MATLAB's for a file of its that fits no other. 12 or 24 antennas can fit both."""
    first, num_symbols, last = (1, 1, 1, *shape)[-3:]
    if len(shape) == 2 and from_matlab and is_slot(*shape[::-1]):
        return AERIAL_GRID_AXES
    ours = is_slot(num_symbols, last) and first <= MAX_LIKELY_ANTENNAS
    theirs = is_slot(num_symbols, first) and last <= _MAX_PLAUSIBLE_ANTENNAS
    if ours and theirs and (from_matlab or first > last):
        raise ValueError(
            f"{found}, which may be {last} antennas of {first} subcarriers or {first} antennas of "
            f"{last}; pass --axes subcarrier,symbol,antenna or --axes antenna,symbol,subcarrier"
        )
    return AERIAL_GRID_AXES if theirs and from_matlab and len(shape) == 3 else GRID_AXES


def _reorder(grid: np.ndarray, names: list[str]) -> np.ndarray:
    """Put the batch axes first. `names` covers the last axes, and may lack an antenna."""
    names = ["batch"] * (grid.ndim - len(names)) + names
    if "antenna" not in names:
        names, grid = [*names, "antenna"], grid[..., None]
    return np.moveaxis(grid, [names.index(axis) for axis in GRID_AXES], [-3, -2, -1])


def _suggest_axes(shape: Shape) -> str:
    if 0 in shape or not (found := slot_axes(shape)):
        return ""
    names = dict(zip(found, GRID_AXES[1:], strict=True))
    if others := [axis for axis in range(len(shape)) if axis not in names]:
        names[min(others, key=lambda axis: abs(axis - found[0]))] = "antenna"
    return "; try --axes " + ",".join(names.get(axis, "batch") for axis in range(len(shape)))

"""Grids and estimates as pyAerial and Sionna lay them out."""

import math
from typing import Any, Literal, get_args

from jax.typing import ArrayLike
from jaxtyping import Array

from jaxphy import tensor
from jaxphy._core import checks
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT

Library = Literal["pyaerial", "sionna"]

GRID_AXES = ("antenna", "symbol", "subcarrier")
AERIAL_GRID_AXES = ("subcarrier", "symbol", "antenna")
_ESTIMATE_AXES = ("antenna", "layer", "position", "subcarrier")
_AERIAL_ESTIMATE_AXES = ("antenna", "layer", "subcarrier", "position")
_SIONNA_GRID_AXES = ("batch", "receiver", *GRID_AXES)
_SIONNA_ESTIMATE_AXES = ("batch", "receiver", "antenna", "ue", "stream", "symbol", "subcarrier")
_MAX_POSITIONS = 4


def import_grid(grid: ArrayLike, source: Library) -> Array:
    """Another library's received slot, as `[..., antenna, symbol, subcarrier]`.

    "pyaerial" has `[subcarrier, symbol, antenna]`. "sionna" has `[batch, receiver, antenna,
    symbol, subcarrier]`, of which the first two stay as batch axes.
    """
    checks.choice("source", source, get_args(Library))
    axes = AERIAL_GRID_AXES if source == "pyaerial" else _SIONNA_GRID_AXES
    grid = _check("grid", grid, axes)
    return _reorder(grid, axes, GRID_AXES) if source == "pyaerial" else grid


def export_grid(grid: ArrayLike, target: Library) -> Array:
    """The inverse of `import_grid`. For "sionna", one batch axis or none makes one receiver."""
    checks.choice("target", target, get_args(Library))
    grid = _check("grid", grid, GRID_AXES)
    if target == "pyaerial":
        return _reorder(grid, GRID_AXES, AERIAL_GRID_AXES)
    return grid.reshape(_batch_and_receivers(grid.shape[:-3]) + grid.shape[-3:])


def import_estimate(h: ArrayLike, source: Library) -> Array:
    """Another library's estimate for one UE group, as `[..., antenna, layer, time, subcarrier]`.

    "pyaerial" has `[antenna, layer, subcarrier, position]`. "sionna" has `[batch, receiver,
    antenna, ue, stream, symbol, subcarrier]`; the layers are then each UE's streams in turn.
    """
    checks.choice("source", source, get_args(Library))
    if source == "pyaerial":
        h = _check("h", h, _AERIAL_ESTIMATE_AXES)
        return _reorder(h, _AERIAL_ESTIMATE_AXES, _ESTIMATE_AXES)
    h = _check("h", h, _SIONNA_ESTIMATE_AXES)
    return h.reshape(*h.shape[:-4], math.prod(h.shape[-4:-2]), *h.shape[-2:])


def export_estimate(h: ArrayLike, target: Library, *, num_ues: int = 1) -> Array:
    """The inverse of `import_estimate`.

    "pyaerial" takes the `h` of `estimate_channel`. "sionna" takes all 14 symbols, from
    `interpolate_time`, and divides the layers equally among `num_ues`.
    """
    checks.choice("target", target, get_args(Library))
    if target == "pyaerial":
        return _reorder(_check("h", h, _ESTIMATE_AXES), _ESTIMATE_AXES, _AERIAL_ESTIMATE_AXES)
    h = _check("h", h, ("antenna", "layer", "symbol", "subcarrier"))
    num_antennas, num_layers, *slot = h.shape[-4:]
    num_ues = checks.static_int("num_ues", num_ues, 1, num_layers)
    if num_layers % num_ues:
        raise ValueError(f"num_ues must divide the {num_layers} layers, got {num_ues}")
    layers = num_ues, num_layers // num_ues
    return h.reshape(*_batch_and_receivers(h.shape[:-4]), num_antennas, *layers, *slot)


def _check(name: str, value: Any, axes: tuple[str, ...]) -> Array:
    array = checks.as_complex(checks.array(name, value))
    sizes = dict(zip(axes[::-1], array.shape[::-1], strict=False))
    if array.ndim < len(axes) or sizes["subcarrier"] % SUBCARRIERS_PER_PRB:
        rule = f"whole PRBs of {SUBCARRIERS_PER_PRB} subcarriers"
    elif sizes.get("symbol", SYMBOLS_PER_SLOT) != SYMBOLS_PER_SLOT:
        rule = f"{SYMBOLS_PER_SLOT} symbols" + (
            ", as interpolate_time gives" if name == "h" else ""
        )
    elif sizes.get("position", 1) > _MAX_POSITIONS:
        rule = f"at most {_MAX_POSITIONS} DM-RS positions"
    else:
        return array
    raise ValueError(
        f"{name} must be [..., {', '.join(axes)}] with {rule}, got shape {array.shape}"
    )


def _reorder(array: Array, old: tuple[str, ...], new: tuple[str, ...]) -> Array:
    batch, shape = array.shape[: -len(old)], array.shape[-len(old) :]
    stored = tensor.Descriptor(shape, array.dtype, old)
    return tensor.unpack(array.reshape(*batch, stored.buffer_size), stored.transpose(new))


def _batch_and_receivers(batch: tuple[int, ...]) -> tuple[int, ...]:
    if len(batch) > 2:
        raise ValueError(f"Sionna has two leading axes, batch and receiver, but there are {batch}")
    return (*batch, 1, 1)[:2]

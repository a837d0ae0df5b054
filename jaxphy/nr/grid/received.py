"""The received grid, and where an allocation lies in it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape, map_batch_axes
from jaxphy.nr.grid.group import UeGroup, check_group
from jaxphy.nr.grid.numerology import (
    MAX_COMMON_PRB,
    SUBCARRIERS_PER_PRB,
    SYMBOLS_PER_EXTENDED_SLOT,
    SYMBOLS_PER_SLOT,
)
from jaxphy.nr.grid.rows import is_receivable


def grid_shape(rx_grid: Any) -> tuple[int, ...]:
    """The shape in complex elements, `[..., antenna, symbol, subcarrier]`."""
    return rx_grid.shape[:-1] if checks.is_half_pairs(rx_grid) else rx_grid.shape


def check_grid(rx_grid: Any) -> Any:
    """Return the grid as complex64, or as the half-precision pairs that it came in."""
    rx_grid = checks.array("rx_grid", rx_grid)
    if rx_grid.dtype.kind != "c" and not checks.is_half_pairs(rx_grid):
        raise ValueError(
            "rx_grid must be complex, or float16 with real and imaginary parts on a last axis of "
            f"2, got {rx_grid.dtype} of shape {rx_grid.shape}"
        )
    shape = grid_shape(rx_grid)
    if len(shape) < 3 or 0 in shape[-3:]:
        raise ValueError(
            f"rx_grid must have the axes [..., antenna, symbol, subcarrier], got shape {shape}"
        )
    if rx_grid.dtype in (np.complex64, np.float16):
        return rx_grid
    return rx_grid.astype(np.complex64)


def pad_slot(rx_grid: Any, extended_cp: bool) -> Any:
    """A checked grid of the extended prefix's 12 symbols gets the 14 that the stages take."""
    shape = grid_shape(rx_grid)
    if not extended_cp or shape[-2] != SYMBOLS_PER_EXTENDED_SLOT:
        return rx_grid
    widths = [(0, 0)] * rx_grid.ndim
    widths[len(shape) - 2] = 0, SYMBOLS_PER_SLOT - SYMBOLS_PER_EXTENDED_SLOT
    return jnp.pad(rx_grid, widths)


def count_prbs(rx_grid: Any) -> int:
    """The width of a grid, which must be one slot of whole PRBs."""
    shape = grid_shape(rx_grid)
    num_grid_prb, leftover = divmod(shape[-1], SUBCARRIERS_PER_PRB)
    if shape[-2] != SYMBOLS_PER_SLOT or leftover:
        raise ValueError(
            f"rx_grid must be [..., antenna, {SYMBOLS_PER_SLOT}, subcarrier] with whole PRBs of "
            f"{SUBCARRIERS_PER_PRB} subcarriers, got shape {shape}; check the order of its axes"
            + ", or set extended_cp=True"
            * (shape[-2] == SYMBOLS_PER_EXTENDED_SLOT)
        )
    return num_grid_prb


def check_slot(rx_grid: Any, group: UeGroup, grid_start_prb: Any) -> tuple[Any, Any]:
    """Check that the grid is a slot that holds the allocation. Return it and its start PRB."""
    check_group(group)
    rx_grid = pad_slot(check_grid(rx_grid), group.extended_cp)
    shape, num_grid_prb = grid_shape(rx_grid), count_prbs(rx_grid)
    if group.num_prb > num_grid_prb:
        raise ValueError(
            f"num_prb={group.num_prb} needs {SUBCARRIERS_PER_PRB * group.num_prb} subcarriers, "
            f"but rx_grid of shape {shape} has {shape[-1]}"
        )
    origin = check_origin(group, grid_start_prb, num_grid_prb, "rx_grid")
    common_batch_shape(rx_grid=shape[:-3], group=group.batch_shape, grid_start_prb=origin.shape)
    return rx_grid, origin


def check_origin(group: UeGroup, grid_start_prb: Any, num_grid_prb: int, grid_name: str) -> Any:
    """Check that a grid which begins there holds the allocation."""
    grid_start_prb = checks.integers("grid_start_prb", grid_start_prb, 0, MAX_COMMON_PRB - 1)
    common_batch_shape(group=group.batch_shape, grid_start_prb=grid_start_prb.shape)
    if not checks.is_traced(group.start_prb, grid_start_prb):
        starts, origins = np.broadcast_arrays(np.asarray(group.start_prb), grid_start_prb)
        outside = (starts < origins) | (starts + group.num_prb > origins + num_grid_prb)
        if outside.any():
            start, origin = starts[outside][0], origins[outside][0]
            raise ValueError(
                f"the allocation, PRBs {start}..{start + group.num_prb - 1}, leaves {grid_name}, "
                f"which holds PRBs {origin}..{origin + num_grid_prb - 1}; check start_prb and "
                "num_prb, or set grid_start_prb to the PRB at which the grid begins"
            )
    return grid_start_prb


def cut_allocation(
    rx_grid: ArrayLike, group: UeGroup, *, grid_start_prb: ArrayLike = 0
) -> Complex64[Array, "... antenna 14 subcarrier"]:
    """Return a group's subcarriers of a grid. The arguments are those of `estimate_channel`.

    A group with a traced value out of range gives NaN.
    """
    rx_grid, grid_start_prb = check_slot(rx_grid, group, grid_start_prb)
    return _cut_batch(rx_grid, group, grid_start_prb)


def cut_channel(h: Any, group: UeGroup, grid_start_prb: Any) -> Array:
    """`cut_allocation` for `[..., antenna, layer, 14 or 1, subcarrier]`."""
    h = checks.array("the true channel", h).astype(np.complex64)
    if h.ndim < 4 or h.shape[-2] not in (1, SYMBOLS_PER_SLOT):
        raise ValueError(
            f"the true channel must be [..., antenna, layer, 14 or 1, subcarrier], got {h.shape}"
        )
    grids = h.reshape(*h.shape[:-4], -1, *h.shape[-2:])
    grids = jnp.broadcast_to(grids, (*grids.shape[:-2], SYMBOLS_PER_SLOT, h.shape[-1]))
    origin = check_origin(group, grid_start_prb, count_prbs(grids), "the true channel")
    own = _cut_batch(grids, group, origin)
    return own.reshape(*own.shape[:-3], *h.shape[-4:-2], *own.shape[-2:])


def narrow_grid(rx_grid: Array, group: UeGroup, grid_start_prb: Array) -> tuple[Array, Array]:
    """The allocation in the grid's own type, and its first PRB, or −1 if the grid lacks it."""
    if group.num_prb == count_prbs(rx_grid):
        return rx_grid, grid_start_prb
    return _narrow_batch(rx_grid, group, grid_start_prb)


@jax.jit
def _narrow_batch(rx_grid: Array, group: UeGroup, grid_start_prb: Array) -> tuple[Array, Array]:
    return _for_each_entry(_narrow, rx_grid, group, grid_start_prb)


@jax.jit
def _cut_batch(rx_grid: Array, group: UeGroup, grid_start_prb: Array) -> Array:
    def cut(rx_grid: Array, group: UeGroup, grid_start_prb: Array) -> Array:
        own, start_prb = _narrow(rx_grid, group, grid_start_prb)
        return jnp.where(start_prb >= 0, checks.as_complex(own), jnp.nan)

    return _for_each_entry(cut, rx_grid, group, grid_start_prb)


def _narrow(rx_grid: Array, group: UeGroup, grid_start_prb: Array) -> tuple[Array, Array]:
    valid = is_receivable(count_prbs(rx_grid), group, grid_start_prb)
    if group.num_prb < count_prbs(rx_grid):
        first, width = (
            SUBCARRIERS_PER_PRB * (group.start_prb - grid_start_prb),
            SUBCARRIERS_PER_PRB * group.num_prb,
        )
        rx_grid = lax.dynamic_slice_in_dim(rx_grid, first, width, axis=2)
    return rx_grid, jnp.where(valid, group.start_prb, -1)


def _for_each_entry(function: Any, rx_grid: Array, group: UeGroup, grid_start_prb: Array) -> Any:
    return map_batch_axes(
        function,
        rx_grid=(rx_grid, grid_shape(rx_grid)[:-3]),
        group=(group, group.batch_shape),
        grid_start_prb=(grid_start_prb, grid_start_prb.shape),
    )


@jax.jit
def paste_allocation(
    rx_grid: Array, allocation: Array, group: UeGroup, grid_start_prb: Array, wanted: Array
) -> Array:
    """The inverse of `narrow_grid`, where `wanted`."""

    def paste(rx_grid: Array, own: Array, group: UeGroup, start: Array, wanted: Array) -> Array:
        first = SUBCARRIERS_PER_PRB * (group.start_prb - start)
        return jnp.where(wanted, lax.dynamic_update_slice_in_dim(rx_grid, own, first, 2), rx_grid)

    return map_batch_axes(
        paste,
        rx_grid=(rx_grid, grid_shape(rx_grid)[:-3]),
        allocation=(allocation, grid_shape(allocation)[:-3]),
        group=(group, group.batch_shape),
        grid_start_prb=(grid_start_prb, grid_start_prb.shape),
        wanted=(wanted, wanted.shape),
    )

"""The least-squares stage: received pilots with their sequence and cover codes removed."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64, Int32

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.grid.pilots import pilot_subcarriers
from jaxphy.nr.grid.received import check_slot, count_prbs, grid_shape
from jaxphy.nr.grid.rows import is_receivable
from jaxphy.nr.slot.pilots import unit_pilots


def estimate_least_squares(
    rx_grid: ArrayLike, group: UeGroup, *, grid_start_prb: ArrayLike = 0
) -> Complex64[Array, "... antenna layer position pilot"]:
    """Return cuPHY's least-squares estimate at each layer's pilots, 6 a PRB (type 2: 4).

    The time cover code is resolved and the frequency cover code is not: with β² the number of
    CDM groups without data, pilot m holds β·(h[m] + (−1)ᵐ·h′[m]), where h′ is the port on the
    other frequency code. The arguments are those of `estimate_channel`. A group with a traced
    value out of range gives NaN.
    """
    rx_grid, grid_start_prb = check_slot(rx_grid, group, grid_start_prb)
    return _estimate_batch(rx_grid, group, grid_start_prb)


@jax.jit
def _estimate_batch(rx_grid: Array, group: UeGroup, grid_start_prb: Array) -> Array:
    return map_batch_axes(
        _estimate_one,
        rx_grid=(rx_grid, grid_shape(rx_grid)[:-3]),
        group=(group, group.batch_shape),
        grid_start_prb=(grid_start_prb, grid_start_prb.shape),
    )


def _estimate_one(rx_grid: Array, group: UeGroup, grid_start_prb: Array) -> Array:
    valid = is_receivable(count_prbs(rx_grid), group, grid_start_prb)
    return jnp.where(valid, despread_pilots(rx_grid, group, grid_start_prb), jnp.nan)


def despread_pilots(
    rx_grid: Array, group: UeGroup, grid_start_prb: Int32[Array, ""]
) -> Complex64[Array, "antenna layer position pilot"]:
    """The least-squares estimate of one group, unchecked."""
    on_symbols = jnp.stack([rx_grid[:, symbol] for symbol in group.dmrs.symbols], axis=1)
    allocation = lax.dynamic_slice_in_dim(
        checks.as_complex(on_symbols),
        SUBCARRIERS_PER_PRB * (group.start_prb - grid_start_prb),
        SUBCARRIERS_PER_PRB * group.num_prb,
        axis=2,
    )
    received = jnp.take(allocation, pilot_subcarriers(group), axis=2, mode="clip").swapaxes(1, 2)
    per_symbol = received * unit_pilots(group).conj()[None]
    if group.dmrs.length == 1:
        return per_symbol
    return (per_symbol[:, :, 0::2] + per_symbol[:, :, 1::2]) / 2

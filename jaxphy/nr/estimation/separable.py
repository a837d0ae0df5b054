"""cuPHY's 1-D time/frequency estimator: gather the pilots, then filter along each axis."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64

from jaxphy._core import checks
from jaxphy.nr.grid.group import Integers
from jaxphy.nr.grid.received import check_grid, grid_shape
from pallas_kernels.shared.schedule_rules import between


def estimate_separable(
    rx_grid: ArrayLike,
    freq_filters: ArrayLike,
    time_filters: ArrayLike,
    freq_indices: Integers,
    time_indices: Integers,
) -> Complex64[Array, "... antenna T K"]:
    """Estimate one UE's channel with a filter across frequency and another across time.

        h[t, k] = Σᵢⱼ freq_filters[k, i] · time_filters[t, j] · y[time_indices[j], freq_indices[i]]

    Nothing is descrambled: fold pilots and cover codes into the filters. Use `vmap` for more UEs.
    A traced index outside the grid gives NaN.

    Args:
        rx_grid: `[..., antenna, symbol, subcarrier]` of any size, as for `estimate_channel`.
        freq_filters: `[K, Pf]`, real or complex.
        time_filters: `[T, Pt]`, real or complex.
        freq_indices: `[Pf]`, the subcarriers of the pilots.
        time_indices: `[Pt]`, their symbols.
    """
    rx_grid = check_grid(rx_grid)
    num_symbols, num_subcarriers = grid_shape(rx_grid)[-2:]
    return _estimate(
        rx_grid,
        *_check_axis("freq", freq_filters, freq_indices, num_subcarriers),
        *_check_axis("time", time_filters, time_indices, num_symbols),
    )


def _check_axis(axis: str, filters: Any, indices: Any, size: int) -> tuple[Any, Any]:
    filters = checks.array(f"{axis}_filters", filters)
    indices = checks.integers(f"{axis}_indices", indices, 0, size - 1)
    if filters.ndim != 2 or indices.shape != filters.shape[1:]:
        raise ValueError(
            f"{axis}_filters must be [output, pilot] and {axis}_indices [pilot], got shapes "
            f"{filters.shape} and {indices.shape}; use jax.vmap for several UEs"
        )
    return filters, indices


@jax.jit
def _estimate(
    rx_grid: Array,
    freq_filters: Array,
    freq_indices: Array,
    time_filters: Array,
    time_indices: Array,
) -> Array:
    rx_grid = checks.as_complex(rx_grid)
    num_symbols, num_subcarriers = rx_grid.shape[-2:]
    h = jnp.einsum(
        "ki,...ji,tj->...tk",
        freq_filters.astype(jnp.complex64),
        rx_grid[..., time_indices[:, None], freq_indices[None, :]],
        time_filters.astype(jnp.complex64),
        precision=lax.Precision.HIGHEST,
    )
    valid = between(freq_indices, 0, num_subcarriers - 1).all()
    valid &= between(time_indices, 0, num_symbols - 1).all()
    return jnp.where(valid, h, jnp.nan)

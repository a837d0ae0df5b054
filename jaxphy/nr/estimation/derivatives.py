"""The estimator's derivatives, arranged so that a kernel gives the gradient in the filters.

The estimate is linear in a table: the bank if the delay is tracked, and otherwise the bank with
both rotations multiplied in. A kernel applies the transpose of that map. JAX differentiates the few
thousand products that make the table.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core.batching import Shape
from jaxphy._core.linear import LinearMap
from jaxphy.nr.estimation.delay import fixed_slope
from jaxphy.nr.estimation.filters import BANKS, Filters, table_shapes
from jaxphy.nr.estimation.mmse import ChannelEstimate, estimate_with_xla
from jaxphy.nr.estimation.mmse_kernel import kernel_plan, kernel_slot
from jaxphy.nr.estimation.tiling import WINDOW_PRB, output_offsets, precoding_groups, tile
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB

Operands = tuple[Array, UeGroup, Filters, Array]


class _Context(NamedTuple):
    """What a table is applied to. The last two spare the transpose from finding them again."""

    rx_grid: Array
    group: UeGroup
    grid_start_prb: Array
    valid: Bool[Array, ""]
    slope: Float32[Array, ""] | None  # if the delay is tracked


def first_order_estimate(
    estimate: ChannelEstimate, at: Operands, moved: Operands, *, tracked: bool
) -> ChannelEstimate:
    """The estimator's stand-in for `dispatch`: a term for the grid, plus one for each bank used."""
    (rx_grid, group, filters, grid_start_prb), (moved_grid, _, moved_filters, _) = at, moved
    by_grid = estimate_with_xla(moved_grid, group, filters, grid_start_prb, tracked=tracked)
    if tracked:
        slope = jnp.where(estimate.valid, estimate.delay, 0) * filters.subcarrier_spacing
    else:
        slope = fixed_slope(moved_filters.unshift_seq)
    context = _Context(rx_grid, group, grid_start_prb, estimate.valid, slope if tracked else None)

    h, parts = by_grid.h, precoding_groups(group.num_prb, group.prg_size)
    for bank in sorted({tile(num_prb).bank for num_prb, _ in parts}):
        table = getattr(moved_filters, bank) if tracked else _rotated_bank(moved_filters, bank)
        table_type = jax.ShapeDtypeStruct(table.shape, table.dtype)
        apply_table = LinearMap(
            x=table_type,
            y=jax.ShapeDtypeStruct(h.shape, h.dtype),
            xla=functools.partial(_apply_table, bank),
            transposed_kernel=functools.partial(_correlate_with_kernel, bank, table_type),
        )
        h += apply_table(table, context)
    delay = jnp.where(estimate.valid, slope / moved_filters.subcarrier_spacing, 0)
    spacing = moved_filters.subcarrier_spacing
    return by_grid.replace(h=h, delay=by_grid.delay + delay, subcarrier_spacing=spacing)


def _rotated_bank(filters: Filters, bank: str) -> Complex64[Array, "output pilot filter"]:
    weights = getattr(filters, bank)
    num_rows, num_taps, num_filters = weights.shape
    offsets = output_offsets(WINDOW_PRB[bank]) if bank in WINDOW_PRB else (0,) * num_filters
    starts = [SUBCARRIERS_PER_PRB * offset for offset in offsets]
    unshift = jnp.stack([filters.unshift_seq[start : start + num_rows] for start in starts], -1)
    rotation = unshift[:, None, :] * filters.shift_seq[None, :num_taps, None]
    return weights.astype(jnp.complex64) * rotation


def _apply_table(bank: str, table: Array, context: _Context) -> Array:
    """Estimate with `table` as the only bank, and sequences of ones. An invalid group gives 0."""
    rx_grid, group, grid_start_prb, valid, slope = context
    config_type = group.dmrs.config_type
    neutral: dict[str, Any] = {
        name: np.zeros(shape) if name in BANKS else np.ones(shape)
        for name, shape in table_shapes(config_type).items()
    }
    # A tree map lets in a complex bank, which the constructor would refuse.
    filters = jax.tree.map_with_path(
        lambda path, leaf: table if path[0].name == bank else leaf,
        Filters(**neutral, config_type=config_type),
    )
    h = estimate_with_xla(rx_grid, group, filters, grid_start_prb, tracked=slope is not None).h
    return jnp.where(valid, h, 0)


def _correlate_with_kernel(
    bank: str,
    table: jax.ShapeDtypeStruct,
    batch: Shape,
    kept: Shape,
    cotangent: Array,
    context: _Context,
) -> Array:
    # Mosaic GPU is slow to import, and absent where the kernels cannot run.
    from pallas_kernels.channel_estimation.gradient import Outcome, correlate_pilots

    rx_grid, group, grid_start_prb, valid, slope = context
    return correlate_pilots(
        kernel_plan(rx_grid, group, tracked=slope is not None),
        batch,
        kept,
        kernel_slot(rx_grid, group, grid_start_prb),
        Outcome(cotangent, valid, slope),
        bank=table,
        small=bank not in WINDOW_PRB,
    )

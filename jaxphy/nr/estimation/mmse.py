"""cuPHY's estimator for one UE group in XLA, which defines it: shift, filter, unshift."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex64, Float32, Int32

from jaxphy._core.struct import Struct
from jaxphy.nr.estimation.delay import fixed_slope, rotations, tracked_slope
from jaxphy.nr.estimation.filters import Filters
from jaxphy.nr.estimation.least_squares import despread_pilots
from jaxphy.nr.estimation.tiling import Run, Tiling, filter_allocation
from jaxphy.nr.grid.dmrs import Dmrs, comb_of
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.grid.pilots import comb_offsets
from jaxphy.nr.grid.received import count_prbs
from jaxphy.nr.grid.rows import is_receivable


class ChannelEstimate(Struct):
    """The result of `estimate_channel` with filters.

    Attributes:
        h: The channel that unit-energy data sees, at each DM-RS position.
        delay: The delay that the filters were centred on, in seconds: measured if tracked.
        valid: False where a traced allocation left the grid or broke a rule of `UeGroup`.
            There `h` and `delay` are NaN.
        subcarrier_spacing: That of the filters, which `receive` takes up.
    """

    h: Complex64[Array, "... antenna layer position subcarrier"]
    delay: Float32[Array, "..."]
    valid: Bool[Array, "..."]
    subcarrier_spacing: Float32[Array, "..."] | None = None


def pilot_gain(dmrs: Dmrs) -> float:
    """The filters expect pilots of energy 2. This brings any other boost to that."""
    return math.sqrt(2 / dmrs.num_cdm_groups_without_data)


def estimate_with_xla(
    rx_grid: Array, group: UeGroup, filters: Filters, grid_start_prb: Array, *, tracked: bool
) -> ChannelEstimate:
    comb = comb_of(group.dmrs)
    least_squares = despread_pilots(rx_grid, group, grid_start_prb)
    if tracked:
        slope = tracked_slope(least_squares, comb, group.prg_size)
        shift, unshift = rotations(slope, comb)
    else:
        slope = fixed_slope(filters.unshift_seq)
        shift, unshift = filters.shift_seq, filters.unshift_seq

    shift, spare_rows = pilot_gain(group.dmrs) * shift, comb.max_offset - comb_offsets(group)

    def weights_of(_: int, tiling: Tiling, run: Run) -> Array:
        taps = shift[: comb.pilots_per_prb * tiling.window_prb]
        return _rotated_filters(getattr(filters, tiling.bank), run, spare_rows, taps, unshift)

    h = filter_allocation(least_squares, group, weights_of, wide=True)
    valid = is_receivable(count_prbs(rx_grid), group, grid_start_prb)
    return ChannelEstimate(
        h=jnp.where(valid, h, jnp.nan),
        delay=jnp.where(valid, slope / filters.subcarrier_spacing, jnp.nan),
        valid=valid,
        subcarrier_spacing=filters.subcarrier_spacing,
    )


def _rotated_filters(
    bank: Array, run: Run, spare_rows: Int32[Array, " layer"], shift: Array, unshift: Array
) -> Complex64[Array, "layer subcarrier tap"]:
    """Each layer's rows of a run's filter, between the two rotations."""
    outputs = np.arange(SUBCARRIERS_PER_PRB * run.cluster_prb, dtype=np.int32)
    into_window = SUBCARRIERS_PER_PRB * (run.first_prb - run.window_prb)

    def for_layer(spare: Array) -> Array:
        weights = bank[run.first_row + spare + outputs, : len(shift), run.filter_index]
        rotation = jnp.outer(unshift[into_window + spare + outputs], shift)
        return weights.astype(jnp.complex64) * rotation

    return jax.vmap(for_layer)(spare_rows)

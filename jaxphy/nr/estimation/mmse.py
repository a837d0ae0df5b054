"""cuPHY's estimator for one UE group in XLA, which defines it: shift, filter, unshift."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex64, Float32, Int32

from jaxphy._core.struct import Struct
from jaxphy.nr.estimation.delay import fixed_slope, rotations, tracked_slope
from jaxphy.nr.estimation.filters import Filters
from jaxphy.nr.estimation.least_squares import despread_pilots
from jaxphy.nr.estimation.tiling import Run, cluster_windows, precoding_groups, tile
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

    # Each precoding group is filtered as an allocation of its own.
    pieces, start, outer = [], 0, least_squares.shape[:-1]
    for num_prb, count in precoding_groups(group.num_prb, group.prg_size):
        stop = start + comb.pilots_per_prb * num_prb * count
        pilots = least_squares[..., start:stop].reshape(*outer[:2], outer[2] * count, -1)
        pieces.append(_filter(pilots, group, filters, shift, unshift).reshape(*outer, -1))
        start = stop

    valid = is_receivable(count_prbs(rx_grid), group, grid_start_prb)
    return ChannelEstimate(
        h=jnp.where(valid, jnp.concatenate(pieces, axis=-1), jnp.nan),
        delay=jnp.where(valid, slope / filters.subcarrier_spacing, jnp.nan),
        valid=valid,
        subcarrier_spacing=filters.subcarrier_spacing,
    )


def _filter(
    pilots: Complex64[Array, "antenna layer row pilot"],
    group: UeGroup,
    filters: Filters,
    shift: Array,
    unshift: Array,
) -> Complex64[Array, "antenna layer row subcarrier"]:
    comb = comb_of(group.dmrs)
    tiling = tile(pilots.shape[-1] // comb.pilots_per_prb)
    bank = getattr(filters, tiling.bank)
    num_taps = comb.pilots_per_prb * tiling.window_prb
    shift = pilot_gain(group.dmrs) * shift[:num_taps]
    spare_rows = comb.max_offset - comb_offsets(group)
    pieces = [
        jnp.einsum(
            "alpcm,lkm->alpck",
            cluster_windows(pilots, run, comb.pilots_per_prb, num_taps),
            _rotated_filters(bank, run, spare_rows, shift, unshift),
            precision=lax.Precision.HIGHEST,
        ).reshape(*pilots.shape[:-1], -1)
        for run in tiling.runs
    ]
    return jnp.concatenate(pieces, axis=-1)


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

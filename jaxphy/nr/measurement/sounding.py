"""The receiver's first look at a slot, whatever its estimator: who is there, and how well tuned.

Most slots need one look. Leakage between subcarriers or a strong interferer calls for a second.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core.batching import any_entry, map_batch_axes
from jaxphy._core.dispatch import Implementation
from jaxphy._core.phasors import TINY
from jaxphy.nr.auto.estimate import AutoEstimate, estimate_group
from jaxphy.nr.estimation.rotation import measure_rotation
from jaxphy.nr.estimation.smoothing import smooth_time
from jaxphy.nr.estimation.time_codes import separate_time_codes
from jaxphy.nr.grid.group import UeGroup, sum_over_ues
from jaxphy.nr.grid.received import cut_allocation, grid_shape
from jaxphy.nr.measurement.covariance import is_coloured, whitening_pair
from jaxphy.nr.measurement.leakage import shows_leakage, undo_leakage
from jaxphy.nr.measurement.noise import wideband_covariance
from jaxphy.nr.measurement.signal import Reading, read_channel

_FAINTEST_INTERFERER = 0.03  # against the UEs
_LEAST_TAKEN_UP = 0.004  # of white interference on its pilots, by any estimate


class Sounding(NamedTuple):
    allocation: Complex64[Array, "... antenna 14 subcarrier"]  # without leakage
    retuned: Bool[Array, "..."]  # whether it had any
    estimate: AutoEstimate | None  # of that allocation; None if the channel is known
    reading: Reading


@functools.partial(jax.jit, static_argnames=("retune", "implementation"))
def sound(
    rx_grid: Array,
    group: UeGroup,
    grid_start_prb: Array,
    expected: Float32[Array, "... ue"],
    true_h: Array | None,
    *,
    retune: bool,
    implementation: Implementation,
) -> Sounding:
    """`expected` is each UE's frequency offset as far as it is known, in turns per symbol."""
    return map_batch_axes(
        functools.partial(_sound, retune, implementation),
        rx_grid=(rx_grid, grid_shape(rx_grid)[:-3]),
        group=(group.replace(), group.batch_shape),
        grid_start_prb=(grid_start_prb, grid_start_prb.shape),
        expected_frequency_offset=(expected, expected.shape[:-1]),
        h=(true_h, () if true_h is None else true_h.shape[:-4]),
    )


def _sound(
    retune: bool,
    implementation: Implementation,
    rx_grid: Array,
    group: UeGroup,
    grid_start_prb: Array,
    expected: Array,
    true_h: Array | None,
) -> Sounding:
    def estimate_of(grid: Array, start: Array) -> AutoEstimate | None:
        if true_h is not None:
            return None
        return estimate_group(implementation, grid, group, jnp.float32(1), start)

    def channel_of(estimate: AutoEstimate | None) -> Any:
        return estimate.h if estimate else true_h

    def read(estimate: AutoEstimate | None) -> Reading:
        h = channel_of(estimate)
        if estimate and group.dmrs.length == 2:
            h = separate_time_codes(h, measure_rotation(h, group, expected), group)
        return read_channel(h, group, expected)

    allocation = cut_allocation(rx_grid, group, grid_start_prb=grid_start_prb)
    first = estimate_of(rx_grid, grid_start_prb)
    h = channel_of(first)
    reading = read(first)
    if first and group.dmrs.length == 2:
        # The two symbols of a position differ, and that is neither leakage nor interference.
        h = smooth_time(h, first.error_var, expected, reading.rotation, group).h
    leaks = shows_leakage(allocation, h, reading.rotation, group) & retune
    covariance, power, num_samples = wideband_covariance(allocation, h, group)
    # An unlisted port is an interferer too, but it leaves the estimate alone.
    disturbed = first is not None and first.error_var.mean() > _LEAST_TAKEN_UP * power
    # What an estimator cannot follow is coloured too, but it is faint.
    strong = power > _FAINTEST_INTERFERER * reading.rsrp.sum()
    jammed = is_coloured(covariance, num_samples) & disturbed & strong
    sounding = Sounding(allocation, leaks, first, _without_noise(reading, first, group))

    def look_again() -> Sounding:
        tuned = jnp.where(leaks, undo_leakage(allocation, h, reading.rotation, group), allocation)
        # With an interferer nulled, the UEs' delays and offsets show through it.
        whitening, colouring = whitening_pair(covariance, num_samples, jammed)
        again = estimate_of(_mix(whitening, tuned), group.start_prb)
        better = _without_noise(read(again), again, group)
        better = better._replace(rsrp=jnp.where(jammed, sounding.reading.rsrp, better.rsrp))
        if again and first:
            # Whitening spreads an unlisted port over the noise, though it never reached the error.
            error_var = jnp.minimum(again.error_var, first.error_var)
            again = again.replace(h=_mix(colouring, again.h), error_var=error_var)
        return Sounding(tuned, leaks, again, better)

    return lax.cond(any_entry(leaks | jammed), look_again, lambda: sounding)


def _mix(matrix: Complex64[Array, "antenna antenna"], values: Array) -> Array:
    return jnp.tensordot(matrix, values, 1, precision="highest")


def _without_noise(reading: Reading, estimate: AutoEstimate | None, group: UeGroup) -> Reading:
    """The estimator's own power is unbiased, but it rests on a sample of a wide allocation."""
    if estimate is None:
        return reading
    lost = sum_over_ues(estimate.error_var.mean(axis=(0, 2, 3)), group)
    total = reading.rsrp + lost
    unit = lax.stop_gradient(1 / jnp.maximum(total, TINY))
    doubt = lost * unit / jnp.maximum(total * unit, 1e-6)
    rsrp = (1 - doubt) * total + doubt * estimate.rsrp
    return reading._replace(rsrp=rsrp, detected=estimate.detected)

"""From any channel estimator to all that an equaliser needs."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.dispatch import Implementation, check_implementation
from jaxphy._core.struct import Struct
from jaxphy.nr.adaptive.estimate import AdaptiveEstimate
from jaxphy.nr.auto.estimate import AutoEstimate
from jaxphy.nr.detection.equalizer import check_error_var
from jaxphy.nr.estimation.interpolation import (
    check_estimate,
    check_rotation,
    interpolate_time,
    interpolate_turning,
)
from jaxphy.nr.estimation.mmse import ChannelEstimate
from jaxphy.nr.estimation.smoothing import Smoothed, follows_motion, smooth_time
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from jaxphy.nr.grid.received import check_slot, grid_shape, paste_allocation
from jaxphy.nr.link.estimators import (
    AUTO,
    Estimate,
    Estimator,
    as_function,
    filters_of,
    is_finished,
    is_named,
    spacing_for,
)
from jaxphy.nr.measurement.covariance import Shrinkage, check_shrinkage
from jaxphy.nr.measurement.noise import measure_allocation, reconcile, scale_noise
from jaxphy.nr.measurement.probing import probe
from jaxphy.nr.measurement.signal import Signal, with_units
from jaxphy.nr.measurement.sounding import Sounding, sound


class ChannelState(Struct):
    """The result of `channel_state`. The first four fields are the arguments of `equalize`.

    Attributes:
        h: The channel on all symbols of the allocation.
        noise_var: The variance of noise and interference. If it was measured, it includes what
            the estimator cannot follow, and `error_var` does not.
        error_var: The expected `abs(h - truth) ** 2`. Any of its last four axes may be 1.
        covariance: Of noise and interference, in each PRB.
        signal: Each UE's power, frequency offset and timing, and whether it was detected.
        allocation: The grid to equalise: the group's subcarriers, without the leakage between
            them that a frequency offset causes.
        noise_trusted: False where a measured `noise_var`, and so the SINR, may be over 3 dB off.
            None if `noise_var` was given.
        error_trusted: Likewise for `error_var`, which also needs pilots that show the motion.
            Both are None with an estimator that does not say.
    """

    h: Complex64[Array, "... antenna layer 14 subcarrier"]
    noise_var: Float32[Array, "..."]
    error_var: Float32[Array, "... _ _ _ _"]
    covariance: Complex64[Array, "... prb antenna antenna"]
    signal: Signal
    allocation: Complex64[Array, "... antenna 14 subcarrier"] | None = None
    noise_trusted: Bool[Array, "..."] | None = None
    error_trusted: Bool[Array, "..."] | None = None


class SoundedSlot(NamedTuple):
    """A checked slot, and all that is known of it before an estimator is chosen."""

    rx_grid: Array
    group: UeGroup
    grid_start_prb: Array
    sounding: Sounding
    spacing: Array
    follows_spacing: bool  # whether a function's result may still tell the spacing
    expected_offset: Any  # in Hz
    expected_rotation: Array  # the same in turns per symbol
    follows_offset: bool
    shrinkage: Shrinkage
    implementation: Implementation


def channel_state(
    rx_grid: ArrayLike,
    group: UeGroup,
    estimator: Estimator = "auto",
    *,
    noise_var: ArrayLike | None = None,
    shrinkage: Shrinkage = "iterated",
    correct_frequency_offset: bool = True,
    expected_frequency_offset: ArrayLike | None = None,
    subcarrier_spacing: ArrayLike | None = None,
    grid_start_prb: ArrayLike = 0,
    implementation: Implementation = "auto",
) -> ChannelState:
    """Run an estimator, and measure or interpolate whatever its result lacks.

    Args:
        rx_grid, group, grid_start_prb: As in `estimate_channel`.
        estimator: One of
            - "auto" (`estimate_channel` without filters), "least_squares", "mmse" (cuPHY's
              filters) or "adaptive";
            - `Filters`, for `estimate_channel`;
            - a function `(rx_grid, group)`, which also gets `grid_start_prb=` unless that is 0. It
              returns `[..., antenna, layer, position or 14, subcarrier]`, or an object with that
              as `h`, and perhaps with `error_var` and `noise_var`. Without a `noise_var` it runs
              a second time on more noise, which shows how much of it it takes up;
            - such an array or object itself. Without variances it counts as the true channel.
        noise_var: `[...]`, if you know it. None measures it.
        shrinkage: As in `measure_noise`.
        correct_frequency_offset: Whether to follow each UE's rotation between DM-RS positions,
            and to undo its leakage between subcarriers.
        expected_frequency_offset: In Hz, one value or `[..., ue]`, such as that of an earlier
            slot. The offset is measured about it; None is 0.
        subcarrier_spacing: In Hz. None is that of the estimator or its result, or else 30e3.
        implementation: That of the named estimators, and of `Filters`.
    """
    slot = sound_slot(
        rx_grid,
        group,
        estimator,
        shrinkage=shrinkage,
        correct_frequency_offset=correct_frequency_offset,
        expected_frequency_offset=expected_frequency_offset,
        subcarrier_spacing=subcarrier_spacing,
        grid_start_prb=grid_start_prb,
        implementation=implementation,
    )
    return complete_state(slot, estimator, noise_var)


def sound_slot(
    rx_grid: ArrayLike,
    group: UeGroup,
    estimator: Estimator,
    *,
    shrinkage: Shrinkage = "iterated",
    correct_frequency_offset: bool = True,
    expected_frequency_offset: ArrayLike | None = None,
    subcarrier_spacing: ArrayLike | None = None,
    grid_start_prb: ArrayLike = 0,
    implementation: Implementation = "auto",
) -> SoundedSlot:
    check_implementation(implementation)
    check_shrinkage(shrinkage)
    follows = checks.flag("correct_frequency_offset", correct_frequency_offset)
    rx_grid, start = check_slot(rx_grid, group, grid_start_prb)
    unsettled = subcarrier_spacing is None and callable(estimator) and filters_of(estimator) is None
    if unsettled and expected_frequency_offset is not None:
        raise ValueError(
            "expected_frequency_offset is in Hz, so beside an estimator that is a function it "
            "needs subcarrier_spacing"
        )
    true_h = None
    if is_finished(estimator) and not isinstance(estimator, ChannelEstimate):
        h, *variances = _checked(estimator, rx_grid, group)
        true_h = h if all(variance is None for variance in variances) else None

    spacing = spacing_for(estimator, subcarrier_spacing)
    offset = 0.0 if expected_frequency_offset is None else expected_frequency_offset
    offset = checks.reals("expected_frequency_offset", offset)
    # A gradient in filters would otherwise go through the whole sounding, for their spacing.
    unit = lax.stop_gradient(spacing)
    expected = check_rotation("expected_frequency_offset", offset, group, unit)
    sounding = sound(
        rx_grid, group, start, expected, true_h, retune=follows, implementation=implementation
    )
    return SoundedSlot(
        rx_grid,
        group,
        start,
        sounding,
        spacing,
        follows_spacing=unsettled,
        expected_offset=offset,
        expected_rotation=expected,
        follows_offset=follows,
        shrinkage=shrinkage,
        implementation=implementation,
    )


def complete_state(slot: SoundedSlot, estimator: Estimator, noise_var: Any) -> ChannelState:
    group, (allocation, _, _, reading) = slot.group, slot.sounding
    known = None if noise_var is None else checks.variances("noise_var", noise_var)
    result, (h, error_var, variance) = _run(slot, estimator, known)
    spacing = getattr(result, "subcarrier_spacing", None) if slot.follows_spacing else None
    spacing = slot.spacing if spacing is None else spacing_for(None, spacing)

    missed: Any = 0.0
    both = getattr(result, "variances_trusted", None)
    noise_trusted, error_trusted = (
        getattr(result, f"{x}_trusted", both) for x in ("noise", "error")
    )
    if isinstance(result, AutoEstimate) and h.shape[-2] != SYMBOLS_PER_SLOT:
        offsets = (
            x if slot.follows_offset else 0 * x for x in (slot.expected_rotation, reading.rotation)
        )
        smoothed = _smooth(h, error_var, group, *offsets)
        h, error_var, missed, _ = smoothed
        error_trusted = result.error_trusted & follows_motion(smoothed, group)
    noise = measure_allocation(allocation, h, group, slot.shrinkage)
    if h.shape[-2] != SYMBOLS_PER_SLOT and slot.follows_offset:
        h = interpolate_turning(h, group, reading.rotation)
    elif h.shape[-2] != SYMBOLS_PER_SLOT:
        h = interpolate_time(h, group)

    errors = check_error_var(0.0 if error_var is None else error_var, h.shape)
    ours = isinstance(result, AutoEstimate | AdaptiveEstimate) and result.noise_var is not None
    if ours and known is None:
        variance, errors = reconcile(noise.noise_var, variance, errors, group)
    noise = noise if variance is None else scale_noise(noise, variance)
    errors = jnp.broadcast_to(errors, noise.noise_var.shape + errors.shape[-4:])
    errors += jnp.broadcast_to(missed, errors.shape)
    signal = with_units(reading, noise.noise_var, spacing, slot.expected_rotation)
    finite = jnp.isfinite(noise.noise_var)
    flags = noise_trusted if known is None else None, error_trusted
    trusted = (None if x is None else jnp.broadcast_to(x, finite.shape) & finite for x in flags)
    return ChannelState(h, noise.noise_var, errors, noise.covariance, signal, allocation, *trusted)


def _run(slot: SoundedSlot, estimator: Estimator, noise_var: Array | None) -> tuple[Any, Estimate]:
    """The estimator's own result, and its estimate with the variances that can be had."""
    rx_grid, group, start, sounding = slot[:4]
    function, result = None, sounding.estimate if is_named(estimator, AUTO) else estimator
    if not is_finished(result):
        rx_grid = paste_allocation(rx_grid, sounding.allocation, group, start, sounding.retuned)
        function = as_function(
            estimator, group, start, slot.spacing, slot.expected_offset, slot.implementation
        )
        result = function(rx_grid)

    h, error_var, reported = _checked(result, rx_grid, group)
    if noise_var is None and reported is not None:
        noise_var = checks.variances("noise_var", reported)
    if function and reported is None:
        noise_var, probed = probe(
            lambda grid: _checked(function(grid), grid, group).h,
            rx_grid,
            h,
            group,
            start,
            noise_var,
        )
        error_var = probed if error_var is None else error_var
    return result, Estimate(h, error_var, noise_var)


def _checked(result: Any, rx_grid: Array, group: UeGroup) -> Estimate:
    if isinstance(result, tuple | dict) and not hasattr(result, "h"):
        raise ValueError(
            "an estimator must return an array, or an object with the attribute h and perhaps "
            f"noise_var and error_var, such as a SimpleNamespace, got {type(result).__name__}"
        )
    estimate = Estimate.of(result)
    h = check_estimate(estimate.h, group, grid_shape(rx_grid)[-3], "the estimator's h")
    return estimate._replace(h=jnp.asarray(h))


def _smooth(h: Array, error_var: Any, group: UeGroup, expected: Array, measured: Array) -> Smoothed:
    shape = (1, h.shape[-3], 1, h.shape[-1])
    errors = check_error_var(error_var, shape)
    errors = jnp.broadcast_to(errors, errors.shape[:-4] + shape)
    return _smooth_batch(h, errors, expected, measured, group)


@jax.jit
def _smooth_batch(
    h: Array, error_var: Array, expected: Array, measured: Array, group: UeGroup
) -> Smoothed:
    return map_batch_axes(
        smooth_time,
        h=(h, h.shape[:-4]),
        error_var=(error_var, error_var.shape[:-4]),
        expected_frequency_offset=(expected, expected.shape[:-1]),
        frequency_offset=(measured, measured.shape[:-1]),
        group=(group, group.batch_shape),
    )

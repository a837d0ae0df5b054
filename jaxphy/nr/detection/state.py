"""From any channel estimator to all that an equaliser needs."""

from typing import Any

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64, Float32

from jaxphy._core import checks
from jaxphy._core.dispatch import Implementation, check_implementation
from jaxphy._core.struct import Struct
from jaxphy.nr.detection.equalizer import check_error_var
from jaxphy.nr.detection.estimators import Estimate, Estimator, as_function
from jaxphy.nr.detection.noise import Shrinkage, measure_noise, scale_noise
from jaxphy.nr.detection.probing import probe
from jaxphy.nr.detection.signal import Signal, measure_signal
from jaxphy.nr.estimation.filters import check_subcarrier_spacing
from jaxphy.nr.estimation.interpolation import check_estimate, interpolate_time
from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from jaxphy.nr.grid.received import check_slot, grid_shape


class ChannelState(Struct):
    """The result of `channel_state`. The first four fields are the arguments of `equalize`.

    Attributes:
        h: The channel on all symbols of the allocation.
        noise_var: The variance of noise and interference. If it was measured, it includes what
            the estimator cannot follow, and `error_var` does not.
        error_var: The expected `abs(h - truth) ** 2`. Any of its last four axes may be 1.
        covariance: Of noise and interference, in each PRB.
        signal: Each UE's power, frequency offset and timing.
    """

    h: Complex64[Array, "... antenna layer 14 subcarrier"]
    noise_var: Float32[Array, "..."]
    error_var: Float32[Array, "... _ _ _ _"]
    covariance: Complex64[Array, "... prb antenna antenna"]
    signal: Signal


def channel_state(
    rx_grid: ArrayLike,
    group: UeGroup,
    estimator: Estimator = "mmse",
    *,
    noise_var: ArrayLike | None = None,
    shrinkage: Shrinkage = "rblw",
    correct_frequency_offset: bool = True,
    subcarrier_spacing: ArrayLike = 30e3,
    grid_start_prb: ArrayLike = 0,
    implementation: Implementation = "auto",
) -> ChannelState:
    """Run an estimator, and measure or interpolate whatever its result lacks.

    Args:
        rx_grid, group, grid_start_prb: As in `estimate_channel`.
        estimator: One of
            - "least_squares", "mmse" (cuPHY's filters) or "adaptive";
            - `Filters`, for `estimate_channel`;
            - a function `(rx_grid, group)`, which also gets `grid_start_prb=` unless that is 0. It
              returns `[..., antenna, layer, position or 14, subcarrier]`, or an object with that
              as `h`, and perhaps with `error_var` and `noise_var`. Without a `noise_var` it runs
              a second time on more noise, which shows how much of it it takes up;
            - such an array or object itself. Without variances it counts as the true channel.
        noise_var: `[...]`, if you know it. None measures it.
        shrinkage: As in `measure_noise`.
        correct_frequency_offset: Whether to follow each UE's rotation between DM-RS positions.
        subcarrier_spacing: In Hz.
        implementation: That of the named estimators, and of `Filters`.
    """
    check_implementation(implementation)
    follows_offset = checks.flag("correct_frequency_offset", correct_frequency_offset)
    rx_grid, start = check_slot(rx_grid, group, grid_start_prb)
    spacing = check_subcarrier_spacing(subcarrier_spacing)
    function = as_function(estimator, group, start, spacing, implementation)

    def checked(result: Any) -> Estimate:
        if isinstance(result, tuple | dict) and not hasattr(result, "h"):
            raise ValueError(
                "an estimator must return an array, or an object with the attribute h and perhaps "
                f"noise_var and error_var, such as a SimpleNamespace, got {type(result).__name__}"
            )
        estimate = Estimate.of(result)
        h = check_estimate(estimate.h, group, grid_shape(rx_grid)[-3], "the estimator's h")
        return estimate._replace(h=jnp.asarray(h))

    h, error_var, reported = checked(function(rx_grid) if function else estimator)
    variance: Any = reported if noise_var is None else noise_var
    if variance is not None:
        variance = checks.variances("noise_var", variance)
    if function and reported is None:
        probed = probe(lambda grid: checked(function(grid)).h, rx_grid, h, group, start, variance)
        variance = probed.noise_var
        error_var = probed.error_var if error_var is None else error_var

    noise = measure_noise(rx_grid, h, group, shrinkage=shrinkage, grid_start_prb=start)
    noise = noise if variance is None else scale_noise(noise, variance)
    signal = measure_signal(h, group, noise.noise_var, subcarrier_spacing=spacing)
    if h.shape[-2] != SYMBOLS_PER_SLOT:
        offset = signal.frequency_offset if follows_offset else None
        h = interpolate_time(h, group, frequency_offset=offset, subcarrier_spacing=spacing)
    errors = check_error_var(0.0 if error_var is None else error_var, h.shape)
    errors = jnp.broadcast_to(errors, noise.noise_var.shape + errors.shape[-4:])
    return ChannelState(h, noise.noise_var, errors, noise.covariance, signal)

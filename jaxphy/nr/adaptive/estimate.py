"""The public call of the adaptive estimator."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.dispatch import Implementation, check_implementation
from jaxphy._core.phasors import TINY
from jaxphy._core.struct import Struct
from jaxphy.nr.adaptive.blend import blend
from jaxphy.nr.adaptive.blocks import Blocks, cut, join
from jaxphy.nr.adaptive.doppler import offset_risk, sees_motion
from jaxphy.nr.adaptive.inference import infer
from jaxphy.nr.adaptive.model import Model, Statistics
from jaxphy.nr.adaptive.observation import Observation, observe
from jaxphy.nr.adaptive.preview import preview
from jaxphy.nr.adaptive.synthesis import across_frequency, across_time
from jaxphy.nr.adaptive.wiener import solve
from jaxphy.nr.estimation.filters import spacing_of
from jaxphy.nr.estimation.interpolation import check_rotation, on_symbols
from jaxphy.nr.grid.dmrs import comb_of
from jaxphy.nr.grid.group import UeGroup, layers_of_ues
from jaxphy.nr.grid.numerology import symbol_period
from jaxphy.nr.grid.received import check_slot, count_prbs, cut_allocation, grid_shape
from jaxphy.nr.grid.rows import is_receivable

_NUM_STEPS = 4
_LATEST_ECHO = 0.6  # periods
_LEAST_NOISE = 3e-6  # against the pilots' power
_CLEAR_SNR = 2500.0  # of a layer's pilots together. Below it, faint paths can hide in the noise.
_MOST_MISSED = 0.05  # of the error
_FEWEST_VALUES = 4  # With fewer, a fast channel can look still at two positions.


class AdaptiveEstimate(Struct):
    """The result of `estimate_adaptive`.

    Attributes:
        h: The channel that unit-energy data sees, over the allocation.
        error_var: The expected `abs(h - truth) ** 2`. It is the same at every antenna.
        noise_var: The variance of noise and interference on the layers' pilots.
        delay: The mean delay of each UE, timing offset included, in seconds.
        delay_spread: The RMS spread about that mean, in seconds.
        doppler: The largest Doppler shift in Hz, or 0 if the DM-RS cannot show it.
        frequency_offset: In Hz, likewise.
        tap_delays: The delays of the profile that was inferred, in seconds and in no fixed order.
        tap_powers: Their powers, which add up to about the mean of `abs(h) ** 2`.
        valid: False if a traced argument is out of range. The other fields are then NaN.
        variances_trusted: False where `error_var` or `noise_var` may be more than 2 dB off: the
            DM-RS cannot show or follow the motion, faint paths could hide in the noise or in a
            single PRB, echoes come very late, or there is next to no noise.
        subcarrier_spacing: The one that gave the measurements their units.
    """

    h: Complex64[Array, "... antenna layer 14 subcarrier"]
    error_var: Float32[Array, "... 1 layer 14 subcarrier"]
    noise_var: Float32[Array, "..."]
    delay: Float32[Array, "... ue"]
    delay_spread: Float32[Array, "... ue"]
    doppler: Float32[Array, "... ue"]
    frequency_offset: Float32[Array, "... ue"]
    tap_delays: Float32[Array, "... ue tap"]
    tap_powers: Float32[Array, "... ue tap"]
    valid: Bool[Array, "..."]
    variances_trusted: Bool[Array, "..."] | None = None
    subcarrier_spacing: Float32[Array, "..."] | None = None


def estimate_adaptive(
    rx_grid: ArrayLike,
    group: UeGroup,
    subcarrier_spacing: ArrayLike | None = None,
    grid_start_prb: ArrayLike = 0,
    *,
    expected_frequency_offset: ArrayLike = 0.0,
    implementation: Implementation = "auto",
) -> AdaptiveEstimate:
    """Estimate the channel on all 14 symbols, with statistics inferred from the slot itself.

    Each UE of `group.layers_per_ue` gets its own delay profile, Doppler shift and frequency offset.
    Leading axes of all arguments broadcast together, and each entry is treated alone.

    Args:
        rx_grid: `[..., antenna, 14, subcarrier]`, in any form that `estimate_channel` takes.
        group: The UEs to estimate.
        subcarrier_spacing: In Hz. It gives the measurements their units, and does not affect `h`.
        grid_start_prb: The common resource block at which the grid begins.
        expected_frequency_offset: In Hz, one value or `[..., ue]`. Offsets are measured about it.
        implementation: "xla", "pallas", or "auto" for the kernel wherever it can run.
    """
    check_implementation(implementation)
    rx_grid, grid_start_prb = check_slot(rx_grid, group, grid_start_prb)
    spacing = spacing_of(None, subcarrier_spacing, group.extended_cp)
    offset = checks.reals("expected_frequency_offset", expected_frequency_offset)
    expected = check_rotation("expected_frequency_offset", offset, group, spacing)
    return _estimate_batch(rx_grid, group, spacing, grid_start_prb, expected, implementation)


@functools.partial(jax.jit, static_argnames="implementation")
def _estimate_batch(
    rx_grid: Array,
    group: UeGroup,
    spacing: Array,
    grid_start_prb: Array,
    expected: Array,
    implementation: Implementation,
) -> AdaptiveEstimate:
    return map_batch_axes(
        functools.partial(_estimate, implementation),
        rx_grid=(rx_grid, grid_shape(rx_grid)[:-3]),
        group=(group, group.batch_shape),
        subcarrier_spacing=(spacing, spacing.shape),
        grid_start_prb=(grid_start_prb, grid_start_prb.shape),
        expected_frequency_offset=(expected, expected.shape[:-1]),
    )


@jax.default_matmul_precision("highest")
@jax.numpy_rank_promotion("allow")
@jax.numpy_dtype_promotion("standard")
def _estimate(
    implementation: Implementation,
    rx_grid: Array,
    group: UeGroup,
    spacing: Array,
    grid_start_prb: Array,
    expected: Array,
) -> AdaptiveEstimate:
    valid = is_receivable(count_prbs(rx_grid), group, grid_start_prb) & (spacing > 0)
    allocation = cut_allocation(rx_grid, group, grid_start_prb=grid_start_prb)
    # The preview works with variances, which have half of float32's range.
    pilots = lax.stop_gradient(on_symbols(allocation, group.dmrs.symbols, group))
    unit = jnp.maximum(abs(pilots.real), abs(pilots.imag)).max(
        where=jnp.isfinite(pilots), initial=0
    )
    seen = preview(
        implementation, allocation * (1 / jnp.where(unit < TINY, 1, unit)), group, expected
    )
    whole, level = observe(seen.symbols, group).normalised()
    kinds = cut(group)
    fewest_layers = min(layers_of_ues(group))
    sample = kinds[0].sample(len(rx_grid) * fewest_layers)
    statistics, gains = infer(whole.within(sample), seen.offsets, implementation)

    def filtered(blocks: Blocks) -> tuple[Array, Array]:
        model = Model(whole.within(blocks), statistics)
        guess = gains if blocks == sample else None
        return across_frequency(model, solve(model, guess, _NUM_STEPS, implementation))

    unit, spacing = (jnp.where(valid, x, jnp.nan) for x in (unit, spacing))
    without_boost = level / math.sqrt(group.dmrs.num_cdm_groups_without_data)
    modes, errors = (join(kinds, parts) for parts in zip(*map(filtered, kinds), strict=True))
    h, passed_on, missed = across_time(whole, statistics, modes, errors, without_boost)
    risk = offset_risk(whole, statistics.frequency_offset, seen.offsets)
    risk = jnp.repeat(risk, np.array(layers_of_ues(group)))[None, :, None, None]
    h, error_var = blend(h, passed_on[None], missed[None], risk, seen.smoothed)
    # Between the pilots, a part of the channel may move far faster than the whole.
    guessed = jnp.maximum(missed.mean(), error_var.mean() - passed_on.mean())
    trusted = guessed <= _MOST_MISSED * passed_on.mean()
    # The pilots of one PRB cannot show how the channel bends between them.
    trusted &= 1 not in (group.num_prb, group.prg_size)

    delays = statistics.tap_delays
    powers = statistics.tap_powers * statistics.mode_powers.mean(1, keepdims=True)
    shares = powers / powers.sum(-1, keepdims=True)
    delay = jnp.sum(shares * delays, axis=-1)
    doppler = jnp.where(sees_motion(whole), jnp.exp(statistics.log_doppler), 0)
    symbol_rate = spacing / symbol_period(group.extended_cp)
    return AdaptiveEstimate(
        h=h * unit,
        error_var=error_var * unit**2,
        noise_var=(statistics.noise_var * level**2 + seen.unlisted_power) * unit**2,
        variances_trusted=valid & trusted & _shows_variances(whole, statistics),
        delay=delay / spacing,
        delay_spread=jnp.sqrt(jnp.sum(shares * (delays - delay[:, None]) ** 2, axis=-1)) / spacing,
        doppler=doppler * symbol_rate,
        frequency_offset=statistics.frequency_offset * symbol_rate,
        tap_delays=delays / spacing,
        tap_powers=powers * (without_boost * unit) ** 2,
        valid=valid,
        subcarrier_spacing=spacing,
    )


def _shows_variances(observation: Observation, statistics: Statistics) -> Array:
    # Where such late echoes show, later ones may pass for the other port's, or for noise.
    late = statistics.tap_delays * comb_of(observation.dmrs).pair_spacing > _LATEST_ECHO
    late_power = jnp.sum(statistics.tap_powers, axis=1, where=late)
    num_antennas = observation.received.shape[2]
    power = jnp.sum(statistics.tap_powers, axis=1) * statistics.mode_powers.sum(axis=1)
    snr = len(observation.subcarriers) * power / statistics.noise_var
    clear = sees_motion(observation) & (snr > _CLEAR_SNR) & (late_power < statistics.noise_var / 2)
    if len(observation.dmrs.positions) < 3:
        clear &= observation.seats.taken.sum(1) * num_antennas >= _FEWEST_VALUES
    return clear.all() & (statistics.noise_var > _LEAST_NOISE)

"""From a grid to its channel, noise and UEs: the receiver's stages before detection."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core.batching import Shape, map_batch_axes
from jaxphy._core.dispatch import Implementation
from jaxphy._core.struct import Struct, static
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.grid.received import grid_shape
from jaxphy.nr.measurement.covariance import Shrinkage
from jaxphy.nr.measurement.noise import measure_covariance, reconcile
from jaxphy.nr.measurement.residual import mean_residual, measure_residual
from jaxphy.nr.measurement.signal import Signal, with_units
from jaxphy.nr.measurement.sounding import Sounding, sound
from jaxphy.nr.slot.geometry import Placed, Slot
from jaxphy.nr.slot.parts import whole
from jaxphy.nr.tracking.channel import Channel, Errors, no_errors
from jaxphy.nr.tracking.follow import follow_smoothly, follow_straight
from jaxphy.nr.tracking.smoothing import follows_motion


class Settings(NamedTuple):
    turns: bool  # whether the channel follows each UE's frequency offset
    shrinkage: Shrinkage
    implementation: Implementation


class Sounded(Struct):
    """A batch of slots, and all that is known of them before an estimator is chosen."""

    placed: Placed
    sounding: Sounding
    expected: Float32[Array, "... ue"]  # the frequency offset, in turns per symbol
    settings: Settings = static()

    @property
    def batch_shape(self) -> Shape:
        return self.expected.shape[:-1]


class Estimate(NamedTuple):
    """An estimator's result on a slot's subcarriers and groups. What it does not report is None."""

    h: Any
    error_var: Any = None
    noise_var: Any = None
    noise_trusted: Any = None
    error_trusted: Any = None


class Kind(NamedTuple):
    """Of an estimate."""

    is_default: bool  # Its positions are combined by the Wiener filter in time.
    is_wiener: bool  # Its variances tell how much of the noise it took up.


class Heard(Struct):
    """A batch of slots, ready for detection."""

    placed: Placed
    rx_grid: Array  # without leakage
    channel: Channel
    noise_var: Float32[Array, "... group"]
    residual: Float32[Array, "... group"]  # the power that the channel leaves on the pilots
    signal: Signal
    noise_trusted: Bool[Array, "... group"] | None
    error_trusted: Bool[Array, "... group"] | None
    shrinkage: Shrinkage = static()

    @property
    def batch_shape(self) -> Shape:
        return self.noise_var.shape[:-1]

    def covariance(self, slot: Slot) -> Complex64[Array, "antenna antenna prb"]:
        """Of the noise and interference in one slot of the batch."""
        noise = self.residual, self.noise_var
        return measure_covariance(
            slot, self.rx_grid, self.channel, *noise, shrinkage=self.shrinkage
        )


@functools.partial(jax.jit, static_argnames="settings")
def sound_slots(
    rx_grid: Array, placed: Placed, expected: Array, true_h: Array | None, settings: Settings
) -> Sounded:
    """`true_h` is over the slot's subcarriers."""

    def sound_one(rx_grid: Array, source: Any, origins: Array, expected: Array, h: Any) -> Sounded:
        slot, way = Slot.of(placed.replace(source=source, origins=origins)), settings.implementation
        found = sound(
            slot, rx_grid, slot.to_layers(expected), h, turns=settings.turns, implementation=way
        )
        return Sounded(slot.placed, found, expected, settings)

    return map_batch_axes(
        sound_one,
        rx_grid=(rx_grid, grid_shape(rx_grid)[: -3 - placed.has_cells]),
        **placed.batches,
        expected_frequency_offset=(expected, expected.shape[:-1]),
        h=(true_h, () if true_h is None else true_h.shape[:-4]),
    )


@functools.partial(jax.jit, static_argnames="kind")
def settle(
    sounded: Sounded,
    spacing: Array,
    noise_var: Float32[Array, "... group"] | None,
    estimate: Estimate | None = None,
    kind: Kind | None = None,
) -> Heard:
    """With the sounding's own channel, or with another estimate. `noise_var` is None if unknown."""
    ranks = Estimate(4, 4, 1, 1, 1)
    fields = zip(Estimate._fields, estimate or (), ranks, strict=False)
    return map_batch_axes(
        functools.partial(_settle, kind),
        rx_grid=(sounded, sounded.batch_shape),
        subcarrier_spacing=(spacing, spacing.shape),
        noise_var=(noise_var, () if noise_var is None else noise_var.shape[:-1]),
        **{
            f"the estimator's {name}": (x, () if x is None else x.shape[: x.ndim - rank])
            for name, x, rank in fields
        },
    )


class _Found(NamedTuple):
    channel: Channel
    residual: Array
    noise_var: Array | None
    flags: tuple[Array | None, Array | None]


def _settle(
    kind: Kind | None, sounded: Sounded, spacing: Array, known: Any, *estimate: Any
) -> Heard:
    slot, (rx_grid, _, look, residual) = Slot.of(sounded.placed), sounded.sounding
    expected = slot.to_layers(sounded.expected)
    if kind:
        found = _adopt(slot, sounded, Estimate(*estimate), kind, expected)
    else:
        found = _Found(look.channel, residual, look.noise_var, look.trust or (None, None))
        kind = Kind(*[look.trust is not None] * 2)
    channel, residual, noise_var, (noise_trusted, error_trusted) = found

    if kind.is_default and error_trusted is not None:
        error_trusted &= follows_motion(slot, channel.errors, len(channel.h))
    if known is not None:
        noise_var, noise_trusted = jnp.broadcast_to(known, residual.shape), None
    elif noise_var is None:
        noise_var = residual
    elif kind.is_wiener:
        noise_var, errors = reconcile(slot, residual, noise_var, channel.errors)
        channel = channel._replace(errors=errors)

    noise_var = jnp.where(slot.valid, jnp.where(slot.rows.num_prb > 0, noise_var, 0), jnp.nan)
    signal = with_units(slot, look.reading, look.detected, noise_var, spacing, expected)
    noise_trusted, error_trusted = (
        x if x is None else x & jnp.isfinite(noise_var) for x in (noise_trusted, error_trusted)
    )
    measured = noise_var, residual, signal, noise_trusted, error_trusted
    return Heard(sounded.placed, rx_grid, channel, *measured, sounded.settings.shrinkage)


@jax.numpy_rank_promotion("allow")
def _adopt(slot: Slot, sounded: Sounded, estimate: Estimate, kind: Kind, expected: Array) -> _Found:
    (rx_grid, _, look, _), (turns, _, way) = sounded.sounding, sounded.settings
    h, errors, rotation = estimate.h, no_errors(slot), look.reading.rotation
    if estimate.error_var is not None:
        spread = estimate.error_var.mean(axis=0)
        spread = jnp.broadcast_to(spread, (h.shape[1], spread.shape[1], h.shape[3]))
        width = SUBCARRIERS_PER_PRB * jnp.maximum(slot.rows.num_prb, 1)
        mean = whole(slot).total(spread) / width[:, None, None].astype(jnp.float32)
        errors = Errors(spread, mean, errors.passed_on, errors.missed)
    if kind.is_default:
        variances = errors.spread.mean(axis=1), errors.mean_spread.mean(axis=2)
        channel = follow_smoothly(way, slot, h, *variances, expected, turns=turns).channel
    else:
        channel = follow_straight(slot, h, errors, rotation if turns else jnp.zeros_like(rotation))
    residual = mean_residual(slot, measure_residual(way, slot, rx_grid, channel, rotation))
    return _Found(channel, residual, estimate.noise_var, estimate[3:])

"""Each UE's power, frequency offset and timing, and with them its channel on every symbol."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.dispatch import Implementation, dispatch
from jaxphy._core.phasors import turns_of
from jaxphy.nr.grid.numerology import SYMBOLS_PER_SLOT
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.kernel import kernel_obstacle
from jaxphy.nr.tracking.channel import Channel, Errors, at_positions
from jaxphy.nr.tracking.kernel import follow_with_kernel
from jaxphy.nr.tracking.lines import line_weights
from jaxphy.nr.tracking.moments import Moments, Reading, measure_moments
from jaxphy.nr.tracking.rotation import measure_rotation, resolve_turns
from jaxphy.nr.tracking.smoothing import TimeFilter, design_time_filter
from jaxphy.nr.tracking.time_codes import separate_time_codes

OfLayers = Float32[Array, "group layer"]


class Followed(NamedTuple):
    channel: Channel
    reading: Reading
    offset_chance: OfLayers


def read_channel(
    slot: Slot, h: Complex64[Array, "antenna layer _ _"], expected: OfLayers
) -> Reading:
    """`expected` is the frequency offset as far as it is known, in turns per symbol."""
    return _read(slot, measure_moments(slot, at_positions(slot, h)), expected, len(h))


def follow_smoothly(
    implementation: Implementation,
    slot: Slot,
    h: Complex64[Array, "antenna layer position subcarrier"],
    error_var: Float32[Array, "layer subcarrier"],
    mean_error: OfLayers,
    expected: OfLayers,
    *,
    turns: bool,
) -> Followed:
    """By a Wiener filter. Unless it `turns`, the offset is measured but not followed."""
    if slot.limits.max_dmrs_length == 2 and turns:
        h = separate_time_codes(slot, h, read_channel(slot, h, expected).rotation)
    reading, found = dispatch(
        implementation,
        slot,
        h,
        mean_error,
        expected,
        xla=functools.partial(_follow_with_xla, turns=turns),
        kernel=functools.partial(follow_with_kernel, turns=turns),
        obstacle=kernel_obstacle(slot, h),
    )
    errors = Errors(error_var[:, None], mean_error[..., None], found.passed_on, found.missed)
    return Followed(Channel(h, found.weights, errors), reading, found.offset_chance)


def follow_straight(slot: Slot, h: Array, errors: Errors, rotation: OfLayers) -> Channel:
    is_complete = h.shape[2] == SYMBOLS_PER_SLOT
    return Channel(h, None if is_complete else line_weights(slot, rotation), errors)


def _follow_with_xla(
    slot: Slot, h: Array, error_var: OfLayers, expected: OfLayers, *, turns: bool
) -> tuple[Reading, TimeFilter]:
    moments = measure_moments(slot, h)
    reading = _read(slot, moments, expected, len(h))
    offsets = (x if turns else jnp.zeros_like(x) for x in (expected, reading.rotation))
    return reading, design_time_filter(slot, moments, error_var, *offsets, num_antennas=len(h))


def _read(slot: Slot, moments: Moments, expected: OfLayers, num_antennas: int) -> Reading:
    roughly = resolve_turns(slot, moments.correlation, expected, num_antennas=num_antennas)
    power = jnp.trace(moments.correlation, axis1=2, axis2=3).real
    return Reading(
        power / slot.rows.num_positions[:, None].astype(jnp.float32),
        measure_rotation(slot, moments.correlation, roughly),
        turns_of(moments.step),
    )

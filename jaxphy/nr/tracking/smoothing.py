"""From estimates with a known error at the DM-RS positions to every symbol, by a Wiener filter.

Straight lines pass all the noise of the positions on. Here the slope and the curvature over the
positions are each kept as far as they stand out from that noise. Fading turns the channel too, so
the filter is a mean over Doppler shifts and over two offsets: the expected and the measured one.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core.phasors import TINY, phasor, squared_magnitude
from jaxphy.nr.coding.packed import take
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import count, map_entries, stage
from jaxphy.nr.tracking.channel import Errors
from jaxphy.nr.tracking.moments import Moments
from jaxphy.nr.tracking.motion import DOPPLERS, LOG_PRIOR, mode_basis, motion, slope_per_offset
from jaxphy.nr.tracking.patterns import (
    Pattern,
    padded,
    pattern_numbers,
    position_times,
    possible_patterns,
)
from pallas_kernels.shared import time_filter as method
from pallas_kernels.shared.time_filter import FIRST_OUTPUT, LEAST_POWER, Tables

# To take a large offset for fast fading costs far more than the reverse.
_CAUTION = np.log(4 + 4 * (DOPPLERS / 0.028) ** 6).astype(np.float32)
_MOST_MISSED = 0.03  # of the error. Beside a direct path, the rest moves far faster than the whole.
# By the number of positions: with fewer layers times antennas, a fast channel can look still.
_FEWEST_VALUES = np.array([0, 2**30, 4, 2, 2], np.int32)


class TimeFilter(NamedTuple):
    """Of each layer's UE."""

    weights: Complex64[Array, "group layer 14 position"]
    passed_on: Float32[Array, "group layer 14"]  # the share of the error at the positions
    missed: Float32[Array, "group layer 14"]  # of one layer's power
    offset_chance: Float32[Array, "group layer"]  # that the offset is the measured one


@stage
@jax.default_matmul_precision("highest")
def design_time_filter(
    slot: Slot,
    moments: Moments,
    error_var: Float32[Array, "group layer"],
    expected: Float32[Array, "group layer"],
    measured: Float32[Array, "group layer"],
    *,
    num_antennas: int,
) -> TimeFilter:
    """`expected` and `measured` are the frequency offset, in turns per symbol."""
    rows, layers, noise = slot.rows, slot.layers, slot.sum_over_ue(error_var)
    power = jnp.trace(moments.correlation, axis1=2, axis2=3).real
    unit = lax.stop_gradient(1 / jnp.maximum(power + noise, TINY))
    coherence = lax.stop_gradient(abs(moments.step) / jnp.maximum(moments.step_power, TINY))
    width = (SUBCARRIERS_PER_PRB * rows.num_prb[:, None]).astype(jnp.float32)
    num_values = method.num_values(coherence, width, num_antennas * layers.num_in_ue)
    tables = tables_for(slot)
    of_groups = (
        pattern_numbers(slot),
        rows.dmrs_positions[:, 0],
        rows.num_positions,
        position_times(slot),
    )

    def design(group: Array, *of_layer: Array) -> TimeFilter:
        group = group if len(slot.place) > 1 else jnp.int32(0)
        pattern, first, num_positions, times = (take(x, group) for x in of_groups)
        return _design(_select(tables, pattern, first), num_positions, times, *of_layer)

    found = map_entries(
        slot,
        design,
        layers.in_use,
        jnp.indices(unit.shape, jnp.int32)[0],
        moments.correlation * unit[..., None, None],
        noise * unit,
        jnp.stack([expected, measured], axis=2),
        num_values,
    )
    return found._replace(missed=found.missed / (unit * layers.num_in_ue)[..., None])


def follows_motion(slot: Slot, errors: Errors, num_antennas: int) -> Bool[Array, " group"]:
    """Whether the positions show the motion so well that `missed`, a guess, does not matter."""
    layers, fewest = slot.layers, take(_FEWEST_VALUES, slot.rows.num_positions)
    missed, passed_on = (
        x.mean(axis=2) for x in (errors.missed, errors.mean_spread * errors.passed_on)
    )
    shown = (num_antennas * layers.num_in_ue >= fewest[:, None]) & (
        missed <= _MOST_MISSED * passed_on
    )
    return jnp.all(shown | ~layers.in_use, axis=1)


def tables_for(slot: Slot) -> Tables:
    return _tables(possible_patterns(slot), slot.limits.max_positions)


@functools.cache
def _tables(patterns: tuple[Pattern, ...], width: int) -> Tables:
    def of_pattern(times: tuple[float, ...]) -> tuple[np.ndarray, ...]:
        own = motion(times, len(times), range(FIRST_OUTPUT, SYMBOLS_PER_SLOT))
        return (
            padded(mode_basis(times), width, 0, 1),
            np.array(slope_per_offset(times) if len(times) > 1 else 1, np.float32),
            padded(own.powers.T, width, 0),
            padded(own.interpolation.transpose(1, 2, 0), width, 1),
            own.unexplained.T,
        )

    each = zip(*(of_pattern(pattern.times) for pattern in patterns), strict=True)
    return Tables(LOG_PRIOR, _CAUTION, *map(np.stack, each))


def _select(tables: Tables, pattern: Array, first_symbol: Array) -> Tables:
    """One pattern's, on the symbols of the slot."""
    outputs = count(SYMBOLS_PER_SLOT) - first_symbol - FIRST_OUTPUT
    whole = (take(table, pattern) for table in tables[2:5])
    return Tables(*tables[:2], *whole, *(take(table, pattern, outputs) for table in tables[5:]))


def _design(
    tables: Tables,
    num_positions: Array,
    times: Float32[Array, " position"],
    correlation: Complex64[Array, "position position"],
    noise: Float32[Array, ""],
    offsets: Float32[Array, "2"],
    num_values: Float32[Array, ""],
) -> TimeFilter:
    """The axes are offset (o), mode (m), Doppler shift (d), position (p, q) and symbol (t)."""
    to_modes = phasor(-offsets[:, None, None] * times[:, None]) * tables.basis
    energy = jnp.einsum("opm,pq,oqm->om", to_modes, correlation, to_modes.conj()).real
    energy, noise = jnp.maximum(energy, LEAST_POWER)[..., None], jnp.maximum(noise, LEAST_POWER)
    mean = energy[:, 0]
    signal = mean[:, None] * tables.powers

    cost = method.mode_cost(energy, signal, noise)[:, 1:].sum(axis=1) + jnp.log(mean + noise)
    slope_var = signal[1, min(1, len(times) - 1)] + noise
    departure, unit = offsets[1] - offsets[0], tables.slope_per_offset
    prior = method.offset_prior(departure, slope_var, mean[1], num_values, unit)
    log_odds = tables.log_prior - num_values * cost + jnp.stack([0 * prior, prior])
    chance = jax.nn.softmax(log_odds, axis=None)[1].sum()
    odds = jax.nn.softmax(log_odds - np.outer(np.float32([1, 0]), tables.caution), axis=None)
    # One position shows no motion: it has the expected offset, and the least Doppler shift.
    odds = jnp.where(num_positions == 1, jnp.zeros_like(odds).at[0, 0].set(1), odds)

    kept = jnp.where(count(len(times))[:, None] == 0, 1, signal / (signal + noise))
    slower = count(len(DOPPLERS)) - jnp.where(num_positions == 2, method.SLOWER_WITH_TWO, 0)
    interpolation = jnp.take(tables.interpolation, jnp.maximum(slower, 0), axis=2, mode="clip")
    turns = phasor(offsets[:, None, None] * np.arange(SYMBOLS_PER_SLOT, dtype=np.float32)[:, None])

    def mix(shares: Array) -> Complex64[Array, "14 position"]:
        of_modes = turns * jnp.einsum("od,omd,tmd->otm", odds, shares, interpolation)
        return jnp.einsum("otm,opm->tp", of_modes, to_modes)

    share = jnp.einsum("od,omd,tmd->t", odds, kept, interpolation**2)
    # The mixed curve is not the best one for any channel, so it misses more than that would.
    curve = jnp.einsum("tp,opm->otm", mix(jnp.ones_like(kept)), to_modes.conj()) * turns.conj()
    bent = squared_magnitude(curve[..., None] - tables.interpolation) * tables.powers
    missed = jnp.einsum("od,otd->t", odds * mean, tables.unexplained + bent.sum(axis=2))
    passed_on = method.passed_on(share, num_positions.astype(jnp.float32), noise, mean[1])
    return TimeFilter(mix(kept), passed_on, missed, jnp.where(num_positions == 1, 0, chance))

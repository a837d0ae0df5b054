"""Each UE's frequency offset, in turns per symbol, from its estimates at the DM-RS positions.

The turn between two positions is known only up to whole turns. Where the gaps between positions
differ, a wrong number of turns leaves a bend in the phase, which fading seldom imitates.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import phasor, turns_of
from jaxphy.nr.coding.packed import take
from jaxphy.nr.slot.geometry import Slot
from jaxphy.nr.slot.parts import map_entries, stage
from jaxphy.nr.tracking.patterns import Pattern, padded, pattern_numbers, possible_patterns

_DEPARTURES = np.linspace(-0.3, 0.3, 121, dtype=np.float32)  # ±8.4 kHz at 30 kHz
_USUAL_DEPARTURE = 0.03  # Larger ones are less likely.
# In log odds, where 7 kHz costs 8.5. A jump fits any phase, which gains a little with each value.
_COST_OF_JUMP, _COST_FOR_EACH_VALUE = 12.0, 1.2
_LEAST_JUMP = 0.005  # as a misfit. The leakage of a true offset bends the phase nearly this much.
_DOPPLERS = np.geomspace(0.004, 0.064, 5)
_NOISES = np.geomspace(1e-4, 10, 11)  # in the estimates, against the channel's power


@stage
def resolve_turns(
    slot: Slot,
    correlation: Complex64[Array, "group layer position position"],
    expected: Float32[Array, "group layer"],
    *,
    num_antennas: int,
) -> Float32[Array, "group layer"]:
    """Of the offsets that fit, roughly the likeliest about `expected`."""
    patterns, rows = possible_patterns(slot), slot.rows
    unequal = np.array([pattern.has_unequal_gaps for pattern in patterns])
    if not unequal.any():
        return expected
    tables, number = _tables(patterns, slot.limits.max_positions), pattern_numbers(slot)

    def choose(group: Array, correlation: Array, expected: Array, count: Array) -> Array:
        inverses, log_determinants = (take(table, take(number, group)) for table in tables)
        positions, exists = take(rows.dmrs_positions, group), take(slot.has_position, group)
        return _likely_departure(
            inverses, log_determinants, positions, exists, correlation, expected, count
        )

    # Independent values in a UE's estimate. More PRBs of a flat channel add only noise.
    across_band = jnp.minimum(1 + rows.num_prb[:, None].astype(jnp.float32) / 4, 2)
    count = num_antennas * across_band * slot.layers.num_in_ue
    needed = slot.layers.in_use & take(unequal, number)[:, None]
    group, seen = (
        jnp.indices(needed.shape, jnp.int32)[0],
        lax.stop_gradient((correlation, expected)),
    )
    return expected + jnp.where(needed, map_entries(slot, choose, needed, group, *seen, count), 0)


@jax.numpy_rank_promotion("allow")
@jax.numpy_dtype_promotion("standard")
def measure_rotation(
    slot: Slot,
    correlation: Complex64[Array, "group layer position position"],
    roughly: Float32[Array, "group layer"],
) -> Float32[Array, "group layer"]:
    """The nearest offset that fits. One position shows none."""
    gaps = jnp.maximum(jnp.diff(slot.rows.dmrs_positions), 1).astype(jnp.float32)[:, None]
    steps = jnp.diagonal(correlation, -1, axis1=2, axis2=3)
    turns = turns_of(steps * phasor(-roughly[..., None] * gaps)) / gaps
    total = jnp.where(slot.has_position[:, None, 1:], turns, 0).sum(axis=2)
    return roughly + total / jnp.maximum(slot.rows.num_positions[:, None] - 1, 1).astype(
        jnp.float32
    )


def _likely_departure(
    inverses: Array,
    log_determinants: Array,
    positions: Array,
    exists: Array,
    correlation: Array,
    expected: Array,
    count: Array,
) -> Array:
    """Weigh each by the likelihood of its best Doppler shift and noise, at any power."""
    num_positions = exists.sum(dtype=jnp.float32)
    power = jnp.trace(correlation).real
    lags = (positions[:, None] - positions).astype(jnp.float32)
    correlation /= jnp.where(power > 0, power, 1)
    turned = correlation * phasor(-(expected + _DEPARTURES)[:, None, None] * lags)
    # The last candidate is in tune, but its phase has jumped, as an amplifier can make it do.
    jumped = abs(correlation) + _LEAST_JUMP / num_positions * jnp.diag(exists)
    at_rest = jnp.concatenate([turned.real, jumped[None]])
    misfit = jnp.einsum("dpq,hpq->dh", at_rest, inverses, precision="highest")
    cost = log_determinants + num_positions * jnp.log(jnp.maximum(misfit, 1e-6))
    of_offsets = 2 * np.log1p((_DEPARTURES / _USUAL_DEPARTURE) ** 2)
    prior = jnp.append(of_offsets, _COST_OF_JUMP + _COST_FOR_EACH_VALUE * count)
    return jnp.pad(_DEPARTURES, (0, 1))[jnp.argmin(count * cost.min(axis=1) + prior)]


@functools.cache
def _tables(patterns: tuple[Pattern, ...], width: int) -> tuple[np.ndarray, np.ndarray]:
    inverses, log_determinants = zip(*(_covariances(x.positions) for x in patterns), strict=True)
    return np.stack([padded(x, width, 1, 2) for x in inverses]), np.stack(log_determinants)


def _covariances(positions: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The inverse and the log determinant for each pair of a Doppler shift and a noise level."""
    lags = np.subtract.outer(positions, positions)
    fading = scipy.special.j0(2 * math.pi * _DOPPLERS[:, None, None, None] * lags)
    covariances = (fading + _NOISES[:, None, None] * np.eye(len(lags))).reshape(-1, *lags.shape)
    inverses, log_determinants = np.linalg.inv(covariances), np.linalg.slogdet(covariances)[1]
    return inverses.astype(np.float32), log_determinants.astype(np.float32)

"""From estimates with a known error at the DM-RS positions to every symbol, by a Wiener filter.

Straight lines pass all the noise of the positions on. Here the slope and the curvature over the
positions are each kept as far as they stand out from that noise. Fading turns the channel too, so
the filter is a mean over Doppler shifts and over two offsets: the expected and the measured one.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core.phasors import TINY, phasor, squared_magnitude
from jaxphy.nr.estimation.motion import DOPPLERS, LOG_PRIOR, mode_basis, motion, slope_per_offset
from jaxphy.nr.estimation.rotation import correlate_positions
from jaxphy.nr.estimation.time_codes import separate_time_codes
from jaxphy.nr.grid.group import UeGroup, layers_of_ues, sum_over_ues
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT

_MOST_VALUES = 32  # The error is not known well enough to trust more.
_LEAST_LASTING = 0.2  # of the error
_ODDS_OF_OFFSET = 0.5  # against a UE that has the expected one
_USUAL_OFFSET = 0.02  # in turns per symbol
# To take a large offset for fast fading costs far more than the reverse.
_CAUTION = np.outer([1, 0], np.log(4 + 4 * (DOPPLERS / 0.028) ** 6)).astype(np.float32)
# Two positions only imply a curvature. A slot in a fade seems faster than it is, and such slots
# are the ones that fail, so the curve is that of 0.57 times the Doppler shift.
_SLOWER = np.maximum(np.arange(len(DOPPLERS)) - 8, 0)
_MOST_MISSED = 0.03  # of the error. Beside a direct path, the rest moves far faster than the whole.
# By the number of positions: with fewer layers times antennas, a fast channel can look still.
_FEWEST_VALUES = {1: math.inf, 2: 4}


class Smoothed(NamedTuple):
    h: Complex64[Array, "antenna layer 14 subcarrier"]
    passed_on: Float32[Array, "1 layer 14 subcarrier"]  # of the error at the positions
    missed: Float32[Array, "1 layer 14 1"]  # the motion that they cannot show
    offset_chance: Float32[Array, " ue"]  # that the offset is the measured one

    @property
    def error_var(self) -> Array:
        return self.passed_on + self.missed


class _Filter(NamedTuple):
    """Of one UE."""

    weights: Complex64[Array, "14 position"]
    passed_on: Float32[Array, "14"]  # as a share
    missed: Float32[Array, "14"]
    offset_chance: Float32[Array, ""]


@jax.default_matmul_precision("highest")
@jax.numpy_rank_promotion("allow")
@jax.numpy_dtype_promotion("standard")
def smooth_time(
    h: Complex64[Array, "antenna layer position subcarrier"],
    error_var: Float32[Array, "1 layer 1 subcarrier"],
    expected: Float32[Array, " ue"],
    measured: Float32[Array, " ue"],
    group: UeGroup,
) -> Smoothed:
    """`expected` and `measured` are each UE's frequency offset, in turns per symbol."""
    layers, dmrs = np.array(layers_of_ues(group), np.int32), group.dmrs
    ue = np.repeat(np.arange(len(layers), dtype=np.int32), layers)
    # The estimate of a double symbol is that of its middle.
    times = tuple(position + (dmrs.length - 1) / 2 for position in dmrs.positions)
    h = separate_time_codes(h, measured, group)
    correlation = correlate_positions(h, group)
    noise = sum_over_ues(error_var.mean(axis=(0, 2, 3)), group)
    power = jnp.trace(correlation, axis1=1, axis2=2).real
    unit = lax.stop_gradient(1 / jnp.maximum(power + noise, TINY))

    offsets = jnp.stack([expected, measured], axis=1)
    weights, passed_on, missed, chance = jax.vmap(lambda *each: _design(times, *each))(
        correlation * unit[:, None, None], noise * unit, offsets, _num_values(h, group)
    )
    # As plain sums these fuse into the one pass that uses them.
    terms = [weights[ue, :, i, None] * h[:, :, None, i] for i in range(len(times))]
    missed /= (unit * layers)[:, None]
    errors = error_var * passed_on[ue, :, None], missed[None, ue, :, None]
    return Smoothed(sum(terms[1:], terms[0]), *errors, chance)


def follows_motion(smoothed: Smoothed, group: UeGroup) -> Bool[Array, "..."]:
    """Whether the positions show the motion so well that `missed`, a guess, does not matter."""
    missed, passed_on = (x.mean(axis=(-4, -2, -1)) for x in (smoothed.missed, smoothed.passed_on))
    num_values = smoothed.h.shape[-4] * min(layers_of_ues(group))
    shown = num_values >= _FEWEST_VALUES.get(len(group.dmrs.positions), 2)
    return shown & jnp.all(missed <= _MOST_MISSED * passed_on, axis=-1)


def _design(
    times: tuple[float, ...],
    correlation: Complex64[Array, "position position"],
    noise: Float32[Array, ""],
    offsets: Float32[Array, "2"],
    count: Float32[Array, ""],
) -> _Filter:
    tables, offsets = motion(times, len(times)), offsets[:, None, None]
    to_modes = phasor(-offsets * np.array(times, np.float32)[:, None]) * mode_basis(times)
    energy = jnp.einsum("opm,pq,oqm->om", to_modes, correlation, to_modes.conj()).real
    energy, noise = jnp.maximum(energy[:, None], 1e-12), jnp.maximum(noise, 1e-12)
    mean = energy[..., 0]
    signal = mean[..., None] * tables.powers
    if len(times) == 1:
        # One position shows no motion: it has the expected offset, and the least Doppler shift.
        odds, chance = jnp.zeros(_CAUTION.shape, jnp.float32).at[0, 0].set(1), jnp.float32(0)
    else:
        cost = (jnp.log(signal + noise) + energy / (signal + noise))[..., 1:].sum(axis=2)
        # An offset that was fitted to the slot must gain more than any such fit would.
        doubt = jnp.sqrt((signal[1, :, 1] + noise) / (2 * count * mean[1]))
        prior = _offset_prior(offsets[1, 0] - offsets[0, 0], doubt / slope_per_offset(times))
        log_odds = LOG_PRIOR - count * (cost + jnp.log(mean + noise))
        log_odds += jnp.stack([0 * prior, prior])
        chance = jax.nn.softmax(log_odds, axis=None)[1].sum()
        odds = jax.nn.softmax(log_odds - _CAUTION, axis=None)

    kept = jnp.where(np.arange(len(times)) == 0, 1, signal / (signal + noise))
    interpolation = tables.interpolation[_SLOWER] if len(times) == 2 else tables.interpolation
    turns = phasor(offsets * np.arange(SYMBOLS_PER_SLOT, dtype=np.float32)[:, None])

    def mix(shares: Array) -> Complex64[Array, "14 position"]:
        of_modes = turns * jnp.einsum("od,odm,dtm->otm", odds, shares, interpolation)
        return jnp.einsum("otm,opm->tp", of_modes, to_modes)

    passed_on = jnp.einsum("od,odm,dtm->t", odds, kept, interpolation**2)
    # What the filter across frequency lost is the same at every position, and does not average.
    lasting = jnp.minimum(_LEAST_LASTING + len(times) * noise / mean[1], 1)
    # The mixed curve is not the best one for any channel, so it misses more than that would.
    curve = jnp.einsum("tp,opm->otm", mix(jnp.ones_like(kept)), to_modes.conj()) * turns.conj()
    departure = squared_magnitude(curve[:, None] - tables.interpolation) * tables.powers[:, None]
    missed = jnp.einsum("od,odt->t", odds * mean, tables.unexplained + departure.sum(axis=3))
    return _Filter(mix(kept), lasting + (1 - lasting) * passed_on, missed, chance)


def _offset_prior(departure: Array, doubt: Array) -> Array:
    """The log odds that the offset lies within `doubt` of the measured one."""
    share = doubt / (_USUAL_OFFSET + doubt) / (1 + (departure / _USUAL_OFFSET) ** 2)
    return math.log(_ODDS_OF_OFFSET) + jnp.log(share)


def _num_values(h: Array, group: UeGroup) -> Float32[Array, " ue"]:
    """How many of a UE's values are independent, by how much neighbouring subcarriers differ."""
    # Pairs stay within a PRB, as a precoder may change between two.
    by_prb = lax.stop_gradient(h).reshape(*h.shape[:-1], -1, SUBCARRIERS_PER_PRB)
    lower, upper = by_prb[..., :-1], by_prb[..., 1:]
    common, power = (
        sum_over_ues(x.mean(axis=(0, 2, 3, 4)), group)
        for x in (lower * upper.conj(), (squared_magnitude(lower) + squared_magnitude(upper)) / 2)
    )
    change = jnp.maximum(1 - (abs(common) / jnp.maximum(power, TINY)) ** 2, 0)
    across_band = jnp.sqrt(1 + 2 * h.shape[-1] ** 2 * change)
    count = len(h) * np.array(layers_of_ues(group), np.float32) * across_band
    return jnp.minimum(count, _MOST_VALUES)

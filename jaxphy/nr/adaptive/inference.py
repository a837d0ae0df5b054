"""Inferring a group's statistics from its pilots, with no more work than the slot needs."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float32, Int32

from jaxphy._core.branches import choose, repeat, update_if
from jaxphy._core.numerics import own_numerics
from jaxphy.nr.adaptive.blocks import WINDOW_PRB, count_windows, fewest_windows, window
from jaxphy.nr.adaptive.coupling import Coupling, extra_steps
from jaxphy.nr.adaptive.doppler import Offsets, at_doppler, motion_tables
from jaxphy.nr.adaptive.first_guess import first_guess
from jaxphy.nr.adaptive.model import (
    Model,
    Statistics,
    Taps,
    Transfer,
    no_gains,
    to_symbols,
    waves_of,
)
from jaxphy.nr.adaptive.observation import NARROW_PRB, Observation
from jaxphy.nr.adaptive.spectrum import periodogram
from jaxphy.nr.adaptive.spreading import (
    Modes,
    Timing,
    despread,
    each_symbol,
    from_modes,
    send,
    to_modes,
)
from jaxphy.nr.adaptive.taps import count_taps, place_taps
from jaxphy.nr.adaptive.updates import Solved, updated
from jaxphy.nr.adaptive.wiener import Filter, noise_of_antennas, separate

_NARROW_ROUNDS = 6
# On a wide band, a higher SNR shows more detail. By `Coupling.pick`.
_WIDE_ROUNDS = 4, 6, 10
_NUM_STEPS = 2  # of the joint filter in a round, and one more on a narrow window
_CLEANING_ROUND = 1  # after which layers that leak a little are taken off each other
_FIRST_DOPPLER = 0.01
_FIRST_EXTRA_NOISE = 3e-3  # A rough profile at a high SNR would take many more steps to solve.
_EXTRA_PILOTS = 300.0  # With more, the first profile is less rough.
_MOST_NOISE = 5.0  # against what the default estimator leaves of the pilots
_MOST_PATHS = 75.0  # for the taps to follow


class Inferred(NamedTuple):
    statistics: Statistics
    num_windows: Int32[Array, ""]  # that the statistics suit
    # Of the pilots that were learned from. They are zero if there are several windows.
    gains: Taps | None  # a guess
    matched: Taps | None  # on a wide allocation


class _Round(NamedTuple):
    statistics: Statistics
    gains: Taps
    filtered_with: Statistics  # the older ones that gave the gains
    num_paths: Float32[Array, ""]  # the most that a UE has shown


class _Attempt(NamedTuple):
    last: _Round
    matched: Taps | None
    num_windows: Int32[Array, ""]
    used_windows: Int32[Array, ""]  # by `last`
    wants_another: Bool[Array, ""]


def infer(whole: Observation, offsets: Offsets, default_noise: Array) -> Inferred:
    """It starts again where the first attempt shows that it must.

    Another UE's sequence is noise to the first guess and hides weak paths, until it is cancelled.
    And a wide channel may have more paths than there are taps: a narrower window resolves fewer.
    """
    (num_ues, num_modes), num_taps = whole.shape_of_modes[:2], count_taps(whole)
    shapes = (num_ues, num_taps), (num_ues, num_modes), (num_ues,), ()
    taps, modes, ues, one = (jnp.ones(shape, jnp.float32) for shape in shapes)
    blank = Statistics(taps, taps, modes, ues, ues, one)
    first = _Round(blank, no_gains(whole, num_taps), blank, one)
    most = 1 + (num_ues > 1) + (whole.room > WINDOW_PRB)

    def attempt(index: Array, old: _Attempt, *operands: Any) -> _Attempt:
        if most == 1:
            return _attempt(old, index, *operands)
        return update_if(old.wants_another, _attempt, old, index, *operands)

    matched, fewest = first.gains if whole.room > NARROW_PRB else None, fewest_windows(whole)
    start = _Attempt(first, matched, fewest, fewest, jnp.bool(True))
    found = repeat(most, most, attempt, start, whole, offsets, default_noise)
    known = choose(
        found.num_windows == 1, (found.last.gains, found.matched), (first.gains, matched)
    )
    return Inferred(found.last.statistics, found.num_windows, *known)


@own_numerics
def _attempt(
    old: _Attempt,
    index: Array,
    whole: Observation,
    offsets: Offsets,
    default_noise: Array,
) -> _Attempt:
    last, matched, num_windows, used_windows, wanted = old
    observation = _middle_window(whole, num_windows)
    timing, in_window = to_symbols(observation, offsets.measured)[:, :, :1], observation.weights > 0
    alone = despread(observation, timing, observation.heard, in_window.astype(jnp.float32))
    if len(alone) > 1:
        cancels = (index > 0) & whole.seats.mixes_sequences
        before = Model(_middle_window(whole, used_windows), last.filtered_with)
        others = cancels, timing, in_window & (before.observation.weights > 0), before, last.gains
        alone = update_if(cancels, _without_others, alone, *others)
    start = _start(observation, alone[:, 0], offsets)
    coupling = Coupling.of(Model(observation, start))
    extra = _FIRST_EXTRA_NOISE * (1 - observation.resolves(_EXTRA_PILOTS))
    start = start._replace(noise_var=start.noise_var + coupling.entangled * extra)
    first = choose(wanted, _Round(start, jnp.zeros_like(last.gains), start, jnp.float32(0)), last)
    num_rounds: Array | int = _NARROW_ROUNDS
    pilots = None
    if whole.room > NARROW_PRB:
        is_narrow = observation.num_prb <= NARROW_PRB
        num_rounds = jnp.where(is_narrow, num_rounds, coupling.pick(*_WIDE_ROUNDS))
        pilots = despread(observation, each_symbol(whole), observation.heard, observation.weights)
    operands = observation, offsets, coupling, wanted * num_rounds
    last, pilots = repeat(num_rounds, max(_WIDE_ROUNDS), _round, (first, pilots), *operands)
    if pilots is not None:
        model = Model(observation, last.statistics)
        matched = to_modes(model.timing_apart, waves_of(model, observation.comb).match(pilots))
        matched = choose(wanted, matched, old.matched)

    misses = unexplained(last.statistics.noise_var, default_noise) > 0
    crowded = wanted & ((last.num_paths > _MOST_PATHS) | misses)
    needed = jnp.maximum(crowded * count_windows(whole.num_prb), num_windows)
    again = (needed > num_windows) | ((index == 0) & whole.seats.mixes_sequences)
    return _Attempt(last, matched, needed, num_windows, again)


def _middle_window(whole: Observation, num_windows: Array) -> Observation:
    return window(whole, (num_windows - 1) // 2, num_windows)


@own_numerics
def _without_others(
    old: Modes, wanted: Array, timing: Timing, weights: Array, model: Model, gains: Taps
) -> Modes:
    """`old` was despread with that timing and those weights."""
    observation, weights = model.observation, weights.astype(jnp.float32)
    channel = waves_of(model, observation.comb).add_up(gains)
    own = from_modes(to_modes(timing, model.timing.swapaxes(2, 3)).swapaxes(2, 3), channel)
    everyone = despread(observation, timing, send(observation, model.timing, channel), weights)
    return jnp.where(wanted, old + own * weights - everyone, old)


def _start(observation: Observation, mean_mode: Array, offsets: Offsets) -> Statistics:
    guess = first_guess(observation, mean_mode)
    delays, powers, noise_var = place_taps(observation, periodogram(observation, mean_mode), guess)
    log_doppler = jnp.full_like(offsets.measured, math.log(_FIRST_DOPPLER))
    mode_powers = at_doppler(motion_tables(observation).powers, log_doppler)
    return Statistics(delays, powers, mode_powers, log_doppler, offsets.measured, noise_var)


@own_numerics
def _round(
    index: Array,
    old: tuple[_Round, Modes | None],
    observation: Observation,
    offsets: Offsets,
    coupling: Coupling,
    num_rounds: Array,
) -> tuple[_Round, Modes | None]:
    """A wide allocation keeps its despread and weighted pilots from round to round."""
    state, pilots = old
    model, wanted = Model(observation, state.statistics), index < num_rounds
    lone = Filter.of(model)
    if pilots is None:
        solved = _solve_jointly(model, lone, state.gains)
    else:
        solved, is_joint = _solve_apart(model, lone, pilots), wanted & coupling.entangled
        solved = update_if(is_joint, _or_jointly, solved, is_joint, model, lone, state.gains)
        cleans = wanted & coupling.leaks & ~is_joint & (index == _CLEANING_ROUND)
        pilots = update_if(cleans, _clean, pilots, cleans, model, solved.whitened)
    # Taps that are too few gather about the strongest paths, so a later count may be lower.
    num_paths = jnp.maximum(_count_paths(model, lone), state.num_paths)
    statistics, gains = updated(model, lone, solved, offsets), model.scale * solved.whitened
    return choose(wanted, _Round(statistics, gains, state.statistics, num_paths), state), pilots


@own_numerics
def _clean(pilots: Modes, wanted: Array, model: Model, whitened: Taps) -> Modes:
    timing, weights = each_symbol(model.observation), model.observation.weights
    return _without_others(pilots, wanted, timing, weights, model, model.scale * whitened)


def _solve_apart(model: Model, lone: Filter, pilots: Modes) -> Solved:
    """The noise stays as the periodogram showed it."""
    both = waves_of(model, model.observation.comb).match_with_slope(pilots)
    matched, slope = jnp.unstack(to_modes(model.timing_apart, jnp.moveaxis(both, 1, -2)), axis=-2)
    whitened = lone.apply(model.scale * matched)
    # The slopes change their sign when transposed.
    toward = slope + lone.times(model.scale * whitened, lone.slopes)
    return Solved(whitened, toward, model.statistics.noise_var)


def _solve_jointly(model: Model, lone: Filter, guess: Taps) -> Solved:
    observation = model.observation
    is_narrow = observation.room <= NARROW_PRB or observation.num_prb <= NARROW_PRB
    num_steps = _NUM_STEPS + is_narrow + extra_steps(model)
    whitened, residual = separate(model, lone, guess * (1 / model.scale), num_steps)
    noise_var = noise_of_antennas(model, lone, residual)
    return Solved(whitened, Transfer.of(model).slope(residual), observation.live_mean(noise_var))


@own_numerics
def _or_jointly(apart: Solved, wanted: Array, model: Model, lone: Filter, guess: Taps) -> Solved:
    return choose(wanted, _solve_jointly(model, lone, guess), apart)


def unexplained(noise_var: Array, default_noise: Array) -> Float32[Array, ""]:
    """The power of paths that pass for noise here, and that the default estimator follows."""
    return jnp.maximum(noise_var - _MOST_NOISE * default_noise, 0)


def _count_paths(model: Model, lone: Filter) -> Float32[Array, ""]:
    """Those above the noise that the pilots resolve. Taps that gather about one path share it."""
    observation, powers = model.observation, model.statistics.tap_powers
    # On a GPU, the overlaps take twice as long if they are found within this sum.
    overlaps = lax.optimization_barrier(lone.overlaps)[:, 0]
    nearby = jnp.sum((overlaps / observation.num_pilots) ** 2 * powers[:, None], axis=-1)
    counts = jnp.sum(lone.kept[:, 0] * powers / nearby, axis=-1)
    return counts.max(where=observation.seats.in_use, initial=0)

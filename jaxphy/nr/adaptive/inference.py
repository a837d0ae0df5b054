"""Inferring the statistics: each round filters the slot, and moves them toward what it showed."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float32

from jaxphy._core.dispatch import Implementation
from jaxphy._core.phasors import squared_magnitude
from jaxphy.nr.adaptive.doppler import (
    Offsets,
    at_doppler,
    likely_offset,
    likely_speed,
    motion_tables,
)
from jaxphy.nr.adaptive.first_guess import LEAST_NOISE, first_guess
from jaxphy.nr.adaptive.model import Model, Statistics, Taps, no_gains, overlap
from jaxphy.nr.adaptive.observation import AtPilots, Observation
from jaxphy.nr.adaptive.taps import place_taps
from jaxphy.nr.adaptive.wiener import Posterior, solve
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB

_NUM_ROUNDS = 6
_WIDE_PRB = 32  # Beyond this, layers leak little into each other, and a round needs fewer steps.
_FIRST_DOPPLER = 0.01
_FIRST_EXTRA_NOISE = 3e-3  # A rough profile at a high SNR would take many more steps to solve.
# In degrees of freedom. With few the slot's noise must not outvote the guess; with many the steps
# can be longer, by up to `_EAGERNESS`.
_FEW, _MANY = 20.0, 100.0
_EAGERNESS = 0.5
_NEGLIGIBLE = 1e-5  # degrees of freedom of a snapshot: far above their rounding error
_SETTLED_SNR = 20.0  # A tap much weaker than this, over all its pilots, hardly moves.


def infer(
    observation: Observation, offsets: Offsets, implementation: Implementation
) -> tuple[Statistics, Taps]:
    """Return the statistics, and the gains of the last round."""
    despread = observation.despread(observation.received)
    inferred = _infer_from(observation, despread, offsets, implementation)
    if len(observation.sent) == 1:
        return inferred

    def again() -> tuple[Statistics, Taps]:
        """Another UE's sequence is noise to the first guess, and hides weak paths. Cancel it."""
        model = Model(observation, inferred[0])
        h = model.channel(inferred[1] * (1 / model.scale))
        alone = h + observation.despread(observation.received - observation.send(h))
        return _infer_from(observation, alone, offsets, implementation)

    return lax.cond(observation.seats.mixes_sequences, again, lambda: inferred)


def _infer_from(
    observation: Observation, despread: AtPilots, offsets: Offsets, implementation: Implementation
) -> tuple[Statistics, Taps]:
    guess = first_guess(observation, despread, offsets.measured)
    delays, powers = place_taps(observation, despread, guess)
    log_doppler = jnp.full_like(guess.start, math.log(_FIRST_DOPPLER))
    start = Statistics(
        delays,
        powers,
        at_doppler(motion_tables(observation).powers, log_doppler),
        log_doppler,
        offsets.measured,
        guess.noise_var + _FIRST_EXTRA_NOISE,
    )
    num_steps = 2 if observation.num_prb > _WIDE_PRB else 3

    def improve(state: tuple[Statistics, Taps], _: None) -> tuple[tuple[Statistics, Taps], None]:
        statistics, gains = state
        model = Model(observation, statistics)
        posterior = solve(model, gains, num_steps, implementation)
        return (_updated(model, posterior, offsets), posterior.gains), None

    gains = no_gains(observation, delays.shape[-1])
    return lax.scan(improve, (start, gains), length=_NUM_ROUNDS)[0]


def _updated(model: Model, posterior: Posterior, offsets: Offsets) -> Statistics:
    """If the statistics are right, a tap's energy equals its degrees of freedom on average."""
    observation, old = model.observation, model.statistics
    snapshots = observation.num_snapshots[:, None]
    energy = squared_magnitude(posterior.whitened).sum((2, 3, 4)) / old.noise_var
    freedom = snapshots[..., None] * posterior.freedom
    tiny = _NEGLIGIBLE * snapshots

    by_mode = energy.sum(-1) + tiny, freedom.sum(-1) + tiny
    speed = likely_speed(model, posterior, *by_mode)
    # What a new speed explains must not also count for the taps, or the two would oscillate.
    surplus = (jnp.sum(energy / speed.growth[..., None], 1) + tiny) / (freedom.sum(1) + tiny)
    total = freedom.sum((1, 2))[:, None]
    factor = 1 + total / (total + _FEW) * (surplus - 1)
    tap_powers = old.tap_powers * factor ** (1 + _EAGERNESS * total / (total + _MANY))

    spare = jnp.maximum(observation.num_values - freedom.sum(), 0)
    noise_var = (squared_magnitude(posterior.residual).sum() + old.noise_var) / (spare + 1)
    return Statistics(
        old.tap_delays + _delay_steps(model, posterior),
        jnp.maximum(tap_powers, 1e-9 * old.noise_var),
        speed.mode_powers,
        speed.log_doppler,
        likely_offset(model, posterior, *by_mode, offsets),
        jnp.maximum(noise_var, LEAST_NOISE),
    )


def _delay_steps(model: Model, posterior: Posterior) -> Float32[Array, "ue tap"]:
    """A Newton step on the expected residual, which brings a lone tap onto a path near it."""
    observation, old = model.observation, model.statistics
    radians_per_delay = 2 * np.pi * observation.subcarriers
    toward = model.correlate(posterior.residual * (1j * radians_per_delay))
    pull = jnp.sum(posterior.whitened.conj() * toward, axis=(1, 2, 3, 4)).real

    doubt = observation.num_snapshots[:, None, None] * posterior.gain_covariance(model).sum(1)
    differences = old.delay_differences
    _, slopes = jax.jvp(
        lambda d: overlap(observation, d), (differences,), (jnp.ones_like(differences),)
    )
    energy = squared_magnitude(posterior.gains).sum((1, 2, 3, 4)) + jnp.diagonal(doubt, 0, 1, 2)
    energy += _SETTLED_SNR * old.noise_var / len(radians_per_delay)
    step = (pull - jnp.sum(doubt * slopes, axis=-1)) / (energy * np.sum(radians_per_delay**2))
    half_resolution = 0.5 / (SUBCARRIERS_PER_PRB * observation.num_prb)
    return jnp.clip(step, -half_resolution, half_resolution)

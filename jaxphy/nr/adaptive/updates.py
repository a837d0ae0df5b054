"""The end of a round of inference: move the statistics toward what the filter showed."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float32

from jaxphy._core.phasors import squared_magnitude
from jaxphy.nr.adaptive.doppler import Offsets, likely_offset, likely_speed
from jaxphy.nr.adaptive.model import Model, Statistics, Taps
from jaxphy.nr.adaptive.wiener import Filter
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB

# In degrees of freedom. With few the slot's noise must not outvote the guess; with many the steps
# can be longer, by up to `_EAGERNESS`.
_FEW, _MANY = 20.0, 100.0
_EAGERNESS = 0.5
_NEGLIGIBLE = 1e-5  # degrees of freedom of a snapshot: far above their rounding error
_THINNING = 2.5  # standard deviations of a tap's energy, by which noise alone can raise it
_THIN_FROM = 100.0  # pilots
_SETTLED_SNR = 20.0  # A tap much weaker than this, over all its pilots, hardly moves.
# Shares of a lone tap's curvature that any tap is given at least, which bounds its step.
_LEAST_CURVATURE = 0.005
_ROUNDING, _MOST_ROUNDING = 1e-9, 0.3  # for each unit of the strongest tap's SNR, and in all
_BOLD_FROM = 30.0  # pilots. Fewer hardly resolve paths.


class Solved(NamedTuple):
    whitened: Taps
    toward: Taps  # `Transfer.slope` of the residual
    noise_var: Float32[Array, ""]


def updated(model: Model, lone: Filter, solved: Solved, offsets: Offsets) -> Statistics:
    """If the statistics are right, a tap's energy equals its degrees of freedom on average."""
    (observation, old), whitened = model, solved.whitened
    snapshots = observation.num_snapshots[:, None]
    energy = observation.seats.pooled(squared_magnitude(whitened).sum((2, 3, 4))) / old.noise_var
    freedom = snapshots[..., None] * lone.freedom
    tiny = _NEGLIGIBLE * snapshots

    by_mode = energy.sum(-1) + tiny, freedom.sum(-1) + tiny
    speed = likely_speed(model, lone, whitened, *by_mode)
    # What a new speed explains must not also count for the taps, or the two would oscillate.
    surplus = (jnp.sum(energy / speed.growth[..., None], 1) + tiny) / (freedom.sum(1) + tiny)
    total = freedom.sum((1, 2))[:, None]
    factor = 1 + total / (total + _FEW) * (surplus - 1)
    tap_powers = old.tap_powers * factor ** (1 + _EAGERNESS * total / (total + _MANY))
    # Among many taps, some fit the noise by chance. Those near the noise fade unless they grow.
    tap_powers *= jnp.exp(
        -_THINNING * observation.resolves(_THIN_FROM) * (1 - lone.kept[:, 0]) / jnp.sqrt(snapshots)
    )

    return Statistics(
        old.tap_delays + _delay_steps(model, lone, solved, energy),
        jnp.maximum(tap_powers, 1e-9 * old.noise_var),
        speed.mode_powers,
        speed.log_doppler,
        likely_offset(model, lone, whitened, *by_mode, offsets),
        solved.noise_var,
    )


def _delay_steps(
    model: Model, lone: Filter, solved: Solved, energy: Float32[Array, "ue mode tap"]
) -> Float32[Array, "ue tap"]:
    """A Newton step on the likelihood, which brings the taps near a path onto it."""
    observation, old = model
    slopes, snapshots = lone.slopes[:, 0], observation.num_snapshots[:, None]
    gains = model.scale * solved.whitened
    pull = observation.seats.pooled(jnp.sum((gains.conj() * solved.toward).real, axis=(1, 2, 3, 4)))
    drift = jnp.sum(lone.gain_covariance * lone.slopes, axis=-1)
    pull = pull / old.noise_var - snapshots * drift.sum(axis=1)

    # A tap moves further where its neighbours can make up for the move.
    width = SUBCARRIERS_PER_PRB * observation.num_prb.astype(jnp.float32)
    stiffness = observation.num_pilots * (math.pi * width) ** 2 / 3
    snr = observation.num_pilots * jnp.max(lone.amplitudes[:, 0], axis=-1, keepdims=True) ** 2
    least = (_BOLD_FROM / observation.num_pilots) ** 2 + jnp.minimum(
        _ROUNDING * snr, _MOST_ROUNDING
    )
    least += _LEAST_CURVATURE
    # Half of the rows go as imaginary parts.
    rows = lax.complex(*jnp.split(slopes * lone.amplitudes[:, :1], 2, axis=1))
    shared = lone.times(rows, lone.covariance[:, :1])
    parts = jnp.sum(shared.real * rows.real, axis=-1), jnp.sum(shared.imag * rows.imag, axis=-1)
    left = jnp.maximum(stiffness - jnp.concatenate(parts, axis=1), least * stiffness)
    curvature = jnp.sum(energy * lone.amplitudes**2, axis=1) * left
    # Taps on one path all move at once, so each goes only its share of the way.
    curvature *= jnp.maximum(lone.kept[:, 0] / (lone.freedom[:, 0] + 1e-6), 1)
    curvature += snapshots * drift[:, 0] ** 2
    curvature += _SETTLED_SNR * stiffness / observation.num_pilots
    return jnp.clip(pull / curvature, -0.5 / width, 0.5 / width)

"""The Wiener filter again, now with each tap's covariance R over the antennas.

With M for `Filter.rematch`, the whitened gains w become w + δ, where (1 + R·M)·δ = (R − 1)·w.
Conjugate gradients solve that in the inner product of M, with the first filter as preconditioner.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float32

from jaxphy._core.branches import choose, update_if
from jaxphy._core.numerics import own_numerics
from jaxphy._core.phasors import squared_magnitude
from jaxphy.nr.adaptive.evidence import Evidence
from jaxphy.nr.adaptive.history import Matrices
from jaxphy.nr.adaptive.model import Model, Taps
from jaxphy.nr.adaptive.observation import Observation
from jaxphy.nr.adaptive.prior import Prior, prior_of
from jaxphy.nr.adaptive.wiener import Filter, ratio

_NUM_STEPS = 8

_Focused = tuple[Taps, Float32[Array, " ue"]]


def focus(
    model: Model,
    lone: Filter,
    whitened: Taps,
    found: Evidence,
    history: Matrices,
) -> _Focused:
    """Return the whitened gains, and the share of their error that is left."""
    start = whitened, jnp.ones_like(found.for_beams)
    return update_if(found.any, _focus, start, model, lone, found, history)


@own_numerics
def _focus(
    old: _Focused,
    model: Model,
    lone: Filter,
    found: Evidence,
    history: Matrices,
) -> _Focused:
    observation, whitened = model.observation, old[0]
    prior = prior_of(observation, lone, whitened, found, history)
    # On an antenna far weaker than the mean the steps are too short, so it gets a start of its own.
    zeros = jnp.zeros_like(whitened)
    first = update_if(
        found.is_weak.any(), _start_weak, (zeros, zeros), model, lone, whitened, found
    )
    new = _solve(prior, lone, whitened, first), _error_left(observation, prior, lone, found.gains)
    return choose(found.any, new, old)


@own_numerics
def _start_weak(
    _: tuple[Taps, Taps],
    model: Model,
    lone: Filter,
    whitened: Taps,
    found: Evidence,
) -> tuple[Taps, Taps]:
    """δ and M·δ, from the filter for the weak antennas' mean gain."""
    logs = jnp.sum(jnp.log(found.gains + 1e-9), axis=1, where=found.is_weak, keepdims=True)
    gain = jnp.exp(logs / jnp.maximum(found.is_weak.sum(1, keepdims=True, dtype=jnp.float32), 1))
    statistics = model.statistics._replace(tap_powers=gain * model.statistics.tap_powers)
    faint = Filter.of(model._replace(statistics=statistics))
    solved = gain[..., None, None, None, None] * faint.apply(whitened + lone.rematch(whitened))
    change = jnp.where(found.is_weak[:, None, None, :, None, None], solved - whitened, 0)
    return change, lone.rematch(change)


class _Search(NamedTuple):
    residual: Taps
    # Each with its product with M.
    change: tuple[Taps, Taps]
    direction: tuple[Taps, Taps]
    progress: Array


def _solve(prior: Prior, lone: Filter, start: Taps, guess: tuple[Taps, Taps]) -> Taps:
    def corrected(residual: Taps) -> tuple[Taps, Taps]:
        """The covariance is the inverse of 1 + M, which gives the product for nothing."""
        solved = lone.times(residual, lone.covariance)
        return solved, residual - solved

    def added(
        first: tuple[Taps, Taps], factor: Array, second: tuple[Taps, Taps]
    ) -> tuple[Taps, Taps]:
        return first[0] + factor * second[0], first[1] + factor * second[1]

    def step(old: _Search, _: None) -> tuple[_Search, None]:
        descent = corrected(old.residual)
        progress = _inner(old.residual, descent[1])
        direction = added(descent, ratio(progress, old.progress), old.direction)
        effect = direction[0] + prior.times(direction[1])
        length = ratio(progress, _inner(direction[1], effect))
        change = added(old.change, length, direction)
        return _Search(old.residual - length * effect, change, direction, progress), None

    zeros = jnp.zeros_like(start), jnp.zeros_like(start)
    first = _Search(prior.times(start - guess[1]) - start - guess[0], guess, zeros, _inner(*zeros))
    last = lax.scan(step, first, length=_NUM_STEPS)[0]
    change, rematched = added(last.change, jnp.float32(1), corrected(last.residual))
    # At a high SNR, the rounding of the inverse would otherwise spoil the fit to the pilots.
    return start + change + lone.apply(rematched - lone.rematch(change))


def _error_left(
    observation: Observation, prior: Prior, lone: Filter, gains: Float32[Array, "ue antenna"]
) -> Float32[Array, " ue"]:
    """The error follows the degrees of freedom, and weak directions and antennas have fewer."""
    freedom = lone.freedom[:, :1] + 1e-4
    snr = jnp.maximum(observation.num_pilots * lone.amplitudes[:, :1] ** 2 / freedom - 1, 0)

    def left(powers: Float32[Array, "ue _ tap"]) -> Array:
        return jnp.sum(freedom * powers * (1 + snr) / (1 + snr * powers), axis=-1) / freedom.sum(-1)

    num_antennas, num_beams = prior.beams.shape[1:]
    beams = prior.beams * lax.rsqrt(jnp.sum(squared_magnitude(prior.beams), axis=1, keepdims=True))
    common = jnp.sum(beams.conj() * (prior.common @ beams), axis=1).real
    of_beams = left(prior.powers * (num_beams / num_antennas) + common[..., None]).mean(axis=1)
    ratios = observation.noise_ratios * observation.live
    of_antennas = jnp.sum(ratios * left(gains[..., None]), axis=1) / ratios.sum()
    # What was learned from the same pilots gains about half of that, in dB.
    return jnp.sqrt(jnp.minimum(of_beams, 1) * jnp.minimum(of_antennas, 1))


def _inner(first: Taps, second: Taps) -> Array:
    """The antennas of a layer are one system."""
    return jnp.sum(first.real * second.real + first.imag * second.imag, axis=(3, 5), keepdims=True)

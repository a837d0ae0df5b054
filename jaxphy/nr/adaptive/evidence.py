"""How far a slot shows that its antennas are correlated, and in which way."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float32

from jaxphy._core.phasors import squared_magnitude
from jaxphy.nr.adaptive.beams import Layout, beams_of, over_polarisations
from jaxphy.nr.adaptive.gathering import credible_ratios
from jaxphy.nr.adaptive.history import ArrayStatistics, Matrices, covariance_of, unit_diagonal
from jaxphy.nr.adaptive.model import Taps
from jaxphy.nr.adaptive.observation import Observation
from jaxphy.nr.adaptive.wiener import Filter
from jaxphy.nr.coding.packed import take

_LEAST_CONTRAST = 0.1  # as a variance over directions. Less is not worth the work.
_WEAK = 0.05  # gain of an antenna. One such is worth the work too.
_DOUBTFUL, _CERTAIN = 0.5, 2.5  # standard deviations by which plane waves fit better than chance
# Draws of the channel for each antenna, with which a covariance counts half.
_DRAWS_OF_SLOT, _DRAWS_OF_HISTORY = 0.3, 0.1
_MARGIN = 1.6  # over the contrast that chance gives the taps as they were heard
_AGREEMENT = 0.25  # of the contrast that the history expects. Noise hides the rest.
_FORGETTING = 0.25  # in a slot that disagrees, as one may by chance
_SLOPES = np.linspace(0, 1, 5, dtype=np.float32)  # of the signal against the noise, in dB
_SLOPE_PRIOR = np.log(np.float32([1, 0.1, 0.1, 0.1, 1]))
_KEPT_BY_BEAMS = 0.3  # against any history, as only they tell the taps apart


class Known(NamedTuple):
    """Before the slot."""

    layouts: Layout  # that the array may have
    history: ArrayStatistics


class Evidence(NamedTuple):
    """Each share lies between 0 and 1."""

    gains: Float32[Array, "ue antenna"]  # as powers
    levelling: Float32[Array, "ue antenna"]  # which gives the whitened gains one size
    covariance: Matrices  # of those, levelled
    layout: Layout
    for_beams: Float32[Array, " ue"]  # that plane waves on that layout fit
    for_covariance: Float32[Array, " ue"]  # that the slot's own stands out from chance
    for_history: Float32[Array, " ue"]
    memory: Float32[Array, " ue"]  # of the history's weight, to keep for later slots

    @property
    def is_weak(self) -> Bool[Array, "ue antenna"]:
        return self.gains < _WEAK

    @property
    def any(self) -> Bool[Array, ""]:
        shares = self.for_beams + self.for_covariance + self.for_history
        unequal = (self.gains.var(axis=1) > _LEAST_CONTRAST) | self.is_weak.any(axis=1)
        return jnp.any((shares > 0) | unequal)


def weigh_evidence(
    observation: Observation,
    lone: Filter,
    whitened: Taps,
    shown: tuple[Matrices, Array],
    known: Known,
) -> Evidence:
    """`shown` is the result of `shown_by`."""
    in_use = observation.seats.in_use
    covariance = covariance_of(observation, whitened[:, 0], whitened[:, 0])
    # How many independent draws of the channel that is worth.
    freedom, clear = lone.freedom[:, 0].sum(-1), jnp.sum(lone.shrinkage[:, 0] ** 2, (1, 2))
    draws = jnp.maximum(freedom**2 / (clear + 1e-12), 1)
    draws *= observation.num_snapshots / observation.num_live

    snr = observation.num_pilots * jnp.sum(lone.amplitudes[:, 0] ** 2, axis=-1)
    noises = clear / jnp.maximum(snr - freedom, 1e-9), 1 - clear / (freedom + 1e-9)
    # Both at once, which halves the code to compile.
    both = jax.tree.map(
        lambda *x: jnp.stack(x), (*shown, noises[0]), (covariance, draws, noises[1])
    )
    signal, total = jax.vmap(functools.partial(_gains, observation.noise_ratios))(*both)
    gains, levelling = lax.optimization_barrier((signal[0], lax.rsqrt(total[1])))
    levelled = unit_diagonal(covariance * levelling[:, :, None] * levelling[:, None])
    scores, contrasts = jax.vmap(functools.partial(_fit_beams, levelled, draws))(known.layouts)
    best = jnp.sum(scores, axis=1, where=in_use).argmax()
    layout, score, contrast = jax.tree.map(
        lambda x: take(x, best), (known.layouts, scores, contrasts)
    )
    for_beams = _between(score, _DOUBTFUL, _CERTAIN) * _worth(contrast) * observation.whiteness

    agreement, for_history = _judge_history(known.history, covariance)
    for_history *= 1 - _KEPT_BY_BEAMS * for_beams
    for_covariance = (
        _judge_covariance(levelled, draws, _draws_heard(observation, lone, whitened))
        * observation.whiteness
    )
    shares = in_use * for_beams, in_use * for_covariance, in_use * for_history
    return Evidence(gains, levelling, levelled, layout, *shares, 1 - _FORGETTING * (1 - agreement))


def _gains(
    noise_ratios: Array, covariance: Matrices, draws: Array, noise: Float32[Array, " ue"]
) -> tuple[Float32[Array, "ue antenna"], Float32[Array, "ue antenna"]]:
    """Those of the signal, and those of the `covariance`, of which `noise` is a share.

    An antenna that was turned down for its noise may have had no more signal than the others.
    Or its whole chain has more gain, or something between.
    """
    powers = jnp.maximum(jnp.diagonal(covariance, 0, 1, 2).real, 1e-6)
    noise = jnp.clip(noise, 1e-6, 1)[:, None, None]

    def expected(slopes: Array | np.ndarray) -> tuple[Array, Array]:
        signal = powers.shape[1] * jax.nn.softmax(-slopes[..., None] * jnp.log(noise_ratios))
        return signal, noise + (1 - noise) * signal

    tried = expected(_SLOPES)[1]
    costs = draws[:, None] * (jnp.log(tried) + powers[:, None] / tried).sum(-1)
    odds = jax.nn.softmax(_SLOPE_PRIOR - costs)
    signal, total = (x[:, 0] for x in expected(jnp.sum(odds * _SLOPES, axis=1, keepdims=True)))
    others = credible_ratios(powers / total, draws[:, None])
    signal, total = (x * others / jnp.mean(x * others, 1, keepdims=True) for x in (signal, total))
    return signal, total


def _fit_beams(covariance: Matrices, draws: Array, layout: Layout) -> tuple[Array, Array]:
    """The log-likelihood that beams gain, in standard deviations of chance, and their contrast."""
    beams = beams_of(layout, covariance.shape[-1])
    powers = over_polarisations(layout, jnp.sum(beams.conj() * (covariance @ beams), axis=1).real)
    powers = jnp.maximum(powers, 0) + 1e-6
    powers /= powers.mean(axis=1, keepdims=True)
    places = (layout.rows * layout.columns).astype(jnp.float32)
    gain = -2 * draws * len(beams) * jnp.log(powers).mean(axis=1) - (places - 1)
    return gain / jnp.sqrt(2 * places), powers.var(axis=1)


def _draws_heard(observation: Observation, lone: Filter, whitened: Taps) -> Float32[Array, " ue"]:
    """A path that the statistics missed has a large whitened gain, and outweighs many others."""
    energy = observation.seats.pooled(squared_magnitude(whitened[:, 0]).sum((1, 2, 3))) + 1e-12
    shares = energy / energy.sum(axis=1, keepdims=True) / lone.own_shrinkage[:, 0]
    alike = jnp.sum(shares[:, :, None] * lone.shrinkage[:, 0] ** 2 * shares[:, None], axis=(1, 2))
    return observation.num_snapshots / observation.num_live / (alike + 1e-6)


def _judge_covariance(covariance: Matrices, draws: Array, heard: Array) -> Array:
    size = covariance.shape[-1]
    contrast = _shared_contrast(covariance, covariance)
    chance = (size - 1 / size) / draws * (1 + 4 * math.sqrt(2) / size)
    chance = jnp.maximum(chance, _MARGIN * (size - 1 / size) / heard)
    credible = 1 - chance / jnp.maximum(contrast, chance)
    return credible * _worth(contrast - chance) * draws / (draws + _DRAWS_OF_SLOT * size)


def _judge_history(history: ArrayStatistics, covariance: Matrices) -> tuple[Array, Array]:
    """Return how far the slot agrees with it, and its share."""
    expected, shared = (
        _shared_contrast(history.covariance, x) for x in (history.covariance, covariance)
    )
    # Where there is little correlation, there is little to disagree with.
    agreement = jnp.clip(
        (shared + _LEAST_CONTRAST) / (_AGREEMENT * expected + _LEAST_CONTRAST), 0, 1
    )
    draws = agreement * history.weight
    share = draws / (draws + _DRAWS_OF_HISTORY * covariance.shape[-1])
    return agreement, agreement * share * _worth(expected)


def _shared_contrast(first: Matrices, second: Matrices) -> Float32[Array, " ue"]:
    """The covariance, over directions, of the powers that two matrices give them."""
    return jnp.sum(first.conj() * second, axis=(1, 2)).real / first.shape[-1] - 1


def _worth(contrast: Array) -> Array:
    return _between(contrast, _LEAST_CONTRAST, 2 * _LEAST_CONTRAST)


def _between(value: Array, low: float, high: float) -> Array:
    return jnp.clip((value - low) / (high - low), 0, 1)

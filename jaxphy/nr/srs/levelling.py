"""Antennas that are noisier than the rest.

One filter serves all antennas, and a noisy one would drown the echoes that it is learned from. So
its power counts less, until its noise is that of the quiet ones. Its estimate is then shrunk as far
as its SNR falls short of the filter's. Antennas that are about alike stay as they are.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core.phasors import squared_magnitude
from jaxphy.nr.srs.homes import ramp
from jaxphy.nr.srs.kinds import Kind
from jaxphy.nr.srs.profile import NUM_BLOCKS
from jaxphy.nr.srs.sums import sums

OfAntennas = Float32[Array, "ue antenna"]

_DEAD = 1e-15  # of the largest pilot's power
_TINY = 1e-9  # added to both sides of a ratio, which is then 1 if every antenna is dead
_ALIKE = math.log(1.5)  # Noise that differs by less costs nothing.
_BEYOND_CHANCE = 3.0, 4.0  # in standard deviations
# Likewise: the surplus that shows a higher gain, for a weak UE and for a strong one.
_LEAST_SURPLUS, _MOST_SURPLUS = 3.0, 9.0
_DEEP_FADE = 0.03  # of the UE's power
_UNEXPECTED = 0.4, 0.6  # a share of the UE's power


class Levels(NamedTuple):
    amplitude: OfAntennas  # its weight, up to 1
    noise: OfAntennas  # against the quiet ones, and 0 if it is dead
    deviation: float  # of the logarithm of that


class Passed(NamedTuple):
    """About what a UE's filter passes."""

    share: Float32[Array, "*ue cell"]
    noise: Float32[Array, "*ue"]  # summed over the cells
    num_cells: Float32[Array, "*ue"]  # the independent cells of one spectrum that this amounts to
    lost: Float32[Array, "*ue"]  # the error, against the channel's power


class Restored(NamedTuple):
    """From the means of the levelled antennas to those of the real ones, as factors."""

    signal: Float32[Array, " ue"]
    noise: Float32[Array, " ue"]
    error: Float32[Array, " ue"]
    shrink: OfAntennas  # of its estimate
    is_sure: Bool[Array, " ue"]  # False if a noisy antenna leaves the UE's power in doubt


def level(
    kind: Kind, cells: Complex64[Array, "port antenna *spectrum cell"], segment: int, count: float
) -> Levels:
    """From the spectra of segments of that many pilots, which amount to `count` on each antenna."""
    num_blocks = max(x for x in range(1, segment // 2 + 1) if NUM_BLOCKS % x == 0)
    powers = squared_magnitude(lax.stop_gradient(cells))
    powers = powers.reshape(*cells.shape[:2], -1, num_blocks, cells.shape[-1] // num_blocks)
    blocks = kind.mean_over_ports(powers.mean(axis=(2, 4)))

    # Each antenna has the same say, however loud it is, in which delays are free of echoes.
    logs, num_live = sums(jnp.log(jnp.where(blocks > _DEAD, blocks, 1)).mT, (blocks > _DEAD).mT)
    typical = jnp.exp(logs / jnp.maximum(num_live, 1))[:, None]
    # A mean of inverse amplitudes also passes over the echoes that only this antenna shows.
    quiet, of_all = sums(lax.rsqrt(jnp.maximum(blocks, _DEAD)) / typical, 1 / typical)
    noise = (of_all / quiet) ** 2

    is_live = noise > 2 * _DEAD
    inverse, num_live = sums(jnp.where(is_live, 1 / noise**2, 0), is_live)
    noise = jnp.where(is_live, noise * jnp.sqrt(inverse / jnp.maximum(num_live, 1))[:, None], 0)
    # The taper and the echoes leave a quarter as many independent cells as pilots.
    deviation = 2 / math.sqrt(segment * count)
    low, high = (_ALIKE + x * deviation for x in _BEYOND_CHANCE)
    excess = jnp.log(jnp.maximum(noise, 1))
    amplitude = jnp.exp(-0.5 * excess * ramp(excess, low, high))
    # Without the barrier, XLA would find the weights again for each pilot.
    amplitude, noise = lax.optimization_barrier((amplitude, noise))
    return Levels(amplitude, noise, deviation)


def restore(
    kind: Kind,
    levels: Levels,
    cells: Complex64[Array, "port antenna hop segment cell"],
    count: float,
    passed: Passed,
    kept: OfAntennas | None,
) -> Restored:
    """From levelled spectra, which amount to `count` on each antenna.

    `kept` is the power of each levelled estimate, if the UE's power was taken from those.
    """
    powers = squared_magnitude(cells) * kind.to_ports(passed.share)[:, None, None, None]
    heard = kind.mean_over_ports(powers.mean(axis=(2, 3)).sum(axis=-1))
    if kept is not None:  # The spectra's taper hides how an antenna fades toward the edges.
        of_spectra, of_kept = _means(heard, kept)
        heard = kept * (of_spectra / (of_kept + _DEAD))
    weight, noise, of_noise = levels.amplitude**2, levels.noise, passed.noise[:, None]
    cut, left = 1 - weight, weight * noise
    mean_heard, mean_weight, mean_left, cut_heard, cut_weight, cut_left = _means(
        heard, weight * (noise > 0), left, cut * heard, cut * weight, cut * left
    )
    mean_weight, mean_left = mean_weight + _TINY, mean_left + _TINY
    signal = jnp.maximum(mean_heard - of_noise, 0) + 1e-3 * of_noise + _DEAD

    # A noisy antenna hears the UE as the others do, unless it shows otherwise.
    usual = signal * (weight / mean_weight)
    measured = jnp.maximum(heard - of_noise * (left / mean_left), 0)
    chance = 1 / (count * passed.num_cells[:, None]) + levels.deviation**2
    spread = of_noise * jnp.sqrt(chance) + _DEAD
    surplus = (measured - usual) / spread
    # The quiet ones may instead be deaf, and leave the UE's power to the others.
    on_noisy = (cut_heard - of_noise * (cut_left / mean_left)) / signal
    are_deaf = ramp(on_noisy - cut_weight / mean_weight, *_UNEXPECTED)
    # A higher gain would show most of a strong UE, so a small surplus is then chance.
    in_fade = _DEEP_FADE * signal / spread
    least = jnp.clip(in_fade, _LEAST_SURPLUS, _MOST_SURPLUS)
    is_shown = jnp.maximum(jnp.clip(abs(surplus) - least, 0, 1), are_deaf)
    own = usual + is_shown * (measured - usual)

    # The best factor for an antenna whose SNR is that ratio of the filter's.
    ratio = jnp.clip((own + is_shown * spread) / signal, weight, 1)
    shrink = ratio / (ratio + (1 - ratio) * passed.lost[:, None])
    is_open = (surplus < 2 * least) & ((surplus > least / 2) | (in_fade < 1))
    unsure = jnp.where(is_open, (1 - are_deaf) * jnp.maximum(surplus, 1) * spread, 0)
    added, unsure, of_all, errors = _means(
        own * (cut / weight), unsure * (cut / weight), noise, shrink * noise
    )
    factors = 1 + added / signal, (of_all + _TINY) / mean_left, (errors + _TINY) / mean_left
    of_signal, of_noise, of_error = (x[:, 0] for x in factors)
    return Restored(of_signal, of_noise, of_error, shrink, (2 * unsure < signal + added)[:, 0])


def _means(*terms: OfAntennas) -> list[Float32[Array, "ue 1"]]:
    return [x[:, None] / terms[0].shape[1] for x in sums(*terms)]

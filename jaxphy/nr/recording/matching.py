"""How well received DM-RS symbols match the pilots, and how often chance would do as well.

Nothing here needs the noise's level or its colour. The measure is the share ρ² of the received
power that one path explains. For L layers on M elements that hold anything but these pilots, ρ² has
the distribution Beta(L, M − L), so −(M − L)·ln(1 − ρ²) is close to Gamma(L). Such terms add up over
independent antenna streams and hops.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaincc
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core.phasors import TINY, normalised, phasor, squared_magnitude
from jaxphy.nr.recording.pilots import Pilots
from pallas_kernels.shared.sizes import next_power_of_two

MAX_FALSE_ALARM = 1e-3
MAX_SHARE = 0.999
_CHANCE_SHARE = 0.8  # A QPSK pilot matches by chance one time in four, however clean it is.
_MAX_STREAMS = 4
_ROUNDING = 1e-6  # of the strongest stream's power
_WHITENING = 0.4  # 0.5 would make the streams equally strong.
_NUM_ROTATIONS = 128
_MIN_DELAYS = 256


class Match(NamedTuple):
    share: Float32[Array, ""]  # ρ² on the best stream
    surprise: Float32[Array, ""]  # the sum of the terms above
    noise_chance: Float32[Array, ""]  # that noise gives such a surprise, at any rotation
    chance: Float32[Array, ""]  # that noise or another transmission does


def lenient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function broadcast and promote as NumPy does, whatever the caller's JAX settings."""
    strict_in_type = jax.numpy_rank_promotion("allow")(function)
    return jax.numpy_dtype_promotion("standard")(strict_in_type)


def finite_at_unit_power(values: Array) -> Array:
    """NaN and infinity count as silence."""
    return normalised(jnp.where(jnp.isfinite(values), values, 0), jnp.float32(values.size))[0]


def stream_weights(
    heard: Complex64[Array, "antenna dmrs subcarrier"], max_streams: int = _MAX_STREAMS
) -> Complex64[Array, "stream antenna"]:
    """Turn antennas into uncorrelated streams, the strongest first.

    An interferer gathers in one of them. Their levels are drawn together, lest it drown the rest.
    """
    flat = heard.reshape(len(heard), -1)
    powers, vectors = jnp.linalg.eigh(jnp.matmul(flat, flat.conj().T, precision="highest"))
    levels = powers / jnp.maximum(powers[-1], TINY)
    gains = jnp.where(levels > _ROUNDING, jnp.maximum(levels, _ROUNDING) ** -_WHITENING, 0)
    return (vectors.conj() * gains).T[::-1][:max_streams]


def combine(weights: Complex64[Array, "stream antenna"], values: Array) -> Array:
    return jnp.tensordot(weights, values, 1, precision="highest")


def strongest_delay(
    streams: Complex64[Array, "stream dmrs subcarrier"], pilots: Pilots, limit: float | Array
) -> Float32[Array, ""]:
    """In units of 1 / subcarrier spacing, within ±`limit`."""
    size = max(next_power_of_two(2 * streams.shape[-1]), _MIN_DELAYS)
    taps = jnp.fft.ifft(streams[:, None] * pilots.values.conj(), size)
    power = squared_magnitude(taps).sum(axis=(0, 1, 2))
    delays = jnp.fft.fftfreq(size, dtype=jnp.float32)
    # A comb repeats its taps, and a cover code swaps those of two layers: the nearest one wins.
    preference = jnp.where(abs(delays) <= limit, 1 - abs(delays) / 100, 0)
    best = jnp.argmax(power * preference)
    return delays[best] + vertex(power, best) / size


def vertex(values: Float32[Array, " n"], index: Array) -> Float32[Array, ""]:
    """How far from `index` a parabola through three values of a periodic curve has its top."""
    before, middle, after = jnp.take(values, index + jnp.arange(-1, 2), mode="wrap")
    bend = before + after - 2 * middle
    return jnp.clip(jnp.where(bend < 0, (before - after) / (2 * bend), 0), -0.5, 0.5)


def delayed(pilots: Pilots, delay: Array) -> Complex64[Array, "layer dmrs subcarrier"]:
    return pilots.values * phasor(-delay * jnp.arange(pilots.values.shape[-1], dtype=jnp.float32))


def in_hops(values: Array, pilots: Pilots) -> Array:
    """Sum a last axis of DM-RS symbols into one of hops."""
    return jnp.where(pilots.in_hop, values[..., None, :], 0).sum(axis=-1)


def explained_share(
    sums: Complex64[Array, "... stream layer dmrs"],
    energy: Float32[Array, "stream dmrs"],
    pilots: Pilots,
) -> Float32[Array, "... stream hop"]:
    """`sums` are the correlations with the pilots, turned so that they may add in phase."""
    counts = in_hops((pilots.values != 0).sum(axis=-1), pilots)
    explained = (squared_magnitude(in_hops(sums, pilots)) / jnp.maximum(counts, 1)).sum(axis=-2)
    return jnp.minimum(explained / jnp.maximum(in_hops(energy, pilots), TINY), MAX_SHARE)


def match(
    streams: Complex64[Array, "stream dmrs subcarrier"], pilots: Pilots, delay: Array
) -> Match:
    """At the best rotation from symbol to symbol.

    Only the pilots' own elements count. Otherwise the wrong sequence on the right comb would pass.
    """
    on_comb: Bool[Array, "dmrs subcarrier"] = (pilots.values != 0).any(axis=0)
    energy = jnp.where(on_comb, squared_magnitude(streams), 0).sum(axis=-1)
    despread = streams[:, None] * delayed(pilots, delay).conj()
    rotations = jnp.arange(_NUM_ROTATIONS, dtype=jnp.float32) / _NUM_ROTATIONS
    turns = phasor(-rotations[:, None] * pilots.symbols)
    shares = explained_share(despread.sum(axis=-1) * turns[:, None, None], energy, pilots)

    in_use = (pilots.values != 0).any(axis=(1, 2))
    num_elements, num_hops = in_hops(on_comb.sum(axis=-1), pilots), pilots.in_hop.any(axis=1).sum()
    num_tries = jnp.where(pilots.in_hop.sum(axis=1).max() > 1, _NUM_ROTATIONS / 4, 1)

    def surprises(shares: Array, num_elements: Array, num_layers: Array) -> Array:
        return -(jnp.maximum(num_elements - num_layers, 0) * jnp.log1p(-shares)).sum(axis=-1)

    def chance(surprise: Array, num_terms: Array) -> Array:
        return num_tries * gammaincc(jnp.maximum(num_terms, 1).astype(jnp.float32), surprise)

    in_noise = surprises(shares, num_elements, in_use.sum()).sum(axis=-1)
    best = jnp.argmax(in_noise)
    noise_chance = chance(in_noise[best], in_use.sum() * (in_hops(energy, pilots) > 0).sum())

    # Another transmission has one sequence on all its combs and at all antennas, and a low-PAPR one
    # on all its symbols too. A copy is no further evidence.
    num_combs = on_comb.sum() / jnp.maximum((pilots.values != 0).sum(axis=(1, 2)).max(), 1)
    num_layers = in_use.sum() / jnp.maximum(num_combs, 1)
    copies = jnp.where(pilots.repeat, _num_copies(despread * turns[best, :, None], pilots), 1)
    distinct = num_elements / jnp.maximum(num_combs * copies, 1)
    in_others = surprises(jnp.minimum(shares[best], _CHANCE_SHARE), distinct, num_layers).max()
    other_chance = len(streams) * chance(in_others, num_layers * num_hops)
    return Match(shares[best].max(), in_noise[best], noise_chance, other_chance)


def _num_copies(
    despread: Complex64[Array, "stream layer dmrs subcarrier"], pilots: Pilots
) -> Float32[Array, "stream hop"]:
    """From 1 if the DM-RS symbols are unrelated, up to their number if all are alike."""
    by_symbol = despread.swapaxes(-1, -2)
    together = squared_magnitude(in_hops(by_symbol, pilots)).sum(axis=(1, 2))
    apart = in_hops(squared_magnitude(by_symbol), pilots).sum(axis=(1, 2))
    return jnp.maximum(together / jnp.maximum(apart, TINY), 1)


def num_delays(pilots: Pilots, duration: float | Array) -> Float32[Array, ""]:
    """How many tries a search over `duration`, in units of 1 / subcarrier spacing, amounts to."""
    return jnp.maximum(2.0 * pilots.occupied.sum(axis=1).max() * duration, 1).astype(jnp.float32)

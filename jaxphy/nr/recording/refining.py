"""From a coarse peak to a slot's first sample and its frequency offset.

Three things tell the offset. The turn between DM-RS symbols is precise, but repeats every few kHz.
The pilots' leakage into the neighbouring subcarriers, and the turn from each prefix to its
symbol's end, are coarse but do not repeat. Their log-likelihoods are added.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32, Int32

from jaxphy._core.phasors import TINY, phasor, squared_magnitude
from jaxphy.nr.grid.carrier import Carrier, prefix_parts
from jaxphy.nr.grid.ofdm import demodulate_windows, symbol_gains
from jaxphy.nr.recording import matching
from jaxphy.nr.recording.pilots import Pilots

OFFSETS = np.linspace(-0.6, 0.6, 601, dtype=np.float32)  # in subcarriers
_LEAKS = np.arange(-4, 5)  # the subcarriers that a pilot leaks into
_MAX_DELAY = 1 / 20  # in units of 1 / subcarrier spacing
_PREFIX_BIN = 4  # subcarriers
_POSSIBLE = 8.0  # below the largest log-likelihood
_APART = 0.013  # subcarriers, which turn the phase by a radian across a slot
_MAX_OTHER_OFFSETS = 8


class Refined(NamedTuple):
    start: Int32[Array, ""]
    offset: Float32[Array, ""]  # in subcarriers
    likelihood: Float32[Array, " offset"]  # its logarithm, for each of OFFSETS
    match: matching.Match


def window_advance(carrier: Carrier) -> int:
    """A slot starts at its strongest path. Others may come earlier, but mostly later."""
    return prefix_parts(carrier)[0] // 3


def other_offsets(likelihood: np.ndarray) -> Iterator[float]:
    """Those that a weak or narrow signal leaves possible, the likeliest first, in subcarriers."""
    left = np.where(likelihood > likelihood.max() - _POSSIBLE, likelihood, -np.inf)
    for _ in range(_MAX_OTHER_OFFSETS):
        left[abs(OFFSETS - OFFSETS[left.argmax()]) < _APART] = -np.inf
        if np.isfinite(left.max()):
            yield float(OFFSETS[left.argmax()])


def refine(
    block: Complex64[Array, "antenna sample"],
    start: Int32[Array, ""],
    offset: Float32[Array, ""],
    pilots: Pilots,
    starts: Int32[Array, " symbol"],
    carrier: Carrier,
) -> Refined:
    """`starts` are the first samples after each prefix, counted from the slot's start."""
    size, advance = carrier.fft_size, window_advance(carrier)
    own_starts = starts[pilots.symbols]
    gains = symbol_gains(carrier, pilots.slot_number, 1)[pilots.symbols].conj()
    within = jnp.arange(-advance, size - advance, dtype=jnp.int32)

    def improve(guess: Refined, _: None) -> tuple[Refined, None]:
        times = (own_starts[:, None] + within).reshape(-1)
        tuned = jnp.take(block, guess.start + times, axis=1, mode="clip")
        tuned *= phasor(-guess.offset * (times / size))
        packed = advance + size * jnp.arange(len(own_starts))
        heard = jax.vmap(lambda x: demodulate_windows(carrier, advance, x, packed, gains))(tuned)
        heard = jnp.where(pilots.band, heard, 0)
        weights = matching.stream_weights(heard)
        streams = matching.combine(weights, heard)

        delay = matching.strongest_delay(streams, pilots, _MAX_DELAY)
        start = guess.start + jnp.round(delay * size).astype(jnp.int32)
        level = squared_magnitude(streams).sum(axis=(1, 2)) / jnp.maximum(pilots.band.sum(), 1)
        middle = 1 / 2 - advance / size
        likelihood = _from_pilots(
            streams, pilots, delay, jnp.asarray(OFFSETS) - guess.offset, own_starts / size, middle
        ) + _from_prefixes(block, weights, level, start + starts, pilots, carrier)
        best = jnp.argmax(likelihood)
        step = OFFSETS[1] - OFFSETS[0]
        offset = jnp.asarray(OFFSETS)[best] + step * matching.vertex(likelihood, best)
        better = Refined(start, offset, likelihood, matching.match(streams, pilots, delay))
        # With x64 on, counts are 64-bit and widen what they divide.
        return jax.tree.map(lambda new, old: new.astype(old.dtype), better, guess), None

    # The second pass sees the symbols without the first one's leakage.
    unknown = matching.Match(*jnp.zeros(4, jnp.float32))
    return jax.lax.scan(
        improve, Refined(start, offset, jnp.zeros_like(OFFSETS), unknown), length=2
    )[0]


def _from_pilots(
    streams: Complex64[Array, "stream dmrs subcarrier"],
    pilots: Pilots,
    delay: Array,
    offsets: Float32[Array, " offset"],
    times: Float32[Array, " dmrs"],
    middle: float,
) -> Float32[Array, " offset"]:
    """`middle` is that of the FFT window, counted from each symbol's time."""
    sent = matching.delayed(pilots, delay).conj()
    moved = jnp.stack([jnp.roll(streams, -leak, axis=-1) for leak in _LEAKS])
    leaked = jnp.einsum("msdk,ldk->msld", moved, sent, precision="highest")
    distance = offsets[:, None] - _LEAKS.astype(np.float32)
    kernel = jnp.sinc(distance) * phasor(-middle * distance)
    kernel /= jnp.linalg.norm(kernel, axis=1, keepdims=True)
    sums = matching.combine(kernel, leaked) * phasor(-offsets[:, None] * times)[:, None, None]
    shares = matching.explained_share(sums, squared_magnitude(streams).sum(axis=-1), pilots)
    num_elements = matching.in_hops(pilots.band.sum(axis=-1), pilots)
    return -(num_elements * jnp.log1p(-shares)).sum(axis=(1, 2))


def _from_prefixes(
    block: Complex64[Array, "antenna sample"],
    weights: Complex64[Array, "stream antenna"],
    level: Float32[Array, " stream"],
    starts: Int32[Array, " symbol"],
    pilots: Pilots,
    carrier: Carrier,
) -> Float32[Array, " offset"]:
    """`level` is the allocation's power on an element."""
    size, length = carrier.fft_size, prefix_parts(carrier)[0]
    taper = np.sin(math.pi * (np.arange(length) + 0.5) / length) ** 2
    taper = (taper / np.linalg.norm(taper)).astype(np.float32)
    subcarriers = np.arange(
        carrier.num_subcarriers // 2 % _PREFIX_BIN, carrier.num_subcarriers, _PREFIX_BIN
    )
    bins = (subcarriers - carrier.num_subcarriers // 2) // _PREFIX_BIN
    band = pilots.occupied[: len(starts), subcarriers]

    # Filtering after cutting keeps a prefix equal to its symbol's end, however narrow the band.
    times = starts[:, None] + np.arange(-length, 0) + np.array([0, size])[:, None, None]
    cuts = matching.combine(weights, jnp.take(block, times, axis=1, mode="clip"))
    spectra = jnp.where(band, jnp.fft.fft(cuts * taper, size // _PREFIX_BIN)[..., bins], 0)
    power = jnp.maximum(squared_magnitude(spectra).sum(axis=(1, 2, 3)) / 2, TINY)
    turn = (spectra[:, 1] * spectra[:, 0].conj()).sum(axis=(1, 2)) / power
    # So short a cut lets neighbours in, and they have offsets of their own.
    turn *= jnp.minimum(level * band.sum() / power, 1)

    num_independent = band.sum() * _PREFIX_BIN * length / size / 2
    alike = jnp.minimum(abs(turn), matching.MAX_SHARE)
    pull = (2 * num_independent * alike / (1 - alike**2) * turn).sum()
    return (pull * phasor(-jnp.asarray(OFFSETS))).real - abs(pull)

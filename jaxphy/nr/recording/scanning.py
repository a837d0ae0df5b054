"""The coarse search: correlate a block of samples with each DM-RS symbol, at every start.

It runs on the allocation's band alone, at a low rate. That shuts out the neighbours, and makes the
cost the same for any allocation.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32, Int32

from jaxphy._core.phasors import TINY, phasor, squared_magnitude
from jaxphy.nr.grid.carrier import Carrier
from jaxphy.nr.recording import matching
from jaxphy.nr.recording.pilots import Pilots

BLOCK_SYMBOLS = 32  # in units of fft_size; a slot is 15
STEPS_PER_SYMBOL = 512
OFFSETS = np.array([-3, -1, 1, 3], np.float32) / 8  # in subcarriers; the nearest loses under 6%
_MAX_SUBCARRIERS = 384
_GUARD = (STEPS_PER_SYMBOL - _MAX_SUBCARRIERS) // 2
_NUM_STEPS = BLOCK_SYMBOLS * STEPS_PER_SYMBOL
_ROUNDING = 1e-6  # of the block's loudest window


def scan(
    block: Complex64[Array, "antenna sample"],
    pilots: Pilots,
    starts: Int32[Array, " dmrs"],
    carrier: Carrier,
) -> Float32[Array, "offset step"]:
    """The share of the band's power that the pilots explain, for each start of the slot.

    It is the mean over streams and DM-RS symbols, each of which begins `starts` into the slot.
    """
    place = jnp.arange(STEPS_PER_SYMBOL) - _GUARD
    subcarriers = jnp.argmax(pilots.band, axis=1)[:, None] + place
    kept = (place >= 0) & (place < _MAX_SUBCARRIERS) & (subcarriers < carrier.num_subcarriers)
    band = kept & jnp.take_along_axis(pilots.band, subcarriers, axis=1, mode="clip")
    sent = jnp.where(band, jnp.take_along_axis(pilots.values, subcarriers[None], 2, mode="clip"), 0)

    bodies = jnp.fft.ifft(sent, norm="ortho")
    bodies /= jnp.sqrt(jnp.maximum(squared_magnitude(sent).sum(axis=-1, keepdims=True), 1))
    spectra = jnp.fft.fft(bodies, _NUM_STEPS).conj()
    templates = jnp.stack([jnp.roll(spectra, round(BLOCK_SYMBOLS * x), -1) for x in OFFSETS])

    step = jnp.arange(_NUM_STEPS, dtype=jnp.int32)
    bins = BLOCK_SYMBOLS * (subcarriers[:, :1] - carrier.num_subcarriers // 2) + step
    # A ramp across the bins moves each symbol to the slot's start.
    gains = _passband(band) * phasor(step * (starts[:, None] / block.shape[-1]))
    window = np.fft.rfft(np.ones(STEPS_PER_SYMBOL), _NUM_STEPS).conj().astype(np.complex64)

    def in_band(samples: Array) -> Array:
        return jnp.take(jnp.fft.fft(samples), bins, mode="wrap") * gains

    def of_stream(spectrum: Array) -> Array:
        power = squared_magnitude(jnp.fft.ifft(spectrum * filters))
        energy = jnp.fft.irfft(jnp.fft.rfft(power[-1]) * window)
        explained = power[:-1].reshape(templates.shape).sum(axis=1)
        return (explained / (abs(energy) + _ROUNDING * energy.max() + TINY)).sum(axis=1)

    # FFTs that XLA runs side by side can deadlock on a CPU, so each one waits for the one before:
    # the band's own samples come from one more filter, and the block waits for the templates.
    filters = jnp.concatenate([*templates, jnp.ones_like(gains)[None]])
    heard = jax.lax.map(in_band, block + 0 * spectra[0, 0, 0])
    streams = matching.combine(matching.stream_weights(heard, len(block)), heard)
    shares = jax.lax.map(of_stream, streams).mean(axis=0)
    return (shares / jnp.maximum(pilots.in_hop.sum(), 1)).astype(jnp.float32)


def _passband(band: Array) -> Float32[Array, "dmrs step"]:
    """Its edges are soft, so that a strong slot does not ring into the next."""
    fraction = np.arange(BLOCK_SYMBOLS, dtype=np.float32) / BLOCK_SYMBOLS
    rise = np.sin(math.pi / 2 * fraction) ** 2
    between = band[..., None] * (1 - rise) + jnp.roll(band, -1, axis=1)[..., None] * rise
    return between.reshape(len(band), -1)

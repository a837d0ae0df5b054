"""How to combine the symbols that sound the same PRBs into the channel on the last of them.

A frequency offset turns each symbol by one step, which is taken out. What is left is a polynomial
in time. Its constant term is the mean, and each further term is kept as far as it stands out from
the noise. So a UE at rest gets the mean, and a fast one its last symbol alone.

UEs on one comb move in their own ways. Each is measured on its own delays, in a sample of pilots.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex64, Float32, Int32

from jaxphy._core.fourier import fft
from jaxphy._core.phasors import phasor, squared_magnitude, turns_of
from jaxphy.nr.srs import profile
from jaxphy.nr.srs.homes import Homes, divide, soft_step
from jaxphy.nr.srs.windows import Band, taper
from pallas_kernels.shared.sizes import ceil_div

_LENGTH = 96  # of a segment: 8 delays for each shift of comb 4
_ENOUGH_SEGMENTS = 64
# In standard deviations of the noise: what a delay's power, a term and a step must exceed.
_LEAST_POWER, _LEAST_TERM, _LEAST_STEP = 3.0, 2.5, 2.0


class Combination(NamedTuple):
    weights: Complex64[Array, "hop repeat"]
    missed: Float32[Array, ""]  # the power of the change that they leave out


def sample(band: Band, num_antennas: int) -> Int32[Array, "antenna segment pilot"]:
    """Every antenna has a part, since any may be dead."""
    length = min(band.num_pilots, _LENGTH)
    count = band.num_pilots // length
    each = min(count, ceil_div(_ENOUGH_SEGMENTS, num_antennas))
    segment = np.arange(num_antennas * each, dtype=np.int32).reshape(-1, each, 1) % count
    first = segment * (band.num_pilots - length) // max(count - 1, 1)
    return jnp.asarray(first) + jnp.arange(length, dtype=jnp.int32)


def spectra(segments: Complex64[Array, "... pilot"]) -> Complex64[Array, "... cell"]:
    length = segments.shape[-1]
    size = profile.NUM_BLOCKS * ceil_div(length, profile.NUM_BLOCKS)
    return fft(segments * taper(length), size)


def products(
    cells: Complex64[Array, "port antenna hop repeat segment cell"],
    weights: Float32[Array, "port antenna"],
) -> Complex64[Array, "port hop repeat repeat cell"]:
    each = cells[:, :, :, :, None] * cells[:, :, :, None].conj()
    weights /= cells.shape[1] * cells.shape[4]
    return jnp.sum(each * weights[..., None, None, None, None, None], axis=(1, 5))


def combine(
    band: Band,
    products: Complex64[Array, "hop repeat repeat cell"],
    count: Float32[Array, ""],
    homes: Homes,
) -> Combination:
    """Each of the `products` is a mean over `count` segments."""
    num_hops, num_repeats, _, num_cells = products.shape
    length, count = min(band.num_pilots, _LENGTH), count * num_hops
    powers = [products[hop, i, i].real for hop, i in np.ndindex(num_hops, num_repeats)]
    spectrum = functools.reduce(jnp.add, powers) / len(powers)
    noise_var = profile.noise_floor(length, spectrum, count * num_repeats)
    excess = jnp.maximum(spectrum / noise_var - 1, 0)
    stands_out = soft_step(excess * jnp.sqrt(count * num_repeats) / _LEAST_POWER, 4)
    delays = -np.arange(num_cells, dtype=np.float32) / (band.comb * num_cells)
    is_own = divide(band.comb, delays, homes).nearest == 0
    # About what the Wiener filter passes of each delay.
    passed = jnp.where(is_own, stands_out * (1 - 1 / (1 + num_repeats * excess)), 0)
    passed /= num_cells
    own, share = jnp.sum(products * passed, axis=-1), passed.sum()
    noise = noise_var * share + 1e-12
    # The taper makes a delay as wide as two cells.
    count *= 1 + share * length / 2
    deviation = noise * lax.rsqrt(count)

    def entry(row: int, column: int) -> Array:
        return own[:, row, column]

    lagged = functools.reduce(jnp.add, (entry(i + 1, i) for i in range(num_repeats - 1)))
    step = turns_of(lagged)
    # A step within its own error would only add that error to a UE at rest.
    power = jnp.sqrt(squared_magnitude(lagged) + 1e-24) / (num_repeats - 1) + noise
    shown = (2 * np.pi * step * (num_repeats - 1)) ** 2 * (power / noise) * count / num_hops
    step *= soft_step(shown / _LEAST_STEP**2, 2)
    turns = phasor(step[:, None] * np.arange(num_repeats - 1, -1, -1, dtype=np.float32))

    constant, *terms = _polynomials(num_repeats)
    weights, missed = jnp.asarray(constant * constant[-1]), jnp.float32(0)
    for term in terms:
        probe = turns * term
        pairs = np.ndindex(num_repeats, num_repeats)
        heard = sum((probe[:, i] * probe[:, j].conj() * entry(i, j)).real for i, j in pairs)
        change = jnp.maximum(jnp.mean(heard) - noise, 0)
        certain = jnp.maximum(change - _LEAST_TERM * deviation, 0)
        gain = certain / (certain + noise)
        weights += gain * term * term[-1]
        missed += ((1 - gain) * term[-1]) ** 2 * change
    return Combination(turns * weights, missed)


@functools.cache
def _polynomials(count: int) -> Float32[np.ndarray, "degree repeat"]:
    """Orthonormal over the repeats, which are evenly spaced."""
    return np.linalg.qr(np.vander(np.arange(count), increasing=True)).Q.T.astype(np.float32)

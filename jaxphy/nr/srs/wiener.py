"""The Wiener filter of a window for a delay profile."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex64, Float32, Int32

from jaxphy._core.dispatch import Implementation
from jaxphy._core.fourier import fft
from jaxphy.nr.adaptive.inverse import invert
from jaxphy.nr.srs.profile import Learned
from jaxphy.nr.srs.sums import sums
from jaxphy.nr.srs.windows import Band
from pallas_kernels.shared.delay_profile import Response, error_of

_GAIN = 16.0  # Float16 then spans 50 dB above the largest pilot, and 100 dB below it.


class Whitening(NamedTuple):
    inverse: Float32[Array, "tap tap"]  # of a folded window's covariance
    diagonal: Float32[Array, " tap"]  # of that, times the noise and the loading
    floor: Float32[Array, ""]  # what the loading would add to a power that is weighted with that
    taken_up: Float32[Array, ""]  # the share of the window's dimensions that any port fills


class Filter(NamedTuple):
    """From a folded window to c and s in turn, where the channel is c ∓ j·s at ± a distance."""

    weights: Float32[Array, "tap 2*distance"]
    error_var: Float32[Array, " distance"]
    whitening: Whitening


def design(band: Band, found: Learned, count: Array, implementation: Implementation) -> Filter:
    """`count` windows showed the profile."""
    powers = jnp.stack([found.powers, math.sqrt(0.5) * found.claim.share * found.powers])
    correlations = _correlations(band, powers, found.bins)
    taps, outputs = band.tap_distances(), jnp.arange(band.num_distances, dtype=jnp.int32)
    diagonal = found.noise_var + found.loading
    model = _covariance(correlations, 0, taps, taps)
    model += diagonal * jnp.eye(band.num_taps, dtype=jnp.float32)
    wanted = _covariance(correlations, 1, taps, outputs)
    inverse = invert(model, implementation)
    rough = inverse @ wanted
    # The inverse's rounding would stop the error near −30 dB, so the residual is solved for too.
    residual = wanted - model @ rough
    weights = rough + inverse @ residual
    of_columns = sums((rough * wanted + weights * residual).T, (weights * weights).T)
    expected, gain = (x[::2] + x[1::2] for x in of_columns)
    response = Response(None, expected + found.loading * gain, gain)
    error_var = error_of(math.sqrt(2) * correlations[1, 0].real, found.noise_var, count, response)
    places = np.arange(0, inverse.size, len(inverse) + 1, dtype=np.int32)
    left = diagonal * inverse.take(places, mode="clip")
    whitening = Whitening(inverse, left, found.loading / diagonal**2, 1 - left.mean())
    return Filter(weights, error_var, whitening)


def estimate(
    folded: Float32[Array, "port antenna window 2 tap"],
    weights: Float32[Array, "port tap 2*distance"],
    window: Int32[Array, "port subcarrier"],
    offset: Int32[Array, "port subcarrier"],
    sounded: Bool[Array, "port subcarrier"],
) -> Complex64[Array, "antenna port subcarrier"]:
    """Filter every window, and read each subcarrier at an offset from the centre of one.

    The largest pilot should be about 1.
    """
    num_ports, num_antennas, num_windows, _, num_taps = folded.shape
    rows = _GAIN * folded.reshape(num_ports, -1, num_taps)
    size = weights.shape[-1]
    row = num_antennas * jnp.arange(num_ports, dtype=jnp.int32)[:, None]
    row += jnp.arange(num_antennas, dtype=jnp.int32)[:, None, None]
    # Every antenna reads these three, so they are packed into one number.
    packed = jnp.where(sounded, 2 * (size * window + abs(offset)) + (offset < 0), -1)
    packed = lax.optimization_barrier(packed)
    place = 2 * size * num_windows * row + packed
    first = place >> 1
    real, imag = _read_product(rows, weights, [first, first + size // 2])
    real_c, real_s, imag_c, imag_s = (x[..., i] / _GAIN for x in (real, imag) for i in (0, 1))
    sign = (1 - 2 * (place & 1)).astype(jnp.float32)  # At the centre, s is 0.
    return jnp.where(packed < 0, 0, lax.complex(real_c + sign * imag_s, imag_c - sign * real_s))


@jax.custom_jvp
def _read_product(rows: Array, weights: Array, places: list[Array]) -> list[Array]:
    """Pairs of its entries.

    Memory limits this product on a GPU. Rounding to 11 bits is far below the filter's error.
    """
    most = float(jnp.finfo(jnp.float16).max) / 8
    halves = jnp.clip(rows, -most, most).astype(jnp.float16), weights.astype(jnp.float16)
    # The barriers keep the conversions out of the product, which would then move float32.
    outputs = jnp.matmul(*lax.optimization_barrier(halves), precision="default")
    outputs = lax.optimization_barrier(outputs)
    return [outputs.reshape(-1, 2).take(x, axis=0, mode="clip").astype(jnp.float32) for x in places]


@_read_product.defjvp
def _change(given: tuple[Any, ...], moved: tuple[Any, ...]) -> tuple[list[Array], list[Array]]:
    """In float32, as a gradient may have any size."""
    rows, weights, places = given
    product = functools.partial(jnp.matmul, precision="highest")
    change = product(moved[0], weights) + product(rows, moved[1])
    return _read_product(*given), [
        change.reshape(-1, 2).take(x, axis=0, mode="clip") for x in places
    ]


def _correlations(
    band: Band, powers: Float32[Array, "... cell"], bins: Int32[Array, " cell"]
) -> Complex64[Array, "... lag"]:
    """Σ p·exp(2πj·delay·lag), for lags in subcarriers. Negative ones are at the end."""
    size = band.comb * band.num_cells
    is_meant = jnp.tile(bins % size, band.comb) == jnp.arange(size, dtype=jnp.int32)
    return fft(jnp.where(is_meant, jnp.tile(powers, band.comb), 0).astype(jnp.complex64), size)


def _covariance(
    correlations: Complex64[Array, "profile lag"], profile: int, rows: Array, columns: Array
) -> Array:
    """Of √2 times the cosine and the sine in turn, at two lists of distances."""
    rows, columns = rows.repeat(2)[:, None], columns.repeat(2)
    is_sine, of_sine = (jnp.arange(x.size, dtype=jnp.int32) & 1 == 1 for x in (rows, columns))
    size, lags = correlations.shape[1], (rows - columns, rows + columns)
    pair = (
        correlations.take(size * profile + jnp.where(x < 0, x + size, x), mode="clip") for x in lags
    )
    apart, together = (jnp.where(is_sine[:, None] == of_sine, x.real, x.imag) for x in pair)
    return jnp.where(
        of_sine, jnp.where(is_sine[:, None], apart - together, together - apart), apart + together
    )

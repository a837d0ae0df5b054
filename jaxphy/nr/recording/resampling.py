"""From a radio's sample rate to the carrier's."""

import functools
import math
from fractions import Fraction

import numpy as np
from jax.typing import ArrayLike

from jaxphy._core import checks
from jaxphy._files.complex_parts import join
from jaxphy.nr.grid.ofdm import check_sample_type
from jaxphy.nr.recording.samples import Recording

MAX_RATIO = 256
_MAX_TERM = 2**16
_ZERO_CROSSINGS, _KAISER_BETA = 32, 8.0  # on each side; they keep 90% of the band to 80 dB


def resample(samples: ArrayLike, from_rate: float, to_rate: float) -> np.ndarray:
    """Change the sample rate, on the host. The first sample keeps its time.

    The inner 90% of the lower rate's band is kept, with an error below −70 dB. The ratio is
    rounded to a fraction of integers up to 65,536, which is exact for the usual rates of radios.

    Args:
        samples: Complex `[..., n]`, or real and imaginary parts as `[..., n, 2]`.
        from_rate: Their rate in Hz.
        to_rate: The rate to make, such as `carrier.sample_rate`; within a factor of 256.

    Examples:
        >>> resample(np.ones((2, 2500), np.complex64), 25e6, 23.04e6).shape
        (2, 2304)
    """
    samples = check_sample_type(checks.host_array("samples", samples, "iufc"))
    samples = samples if samples.dtype.kind == "c" else join(samples[..., 0], samples[..., 1])
    return _by_ratio(samples.astype(np.complex64, copy=False), ratio_of(from_rate, to_rate))


def ratio_of(from_rate: float, to_rate: float) -> Fraction:
    """New samples for each old one."""
    old = checks.static_real("from_rate", from_rate, 1e-9, 1e12)
    new = checks.static_real("to_rate", to_rate, 1e-9, 1e12)
    if not 1 / MAX_RATIO <= new / old <= MAX_RATIO:
        raise ValueError(
            f"cannot resample from {old:g} to {new:g} Hz, which differ by a factor of over "
            f"{MAX_RATIO}; give both rates in Hz"
        )
    below_one = Fraction(min(old, new) / max(old, new)).limit_denominator(_MAX_TERM)
    return below_one if new < old else 1 / below_one


def resampled(recording: Recording, ratio: Fraction) -> Recording:
    """What `resample` would give, a stretch at a time."""
    up, down = ratio.as_integer_ratio()
    reach = math.ceil(_ZERO_CROSSINGS * max(up, down) / up)

    def fetch(start: int, stop: int) -> np.ndarray:
        # Old and new samples coincide once in each period.
        period = (start * down // up - reach) // down
        first, last = period * down, stop * down // up + reach + 1
        made = _by_ratio(recording.read(first, last - first), ratio)
        return made[:, start - period * up : stop - period * up]

    if ratio == 1:
        return recording
    return Recording(recording.num_antennas, math.ceil(recording.length * ratio), fetch)


def _by_ratio(samples: np.ndarray, ratio: Fraction) -> np.ndarray:
    import scipy.signal

    if ratio == 1:
        return samples.copy()
    up, down = ratio.as_integer_ratio()
    return scipy.signal.resample_poly(samples, up, down, -1, _low_pass(max(up, down)))


@functools.lru_cache(maxsize=1)
def _low_pass(period: int) -> np.ndarray:
    """SciPy's default filter is too short for a carrier that fills 85% of the band."""
    import scipy.signal

    num_taps, window = 2 * _ZERO_CROSSINGS * period + 1, ("kaiser", _KAISER_BETA)
    return scipy.signal.firwin(num_taps, 1 / period, window=window).astype(np.float32)

"""Whether the noise is even over a UE's PRBs and hops, as its filter and `error_var` assume.

The spectrum cannot tell: it has no place in the band, and its taper hides the edges. But the
inverse of a window's covariance leaves of each pilot what the others do not predict.
"""

import functools

import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.srs import interference, windows
from jaxphy.nr.srs.kinds import Kind
from jaxphy.nr.srs.levelling import Levels
from jaxphy.nr.srs.wiener import Whitening

_ENOUGH_ANTENNAS = 8
_FALSE_ALARMS = 2e-3  # over all of a UE's PRBs, and as many over its edges


def is_even(
    kind: Kind,
    pilots: Complex64[Array, "port antenna hop pilot"],
    unit: Float32[Array, " ue"],
    levels: Levels,
    whitening: Whitening,
    shared: Float32[Array, " ue"],
) -> Bool[Array, " ue"]:
    """`unit` scales the pilots as the filter takes them. `shared` is their `shared_part`."""
    pilots, whitening, shared = lax.stop_gradient((pilots, whitening, shared))
    band, antennas = kind.band, _sample(pilots.shape[1])
    scale = kind.to_ports(unit[:, None] * levels.amplitude[:, antennas])
    folded = windows.fold(band, pilots, antennas) * scale[..., None, None, None]
    rows = lax.optimization_barrier(folded).reshape(len(pilots), -1, band.num_taps)
    left = jnp.matmul(rows, kind.to_ports(whitening.inverse), precision="high")

    # Each group is a PRB's pilots above a window's centre, and those below it.
    size = SUBCARRIERS_PER_PRB // band.comb
    num_groups = band.num_taps // (2 * size)
    left = left.reshape(len(pilots), len(antennas), -1, 2, num_groups, size, 2)
    left = left.transpose(3, 6, 0, 2, 4, 1, 5)
    (real_c, real_s), (imag_c, imag_s) = left.reshape(*left.shape[:5], -1)
    side = np.array([1, -1], np.float32)[:, None, None, None, None]
    powers = ((real_c + side * imag_s) ** 2 + (imag_c - side * real_s) ** 2).sum(axis=-1)
    of_taps = whitening.diagonal.reshape(len(unit), 1, 1, num_groups, -1)
    expected = sum(of_taps[..., tap] for tap in range(2 * size))
    # Below the loading, what is left is more signal than noise.
    floor = len(antennas) * whitening.floor[:, None, None, None]
    # The cube root of a mean of powers is about normal.
    roots = jnp.cbrt(kind.mean_over_ports(powers.swapaxes(0, 1)) / expected + floor)
    roots = lax.optimization_barrier(roots.reshape(len(unit), -1))
    mean = roots.mean(axis=1)
    furthest = jnp.maximum(roots.max(axis=1) - mean, mean - roots.min(axis=1))
    # The filter leans most on the edges of a hop, so they get a closer look.
    places = np.arange(roots.shape[1]).reshape(2, pilots.shape[2], -1, num_groups)
    edges = [*places[0, :, -1, -1], *places[1, :, 0, -1]]
    at_edge = functools.reduce(jnp.maximum, (roots[:, x] for x in edges)) - mean

    num_live = sum((levels.noise[:, x] > 0).astype(jnp.float32) for x in antennas)
    num_live = jnp.maximum(num_live, 1)
    count = size * num_live * interference.independent_part(shared, num_live)
    deviation = mean / 3 * lax.rsqrt(count)
    is_flat = furthest <= deviation * _beyond_chance(2 * roots.shape[1])
    return is_flat & (at_edge <= deviation * _beyond_chance(len(edges)))


def _beyond_chance(num_tests: int) -> float:
    return -float(scipy.special.ndtri(_FALSE_ALARMS / num_tests))


def _sample(num_antennas: int) -> np.ndarray:
    """Unevenly spaced, since the dead ones may follow a pattern."""
    count = min(num_antennas, _ENOUGH_ANTENNAS)
    index = np.arange(count, dtype=np.int32)
    return index * num_antennas // count + index % (num_antennas // count)

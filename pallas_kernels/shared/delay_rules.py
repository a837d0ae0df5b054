"""From sums of products of pilots to a delay, for the kernels and the XLA versions alike.

The sum of a pair of pilots holds a layer's own frequency code, and their difference the other one.
Several layers take their delay from the phase step between such sums. For a lone layer of DM-RS
type 1 cuPHY compares single pilots instead, to which an unlisted port on the other code looks like
an echo 1/(4Δf) late. That answer stands here unless the pilots show such a port.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels.shared.complex_pair import Complex

# A second port shows as single pilots that agree less than pairs do, by this share and by this
# many standard deviations,
_SHORTFALL, _SHORTFALL_DEVIATIONS = 0.03, 4.0
# or, if it is much the stronger, as a slope beyond this, which is 6.5 µs at 30 kHz.
_FARTHEST, _FARTHEST_DEVIATIONS = 0.195, 2.0
# Products of signal and noise cancel in both tests, except at the ends of blocks.
_SIGNAL_IN_DEVIATION = 0.1
# Fitting two gains and delays hides some of the noise, which counts in the smallest allocations.
_FITTED_PRODUCTS = 1.5


class LoneSums(NamedTuple):
    """What a lone layer's neighbouring pairs of pilots add up to."""

    own: Complex  # products of the pairs' sums
    other: Complex  # products of their differences
    single: Complex  # products of neighbouring pilots
    power: Any  # of the four pilots


def lone_terms(pair: list[Complex], following: list[Complex], closes_block: Any) -> LoneSums:
    """The terms of two neighbouring pairs. `closes_block` is true if no third one follows."""
    (a, b), (c, d) = pair, following
    last = (c.conj() * d).map(lambda x: jnp.where(closes_block, x, jnp.float32(0)))
    return LoneSums(
        own=(a + b).conj() * (c + d),
        other=(a - b).conj() * (c - d),
        single=a.conj() * b + b.conj() * c + last,
        power=_squared(a) + _squared(b) + _squared(c) + _squared(d),
    )


def lone_slope(
    sums: LoneSums, num_products: Any, num_blocks: Any, pilot_gap: int, pair_spacing: int
) -> Array:
    """A lone layer's delay in turns per subcarrier.

    The sums have `num_products` terms from `num_blocks` blocks. Both are floats, and count every
    antenna and position.
    """
    of_pairs = slope_of(_without_leak(sums, pilot_gap / pair_spacing), pair_spacing)
    if pair_spacing != 2 * pilot_gap:
        return of_pairs
    shared = _shows_another_port(sums, num_products, num_blocks, pilot_gap)
    return jnp.where(shared, of_pairs, slope_of(sums.single, pilot_gap))


def slope_of(lag_product: Complex, spacing: Any) -> Array:
    """The delay behind a product of samples `spacing` subcarriers apart."""
    # The angle has no gradient at zero, where silence is given no delay.
    silent = (lag_product.re == 0) & (lag_product.im == 0)
    angle = jnp.arctan2(-lag_product.im, jnp.where(silent, jnp.float32(1), lag_product.re))
    return angle * (1 / (2 * math.pi * spacing))


def _shows_another_port(
    sums: LoneSums, num_products: Any, num_blocks: Any, pilot_gap: int
) -> Array:
    # Each is a power per pilot. With one port and no noise, all three are the same.
    per_pilot = 1 / (4 * num_products)
    power = sums.power * per_pilot
    in_pairs = (_magnitude(sums.own) + _magnitude(sums.other)) * per_pilot
    single = sums.single * (1 / (2 * num_products + num_blocks))

    noise = jnp.maximum(power - in_pairs, 0)
    variance = noise * (noise + _SIGNAL_IN_DEVIATION * power) / (num_products - _FITTED_PRODUCTS)
    deviation = jnp.sqrt(variance)
    shortfall = (1 - _SHORTFALL) * in_pairs - _magnitude(single)
    edge = 2 * math.pi * pilot_gap * _FARTHEST
    beyond = abs(single.im) * math.cos(edge) - single.re * math.sin(edge)
    return (shortfall > _SHORTFALL_DEVIATIONS * deviation) | (
        beyond > _FARTHEST_DEVIATIONS * deviation
    )


def _without_leak(sums: LoneSums, gap_in_spacings: float) -> Complex:
    """The products of the pairs' sums, less what a stronger port on the other code adds to them.

    If its phase steps by θ within a pair, the sums get tan²(θ/2) of what the differences get.
    """
    stronger = _squared(sums.other) > _squared(sums.own)
    other = jax.tree.map(lambda x: jnp.where(stronger, x, jnp.float32(0)), sums.other)
    half_step = slope_of(other, 1) * (math.pi * gap_in_spacings)
    tangent = _tangent(half_step)
    return sums.own - other * (tangent * tangent)


def _tangent(x: Array) -> Array:
    """Padé's approximant, good to 2e-6 up to π/4. It spares a kernel the reduction of range."""
    square = x * x
    return x * (105 - 10 * square) / (105 + square * (square - 45))


def _squared(value: Complex) -> Array:
    return value.re * value.re + value.im * value.im


def _magnitude(value: Complex) -> Array:
    return jnp.sqrt(_squared(value))

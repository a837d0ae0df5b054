"""A strip's filter, loaded into the registers of its warp: the caller's, or a designed one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.channel_estimation.pilots import Layer, pilot_subcarrier
from pallas_kernels.channel_estimation.plan import Plan, Tables
from pallas_kernels.channel_estimation.strips import NARROW_WINDOW_PRB, TILE_WIDTH, Strip
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.delay_profile import NUM_OUTPUTS, NUM_TAPS

# From the pilots of a strip's tiles to its even and odd outputs.
Filter = Callable[[Complex], list[Complex]]


class Place(NamedTuple):
    """What a lane holds of a strip, in the layout of `lanes.WarpMatrix`."""

    tile: Array
    tap: Array
    output: Array  # the even one of two


class Rotated(NamedTuple):
    """cuPHY's real filters, between a rotation to zero delay and its inverse."""

    tables: Tables
    slope: Array | None  # None if the delay is fixed

    def pilot_factor(self, plan: Plan, tap: Array) -> Complex:
        if self.slope is None:
            return lanes.load_complex(self.tables.shift, tap)
        return lanes.phasor(self.slope * pilot_subcarrier(plan, tap).astype(jnp.float32))

    def load(self, plan: Plan, layer: Layer, strip: Strip, place: Place) -> Filter:
        weights = lanes.WarpMatrix(self._weights(plan, layer, strip, place))
        first = strip.into_window + place.output
        unshifts = [self._unshift(plan, layer, first + odd) for odd in (0, 1)]
        return lambda pilots: [
            x * unshift for x, unshift in zip(weights.multiply(pilots), unshifts, strict=True)
        ]

    def _weights(self, plan: Plan, layer: Layer, strip: Strip, place: Place) -> Array:
        bank, small_bank = self.tables.bank, self.tables.small_bank
        output, wanted = _weight_rows(plan, strip, place)
        row = strip.first_row + spare_rows(plan, layer) + output

        def element(bank_taps: Any) -> Array:
            return (row * bank_taps + place.tap) * bank.shape[2] + strip.filter_index

        if small_bank is None:
            return lanes.gather(bank, element(bank.shape[1]), wanted)
        small = strip.window_size < NARROW_WINDOW_PRB
        bank_taps = lanes.choose(small, small_bank.shape[1], bank.shape[1])
        return lanes.gather_either(small, small_bank, bank, element(bank_taps), wanted)

    def _unshift(self, plan: Plan, layer: Layer, output: Array) -> Complex:
        if self.slope is None:
            last = self.tables.unshift.shape[0] - 1
            entry = jnp.minimum(output + spare_rows(plan, layer), last)
            return lanes.load_complex(self.tables.unshift, entry)
        return lanes.phasor(self.slope * (layer.comb_offset - output).astype(jnp.float32))


class Designed(NamedTuple):
    """A layer's own complex filter, which needs no rotations."""

    weights: Any  # those of `Designs`
    number: Array  # the layer's place in them
    usual_size: Any  # A window of another size is the last precoding group's.

    def pilot_factor(self, plan: Plan, tap: Array) -> Complex:
        return Complex(1.0, 0.0)

    def load(self, plan: Plan, layer: Layer, strip: Strip, place: Place) -> Filter:
        num_sizes = self.weights.shape[1]
        which = num_sizes * self.number
        if num_sizes > 1:
            which += lanes.choose(strip.window_size == self.usual_size, 0, 1)
        output, wanted = _weight_rows(plan, strip, place)
        element = (NUM_TAPS * which + place.tap) * NUM_OUTPUTS + strip.into_window + output
        parts = lanes.gather_vector(self.weights, 2 * element, 2, wanted)
        # The imaginary weights are further outputs of a real product.
        weights = lanes.WarpMatrix(lanes.rearrange(lambda xp, *both: xp.concatenate(both), *parts))
        return lambda pilots: [_join_parts(x) for x in weights.multiply(pilots)]


Coefficients = Rotated | Designed


def spare_rows(plan: Plan, layer: Layer) -> Array:
    """Tables start below subcarrier 0 of CDM group 0, so that they serve every group."""
    return plan.group_spacing * (plan.num_cdm_groups - 1) - layer.comb_offset


def _weight_rows(plan: Plan, strip: Strip, place: Place) -> tuple[Array, Array]:
    """The outputs whose weights a lane holds, and which of its weights exist."""
    output = 8 * lanes.iota((TILE_WIDTH // 8, len(place.tap))) + place.tile
    return output, (output < strip.width) & (place.tap < plan.pilots_per_prb * strip.window_size)


def _join_parts(products: Complex) -> Complex:
    def halves(x: Array) -> list[Array]:
        return lanes.unstack(lanes.rearrange(lambda xp, x: xp.stack(xp.split(x, 2, axis=-1)), x))

    by_real, by_imaginary = map(Complex, halves(products.re), halves(products.im))
    return by_real + Complex(-by_imaginary.im, by_imaginary.re)

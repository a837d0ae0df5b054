"""A layer's snapshots, one to a lane: despread, folded and brought to unit power."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes
from pallas_kernels.channel_estimation.design import matrices
from pallas_kernels.channel_estimation.pilots import Despreader, Layer
from pallas_kernels.channel_estimation.plan import Plan
from pallas_kernels.complex_pair import Complex
from pallas_kernels.delay_profile import MAX_HALF, MAX_SNAPSHOTS, NUM_TAPS, Snapshot, noise_limit

_TINY = 2.0**-126


class Taken(NamedTuple):
    count: Array
    level: Array  # the pilots' amplitude
    noise_limit: Array


def total(values: Array) -> Array:
    """The sum over the block's lanes, for each of them."""
    return lanes.spread(jnp.sum(values))


def take_snapshots(
    plan: Plan, slot: Any, layer: Layer, snapshot: Snapshot, half: Array, rows: Any
) -> Taken:
    """Leave the real parts in the first half of `rows`, and the imaginary ones in the second."""
    folded, zero = _fold(plan, slot, layer, snapshot, half), jnp.float32(0)
    count = total(jnp.where(snapshot.taken, jnp.float32(1), zero))

    # Dividing by the peak first keeps every square within float32's range.
    peak = lanes.fold(jnp.maximum, jnp.maximum(abs(folded.re), abs(folded.im)))
    peak = lanes.spread(jnp.max(peak))
    folded *= 1 / jnp.maximum(peak, _TINY)
    power = _energy(folded)
    float_half = half.astype(jnp.float32)
    rms = jnp.sqrt(jnp.where(peak < _TINY, 1, total(power) / (2 * float_half * count)))
    folded *= 1 / rms

    lane = lanes.lane_index()
    matrices.store_row(rows, lane, folded.re)
    matrices.store_row(rows, MAX_SNAPSHOTS + lane, folded.im)
    lanes.barrier()
    before = NUM_TAPS * jnp.maximum(lane - 1, 0)
    earlier = Complex(*(matrices.load(rows, before + NUM_TAPS * at) for at in (0, MAX_SNAPSHOTS)))
    common = (folded * earlier.conj()).map(lambda x: lanes.fold(jnp.add, x))
    change = (power / (rms * rms) + _energy(earlier)) / 2
    change -= jnp.sqrt(common.re * common.re + common.im * common.im + 1e-12)
    paired = snapshot.taken & (snapshot.position > 0)
    sums = (total(jnp.where(paired, x, zero)) for x in (change, jnp.float32(1)))
    return Taken(count, peak * rms, noise_limit(*sums, float_half))


def _fold(plan: Plan, slot: Any, layer: Layer, snapshot: Snapshot, half: Array) -> Complex:
    """The sums of the pilots about the window's centre, then j times their differences."""
    index, centre = lanes.iota((MAX_HALF,)), plan.pilots_per_prb * snapshot.first_prb + half
    distance, wanted = jnp.minimum(index, half - 1), snapshot.taken & (index < half)
    pilot = lanes.stack([centre + distance, centre - 1 - distance])
    scale = Complex(1 / math.sqrt(2), 0.0)
    heard = Despreader(plan, slot, layer, snapshot.position, pilot, scale).read(snapshot.antenna)
    heard = heard.map(lambda x: jnp.where(wanted, x, jnp.float32(0)))
    above, below = map(Complex, lanes.unstack(heard.re), lanes.unstack(heard.im))
    sums, differences = above + below, above - below
    return sums.map(join, Complex(-differences.im, differences.re))


def join(first: Array, second: Array) -> Array:
    return lanes.rearrange(lambda xp, *halves: xp.concatenate(halves), first, second)


def _energy(vector: Complex) -> Array:
    return matrices.dot(vector.re, vector.re) + matrices.dot(vector.im, vector.im)

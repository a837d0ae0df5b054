"""A layer's snapshots, one to a lane: despread, folded and brought to unit power."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.channel_estimation.design import matrices
from pallas_kernels.channel_estimation.pilots import Despreader, Layer
from pallas_kernels.channel_estimation.plan import Plan
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.delay_profile import (
    MAX_HALF,
    MAX_HALF_WITHOUT_NOISE,
    MAX_SNAPSHOTS,
    NUM_TAPS,
    Snapshot,
    noise_limit,
)
from pallas_kernels.shared.sizes import LANES_PER_WARP

_TINY = 2.0**-126
_LANES_PER_SNAPSHOT = 8
_AT_ONCE = 4  # snapshots whose loads a lane has in flight


class Taken(NamedTuple):
    level: Array  # the pilots' amplitude
    noise_limit: Array


def take_snapshots(
    plan: Plan, slot: Any, layer: Layer, snapshot: Snapshot, half: Array, rows: Any, totals: Any
) -> Taken:
    """Leave the real parts in the first half of `rows`, and the imaginary ones in the second."""
    _despread(plan, slot, layer, snapshot, half, rows)
    lane = lanes.lane_index()
    folded = _fold(_load(rows, lane), snapshot.taken & (lanes.iota((MAX_HALF,)) < half))

    # Dividing by the peak first keeps every square within float32's range.
    peak = lanes.fold(jnp.maximum, jnp.maximum(abs(folded.re), abs(folded.im)))
    peak = lanes.spread(jnp.max(peak))
    folded *= 1 / jnp.maximum(peak, _TINY)
    num_values = (2 * half * snapshot.count).astype(jnp.float32)
    rms = jnp.sqrt(jnp.where(peak < _TINY, 1, totals(_energy(folded))[0] / num_values))
    folded *= lanes.reciprocal(rms)
    matrices.store_row(rows, lane, folded.re)
    matrices.store_row(rows, MAX_SNAPSHOTS + lane, folded.im)

    def compare_positions(_: Array) -> Array:
        lanes.barrier()
        later, earlier = _load(rows, lane), _load(rows, jnp.maximum(lane - 1, 0))
        common = (later * earlier.conj()).map(lambda x: lanes.fold(jnp.add, x))
        change = 0.5 * (_energy(later) + _energy(earlier))
        change -= jnp.sqrt(common.re * common.re + common.im * common.im + 1e-12)
        paired = snapshot.taken & (snapshot.position > 0)
        change, count = totals(
            *(jnp.where(paired, x, jnp.float32(0)) for x in (change, jnp.float32(1)))
        )
        return noise_limit(change, count, half.astype(jnp.float32))

    no_limit = lanes.spread(jnp.float32(math.inf))
    limit = lanes.if_any(half <= MAX_HALF_WITHOUT_NOISE, compare_positions, no_limit)
    return Taken(peak * rms, limit)


def _despread(
    plan: Plan, slot: Any, layer: Layer, snapshot: Snapshot, half: Array, rows: Any
) -> None:
    """Write each snapshot's pilots from the centre up, then those from the centre down.

    Neighbouring lanes read neighbouring pilots, since a lane to a snapshot loads five times slower.
    """
    lane = lanes.lane_in_warp()
    in_step, first_tap = launch.unravel(lane, (-1, _LANES_PER_SNAPSHOT))
    per_load = LANES_PER_WARP // _LANES_PER_SNAPSHOT
    tap = first_tap + _LANES_PER_SNAPSHOT * lanes.iota((NUM_TAPS // _LANES_PER_SNAPSHOT, _AT_ONCE))
    place = lanes.choose(tap < half, MAX_HALF + half - 1 - tap, tap - half)

    def load(step: Array, _: None) -> None:
        owner = per_load * (_AT_ONCE * step + lanes.iota((_AT_ONCE,))) + in_step
        antenna, position, first_prb = (lanes.shuffle(x, owner) for x in snapshot[:3])
        pilot = plan.pilots_per_prb * first_prb + jnp.minimum(tap, 2 * half - 1)
        scale = Complex(1 / math.sqrt(2), 0.0)
        heard = Despreader(plan, slot, layer, position, pilot, scale).read(antenna)
        row = LANES_PER_WARP * lanes.warp_index() + owner
        for part, first_row in ((heard.re, 0), (heard.im, MAX_SNAPSHOTS)):
            lanes.scatter(rows, NUM_TAPS * (first_row + row) + place, part, tap < 2 * half)

    lanes.loop(_LANES_PER_SNAPSHOT // _AT_ONCE, load, None)
    lanes.barrier()


def _fold(pilots: Complex, wanted: Array) -> Complex:
    """The sums of the pilots about the window's centre, then j times their differences."""

    def sides(part: Array) -> list[Array]:
        both = lanes.rearrange(lambda _, x: x.reshape(2, MAX_HALF), part)
        return lanes.unstack(jnp.where(wanted, both, jnp.float32(0)))

    above, below = map(Complex, sides(pilots.re), sides(pilots.im))
    sums, differences = above + below, above - below
    return sums.map(join, Complex(-differences.im, differences.re))


def _load(rows: Any, row: Array) -> Complex:
    return Complex(*(matrices.load(rows, NUM_TAPS * (row + at)) for at in (0, MAX_SNAPSHOTS)))


def join(first: Array, second: Array) -> Array:
    return lanes.rearrange(lambda xp, *halves: xp.concatenate(halves), first, second)


def _energy(vector: Complex) -> Array:
    return matrices.dot(vector.re, vector.re) + matrices.dot(vector.im, vector.im)

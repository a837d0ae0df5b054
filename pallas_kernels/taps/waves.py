"""From taps to subcarriers and back, on the tensor cores.

The subcarriers come in pairs, and lie symmetrically about their middle. A tap's wave at the same
distance below and above it is cos ± j·sin, so one real product serves both. Each lane works out the
few cosines and sines that it holds, and no table is read. A block's warps multiply the same rows,
so each loads a quarter of them, one step ahead, and passes it on through shared memory.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pallas_kernels import complex_rows, lanes, launch
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.sizes import LANES_PER_WARP, WARPS_PER_BLOCK, ceil_div
from pallas_kernels.shared.transforms import Shape, batchable

_TILE = 8  # rows, or outputs, of one product
_DEPTH = 16  # of one product
_WARPS = WARPS_PER_BLOCK
_TILES_PER_WARP = 2  # of subcarriers, when adding up
_ROWS_ADDED, _ROWS_MATCHED = 256, _WARPS * _TILE  # by a block
_ENOUGH_BLOCKS = 256
_FEWEST_STEPS = 4  # that are worth a block

_Matching = tuple[list[Complex], list[list[Complex]]]


class Line(NamedTuple):
    size: int
    pair_spacing: int
    gap: int  # within a pair

    def distance(self, index: Array) -> Array:
        """From the middle."""
        last = self.pair_spacing * (self.size // 2 - 1) + self.gap
        place = self.pair_spacing * (index >> 1) + self.gap * (index & 1)
        return place.astype(jnp.float32) - last / 2


def add_up(line: Line, delays: Array, gains: Array, onto: tuple[Array, Array] | None) -> Array:
    """Σ gain·exp(−2πj·delay·distance), for `delays[ue, tap]` and `gains[ue, row, tap]`.

    The taps are a multiple of 8. `onto` is an array to write into, and the even index to start at.
    """
    num_ues, num_rows, num_taps = gains.shape
    per_block = _WARPS * _TILES_PER_WARP * _TILE
    pieces = ceil_div(num_rows, _ROWS_ADDED), ceil_div(line.size // 2, per_block)
    result = jax.ShapeDtypeStruct((num_ues, num_rows, line.size), jnp.complex64)

    def start(batch: Shape, updated: list[Array], *operands: Any) -> tuple[Array, ...]:
        return launch.run(
            functools.partial(_add_up, line, pieces),
            operands,
            [] if updated else [result],
            updated=updated,
            batch=batch,
            num_blocks=num_ues * math.prod(pieces),
            shared=[_exchange(_WARPS * ceil_div(num_taps, _WARPS * _DEPTH))],
            name="add_up_waves",
        )

    updated, first = ([], None) if onto is None else ([onto[0]], onto[1])
    return batchable(start)(updated, first, delays, gains)[0]


def _add_up(line: Line, pieces: Shape, block: Array, first: Any, *refs: Any) -> None:
    ue, of_rows, of_line = launch.unravel(block, (-1, *pieces))
    (delays, gains, sums), exchange = (ref.at[ue] for ref in refs[:3]), refs[3]
    num_rows, num_taps = gains.shape
    num_slices = ceil_div(num_taps, _DEPTH)
    quad, member = lanes.divide(lanes.lane_in_warp(), 4)
    # Each member of a quad takes two adjacent taps of every eight.
    of_warp = _DEPTH * _WARPS * np.arange(ceil_div(num_slices, _WARPS))[:, None] + [0, _TILE]
    tap = _DEPTH * lanes.warp_index() + 2 * member + lanes.constants(of_warp)

    def load(row: Array) -> list[Complex]:
        start = num_taps * jnp.minimum(row, num_rows - 1)
        return lanes.load_complex_pair(gains, start + tap, tap < num_taps)

    first_row = _ROWS_ADDED * of_rows + quad
    loaded = load(first_row)
    taps = np.minimum(np.arange(0, _DEPTH * num_slices, _TILE), num_taps - _TILE)
    own = _interleaved(*lanes.gather_vector(delays, lanes.Offsets(2 * member, taps), 2))
    tile = _TILES_PER_WARP * (_WARPS * of_line + lanes.warp_index())
    tile += lanes.iota((_TILES_PER_WARP,))
    waves = lanes.phasor_of_product(own, _along(line.distance(_TILE * tile + quad), len(own)))
    matrix = lanes.WarpMatrix(_joined(waves.re, waves.im))

    below = _TILE * tile + 2 * member
    above = line.size - 2 - below
    wanted = 0 if first is None else lanes.gather(first, lanes.spread(jnp.int32(0)))
    is_below, is_above = (below <= above) & (below >= wanted), (below < above) & (above >= wanted)

    def step(index: Array, loaded: list[Complex]) -> list[Complex]:
        row = first_row + _TILE * index
        ahead = load(row + _TILE)
        slices = complex_rows.move(lambda xp, *x: xp.stack(x, axis=2).reshape(-1, 4), *loaded)
        parts = _share(exchange, index, slices, num_slices)
        products = matrix.multiply_split(
            [lanes.rearrange(lambda _, x: x.ravel(), x) for x in parts]
        )
        lower, upper = zip(*map(_on_both_sides, products), strict=True)
        inside = row < num_rows
        lanes.store_complex(sums, line.size * row + below, lower, is_below & inside)
        lanes.store_complex(sums, line.size * row + above, upper[::-1], is_above & inside)
        return ahead

    rest = jnp.minimum(num_rows - _ROWS_ADDED * of_rows, _ROWS_ADDED)
    lanes.loop(lax.div(rest + (_TILE - 1), jnp.int32(_TILE)), step, loaded)


def _on_both_sides(products: Complex) -> tuple[Complex, Complex]:
    """From those with the cosines, followed by those with the sines."""
    even, odd = _halves(products)
    return Complex(even.re + odd.im, even.im - odd.re), Complex(even.re - odd.im, even.im + odd.re)


def match(line: Line, delays: Array, values: Array, *, with_slope: bool) -> Array:
    """The adjoint of `add_up`, as `[ue, 1, row, tap]`. Its derivative by the delay may follow."""
    (num_ues, num_rows, _), num_taps = values.shape, delays.shape[-1]
    num_pieces, num_steps = ceil_div(num_rows, _ROWS_MATCHED), ceil_div(line.size // 2, _TILE)

    def start(batch: Shape, *operands: Array) -> Array:
        # With few rows, several blocks share the line.
        wanted = _ENOUGH_BLOCKS // max(math.prod(batch) * num_ues * num_pieces, 1)
        num_shares = max(min(wanted, num_steps // _FEWEST_STEPS), 1)
        shape = num_ues, num_shares, 1 + with_slope, num_rows, num_taps
        (shares,) = launch.run(
            functools.partial(_match, line, shape),
            operands,
            [jax.ShapeDtypeStruct(shape, jnp.complex64)],
            batch=batch,
            num_blocks=num_ues * num_shares * num_pieces,
            shared=[_exchange(_WARPS)],
            name="match_waves",
        )
        return shares.sum(axis=-4)

    return batchable(start)(delays, values)


def _match(line: Line, shape: Shape, block: Array, *refs: Any) -> None:
    (_, num_shares, num_outputs, num_rows, num_taps), (delays, values, sums, exchange) = shape, refs
    ue, share, piece = launch.unravel(block, (-1, num_shares, ceil_div(num_rows, _ROWS_MATCHED)))
    num_tiles = ceil_div(num_taps, _WARPS * _TILE)
    num_groups = ceil_div(min(num_rows, _ROWS_MATCHED), _TILE)
    num_steps = ceil_div(line.size // 2, _TILE * num_shares)
    quad, member = lanes.divide(lanes.lane_in_warp(), 4)
    tile = num_tiles * lanes.warp_index() + lanes.iota((num_tiles,))
    own = _along(lanes.gather(delays.at[ue], jnp.minimum(_TILE * tile + quad, num_taps - 1)), 2)
    first_row, first = _ROWS_MATCHED * piece + quad, _TILE * num_steps * share + 2 * member
    row_start = line.size * jnp.minimum(first_row + _TILE * lanes.warp_index(), num_rows - 1)

    def load(below: Array) -> list[list[Complex]]:
        below = jnp.minimum(below, line.size - 2)
        places = below, line.size - 2 - below
        return [lanes.load_complex_pair(values.at[ue], row_start + x) for x in places]

    def step(index: Array, carry: _Matching) -> _Matching:
        totals, (lower, upper) = carry
        below = first + _TILE * index
        ahead = load(below + _TILE)
        evens = [x + y for x, y in zip(lower, upper[::-1], strict=True)]
        odds = [Complex(y.im - x.im, x.re - y.re) for x, y in zip(lower, upper[::-1], strict=True)]
        rows = complex_rows.move(lambda xp, *x: xp.stack(x)[None], *evens, *odds)
        parts = _share(exchange, index, rows, num_groups)

        place = below + lanes.iota((2,))
        distance = line.distance(place)
        waves = complex_rows.where(place < line.size // 2, lanes.phasor_of_product(own, distance))
        weights = _side_by_side(waves.re, waves.im)
        if num_outputs == 2:
            turned = waves * (2 * math.pi * distance)
            weights = _joined(weights, _side_by_side(-turned.im, turned.re))
        products = lanes.WarpMatrix(weights).multiply_split(parts)
        return [x + y for x, y in zip(totals, products, strict=True)], ahead

    zeros = complex_rows.zeros((num_groups, num_outputs * num_tiles))
    totals, _ = lanes.loop(num_steps, step, ([zeros, zeros], load(first)))

    tap = lanes.rearrange(lambda xp, x: xp.tile(x, num_outputs), _TILE * tile + 2 * member)
    output = lanes.constants(np.repeat(np.arange(num_outputs), num_tiles))
    row = _along(first_row + _TILE * lanes.iota((num_groups,)), num_outputs * num_tiles)
    index = num_taps * (num_rows * output + row) + tap
    lanes.store_complex(sums.at[ue, share], index, totals, (row < num_rows) & (tap < num_taps))


def _exchange(num_slices: int) -> jax.ShapeDtypeStruct:
    """Two buffers in turn need one barrier a step."""
    return jax.ShapeDtypeStruct((2, num_slices, 2, LANES_PER_WARP, 4), jnp.int32)


def _share(exchange: Any, step: Array, own: Complex, num_slices: int) -> list[Array]:
    """From the warps' `[slice, 4]` of the rows, dealt out in turn, to all of them, split."""
    half, of_slice, of_part = (math.prod(exchange.shape[i:]) for i in (1, 2, 3))
    start = half * (step & 1) + 4 * lanes.lane_in_warp()
    re_high, re_low, im_high, im_low = lanes.WarpMatrix.split(own)
    places = lanes.Offsets(
        start + of_slice * lanes.warp_index(), _WARPS * of_slice * np.arange(len(own.re))
    )
    # A vector holds the four registers that one instruction takes.
    for part, pair in enumerate(((re_high, im_high), (re_low, im_low))):
        vector = lanes.rearrange(lambda xp, *x: xp.stack(x, axis=2).reshape(-1, 4).T, *pair)
        lanes.scatter_vector(exchange, places + of_part * part, lanes.unstack(vector))
    lanes.barrier()
    places = lanes.Offsets(start, of_slice * np.arange(num_slices))
    vectors = [lanes.gather_vector(exchange, places + of_part * part, 4) for part in (0, 1)]
    return [
        lanes.rearrange(lambda xp, *x: xp.stack(x, axis=1), *vector[i::2])
        for i in (0, 1)
        for vector in vectors
    ]


def _along(value: Array, count: int) -> Array:
    """Repeated along a new last axis of registers."""
    return lanes.rearrange(lambda xp, x: xp.repeat(x[..., None], count, axis=-1), value)


def _interleaved(first: Array, second: Array) -> Array:
    return lanes.rearrange(lambda xp, *x: xp.stack(x, axis=1).ravel(), first, second)


def _joined(first: Array, second: Array) -> Array:
    return lanes.rearrange(lambda xp, *x: xp.concatenate(x), first, second)


def _side_by_side(first: Array, second: Array) -> Array:
    return lanes.rearrange(lambda xp, *x: xp.concatenate(x, axis=1), first, second)


def _halves(values: Complex) -> list[Complex]:
    return complex_rows.unstack(complex_rows.move(lambda _, x: x.reshape(2, -1), values))

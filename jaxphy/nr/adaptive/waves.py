"""From taps to subcarriers and back.

For XLA the band is cut into tiles that share one table, and differ by a phase for each tap.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32, Int32

from jaxphy._core.dispatch import Implementation, dispatch
from jaxphy._core.numerics import own_numerics
from jaxphy._core.phasors import fraction_of_product, phasor
from jaxphy._core.struct import Struct, static
from jaxphy.nr.grid.dmrs import Comb
from jaxphy.nr.slot.parts import count
from pallas_kernels.shared.sizes import ceil_div

EVERY_SUBCARRIER = Comb(pair_spacing=2, pilot_gap=1, group_spacing=0)
_MAX_TILE_PRB = 56

Gains = Complex64[Array, "ue ... tap"]
Values = Complex64[Array, "ue ... n"]
_Onto = tuple[Array, Int32[Array, ""]] | None


def tiles(num_prb: int) -> tuple[int, int]:
    """How many cover so many PRBs, and the PRBs of each."""
    count = ceil_div(num_prb, _MAX_TILE_PRB)
    return count, ceil_div(num_prb, count)


class Waves(Struct):
    """The responses exp(−2πj·delay·(subcarrier − centre)) of each UE's taps, on a comb."""

    implementation: Implementation = static()
    comb: Comb = static()
    num_prb: int = static()
    delays: Float32[Array, "ue tap"]
    centre: Float32[Array, ""]
    table: Complex64[Array, "ue tap n"]  # about a tile's middle
    turns: Complex64[Array, "ue tile tap"]  # at each middle

    @staticmethod
    @own_numerics
    def of(
        implementation: Implementation, comb: Comb, num_prb: int, delays: Array, centre: Array
    ) -> "Waves":
        """The PRBs must fill whole `tiles`."""
        by_tile = comb.subcarriers(num_prb).reshape(tiles(num_prb)[0], -1)
        middles = by_tile.mean(axis=1, keepdims=True).astype(np.float32)
        table = phasor(delays[:, :, None] * (middles[0] - by_tile[0]).astype(np.float32))
        turns = phasor(fraction_of_product(delays[:, None], centre - middles))
        return Waves(implementation, comb, num_prb, delays, centre, table, turns)

    def add_up(self, gains: Gains, onto: _Onto = None) -> Values:
        """`onto` is an earlier result, and the even index from which this one replaces it."""
        rows = _add_up(self, _as_rows(gains), onto and (_as_rows(onto[0]), onto[1]))
        return rows.reshape(*gains.shape[:-1], -1)

    def match(self, values: Values) -> Gains:
        """The adjoint of `add_up`."""
        return _match(self, _as_rows(values), False).reshape(*values.shape[:-1], -1)

    def match_with_slope(self, values: Values) -> Complex64[Array, "ue 2 ... tap"]:
        """`match`, and its derivative by each tap's delay."""
        both = _match(self, _as_rows(values), True)
        return both.reshape(len(values), 2, *values.shape[1:-1], -1)


def _as_rows(values: Array) -> Array:
    return values.reshape(len(values), -1, values.shape[-1])


@jax.jit  # Like calls share a trace.
def _add_up(waves: Waves, gains: Array, onto: _Onto) -> Array:
    operands = waves, gains, onto
    return dispatch(waves.implementation, *operands, xla=_add_up_tiles, kernel=_add_up_with_kernel)


@functools.partial(jax.jit, static_argnums=2)
def _match(waves: Waves, values: Array, with_slope: bool) -> Complex64[Array, "ue _ row tap"]:
    xla, kernel = (functools.partial(x, with_slope) for x in (_match_tiles, _match_with_kernel))
    return dispatch(waves.implementation, waves, values, xla=xla, kernel=kernel)


@own_numerics
def _add_up_tiles(waves: Waves, gains: Array, onto: _Onto) -> Array:
    sums = jnp.einsum("urtk,ukn->urtn", gains[:, :, None] * waves.turns[:, None], waves.table)
    sums = sums.reshape(*gains.shape[:2], -1)
    return sums if onto is None else jnp.where(count(sums.shape[-1]) >= onto[1], sums, onto[0])


@own_numerics
def _match_tiles(with_slope: bool, waves: Waves, values: Array) -> Array:
    values = values[:, None]
    if with_slope:
        distances = waves.comb.subcarriers(waves.num_prb).astype(np.float32) - waves.centre
        values = jnp.concatenate([values, values * (2j * math.pi * distances)], axis=1)
    by_tile = values.reshape(len(values), -1, waves.turns.shape[1], waves.table.shape[-1])
    of_tiles = jnp.einsum("urtn,ukn->urtk", by_tile.conj(), waves.table) * waves.turns[:, None]
    return of_tiles.sum(axis=2).conj().reshape(*values.shape[:-1], -1)


@own_numerics
def _add_up_with_kernel(waves: Waves, gains: Array, onto: _Onto) -> Array:
    from pallas_kernels.taps.waves import Line, add_up

    turns = phasor(fraction_of_product(waves.delays, -_to_middle(waves)))
    return add_up(Line(*_line(waves)), waves.delays, gains * turns[:, None], onto)


@own_numerics
def _match_with_kernel(with_slope: bool, waves: Waves, values: Array) -> Array:
    from pallas_kernels.taps.waves import Line, match

    sums = match(Line(*_line(waves)), waves.delays, values, with_slope=with_slope)
    if with_slope:
        sums += sums[:, :1] * (np.complex64([0, 2j * math.pi])[:, None, None] * _to_middle(waves))
    return sums * phasor(fraction_of_product(waves.delays, _to_middle(waves)))[:, None, None]


def _line(waves: Waves) -> tuple[int, int, int]:
    comb = waves.comb
    return comb.pilots_per_prb * waves.num_prb, comb.pair_spacing, comb.pilot_gap


def _to_middle(waves: Waves) -> Float32[Array, ""]:
    """The kernels count from the middle of the band."""
    return float(waves.comb.subcarriers(waves.num_prb).mean()) - waves.centre

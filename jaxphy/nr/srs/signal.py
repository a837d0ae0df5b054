"""The SRS as it is sent, and despread."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64, Int32

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.phasors import phasor
from jaxphy.nr.grid.low_papr import low_papr_pilots
from jaxphy.nr.grid.numerology import MAX_COMMON_PRB, SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.grid.received import grid_shape
from jaxphy.nr.srs.clashes import check_sounding, is_valid
from jaxphy.nr.srs.layout import Layout, Sounding, lay_out, tabulate
from jaxphy.nr.srs.resource import Srs
from pallas_kernels.shared import low_papr

Pilots = Complex64[Array, "port antenna symbol pilot"]


def srs_grid(
    srs: Srs | Sequence[Srs], num_prb: int, *, grid_start_prb: ArrayLike = 0
) -> Complex64[Array, "... port 14 subcarrier"]:
    """Return what each port sends on a grid of `num_prb` PRBs, and zeros elsewhere.

    A UE's ports share unit energy on each pilot. A periodic SRS gives only zeros in a slot in
    which it is not due. A traced value out of range gives NaN.

    Args:
        srs: One UE's, or a list. The ports then run UE by UE.
        num_prb: The width of the grid. Static.
        grid_start_prb: The PRB at which the grid begins, counted from common resource block 0.
    """
    num_prb = checks.static_int("num_prb", num_prb, 1, MAX_COMMON_PRB)
    sounding = tabulate(srs, grid_start_prb)
    check_sounding(sounding, num_prb, separable=False)
    return _grids(sounding, num_prb)


@functools.partial(jax.jit, static_argnums=1)
def _grids(sounding: Sounding, num_prb: int) -> Array:
    return map_batch_axes(lambda one: sent_grid(one, num_prb), srs=(sounding, sounding.batch_shape))


@jax.numpy_rank_promotion("allow")
def sent_grid(sounding: Sounding, num_prb: int) -> Complex64[Array, "port 14 subcarrier"]:
    layout = lay_out(sounding)
    each = jax.tree.map(lambda x: x[..., None], layout)
    subcarrier = jnp.arange(SUBCARRIERS_PER_PRB * num_prb, dtype=jnp.int32)
    place = subcarrier - SUBCARRIERS_PER_PRB * each.first_prb
    holds = each.is_sent & (place >= 0) & (place < SUBCARRIERS_PER_PRB * each.num_prb)
    holds &= place % each.comb == each.comb_offset
    pilots = jnp.where(holds, _pilots(each, jnp.maximum(place, 0) // each.comb), 0)
    # Without the barrier, XLA would find the sequence again for each of the 14 symbols.
    pilots = lax.optimization_barrier(pilots)
    is_on = each.symbol == jnp.arange(SYMBOLS_PER_SLOT, dtype=jnp.int32)
    grid = jnp.where(is_on[..., None], pilots[:, :, None], 0).sum(axis=1)
    return jnp.where(is_valid(sounding, layout, num_prb, separable=False), grid, jnp.nan)


class Despreader:
    """Reads the least-squares estimate of ports with one number of pilots, or zero if not sent."""

    @jax.numpy_rank_promotion("allow")
    def __init__(self, rx_grid: Array, layout: Layout, num_pilots: int) -> None:
        self.num_antennas, _, self.num_subcarriers = grid_shape(rx_grid)
        self._elements = rx_grid.reshape(-1, *rx_grid.shape[3:])
        # Ports come last, so that the threads of a GPU that read one element are neighbours.
        each = jax.tree.map(lambda x: x.T[:, None], layout)
        sent = _pilots(each, jnp.arange(num_pilots, dtype=jnp.int32)[:, None])
        inverse = jnp.where(each.is_sent, sent.conj() * each.num_ports.astype(np.complex64), 0)
        first = SUBCARRIERS_PER_PRB * each.first_prb + each.comb_offset
        first += each.symbol * self.num_subcarriers
        # Without the barrier, XLA would find the sequence again for each antenna.
        self._inverse, self._first = lax.optimization_barrier((inverse, first))

        self._comb = int(layout.comb.max())

    def sample(self, pilots: Int32[Array, "antenna pilot"]) -> Pilots:
        """Those pilots of each symbol."""
        num_symbols, num_pilots, num_ports = self._inverse.shape
        pilot, symbol = pilots[:, None, :, None], np.arange(num_symbols, dtype=np.int32)
        place = (num_pilots * symbol[:, None, None] + pilot) * num_ports
        inverse = self._inverse.take(place + jnp.arange(num_ports, dtype=jnp.int32), mode="clip")
        return _ports_first(self._read(self._first, pilot, inverse))

    def combine(
        self, hops: list[list[int]], weights: Complex64[Array, "symbol port"] | None
    ) -> Pilots:
        """For each hop, the weighted sum of its symbols. Without weights, each symbol is a hop."""
        pilot = jnp.arange(self._inverse.shape[1], dtype=jnp.int32)[:, None]
        if weights is None:
            return _ports_first(self._read(self._first, pilot, self._inverse))
        # Without the barrier, XLA would find the weights again for each antenna.
        inverse = lax.optimization_barrier(list(self._inverse * weights[:, None]))
        each = [self._read(at[None], pilot, x) for at, x in zip(self._first, inverse, strict=True)]
        of_hops = [functools.reduce(jnp.add, (each[x] for x in own)) for own in hops]
        return _ports_first(jnp.concatenate(of_hops, axis=1))

    def _read(
        self, first: Int32[Array, "symbol 1 port"], pilot: Array, inverse: Array
    ) -> Complex64[Array, "antenna symbol pilot port"]:
        antenna = jnp.arange(self.num_antennas, dtype=jnp.int32)[:, None, None, None]
        element = SYMBOLS_PER_SLOT * self.num_subcarriers * antenna + first + self._comb * pilot
        heard = checks.as_complex(jnp.take(self._elements, element, axis=0, mode="clip"))
        # The grid may hold anything where nothing was sent.
        return jnp.where(inverse == 0, 0, heard * inverse)


def _ports_first(values: Complex64[Array, "antenna symbol pilot port"]) -> Pilots:
    moved = values.reshape(-1, values.shape[-1]).T
    return lax.optimization_barrier(moved.ravel()).reshape(-1, *values.shape[:-1])


def _pilots(layout: Layout, pilot: Array) -> Complex64[Array, "..."]:
    """With the cyclic shift and the amplitude. The fields of `layout` broadcast against `pilot`."""
    length = SUBCARRIERS_PER_PRB * layout.num_prb // layout.comb
    as_pusch = jnp.asarray(length // low_papr.PILOTS_PER_PRB)
    sequence = low_papr.Sequence(as_pusch, layout.identity, layout.hopping)
    base = low_papr_pilots(sequence, layout.symbol_in_frame, pilot)
    shift = (layout.cyclic_shift * pilot % layout.num_shifts).astype(jnp.float32)
    amplitude = (layout.num_ports**-0.5).astype(np.complex64)
    return amplitude * base * phasor(shift / layout.num_shifts.astype(np.float32))

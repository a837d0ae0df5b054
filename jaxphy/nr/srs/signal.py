"""The SRS as it is sent, and despread."""

import functools
import math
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
_WARP = 32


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
    def __init__(self, rx_grid: Array, layout: Layout, num_pilots: int, hopping: bool) -> None:
        """`hopping` says whether any port changes its sequence with the symbol."""
        self.num_antennas, _, self.num_subcarriers = grid_shape(rx_grid)
        self._elements = rx_grid.reshape(-1, *rx_grid.shape[3:])
        self._comb = int(layout.comb.max())
        # On a GPU, neighbouring threads should read the same elements. So ports come last, with
        # as many antennas as fill a warp: `[antenna, symbol, pilot, port, lane]`.
        self._num_lanes = math.gcd(self.num_antennas, max(_WARP // len(layout.comb), 1))
        each = jax.tree.map(lambda x: x.T[:, None, :, None], layout)
        first = SUBCARRIERS_PER_PRB * each.first_prb + each.comb_offset
        first += each.symbol * self.num_subcarriers
        each = each if hopping else jax.tree.map(lambda x: x[:1], each)
        sent = _pilots(each, jnp.arange(num_pilots, dtype=jnp.int32)[:, None, None])
        inverse = jnp.where(each.is_sent, sent.conj() * each.num_ports.astype(np.complex64), 0)
        # Without the barrier, XLA would find the sequence again for each antenna.
        self._inverse, self._first = lax.optimization_barrier((inverse, first))

    def sample(self, pilots: Int32[Array, "antenna pilot"]) -> Pilots:
        """Those pilots of each symbol."""
        num_sequences, num_pilots, num_ports, _ = self._inverse.shape
        pilot = self._in_lanes(pilots)[:, None, :, None]
        row = num_pilots * jnp.arange(num_sequences, dtype=jnp.int32)[:, None, None, None] + pilot
        place = num_ports * row + jnp.arange(num_ports, dtype=jnp.int32)[:, None]
        heard = self._read(self._first, pilot)
        return _ports_first(_despread(heard, self._inverse.take(place, mode="clip")))

    def combine(
        self, hops: list[list[int]], weights: Complex64[Array, "symbol port"] | None
    ) -> Pilots:
        """For each hop, the weighted sum of its symbols. Without weights, each symbol is a hop."""
        inverse = self._inverse
        pilot = jnp.arange(inverse.shape[1], dtype=jnp.int32)[:, None, None]
        if weights is None:
            return _ports_first(_despread(self._read(self._first, pilot), inverse))
        # Without the barrier, XLA would find the weights again for each pilot.
        of_symbols = lax.optimization_barrier(list(weights[..., None]))

        def term(x: int) -> Array:
            heard = self._read(self._first[x], pilot) * of_symbols[x]
            return _despread(heard, inverse[x % len(inverse)])

        of_hops = [functools.reduce(jnp.add, map(term, own)) for own in hops]
        return _ports_first(jnp.concatenate(of_hops, axis=1))

    def _read(self, first: Array, pilot: Array) -> Array:
        antenna = self._in_lanes(jnp.arange(self.num_antennas, dtype=jnp.int32))
        element = SYMBOLS_PER_SLOT * self.num_subcarriers * antenna[:, None, None, None]
        element += first + self._comb * pilot
        return checks.as_complex(jnp.take(self._elements, element, axis=0, mode="clip"))

    def _in_lanes(self, values: Int32[Array, "antenna ..."]) -> Int32[Array, "_ ... lane"]:
        return jnp.moveaxis(values.reshape(self._num_lanes, -1, *values.shape[1:]), 0, -1)


def _despread(heard: Array, inverse: Array) -> Array:
    """The grid may hold anything where nothing was sent."""
    return jnp.where(inverse == 0, 0, heard * inverse)


def _ports_first(values: Complex64[Array, "antenna symbol pilot port lane"]) -> Pilots:
    *_, num_symbols, num_pilots, num_ports, num_lanes = values.shape
    moved = values.reshape(-1, num_ports * num_lanes).T
    return lax.optimization_barrier(moved.ravel()).reshape(num_ports, -1, num_symbols, num_pilots)


def _pilots(layout: Layout, pilot: Array) -> Complex64[Array, "..."]:
    """With the cyclic shift and the amplitude. The fields of `layout` broadcast against `pilot`."""
    length = SUBCARRIERS_PER_PRB * layout.num_prb // layout.comb
    as_pusch = jnp.asarray(length // low_papr.PILOTS_PER_PRB)
    sequence = low_papr.Sequence(as_pusch, layout.identity, layout.hopping)
    base = low_papr_pilots(sequence, layout.symbol_in_frame, pilot)
    shift = (layout.cyclic_shift * pilot % layout.num_shifts).astype(jnp.float32)
    amplitude = (layout.num_ports**-0.5).astype(np.complex64)
    return amplitude * base * phasor(shift / layout.num_shifts.astype(np.float32))

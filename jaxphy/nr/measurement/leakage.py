"""Undo the leakage between subcarriers that a frequency offset causes.

An offset of ε subcarriers adds ε / (m + ε) of each element to the one m subcarriers below it. If
the FFT window opened early by a share a of the symbol, that is also turned by -a·m. A grid that was
made in the frequency domain turns with the offset but has no leakage, so the pilots decide.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex64, Float32

from jaxphy._core.phasors import TINY, phasor, squared_magnitude
from jaxphy.nr.detection.linear import equalize_with_xla
from jaxphy.nr.estimation.interpolation import interpolate_turning, on_symbols
from jaxphy.nr.grid.group import UeGroup, layers_of_ues, split_ues, sum_over_ues
from jaxphy.nr.grid.numerology import SYMBOL_PERIOD, SYMBOLS_PER_SLOT
from jaxphy.nr.grid.pilots import dmrs_grid
from jaxphy.nr.grid.resources import data_mask

_ADVANCES = np.linspace(0, 144 / 2048, 48, dtype=np.float32)  # up to a cyclic prefix
_BLOCK = 144  # subcarriers. What leaks from beyond the next block is 25 dB below the rest.
_LEAST_DEVIATIONS = 3.0
_LEAST_SHARE = 0.15  # of the leakage to expect. An estimate takes up as much as half of it.
_NEGLIGIBLE = 0.02  # of the residual's power


@jax.numpy_rank_promotion("allow")
@jax.numpy_dtype_promotion("standard")
def shows_leakage(allocation: Array, h: Array, rotation: Array, group: UeGroup) -> Bool[Array, ""]:
    """Whether the pilots' residual holds what their neighbours would leak.

    `h` is at the positions or on all symbols. `rotation` is each UE's offset in turns per symbol.
    """
    residual, expected, counted = _pilots(allocation, h, group)
    padded = jnp.pad(jnp.tensordot(rotation / SYMBOL_PERIOD, expected, 1), [(0, 0), (0, 0), (2, 2)])
    width = residual.shape[-1]
    leaked = counted * sum(padded[..., 2 + m : 2 + m + width] / m for m in (-2, -1, 1, 2))
    found = jnp.sum(residual * leaked.conj()).real
    energy, left = squared_magnitude(leaked).sum(), squared_magnitude(residual).sum()
    deviation = jnp.sqrt(energy * left / (2 * len(residual) * counted.sum()))
    clear = found > jnp.maximum(_LEAST_DEVIATIONS * deviation, _LEAST_SHARE * energy)
    return clear & (energy > _NEGLIGIBLE * left)


@jax.numpy_rank_promotion("allow")
@jax.numpy_dtype_promotion("standard")
def undo_leakage(allocation: Array, h: Array, rotation: Array, group: UeGroup) -> Array:
    """Return the allocation with each UE's gain and turn as they were, but without its leakage."""
    residual, expected, counted = _pilots(allocation, h, group)
    offsets = rotation / SYMBOL_PERIOD
    advance = _advance(residual, jnp.tensordot(offsets, expected, 1))
    power = squared_magnitude(expected).sum(axis=(1, 2, 3)) + 1e-12
    common = jnp.sum(power * offsets) / power.sum()
    tuned = jnp.sinc(common) ** 2 * _leak(allocation, -common, advance)
    if len(layers_of_ues(group)) == 1:
        return tuned

    # What the UEs leak beyond that is cancelled with a first guess of their symbols.
    h = h if h.shape[-2] == SYMBOLS_PER_SLOT else interpolate_turning(h, group, rotation)
    noise = jnp.full(tuned.shape[1:], squared_magnitude(residual).sum() / counted.sum() / len(h))
    symbols, variances = equalize_with_xla(False, tuned, h, noise * _unit(allocation) ** -2, None)
    sent = jnp.where(data_mask(group), symbols / (1 + variances), dmrs_grid(group))
    for own, offset in zip(split_ues(h * sent, group, axis=1), offsets - common, strict=True):
        tuned -= _leak(own.sum(axis=1), offset, advance) - own.sum(axis=1)
    return tuned


def _unit(allocation: Array) -> Float32[Array, ""]:
    """What keeps products of the grid within float32's range."""
    peak = lax.stop_gradient(jnp.maximum(abs(allocation.real), abs(allocation.imag)).max())
    return jnp.where(peak < math.sqrt(TINY), 1, 1 / peak)


def _pilots(allocation: Array, h: Array, group: UeGroup) -> tuple[Array, Array, np.ndarray]:
    """On the DM-RS symbols: the residual, each UE's pilots, and the elements without data."""
    symbols, unit = group.dmrs.symbols, _unit(allocation)
    received, h, pilots = (on_symbols(x, symbols, group) for x in (allocation, h, dmrs_grid(group)))
    expected = sum_over_ues(jnp.moveaxis(h * pilots * unit, 1, 0), group)
    counted = ~data_mask(group)[list(symbols)]
    return counted * (received * unit - expected.sum(axis=0)), expected, counted


def _advance(residual: Array, weighted: Array) -> Float32[Array, ""]:
    """The advance whose leakage matches the residual best. `weighted` are pilots times offsets."""
    windows, distances = _windows(weighted)
    products = jnp.einsum("asbm,asbk->mk", windows.conj(), _blocks(residual), precision="highest")
    distance = np.arange(distances.min(), distances.max() + 1, dtype=np.float32)
    sums = jax.ops.segment_sum(products.ravel(), distances.ravel() - distances.min(), len(distance))
    turned = sums * phasor(jnp.asarray(np.outer(_ADVANCES, distance)))
    match = jnp.sum(turned.real / np.where(distance == 0, np.inf, distance), axis=1)
    return jnp.asarray(_ADVANCES)[jnp.argmax(match)]


def _leak(grid: Complex64[Array, "... subcarrier"], offset: Array, advance: Array) -> Array:
    """A convolution in blocks. FFTs that XLA runs side by side can deadlock on a CPU."""
    windows, distances = _windows(grid)
    distance = distances.astype(np.float32)
    shares = jnp.where(distance == 0, 1, offset / jnp.where(distance == 0, 1, distance + offset))
    leaked = jnp.matmul(windows, shares * phasor(-advance * distance), precision="highest")
    return leaked.reshape(*grid.shape[:-1], -1)[..., : grid.shape[-1]]


def _blocks(grid: Array) -> Complex64[Array, "... block subcarrier"]:
    width = min(grid.shape[-1], _BLOCK)
    padded = jnp.pad(grid, [(0, 0)] * (grid.ndim - 1) + [(0, -grid.shape[-1] % width)])
    return padded.reshape(*grid.shape[:-1], -1, width)


def _windows(grid: Array) -> tuple[Array, np.ndarray]:
    """Each block between its neighbours, and how far above its subcarriers each of those is."""
    blocks = _blocks(grid)
    count, width = blocks.shape[-2:]
    reach = min(count - 1, 1)
    padded = jnp.pad(blocks, [(0, 0)] * (blocks.ndim - 2) + [(reach, reach), (0, 0)])
    windows = jnp.concatenate([padded[..., i : i + count, :] for i in range(2 * reach + 1)], -1)
    sources = np.arange(-reach * width, (reach + 1) * width, dtype=np.int32)
    return windows, np.subtract.outer(sources, np.arange(width, dtype=np.int32))

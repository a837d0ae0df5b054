"""The channel's mean delay, and the rotations that centre it for the filters.

A delay τ is handled as a slope τ·Δf, in turns of phase per subcarrier.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import phasor
from jaxphy.nr.estimation.tiling import MAX_WINDOW_PRB
from jaxphy.nr.grid.dmrs import Comb
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB

# cuPHY leaves out the products that straddle blocks of 4 PRBs.
LAG_BLOCK_PRB = 4
SMALLEST_SCALE = 1e-37


def rotations(slope: Float32[Array, ""], comb: Comb) -> tuple[Array, Array]:
    """Return the shift and unshift sequences for a delay."""
    pilots = comb.subcarriers(MAX_WINDOW_PRB)
    outputs = np.arange(-comb.max_offset, SUBCARRIERS_PER_PRB * MAX_WINDOW_PRB)
    return phasor(slope * pilots.astype(np.float32)), phasor(-slope * outputs.astype(np.float32))


def fixed_slope(unshift_seq: Complex64[Array, " n"]) -> Float32[Array, ""]:
    """The delay that a stored unshift sequence stands for."""
    return slope_of(unshift_seq[2] * unshift_seq[1].conj(), spacing=1)


def lag_spacing(comb: Comb, num_layers: int) -> int:
    """The subcarriers between the samples whose phases are compared.

    A lone layer on evenly spaced pilots uses each pilot. Otherwise a sample is the sum of a pair,
    which cancels the other frequency code.
    """
    evenly_spaced = comb.pair_spacing == 2 * comb.pilot_gap
    return comb.pilot_gap if num_layers == 1 and evenly_spaced else comb.pair_spacing


def lag_block_subcarriers(prg_size: int | None) -> int:
    """Phases are compared within blocks this wide, and so never between two precoders."""
    return SUBCARRIERS_PER_PRB * (prg_size or LAG_BLOCK_PRB)


def tracked_slope(
    least_squares: Complex64[Array, "antenna layer position pilot"],
    comb: Comb,
    prg_size: int | None = None,
) -> Float32[Array, ""]:
    """Measure a group's delay from the phase step between neighbouring pilots."""
    spacing = lag_spacing(comb, num_layers=least_squares.shape[1])
    samples = least_squares
    if spacing == comb.pair_spacing:
        samples = samples[..., 0::2] + samples[..., 1::2]

    # The angle ignores scale, but products and their gradients would leave float32's range.
    peak = lax.stop_gradient(jnp.maximum(abs(samples.real), abs(samples.imag)).max())
    samples *= (1 / jnp.maximum(peak, SMALLEST_SCALE)).astype(jnp.complex64)

    products = jnp.sum(samples[..., :-1].conj() * samples[..., 1:], axis=(0, 1, 2))
    same_block = np.arange(1, samples.shape[-1]) * spacing % lag_block_subcarriers(prg_size) != 0
    return slope_of(jnp.sum(products, where=same_block), spacing)


def slope_of(lag_product: Complex64[Array, "..."], spacing: Any) -> Float32[Array, "..."]:
    """The delay behind a product of samples `spacing` subcarriers apart."""
    # The angle has no gradient at zero, where silence is given no delay.
    lag_product = jnp.where(lag_product == 0, 1, lag_product)
    return jnp.angle(lag_product.conj()) / (2 * math.pi * spacing)

"""Wiener filters for a flat delay profile."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike
from jaxtyping import Array, Float32

from jaxphy._core import checks
from jaxphy._core.batching import common_batch_shape, map_batch_axes
from jaxphy.nr.estimation.delay import rotations
from jaxphy.nr.estimation.filters import Filters, check_subcarrier_spacing, table_shapes
from jaxphy.nr.estimation.tiling import MAX_SMALL_PRB, WINDOW_PRB, output_offsets
from jaxphy.nr.grid.dmrs import COMBS, Comb
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB

# Enough to integrate the prior to float32 accuracy for any width up to a whole symbol.
_NUM_NODES = 192
DEFAULT_CENTER = 7 / 16  # of the width, as in cuPHY


def design_filters(
    subcarrier_spacing: ArrayLike = 30e3,
    delay_width: ArrayLike = 1e-6,
    noise_var: ArrayLike = 1e-3,
    config_type: int = 1,
    delay_center: ArrayLike | None = None,
) -> Filters:
    """Design the filters for `estimate_channel`. The defaults give cuPHY's.

    They are the Wiener filters for a unit-power channel whose delays are spread evenly over
    `delay_width`, beside an equally strong port on the other frequency code. The result is
    differentiable in every argument but `config_type`. Arrays give a batch of filters. Traced
    values out of range give NaN.

    Args:
        subcarrier_spacing: In Hz.
        delay_width: The span of delays to pass, in seconds; at most `1 / subcarrier_spacing`.
        noise_var: The noise variance to design for, relative to the channel's power.
        config_type: The DM-RS type, 1 or 2.
        delay_center: The middle of that span when the delay is fixed, in seconds. None is 7/16
            of the width.
    """
    config_type = checks.static_int("config_type", config_type, 1, 2)
    spacing = check_subcarrier_spacing(subcarrier_spacing)
    width = checks.reals("delay_width", delay_width, positive=True)
    noise = checks.reals("noise_var", noise_var, positive=True)
    if delay_center is None:
        center = DEFAULT_CENTER * width
    else:
        center = checks.reals("delay_center", delay_center)
    common_batch_shape(
        subcarrier_spacing=spacing.shape,
        delay_width=width.shape,
        noise_var=noise.shape,
        delay_center=center.shape,
    )
    for name, delay in (("delay_width", width), ("delay_center", center)):
        if not checks.is_traced(delay, spacing) and (abs(delay) * spacing > 1).any():
            raise ValueError(
                f"{name} is in seconds and must be within a symbol, 1 / subcarrier_spacing = "
                f"{1 / spacing.max():.3g}, got {abs(delay).max():g}; write 1e-6 for 1 µs"
            )
    return _design_batch(spacing, width, noise, center, config_type)


@functools.partial(jax.jit, static_argnames="config_type")
def _design_batch(
    spacing: Array, width: Array, noise_var: Array, center: Array, config_type: int
) -> Filters:
    return map_batch_axes(
        functools.partial(_design, config_type),
        subcarrier_spacing=(spacing, spacing.shape),
        delay_width=(width, width.shape),
        noise_var=(noise_var, noise_var.shape),
        delay_center=(center, center.shape),
    )


def _design(
    config_type: int, spacing: Array, width: Array, noise_var: Array, center: Array
) -> Filters:
    comb, shapes = COMBS[config_type], table_shapes(config_type)
    in_range = (spacing > 0) & (width > 0) & (noise_var > 0)
    in_range &= jnp.maximum(width, abs(center)) * spacing <= 1
    slope_width = jnp.where(in_range, width * spacing, jnp.nan)
    wiener = functools.partial(_wiener, comb, slope_width, noise_var)

    banks = {}
    for bank, window_prb in WINDOW_PRB.items():
        matrix, num_rows = wiener(window_prb), shapes[bank][0]
        starts = [SUBCARRIERS_PER_PRB * offset for offset in output_offsets(window_prb)]
        banks[bank] = jnp.stack([matrix[start : start + num_rows] for start in starts], axis=-1)

    small = jnp.zeros(shapes["w_freq_small"], jnp.float32)
    for index in range(MAX_SMALL_PRB):
        matrix = wiener(index + 1)
        small = small.at[: matrix.shape[0], : matrix.shape[1], index].set(matrix)

    shift_seq, unshift_seq = rotations(center * spacing, comb)
    return Filters(
        banks["w_freq"], banks["w_freq4"], small, shift_seq, unshift_seq, spacing, config_type
    )


@jax.default_matmul_precision("highest")
def _wiener(
    comb: Comb, slope_width: Array, noise_var: Array, window_prb: int
) -> Float32[Array, "output pilot"]:
    """The filter from a window's pilots to all of its subcarriers, spare ones included.

    The port on the other frequency code cancels the correlation between first and second pilots
    of pairs, which leaves the same problem twice: √2·Fₒ·Fᵀ·(4·F·Fᵀ + N₀·I)⁻¹, with F a factor of
    the prior at the pairs and Fₒ at the outputs. Forming F·Fᵀ would square the condition number,
    more than float32 can bear, so this takes the QR of 2·Fᵀ stacked on √N₀·I.
    """
    pairs = comb.subcarriers(window_prb)[::2]
    outputs = np.arange(-comb.max_offset - comb.pilot_gap, SUBCARRIERS_PER_PRB * window_prb)
    middle = pairs.mean()  # Small phases round less.
    at_pairs = _prior_factor(pairs - middle, slope_width)
    at_outputs = _prior_factor(outputs - middle, slope_width)

    ridge = jnp.sqrt(noise_var) * jnp.eye(len(pairs), dtype=jnp.float32)
    system = jnp.concatenate([2 * at_pairs.T, ridge])
    wanted = jnp.pad(at_outputs.T / math.sqrt(2), ((0, len(pairs)), (0, 0)))
    q, r = jnp.linalg.qr(system)
    solution = solve_triangular(r, q.T @ wanted)
    # Solving again for the residual removes most of the rounding error.
    weights = (solution + solve_triangular(r, q.T @ (wanted - system @ solution))).T

    # A pair's second pilot sees each output `pilot_gap` subcarriers nearer than its first does.
    first, second = weights[comb.pilot_gap :], weights[: -comb.pilot_gap]
    return jnp.stack([first, second], axis=-1).reshape(len(first), -1)


def _prior_factor(subcarriers: np.ndarray, slope_width: Array) -> Float32[Array, "subcarrier node"]:
    """F such that F·Fᵀ = sinc(slope_width·(k − k′)), by Gauss–Legendre quadrature over delay."""
    nodes, weights = _positive_nodes()
    phase = slope_width * (np.pi * np.outer(subcarriers, nodes)).astype(np.float32)
    amplitude = np.sqrt(weights).astype(np.float32)[None]
    return jnp.concatenate([amplitude * jnp.cos(phase), amplitude * jnp.sin(phase)], axis=1)


@functools.cache
def _positive_nodes() -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.legendre.leggauss(_NUM_NODES)
    return nodes[nodes > 0], weights[nodes > 0]

"""The public call of the equalisers."""

import functools
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64, Float32

from jaxphy._core import checks
from jaxphy._core.batching import map_batch_axes
from jaxphy._core.dispatch import Implementation, check_implementation, dispatch
from jaxphy._core.struct import Struct
from jaxphy.nr.detection.linear import equalize_with_xla, whiten
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.grid.received import check_grid
from pallas_kernels.shared.regularization import MAX_KERNEL_LAYERS

EqualizerName = Literal["zf", "mmse", "irc"]


class Equalized(Struct):
    """Symbols, from `equalize` as `[..., layer, symbol, subcarrier]`, or from `extract_symbols`.

    Attributes:
        symbols: What was sent, at unit gain, plus noise and interference.
        noise_var: The variance of those. Its reciprocal is the SINR.
    """

    symbols: Complex64[Array, "..."]
    noise_var: Float32[Array, "..."]


def equalize(
    rx_grid: ArrayLike,
    h: ArrayLike,
    noise_var: ArrayLike | None = None,
    *,
    error_var: ArrayLike = 0.0,
    covariance: ArrayLike | None = None,
    method: EqualizerName = "mmse",
    implementation: Implementation = "auto",
) -> Equalized:
    """Separate the layers on each resource element. Leading axes broadcast together.

    The results are finite on a channel of any rank; a layer that cannot be separated gets a large
    variance. A traced negative variance gives NaN.

    Args:
        rx_grid: `[..., antenna, symbol, subcarrier]`, over the allocation; see `cut_allocation`.
        h: `[..., antenna, layer, symbol or 1, subcarrier]`.
        noise_var: `[...]`, for "zf" and "mmse".
        error_var: The expected `abs(h - truth) ** 2`: one value, or an array with the axes of `h`,
            of which any may be 1. Its mean over the antennas counts as noise.
        covariance: `[..., prb, antenna, antenna]`, of noise and interference, for "irc".
        method: "zf" (zero forcing), "mmse", or "irc" (interference rejection).
        implementation: "xla", "pallas", or "auto" for the kernel wherever it can run.
    """
    checks.choice("method", method, get_args(EqualizerName))
    check_implementation(implementation)
    received = checks.as_complex(check_grid(rx_grid))
    gains = checks.array("h", h).astype(np.complex64)
    antennas, *elements = received.shape[-3:]
    if gains.ndim >= 4 and gains.shape[-2] == 1:
        gains = gains.repeat(elements[0], axis=-2)
    if gains.ndim < 4 or gains.shape[-4:] != (antennas, max(gains.shape[-3], 1), *elements):
        raise ValueError(
            f"h must be [..., {antennas}, layer, {elements[0]}, {elements[1]}] to match rx_grid, "
            f"got shape {gains.shape}; see nr.interpolate_time and nr.cut_allocation"
        )
    noise: Any
    if method == "irc":
        noise = _check_covariance(covariance, received.shape)
    elif noise_var is None:
        raise ValueError(f"method={method!r} needs noise_var; nr.measure_noise gives one")
    else:
        noise = checks.variances("noise_var", noise_var)
    errors = check_error_var(error_var, gains.shape)
    return _equalize_batch(received, gains, noise, errors, method, implementation)


def check_error_var(error_var: Any, h_shape: tuple[int, ...]) -> Any:
    errors = checks.variances("error_var", error_var)
    errors = errors if errors.ndim else errors.reshape(1, 1, 1, 1)
    sizes = zip(errors.shape[-4:], h_shape[-4:], strict=False)
    if errors.ndim < 4 or any(size not in (1, full) for size, full in sizes):
        raise ValueError(
            f"error_var must be one value, or end in h's [antenna, layer, symbol, subcarrier] = "
            f"{h_shape[-4:]}, of which any may be 1, got shape {errors.shape}"
        )
    return errors


def _check_covariance(covariance: Any, grid_shape: tuple[int, ...]) -> Any:
    if covariance is None:
        raise ValueError("method='irc' needs covariance; nr.measure_noise gives one")
    matrices = checks.array("covariance", covariance).astype(np.complex64)
    wanted = (grid_shape[-1] / SUBCARRIERS_PER_PRB, grid_shape[-3], grid_shape[-3])
    if matrices.shape[-3:] != wanted:
        raise ValueError(
            f"covariance must end in [prb, antenna, antenna] = ({wanted[0]:g}, {wanted[1]}, "
            f"{wanted[2]}), got shape {matrices.shape}"
        )
    return matrices


@functools.partial(jax.jit, static_argnames=("method", "implementation"))
def _equalize_batch(
    rx_grid: Array,
    h: Array,
    noise: Array,
    error_var: Array,
    method: EqualizerName,
    implementation: Implementation,
) -> Equalized:
    noise_name, noise_batch = "noise_var", noise.shape
    if method == "irc":
        noise_name, noise_batch = "covariance", noise.shape[:-3]
    return map_batch_axes(
        functools.partial(_equalize, method, implementation),
        rx_grid=(rx_grid, rx_grid.shape[:-3]),
        h=(h, h.shape[:-4]),
        error_var=(error_var, error_var.shape[:-4]),
        **{noise_name: (noise, noise_batch)},
    )


def _equalize(
    method: EqualizerName,
    implementation: Implementation,
    received: Array,
    h: Array,
    error_var: Array,
    noise: Array,
) -> Equalized:
    # Each layer's data has unit energy, so its error adds its own variance.
    errors = jnp.broadcast_to(error_var.mean(axis=0), h.shape[1:]).sum(axis=0)
    noise, whitening = whiten(noise, errors) if method == "irc" else (noise + errors, None)
    return solve_elements(method == "zf", implementation, received, h, noise, whitening)


def solve_elements(
    zero_forcing: bool,
    implementation: Implementation,
    received: Array,
    h: Array,
    noise: Array,
    whitening: Array | None,
) -> Equalized:
    obstacle = None
    if h.shape[1] > MAX_KERNEL_LAYERS or h.size >= 2**31:
        obstacle = f"the equaliser's kernel takes up to {MAX_KERNEL_LAYERS} layers and 2**31 gains"
    symbols, variances = dispatch(
        implementation,
        received,
        h,
        noise,
        whitening,
        xla=functools.partial(equalize_with_xla, zero_forcing),
        kernel=functools.partial(_with_kernel, zero_forcing),
        obstacle=obstacle,
    )
    return Equalized(symbols, variances)


def _with_kernel(zero_forcing: bool, *operands: Any) -> tuple[Array, ...]:
    from pallas_kernels.equalizer import solve

    return solve.equalize(zero_forcing, *operands)

"""Gray-coded QAM and π/2-BPSK (TS 38.211 §5.1), and its soft demapper."""

import functools
import itertools
import math
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64, Float32

from jaxphy._core import checks
from jaxphy.nr.grid.numerology import check_modulation_order
from pallas_kernels.shared.constellation import MIN_NOISE_VAR, amplitude

DemapperName = Literal["exact", "maxlog"]


def modulate(bits: ArrayLike, modulation_order: int) -> Complex64[Array, "... symbol"]:
    """Map `[..., n * modulation_order]` bits to symbols of unit mean energy.

    Order 1 is π/2-BPSK, which turns every second symbol. A traced value that is no bit gives NaN.

    >>> (modulate([0, 0, 1, 0, 1, 1, 0, 1], 4) * 10**0.5).round()
    Array([ 3.+1.j, -1.-3.j], dtype=complex64)
    """
    order, checked = check_modulation_order(modulation_order), checks.bits("bits", bits)
    if not checked.ndim or checked.shape[-1] % order:
        raise ValueError(
            f"the last axis of bits must be a multiple of {order}, got shape {checked.shape}"
        )
    return _modulate(checked, order)


def demap(
    symbols: ArrayLike, noise_var: ArrayLike, modulation_order: int, method: DemapperName = "exact"
) -> Float32[Array, "... bit"]:
    """Return the LLRs of `[..., n]` symbols, `[..., n * modulation_order]`. Positive means 0.

    Args:
        symbols: At unit gain, as from `extract_symbols`.
        noise_var: The variance of their complex noise. It broadcasts to their shape.
        modulation_order: 1, 2, 4, 6 or 8.
        method: "exact" sums over all points of the constellation; "maxlog" takes the nearest two.
    """
    order = check_modulation_order(modulation_order)
    checks.choice("method", method, get_args(DemapperName))
    points = checks.array("symbols", symbols).astype(np.complex64)
    variances = checks.variances("noise_var", noise_var)
    if not points.ndim or not checks.broadcasts_to(variances.shape, points.shape):
        raise ValueError(
            "symbols must be [..., n], and noise_var must broadcast to that, got shapes "
            f"{points.shape} and {variances.shape}"
        )
    return _demap(points, variances, order, method == "exact")


def _bpsk_axes(shape: tuple[int, ...]) -> Array:
    is_odd = lax.broadcasted_iota(jnp.int32, shape, len(shape) - 1) % 2 == 1
    return jnp.where(is_odd, np.complex64(-1 + 1j), np.complex64(1 + 1j)) / math.sqrt(2)


@functools.partial(jax.jit, static_argnames="order")
def _modulate(bits: Array, order: int) -> Array:
    signs = jnp.where(bits <= 1, 1 - 2 * bits.astype(jnp.float32), jnp.nan)
    if order == 1:
        return signs.astype(jnp.complex64) * _bpsk_axes(bits.shape)
    each = jnp.unstack(signs.reshape(*bits.shape[:-1], bits.shape[-1] // order, order), axis=-1)
    return lax.complex(amplitude(each[0::2]), amplitude(each[1::2]))


@functools.partial(jax.jit, static_argnames=("order", "exact"))
def _demap(symbols: Array, noise_var: Array, order: int, exact: bool) -> Array:
    noise_var = jnp.broadcast_to(noise_var, symbols.shape)[..., None]
    sharpness = 1 / jnp.maximum(noise_var, MIN_NOISE_VAR)
    if order == 1:
        return 4 * (symbols * _bpsk_axes(symbols.shape).conj()).real * sharpness[..., 0]
    values = jnp.stack([symbols.real, symbols.imag], axis=-1)
    labels = list(itertools.product((1, -1), repeat=order // 2))
    # −(value − point)², without the value², which all points share.
    scores = [(2 * point) * values - point**2 for point in map(amplitude, labels)]

    def evidence(bit: int, sign: int) -> tuple[Array, Any]:
        own = [score for score, label in zip(scores, labels, strict=True) if label[bit] == sign]
        best = functools.reduce(jnp.maximum, own)
        if not exact or len(own) == 1:
            return best, 0
        best = lax.stop_gradient(best)
        return best, jnp.log(sum(jnp.exp((score - best) * sharpness) for score in own))

    llr = []
    for bit in range(order // 2):
        (zero, zero_rest), (one, one_rest) = evidence(bit, 1), evidence(bit, -1)
        llr.append((zero - one) * sharpness + (zero_rest - one_rest))
    return jnp.stack(llr, axis=-2).reshape(*symbols.shape[:-1], symbols.shape[-1] * order)

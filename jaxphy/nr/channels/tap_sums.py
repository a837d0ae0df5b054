"""From taps to a frequency response."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import phasor
from pallas_kernels.shared.sizes import ceil_div
from pallas_kernels.shared.transforms import varying_like

_LEAST_VALUES_AT_ONCE = 2**21
_TF32 = {"exponent_bits": 8, "mantissa_bits": 10}


@jax.numpy_rank_promotion("allow")
def add_taps(
    gains: Complex64[Array, "antenna port tap time"],
    delays: Float32[Array, "#antenna #port tap"],
    frequencies: Float32[Array, " subcarrier"],
) -> Complex64[Array, "antenna port time subcarrier"]:
    def of_some(gains: Array, delays: Array) -> Array:
        return _product(gains, phasor(-delays[..., None] * frequencies))

    # On tensor cores, the echoes and their halves then take about as much as the result.
    size = gains[:, :, 0].size * len(frequencies) // 4
    at_once = max(size, _LEAST_VALUES_AT_ONCE) // (math.prod(delays.shape[:2]) * len(frequencies))
    return sum_in_turns(of_some, gains, delays, at_once)


def sum_in_turns(
    of_some: Callable[[Array, Array], Array], gains: Array, delays: Array, at_once: int
) -> Array:
    """Over a few taps at a time, so that memory does not grow with their number."""
    num_taps = delays.shape[2]
    num_turns = ceil_div(num_taps, max(at_once, 1))
    if num_turns == 1:
        return of_some(gains, delays)

    def in_turns(values: Array) -> Array:
        padding = [(0, -num_taps % num_turns if axis == 2 else 0) for axis in range(values.ndim)]
        shape = *values.shape[:2], num_turns, -1, *values.shape[3:]
        return jnp.moveaxis(jnp.pad(values, padding).reshape(shape), 2, 0)

    @jax.checkpoint  # A gradient would otherwise keep the echoes of every turn.
    def add(total: Array, some: tuple[Array, Array]) -> tuple[Array, None]:
        return total + of_some(*some), None

    turns = in_turns(gains), in_turns(delays)
    like = jax.eval_shape(of_some, *(values[0] for values in turns))
    return lax.scan(add, varying_like(jnp.zeros(like.shape, like.dtype), like), turns)[0]


@jax.custom_jvp
def _product(gains: Array, echoes: Complex64[Array, "#antenna #port tap subcarrier"]) -> Array:
    return lax.platform_dependent(gains, echoes, cuda=_on_tensor_cores, default=_multiply)


@_product.defjvp
def _product_tangent(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (gains, echoes), (of_gains, of_echoes) = primals, tangents
    return _product(gains, echoes), _multiply(of_gains, echoes) + _multiply(gains, of_echoes)


def _multiply(gains: Array, echoes: Array, precision: str = "highest") -> Array:
    # Antennas and ports that share their delays share one matrix product.
    own = "".join(axis for axis, size in zip("au", echoes.shape, strict=False) if size > 1)
    echoes = echoes.reshape(*(size for size in echoes.shape[:2] if size > 1), *echoes.shape[2:])
    return jnp.einsum(f"aupt,{own}pk->autk", gains, echoes, precision=precision)


def _on_tensor_cores(gains: Array, echoes: Array) -> Array:
    """Three products of 11-bit halves are faster than one of float32, and good to −120 dB."""

    def halves(values: Array) -> tuple[Array, Array]:
        upper = lax.complex(*(lax.reduce_precision(x, **_TF32) for x in (values.real, values.imag)))
        return upper, values - upper

    (gain, gain_rest), (echo, echo_rest) = halves(gains), halves(echoes)
    gains = jnp.concatenate([gain, gain, gain_rest], axis=2)
    return _multiply(gains, jnp.concatenate([echo, echo_rest, echo], axis=2), precision="high")

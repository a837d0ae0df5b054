"""Small products, in the forms that a GPU takes best.

XLA tunes a kernel for each real product for about two seconds, to no gain at these sizes. Complex
ones go straight to cuBLAS.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Complex64, Float32

from jaxphy._core.dispatch import Implementation, dispatch

_FEW_ROWS = 8  # A product of so few takes cuBLAS several times as long as a plain sum.


def times_real(
    taps: Complex64[Array, "ue mode ... tap"],
    matrices: Float32[Array, "ue #mode tap tap"],
    implementation: Implementation,
) -> Array:
    """`taps @ matrices`. The taps are a multiple of 8, up to 128."""
    matrices = matrices.reshape(-1, *matrices.shape[2:])
    rows = taps.reshape(len(matrices), -1, taps.shape[-1])
    return _multiply(rows, matrices, implementation).reshape(taps.shape)


@functools.partial(jax.jit, static_argnums=2)  # Like products share a trace.
def _multiply(rows: Array, matrices: Array, implementation: Implementation) -> Array:
    return dispatch(implementation, rows, matrices, xla=_with_xla, kernel=_with_kernel)


def _with_xla(rows: Array, matrices: Array) -> Array:
    return jnp.matmul(rows, matrices.astype(jnp.complex64), precision="highest")


def _with_kernel(rows: Array, matrices: Array) -> Array:
    from pallas_kernels.taps import products

    return products.multiply(rows, matrices)


def real_product(first: Float32[Array, "... m k"], second: Float32[ArrayLike, "k n"]) -> Array:
    """n is even: half of the columns go as imaginary parts."""
    product = first.astype(jnp.complex64) @ lax.complex(*jnp.split(second, 2, axis=-1))
    return jnp.concatenate([product.real, product.imag], axis=-1)


def inner_products(
    first: Complex64[Array, "... row n"], second: Complex64[Array, "... row n"]
) -> Complex64[Array, "... row row"]:
    if first.shape[-2] > _FEW_ROWS:
        return first @ second.conj().mT
    return jnp.sum(first[..., None, :] * second[..., None, :, :].conj(), axis=-1)

"""Inverses of small positive definite matrices."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float32

from jaxphy._core.dispatch import Implementation, dispatch


def invert(matrices: Float32[Array, "... n n"], implementation: Implementation) -> Array:
    """n is at most 128."""
    return dispatch(implementation, matrices, xla=_with_xla, kernel=_with_kernel, stand_in=_change)


def _with_xla(matrices: Array) -> Array:
    factor = lax.linalg.cholesky(matrices, symmetrize_input=False)
    identity = jnp.broadcast_to(jnp.eye(matrices.shape[-1], dtype=jnp.float32), matrices.shape)
    half = lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
    return jnp.matmul(half.mT, half, precision="highest")


def _with_kernel(matrices: Array) -> Array:
    from pallas_kernels.taps import inverse

    return inverse.invert(matrices)


def _change(inverses: Array, _: tuple[Array], moved: tuple[Array]) -> Array:
    return -jnp.einsum(
        "...ij,...jk,...kl->...il", inverses, moved[0], inverses, precision="highest"
    )

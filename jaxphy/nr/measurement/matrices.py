"""A matrix between the antennas for each PRB."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex64

from pallas_kernels.shared.regularization import RESOLUTION

Matrices = Complex64[Array, "prb antenna antenna"]
_LARGEST_ELEMENTWISE = 8


def product(left: Matrices, right: Matrices) -> Matrices:
    if not _is_elementwise(left):
        return jnp.matmul(left, right, precision="highest")
    return jnp.sum(left[..., None] * right[:, None], axis=2)


@jax.numpy_rank_promotion("allow")
@jax.numpy_dtype_promotion("standard")
def whitening_of(covariance: Matrices) -> Matrices:
    """The inverse Cholesky factors of covariances of about unit power, and of any rank."""
    size = covariance.shape[-1]
    identity = jnp.broadcast_to(np.eye(size, dtype=np.complex64), covariance.shape)
    loaded = (covariance + covariance.mT.conj()) / 2 + size / 2 * RESOLUTION * identity
    if not _is_elementwise(covariance):
        factor = lax.linalg.cholesky(loaded, symmetrize_input=False)
        return lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)

    # The row operations that make the matrix triangular turn the identity into the result.
    rows, index = jnp.concatenate([loaded, identity], axis=2), np.arange(size)[:, None]
    for k in range(size):
        row = rows[:, k, None] * lax.rsqrt(rows[:, k, k, None, None].real)
        below = rows - row[..., :size].mT.conj() * row
        rows = jnp.where(index == k, row, jnp.where(index > k, below, rows))
    return rows[..., size:]


def _is_elementwise(matrices: Matrices) -> bool:
    """cuBLAS and cuSOLVER are slow on small matrices. A CPU's libraries are not."""
    return matrices.shape[-1] <= _LARGEST_ELEMENTWISE and jax.default_backend() != "cpu"

"""From taps to subcarriers and back.

On subcarriers that are symmetric about zero, half of each cosine and sine is all there is to know.
That makes the matrix real, and takes half the arithmetic of a complex one.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex64, Float32

from jaxphy._core.phasors import phasor


class Waves:
    """The responses exp(−2πj·delay·subcarrier) of each UE's taps."""

    def __init__(self, delays: Float32[Array, "ue tap"], subcarriers: np.ndarray) -> None:
        self._table = cosines_and_sines(delays, subcarriers[len(subcarriers) // 2 :])

    def add_up(self, gains: Complex64[Array, "ue ... tap"]) -> Complex64[Array, "ue ... n"]:
        even, odd = jnp.split(_times("u...k,ukn->u...n", gains, self._table), 2, axis=-1)
        return jnp.concatenate([(even + _times_j(odd))[..., ::-1], even - _times_j(odd)], axis=-1)

    def match(self, values: Complex64[Array, "ue ... n"]) -> Complex64[Array, "ue ... tap"]:
        """The adjoint of `add_up`."""
        below, above = jnp.split(values, 2, axis=-1)
        below = below[..., ::-1]
        folded = jnp.concatenate([above + below, _times_j(above - below)], axis=-1)
        return _times("u...n,ukn->u...k", folded, self._table)


def cosines_and_sines(
    delays: Float32[Array, "ue tap"], subcarriers: np.ndarray
) -> Float32[Array, "ue tap 2*n"]:
    quarter_turns = np.repeat(np.array([0, 0.25], np.float32), len(subcarriers))
    turns = delays[:, :, None] * np.tile(subcarriers.astype(np.float32), 2)
    return phasor(turns - jnp.round(turns) - quarter_turns).real


def _times(subscripts: str, values: Array, table: Array) -> Array:
    # The barriers leave a plain product for cuBLAS, with none of the folding fused into it.
    operands = lax.optimization_barrier((jnp.stack([values.real, values.imag], axis=1), table))
    parts = lax.optimization_barrier(jnp.einsum(subscripts, *operands))
    return lax.complex(parts[:, 0], parts[:, 1])


def _times_j(values: Array) -> Array:
    return lax.complex(-values.imag, values.real)

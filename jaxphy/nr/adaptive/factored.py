"""An estimate as a few terms across frequency, each with its weight on every symbol."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex64, Float32, Int32

from jaxphy._core.dispatch import Implementation, dispatch
from jaxphy._core.numerics import own_numerics
from jaxphy.nr.coding.packed import take

Channel = Complex64[Array, "antenna layer 14 subcarrier"]


class Factored(NamedTuple):
    terms: Complex64[Array, "row _"]  # in any order, and perhaps too wide, which saves a copy
    rows: Int32[Array | np.ndarray, "antenna layer term"]
    weights: Complex64[Array, "antenna layer 14 term"]
    errors: Float32[Array, "layer term subcarrier"]
    error_weights: Float32[Array, "layer 14 term"]
    missed: Float32[Array, "layer 14 1"]  # the motion that the pilots cannot show

    @property
    def h(self) -> Channel:
        return _combine(self.weights, take(self.terms[:, : self.errors.shape[-1]], self.rows))

    @property
    def passed_on(self) -> Float32[Array, "layer 14 subcarrier"]:
        return _combine(self.error_weights, self.errors)

    def at(self, subcarriers: Array) -> "Factored":
        terms, errors = (take(x, ..., subcarriers) for x in (self.terms, self.errors))
        return self._replace(terms=terms, errors=errors)


def add_up(implementation: Implementation, parts: list[Factored]) -> Channel:
    """The sum of their `h`."""
    return dispatch(implementation, parts, xla=_with_xla, kernel=_with_kernel)


@own_numerics
def _with_xla(parts: list[Factored]) -> Channel:
    return sum((x.h for x in parts[1:]), parts[0].h)


def _with_kernel(parts: list[Factored]) -> Channel:
    from pallas_kernels.taps.symbols import write_out

    weights = jnp.concatenate([x.weights for x in parts], axis=-1)
    rows = jnp.concatenate([x.rows for x in parts], axis=-1)
    h = write_out(
        weights.reshape(-1, *weights.shape[2:]),
        rows.reshape(-1, rows.shape[-1]),
        [x.terms for x in parts],
        tuple(x.rows.shape[-1] for x in parts),
        parts[0].errors.shape[-1],
    )
    return h.reshape(*weights.shape[:3], -1)


def _combine(weights: Array, terms: Array) -> Array:
    # As plain sums these fuse into the one pass that writes the result.
    products = [weights[..., i, None] * terms[..., None, i, :] for i in range(terms.shape[-2])]
    return sum(products[1:], products[0])

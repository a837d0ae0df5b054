"""Refuse integers that JAX may have cut from 64 bits to 32, which would be other keys.

With x64 off, int64 becomes int32 without a word. Values from 2³¹ to 2³² then turn negative, and
that is the only trace left.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxphy._core import meshes


def is_suspect(values: Any) -> bool:
    return isinstance(values, Array) and values.dtype == np.int32 and not jax.config.jax_enable_x64


def refuse_negatives(values: Any) -> None:
    if (least := np.min(values, initial=0)) < 0:
        raise ValueError(
            f"a JAX int32 array holds {least}, which may be {int(least) + 2**32} or a larger id "
            "that JAX cut to 32 bits; pass a NumPy array to as_keys outside jit, or convert ids "
            "below 2**32 to uint32 first, or use Keys(x, x >> 31) if they really are negative"
        )


def checked_high_words(low: Array) -> Array:
    """Zeros, which a compiled program fails to give if `low` has a negative value.

    The keys depend on the check, so the compiler cannot drop it.
    """
    return jnp.zeros_like(low, np.uint32) + _zero_unless_negative(jnp.min(low, initial=0))


@jax.custom_batching.custom_vmap
def _zero_unless_negative(least: Array) -> Array:
    def refuse(least: np.ndarray) -> np.uint32:
        refuse_negatives(least)
        return np.uint32(0)

    def ask_host(least: Array) -> Array:
        return jax.pure_callback(refuse, jax.ShapeDtypeStruct((), np.uint32), least)

    def check(least: Array) -> Array:
        return lax.cond(least < 0, ask_host, lambda _: np.uint32(0), least)

    mesh = jax.sharding.get_abstract_mesh()
    mesh = jax.typeof(least).sharding.mesh if mesh.empty else mesh
    axes = set(mesh.axis_names) - set(mesh.manual_axes)
    if axes and not meshes.is_under_vmap(mesh):
        # Otherwise only the first device would call the host, and the others would wait for it.
        check = jax.shard_map(
            check, mesh=mesh, axis_names=axes, in_specs=jax.P(), out_specs=jax.P()
        )
    return check(least)


@_zero_unless_negative.def_vmap
def _check_whole_batch(_: int, __: Any, least: Array) -> tuple[Array, bool]:
    """A batched `cond` would take both branches, and call the host every time."""
    return _zero_unless_negative(jnp.min(least, initial=0)), False

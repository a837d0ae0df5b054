"""Runs a kernel's blocks on a CPU, on the twins in `lanes`."""

import contextvars
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from pallas_kernels.gpus import pallas
from pallas_kernels.shared.sizes import LANES_PER_BLOCK

Arrays = Sequence[jax.Array]
Types = Sequence[jax.ShapeDtypeStruct]

# The length of a per-lane value. On a GPU each 128 lanes of a wider block have one of their own.
value_width = contextvars.ContextVar("value_width", default=LANES_PER_BLOCK)


def in_interpreter(
    start_block: Callable[..., None],
    grid: int,
    num_lanes: int,
    inputs: Arrays,
    updated: Arrays,
    results: Types,
    shared: Types,
) -> tuple[Arrays, Arrays]:
    """The blocks in turn, as one XLA loop. Mosaic's interpreter calls Python for every access."""
    run_state = pallas().run_state

    def unwritten(kind: jax.ShapeDtypeStruct) -> jax.Array:
        is_float = jnp.issubdtype(kind.dtype, jnp.inexact)
        return jnp.full(kind.shape, jnp.nan if is_float else 0x5A5A, kind.dtype)

    def each_block(refs: Any) -> None:
        def step(index: jax.Array, _: None) -> None:
            block = functools.partial(start_block, index, *jax.tree.leaves(refs))
            run_state(lambda own: block(*own))([unwritten(buffer) for buffer in shared])

        lax.fori_loop(jnp.int32(0), jnp.int32(grid), step, None)

    token = value_width.set(num_lanes)
    try:
        return run_state(each_block)((inputs, updated, [unwritten(x) for x in results]))[1:]
    finally:
        value_width.reset(token)

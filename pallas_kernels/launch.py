"""Starts a kernel: one grid of blocks for a whole batch, on a GPU or in the interpreter."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from pallas_kernels.gpus import interpreted, mosaic, pallas
from pallas_kernels.interpreter import Arrays, Types, in_interpreter
from pallas_kernels.lowering import call_when_lowered
from pallas_kernels.shared.sizes import LANES_PER_BLOCK
from pallas_kernels.shared.transforms import Shape, varying_like

_MAX_GRID = 2**31 - 1

# Pallas refuses to update an array that is marked as varying. `run` marks its results again.
_unmark = Primitive("unmark_varying")
_unmark.def_abstract_eval(lambda x: jax.core.ShapedArray(x.shape, x.dtype, sharding=x.sharding))
_unmark.def_impl(lambda x: x)
batching.defvectorized(_unmark)
mlir.register_lowering(_unmark, lambda _, x: [x])


def run(
    body: Callable[..., None],
    operands: Sequence[Any],
    results: Types,
    *,
    updated: Arrays = (),
    batch: Shape = (),
    num_blocks: int,
    num_lanes: int = LANES_PER_BLOCK,
    shared: Types = (),
    approximate: bool = False,
    name: str,
) -> tuple[jax.Array, ...]:
    """Launch `num_blocks` blocks of 128, 256, ... lanes for each batch entry, all in one grid.

    Each block calls `body(block, *operands, *updated, *results, *shared)` with refs to its own
    entry. Operands are pytrees whose leaves start with the axes of `batch`, or with 1 in their
    place. `updated` are arrays like them, which the kernel may change; their new values are
    returned first. `results` describes one entry, and `shared` a block's shared memory.
    `approximate` takes the GPU's fast roots, logarithms and exponentials, good to about 1e-6.

    `body` is traced when the program is lowered, so arrays must reach it as operands.
    """
    updated = [jnp.broadcast_to(array, batch + array.shape[len(batch) :]) for array in updated]
    grid = math.prod(batch) * num_blocks
    if grid == 0:
        return (*updated, *(jnp.zeros(batch + result.shape, result.dtype) for result in results))
    if grid > _MAX_GRID:
        raise NotImplementedError(f"{name} would need {grid} blocks; split the batch")
    leaves, tree = jax.tree.flatten(tuple(operands))
    # Mosaic has no refs of rank 0.
    leaves = [leaf[..., None] if leaf.ndim == len(batch) else leaf for leaf in leaves]
    padded = [jax.ShapeDtypeStruct(batch + (r.shape or (1,)), r.dtype) for r in results]
    num_inputs = len(leaves)

    # Per-lane values broadcast along leading axes all the time.
    @jax.numpy_rank_promotion("allow")
    def start_block(index: jax.Array, *refs: Any) -> None:
        # One grid axis, as the others hold at most 65,535 blocks.
        *entry, block = unravel(index, (*batch, num_blocks))
        num_global = len(refs) - len(shared)
        own = [entry_of(ref, entry) for ref in refs[:num_global]]
        body(
            block,
            *jax.tree.unflatten(tree, own[:num_inputs]),
            *own[num_inputs:],
            *refs[num_global:],
        )

    is_interpreted = interpreted.value
    on_gpu = functools.partial(_on_gpu, name=name, approximate=approximate)
    start = in_interpreter if is_interpreted else on_gpu

    def start_grid(inputs: Arrays, updated: Arrays) -> tuple[Arrays, Arrays]:
        with interpreted(is_interpreted):
            return start(start_block, grid, num_lanes, inputs, updated, padded, shared)

    changed, outputs = call_when_lowered(
        start_grid, leaves, updated, like=(updated, padded), name=name
    )
    shaped = tuple(o.reshape(batch + r.shape) for o, r in zip(outputs, results, strict=True))
    return varying_like((*changed, *shaped), (operands, updated))


def _on_gpu(
    start_block: Callable[..., None],
    grid: int,
    num_lanes: int,
    inputs: Arrays,
    updated: Arrays,
    results: Types,
    shared: Types,
    name: str,
    approximate: bool,
) -> tuple[Arrays, Arrays]:
    plgpu = mosaic()
    wide = {"num_threads": num_lanes // LANES_PER_BLOCK, "thread_name": "warpgroup"}
    kernel = plgpu.kernel(
        lambda *refs: start_block(lax.axis_index("block"), *refs),
        out_type=results,
        scratch_types=[plgpu.SMEM(buffer.shape, buffer.dtype) for buffer in shared],
        grid=(grid,),
        grid_names=("block",),
        kernel_name=name,
        compiler_params=plgpu.CompilerParams(
            lowering_semantics=plgpu.LoweringSemantics.Lane, approx_math=approximate
        ),
        **(wide if num_lanes > LANES_PER_BLOCK else {}),
    )
    if not updated:
        return [], kernel(*inputs)

    def start_with_state(refs: Any) -> None:
        for ref, output in zip(refs[1], kernel(*inputs, *refs[0]), strict=True):
            ref[...] = output

    # `jax.new_ref` would leave an effect that `custom_jvp` cannot pass.
    blanks = [lax.empty(result.shape, result.dtype) for result in results]
    # In a loop, XLA fuses a kernel with the slices that it takes and gives, and forgets that it
    # works in place: the kernel runs twice on one array, and the stacked result stays zero.
    before = lax.optimization_barrier([_unmark.bind(x) for x in updated])
    changed, outputs = pallas().run_state(start_with_state)((before, blanks))
    return lax.optimization_barrier((changed, outputs))


def unravel(index: jax.Array, shape: Shape) -> list[jax.Array]:
    """Row-major coordinates of a non-negative index. The first size is unused, and may be -1."""
    coordinates = []
    for size in reversed(shape[1:]):
        quotient = lax.div(index, jnp.int32(size))
        coordinates.append(index - quotient * size)
        index = quotient
    return [index, *reversed(coordinates)]


def entry_of(ref: Any, entry: Sequence[jax.Array]) -> Any:
    """One entry of a ref that starts with the batch's axes, or with 1 in their place."""
    if not entry:
        return ref
    return ref.at[tuple(i if size > 1 else 0 for i, size in zip(entry, ref.shape, strict=False))]

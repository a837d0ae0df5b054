"""What loops and kernels need in order to work under `shard_map` and `vmap`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax import lax
from jax.custom_batching import custom_vmap

Tree = TypeVar("Tree")
Shape = tuple[int, ...]


def varying_like(values: Tree, operands: Any) -> Tree:
    """Under `shard_map`, mark `values` as differing between devices wherever an operand does."""

    def axes_of(leaf: Any) -> frozenset[Any]:
        return jax.typeof(leaf).manual_axis_type.varying

    axes = frozenset().union(*map(axes_of, jax.tree.leaves(operands)))

    def mark(leaf: Any) -> Any:
        missing = tuple(axes - axes_of(leaf))
        return lax.pcast(leaf, missing, to="varying") if missing else leaf

    return jax.tree.map(mark, values)


def batchable(run: Callable[..., Tree], batch: Shape = ()) -> Callable[..., Tree]:
    """Let `vmap`, however nested, add batch axes to `run(batch, *operands)` and not calls.

    Each operand that `run` gets starts with the axes of `batch`. Where `vmap` does not map an
    operand its axis has length 1, so nothing is copied. `run` outlives the trace, so it must hold
    no traced array.
    """
    call = custom_vmap(lambda *operands: run(batch, *operands))

    @call.def_vmap
    def add_axis(size: int, mapped: Sequence[Any], *operands: Any) -> tuple[Tree, Any]:
        operands = jax.tree.map(lambda x, m: x if m else x[None], operands, tuple(mapped))
        results = batchable(run, (size, *batch))(*operands)
        return results, jax.tree.map(lambda _: True, results)

    return call

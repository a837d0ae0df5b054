"""The sizes of control words, and work on those of them that are in use."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxphy._core.batching import most_of_entries
from jaxphy.nr.coding.packed import owner, put, take
from pallas_kernels.shared.sizes import ceil_div
from pallas_kernels.shared.transforms import varying_like

MAX_CONTROL_BITS = 1706
MAX_SHORT_BITS = 11  # Longer words have a polar code.

Tree = TypeVar("Tree")


class ControlWords(NamedTuple):
    """int32 `[word]`. From NumPy arrays a program gets constant tables; others may be traced."""

    num_bits: Any  # 0 for padding
    num_coded_bits: Any  # a multiple of the modulation order
    modulation_order: Any


def array_module(sizes: Any) -> Any:
    """NumPy if all the sizes are its arrays, otherwise `jax.numpy`."""
    return np if all(isinstance(x, np.ndarray) for x in jax.tree.leaves(sizes)) else jnp


def largest(sizes: Any, bound: int) -> int:
    """The largest of known sizes, or the bound of traced ones."""
    return int(sizes.max()) if isinstance(sizes, np.ndarray) else bound


def rows_per_step(width: int, on_gpu: int) -> int:
    """A GPU pays for each step of a loop, and a CPU for each row that a step leaves unused."""
    return 2**10 // width if jax.default_backend() == "cpu" else on_gpu


def map_chosen(
    function: Callable[[Any, Any], Tree],
    chosen: Any,
    sizes: Any,
    blank: Tree,
    width: int,
    operands: Any,
) -> Tree:
    """Put `function(index, sizes[index])` into the chosen rows of `blank`.

    Known sizes take one call. Traced ones take a loop, whose time follows the number chosen.
    A row is about `width` values of work. `operands` are the arrays that `function` holds.
    """
    if isinstance(chosen, np.ndarray):
        if not chosen.any():
            return blank
        index = np.flatnonzero(chosen).astype(np.int32)
        results = function(index, jax.tree.map(lambda x: x[index], sizes))
        if chosen.all():
            return results
        # A gather joins the operations around it, where a scatter would be launched alone.
        source = np.where(chosen, np.cumsum(chosen) - 1, len(index) + np.arange(len(chosen)))
        return jax.tree.map(lambda x, y: take(jnp.concatenate([x, y]), source), results, blank)

    chunk = min(rows_per_step(width, on_gpu=256), len(chosen))
    ends = jnp.cumsum(chosen, dtype=jnp.int32)

    def step(number: jax.Array, rows: Tree) -> Tree:
        turn = number * chunk + jnp.arange(chunk, dtype=jnp.int32)
        # Beyond the last, the sizes are zeros, as those of padding are.
        index, is_used = jnp.minimum(owner(ends, turn), len(chosen) - 1), turn < ends[-1]
        own = jax.tree.map(lambda x: jnp.where(is_used, take(x, index), 0), sizes)
        results = function(index, own)
        return jax.tree.map(lambda x, y: put(x, index, y, is_used), rows, results)

    num_steps = most_of_entries(ceil_div(ends[-1], chunk))
    return lax.fori_loop(jnp.int32(0), num_steps, step, varying_like(blank, (sizes, operands)))

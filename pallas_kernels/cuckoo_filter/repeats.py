"""Find the first copy of each key in a batch, with a hash table of indices into it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.cuckoo_filter.memory import RawKeys, own_index
from pallas_kernels.shared.cuckoo.hashing import xxh64
from pallas_kernels.shared.cuckoo.layout import KeyWords
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, ceil_div, next_power_of_two
from pallas_kernels.shared.transforms import Shape, batchable

_NOBODY = -1


def first_copies(words: KeyWords) -> Array:
    keys = RawKeys(*words)
    num_cells = next_power_of_two(2 * keys.size)

    def start(batch: Shape, keys: RawKeys, owners: Array) -> tuple[Array, ...]:
        return launch.run(
            functools.partial(_claim_cells, num_cells),
            [keys],
            [jax.ShapeDtypeStruct((keys.size,), jnp.int32)],
            updated=[owners],
            batch=batch,
            num_blocks=ceil_div(keys.size, LANES_PER_BLOCK),
            name="claim_cells",
        )

    owners, cells = batchable(start)(keys, jnp.full(num_cells, _NOBODY, jnp.int32))
    return owners[cells] == jnp.arange(keys.size, dtype=jnp.int32)


def _claim_cells(num_cells: int, block: Array, keys: RawKeys, owners: Any, cells: Any) -> None:
    """A cell belongs to one key for good, and ends up with that key's lowest index."""
    index = own_index(block, 1)
    low, high, wanted = keys.words(index)

    def probe(state: tuple[Array, Array]) -> tuple[Array, Array]:
        cell, active = state
        owner = lanes.compare_and_swap(owners, cell, _NOBODY, index, active)
        taken = active & (owner != _NOBODY)
        same = lanes.gather(keys.low, owner, taken) == low
        same &= lanes.gather(keys.high, owner, taken) == high
        lanes.atomic("min", owners, cell, index, taken & same & (index < owner))
        return jnp.where(taken & ~same, (cell + 1) & (num_cells - 1), cell), taken & ~same

    start = xxh64(low, high, lanes.multiply_high)[1].astype(jnp.int32) & (num_cells - 1)
    cell, _ = lanes.while_any(lambda state: state[1], probe, (start, wanted))
    lanes.scatter(cells, index, cell, index < keys.size)

"""A batch of equal transport blocks as the rows of a table."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxphy._core import checks, meshes
from jaxphy._core.batching import Shape, common_batch_shape, share_batch
from jaxphy.nr.coding.block import TransportBlock
from jaxphy.nr.coding.layout import MAX_CAPACITY, Capacities, Layout, Sizes, lay_out
from jaxphy.nr.coding.words import Transmission
from pallas_kernels.shared.sizes import ceil_div
from pallas_kernels.shared.transforms import batchable

# Outside `jit`, a job that fits is padded to one of these many LLRs, so that a new size is no new
# program. A larger job is worth one of its own.
_ROOMS = (2**17, 2**19, 2**21, 2**23)
_SHARED_CODE_BLOCKS = 256
_LLRS_PER_BYTE = 16  # Soft buffers have at least 24.


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class EqualRows:
    block: TransportBlock
    batch: Shape
    room: int | None = None  # None for a table of just this size
    lead: int = 0  # as in `Sizes`

    @property
    def length(self) -> int:
        """Of a row's coded bits."""
        return self.lead + self.block.num_coded_bits

    @property
    def count(self) -> int:
        return math.prod(self.batch)

    @property
    def num_llrs(self) -> int:
        """Coded or soft, whichever are more."""
        return self.count * max(self.length, math.prod(self.block.soft_buffer_shape))

    @property
    def max_rows(self) -> int:
        return _SHARED_CODE_BLOCKS if self.room else max(self.count, 1)

    @property
    def max_soft_values(self) -> int:
        return self.room or self.max_rows * math.prod(self.block.soft_buffer_shape)

    @property
    def capacities(self) -> Capacities:
        if self.room:
            return Capacities(self.room // _LLRS_PER_BYTE, self.room, _SHARED_CODE_BLOCKS)
        block = self.block
        return Capacities(
            self.max_rows * ceil_div(block.size, 8),
            self.max_rows * self.length,
            self.max_rows * block.num_code_blocks,
            block.lifting_size,
            block.base_graph,
        )

    @property
    def layout(self) -> Layout:
        return _layout(self)

    def flatten(self, tree: Any, rank: int) -> Any:
        """Broadcast to the batch, and give that one axis. `rank` counts the others."""

        def one(x: Any) -> Any:
            own = x.shape[x.ndim - rank :]
            return jnp.broadcast_to(x, self.batch + own).reshape(self.count, *own)

        return jax.tree.map(one, tree)

    def unflatten(self, values: Any, *shape: int) -> Any:
        return values[: self.count * math.prod(shape)].reshape(self.batch + shape)

    def pad(self, values: Any, length: int) -> Any:
        return jnp.pad(values.ravel(), (0, length - values.size))

    def pad_rows(self, tree: Any) -> Any:
        return jax.tree.map(lambda x: self.pad(x, self.max_rows), tree)


@functools.lru_cache(maxsize=256)
def _layout(rows: EqualRows) -> Layout:
    is_used = np.arange(rows.max_rows) < rows.count
    of_one = [getattr(rows.block, name) or 0 for name in Sizes._fields[:-1]]
    sizes = (is_used * np.int32(size) for size in (*of_one, rows.lead))
    return lay_out(np, Sizes(*sizes), is_used, rows.capacities)


def over_rows(
    function: Callable[..., Any],
    block: TransportBlock,
    lead: int,
    sent: Transmission,
    *options: Any,
    **arrays: tuple[Any, int],
) -> Any:
    """Call `function(rows, sent, *arrays, *options)`, with all batch axes as one table's rows.

    Each array comes with the number of its own axes, and may be None.
    """
    named = {name: (x, x.shape) for name, x in sent._asdict().items()}
    given = {
        n: (x, () if x is None else x.shape[: x.ndim - rank]) for n, (x, rank) in arrays.items()
    }
    shapes = {name: shape for name, (_, shape) in (given | named).items()}
    values = [x for x, _ in (given | named).values()]
    rows = EqualRows(block, common_batch_shape(**shapes), lead=lead)

    is_eager = not (checks.is_traced(values) or meshes.spans_devices(values))
    rooms = [room for room in _ROOMS if rows.num_llrs <= room]
    if is_eager and rooms and rows.count * block.num_code_blocks <= _SHARED_CODE_BLOCKS:
        return function(
            dataclasses.replace(rows, room=rooms[0]), sent, *values[: len(arrays)], *options
        )
    return _in_own_table(function, block, lead, options, tuple(shapes.items()), values)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3, 4))
def _in_own_table(
    function: Callable[..., Any],
    block: TransportBlock,
    lead: int,
    options: tuple[Any, ...],
    shapes: tuple[tuple[str, Shape], ...],
    values: list[Any],
) -> Any:
    def run(batch: Shape, *operands: Any) -> Any:
        *arrays, rnti, n_id, rv = operands
        rows = EqualRows(block, batch, lead=lead)
        # One table would bring all rows to each device, or be too long to index.
        if batch and (meshes.spans_devices(operands) or rows.num_llrs > MAX_CAPACITY):
            axes = jax.tree.map(lambda x: 0 if len(x) == batch[0] else None, operands)
            entries = jax.tree.map(lambda x: x if len(x) == batch[0] else x[0], operands)
            return jax.vmap(functools.partial(run, batch[1:]), axes)(*entries)
        return function(rows, Transmission(rnti, n_id, rv), *arrays, *options)

    ranks = [len(shape) for _, shape in shapes]

    def on_device(*operands: Any) -> Any:
        own = [() if x is None else x.shape[:rank] for x, rank in zip(operands, ranks, strict=True)]
        batch = np.broadcast_shapes(*own)
        leveled = (
            x if x is None else x[(None,) * (len(batch) - n)]
            for x, n in zip(operands, ranks, strict=True)
        )
        return batchable(run, batch)(*leveled)

    named = {name: (x, shape) for (name, shape), x in zip(shapes, values, strict=True)}
    return share_batch(on_device, **named)

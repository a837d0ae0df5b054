"""Soft buffers for HARQ, addressed by process."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, BFloat16, Bool, Int32

from jaxphy._core import checks
from jaxphy._core.struct import Struct
from jaxphy.nr.coding.decoding import DecodedRows, SoftBuffers
from jaxphy.nr.coding.layout import MAX_CAPACITY
from jaxphy.nr.coding.packed import take
from jaxphy.nr.coding.rules import enforce
from jaxphy.nr.coding.segmentation import MAX_BITS, segment
from jaxphy.nr.coding.table import BlockTable, layout_of
from jaxphy.nr.grid.group import Integers
from pallas_kernels.shared.ldpc.code import MAX_LIFTING_SIZE, soft_length

_MAX_PROCESSES = 2**20


class SoftPool(Struct):
    """What HARQ processes remember between transmissions. `create` makes an empty one.

    Attributes:
        max_size: The largest transport block that each process has room for.
        size, base_graph, rnti: Of the block that each holds. The size is 0 for none.
        start: Where each has its `values`.
        values: Summed LLRs, or the bits of a code block that has passed.
    """

    max_size: Int32[Array, "... process"]
    size: Int32[Array, "... process"]
    base_graph: Int32[Array, "... process"]
    rnti: Int32[Array, "... process"]
    start: Int32[Array, "... process"]
    values: BFloat16[Array, "... entry"]

    @classmethod
    def create(cls, num_processes: int, max_size: Integers) -> Self:
        """`max_size` is one value, or one for each process. A bit takes 10 bytes or more."""
        count = checks.static_int("num_processes", num_processes, 1, _MAX_PROCESSES)
        sizes = checks.integers(
            "max_size", checks.host_array("max_size", max_size, "iu"), 1, MAX_BITS
        )
        sizes = checks.one_or_each("max_size", sizes, count, "processes")
        rooms = np.maximum(_room(sizes, 1), _room(sizes, 2)).astype(np.int64)
        if rooms.sum() > 2 * MAX_CAPACITY - 1:
            raise ValueError(
                f"the pool would take {2 * rooms.sum() / 2**30:.1f} GiB, and the limit is 4; give "
                "each process a max_size of its own, or use several pools"
            )
        starts = jnp.asarray((np.cumsum(rooms) - rooms).astype(np.int32))
        size, base_graph, rnti = (jnp.zeros(count, jnp.int32) for _ in range(3))
        values = jnp.zeros(rooms.sum(), jnp.bfloat16)
        return cls(jnp.asarray(sizes), size, base_graph, rnti, starts, values)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.size.shape[:-1]


def _room(max_size: Any, base_graph: int) -> Any:
    """A smaller block can have a larger lifting size, but less than twice as large."""
    _, count, _, lifting_size = segment(np, max_size, base_graph)
    return count * soft_length(base_graph, np.minimum(2 * lifting_size, MAX_LIFTING_SIZE))


def admit(pool: SoftPool, table: BlockTable, noun: str = "row") -> Bool[Array, " row"]:
    """Which rows are valid, and can use the pool or do not ask to."""
    xp: Any = jnp if checks.is_traced(pool, table) else np
    valid, process = xp.asarray(table.valid), xp.asarray(table.process)
    max_size, *held = (
        xp.take(xp.asarray(x), process, mode="clip")
        for x in (pool.max_size, pool.size, pool.base_graph, pool.rnti)
    )
    own = [xp.asarray(x) for x in _identity(table)]
    is_same = (held[0] == own[0]) & (held[1] == own[1]) & (held[2] == own[2])
    count = len(pool.size)
    rules = [
        (process < count, f"process must be below the pool's {count}, got {{process}}"),
        (
            own[0] <= max_size,
            "size {size} is more than the max_size {max_size} of process {process}",
        ),
        (
            ~xp.asarray(table.retransmission) | (held[0] == 0) | is_same,
            "process {process} holds a block of another size, base graph or rnti; a retransmission "
            "keeps those of the first transmission, as Pusch.resend or an equal code_rate does",
        ),
    ]
    columns = {"process": process, "size": own[0], "max_size": max_size}
    admitted = enforce(rules, valid & (process >= 0), noun, **columns)
    keys = xp.where(admitted, process, -1)
    order = xp.argsort(keys, stable=True)
    is_first = (xp.diff(keys[order], prepend=xp.int32(-1)) != 0)[xp.argsort(order)]
    admitted = enforce(
        [(is_first, f"an earlier {noun} has process {{process}} too")], admitted, noun, **columns
    )
    return admitted | valid & (process < 0)


def open_buffers(pool: SoftPool, table: BlockTable, valid: Array) -> SoftBuffers:
    starts = jnp.where(valid & (table.process >= 0), take(pool.start, table.process), -1)
    return SoftBuffers(
        pool.values, starts, table.retransmission & (take(pool.size, table.process) > 0)
    )


def close_buffers(pool: SoftPool, table: BlockTable, valid: Array, rows: DecodedRows) -> SoftPool:
    def processes(chosen: Array) -> Array:
        return jnp.where(chosen & (table.process >= 0), table.process, len(pool.size))

    # If a new block was refused, its retransmission must not be given the old one's bits.
    is_new = (table.size != 0) & ~table.retransmission
    sizes = pool.size.at[processes(is_new)].set(0, mode="drop")

    written, (size, base_graph, rnti) = processes(valid), _identity(table)
    # A code block that passed wrongly would be recalled for ever.
    size = jnp.where(rows.falsely_passed, 0, size)
    return pool.replace(
        size=sizes.at[written].set(size, mode="drop"),
        base_graph=pool.base_graph.at[written].set(base_graph, mode="drop"),
        rnti=pool.rnti.at[written].set(rnti, mode="drop"),
        values=rows.soft_values,
    )


def _identity(table: BlockTable) -> tuple[Any, Any, Any]:
    return table.size, layout_of(table).sizes.base_graph, table.rnti

"""A counting sort of hits into buckets of time, so that a tile's hits are one run of memory."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels import lanes, launch
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, LANES_PER_WARP, ceil_div
from pallas_kernels.shared.transforms import Shape, batchable
from pallas_kernels.vertex_trigger.plan import Plan

_NUM_COPIES = 8
_MAX_QUADRATIC_SUM = 2048


def group_by_time(plan: Plan, pmt: Array, time: Array) -> tuple[Array, Array]:
    """Return where each bucket starts, the last one's end included, and `[hit, (pmt, time)]`.

    Hits that reach no tile are left out.
    """
    wanted = (time >= 0) & (time < plan.num_buckets * plan.bucket_duration)
    bucket = jnp.where(wanted, time // plan.bucket_duration, plan.num_buckets + 1)
    # Warps count into several copies, so that fewer atomics queue at one cache line.
    copy = jnp.arange(len(bucket), dtype=jnp.int32) // LANES_PER_WARP % _NUM_COPIES
    copies = jnp.zeros((_NUM_COPIES, plan.num_buckets + 1), jnp.int32)
    sizes = copies.at[copy, bucket].add(1, mode="drop").sum(0, dtype=jnp.int32)
    ends = _running_sum(sizes)

    def place(batch: Shape, pmt: Array, time: Array, ends: Array) -> tuple[Array, ...]:
        return launch.run(
            functools.partial(_place, plan),
            [pmt, time],
            [jax.ShapeDtypeStruct((pmt.shape[-1], 2), jnp.int32)],
            updated=[ends],
            batch=batch,
            num_blocks=ceil_div(pmt.shape[-1], LANES_PER_BLOCK),
            name="group_hits",
        )

    starts, hits = batchable(place)(pmt, time, ends)
    return starts, hits


def _running_sum(values: Array) -> Array:
    if len(values) > _MAX_QUADRATIC_SUM:
        return jnp.cumsum(values, dtype=jnp.int32)
    # One kernel, in under half the time of the two that `cumsum` takes.
    return jnp.tril(jnp.broadcast_to(values, (len(values),) * 2)).sum(1, dtype=jnp.int32)


def _place(plan: Plan, block: Array, pmts: Any, times: Any, cursors: Any, hits: Any) -> None:
    """Fill each bucket from its end, which leaves its cursor at its start."""
    index = block * LANES_PER_BLOCK + lanes.lane_index()
    exists = index < pmts.shape[0]
    pmt, time = lanes.gather(pmts, index, exists), lanes.gather(times, index, exists)
    bucket = lax.div(time, lanes.spread(jnp.int32(plan.bucket_duration)))
    wanted = exists & (time >= 0) & (bucket < plan.num_buckets)
    place = lanes.fetch_add(cursors, bucket, -1, wanted) - 1
    lanes.scatter_vector(hits, 2 * place, [pmt, time], wanted)

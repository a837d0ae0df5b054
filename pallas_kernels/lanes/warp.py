"""Exchanges within a warp."""

from collections.abc import Callable
from typing import Literal

import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels.gpus import interpreted
from pallas_kernels.lanes import ptx
from pallas_kernels.lanes.arithmetic import count_ones
from pallas_kernels.lanes.ptx import WHOLE_WARP
from pallas_kernels.lanes.values import lane_in_warp, warp_index
from pallas_kernels.shared.sizes import LANES_PER_WARP

Total = Literal["add", "max", "or", "xor"]
_TOTALS = {
    "add": ("s32", lax.reduce_sum),
    "max": ("s32", lax.reduce_max),
    "or": ("b32", lax.reduce_or),
    "xor": ("b32", lax.reduce_xor),
}


def shuffle(value: Array, source: Array) -> Array:
    """Read `value` from lane `source`, 0 to 31, of the same warp."""
    if interpreted.value:
        value, lane = jnp.broadcast_arrays(value, LANES_PER_WARP * warp_index() + source)
        return jnp.take_along_axis(value, lane, axis=-1)
    shuffle = f"shfl.sync.idx.b32 $0, $1, $2, 31, {WHOLE_WARP};"
    return ptx.run(shuffle, [value, source], [value.dtype], pure=False)[0]


def opaque(value: Array) -> Array:
    """The same value, kept in a register: the compiler cannot see how to compute it again."""
    lane = lane_in_warp()
    own = lane.astype(value.dtype)  # It would see through a shuffle of what all lanes share.
    return shuffle(value + own, lane) - own


def warp_reduce(
    combine: Callable[[Array, Array], Array], value: Array, width: int = LANES_PER_WARP
) -> Array:
    """Combine the values of each `width` lanes, a power of two. All of them get the result."""
    lane = lane_in_warp()
    for distance in (16, 8, 4, 2, 1):
        if distance < width:
            value = combine(value, shuffle(value, lane ^ distance))
    return value


def warp_sum_before(value: Array) -> Array:
    """The sum of `value` over the warp's lower lanes."""
    lane, total = lane_in_warp(), value
    for distance in (1, 2, 4, 8, 16):
        lower = shuffle(total, (lane - distance) & (LANES_PER_WARP - 1))
        total = jnp.where(lane >= distance, total + lower, total)
    return total - value


def warp_all(condition: Array) -> Array:
    """Whether the condition holds in every lane of the warp."""
    if interpreted.value:
        return jnp.repeat(condition.reshape(-1, LANES_PER_WARP).all(axis=1), LANES_PER_WARP)
    vote = f"vote.sync.all.pred $0, $1, {WHOLE_WARP};"
    return ptx.run(vote, [condition], [jnp.bool_], pure=False)[0]


def ballot(condition: Array) -> Array:
    """A uint32 with a bit for each lane of the warp, the first lane's lowest."""
    if interpreted.value:
        return warp_total("or", condition.astype(jnp.uint32) << lane_in_warp().astype(jnp.uint32))
    vote = f"vote.sync.ballot.b32 $0, $1, {WHOLE_WARP};"
    return ptx.run(vote, [condition], [jnp.uint32], pure=False)[0]


def warp_count(condition: Array) -> Array:
    """In how many lanes of the warp the condition holds."""
    return count_ones(ballot(condition)).astype(jnp.int32)


def warp_total(operation: Total, value: Array) -> Array:
    """`warp_reduce` in one instruction, for 32-bit integers. "max" is for signed ones."""
    kind, twin = _TOTALS[operation]
    if interpreted.value:
        warps = value.reshape(*value.shape[:-1], -1, LANES_PER_WARP)
        return jnp.repeat(twin(warps, (value.ndim,)), LANES_PER_WARP, axis=-1)
    total = f"redux.sync.{operation}.{kind} $0, $1, {WHOLE_WARP};"
    return ptx.run(total, [value], [value.dtype], pure=False)[0]

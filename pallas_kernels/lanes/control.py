"""Loops and branches."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.mosaic import gpu as mgpu
from jaxlib.mlir.dialects import arith

from pallas_kernels.gpus import interpreted
from pallas_kernels.lanes import mosaic, ptx
from pallas_kernels.lanes.mosaic import plgpu, spread
from pallas_kernels.lanes.ptx import WHOLE_WARP
from pallas_kernels.lanes.values import lane_in_turn, lane_index
from pallas_kernels.shared.sizes import LANES_PER_BLOCK

Carry = TypeVar("Carry")


def loop(count: int | Array, step: Callable[[Array, Carry], Carry], carry: Carry) -> Carry:
    """`lax.fori_loop` from 0, with an int32 counter whether or not x64 is on.

    A traced `count` is a scalar, such as `scalar` loads: the same for every lane.
    """
    if isinstance(count, int) and count == 1:
        return step(jnp.int32(0), carry)
    return lax.fori_loop(0, count, lambda i, carry: step(jnp.asarray(i, jnp.int32), carry), carry)


def warp_loop(count: int | Array, step: Callable[[Array], None]) -> None:
    """`loop` for a count, from 1 up, that may differ between warps. A step must bear repeating."""
    if isinstance(count, int):
        loop(count, lambda index, _: step(index), None)
        return

    def advance(index: Array) -> Array:
        step(jnp.minimum(index, count - 1) if interpreted.value else index)
        return index + 1

    while_any(lambda index: index < count, advance, spread(jnp.int32(0)))


def pinned(value: Array) -> Array:
    """The same int32. What follows from it is not computed before a loop, to wait in registers."""
    if interpreted.value:
        return value
    return ptx.run("mov.b32 $0, $1;", [value], [jnp.int32], pure=False)[0]


@contextlib.contextmanager
def lane_read_anew() -> Iterator[None]:
    """For a loop's body in a block of 128 lanes: the lane's number is read again in every step.

    Otherwise the compiler computes all that follows from it before the loop, which for a long body
    takes dozens of registers.
    """
    lane = None
    if not interpreted.value:
        (lane,) = ptx.run("mov.u32 $0, %tid.x;", [lane_index()], [jnp.int32], pure=False)
        lane &= LANES_PER_BLOCK - 1
    token = lane_in_turn.set(lane)
    try:
        yield
    finally:
        lane_in_turn.reset(token)


def take_turns(first: Array, stop: Any, stride: int, turn: Callable[[Array], None]) -> None:
    """Call `turn` on each scalar of `range(first, stop, stride)`, where `first < stride`."""

    @lane_read_anew()
    def step(index: Array, _: None) -> None:
        turn(first + index * stride)

    loop(lax.div(stop - first + (stride - 1), jnp.int32(stride)), step, None)


def while_any(
    active: Callable[[Carry], Array], step: Callable[[Carry], Carry], carry: Carry
) -> Carry:
    """Repeat `step` while any lane of the warp is `active`, in any register.

    It must change nothing for the others, and can hold a `barrier` only if all warps agree.
    """
    return lax.while_loop(lambda carry: _any_in_warp(active(carry)), step, carry)


def if_any(active: Array, step: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """`while_any`, at most once."""
    return lax.cond(_any_in_warp(active), step, lambda carry: carry, carry)


def branch(condition: Array, first: Callable[[], Carry], second: Callable[[], Carry]) -> Carry:
    """`first()` if the condition holds, else `second()`. All lanes of the block agree."""
    return lax.cond(_any_in_warp(condition), first, second)


def either(condition: Array, first: Callable[[], Carry], second: Callable[[], Carry]) -> Carry:
    """`first()` in the warps where the condition holds, else `second()`. A warp's lanes agree.

    The interpreter runs both, so each must mask its stores and keep its loads in bounds.
    """
    if interpreted.value:
        return jax.tree.map(functools.partial(jnp.where, condition), first(), second())
    return branch(condition, first, second)


def as_scalar(value: Array) -> Array:
    """The greatest int32 of the warp, which can be a loop's count. Unlike `while_any`, that loop
    needs no vote. In the interpreter it is the greatest of the block.
    """
    if interpreted.value:
        return value.max()
    return _warp_scalar(f"redux.sync.max.s32 $0, $1, {WHOLE_WARP};", value)


def _any_in_warp(flags: Array) -> Array:
    if interpreted.value:
        return flags.any()
    return _warp_scalar(f"vote.sync.any.pred $0, $1, {WHOLE_WARP};", flags)


def _warp_scalar(instruction: str, value: Array) -> Array:
    """Mosaic takes a scalar to be the same in the whole block, but a warp can branch by itself."""

    @plgpu.inline_mgpu(
        arg_types=(mosaic.layout(value.shape),),
        return_type=plgpu.ShapeDtypeStruct((), value.dtype, layout=plgpu.Layout.WG_SPLAT(())),
    )
    def combine(_: Any, registers: mgpu.FragmentedArray) -> mgpu.FragmentedArray:
        own = functools.reduce(arith.ori, mosaic.registers_of(registers))
        (combined,) = ptx.assemble(instruction, [own], [value.dtype], pure=False)
        return mgpu.FragmentedArray.splat(combined, (), is_signed=value.dtype != jnp.bool_)

    return combine(value)

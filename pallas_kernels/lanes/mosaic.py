"""Between per-lane values and the scalar registers of Mosaic GPU's lowering."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.mosaic.gpu import utils as mgpu_utils
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import vector

from pallas_kernels import gpus
from pallas_kernels.gpus import interpreted
from pallas_kernels.interpreter import value_width

plgpu = gpus.mosaic()
Ref = Any
Mask = Array | None


def spread(value: Any, shape: tuple[int, ...] | None = None) -> Array:
    """Broadcast to a per-lane value. Loop carries must start as one."""
    shape = shape or (value_width.get(),)
    value = jnp.broadcast_to(value, shape)
    return value if interpreted.value else plgpu.layout_cast(value, layout(shape))


def layout(shape: tuple[int, ...]) -> Any:
    return plgpu.Layout.WG_STRIDED(shape, vec_size=1)


def constant(value: int | float) -> ir.Value:
    kind = ir.F32Type.get() if isinstance(value, float) else ir.IntegerType.get_signless(32)
    return mgpu_utils.c(value, kind)


def emit(
    build: Callable[..., Sequence[Any]],
    operands: Sequence[Array],
    results: Sequence[tuple[tuple[int, ...], Any]],
    refs: Sequence[Ref] = (),
    writes: bool = False,
) -> list[Array]:
    """Run `build` during lowering, on the refs and on each operand's scalar registers.

    It returns a list of registers for each of `results`, which are shapes and dtypes.
    """
    # From JAX 0.12, a read-only kernel input has to be declared as such.
    access = {"write": writes} if hasattr(plgpu.RefType(), "write") else {}
    types = [plgpu.ShapeDtypeStruct(*result, layout=layout(result[0])) for result in results]

    @plgpu.inline_mgpu(
        arg_types=(*[plgpu.RefType(**access) for _ in refs], *[layout(x.shape) for x in operands]),
        return_type=types or None,
    )
    def lower(_: Any, *arguments: Any) -> list[mgpu.FragmentedArray] | None:
        built = build(*arguments[: len(refs)], *map(registers_of, arguments[len(refs) :]))
        return [_fragmented(*pair) for pair in zip(built, types, strict=True)] or None

    return lower(*refs, *(spread(x, x.shape) for x in operands)) or []


def barrier() -> None:
    # `plgpu.commit_smem` adds a fence that aborts the compiler for GPUs before Hopper.
    plgpu.inline_mgpu()(lambda _: mgpu_utils.warpgroup_barrier())()


def registers_of(array: mgpu.FragmentedArray) -> list[ir.Value]:
    return [vector.extract(register, [], [0]) for register in array.registers.flat]


def _fragmented(scalars: Sequence[ir.Value], kind: Any) -> mgpu.FragmentedArray:
    registers = np.empty(len(scalars), object)
    for i, scalar in enumerate(scalars):
        registers[i] = vector.broadcast(ir.VectorType.get((1,), scalar.type), scalar)
    return mgpu.FragmentedArray(
        _registers=registers,
        _layout=kind.layout.to_mgpu(),
        _is_signed=mgpu_utils.is_signed(kind.dtype),
    )

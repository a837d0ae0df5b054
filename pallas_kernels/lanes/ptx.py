"""Inline PTX, an instruction for each register."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.mosaic.gpu import utils as mgpu_utils
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import arith, llvm, memref

from pallas_kernels.lanes import mosaic
from pallas_kernels.lanes.mosaic import Mask, Ref, spread
from pallas_kernels.lanes.offsets import Offsets
from pallas_kernels.shared.sizes import LANES_PER_BLOCK

WHOLE_WARP = "0xffffffff"


def load(ref: Ref, index: Any, mask: Mask, dtypes: Sequence[Any]) -> list[Array]:
    width = len(dtypes)
    instruction = f"ld.{{space}}{vector_suffix(width)}.b32 {operand_list(0, width)}, [${width}];"
    return access(instruction, ref, index, mask, [], dtypes, writes=False)


def store(ref: Ref, index: Any, mask: Mask, values: Sequence[Array], kind: str = "b32") -> None:
    instruction = (
        f"st.{{space}}{vector_suffix(len(values))}.{kind} [$0], {operand_list(1, len(values))};"
    )
    access(instruction, ref, index, mask, values)


def vector_suffix(width: int) -> str:
    return {1: "", 2: ".v2", 4: ".v4"}[width]


def operand_list(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + i}" for i in range(count)) + "}"


def access(
    instruction: str,
    ref: Ref,
    index: Any,
    mask: Mask,
    values: Sequence[Array],
    results: Sequence[Any] = (),
    writes: bool = True,
    index_bytes: int | None = None,
) -> list[Array]:
    """Run a memory instruction, whose operands are the results, `&ref[index]` and the values."""
    index, offsets = (
        (index.start, index.table) if isinstance(index, Offsets) else (index, np.array(0))
    )
    operands = [jnp.asarray(index, jnp.int32), *values]
    if mask is not None:
        operands.append(mask)
        zeros = "".join(f"mov.b32 ${i}, 0; " for i in range(len(results)))
        instruction = f"{zeros}@${len(results) + len(operands) - 1} {instruction}"
    shape = jnp.broadcast_shapes((*offsets.shape, LANES_PER_BLOCK), *(x.shape for x in operands))
    item_bytes = np.dtype(ref.dtype).itemsize

    def emit(memory: ir.Value, indices: list[ir.Value], *others: list[ir.Value]) -> list[Any]:
        shared = mgpu_utils.is_smem_ref(memory)
        # Read-only global loads take the non-coherent path, and may be moved and merged.
        pure = bool(results) and not (writes or shared)
        space = "shared" if shared else "global.nc" if pure else "global"
        text = instruction.replace("{space}", space)
        addresses = elements(address(memory, item_bytes), indices, index_bytes or item_bytes)
        distances = np.broadcast_to(item_bytes * offsets, shape[:-1]).ravel().tolist()
        pairs = zip(addresses, distances, strict=True)
        addresses = [arith.addi(x, mgpu_utils.c(n, x.type)) if n else x for x, n in pairs]
        return each_register(text, [addresses, *others], results, pure)

    operands = [spread(x, shape) for x in operands]
    return mosaic.emit(emit, operands, [(shape, dtype) for dtype in results], [ref], writes)


def address(memory: ir.Value, item_bytes: int) -> ir.Value:
    word = ir.IntegerType.get_signless(32 if mgpu_utils.is_smem_ref(memory) else 64)
    # `memref_ptr` refuses complex refs. The offset is that of a slice, such as a batch entry.
    start = arith.index_cast(word, memref.extract_aligned_pointer_as_index(memory))
    offset = arith.index_cast(word, memref.extract_strided_metadata(memory)[1])
    return arith.addi(start, arith.muli(offset, mgpu_utils.c(item_bytes, word)))


def elements(base: Any, indices: list[ir.Value], item_bytes: int) -> list[ir.Value]:
    size = mgpu_utils.c(item_bytes, base.type)
    widened = [i if i.type == base.type else arith.extsi(base.type, i) for i in indices]
    return [arith.addi(base, arith.muli(index, size)) for index in widened]


def run(
    instruction: str, operands: Sequence[Array], results: Sequence[Any], pure: bool = True
) -> list[Array]:
    """Run an instruction on each register. Its operands are the results, then `operands`."""
    shape = jnp.broadcast_shapes((LANES_PER_BLOCK,), *(x.shape for x in operands))
    return mosaic.emit(
        lambda *registers: each_register(instruction, registers, results, pure),
        [spread(x, shape) for x in operands],
        [(shape, dtype) for dtype in results],
    )


def each_register(
    instruction: str, operands: Sequence[list[ir.Value]], results: Sequence[Any], pure: bool
) -> list[Any]:
    outputs = [assemble(instruction, row, results, pure) for row in zip(*operands, strict=True)]
    return list(zip(*outputs, strict=True))


def assemble(
    instruction: str, operands: Sequence[ir.Value], results: Sequence[Any], pure: bool
) -> list[ir.Value]:
    constraint = {"i1": "b", "i32": "r", "i64": "l", "f32": "f"}
    types = [mgpu_utils.dtype_to_ir_type(np.dtype(dtype)) for dtype in results]
    constraints = [f"={constraint[str(t)]}" for t in types]
    constraints += [constraint[str(operand.type)] for operand in operands]
    returned: ir.Type
    if len(types) > 1:
        returned = llvm.StructType.get_literal(types)
    else:
        returned = types[0] if types else ir.Type.parse("!llvm.void")
    output = llvm.inline_asm(
        returned, list(operands), instruction, ",".join(constraints), has_side_effects=not pure
    )
    if len(types) == 1:
        return [output]
    return [llvm.extractvalue(t, output, [i]) for i, t in enumerate(types)]

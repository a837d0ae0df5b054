"""An array that starts in shared memory and goes on in global memory."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.mosaic.gpu import utils as mgpu_utils
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import arith

from pallas_kernels.gpus import interpreted
from pallas_kernels.lanes import mosaic, ptx, twins
from pallas_kernels.lanes.mosaic import Ref, spread
from pallas_kernels.lanes.values import stack, unstack

_TO_GENERIC = "{ .reg .u64 wide; cvt.u64.u32 wide, $1; cvta.shared.u64 $0, wide; }"


class Spilling(NamedTuple):
    """Flat uint32 refs. A lane may read from the global one only what it wrote itself.

    A run is the elements `index + stride * i`. It must lie within one of the two.
    """

    shared: Ref
    spilled: Ref

    def gather_run(self, index: Array, stride: int, length: int) -> Array:
        if interpreted.value:
            places = stack([index + stride * i for i in range(length)])
            near, far = (twins.load(*part) for part in self._parts(index, places))
            return near | far
        loads = (f"ld.b32 ${i}, [${length}+{4 * stride * i}];" for i in range(length))
        return stack(self._access(" ".join(loads), index, [], length))

    def scatter_run(self, index: Array, stride: int, values: Array) -> None:
        if interpreted.value:
            places = stack([index + stride * i for i in range(len(values))])
            for ref, place, mask in self._parts(index, places):
                twins.store(ref, [(place, values)], mask)
        else:
            stores = (f"st.b32 [$0+{4 * stride * i}], ${1 + i};" for i in range(len(values)))
            self._access(" ".join(stores), index, unstack(values), 0)

    def scatter_halves(self, index: Array, stride: int, half: Array, values: Array) -> None:
        """`scatter_run` of 16 bits, into half 0 or 1 of the elements."""
        if interpreted.value:
            old, shift = self.gather_run(index, stride, len(values)), (16 * half).astype(jnp.uint32)
            self.scatter_run(index, stride, old & ~(jnp.uint32(0xFFFF) << shift) | values << shift)
        else:
            stores = (f"st.u16 [at+{4 * stride * i}], ${2 + i};" for i in range(len(values)))
            text = f"{{ .reg .u64 at; mad.wide.s32 at, $1, 2, $0; {' '.join(stores)} }}"
            self._access(text, index, [half, *unstack(values)], 0)

    def _parts(self, index: Array, places: Array) -> list[tuple[Ref, Array, Array]]:
        (size,) = self.shared.shape
        return [(self.shared, places, index < size), (self.spilled, places - size, index >= size)]

    def _access(self, text: str, index: Array, values: list[Array], count: int) -> list[Array]:
        """One instruction serves both, through a generic address."""
        (size,) = self.shared.shape
        shape = jnp.broadcast_shapes(index.shape, *(x.shape for x in values))

        def emit(shared: ir.Value, spilled: ir.Value, *registers: list[ir.Value]) -> list[Any]:
            are_near, indices, *others = registers
            (near,) = ptx.assemble(_TO_GENERIC, [ptx.address(shared, 4)], [np.int64], pure=True)
            far = arith.subi(ptx.address(spilled, 4), mgpu_utils.c(4 * size, near.type))
            addresses = [
                ptx.elements(arith.select(is_near, near, far), [at], 4)[0]
                for is_near, at in zip(are_near, indices, strict=True)
            ]
            return ptx.each_register(text, [addresses, *others], [jnp.uint32] * count, pure=False)

        operands = [spread(x, shape) for x in (index < size, index, *values)]
        return mosaic.emit(emit, operands, [(shape, jnp.uint32)] * count, self, writes=True)

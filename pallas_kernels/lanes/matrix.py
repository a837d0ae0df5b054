"""A warp's product on the tensor cores."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxlib.mlir import ir

from pallas_kernels.gpus import interpreted
from pallas_kernels.lanes import mosaic, ptx
from pallas_kernels.shared.complex_pair import Complex
from pallas_kernels.shared.sizes import LANES_PER_BLOCK


class WarpMatrix:
    """A real matrix held by each warp, to multiply 8 complex rows by on the tensor cores.

    Lane 4·q + t of a warp holds
    - of `weights`, `[N, J, 128]` with J even: at `[n, j]`, the weight of element 4·j + t in
      output 8·n + q;
    - of `rows`, `[..., J, 128]`: at `[..., j]`, element 4·j + t of row q;
    - of the two results, `[..., N, 128]`: at `[..., n]`, outputs 8·n + 2·t and 8·n + 2·t + 1 of
      row q.

    Each factor is split into two bfloat16 parts. Three products of those are good to −100 dB, at
    any scale, in half the time and registers that TF32 would take.
    """

    def __init__(self, weights: Array) -> None:
        self._num_tiles, self._depth, _ = weights.shape
        self._parts = [weights] if interpreted.value else _split_bfloat16(weights)

    def multiply(self, rows: Complex) -> tuple[Complex, Complex]:
        return self.multiply_split(self.split(rows))

    @staticmethod
    def split(rows: Complex) -> list[Array]:
        """Four int32 `[..., J / 2, 128]`. Warps that multiply the same rows can share the work."""
        if not interpreted.value:
            return [*_split_bfloat16(rows.re), *_split_bfloat16(rows.im)]
        parts = (x[..., i::2, :] for x in (rows.re, rows.im) for i in (0, 1))
        return [lax.bitcast_convert_type(x, jnp.int32) for x in parts]

    def multiply_split(self, parts: Sequence[Array]) -> tuple[Complex, Complex]:
        shape = (*parts[0].shape[:-2], self._num_tiles, LANES_PER_BLOCK)
        if interpreted.value:
            re, im = (self._twin(x).reshape(2, *shape) for x in (parts[:2], parts[2:]))
            return Complex(re[0], im[0]), Complex(re[1], im[1])
        re_even, re_odd, im_even, im_odd = mosaic.emit(
            self._build, [*parts, *self._parts], [(shape, jnp.float32)] * 4
        )
        return Complex(re_even, im_even), Complex(re_odd, im_odd)

    def _twin(self, parts: Sequence[Array]) -> Array:
        rows = lax.bitcast_convert_type(jnp.stack(parts, axis=-2), jnp.float32)
        rows = rows.reshape(*rows.shape[:-3], self._depth, -1, 8, 4)
        matrix = self._parts[0].reshape(self._num_tiles, self._depth, -1, 4, 2, 4)
        return jnp.einsum("...jwqk,njwtek->e...nwqt", rows, matrix, precision="highest")

    def _build(self, *registers: list[ir.Value]) -> list[Any]:
        re_high, re_low, im_high, im_low, high, low = (
            np.array(part, object).reshape(-1, self._depth // 2) for part in registers
        )
        terms = [(re_low, im_low, high), (re_high, im_high, low), (re_high, im_high, high)]
        sums = []
        for row, tile in np.ndindex(len(re_high), self._num_tiles):
            total = [mosaic.constant(0.0)] * 4
            for re, im, weight in terms:
                # Real parts are the instruction's rows 0 to 7, and imaginary parts 8 to 15.
                pairs = np.stack([re[row], im[row]], axis=1)
                for k in range(0, len(pairs), 2):
                    total = _mma(pairs[k : k + 2].ravel(), weight[tile, k : k + 2], total)
            sums.append(total)
        return list(zip(*sums, strict=True))


def _split_bfloat16(value: Array) -> list[Array]:
    """Return the bfloat16 nearest each value, and the rest. Both are packed two to a register."""
    split = (
        "{ .reg .b32 a, b; cvt.rn.bf16x2.f32 $0, $3, $2; shl.b32 a, $0, 16; "
        "and.b32 b, $0, 0xffff0000; sub.f32 a, $2, a; sub.f32 b, $3, b; "
        "cvt.rn.bf16x2.f32 $1, b, a; }"
    )
    packed = (*value.shape[:-2], value.shape[-2] // 2, LANES_PER_BLOCK)
    return mosaic.emit(
        lambda x: ptx.each_register(split, [x[0::2], x[1::2]], [jnp.int32] * 2, pure=True),
        [value],
        [(packed, jnp.int32)] * 2,
    )


def _mma(a: Any, b: Any, c: Sequence[ir.Value]) -> list[ir.Value]:
    sizes = [4, len(a), len(b), 4]
    operands = ", ".join(ptx.operand_list(sum(sizes[:i]), size) for i, size in enumerate(sizes))
    instruction = f"mma.sync.aligned.m16n8k{8 * len(b)}.row.col.f32.bf16.bf16.f32 {operands};"
    return ptx.assemble(instruction, [*a, *b, *c], [jnp.float32] * 4, pure=False)

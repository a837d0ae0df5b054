"""Loads, stores, atomics and the barrier."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array, lax
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import arith

from pallas_kernels.gpus import interpreted
from pallas_kernels.lanes import mosaic, ptx, twins
from pallas_kernels.lanes.mosaic import Mask, Ref, spread
from pallas_kernels.shared.complex_pair import Complex

_NUM_RESERVED_BARRIERS = 4


def gather(ref: Ref, index: Any, mask: Mask = None) -> Array:
    """Load 32-bit or boolean `ref[index]`, or zero where masked.

    From global memory that changes meanwhile, it may give any value that the kernel has seen there.
    """
    if ref.dtype == jnp.bool_ and not interpreted.value:
        load = "ld.{space}.u8 $0, [$1];"
        return ptx.access(load, ref, index, mask, [], [jnp.int32], writes=False)[0] != 0
    return gather_vector(ref, index, 1, mask)[0]


def gather_at(ref: Ref, byte: Array) -> Array:
    """`gather` 32 bits from so many bytes into a ref, which saves scaling an index."""
    if interpreted.value:
        return twins.load(ref, byte >> 2, None)
    load = "ld.{space}.b32 $0, [$1];"
    return ptx.access(load, ref, byte, None, [], [ref.dtype], writes=False, index_bytes=1)[0]


def scatter_at(ref: Ref, byte: Array, value: Array) -> None:
    if interpreted.value:
        twins.store(ref, [(byte >> 2, value)], None)
    else:
        ptx.access("st.{space}.b32 [$0], $1;", ref, byte, None, [value], index_bytes=1)


def gather_float(ref: Ref, index: Array, mask: Mask, *, changes: bool = True) -> Array:
    """`gather` float32 or bfloat16, as float32, from memory that the kernel may also write."""
    if interpreted.value:
        return twins.load(ref, index, mask).astype(jnp.float32)
    load = functools.partial(ptx.access, ref=ref, index=index, mask=mask, values=[], writes=changes)
    if ref.dtype == jnp.float32:
        return load("ld.{space}.b32 $0, [$1];", results=[jnp.float32])[0]
    (half,) = load("ld.{space}.u16 $0, [$1];", results=[jnp.int32])
    return lax.bitcast_convert_type(half << 16, jnp.float32)


def scatter_floats(ref: Ref, index: Array, values: Sequence[Array], mask: Mask) -> None:
    """Store an even number of adjacent float32, rounded if the ref is bfloat16.

    `index` is even, and a multiple of 4 if their number is.
    """
    width = 2 if len(values) % 4 else 4
    if interpreted.value:
        index = jnp.where(index % width == 0, index, -len(values))  # A GPU would fault.
        twins.store(ref, [(index + i, x.astype(ref.dtype)) for i, x in enumerate(values)], mask)
        return
    for first in range(0, len(values), width):
        words = values[first : first + width]
        if ref.dtype == jnp.bfloat16:
            pairs = zip(words[1::2], words[0::2], strict=True)
            words = [ptx.run("cvt.rn.bf16x2.f32 $0, $1, $2;", x, [jnp.int32])[0] for x in pairs]
        ptx.store(ref, index + first, mask, words)


def scatter_float(ref: Ref, index: Array, value: Array, mask: Mask) -> None:
    """`scatter` float32 into float32 or bfloat16, which must hold it exactly.

    It is for global memory that is not read again soon: caches let go of it first.
    """
    if interpreted.value:
        scatter(ref, index, value.astype(ref.dtype), mask)
    else:
        width, bits = 8 * ref.dtype.itemsize, lax.bitcast_convert_type(value, jnp.int32)
        ptx.store(ref, index, mask, [bits >> 32 - width], f"cs.u{width}")


def prefetch(ref: Ref, index: Array, mask: Array) -> None:
    """Start to bring the 128 bytes around an element of global memory into the L2 cache."""
    if interpreted.value:
        twins.load(ref, index, mask)
    else:
        ptx.access("prefetch.global.L2 [$0];", ref, index, mask, [], writes=False)


def scalar(ref: Ref, index: Array) -> Array:
    """`ref[index]` of a flat ref, for an index that is a scalar. It can be a loop's count."""
    return twins.load(ref, index, None)[0] if interpreted.value else ref[index]


def gather_vector(ref: Ref, index: Any, width: int, mask: Mask = None) -> list[Array]:
    """`gather` 1, 2 or 4 adjacent elements in one load. `index` is a multiple of `width`."""
    if interpreted.value:
        return [twins.load(ref, index + offset, mask) for offset in range(width)]
    return ptx.load(ref, index, mask, [ref.dtype] * width)


def gather_either(condition: Array, first: Ref, second: Ref, index: Array, mask: Array) -> Array:
    """`gather` from `first` where the condition holds, else `second`. Both are read-only inputs."""
    if interpreted.value:
        from_first = twins.load(first, index, mask & condition)
        return jnp.where(condition, from_first, twins.load(second, index, mask & ~condition))
    shape = jnp.broadcast_shapes(index.shape, mask.shape)
    load = "mov.b32 $0, 0; @$2 ld.global.nc.b32 $0, [$1];"

    def emit(one: ir.Value, other: ir.Value, *registers: list[ir.Value]) -> list[Any]:
        (chosen,), indices, masks = registers
        base = arith.select(chosen, ptx.address(one, 4), ptx.address(other, 4))
        return ptx.each_register(
            load, [ptx.elements(base, indices, 4), masks], [first.dtype], pure=True
        )

    operands = [condition, spread(index, shape), spread(mask, shape)]
    return mosaic.emit(emit, operands, [(shape, first.dtype)], [first, second])[0]


def gather_changing(ref: Ref, index: Any, width: int, mask: Mask = None) -> list[Array]:
    """`gather_vector` from global memory that other lanes update: each element is up to date."""
    if interpreted.value:
        return gather_vector(ref, index, width, mask)
    results = ptx.operand_list(0, width)
    load = f"ld.relaxed.gpu.global{ptx.vector_suffix(width)}.b32 {results}, [${width}];"
    return ptx.access(load, ref, index, mask, [], [ref.dtype] * width)


def scatter(ref: Ref, index: Any, value: Array, mask: Mask = None) -> None:
    """Store 32-bit or boolean values at `ref[index]`."""
    if interpreted.value:
        twins.store(ref, [(index, value)], mask)
    elif ref.dtype == jnp.bool_:
        ptx.store(ref, index, mask, [jnp.where(value, jnp.int32(1), jnp.int32(0))], "u8")
    else:
        ptx.store(ref, index, mask, [value])


def scatter_vector(ref: Ref, index: Any, values: Sequence[Array], mask: Mask = None) -> None:
    """`scatter` 1, 2 or 4 adjacent 32-bit elements in one store. `index` is a multiple of that."""
    if interpreted.value:
        twins.store(ref, [(index + offset, value) for offset, value in enumerate(values)], mask)
    else:
        ptx.store(ref, index, mask, values)


def gather_halves(ref: Ref, index: Any, count: int = 8) -> list[Array]:
    """Load 4 or 8 adjacent int16, from a multiple of that, as words for `pick_half`."""
    if not interpreted.value:
        return ptx.load(ref, index, None, [jnp.int32] * (count // 2))
    halves = twins.load(ref, jnp.stack([index + offset for offset in range(count)]), None)
    halves = halves.astype(jnp.int32)
    return list(halves[0::2] & 0xFFFF | halves[1::2] << 16)


def load_complex(ref: Ref, index: Any, mask: Mask = None) -> Complex:
    """`gather` from complex64, or from 16-bit pairs, of which `index` counts whole pairs.

    The parts are float32, or int32 from int16.
    """
    if ref.dtype == jnp.complex64:
        if interpreted.value:
            value = twins.load(ref, index, mask)
            return Complex(value.real, value.imag)
        return Complex(*ptx.load(ref, index, mask, [jnp.float32] * 2))
    wide = jnp.int32 if ref.dtype == jnp.int16 else jnp.float32
    if interpreted.value:
        return Complex(*(twins.load(ref, 2 * index + part, mask).astype(wide) for part in (0, 1)))
    (word,) = ptx.load(ref, 2 * index, mask, [jnp.int32])
    if ref.dtype == jnp.int16:
        return Complex(word << 16 >> 16, word >> 16)
    widen = "{ .reg .b16 re, im; mov.b32 {re, im}, $2; cvt.f32.f16 $0, re; cvt.f32.f16 $1, im; }"
    return Complex(*ptx.run(widen, [word], [jnp.float32] * 2))


def load_complex_pair(ref: Ref, index: Any, mask: Mask = None) -> list[Complex]:
    """Two adjacent complex64 in one load, from an even `index`."""
    if interpreted.value:
        return [load_complex(ref, index + offset, mask) for offset in (0, 1)]
    parts = ptx.load(ref, index, mask, [jnp.float32] * 4)
    return [Complex(*parts[:2]), Complex(*parts[2:])]


def store_complex(ref: Ref, index: Any, values: Sequence[Complex], mask: Mask = None) -> None:
    """Store 1 or 2 adjacent complex64 elements or int16 pairs, at a multiple of their number."""
    parts = [part for value in values for part in (value.re, value.im)]
    if ref.dtype == jnp.int16 and interpreted.value:
        twins.store(ref, [(2 * index + i, p.astype(jnp.int16)) for i, p in enumerate(parts)], mask)
    elif ref.dtype == jnp.int16:
        join = "prmt.b32 $0, $1, $2, 0x5410;"
        ptx.store(
            ref, 2 * index, mask, [ptx.run(join, [v.re, v.im], [jnp.int32])[0] for v in values]
        )
    elif interpreted.value:
        joined = [(index + i, lax.complex(value.re, value.im)) for i, value in enumerate(values)]
        twins.store(ref, joined, mask)
    else:
        ptx.store(ref, index, mask, parts)


def atomic(
    operation: Literal["add", "min", "max"], ref: Ref, index: Any, value: Any, mask: Mask = None
) -> None:
    """Combine int32 `value` into `ref[index]`. Any number of lanes may meet at one element."""
    value = jnp.asarray(value, jnp.int32)
    if interpreted.value:
        index, value = jnp.broadcast_arrays(twins.checked_index(ref, index, mask), value)
        combine = getattr(ref[...].reshape(-1).at[index], operation)
        ref[...] = combine(value.astype(ref.dtype), mode="drop").reshape(ref.shape)
    else:
        ptx.access(f"red.{{space}}.{operation}.s32 [$0], $1;", ref, index, mask, [value])


def fetch_add(ref: Ref, index: Any, value: Any, mask: Mask = None) -> Array:
    """Atomically add int32 `value` to `ref[index]`. Return what was there, 0 if masked."""
    value = jnp.asarray(value, jnp.int32)
    if interpreted.value:
        return twins.exchange(jnp.add, ref, index, mask, value.astype(ref.dtype)).astype(jnp.int32)
    add = "atom.{space}.add.s32 $0, [$1], $2;"
    return ptx.access(add, ref, index, mask, [value], [jnp.int32])[0]


def fetch_or(ref: Ref, index: Any, bits: Any, mask: Mask = None) -> Array:
    """Atomically set `bits` in `ref[index]`. Return what was there, 0 if masked."""
    bits = jnp.asarray(bits, ref.dtype)
    if interpreted.value:
        return twins.exchange(jnp.bitwise_or, ref, index, mask, bits)
    return ptx.access("atom.{space}.or.b32 $0, [$1], $2;", ref, index, mask, [bits], [ref.dtype])[0]


def fetch_xor(ref: Ref, index: Any, bits: Array, mask: Mask = None) -> Array:
    """`fetch_or`, which flips them."""
    if interpreted.value:
        return twins.exchange(jnp.bitwise_xor, ref, index, mask, bits)
    flip = "atom.{space}.xor.b32 $0, [$1], $2;"
    return ptx.access(flip, ref, index, mask, [bits], [ref.dtype])[0]


def compare_and_swap(ref: Ref, index: Any, expected: Any, new: Any, mask: Mask = None) -> Array:
    """Atomically store `new` where `ref[index] == expected`. Return what was there, 0 if masked."""
    expected, new = jnp.asarray(expected, ref.dtype), jnp.asarray(new, ref.dtype)
    if interpreted.value:
        return twins.exchange(
            lambda old, expected, new: jnp.where(old == expected, new, old),
            *(ref, index, mask, expected, new),
        )
    swap = "atom.{space}.cas.b32 $0, [$1], $2, $3;"
    return ptx.access(swap, ref, index, mask, [expected, new], [ref.dtype])[0]


def team_barrier(team: Array, num_lanes: Array) -> None:
    """`barrier` for some whole warps. Each of up to 12 teams at a time has its own number."""
    if not interpreted.value:
        # Mosaic's own barriers come first.
        ptx.run("bar.sync $0, $1;", [team + _NUM_RESERVED_BARRIERS, num_lanes], [], pure=False)


def barrier() -> None:
    """Wait for the block's lanes and see what they stored. No operation here does so itself."""
    if not interpreted.value:  # The interpreter's lanes run in lockstep.
        mosaic.barrier()

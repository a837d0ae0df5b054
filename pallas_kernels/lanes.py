"""What each lane of a block can do on its own, which Pallas does not offer.

A per-lane value is an array `[..., 128]`. The last axis runs over the block's lanes, 32 to a warp,
and each leading element is one register. Values broadcast along leading axes only. Indices count
elements from the start of a ref, whatever its shape.

Every operation is PTX on the GPU and has a plain-JAX twin for the interpreter. The twins fail on
an index out of bounds; the GPU does not check.
"""

import contextvars
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.mosaic.gpu import utils as mgpu_utils
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import arith, llvm, memref, vector

from pallas_kernels import launch
from pallas_kernels.complex_pair import Complex
from pallas_kernels.launch import LANES_PER_BLOCK, LANES_PER_WARP, interpreted

plgpu = launch.mosaic()
Ref = Any
Mask = Array | None
Carry = TypeVar("Carry")

_WHOLE_WARP = "0xffffffff"
_lane_in_turn: contextvars.ContextVar[Array | None] = contextvars.ContextVar("lane", default=None)

# Values


def lane_index() -> Array:
    """Each lane's number in its block."""
    if interpreted.value:
        return lax.iota(jnp.int32, LANES_PER_BLOCK)
    if (lane := _lane_in_turn.get()) is not None:
        return lane
    return _emit(lambda: [[mgpu_utils.thread_idx()]], (), [((LANES_PER_BLOCK,), jnp.int32)])[0]


def warp_index() -> Array:
    """The number in its block of each lane's warp."""
    return lane_index() >> 5


def lane_in_warp() -> Array:
    return lane_index() & (LANES_PER_WARP - 1)


def iota(shape: tuple[int, ...], axis: int = 0) -> Array:
    """A `[*shape, 128]` value that counts along one of its register axes."""
    return constants(np.indices(shape)[axis])


def constants(table: np.ndarray) -> Array:
    """An int32 value that is `table` in every lane. The compiler folds it into instructions."""
    shape, entries = (*table.shape, LANES_PER_BLOCK), table.ravel().tolist()
    if interpreted.value:
        # A kernel cannot close over an array.
        return jnp.stack([jnp.full(LANES_PER_BLOCK, e, jnp.int32) for e in entries]).reshape(shape)
    return _emit(lambda: [[_constant(entry) for entry in entries]], (), [(shape, jnp.int32)])[0]


def spread(value: Any, shape: tuple[int, ...] = (LANES_PER_BLOCK,)) -> Array:
    """Broadcast to a per-lane value. Loop carries must start as one."""
    value = jnp.broadcast_to(value, shape)
    return value if interpreted.value else plgpu.layout_cast(value, _layout(shape))


def choose(condition: Array, first: Any, second: Any) -> Array:
    """`jnp.where` for int32. Mosaic makes that unsigned if `first` is the same in every lane."""
    chosen = jnp.where(condition, jnp.asarray(first, jnp.int32), jnp.asarray(second, jnp.int32))
    return chosen.astype(jnp.uint32).astype(jnp.int32)


def unstack(value: Array) -> list[Array]:
    """Split a value along its first register axis."""
    if interpreted.value:
        return list(value)
    types = [(value.shape[1:], value.dtype)] * len(value)
    return _emit(lambda registers: np.split(np.array(registers), len(types)), [value], types)


def fold(combine: Callable[[Array, Array], Array], value: Array) -> Array:
    """Combine a value's registers along their first axis."""
    return functools.reduce(combine, unstack(value))


def stack(values: Sequence[Array]) -> Array:
    """Join values along a new first register axis."""
    return rearrange(lambda xp, *values: xp.stack(values), *values)


def rearrange(move: Callable[..., Any], *values: Array) -> Array:
    """Rename registers, at no cost: `move(xp, *values)` slices, reshapes and joins with `xp`.

    That is NumPy or `jax.numpy`, and the values come without their axis of lanes.
    """
    if interpreted.value:
        return jax.vmap(functools.partial(move, jnp), in_axes=-1, out_axes=-1)(*values)

    def build(*registers: Any) -> list[Any]:
        pairs = zip(registers, values, strict=True)
        return [np.ravel(move(np, *(np.reshape(r, value.shape[:-1]) for r, value in pairs)))]

    shape = np.shape(move(np, *(np.empty(value.shape[:-1]) for value in values)))
    return _emit(build, values, [((*shape, LANES_PER_BLOCK), values[0].dtype)])[0]


def loop(count: int | Array, step: Callable[[Array, Carry], Carry], carry: Carry) -> Carry:
    """`lax.fori_loop` from 0, with an int32 counter whether or not x64 is on.

    A traced `count` is a scalar, such as `ref[i]`: the same for every lane.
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


def take_turns(first: Array, stop: Any, stride: int, turn: Callable[[Array], None]) -> None:
    """Call `turn` on each scalar of `range(first, stop, stride)`, where `first < stride`.

    Every turn reads the lane's number anew. Otherwise the compiler computes all that follows from
    it before the loop, which for a long body takes dozens of registers.
    """

    def step(index: Array, _: None) -> None:
        lane = None
        if not interpreted.value:
            (lane,) = _ptx("mov.u32 $0, %tid.x;", [lane_index()], [jnp.int32], pure=False)
            lane &= LANES_PER_BLOCK - 1
        token = _lane_in_turn.set(lane)
        try:
            turn(first + index * stride)
        finally:
            _lane_in_turn.reset(token)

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


def either(condition: Array, first: Callable[[], Carry], second: Callable[[], Carry]) -> Carry:
    """`first()` in the warps where the condition holds, else `second()`. A warp's lanes agree.

    The interpreter runs both, so each must mask its stores and keep its loads in bounds.
    """
    if interpreted.value:
        return jax.tree.map(functools.partial(jnp.where, condition), first(), second())
    return lax.cond(_any_in_warp(condition), first, second)


def _any_in_warp(flags: Array) -> Array:
    if interpreted.value:
        return flags.any()

    # Mosaic takes a scalar to be the same in the whole block, but a warp can branch by itself.
    @plgpu.inline_mgpu(
        arg_types=(_layout(flags.shape),),
        return_type=plgpu.ShapeDtypeStruct((), jnp.bool_, layout=plgpu.Layout.WG_SPLAT(())),
    )
    def vote(_: Any, flags: mgpu.FragmentedArray) -> mgpu.FragmentedArray:
        own = functools.reduce(arith.ori, _registers(flags))
        instruction = f"vote.sync.any.pred $0, $1, {_WHOLE_WARP};"
        (voted,) = _assemble(instruction, [own], [jnp.bool_], pure=False)
        return mgpu.FragmentedArray.splat(voted, (), is_signed=False)

    return vote(flags)


# Memory


def gather(ref: Ref, index: Any, mask: Mask = None) -> Array:
    """Load 32-bit or boolean `ref[index]`, or zero where masked.

    From global memory that changes meanwhile, it may give any value that the kernel has seen there.
    """
    if ref.dtype == jnp.bool_ and not interpreted.value:
        load = "ld.{space}.u8 $0, [$1];"
        return _access(load, ref, index, mask, [], [jnp.int32], writes=False)[0] != 0
    return gather_vector(ref, index, 1, mask)[0]


def gather_vector(ref: Ref, index: Any, width: int, mask: Mask = None) -> list[Array]:
    """`gather` 1, 2 or 4 adjacent elements in one load. `index` is a multiple of `width`."""
    if interpreted.value:
        return [_twin_load(ref, index + offset, mask) for offset in range(width)]
    return _load(ref, index, mask, [ref.dtype] * width)


def gather_either(condition: Array, first: Ref, second: Ref, index: Array, mask: Array) -> Array:
    """`gather` from `first` where the condition holds, else `second`. Both are read-only inputs."""
    if interpreted.value:
        from_first = _twin_load(first, index, mask & condition)
        return jnp.where(condition, from_first, _twin_load(second, index, mask & ~condition))
    shape = jnp.broadcast_shapes(index.shape, mask.shape)
    load = "mov.b32 $0, 0; @$2 ld.global.nc.b32 $0, [$1];"

    def emit(one: ir.Value, other: ir.Value, *registers: list[ir.Value]) -> list[Any]:
        (chosen,), indices, masks = registers
        base = arith.select(chosen, _address(one, 4), _address(other, 4))
        return _each_register(load, [_elements(base, indices, 4), masks], [first.dtype], pure=True)

    operands = [condition, spread(index, shape), spread(mask, shape)]
    return _emit(emit, operands, [(shape, first.dtype)], [first, second])[0]


def gather_changing(ref: Ref, index: Any, width: int, mask: Mask = None) -> list[Array]:
    """`gather_vector` from global memory that other lanes update: each element is up to date."""
    if interpreted.value:
        return gather_vector(ref, index, width, mask)
    load = f"ld.relaxed.gpu.global{_vector(width)}.b32 {_operands(0, width)}, [${width}];"
    return _access(load, ref, index, mask, [], [ref.dtype] * width)


def scatter(ref: Ref, index: Any, value: Array, mask: Mask = None) -> None:
    """Store 32-bit or boolean values at `ref[index]`."""
    if interpreted.value:
        _twin_store(ref, [(index, value)], mask)
    elif ref.dtype == jnp.bool_:
        _store(ref, index, mask, [jnp.where(value, jnp.int32(1), jnp.int32(0))], "u8")
    else:
        _store(ref, index, mask, [value])


def scatter_vector(ref: Ref, index: Any, values: Sequence[Array], mask: Mask = None) -> None:
    """`scatter` 1, 2 or 4 adjacent 32-bit elements in one store. `index` is a multiple of that."""
    if interpreted.value:
        _twin_store(ref, [(index + offset, value) for offset, value in enumerate(values)], mask)
    else:
        _store(ref, index, mask, values)


def gather_halves(ref: Ref, index: Any) -> list[Array]:
    """Load 8 adjacent int16, from an `index` divisible by 8, as 4 words for `pick_half`."""
    if not interpreted.value:
        return _load(ref, index, None, [jnp.int32] * 4)
    halves = _twin_load(ref, jnp.stack([index + offset for offset in range(8)]), None)
    halves = halves.astype(jnp.int32)
    return list(halves[0::2] & 0xFFFF | halves[1::2] << 16)


def load_complex(ref: Ref, index: Any) -> Complex:
    """`gather` from complex64, or from 16-bit pairs, of which `index` counts whole pairs.

    The parts are float32, or int32 from int16.
    """
    if ref.dtype == jnp.complex64:
        if interpreted.value:
            value = _twin_load(ref, index, None)
            return Complex(value.real, value.imag)
        return Complex(*_load(ref, index, None, [jnp.float32] * 2))
    wide = jnp.int32 if ref.dtype == jnp.int16 else jnp.float32
    if interpreted.value:
        return Complex(*(_twin_load(ref, 2 * index + part, None).astype(wide) for part in (0, 1)))
    (word,) = _load(ref, 2 * index, None, [jnp.int32])
    if ref.dtype == jnp.int16:
        return Complex(word << 16 >> 16, word >> 16)
    widen = "{ .reg .b16 re, im; mov.b32 {re, im}, $2; cvt.f32.f16 $0, re; cvt.f32.f16 $1, im; }"
    return Complex(*_ptx(widen, [word], [jnp.float32] * 2))


def store_complex(ref: Ref, index: Any, values: Sequence[Complex], mask: Mask = None) -> None:
    """Store 1 or 2 adjacent complex64 elements or int16 pairs, at a multiple of their number."""
    parts = [part for value in values for part in (value.re, value.im)]
    if ref.dtype == jnp.int16 and interpreted.value:
        _twin_store(ref, [(2 * index + i, p.astype(jnp.int16)) for i, p in enumerate(parts)], mask)
    elif ref.dtype == jnp.int16:
        join = "prmt.b32 $0, $1, $2, 0x5410;"
        _store(ref, 2 * index, mask, [_ptx(join, [v.re, v.im], [jnp.int32])[0] for v in values])
    elif interpreted.value:
        joined = [(index + i, lax.complex(value.re, value.im)) for i, value in enumerate(values)]
        _twin_store(ref, joined, mask)
    else:
        _store(ref, index, mask, parts)


def atomic(
    operation: Literal["add", "min", "max"], ref: Ref, index: Any, value: Any, mask: Mask = None
) -> None:
    """Combine int32 `value` into `ref[index]`. Any number of lanes may meet at one element."""
    value = jnp.asarray(value, jnp.int32)
    if interpreted.value:
        index, value = jnp.broadcast_arrays(_twin_index(ref, index, mask), value)
        combine = getattr(ref[...].reshape(-1).at[index], operation)
        ref[...] = combine(value, mode="drop").reshape(ref.shape)
    else:
        _access(f"red.{{space}}.{operation}.s32 [$0], $1;", ref, index, mask, [value])


def fetch_add(ref: Ref, index: Any, value: Any, mask: Mask = None) -> Array:
    """Atomically add int32 `value` to `ref[index]`. Return what was there, 0 if masked."""
    value = jnp.asarray(value, jnp.int32)
    if interpreted.value:
        return _twin_exchange(jnp.add, ref, index, mask, value)
    return _access("atom.{space}.add.s32 $0, [$1], $2;", ref, index, mask, [value], [jnp.int32])[0]


def fetch_or(ref: Ref, index: Any, bits: Any, mask: Mask = None) -> Array:
    """Atomically set `bits` in `ref[index]`. Return what was there, 0 if masked."""
    bits = jnp.asarray(bits, ref.dtype)
    if interpreted.value:
        return _twin_exchange(jnp.bitwise_or, ref, index, mask, bits)
    return _access("atom.{space}.or.b32 $0, [$1], $2;", ref, index, mask, [bits], [ref.dtype])[0]


def compare_and_swap(ref: Ref, index: Any, expected: Any, new: Any, mask: Mask = None) -> Array:
    """Atomically store `new` where `ref[index] == expected`. Return what was there, 0 if masked."""
    expected, new = jnp.asarray(expected, ref.dtype), jnp.asarray(new, ref.dtype)
    if interpreted.value:
        return _twin_exchange(
            lambda old, expected, new: jnp.where(old == expected, new, old),
            *(ref, index, mask, expected, new),
        )
    swap = "atom.{space}.cas.b32 $0, [$1], $2, $3;"
    return _access(swap, ref, index, mask, [expected, new], [ref.dtype])[0]


def barrier() -> None:
    """Wait for the block's lanes and see what they stored. No operation here does so itself."""
    plgpu.commit_smem()


# Within a warp


def shuffle(value: Array, source: Array) -> Array:
    """Read `value` from lane `source`, 0 to 31, of the same warp."""
    if interpreted.value:
        return value[..., LANES_PER_WARP * warp_index() + source]
    shuffle = f"shfl.sync.idx.b32 $0, $1, $2, 31, {_WHOLE_WARP};"
    return _ptx(shuffle, [value, source], [value.dtype], pure=False)[0]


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
    vote = f"vote.sync.all.pred $0, $1, {_WHOLE_WARP};"
    return _ptx(vote, [condition], [jnp.bool_], pure=False)[0]


def warp_count(condition: Array) -> Array:
    """In how many lanes of the warp the condition holds."""
    if interpreted.value:
        counts = condition.reshape(-1, LANES_PER_WARP).sum(axis=1, dtype=jnp.int32)
        return jnp.repeat(counts, LANES_PER_WARP)
    vote = f"vote.sync.ballot.b32 $0, $1, {_WHOLE_WARP};"
    return count_ones(_ptx(vote, [condition], [jnp.int32], pure=False)[0])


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
        shape = (*rows.re.shape[:-2], self._num_tiles, LANES_PER_BLOCK)
        if interpreted.value:
            re, im = (self._twin(part).reshape(2, *shape) for part in (rows.re, rows.im))
            return Complex(re[0], im[0]), Complex(re[1], im[1])
        parts = [*_split_bfloat16(rows.re), *_split_bfloat16(rows.im), *self._parts]
        re_even, re_odd, im_even, im_odd = _emit(self._build, parts, [(shape, jnp.float32)] * 4)
        return Complex(re_even, im_even), Complex(re_odd, im_odd)

    def _twin(self, rows: Array) -> Array:
        rows = rows.reshape(*rows.shape[:-1], -1, 8, 4)
        matrix = self._parts[0].reshape(self._num_tiles, self._depth, -1, 4, 2, 4)
        return jnp.einsum("...jwqk,njwtek->e...nwqt", rows, matrix, precision="highest")

    def _build(self, *registers: list[ir.Value]) -> list[Any]:
        re_high, re_low, im_high, im_low, high, low = (
            np.array(part, object).reshape(-1, self._depth // 2) for part in registers
        )
        terms = [(re_low, im_low, high), (re_high, im_high, low), (re_high, im_high, high)]
        sums = []
        for row, tile in np.ndindex(len(re_high), self._num_tiles):
            total = [_constant(0.0)] * 4
            for re, im, weight in terms:
                # Real parts are the instruction's rows 0 to 7, and imaginary parts 8 to 15.
                pairs = np.stack([re[row], im[row]], axis=1)
                for k in range(0, len(pairs), 2):
                    total = _mma(pairs[k : k + 2].ravel(), weight[tile, k : k + 2], total)
            sums.append(total)
        return list(zip(*sums, strict=True))


# Arithmetic


def count_ones(value: Array) -> Array:
    if interpreted.value:
        return lax.population_count(value)
    return _ptx("popc.b32 $0, $1;", [value], [value.dtype])[0]


def divide(value: Array, divisor: int | Array) -> tuple[Array, Array]:
    """The quotient and remainder of a value in 0..2²⁰ by a positive divisor."""
    if interpreted.value or isinstance(divisor, int):
        quotient = lax.div(*jnp.broadcast_arrays(value, jnp.asarray(divisor, jnp.int32)))
    else:
        # There is no integer divider. The half keeps the float's error from crossing an integer.
        operands = [value.astype(jnp.float32) + 0.5, divisor.astype(jnp.float32)]
        rounded_down = "{ .reg .f32 q; div.approx.ftz.f32 q, $1, $2; cvt.rzi.s32.f32 $0, q; }"
        (quotient,) = _ptx(rounded_down, operands, [jnp.int32])
    return quotient, value - quotient * divisor


def multiply_high(value: Array, factor: Any) -> Array:
    """The upper 32 bits of a product of uint32s."""
    factor = jnp.asarray(factor, jnp.uint32)
    if interpreted.value:
        return lax.mulhi(value, factor)
    return _ptx("mul.hi.u32 $0, $1, $2;", [value, factor], [jnp.uint32])[0]


def pick_half(first: Array, second: Array, which: Array) -> Array:
    """The int16 number `which`, 0 to 3, of two words, as int32."""
    if interpreted.value:
        return jnp.where(which < 2, first, second) << (16 - 16 * (which & 1)) >> 16
    # Each digit names a byte of the result; adding 8 takes that byte's sign.
    return _ptx("prmt.b32 $0, $1, $2, $3;", [first, second, 0x9910 + 0x2222 * which], [jnp.int32])[
        0
    ]


def pick_bytes(digits: int, first: Array, second: Any) -> Array:
    """Four of the bytes of two uint32s. Each hex digit, 0 to 7, names one of the result."""
    second = jnp.asarray(second, jnp.uint32)
    if interpreted.value:
        picked = (digits >> 4 * place & 7 for place in range(4))
        parts = ((first if byte < 4 else second) >> 8 * (byte & 3) & 0xFF for byte in picked)
        return functools.reduce(jnp.bitwise_or, (x << 8 * place for place, x in enumerate(parts)))
    return _ptx(f"prmt.b32 $0, $1, $2, {digits:#x};", [first, second], [jnp.uint32])[0]


_ON_HALVES: dict[str, tuple[str, Callable[..., Array]]] = {
    "add": ("add.rn.f16x2", jnp.add),
    "subtract": ("sub.rn.f16x2", jnp.subtract),
    "multiply_add": ("fma.rn.f16x2", lambda x, y, z: x * y + z),
    "abs": ("abs.f16x2", jnp.abs),
    "min": ("min.f16x2", jnp.minimum),
    "max": ("max.f16x2", jnp.maximum),
    "equal": ("set.eq.u32.f16x2", jnp.equal),
}


def on_halves(operation: str, *operands: Array | float) -> Array:
    """An operation on both float16 halves of uint32s. "equal" sets all of a half's bits or none."""
    instruction, twin = _ON_HALVES[operation]
    words = [
        x if isinstance(x, Array) else jnp.uint32(int(np.float16(x).view(np.uint16)) * 0x10001)
        for x in operands
    ]
    if not interpreted.value:
        registers = ", ".join(f"${i}" for i in range(1 + len(words)))
        return _ptx(f"{instruction} {registers};", words, [jnp.uint32])[0]
    result = twin(*(lax.bitcast_convert_type(x, jnp.float16).astype(jnp.float32) for x in words))
    halves = -result.astype(jnp.int16) if operation == "equal" else result.astype(jnp.float16)
    return lax.bitcast_convert_type(halves, jnp.uint32)


def phasor(turns: Array) -> Complex:
    """exp(2πj·turns), to about 1e-6."""
    if interpreted.value:
        angle = 2 * math.pi * (turns - jnp.round(turns))
        return Complex(jnp.cos(angle), jnp.sin(angle))
    # The fast sine is accurate only within half a turn of zero.
    (whole,) = _ptx("cvt.rni.f32.f32 $0, $1;", [turns], [jnp.float32])
    sincos = "cos.approx.ftz.f32 $0, $2; sin.approx.ftz.f32 $1, $2;"
    return Complex(*_ptx(sincos, [2 * math.pi * (turns - whole)], [jnp.float32] * 2))


# The interpreter's memory


def _twin_index(ref: Ref, index: Any, mask: Mask) -> Array:
    """Check the indices of active lanes, and send the masked ones past the end."""
    size = math.prod(ref.shape)
    index, active = jnp.broadcast_arrays(
        jnp.asarray(index, jnp.int32), True if mask is None else mask, lane_index()
    )[:2]
    return jax.pure_callback(
        functools.partial(_check_bounds, size), jax.typeof(index), index, active
    )


def _check_bounds(size: int, index: Any, active: Any) -> np.ndarray:
    index, active = np.asarray(index), np.asarray(active)
    if (outside := index[active & ((index < 0) | (index >= size))]).size:
        raise IndexError(f"a lane reached element {outside[0]} of {size}")
    return np.where(active, index, np.int32(size))


def _twin_load(ref: Ref, index: Any, mask: Mask) -> Array:
    return ref[...].reshape(-1).at[_twin_index(ref, index, mask)].get(mode="fill", fill_value=0)


def _twin_store(ref: Ref, stores: Sequence[tuple[Any, Array]], mask: Mask) -> None:
    memory = ref[...].reshape(-1)
    for index, value in stores:
        index, value = jnp.broadcast_arrays(_twin_index(ref, index, mask), value)
        memory = memory.at[index].set(value, mode="drop")
    ref[...] = memory.reshape(ref.shape)


def _twin_exchange(
    update: Callable[..., Array], ref: Ref, index: Any, mask: Mask, *values: Array
) -> Array:
    """Replace `old = ref[index]` by `update(old, *values)`, one lane after another."""

    def exchange(memory: Array, lane: list[Array]) -> tuple[Array, Array]:
        at, *values = lane
        old = memory.at[at].get(mode="fill", fill_value=0)
        return memory.at[at].set(update(old, *values), mode="drop"), old

    operands = jnp.broadcast_arrays(_twin_index(ref, index, mask), *values)
    memory, old = lax.scan(exchange, ref[...].reshape(-1), [x.reshape(-1) for x in operands])
    ref[...] = memory.reshape(ref.shape)
    return old.reshape(operands[0].shape)


# PTX


def _load(ref: Ref, index: Any, mask: Mask, dtypes: Sequence[Any]) -> list[Array]:
    width = len(dtypes)
    instruction = f"ld.{{space}}{_vector(width)}.b32 {_operands(0, width)}, [${width}];"
    return _access(instruction, ref, index, mask, [], dtypes, writes=False)


def _store(ref: Ref, index: Any, mask: Mask, values: Sequence[Array], kind: str = "b32") -> None:
    instruction = f"st.{{space}}{_vector(len(values))}.{kind} [$0], {_operands(1, len(values))};"
    _access(instruction, ref, index, mask, values)


def _vector(width: int) -> str:
    return {1: "", 2: ".v2", 4: ".v4"}[width]


def _operands(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + i}" for i in range(count)) + "}"


def _access(
    instruction: str,
    ref: Ref,
    index: Any,
    mask: Mask,
    values: Sequence[Array],
    results: Sequence[Any] = (),
    writes: bool = True,
) -> list[Array]:
    """Run a memory instruction, whose operands are the results, `&ref[index]` and the values."""
    operands = [jnp.asarray(index, jnp.int32), *values]
    if mask is not None:
        operands.append(mask)
        zeros = "".join(f"mov.b32 ${i}, 0; " for i in range(len(results)))
        instruction = f"{zeros}@${len(results) + len(operands) - 1} {instruction}"
    shape = jnp.broadcast_shapes((LANES_PER_BLOCK,), *(x.shape for x in operands))
    item_bytes = np.dtype(ref.dtype).itemsize

    def emit(memory: ir.Value, indices: list[ir.Value], *others: list[ir.Value]) -> list[Any]:
        shared = mgpu_utils.is_smem_ref(memory)
        # Read-only global loads take the non-coherent path, and may be moved and merged.
        pure = not (writes or shared)
        space = "shared" if shared else "global.nc" if pure else "global"
        text = instruction.replace("{space}", space)
        addresses = _elements(_address(memory, item_bytes), indices, item_bytes)
        return _each_register(text, [addresses, *others], results, pure)

    operands = [spread(x, shape) for x in operands]
    return _emit(emit, operands, [(shape, dtype) for dtype in results], [ref], writes)


def _address(memory: ir.Value, item_bytes: int) -> ir.Value:
    word = ir.IntegerType.get_signless(32 if mgpu_utils.is_smem_ref(memory) else 64)
    # `memref_ptr` refuses complex refs. The offset is that of a slice, such as a batch entry.
    start = arith.index_cast(word, memref.extract_aligned_pointer_as_index(memory))
    offset = arith.index_cast(word, memref.extract_strided_metadata(memory)[1])
    return arith.addi(start, arith.muli(offset, mgpu_utils.c(item_bytes, word)))


def _elements(base: Any, indices: list[ir.Value], item_bytes: int) -> list[ir.Value]:
    size = mgpu_utils.c(item_bytes, base.type)
    widened = [i if i.type == base.type else arith.extsi(base.type, i) for i in indices]
    return [arith.addi(base, arith.muli(index, size)) for index in widened]


def _ptx(
    instruction: str, operands: Sequence[Array], results: Sequence[Any], pure: bool = True
) -> list[Array]:
    """Run an instruction on each register. Its operands are the results, then `operands`."""
    shape = jnp.broadcast_shapes((LANES_PER_BLOCK,), *(x.shape for x in operands))
    return _emit(
        lambda *registers: _each_register(instruction, registers, results, pure),
        [spread(x, shape) for x in operands],
        [(shape, dtype) for dtype in results],
    )


def _split_bfloat16(value: Array) -> list[Array]:
    """Return the bfloat16 nearest each value, and the rest. Both are packed two to a register."""
    split = (
        "{ .reg .b32 a, b; cvt.rn.bf16x2.f32 $0, $3, $2; shl.b32 a, $0, 16; "
        "and.b32 b, $0, 0xffff0000; sub.f32 a, $2, a; sub.f32 b, $3, b; "
        "cvt.rn.bf16x2.f32 $1, b, a; }"
    )
    packed = (*value.shape[:-2], value.shape[-2] // 2, LANES_PER_BLOCK)
    return _emit(
        lambda x: _each_register(split, [x[0::2], x[1::2]], [jnp.int32] * 2, pure=True),
        [value],
        [(packed, jnp.int32)] * 2,
    )


def _mma(a: Any, b: Any, c: Sequence[ir.Value]) -> list[ir.Value]:
    sizes = [4, len(a), len(b), 4]
    operands = ", ".join(_operands(sum(sizes[:i]), size) for i, size in enumerate(sizes))
    instruction = f"mma.sync.aligned.m16n8k{8 * len(b)}.row.col.f32.bf16.bf16.f32 {operands};"
    return _assemble(instruction, [*a, *b, *c], [jnp.float32] * 4, pure=False)


def _each_register(
    instruction: str, operands: Sequence[list[ir.Value]], results: Sequence[Any], pure: bool
) -> list[Any]:
    outputs = [_assemble(instruction, row, results, pure) for row in zip(*operands, strict=True)]
    return list(zip(*outputs, strict=True))


def _assemble(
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


# Mosaic GPU


def _layout(shape: tuple[int, ...]) -> Any:
    return plgpu.Layout.WG_STRIDED(shape, vec_size=1)


def _constant(value: int | float) -> ir.Value:
    kind = ir.F32Type.get() if isinstance(value, float) else ir.IntegerType.get_signless(32)
    return mgpu_utils.c(value, kind)


def _emit(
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
    types = [plgpu.ShapeDtypeStruct(*result, layout=_layout(result[0])) for result in results]

    @plgpu.inline_mgpu(
        arg_types=(*[plgpu.RefType(**access) for _ in refs], *[_layout(x.shape) for x in operands]),
        return_type=types or None,
    )
    def lower(_: Any, *arguments: Any) -> list[mgpu.FragmentedArray] | None:
        built = build(*arguments[: len(refs)], *map(_registers, arguments[len(refs) :]))
        return [_fragmented(*pair) for pair in zip(built, types, strict=True)] or None

    return lower(*refs, *(spread(x, x.shape) for x in operands)) or []


def _registers(array: mgpu.FragmentedArray) -> list[ir.Value]:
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

"""Where kernels can run, how large their grids should be, and how they are started.

Only this module and `lanes` know Mosaic GPU or the version of JAX.
"""

import contextvars
import functools
import importlib
import math
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from pallas_kernels.architectures import ARCHITECTURES, Capability, dotted
from pallas_kernels.lowering import call_when_lowered, eagerly

Tree = TypeVar("Tree")
Shape = tuple[int, ...]
Arrays = Sequence[jax.Array]
Types = Sequence[jax.ShapeDtypeStruct]

LANES_PER_WARP = 32
WARPS_PER_BLOCK = 4
LANES_PER_BLOCK = LANES_PER_WARP * WARPS_PER_BLOCK

_OLDEST_JAX = (0, 11, 2)
_REGISTERS_PER_MULTIPROCESSOR = 65536
_MAX_BLOCKS_PER_MULTIPROCESSOR = 12  # 1536 threads, the least of any supported GPU
_SHARED_BYTES_RESERVED_PER_BLOCK = 1024
_MAX_GRID = 2**31 - 1

# Within `with interpreted(True):` kernels run on the CPU, on the twins in `lanes`. For tests.
interpreted = jax.make_user_context(default_value=False)
# The length of a per-lane value. On a GPU each 128 lanes of a wider block have one of their own.
value_width = contextvars.ContextVar("value_width", default=LANES_PER_BLOCK)


class Gpu(NamedTuple):
    name: str
    compute_capability: Capability
    num_multiprocessors: int
    shared_bytes_per_block: int

    def resident_blocks(self, registers_per_lane: int, shared_bytes: int = 0) -> int:
        """How many blocks of a kernel the whole device runs at once."""
        if shared_bytes > self.shared_bytes_per_block:
            raise NotImplementedError(
                f"the kernel needs {shared_bytes} bytes of shared memory a block, and the "
                f"{self.name} has {self.shared_bytes_per_block}"
            )
        reserved = _SHARED_BYTES_RESERVED_PER_BLOCK
        by_memory = (self.shared_bytes_per_block + reserved) // (shared_bytes + reserved)
        by_registers = _REGISTERS_PER_MULTIPROCESSOR // (registers_per_lane * LANES_PER_BLOCK)
        per_multiprocessor = min(by_memory, by_registers, _MAX_BLOCKS_PER_MULTIPROCESSOR)
        return self.num_multiprocessors * per_multiprocessor


H100 = Gpu("NVIDIA H100", (9, 0), 132, 227 * 1024)


@functools.cache
def visible_gpus() -> tuple[Gpu, ...]:
    try:
        devices = jax.local_devices(backend="cuda")
    except RuntimeError:
        return ()
    return tuple(describe(device) for device in devices)


def describe(device: Any) -> Gpu:
    major, minor = map(int, device.compute_capability.split("."))
    shared_bytes = device.shared_memory_per_block_optin
    return Gpu(device.device_kind, (major, minor), device.core_count, shared_bytes)


def target_gpu() -> Gpu:
    """The GPU to size grids for. Without one, kernels are traced and lowered for an H100."""
    return next(iter(visible_gpus()), H100)


def obstacle() -> str | None:
    """Say why kernels cannot be built for this machine. Having no GPU is no obstacle to that."""
    if jax.__version_info__ < _OLDEST_JAX:
        return (
            f"the Pallas kernels need JAX {dotted(_OLDEST_JAX)} or newer, which needs "
            f"Python 3.12; this is JAX {jax.__version__} on Python {sys.version.split()[0]}"
        )
    if reason := _gpu_obstacle():
        return reason
    try:
        mosaic()
    except ImportError as error:
        return f"Mosaic GPU cannot be imported from this JAX ({error})"
    return None


def _gpu_obstacle() -> str | None:
    built_for = target_gpu().compute_capability
    # Mosaic builds for the default device, wherever the arrays are, and takes a CPU for an H100.
    if (default := jax.config.jax_default_device) is not None:
        device = jax.local_devices(backend=default)[0] if isinstance(default, str) else default
        built_for = (describe(device) if device.platform == "gpu" else H100).compute_capability
    for gpu in visible_gpus():
        found = f"the {gpu.name} has {dotted(gpu.compute_capability)}"
        if gpu.compute_capability not in ARCHITECTURES:
            known = ", ".join(map(dotted, ARCHITECTURES))
            return f"the Pallas kernels need a GPU of compute capability {known}, and {found}"
        if gpu.compute_capability != built_for and not interpreted.value:
            return (
                f"JAX's default device makes it build kernels for compute capability "
                f"{dotted(built_for)}, and {found}; show it GPUs of one kind with "
                "CUDA_VISIBLE_DEVICES, and leave one of them the default"
            )
    return None


def mosaic() -> ModuleType:
    """Pallas's Mosaic GPU module, wherever this JAX keeps it."""
    return importlib.import_module(f"{_pallas().__name__}.mosaic_gpu")


def _pallas() -> ModuleType:
    package = "jax.pallas" if jax.__version_info__ >= (0, 12, 1) else "jax.experimental.pallas"
    return importlib.import_module(package)


def require_cuda(operands: Tree, remedy: str) -> Tree:
    """Return `operands`; lowering the result for anything but CUDA raises with a clear reason."""
    if interpreted.value:
        return operands
    (first, *rest), tree = jax.tree.flatten(operands)
    return jax.tree.unflatten(tree, [_require_cuda.bind(first, remedy=remedy), *rest])


def _refuse_platform(context: Any, _: Any, *, remedy: str) -> Any:
    platforms = " and ".join(context.module_context.platforms)
    raise NotImplementedError(
        f"the Pallas kernels need an NVIDIA GPU, but this call is for {platforms}; {remedy}"
    )


_require_cuda = Primitive("require_cuda")
_require_cuda.def_abstract_eval(lambda operand, remedy: operand)
_require_cuda.def_impl(eagerly(_require_cuda))
batching.defvectorized(_require_cuda)
mlir.register_lowering(_require_cuda, _refuse_platform)
mlir.register_lowering(_require_cuda, lambda _, operand, remedy: [operand], platform="cuda")


def implement(
    primitive: Primitive,
    result_type: Callable[..., Any],
    *,
    xla: Callable[..., jax.Array],
    kernel: Callable[..., jax.Array],
) -> None:
    """Run a primitive as `kernel` on CUDA and in the interpreter, and as `xla` elsewhere."""

    def off_cuda(*operands: jax.Array, **parameters: Any) -> jax.Array:
        return (kernel if interpreted.value else xla)(*operands, **parameters)

    primitive.def_abstract_eval(result_type)
    primitive.def_impl(eagerly(primitive))
    mlir.register_lowering(primitive, mlir.lower_fun(off_cuda, multiple_results=False))
    mlir.register_lowering(primitive, mlir.lower_fun(kernel, multiple_results=False), "cuda")


def varying_like(values: Tree, operands: Any) -> Tree:
    """Under `shard_map`, mark `values` as differing between devices wherever an operand does."""

    def axes_of(leaf: Any) -> frozenset[Any]:
        return jax.typeof(leaf).manual_axis_type.varying

    axes = frozenset().union(*map(axes_of, jax.tree.leaves(operands)))

    def mark(leaf: Any) -> Any:
        missing = tuple(axes - axes_of(leaf))
        return lax.pcast(leaf, missing, to="varying") if missing else leaf

    return jax.tree.map(mark, values)


# Pallas refuses to update an array that is marked as varying. `run` marks its results again.
_unmark = Primitive("unmark_varying")
_unmark.def_abstract_eval(lambda x: jax.core.ShapedArray(x.shape, x.dtype, sharding=x.sharding))
_unmark.def_impl(lambda x: x)
batching.defvectorized(_unmark)
mlir.register_lowering(_unmark, lambda _, x: [x])


def share_per_warp(num_items: int, num_warps: int, wanted_blocks: int) -> int:
    """How many of `num_items` each of `num_warps` warps should take, the rest going to more warps.

    The largest equal share that still gives the device `wanted_blocks`: a large share spreads a
    warp's set-up over more work, and a small one fills the device.
    """
    wanted_warps = wanted_blocks * WARPS_PER_BLOCK
    shares = (share for share in range(num_items, 1, -1) if num_items % share == 0)
    return next((s for s in shares if num_warps * (num_items // s) >= wanted_warps), 1)


def batchable(run: Callable[..., Tree], batch: Shape = ()) -> Callable[..., Tree]:
    """Let `vmap`, however nested, add batch axes to `run(batch, *operands)` and not calls.

    Each operand that `run` gets starts with the axes of `batch`. Where `vmap` does not map an
    operand its axis has length 1, so nothing is copied. `run` outlives the trace, so it must hold
    no traced array.
    """
    call = custom_vmap(lambda *operands: run(batch, *operands))

    @call.def_vmap
    def add_axis(size: int, mapped: Sequence[Any], *operands: Any) -> tuple[Tree, Any]:
        operands = jax.tree.map(lambda x, m: x if m else x[None], operands, tuple(mapped))
        results = batchable(run, (size, *batch))(*operands)
        return results, jax.tree.map(lambda _: True, results)

    return call


def run(
    body: Callable[..., None],
    operands: Sequence[Any],
    results: Types,
    *,
    updated: Arrays = (),
    batch: Shape = (),
    num_blocks: int,
    num_lanes: int = LANES_PER_BLOCK,
    shared: Types = (),
    approximate: bool = False,
    name: str,
) -> tuple[jax.Array, ...]:
    """Launch `num_blocks` blocks of 128, 256, ... lanes for each batch entry, all in one grid.

    Each block calls `body(block, *operands, *updated, *results, *shared)` with refs to its own
    entry. Operands are pytrees whose leaves start with the axes of `batch`, or with 1 in their
    place. `updated` are arrays like them, which the kernel may change; their new values are
    returned first. `results` describes one entry, and `shared` a block's shared memory.
    `approximate` takes the GPU's fast roots, logarithms and exponentials, good to about 1e-6.

    `body` is traced when the program is lowered, so arrays must reach it as operands.
    """
    updated = [jnp.broadcast_to(array, batch + array.shape[len(batch) :]) for array in updated]
    grid = math.prod(batch) * num_blocks
    if grid == 0:
        return (*updated, *(jnp.zeros(batch + result.shape, result.dtype) for result in results))
    if grid > _MAX_GRID:
        raise NotImplementedError(f"{name} would need {grid} blocks; split the batch")
    leaves, tree = jax.tree.flatten(tuple(operands))
    # Mosaic has no refs of rank 0.
    leaves = [leaf[..., None] if leaf.ndim == len(batch) else leaf for leaf in leaves]
    padded = [jax.ShapeDtypeStruct(batch + (r.shape or (1,)), r.dtype) for r in results]
    num_inputs = len(leaves)

    # Per-lane values broadcast along leading axes all the time.
    @jax.numpy_rank_promotion("allow")
    def start_block(index: jax.Array, *refs: Any) -> None:
        # One grid axis, as the others hold at most 65,535 blocks.
        *entry, block = unravel(index, (*batch, num_blocks))
        num_global = len(refs) - len(shared)
        own = [entry_of(ref, entry) for ref in refs[:num_global]]
        body(
            block,
            *jax.tree.unflatten(tree, own[:num_inputs]),
            *own[num_inputs:],
            *refs[num_global:],
        )

    is_interpreted = interpreted.value
    on_gpu = functools.partial(_on_gpu, name=name, approximate=approximate)
    start = _in_interpreter if is_interpreted else on_gpu

    def start_grid(inputs: Arrays, updated: Arrays) -> tuple[Arrays, Arrays]:
        with interpreted(is_interpreted):
            return start(start_block, grid, num_lanes, inputs, updated, padded, shared)

    changed, outputs = call_when_lowered(
        start_grid, leaves, updated, like=(updated, padded), name=name
    )
    shaped = tuple(o.reshape(batch + r.shape) for o, r in zip(outputs, results, strict=True))
    return varying_like((*changed, *shaped), (operands, updated))


def _on_gpu(
    start_block: Callable[..., None],
    grid: int,
    num_lanes: int,
    inputs: Arrays,
    updated: Arrays,
    results: Types,
    shared: Types,
    name: str,
    approximate: bool,
) -> tuple[Arrays, Arrays]:
    plgpu = mosaic()
    wide = {"num_threads": num_lanes // LANES_PER_BLOCK, "thread_name": "warpgroup"}
    kernel = plgpu.kernel(
        lambda *refs: start_block(lax.axis_index("block"), *refs),
        out_type=results,
        scratch_types=[plgpu.SMEM(buffer.shape, buffer.dtype) for buffer in shared],
        grid=(grid,),
        grid_names=("block",),
        kernel_name=name,
        compiler_params=plgpu.CompilerParams(
            lowering_semantics=plgpu.LoweringSemantics.Lane, approx_math=approximate
        ),
        **(wide if num_lanes > LANES_PER_BLOCK else {}),
    )
    if not updated:
        return [], kernel(*inputs)

    def start_with_state(refs: Any) -> None:
        for ref, output in zip(refs[1], kernel(*inputs, *refs[0]), strict=True):
            ref[...] = output

    # `jax.new_ref` would leave an effect that `custom_jvp` cannot pass.
    blanks = [lax.empty(result.shape, result.dtype) for result in results]
    # In a loop, XLA fuses a kernel with the slices that it takes and gives, and forgets that it
    # works in place: the kernel runs twice on one array, and the stacked result stays zero.
    before = lax.optimization_barrier([_unmark.bind(x) for x in updated])
    changed, outputs = _pallas().run_state(start_with_state)((before, blanks))
    return lax.optimization_barrier((changed, outputs))


def _in_interpreter(
    start_block: Callable[..., None],
    grid: int,
    num_lanes: int,
    inputs: Arrays,
    updated: Arrays,
    results: Types,
    shared: Types,
) -> tuple[Arrays, Arrays]:
    """The blocks in turn, as one XLA loop. Mosaic's interpreter calls Python for every access."""
    run_state = _pallas().run_state

    def unwritten(kind: jax.ShapeDtypeStruct) -> jax.Array:
        is_float = jnp.issubdtype(kind.dtype, jnp.inexact)
        return jnp.full(kind.shape, jnp.nan if is_float else 0x5A5A, kind.dtype)

    def each_block(refs: Any) -> None:
        def step(index: jax.Array, _: None) -> None:
            block = functools.partial(start_block, index, *jax.tree.leaves(refs))
            run_state(lambda own: block(*own))([unwritten(buffer) for buffer in shared])

        lax.fori_loop(jnp.int32(0), jnp.int32(grid), step, None)

    token = value_width.set(num_lanes)
    try:
        return run_state(each_block)((inputs, updated, [unwritten(x) for x in results]))[1:]
    finally:
        value_width.reset(token)


def unravel(index: jax.Array, shape: Shape) -> list[jax.Array]:
    """Row-major coordinates of a non-negative index. The first size is unused, and may be -1."""
    coordinates = []
    for size in reversed(shape[1:]):
        quotient = lax.div(index, jnp.int32(size))
        coordinates.append(index - quotient * size)
        index = quotient
    return [index, *reversed(coordinates)]


def entry_of(ref: Any, entry: Sequence[jax.Array]) -> Any:
    """One entry of a ref that starts with the batch's axes, or with 1 in their place."""
    if not entry:
        return ref
    return ref.at[tuple(i if size > 1 else 0 for i, size in zip(entry, ref.shape, strict=False))]

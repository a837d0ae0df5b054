"""Whether kernels can run on this machine, and how large their grids should be."""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any, NamedTuple

import jax

from pallas_kernels.architectures import ARCHITECTURES, Capability, dotted
from pallas_kernels.shared.sizes import LANES_PER_BLOCK, WARPS_PER_BLOCK

_OLDEST_JAX = (0, 11, 2)
_REGISTERS_PER_MULTIPROCESSOR = 65536
_MAX_BLOCKS_PER_MULTIPROCESSOR = 12  # 1536 threads, the least of any supported GPU
_SHARED_BYTES_RESERVED_PER_BLOCK = 1024

# Within `with interpreted(True):` kernels run on the CPU, on the twins in `lanes`. For tests.
interpreted = jax.make_user_context(default_value=False)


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
    return importlib.import_module(f"{pallas().__name__}.mosaic_gpu")


def pallas() -> ModuleType:
    package = "jax.pallas" if jax.__version_info__ >= (0, 12, 1) else "jax.experimental.pallas"
    return importlib.import_module(package)


def share_per_warp(num_items: int, num_warps: int, wanted_blocks: int) -> int:
    """How many of `num_items` each of `num_warps` warps should take, the rest going to more warps.

    The largest equal share that still gives the device `wanted_blocks`: a large share spreads a
    warp's set-up over more work, and a small one fills the device.
    """
    wanted_warps = wanted_blocks * WARPS_PER_BLOCK
    shares = (share for share in range(num_items, 1, -1) if num_items % share == 0)
    return next((s for s in shares if num_warps * (num_items // s) >= wanted_warps), 1)

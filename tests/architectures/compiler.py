"""Compile workloads for a GPU that this machine lacks, through ptxas, and print their kernels.

    python -m tests.architectures.compiler 8.9 [WORKLOAD ...]

`make test ARGS=--thorough` installs JAX's CUDA plugin and ptxas in a folder of their own, because
with the plugin and no GPU every other process would warn.
"""

import os
import re
import sys
from pathlib import Path

TOOLS = Path(sys.prefix, "cuda-compiler")
CUDA_ROOT = TOOLS / "nvidia" / "cu13"
DEVICE = """
gpu_device_info {{
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 1536
  core_count: {gpu.num_multiprocessors} fpus_per_core: 128 clock_rate_ghz: 1.5
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: {gpu.shared_bytes_per_block}
  shared_memory_per_core: {gpu.shared_bytes_per_block}
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  memory_bandwidth: 500000000000 l2_cache_size: 4194304 device_memory_size: 17179869184
  cuda_compute_capability {{
    major: {gpu.compute_capability[0]} minor: {gpu.compute_capability[1]}
    feature_extension: {features}
  }}
}}
platform_name: "CUDA" device_description_str: "{gpu.name}"
"""


def use_cuda_tools():
    """Must come before JAX is imported."""
    if not CUDA_ROOT.is_dir():
        sys.exit(f"{TOOLS} is missing; `make test ARGS=--thorough` installs it")
    sys.path.insert(0, str(TOOLS))
    os.environ.update(
        CUDA_ROOT=str(CUDA_ROOT),
        PATH=f"{CUDA_ROOT / 'bin'}{os.pathsep}{os.environ['PATH']}",
        XLA_FLAGS=f"--xla_gpu_cuda_data_dir={CUDA_ROOT} --xla_gpu_autotune_level=0",
        JAX_PLATFORMS="cpu",
        JAX_DISABLE_MOST_OPTIMIZATIONS="0",
        JAX_ENABLE_COMPILATION_CACHE="0",
    )


def compile_for(capability, workloads):
    """Yield the name of each kernel in the compiled programs."""
    import jax
    from jax.experimental import topologies
    from jax.experimental.mosaic.gpu import core, utils

    from pallas_kernels import gpus
    from pallas_kernels.architectures import ARCHITECTURES

    cards, shared_bytes = ARCHITECTURES[capability]
    gpu = gpus.Gpu(cards, capability, 48, shared_bytes)
    features = "ACCELERATED_FEATURES" if capability >= (9, 0) else "NONE"
    config = DEVICE.format(gpu=gpu, features=features)
    topology = topologies.get_topology_desc("gpu", "cuda", target_config=config, topology="1x1x1")
    on_gpu = jax.sharding.SingleDeviceSharding(topology.devices[0])

    # Both would ask the real device.
    utils._infer_arch, gpus.visible_gpus = lambda: capability, lambda: (gpu,)
    for workload in workloads:
        function, *arguments = workload()
        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=on_gpu), arguments
        )
        with core.artificial_shared_memory_limit(shared_bytes):
            program = jax.jit(function).lower(*shapes).compile().as_text()
        assert not re.search(
            r"%dynamic-slice-fusion[^\n]*\n(  [^\n]*\n)*?.*operand_aliasing", program
        )
        yield from re.findall(r'target="mosaic_gpu.*op_name="[^"]*/(\w+)/\w+"', program)


if __name__ == "__main__":
    use_cuda_tools()

    from tests.architectures import workloads
    from tests.compiler_settings import collect_garbage_seldom

    collect_garbage_seldom()
    version, *names = sys.argv[1:]
    chosen = [getattr(workloads, name) for name in names] or workloads.EVERY_KERNEL
    for kernel in compile_for(tuple(map(int, version.split("."))), chosen):
        print(kernel, flush=True)

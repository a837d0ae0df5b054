"""Compile workloads for GPUs that this machine lacks, through ptxas, and print their kernels.

    python -m tests.architectures.compiler 8.9 [WORKLOAD ...]
    python -m tests.architectures.compiler --kernels-only 8.6,8.9 [WORKLOAD ...]

The second leaves out XLA's own code, and compiles for each GPU the kernels built for the first.

`make test ARGS=--thorough` installs JAX's CUDA plugin and ptxas in a folder of their own, because
with the plugin and no GPU every other process would warn.
"""

import argparse
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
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
    os.environ.pop("MALLOC_CONF", None)  # Huge pages only slow each short run of ptxas.
    os.environ.update(
        CUDA_ROOT=str(CUDA_ROOT),
        PATH=f"{CUDA_ROOT / 'bin'}{os.pathsep}{os.environ['PATH']}",
        XLA_FLAGS=f"--xla_gpu_cuda_data_dir={CUDA_ROOT} --xla_gpu_autotune_level=0",
        JAX_PLATFORMS="cpu",
        JAX_DISABLE_MOST_OPTIMIZATIONS="0",
        JAX_ENABLE_COMPILATION_CACHE="0",
    )


def describe(capability):
    """The GPU as the kernels see it, and a sharding that makes XLA compile for it."""
    import jax
    from jax.experimental import topologies

    from pallas_kernels import gpus
    from pallas_kernels.architectures import ARCHITECTURES

    cards, shared_bytes = ARCHITECTURES[capability]
    gpu = gpus.Gpu(cards, capability, 48, shared_bytes)
    features = "ACCELERATED_FEATURES" if capability >= (9, 0) else "NONE"
    config = DEVICE.format(gpu=gpu, features=features)
    topology = topologies.get_topology_desc("gpu", "cuda", target_config=config, topology="1x1x1")
    return gpu, jax.sharding.SingleDeviceSharding(topology.devices[0])


def lower_for(capability, workloads):
    import jax
    from jax.experimental.mosaic.gpu import core, utils

    from pallas_kernels import gpus

    gpu, on_gpu = describe(capability)
    # Both would ask the real device.
    utils._infer_arch, gpus.visible_gpus = lambda: capability, lambda: (gpu,)
    for workload in workloads:
        function, *arguments = workload()
        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=on_gpu), arguments
        )
        with core.artificial_shared_memory_limit(gpu.shared_bytes_per_block):
            yield jax.jit(function).lower(*shapes)


def launches_in(lowered):
    """The target and the settings of each call to Mosaic. The settings hold the kernel's code."""
    from jax.extend.mlir import ir

    def value_of(attribute):
        return attribute.value_bytes if isinstance(attribute, ir.StringAttr) else attribute.value

    def visit(operation):
        if operation.name == "stablehlo.custom_call":
            target = operation.attributes["call_target_name"].value
            if target.startswith("mosaic_gpu"):
                settings = operation.attributes["mhlo.backend_config"]
                launches.append((target, {x.name: value_of(x.attr) for x in settings}))
        return ir.WalkResult.ADVANCE

    launches = []
    lowered.compiler_ir().operation.walk(visit)
    return launches


def compile_launches(capability, launches):
    """Compile a program of these launches alone. It never runs, so they need no operands."""
    import jax

    def launch(x, target, settings):
        name = re.search(rb"\0(?!stable_)(\w+)_mosaic_gpu", settings["module"])[1].decode()
        with jax.named_scope(name):
            return jax.ffi.ffi_call(target, x)(x, **settings)

    shape = jax.ShapeDtypeStruct((1,), "int32", sharding=describe(capability)[1])
    return compile_kernels(jax.jit(lambda x: [launch(x, *each) for each in launches]).lower(shape))


def compile_kernels(lowered):
    """The name of each kernel in the compiled program."""
    program = lowered.compile().as_text()
    assert not re.search(r"%dynamic-slice-fusion[^\n]*\n(  [^\n]*\n)*?.*operand_aliasing", program)
    return re.findall(r'target="mosaic_gpu.*op_name="[^"]*/(\w+)/\w+"', program)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--kernels-only", action="store_true")
    parser.add_argument("versions")
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    use_cuda_tools()

    from tests.architectures import workloads
    from tests.tracing import collect_garbage_seldom, reuse_traces

    reuse_traces()
    collect_garbage_seldom()
    capabilities = [tuple(map(int, x.split("."))) for x in options.versions.split(",")]
    chosen = [getattr(workloads, name) for name in options.names] or workloads.EVERY_KERNEL
    programs = lower_for(capabilities[0], chosen)
    if options.kernels_only:
        launches = [launch for program in programs for launch in launches_in(program)]
        print(*compile_launches(capabilities[0], launches), flush=True)
        # Mosaic keeps the settings of the first GPU that a process compiles for.
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
            for capability in capabilities[1:]:
                print(*fresh.submit(compile_launches, capability, launches).result(), flush=True)
    elif len(capabilities) == 1:
        print(*(kernel for program in programs for kernel in compile_kernels(program)))
    else:
        parser.error("several versions need --kernels-only")

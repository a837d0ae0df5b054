import functools
import os

import jax
import pytest

from jaxphy import nr
from pallas_kernels import launch

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Workers share one GPU.
os.environ.setdefault("MPLBACKEND", "agg")
# For tests/devices. With no more threads than devices, batched LAPACK calls and FFTs can deadlock.
os.environ.setdefault("PJRT_NPROC", "32")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

KERNEL_WAYS = [
    pytest.param("interpreter", marks=pytest.mark.kernel),
    pytest.param("gpu", marks=[pytest.mark.kernel, pytest.mark.gpu]),
]


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run what takes long on a CPU")


def pytest_runtest_setup(item):
    interpreting = item.get_closest_marker("thorough") and "interpreter" in item.name
    if (interpreting or item.get_closest_marker("slow")) and not item.config.getoption("thorough"):
        pytest.skip("runs with --thorough")
    if item.get_closest_marker("kernel") and (obstacle := launch.obstacle()):
        pytest.skip(obstacle)
    if item.get_closest_marker("gpu") and not launch.visible_gpus():
        pytest.skip("there is no NVIDIA GPU")


class Way:
    """Runs a function under `jit`. A kernel must also lower for CUDA, wherever it then runs."""

    def __init__(self, name):
        self.name = name
        self.implementation = "xla" if name == "xla" else "pallas"
        self.estimate = functools.partial(nr.estimate_channel, implementation=self.implementation)

    def __call__(self, function, *arguments, **options):
        return jax.device_get(self.compile(function, *arguments, **options)(*arguments))

    def compile(self, function, *arguments, **options):
        jitted = jax.jit(functools.partial(function, **options))
        if self.name != "interpreter":
            return jitted
        lowered = jitted.trace(*arguments).lower(lowering_platforms=("cuda",))
        assert "mosaic_gpu" in lowered.as_text()
        on_cpu = functools.partial(jax.default_device, jax.devices("cpu")[0])
        with (
            launch.interpreted(True),
            on_cpu(),
            # The interpreter's own code promotes implicitly.
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            compiled = jitted.lower(*arguments).compile({"xla_backend_optimization_level": 0})

        def interpret(*arguments):
            with launch.interpreted(True), on_cpu():
                return jax.device_get(compiled(*arguments))

        return interpret


@pytest.fixture(params=KERNEL_WAYS)
def run_kernel(request):
    return Way(request.param)


@pytest.fixture(params=["xla", *KERNEL_WAYS])
def run(request):
    """Each implementation. `run.implementation` selects it, and `run.estimate` has it selected."""
    return Way(request.param)


@pytest.fixture(params=["fixed", "tracked"])
def delay(request):
    return request.param


@pytest.fixture(scope="session")
def filters():
    return nr.design_filters()

import functools
import os

import jax
import pytest

from jaxphy import nr
from pallas_kernels import gpus

os.environ.setdefault("MPLBACKEND", "agg")

KERNEL_WAYS = [
    pytest.param("interpreter", marks=pytest.mark.kernel),
    pytest.param("gpu", marks=[pytest.mark.kernel, pytest.mark.gpu]),
]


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
            gpus.interpreted(True),
            on_cpu(),
            # The interpreter's own code promotes implicitly.
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            compiled = jitted.lower(*arguments).compile({"xla_backend_optimization_level": 0})

        def interpret(*arguments):
            with gpus.interpreted(True), on_cpu():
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

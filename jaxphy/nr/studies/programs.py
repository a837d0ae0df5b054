"""The stages of a study as programs of their own, which compile side by side."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxphy._core import meshes
from jaxphy._core.memory import check_batch_fits

# Programs that tune themselves wait for each other's turn on the GPU, and gain nothing over cuBLAS.
_ON_A_GPU = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Tracing makes millions of objects that last, which the collector would visit in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Program:
    """`function(shared, lanes, memory, *arrays)`, traced at once and compiled on request.

    A batch has a lane for each slot. `shared` is the same for all lanes. `lanes` comes from the
    host, and `memory` and `arrays` from other programs; their leaves start with the lanes, which
    a mesh divides among its devices. `memory` is donated.
    """

    def __init__(
        self, function: Callable[..., Any], mesh: Mesh | None, batch_size: int, *arguments: Any
    ) -> None:
        self._mesh, self._batch_size = mesh, batch_size
        self.num_arguments = len(arguments)
        self._compiling: Future[Any] | None = None
        self._compiled: Any = None
        layout: dict[str, Any] = {}
        if mesh:
            split = meshes.split(mesh)
            specs = (P(), *[split] * (len(arguments) - 1))
            function = meshes.on_each_device(function, mesh, specs, split)
            given = (NamedSharding(mesh, spec) for spec in (P(), P(), *specs[2:]))
            layout = {"in_shardings": tuple(given), "out_shardings": NamedSharding(mesh, split)}
        self._traced = jax.jit(function, donate_argnums=2, **layout).trace(*arguments)

    @property
    def shapes(self) -> Any:
        """Of the result."""
        return self._traced.out_info

    def compile(self, threads: Executor) -> None:
        if self._compiling is None:
            # Lowering reads settings that belong to this thread.
            lowered = self._traced.lower()
            options = _ON_A_GPU if jax.default_backend() == "gpu" else None
            self._compiling = threads.submit(lowered.compile, options)

    def __call__(self, *arguments: Any) -> Any:
        if self._compiled is None:
            assert self._compiling
            needs = self._compiling.result().memory_analysis()
            total = needs.temp_size_in_bytes + needs.output_size_in_bytes
            check_batch_fits(self._batch_size, total, self._mesh)
            self._compiled = self._compiling.result()
        return self._compiled(*arguments)

"""The stages of a study as programs of their own, which compile side by side."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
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
    """`function(shared, lanes, memory, *arrays)`, traced at once and compiled on `threads`.

    A batch has a lane for each slot. `shared` is the same for all lanes. `lanes` comes from the
    host, and `memory` and `arrays` from other programs; their leaves start with the lanes, which
    a mesh divides among its devices. `memory` is donated.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        mesh: Mesh | None,
        batch_size: int,
        threads: Executor,
    ) -> None:
        layout: dict[str, Any] = {}
        if mesh:
            split = meshes.split(mesh)
            specs = (P(), *[split] * (len(arguments) - 1))
            function = meshes.on_each_device(function, mesh, specs, split)
            given = (NamedSharding(mesh, spec) for spec in (P(), P(), *specs[2:]))
            layout = {"in_shardings": tuple(given), "out_shardings": NamedSharding(mesh, split)}
        traced = jax.jit(function, donate_argnums=2, **layout).trace(*arguments)
        options = _ON_A_GPU if jax.default_backend() == "gpu" else None
        # Lowering reads settings that belong to this thread.
        self._compiling = threads.submit(traced.lower().compile, options)
        self.shapes, self._mesh, self._batch_size = traced.out_info, mesh, batch_size

    def __call__(self, *arguments: Any) -> Any:
        return self._compiled(*arguments)

    @functools.cached_property
    def _compiled(self) -> Any:
        needs: Any = self._compiling.result().memory_analysis()
        total = needs.temp_size_in_bytes + needs.output_size_in_bytes
        check_batch_fits(self._batch_size, total, self._mesh)
        return self._compiling.result()

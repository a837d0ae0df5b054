"""Clocks: device time through CUPTI on a GPU, and wall time everywhere."""

import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from pallas_kernels import gpus

Arguments = Sequence[tuple[Any, ...]]

# Three times an H100's L2 cache passes between two uses of one input.
_BYTES_BETWEEN_USES = 150e6
_MIN_REPEATS = 21
_MAX_SECONDS = 2.0
# With this many sets of arguments, warming up included, none need be `reusable`.
NUM_CALLS = _MIN_REPEATS + 1


def on_gpu() -> bool:
    return jax.default_backend() == "gpu"


def kernels_run() -> bool:
    return on_gpu() and gpus.obstacle() is None


def num_input_sets(bytes_per_call: float) -> int:
    """How many inputs to rotate through, so that the GPU's cache is not what gets measured."""
    return 1 + math.ceil(_BYTES_BETWEEN_USES / bytes_per_call) if on_gpu() else 1


def wall_seconds(
    function: Callable[..., Any], arguments: Arguments, reusable: bool = True
) -> float:
    """The median time from a call to its finished result."""
    jax.block_until_ready(function(*arguments[-1]))
    times: list[float] = []
    for inputs in itertools.cycle(arguments) if reusable else arguments[:-1]:
        start = time.perf_counter()
        jax.block_until_ready(function(*inputs))
        times.append(time.perf_counter() - start)
        if len(times) >= 5 * _MIN_REPEATS or (len(times) >= 5 and sum(times) > _MAX_SECONDS):
            break
    return statistics.median(times)


def kernel_seconds(
    function: Any, arguments: Arguments, reusable: bool = True
) -> list[tuple[str, float]]:
    """The median device time of each kernel that a call of a jitted function launches."""
    from jax.experimental.mosaic.gpu import profiler

    repeats = max(_MIN_REPEATS, len(arguments)) if reusable else len(arguments) - 1
    _, runs = profiler.measure(
        _Rotating(function, arguments), aggregate=False, iterations=repeats
    )()
    return [
        (launches[0][0], statistics.median(milliseconds for _, milliseconds in launches) / 1e3)
        for launches in zip(*runs, strict=True)  # type: ignore[misc]
    ]


def seconds(function: Any, arguments: Arguments, reusable: bool = True) -> float:
    """Device time summed over every kernel on a GPU, and wall time on a CPU."""
    if on_gpu():
        return sum(duration for _, duration in kernel_seconds(function, arguments, reusable))
    return wall_seconds(function, arguments, reusable)


@functools.cache
def streaming_rate() -> float:
    """Bytes read plus written per second, by a pass over an array much larger than the caches."""
    data = jax.random.normal(jax.random.key(0), (2**26,), jnp.float32)
    return 2 * data.nbytes / seconds(jax.jit(jnp.negative), [(data,)])


def against_streaming(function: Any, *arguments: Any) -> tuple[float, float]:
    """Seconds for a jitted call, and for only reading its arguments and writing its results."""
    moved = jax.tree.leaves((arguments, function(*arguments)))
    return seconds(function, [arguments]), sum(x.nbytes for x in moved) / streaming_rate()


class _Rotating:
    """A jitted function with its next inputs. With `trace` and `lower` it passes for jitted."""

    def __init__(self, function: Any, arguments: Arguments) -> None:
        self._function, self._arguments = function, itertools.cycle(arguments)
        self.trace, self.lower = function.trace, function.lower

    def __call__(self) -> Any:
        """Only the smallest result, as the profiler keeps those of every call."""
        results = jax.tree.leaves(self._function(*next(self._arguments)))
        return min(results, key=lambda result: result.size)

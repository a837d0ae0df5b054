"""The gradient in the filter coefficients against the estimate itself, on cuPHY's workloads."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import estimation, timing, workloads
from benchmarks.checks import require
from benchmarks.tables import microseconds, print_table
from benchmarks.workloads import Workload
from jaxphy import nr
from jaxphy.nr.estimation.tiling import tile

_MAX_RELATIVE_ERROR = 1e-3  # −60 dB


def run() -> None:
    print(f"µs of {'device' if timing.on_gpu() else 'wall'} time.\n")
    sizes = ["PRBs", "Antennas", "Layers", "DM-RS", "Groups", "Delay"]
    times = ["Forward", "Backward", "Ratio", "Both in one call", "Backward in XLA"]
    cases = itertools.product(estimation.CUPHY, ("fixed", "tracked"))
    print_table(sizes + times, itertools.starmap(row, cases))


def row(workload: Workload, delay: str) -> list[Any]:
    arguments, _ = workloads.make_inputs(workload)
    forward = workloads.estimator(delay, "auto")
    h = forward(*arguments[0]).h
    # A random cotangent stands for any loss, whose own cost is not the estimator's.
    cotangent = jax.random.normal(jax.random.key(1), h.shape, h.dtype)
    with_cotangents = [(*inputs, jnp.copy(cotangent)) for inputs in arguments]

    pull_backs, xla_pull_backs = (
        _pull_backs(delay, implementation, with_cotangents) for implementation in ("auto", "xla")
    )
    both = jax.jit(functools.partial(_both_passes, delay))
    expected = _backward(*xla_pull_backs[0])
    check_gradient(_backward(*pull_backs[0]), expected)
    check_gradient(both(*with_cotangents[0])[1], expected)

    forward_time = timing.seconds(forward, arguments)
    backward_time = timing.seconds(_backward, pull_backs)
    return [
        *workload.describe(),
        delay,
        microseconds(forward_time),
        microseconds(backward_time),
        f"{backward_time / forward_time:.1f}×",
        microseconds(timing.seconds(both, with_cotangents)),
        microseconds(timing.seconds(_backward, xla_pull_backs)),
    ]


def check_gradient(gradient: jax.Array, expected: jax.Array) -> None:
    error = np.linalg.norm(np.subtract(gradient, expected)) / np.linalg.norm(expected)
    require(error <= _MAX_RELATIVE_ERROR, f"the gradient is {error:.2g} of its size from XLA's")


@functools.partial(jax.jit, static_argnums=(0, 1))
def _forward(
    delay: str, implementation: str, rx_grid: jax.Array, groups: nr.UeGroup, filters: nr.Filters
) -> tuple[jax.Array, Any]:
    """The estimate, and the function from its cotangent to the gradient of the shared bank."""
    bank, estimator = tile(groups.num_prb).bank, workloads.estimator(delay, implementation)

    def estimate(coefficients: jax.Array) -> jax.Array:
        return estimator(rx_grid, groups, filters.replace(**{bank: coefficients})).h

    return jax.vjp(estimate, getattr(filters, bank))


@jax.jit
def _backward(pull_back: Any, cotangent: jax.Array) -> jax.Array:
    return pull_back(cotangent)[0]


def _both_passes(delay: str, *inputs: Any) -> tuple[jax.Array, jax.Array]:
    h, pull_back = _forward(delay, "auto", *inputs[:-1])
    return h, _backward(pull_back, inputs[-1])


def _pull_backs(delay: str, implementation: str, arguments: timing.Arguments) -> timing.Arguments:
    return [(_forward(delay, implementation, *inputs)[1], last) for *inputs, last in arguments]

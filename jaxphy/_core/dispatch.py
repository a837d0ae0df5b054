"""The choice between an operation's XLA version and its Pallas kernel."""

import functools
from collections.abc import Callable
from typing import Any, Literal, TypeVar, get_args

import jax
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxphy._core import checks, meshes
from jaxphy._core.linear import partial_jvp
from pallas_kernels import gpus
from pallas_kernels.lowering import require_cuda
from pallas_kernels.shared.transforms import varying_like

Implementation = Literal["auto", "xla", "pallas"]
Result = TypeVar("Result")
StandIn = Callable[[Result, Any, Any], Result]


def check_implementation(implementation: Any) -> None:
    checks.choice("implementation", implementation, get_args(Implementation))


def dispatch(
    implementation: Implementation,
    *operands: Any,
    xla: Callable[..., Result],
    kernel: Callable[..., Result],
    obstacle: str | None = None,
    stand_in: StandIn[Result] | None = None,
) -> Result:
    """Run `xla` or `kernel` on the operands.

    `obstacle` says why the kernel cannot take these operands, if it cannot.

    The kernel's derivatives are those of `xla`, or else of `stand_in(result, operands, moved)` in
    `moved`, at `moved = operands`. Its value is unused, so it can be made of cheaper parts.
    """
    if implementation == "xla":
        return xla(*operands)
    obstacle = gpus.obstacle() or obstacle or _sharding_obstacle(operands)
    if implementation == "auto":
        if obstacle:
            return xla(*operands)
        chosen = functools.partial(lax.platform_dependent, cuda=kernel, default=_varying(xla))
    elif obstacle:
        raise NotImplementedError(f"{obstacle}; pass implementation='xla'")
    else:
        chosen = functools.partial(_on_cuda_only, kernel)
    stand_in = stand_in or (lambda _, __, moved: xla(*moved))
    # Under `shard_map` both versions must agree on which results differ between devices.
    return differentiated_as(stand_in, chosen, varying_like(operands, operands))


def _sharding_obstacle(operands: Any) -> str | None:
    if not meshes.spans_devices(operands):
        return None
    return (
        "a kernel runs on one device, so on a mesh it needs jax.shard_map, or explicit axes and "
        "leading batch axes in place of vmap"
    )


def _varying(function: Callable[..., Result]) -> Callable[..., Result]:
    """A kernel's results all differ between devices, even one that XLA knows to be constant."""
    return lambda *operands: varying_like(function(*operands), operands)


def _on_cuda_only(kernel: Callable[..., Result], *operands: Any) -> Result:
    return kernel(*require_cuda(operands, remedy="pass implementation='xla' or 'auto'"))


def differentiated_as(
    stand_in: StandIn[Result], function: Callable[..., Result], operands: tuple[Any, ...]
) -> Result:
    leaves, tree = jax.tree.flatten(operands)

    # A custom JVP serves both modes; a custom VJP would break `jax.jvp`.
    @jax.custom_jvp
    def call(*leaves: jax.Array) -> Result:
        return function(*jax.tree.unflatten(tree, leaves))

    def call_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Result, Result]:
        moving = {i: t for i, t in enumerate(tangents) if not isinstance(t, SymbolicZero)}
        result = call(*primals)

        def vary(*moved: jax.Array) -> Result:
            return stand_in(result, *(jax.tree.unflatten(tree, x) for x in (primals, moved)))

        return result, partial_jvp(vary, primals, moving)

    call.defjvp(call_jvp, symbolic_zeros=True)
    return call(*leaves)

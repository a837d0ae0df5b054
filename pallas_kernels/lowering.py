"""Calls that JAX looks into only when it lowers a program for a platform."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from pallas_kernels.gpus import interpreted

Tree = TypeVar("Tree")


def eagerly(primitive: Primitive) -> Callable[..., Any]:
    """How a primitive that has only lowerings runs outside `jit`."""

    @jax.disable_jit(False)
    def call(*operands: jax.Array, **parameters: Any) -> Any:
        return jax.jit(functools.partial(primitive.bind, **parameters))(*operands)

    return call


def call_when_lowered(function: Callable[..., Tree], *arguments: Any, like: Any, name: str) -> Tree:
    """`function(*arguments)`, whose results have the shapes and types in `like`.

    Tracing a kernel can take a second, which each `vmap` and `cond` around it would spend
    again, even on a CPU. `function` outlives the trace, so it must hold no traced array.
    A printed jaxpr shows the `name`.
    """
    leaves, tree = jax.tree.flatten(arguments)
    results, result_tree = jax.tree.flatten(like)

    # Under `jit`, programs that share this call share its trace.
    @functools.partial(jax.jit, inline=True)
    def flat(*leaves: jax.Array) -> Sequence[jax.Array]:
        return jax.tree.leaves(function(*jax.tree.unflatten(tree, leaves)))

    types = tuple(jax.core.ShapedArray(result.shape, result.dtype) for result in results)
    found = _late_call.bind(*leaves, name=name, function=flat, types=types)
    return jax.tree.unflatten(result_tree, found)


_late_call = Primitive("late_call")
_late_call.multiple_results = True
_late_call.def_abstract_eval(lambda *_, types, **__: types)
_late_call.def_impl(eagerly(_late_call))
mlir.register_lowering(_late_call, mlir.lower_fun(lambda *x, function, **_: function(*x)))


def require_cuda(operands: Tree, remedy: str) -> Tree:
    """Return `operands`; lowering the result for anything but CUDA raises with a clear reason."""
    if interpreted.value:
        return operands
    (first, *rest), tree = jax.tree.flatten(operands)
    return jax.tree.unflatten(tree, [_require_cuda.bind(first, remedy=remedy), *rest])


def _refuse_platform(context: Any, _: Any, *, remedy: str) -> Any:
    platforms = " and ".join(context.module_context.platforms)
    raise NotImplementedError(
        f"the Pallas kernels need an NVIDIA GPU, but this call is for {platforms}; {remedy}"
    )


_require_cuda = Primitive("require_cuda")
_require_cuda.def_abstract_eval(lambda operand, remedy: operand)
_require_cuda.def_impl(eagerly(_require_cuda))
batching.defvectorized(_require_cuda)
mlir.register_lowering(_require_cuda, _refuse_platform)
mlir.register_lowering(_require_cuda, lambda _, operand, remedy: [operand], platform="cuda")


def implement(
    primitive: Primitive,
    result_type: Callable[..., Any],
    *,
    xla: Callable[..., jax.Array],
    kernel: Callable[..., jax.Array],
) -> None:
    """Run a primitive as `kernel` on CUDA and in the interpreter, and as `xla` elsewhere."""

    def off_cuda(*operands: jax.Array, **parameters: Any) -> jax.Array:
        return (kernel if interpreted.value else xla)(*operands, **parameters)

    primitive.def_abstract_eval(result_type)
    primitive.def_impl(eagerly(primitive))
    mlir.register_lowering(primitive, mlir.lower_fun(off_cuda, multiple_results=False))
    mlir.register_lowering(primitive, mlir.lower_fun(kernel, multiple_results=False), "cuda")

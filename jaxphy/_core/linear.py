"""Linear maps whose transposes are kernels.

JAX's reverse mode transposes a linear program, so a primitive that knows its transpose serves both
modes. It takes the axes of `vmap` for its own, and can therefore sum over those along which its
argument is shared, where a custom VJP would give a result for every entry.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from jaxphy._core.batching import Shape, map_batch_axes
from pallas_kernels.lowering import implement
from pallas_kernels.shared.transforms import varying_like


@dataclasses.dataclass(frozen=True, eq=False)
class LinearMap:
    """`y = xla(x, context)`, linear in the array `x`. Call it with those two arguments.

    Attributes:
        x, y: The shapes and types of one entry.
        xla: The definition. It also gives the derivatives in the pytree `context`.
        transposed_kernel: `(batch, kept, y, context) -> x` for a whole batch. Its arguments start
            with the axes of `batch`, or 1 in their place. It sums where `kept` has a 1.
    """

    x: jax.ShapeDtypeStruct
    y: jax.ShapeDtypeStruct
    xla: Callable[[Array, Any], Array] = dataclasses.field(repr=False)
    transposed_kernel: Callable[[Shape, Shape, Array, Any], Array] = dataclasses.field(repr=False)

    def __call__(self, x: Array, context: Any) -> Array:
        leaves, tree = jax.tree.flatten(context)
        operands = varying_like((x, *leaves), (x, leaves))
        return _linear.bind(*operands, call=_Call(self, tree))


@dataclasses.dataclass(frozen=True)
class _Call:
    """A map or its transpose on each entry of `batch`, summed where `kept` has a 1."""

    linear_map: LinearMap
    tree: Any = dataclasses.field(repr=False)
    transposed: bool = False
    batch: Shape = ()
    kept: Shape = ()

    def reversed(self, operand_shape: Shape) -> "_Call":
        kept = operand_shape[: len(self.batch)]
        return dataclasses.replace(self, transposed=not self.transposed, kept=kept)

    def with_xla(self, operand: Array, *leaves: Array) -> Array:
        if not self.transposed:
            return self._map(operand, leaves)
        x = self.linear_map.x
        origin = varying_like(jnp.zeros(self.kept + x.shape, x.dtype), operand)
        forward = self.reversed(operand.shape)
        return jax.vjp(lambda x: forward.with_xla(x, *leaves), origin)[1](operand)[0]

    def with_kernel(self, operand: Array, *leaves: Array) -> Array:
        if not self.transposed:
            return self._map(operand, leaves)
        context = jax.tree.unflatten(self.tree, leaves)
        return self.linear_map.transposed_kernel(self.batch, self.kept, operand, context)

    def _map(self, x: Array, leaves: Sequence[Array]) -> Array:
        rank = len(self.batch)
        y = map_batch_axes(
            lambda x, *leaves: self.linear_map.xla(x, jax.tree.unflatten(self.tree, leaves)),
            **{str(i): (leaf, leaf.shape[:rank]) for i, leaf in enumerate((x, *leaves))},
        )
        summed = [axis for axis in range(rank) if self.kept[axis] != self.batch[axis]]
        y = jnp.broadcast_to(y, self.batch + y.shape[rank:])
        return y.sum(summed, keepdims=True) if summed else y


def _result_type(operand: Any, *_: Any, call: _Call) -> Any:
    entry = call.linear_map.x if call.transposed else call.linear_map.y
    unsharded = operand.sharding.update(spec=jax.P())
    return operand.update(shape=call.kept + entry.shape, dtype=entry.dtype, sharding=unsharded)


def _add_batch_axis(operands: Sequence[Array], axes: Sequence[Any], *, call: _Call) -> Any:
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    leading = [x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    call = dataclasses.replace(call, batch=(size, *call.batch), kept=(size, *call.kept))
    return _linear.bind(*leading, call=call), 0


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, call: _Call) -> tuple[Array, Array]:
    terms = []
    if not isinstance(tangents[0], ad.Zero):
        terms.append(_linear.bind(tangents[0], *primals[1:], call=call))
    if moving := {i: t for i, t in enumerate(tangents) if i and not isinstance(t, ad.Zero)}:
        terms.append(partial_jvp(call.with_xla, primals, moving))
    return _linear.bind(*primals, call=call), functools.reduce(jnp.add, terms)


def _transpose(cotangent: Any, operand: Any, *leaves: Array, call: _Call) -> list[Array | None]:
    result = None
    if not isinstance(cotangent, ad.Zero):
        result = _linear.bind(cotangent, *leaves, call=call.reversed(operand.aval.shape))
    return [result, *(None for _ in leaves)]


def partial_jvp(
    function: Callable[..., Any], primals: Sequence[Any], moving: dict[int, Any]
) -> Any:
    """The tangent of `function(*primals)`, given those of the arguments that move, by index."""

    def vary(moved: dict[int, Array]) -> Any:
        return function(*(moved.get(i, primal) for i, primal in enumerate(primals)))

    return jax.jvp(vary, ({i: primals[i] for i in moving},), (moving,))[1]


_linear = Primitive("linear_map")
implement(
    _linear,
    _result_type,
    xla=lambda *operands, call: call.with_xla(*operands),
    kernel=lambda *operands, call: call.with_kernel(*operands),
)
batching.primitive_batchers[_linear] = _add_batch_axis
ad.primitive_jvps[_linear] = _jvp
ad.primitive_transposes[_linear] = _transpose

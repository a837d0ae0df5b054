"""Immutable pytrees whose constructors may check their arguments."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self, dataclass_transform

import jax
import numpy as np
from flax import serialization


def static(**options: Any) -> Any:
    """Declare a field that sets a shape or a code path: hashable, and not a leaf."""
    return dataclasses.field(metadata={"pytree_node": False}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Struct:
    """A frozen dataclass and pytree, like `flax.struct.PyTreeNode`.

    The difference: unflattening skips the constructor. JAX rebuilds pytrees around shapes,
    `in_axes` entries and gradients, which a checking constructor would refuse.
    """

    def __init_subclass__(cls) -> None:
        needs_init = "__init__" not in vars(cls)
        dataclasses.dataclass(frozen=True, eq=False, repr=False, init=needs_init)(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        leaves = [field.name for field in fields if field.metadata.get("pytree_node", True)]
        statics = [field.name for field in fields if field.name not in leaves]

        def flatten(node: Struct) -> tuple[list[Any], tuple[Any, ...]]:
            children = [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in leaves]
            return children, tuple(getattr(node, name) for name in statics)

        def unflatten(static_values: tuple[Any, ...], children: Iterable[Any]) -> Struct:
            node = object.__new__(cls)
            node._set(**dict(zip(statics + leaves, (*static_values, *children), strict=True)))
            return node

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
        serialization.register_serialization_state(
            cls,
            lambda node: {name: getattr(node, name) for name in leaves},
            lambda node, state: unflatten(flatten(node)[1], [state[name] for name in leaves]),
        )

    def _set(self, **fields: Any) -> None:
        vars(self).update(fields)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed, checked like a new one."""
        return type(self)(**(vars(self) | changes))

    def __repr__(self) -> str:
        names = (field.name for field in dataclasses.fields(self))  # type: ignore[arg-type]
        fields = (f"{name}={_brief(getattr(self, name))}" for name in names)
        return f"{type(self).__name__}({', '.join(fields)})"


def _brief(value: Any) -> str:
    if not isinstance(value, jax.Array | np.ndarray):
        return repr(value)
    if value.size > 12 or isinstance(value, jax.core.Tracer):
        return f"{value.dtype}{list(value.shape)}"
    return np.array2string(np.asarray(value), separator=", ").replace("\n", "")

"""Immutable pytrees whose constructors may check their arguments, and how they print."""

import dataclasses
import textwrap
from collections.abc import Iterable
from typing import Any, Self, TypeVar, dataclass_transform

import jax
import numpy as np
from flax import serialization

_Array = jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct
_Class = TypeVar("_Class", bound=type)
_MAX_VALUES = 12
_INDENT = 4


def static(**options: Any) -> Any:
    """Declare a field that sets a shape or a code path: hashable, and not a leaf."""
    return dataclasses.field(metadata={"pytree_node": False}, **options)


def printable(cls: _Class) -> _Class:
    """Make a dataclass print its public fields, with the shapes of large arrays for their values.

    `repr` is one line; IPython breaks a long one. Any class can choose what it shows, with a method
    `_shown` that returns the values by name.
    """
    target: Any = cls
    target.__repr__ = lambda self: _one_line(self)
    target._repr_pretty_ = lambda self, printer, cycle: _pretty(self, printer)
    return cls


@printable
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

        def to_state(node: Struct) -> dict[str, Any]:
            return {name: serialization.to_state_dict(getattr(node, name)) for name in leaves}

        def from_state(node: Struct, state: dict[str, Any]) -> Struct:
            children = (serialization.from_state_dict(getattr(node, x), state[x]) for x in leaves)
            return unflatten(flatten(node)[1], children)

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
        serialization.register_serialization_state(cls, to_state, from_state)

    def _set(self, **fields: Any) -> None:
        vars(self).update(fields)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed, checked like a new one."""
        return type(self)(**(vars(self) | changes))


def _parts(value: Any) -> tuple[str, list[tuple[str, Any]], str] | None:
    """The opening, the labelled entries and the closing of anything that holds other values."""
    if hasattr(type(value), "_shown"):
        fields = value._shown()
    elif dataclasses.is_dataclass(type(value)):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif type(value) is tuple and any(map(_is_compound, value)):
        return "(", [("", entry) for entry in value], ",)" if len(value) == 1 else ")"
    else:
        return None
    public = [(f"{name}=", entry) for name, entry in fields.items() if not name.startswith("_")]
    return f"{type(value).__name__}(", public, ")"


def _is_compound(value: Any) -> bool:
    return isinstance(value, _Array) or _parts(value) is not None


def _one_line(value: Any) -> str:
    if parts := _parts(value):
        opening, entries, closing = parts
        return opening + ", ".join(label + _one_line(x) for label, x in entries) + closing
    return _array(value) if isinstance(value, _Array) else repr(value)


def _pretty(value: Any, printer: Any, label: str = "") -> None:
    """Write to IPython's printer, which gives each entry a line unless all fit on one."""
    if parts := _parts(value):
        opening, entries, closing = parts
        with printer.group(_INDENT, label + opening, closing):
            for index, (name, entry) in enumerate(entries):
                printer.text("," if index else "")
                printer.breakable(" " if index else "")
                _pretty(entry, printer, name)
        return
    text, room = label + _one_line(value), printer.max_width - printer.indentation - len("),")
    hanging = " " * (len(label) + 1)
    lines = textwrap.wrap(text, max(room, 1), subsequent_indent=hanging, break_long_words=False)
    for index, line in enumerate(lines):
        if index:
            printer.break_()
        printer.text(line)


def _array(array: Any) -> str:
    """The values if they are few and within reach, and otherwise the type and shape."""
    outline = f"{'float0' if array.dtype == jax.dtypes.float0 else array.dtype}{list(array.shape)}"
    if isinstance(array, jax.core.Tracer | jax.ShapeDtypeStruct):
        return outline
    if isinstance(array, jax.Array) and array.is_deleted():
        return f"<donated {outline}>"
    is_here = not isinstance(array, jax.Array) or array.is_fully_addressable
    is_numeric = array.dtype == bool or jax.dtypes.issubdtype(array.dtype, np.number)
    is_small = 0 < array.size <= _MAX_VALUES or array.shape == (0,)
    return _values(np.asarray(array).tolist()) if is_here and is_numeric and is_small else outline


def _values(values: Any) -> str:
    if isinstance(values, list):
        return f"[{', '.join(map(_values, values))}]"
    if isinstance(values, float):
        return repr(float(f"{values:.6g}"))  # Further digits of a float32 are rounding.
    return f"{values:.6g}" if isinstance(values, complex) else repr(values)

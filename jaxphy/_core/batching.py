"""Leading axes as batch axes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.sharding import PartitionSpec as P

from jaxphy._core import meshes

Result = TypeVar("Result")
Shape = tuple[int, ...]


def common_batch_shape(**shapes: Shape) -> Shape:
    """Broadcast the batch shapes of named arguments, or say which ones clash."""
    try:
        return np.broadcast_shapes(*set(shapes.values()))
    except ValueError:
        found = ", ".join(f"{name} has {shape}" for name, shape in shapes.items() if shape)
        raise ValueError(f"leading (batch) axes must broadcast together, but {found}") from None


def map_batch_axes(function: Callable[..., Result], **arguments: tuple[Any, Shape]) -> Result:
    """Call `function` on each entry of a batch, with NumPy's broadcasting and no copies.

    Each argument is a pytree with the batch shape that all of its leaves start with. The
    arguments reach `function` in order; their names are for error messages. See `share_batch`.
    """
    ranks = [len(shape) for _, shape in arguments.values()]

    def on_device(*values: Any) -> Result:
        pairs = zip(values, ranks, strict=True)
        shapes = [np.shape(jax.tree.leaves(x)[0])[:rank] if rank else () for x, rank in pairs]
        return _vmapped(function, values, shapes)

    return share_batch(on_device, **arguments)


def share_batch(function: Callable[..., Result], **arguments: tuple[Any, Shape]) -> Result:
    """Call `function` on a whole batch; on a mesh with explicit axes, on each device's share.

    That lets kernels run there. `function` must not close over traced arrays, which `shard_map`
    would refuse: pass them with a batch shape of `()`.
    """
    batch = common_batch_shape(**{name: shape for name, (_, shape) in arguments.items()})
    values, shapes = zip(*arguments.values(), strict=True)
    if (mesh := meshes.explicit_mesh_of(values)) is None or meshes.is_under_vmap(mesh):
        return function(*values)
    spec = _batch_spec(len(batch), arguments.values())

    def own_spec(shape: Shape) -> P:
        axes = enumerate(shape, len(batch) - len(shape))
        return P(*(spec[axis] if size == batch[axis] else None for axis, size in axes))

    return meshes.on_each_device(function, mesh, tuple(map(own_spec, shapes)), P(*spec))(*values)


@custom_vmap
def any_entry(flag: jax.Array) -> jax.Array:
    """Under `vmap`, one flag for the whole batch, so that a `lax.cond` on it stays a branch."""
    return flag


@any_entry.def_vmap
def _any_of_batch(_: int, __: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    # Across devices that would take a collective, and make each wait for the others.
    if meshes.spans_devices(flags):
        return flags, True
    return any_entry(flags.any()), False


@custom_vmap
def most_of_entries(count: jax.Array) -> jax.Array:
    """Likewise one count for a loop, which would otherwise copy its carry in every step."""
    return count


@most_of_entries.def_vmap
def _most_of_batch(_: int, __: Any, counts: jax.Array) -> tuple[jax.Array, bool]:
    if meshes.spans_devices(counts):
        return counts, True
    return most_of_entries(counts.max(initial=0)), False


def scratch(anchor: jax.Array, shape: Shape, dtype: Any) -> jax.Array:
    """An array that is written before it is read. Under `vmap` it has the batch axes of `anchor`.

    A GPU then spends no time on filling it, or on copying one entry to all.
    """

    @custom_vmap
    def allocate(_: jax.Array) -> jax.Array:
        return lax.empty(shape, dtype)

    @allocate.def_vmap
    def of_batch(size: int, _: Any, anchors: jax.Array) -> tuple[jax.Array, bool]:
        if meshes.spans_devices(anchors):
            return lax.empty(shape, dtype), False
        return scratch(anchors, (size, *shape), dtype), True

    return allocate(lax.stop_gradient(anchor))


def _vmapped(
    function: Callable[..., Result], trees: Sequence[Any], shapes: Sequence[Shape]
) -> Result:
    batch = np.broadcast_shapes(*shapes)
    values, mapped = [], []
    for value, shape in zip(trees, shapes, strict=True):
        padded = (1,) * (len(batch) - len(shape)) + shape
        mapped.append([size == full for size, full in zip(padded, batch, strict=True)])
        kept = tuple(size for size, full in zip(padded, batch, strict=True) if size == full)
        values.append(_reshape_batch(value, shape, kept))
    for axis in reversed(range(len(batch))):
        function = jax.vmap(function, in_axes=tuple(0 if m[axis] else None for m in mapped))
    return function(*values)


def _batch_spec(rank: int, arguments: Iterable[tuple[Any, Shape]]) -> list[Any]:
    """The mesh axes of each batch axis. Where arguments disagree, the first has its way."""
    spec: list[Any] = [None] * rank
    used: set[str] = set()
    for value, shape in arguments:
        for leaf in jax.tree.leaves(value):
            parts = tuple(jax.typeof(leaf).sharding.spec)[: len(shape)]
            for axis, part in enumerate(parts, rank - len(shape)):
                names = set(jax.tree.leaves(part))
                if spec[axis] is None and not names & used:
                    spec[axis], used = part, used | names
    return spec


def _reshape_batch(tree: Any, old: Shape, new: Shape) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(new + leaf.shape[len(old) :]), tree)

"""Running on every device of a mesh. The mesh's axes may be of any number and type."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import lax
from jax.sharding import AbstractMesh, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxphy._core import checks

Tree = TypeVar("Tree")
AnyMesh = Mesh | AbstractMesh


def check_mesh(mesh: Any) -> None:
    """None, for one device, also passes."""
    if mesh is None:
        return
    remedy = "make one with jax.make_mesh((jax.device_count(),), ('device',))"
    checks.instance("mesh", mesh, Mesh, remedy)
    if mesh.empty:
        raise ValueError(f"mesh has no devices; {remedy}")


def split(mesh: AnyMesh, axis: int = 0) -> P:
    """Cut one axis of an array into a part for each device."""
    return P(*[None] * axis, mesh.axis_names)


def explicit_mesh_of(tree: Any) -> AbstractMesh | None:
    """The arrays' mesh, if their types say how they lie on it."""
    return next((mesh for mesh, axes in _open_axes(tree) if axes & set(mesh.explicit_axes)), None)


def is_under_vmap(mesh: AnyMesh) -> bool:
    """Whether `vmap` has taken one of the mesh's axes. Only `shard_map` will say."""
    axes = frozenset(mesh.axis_names) - set(mesh.manual_axes)
    try:
        jax.eval_shape(jax.shard_map(tuple, mesh=mesh, in_specs=(), out_specs=(), axis_names=axes))
    except ValueError:
        return True
    return False


def spans_devices(tree: Any) -> bool:
    """Whether an operation on these arrays is still the compiler's to divide among devices."""
    return any(
        axis in mesh.explicit_axes or mesh.shape[axis] > 1
        for mesh, axes in _open_axes(tree)
        for axis in axes
    )


def _open_axes(tree: Any) -> list[tuple[AbstractMesh, set[Any]]]:
    """The mesh in each leaf's type, with the axes that `shard_map` has not taken apart."""
    manual = set(jax.sharding.get_abstract_mesh().manual_axes)
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(tree))
    return [(mesh, set(mesh.axis_names) - set(mesh.manual_axes) - manual) for mesh in meshes]


def on_each_device(
    function: Callable[..., Tree], mesh: AnyMesh, in_specs: tuple[P, ...], out_specs: Any
) -> Callable[..., Tree]:
    """`shard_map`, which also moves arguments that are laid out otherwise."""
    mapped = jax.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=out_specs)
    return lambda *arguments: mapped(
        *(lay_out(x, mesh, spec) for x, spec in zip(arguments, in_specs, strict=True))
    )


def lay_out(tree: Tree, mesh: AnyMesh, spec: P) -> Tree:
    """Inside `jit`: shard every leaf by `spec`. `P()` gives each device all of it."""

    def by(axes: tuple[str, ...]) -> NamedSharding:
        parts = ((part,) if isinstance(part, str) else part or () for part in spec)
        return NamedSharding(mesh, P(*(tuple(x for x in p if x in axes) or None for p in parts)))

    if mesh.explicit_axes:
        return jax.reshard(tree, by(mesh.explicit_axes))
    return lax.with_sharding_constraint(tree, by(mesh.auto_axes))


def gather(tree: Tree, mesh: AnyMesh) -> Tree:
    """Inside `shard_map`: stack all devices' values on a new first axis, on each of them."""
    return lax.all_gather(tree, mesh.axis_names, to="invarying")


def place(tree: Any, mesh: Mesh, spec: P) -> Any:
    """Put host arrays on a mesh. With several processes, each must have the same values."""
    sharding = NamedSharding(mesh, spec)
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__, x.dtype), tree
    )


def replicate(tree: Tree, mesh: Mesh) -> Tree:
    """Give each device all of a tree, from wherever it is."""
    return jax.jit(_unchanged, out_shardings=NamedSharding(mesh, P()))(tree)


def _unchanged(tree: Tree) -> Tree:
    """A lambda would be new to `jit` in each call, and compile again."""
    return tree


def take_off(tree: Tree) -> Tree:
    """Turn replicated arrays into plain ones, which are tied to no device."""
    return jax.device_put(jax.device_get(tree))


def on_one_device(tree: Tree, device: Any) -> Tree:
    """`device_put`, after which an array made under `set_mesh` would still name that mesh."""
    plain = jax.tree.map(lambda x: x if jax.typeof(x).sharding.mesh.empty else take_off(x), tree)
    return jax.device_put(plain, device)

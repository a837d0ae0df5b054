"""What training sees: batches of examples, and the error of an estimate on them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jax.tree_util import Partial
from jaxtyping import Array, Float32, PRNGKeyArray

from jaxphy._core import checks, meshes
from jaxphy._core.memory import check_batch_fits
from jaxphy._core.struct import Struct
from jaxphy.nr.channels.senders import UeChannel
from jaxphy.nr.channels.slots import SimulatedSlot, simulate_slot
from jaxphy.nr.grid.group import UeGroup, check_group
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.nr.grid.received import check_grid, grid_shape

_DATA_REMEDY = (
    "pass a channel, a function of a key such as lambda key: nr.simulate_slot(key, group, "
    "channel), or arrays (rx_grid, h) with one example in each row"
)


class _Slots(Struct):
    """A function of a key that is a pytree, as a stored channel can be large."""

    channel: Any
    group: UeGroup
    spacing: Any

    def __call__(self, key: PRNGKeyArray) -> SimulatedSlot:
        return simulate_slot(key, self.group, self.channel, subcarrier_spacing=self.spacing)


def is_channel(data: Any) -> bool:
    """A model is callable too, but unlike a function of a key it also needs a link."""
    if isinstance(data, list | tuple):
        return bool(data) and all(callable(entry) or is_channel(entry) for entry in data)
    if not callable(data):
        return isinstance(data, str | UeChannel)
    parameters = inspect.signature(data).parameters.values()
    needed = [x for x in parameters if x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD]
    return len(needed) == 2


def slots_through(channel: Any, group: UeGroup | None, spacing: Any) -> _Slots:
    if group is None:
        raise ValueError("a channel as data needs a group: train_filters(key, model, data, group)")
    check_group(group)

    def as_pytree(own: Any) -> UeChannel:
        return own if isinstance(own, UeChannel) else UeChannel(own)

    each = (
        list(map(as_pytree, channel)) if isinstance(channel, list | tuple) else as_pytree(channel)
    )
    return _Slots(each, group, spacing)


def batch_source(data: Any, batch_size: int, mesh: Mesh | None = None) -> Partial:
    """A function from a key to a batch, or under `shard_map` to this device's share of it.

    It is a pytree, so that `jit` compiles in no examples.
    """
    if callable(data):
        example = jax.tree.leaves(jax.eval_shape(data, jax.random.key(0)))
        share = batch_size // (mesh.size if mesh else 1)
        check_batch_fits(batch_size, share * sum(x.size * x.dtype.itemsize for x in example), mesh)
        function = data if isinstance(data, _Slots) else Partial(functools.partial(data))
        return Partial(functools.partial(_simulate, batch_size, mesh), function)
    shapes = [getattr(leaf, "shape", ()) for leaf in jax.tree.leaves(data)]
    counts = {shape[0] if shape else 0 for shape in shapes}
    if len(counts) != 1 or 0 in counts:
        raise ValueError(
            f"the arrays of data must share a first axis of examples, got {type(data).__name__} "
            f"with shapes {shapes[:8]}; {_DATA_REMEDY}"
        )
    stored = jax.tree.map(lambda leaf: jnp.asarray(checks.array("data", leaf, "biufc")), data)
    count = counts.pop()
    if mesh is None and meshes.explicit_mesh_of(stored) is not None:
        raise ValueError("data lies on a mesh; pass that as mesh=, or jax.device_get(data)")
    if mesh is not None and count <= batch_size and count % mesh.size:
        raise ValueError(
            f"all {count} examples make one batch, which {mesh.size} devices cannot share; pass a "
            f"batch_size below {count}, or a multiple of {mesh.size} examples"
        )
    return Partial(functools.partial(_choose, count, batch_size, mesh), stored)


def _simulate(
    batch_size: int, mesh: Mesh | None, example: Callable[[PRNGKeyArray], Any], key: PRNGKeyArray
) -> Any:
    return jax.vmap(example)(_own_share(jax.random.split(key, batch_size), mesh))


def _choose(count: int, batch_size: int, mesh: Mesh | None, stored: Any, key: PRNGKeyArray) -> Any:
    if count <= batch_size:
        return jax.tree.map(lambda leaf: _own_share(leaf, mesh), stored)
    rows = _own_share(jax.random.randint(key, (batch_size,), 0, count, jnp.int32), mesh)
    return jax.tree.map(lambda leaf: leaf[rows], stored)


def _own_share(batch: Array, mesh: Mesh | None) -> Array:
    if mesh is None:
        return batch
    share, left_over = divmod(len(batch), mesh.size)
    if left_over:
        raise ValueError(
            f"a batch of {len(batch)} examples cannot be shared by {mesh.size} devices; make "
            f"batch_size a multiple of {mesh.size}"
        )
    return lax.dynamic_slice_in_dim(batch, share * lax.axis_index(mesh.axis_names), share)


def estimation_error_db(
    model: Any, batch: Any, *, group: UeGroup | None, delay: str, mesh_axes: tuple[str, ...] = ()
) -> Float32[Array, ""]:
    """The batch's NMSE at the DM-RS positions. In dB, its gradient does not fade as it falls."""
    rx_grid, h, group = _unpack(batch, group)
    estimate = model(rx_grid, group, delay=delay, grid_start_prb=group.start_prb).h
    truth = _at_positions(checks.as_complex(checks.array("h", h)), group, estimate.shape)
    # The ratio ignores scale, but squares would leave float32's range.
    peak = lax.pmax(lax.stop_gradient(abs(truth).max()), mesh_axes)

    def energy(x: Array) -> Array:
        return lax.psum(jnp.sum((x.real / peak) ** 2 + (x.imag / peak) ** 2), mesh_axes)

    return 10 * jnp.log10(energy(estimate - truth) / energy(truth))


def _unpack(batch: Any, group: UeGroup | None) -> tuple[Array, Array, UeGroup]:
    if isinstance(batch, SimulatedSlot):
        batch = batch.rx_grid, batch.h
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise ValueError(
            "an example in data must be a SimulatedSlot, (rx_grid, h) or (rx_grid, h, group), got "
            f"{type(batch).__name__}; for anything else pass a loss of your own"
        )
    if (group is None) == (len(batch) == 2):
        raise ValueError(
            "the group must be given once: pass group for all examples, or put one in each, as "
            "(rx_grid, h, group)"
        )
    rx_grid, h = batch[:2]
    given = batch[2] if group is None else group
    check_group(given)
    width = SUBCARRIERS_PER_PRB * given.num_prb
    if (found := grid_shape(check_grid(rx_grid))[-1]) != width:
        raise ValueError(
            f"rx_grid in data must hold the allocation alone, {width} subcarriers from start_prb, "
            f"got {found}; slice it"
        )
    return rx_grid, h, given


def _at_positions(h: Array, group: UeGroup, shape: tuple[int, ...]) -> Array:
    """The channel that an estimate of `shape` aims at: a double symbol's is the pair's mean."""
    whole_slot = (*shape[:-2], SYMBOLS_PER_SLOT, shape[-1])
    if h.shape not in (shape, whole_slot):
        raise ValueError(
            "h in data must be [example, antenna, layer, symbol, subcarrier], on every symbol or "
            f"on each DM-RS position: {whole_slot} or {shape} for this batch, got {h.shape}"
        )
    if h.shape == shape:
        return h
    symbols = np.array(group.dmrs.symbols, np.int32).reshape(-1, group.dmrs.length)
    return h[..., symbols, :].mean(axis=-2)

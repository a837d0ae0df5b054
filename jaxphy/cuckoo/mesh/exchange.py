"""Inside `shard_map`: each key goes to the device that owns it, and its answer comes back.

An all-to-all has room for a fixed number of keys between two devices. Hashed keys fit in one round.
Keys that crowd onto one shard take more rounds, so none is ever dropped.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Int32, Shaped

from jaxphy._core import meshes
from pallas_kernels.shared.cuckoo.layout import KeyWords
from pallas_kernels.shared.transforms import varying_like

State = TypeVar("State")

_STANDARD_DEVIATIONS = 6


def with_margin(count: int, num_parts: int) -> int:
    """Room for one part's share of `count` hashed keys, which chance all but never exceeds."""
    mean = count / num_parts
    return min(math.ceil(mean + _STANDARD_DEVIATIONS * (math.sqrt(mean) + 1)), count)


class _Progress(NamedTuple):
    state: Any
    answers: Shaped[Array, " key"]
    num_sent: Int32[Array, "source target"]


def exchange(
    serve: Callable[[State, KeyWords], tuple[State, Shaped[Array, " received"]]],
    state: State,
    keys: KeyWords,
    target: Int32[Array, " key"],
    mesh: meshes.AnyMesh,
    in_order: bool,
    answer_type: DTypeLike,
) -> tuple[State, Shaped[Array, " key"]]:
    """Call `serve` on the keys that reach this device, and return the answers for its own.

    With `in_order`, a device gets its keys in the order of the whole input, across rounds too.
    """
    num_devices, axes = mesh.size, mesh.axis_names
    device, room = lax.axis_index(axes), with_margin(len(target), num_devices)
    place, counts = _places_in_line(jnp.where(keys.mask, target, -1), num_devices)
    counts = meshes.gather(counts, mesh)

    def swap(buffers: Array) -> Array:
        return lax.all_to_all(buffers, axes, 0, 0, tiled=True)

    def one_round(progress: _Progress) -> _Progress:
        sizes = _round_sizes(counts - progress.num_sent, room, in_order)
        turn = place - progress.num_sent[device, target]
        goes = keys.mask & (turn >= 0) & (turn < sizes[device, target])
        slot = jnp.where(goes, target * room + turn, num_devices * room)
        low, high = (
            swap(jnp.zeros(num_devices * room, jnp.uint32).at[slot].set(words, mode="drop"))
            for words in (keys.low, keys.high)
        )
        arrived = jnp.arange(room, dtype=jnp.int32)[None] < sizes[:, device, None]
        state, answers = serve(progress.state, KeyWords(low, high, arrived.ravel()))
        answers = swap(answers).at[slot].get(mode="fill", fill_value=0)
        return _Progress(state, progress.answers | answers, progress.num_sent + sizes)

    nothing = jnp.zeros_like(keys.mask, answer_type)
    start = _Progress(*varying_like((state, nothing), device), jnp.zeros_like(counts))
    end = lax.while_loop(lambda progress: (progress.num_sent < counts).any(), one_round, start)
    return end.state, end.answers


def _places_in_line(target: Array, num_devices: int) -> tuple[Array, Array]:
    """How many earlier keys have each key's target, and how many keys each target has."""
    bound_for = jax.nn.one_hot(target, num_devices, dtype=jnp.int32, axis=0)
    so_far = jnp.cumsum(bound_for, axis=1, dtype=jnp.int32)
    return (bound_for * so_far).sum(0, dtype=jnp.int32) - 1, so_far[:, -1]


def _round_sizes(waiting: Int32[Array, "source target"], room: int, in_order: bool) -> Array:
    sizes = jnp.minimum(waiting, room)
    if not in_order:
        return sizes
    # A source's turn comes only when those before it leave nothing behind.
    left = waiting - sizes
    return jnp.where(jnp.cumsum(left, axis=0, dtype=jnp.int32) > left, 0, sizes)

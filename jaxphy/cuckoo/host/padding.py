"""Outside `jit`, keys are padded to a few lengths, so that a long job compiles a few times."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from jaxphy._core import aligned
from pallas_kernels.shared.cuckoo.layout import KeyWords
from pallas_kernels.shared.sizes import ceil_div, next_power_of_two

Shape = tuple[int, ...]

_SHORTEST, _LONGEST_QUADRUPLED, _LONGEST_DOUBLED = 256, 2**16, 2**21
_MOST_LEFT_ON_HOST = 4096
# Padding on an accelerator spares the trip to the host, but compiles for each shape.
_MOST_SHAPES_ON_DEVICE = 32
_shapes_on_device: set[Shape] = set()


def padded_length(length: int) -> int:
    power = next_power_of_two(max(length, _SHORTEST))
    if power <= _LONGEST_QUADRUPLED:
        return power if power.bit_length() % 2 else 2 * power
    return power if power <= _LONGEST_DOUBLED else ceil_div(length, power // 8) * (power // 8)


def pad(keys: KeyWords, rank: int) -> KeyWords:
    """Keep the first `rank` axes, and make the others one padded row with a mask."""
    if _stays_on_device(keys.low):
        return _pad_on_device(keys, rank)
    padded = _pad_on_host(keys, rank)
    # A compiled call takes a few keys from NumPy sooner than `device_put` does.
    is_few = padded.low.size <= _MOST_LEFT_ON_HOST
    return padded if is_few else _placed_like(padded, keys.low)


def cut(answers: Array, keys: KeyWords, rank: int) -> Array:
    """Give the answers for `pad(keys, rank)` the keys' shape."""
    shape = keys.low.shape[rank:]
    if _stays_on_device(keys.low) or not answers.is_fully_addressable:
        return _cut_on_device(answers, shape)
    return _placed_like(_cut(np.asarray(answers), shape), answers)


def platform_of(array: Array) -> str:
    return next(iter(array.devices())).platform


def _pad_on_host(keys: KeyWords, rank: int) -> KeyWords:
    def padded(words: np.ndarray) -> np.ndarray:
        length = words.shape[-1]
        row = aligned.empty((*words.shape[:-1], padded_length(length)), words.dtype)
        row[..., :length], row[..., length:] = words, 0
        return row

    return KeyWords(*map(padded, _rows(np, keys, rank)))


@functools.partial(jax.jit, static_argnums=1)
def _pad_on_device(keys: KeyWords, rank: int) -> KeyWords:
    length = math.prod(keys.low.shape[rank:])
    widths = [*[(0, 0)] * rank, (0, padded_length(length) - length)]
    return KeyWords(*(jnp.pad(words, widths) for words in _rows(jnp, keys, rank)))


def _rows(xp: Any, keys: KeyWords, rank: int) -> list[Any]:
    shape = keys.low.shape
    mask = xp.broadcast_to(True if keys.mask is None else keys.mask, shape)
    row_shape = *shape[:rank], math.prod(shape[rank:])
    return [xp.asarray(words).reshape(row_shape) for words in (keys.low, keys.high, mask)]


def _cut(answers: Any, shape: Shape) -> Any:
    return answers[..., : math.prod(shape)].reshape(answers.shape[:-1] + shape)


_cut_on_device = jax.jit(_cut, static_argnums=1)


def _stays_on_device(words: Any) -> bool:
    if not isinstance(words, Array) or platform_of(words) == "cpu":
        return False
    if len(_shapes_on_device) < _MOST_SHAPES_ON_DEVICE:
        _shapes_on_device.add(words.shape)
    return words.shape in _shapes_on_device


def _placed_like(tree: Any, model: Any) -> Any:
    place = model.sharding if isinstance(model, Array) and model.committed else None
    if isinstance(place, NamedSharding):
        place = NamedSharding(place.mesh, P())
    return jax.device_put(tree, place)

"""64-bit keys as pairs of 32-bit words, which JAX does not cut short."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import UInt32

from jaxphy._core import aligned, checks
from jaxphy._core.struct import Struct
from jaxphy.cuckoo.inputs import narrowing


class Keys(Struct):
    """An array of 64-bit keys, of any shape. It can be indexed, reshaped and scanned over.

    `as_keys` makes them on the host. Inside `jit`, build them from words of up to 32 bits. Pass
    those in as uint32: `jit` cuts int64 to int32, which makes 2³¹ and above negative.

    Args:
        low: The lower 32 bits.
        high: The upper 32 bits. Without them, a key is the value of `low`, sign included. With
            x64 off, a negative value in a JAX int32 array is then refused, at run time if it is
            traced; `Keys(x, x >> 31)` takes true negatives.
    """

    low: UInt32[Array, "..."]
    high: UInt32[Array, "..."]

    def __init__(self, low: Any, high: Any = None) -> None:
        low = _word("low", low)
        high = _sign_words(low) if high is None else _word("high", high)
        try:
            shape = np.broadcast_shapes(low.shape, high.shape)
        except ValueError:
            raise ValueError(
                f"low and high must broadcast together, got shapes {low.shape} and {high.shape}"
            ) from None
        self._set(low=checks.leaf(low, np.uint32, shape), high=checks.leaf(high, np.uint32, shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    def reshape(self, *shape: Any) -> "Keys":
        return self._rearranged(lambda words: words.reshape(*shape), is_on_host(self))

    def to_numpy(self) -> np.ndarray:
        """The keys as uint64. Negative integers come back with `.view(np.int64)`."""
        check_keys(self)
        low, high = (checks.host_array("a key", words, "iu") for words in (self.low, self.high))
        return np.asarray(high.astype(np.uint64) << np.uint64(32) | low)

    def __len__(self) -> int:
        return len(self.low)

    def __iter__(self) -> Iterator["Keys"]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, _: Any) -> bool:
        raise TypeError("`in` does not search Keys; use cuckoo.contains, or compare .to_numpy()")

    def __getitem__(self, index: Any) -> "Keys":
        if isinstance(index, list):
            index = np.asarray(index, None if index else int)
        elif hasattr(index, "__array__") and not isinstance(index, Array):
            index = np.asarray(index)
        if not checks.is_traced(index):
            on_host = jax.device_get(index)
            if is_on_host(self):
                return self._rearranged(lambda words: words[on_host], True)
            # NumPy refuses an index out of range, for which JAX would give another key.
            np.broadcast_to(False, self.shape)[on_host]
        return self._rearranged(lambda words: words[index], False)

    def _rearranged(self, change: Callable[[Any], Any], with_numpy: bool) -> "Keys":
        """JAX would compile `change` for each shape, and NumPy does not."""

        def apply(words: Any) -> Array:
            if not with_numpy:
                return change(jnp.asarray(words))
            changed = np.array(change(np.asarray(words)))
            device = words.device if getattr(words, "committed", False) else None
            with jax.ensure_compile_time_eval():
                return jax.device_put(changed, device)

        keys = jax.tree.map(apply, self)
        if self in OF_TEXT:
            OF_TEXT.add(keys)
        return keys

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("Keys are not an array, which JAX would cut to 32 bits; use .to_numpy()")


# Keys of text that `as_keys` hashed, which a `Set` would not find. A field would stop them being
# joined with other keys as one pytree.
OF_TEXT: "weakref.WeakSet[Keys]" = weakref.WeakSet()


def check_keys(keys: Keys) -> None:
    remedy = "wrap it with cuckoo.as_keys outside jit, as JAX cuts 64-bit integers to 32"
    checks.instance("keys", keys, Keys, remedy)
    remedy = "pad or join them only with uint32, as jnp.pad does"
    checks.leaves_of_type("keys", keys, "uint32", remedy)
    if keys.low.shape != keys.high.shape:
        raise ValueError("the low and high words of keys must have the same shape")


def from_uint64(values: np.ndarray) -> Keys:
    def to_device(words: np.ndarray) -> Array:
        own = aligned.empty(words.shape, np.uint32)
        own[...] = words
        with jax.ensure_compile_time_eval():
            return jax.device_put(own)

    return jax.tree.map(to_device, views_of(values))


def views_of(values: np.ndarray) -> Keys:
    """Keys whose words are NumPy's views of uint64 `values`."""
    words, keys = np.asarray(values, "<u8")[..., None].view("<u4"), object.__new__(Keys)
    keys._set(low=words[..., 0], high=words[..., 1])
    return keys


def is_on_host(keys: Any) -> bool:
    """Whether NumPy can read every array of a pytree where it lies, in one piece."""

    def is_near(words: Any) -> bool:
        return not isinstance(words, Array) or (
            isinstance(words.device, jax.Device) and words.device.platform == "cpu"
        )

    return not checks.is_traced(keys) and all(map(is_near, jax.tree.leaves(keys)))


def _sign_words(low: Any) -> Any:
    if low.dtype.kind == "u":
        return jnp.zeros_like(low, np.uint32) if checks.is_traced(low) else np.zeros((), np.uint32)
    if narrowing.is_suspect(low):
        if checks.is_traced(low):
            return narrowing.checked_high_words(low)
        narrowing.refuse_negatives(np.asarray(low))
    return -((low if checks.is_traced(low) else np.asarray(low)) < 0).astype(np.int32)


def _word(name: str, value: Any) -> Any:
    value = checks.array(name, value, "iu")
    if value.dtype.itemsize <= 4:
        return value
    if checks.is_traced(value):
        raise ValueError(
            f"{name} must have at most 32 bits when traced, got {value.dtype}; split a 64-bit x "
            "with Keys(x.astype('uint32'), (x >> 32).astype('uint32'))"
        )
    value = np.asarray(value)
    if (outside := value[(value < -(2**31)) | (value >= 2**32)]).size:
        raise ValueError(f"{name} must fit in 32 bits, got {outside[0]}; use as_keys for 64")
    return value

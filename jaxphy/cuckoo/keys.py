"""64-bit keys as pairs of 32-bit words, which JAX does not cut short."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import UInt32

from jaxphy._core import checks
from jaxphy._core.struct import Struct


class Keys(Struct):
    """An array of 64-bit keys, of any shape. It can be indexed, reshaped and scanned over.

    `as_keys` makes them on the host. Inside `jit`, build them from words of up to 32 bits. Pass
    those in as uint32: `jit` cuts int64 to int32, which makes 2³¹ and above negative.

    Args:
        low: The lower 32 bits.
        high: The upper 32 bits. Without them, a key is the value of `low`, sign included.
    """

    low: UInt32[Array, "..."]
    high: UInt32[Array, "..."]

    def __init__(self, low: Any, high: Any = None) -> None:
        low = _word("low", low)
        if high is None:
            high = -(low < 0).astype(np.int32)
        high = _word("high", high)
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
        return jax.tree.map(lambda words: words.reshape(*shape), self)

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
            # NumPy refuses an index out of range, for which JAX would give another key.
            np.broadcast_to(False, self.shape)[jax.device_get(index)]
        return jax.tree.map(lambda words: jnp.asarray(words)[index], self)

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("Keys are not an array, which JAX would cut to 32 bits; use .to_numpy()")


def check_keys(keys: Keys) -> None:
    remedy = "wrap it with cuckoo.as_keys outside jit, as JAX cuts 64-bit integers to 32"
    checks.instance("keys", keys, Keys, remedy)
    remedy = "pad or join them only with uint32, as jnp.pad does"
    checks.leaves_of_type("keys", keys, "uint32", remedy)
    if keys.low.shape != keys.high.shape:
        raise ValueError("the low and high words of keys must have the same shape")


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

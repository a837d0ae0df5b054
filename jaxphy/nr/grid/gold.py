"""The length-31 Gold sequence of TS 38.211 §5.2.1, for a traced seed."""

import functools

import numpy as np
from jax import lax
from jaxtyping import Array, Int32

_WARM_UP = 1600
_TOP_BIT = np.int32(-(2**31))


@functools.cache
def gold_masks(length: int) -> np.ndarray:
    """Return int32 masks such that bit n is the parity of `masks[n] & (c_init | 1 << 31)`.

    The second register is linear in the seed, so running it on the 31 unit seeds at once gives
    the low bits. The first register does not depend on the seed, and takes the top bit.
    """
    first = [1] + [0] * 30
    second = [1 << bit for bit in range(31)]
    for n in range(_WARM_UP + length - 31):
        first.append(first[n + 3] ^ first[n])
        second.append(second[n + 3] ^ second[n + 2] ^ second[n + 1] ^ second[n])
    masks = np.array(first, np.uint32) << 31 | np.array(second, np.uint32)
    return masks[_WARM_UP:].view(np.int32)


def gold_bits(c_init: Int32[Array, "..."], masks: Int32[Array, "..."]) -> Int32[Array, "..."]:
    """The bits that `masks` stand for. The top bit of `c_init` is ignored, as in mod 2³¹."""
    return lax.population_count(masks & (c_init | _TOP_BIT)) & 1

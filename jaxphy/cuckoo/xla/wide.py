"""A key's place, worked out in 64-bit integers, whether or not x64 is on.

The results are those of `Layout`. XLA compiles and runs this several times as fast as 32-bit limbs.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxphy.cuckoo import xxh64
from pallas_kernels.shared.cuckoo.layout import Entry, KeyWords, Layout


def widened(layout: Layout) -> Layout:
    return layout._replace(multiply_high=_multiply_high)


def locate(layout: Layout, keys: KeyWords | Entry) -> Entry:
    """The entries at home, none of which `exists` where masked."""
    if isinstance(keys, Entry):
        return keys
    with jax.enable_x64(True):
        # Without the barrier XLA hashes once for the bucket and again for the tag.
        hashed = lax.optimization_barrier(xxh64.of_words(_wide(keys.high) << 32 | _wide(keys.low)))
        for_bucket, for_tag = hashed.astype(jnp.uint32), (hashed >> 32).astype(jnp.uint32)
    fingerprint = 1 + layout.below(layout.num_fingerprints, for_tag).astype(jnp.uint32)
    home = Entry(layout.below(layout.num_buckets, for_bucket), fingerprint << 1)
    return home if keys.mask is None else home.only_if(keys.mask)


def _multiply_high(value: Array, factor: np.uint32) -> Array:
    with jax.enable_x64(True):
        return (_wide(value) * np.uint64(factor) >> 32).astype(jnp.uint32)


def _wide(word: Array) -> Array:
    return lax.convert_element_type(word, np.uint64)

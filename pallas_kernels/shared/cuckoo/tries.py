"""How long a tag may search for a slot."""

import jax.numpy as jnp
import numpy as np
from jax import Array

FEWEST_TRIES = 4
_MOST_TRIES = 512


def allowed_tries(num_keys: int, num_failures: Array) -> Array:
    """Give up sooner the more searches have failed, so that a call wastes only a few tries a key.

    A key fails only once. Once it has spilled, its further copies have little to gain
    by searching, and must not cut short the searches of other keys.
    """
    share = np.float32(4 * num_keys) / (num_failures.astype(jnp.float32) + np.float32(1e-3))
    return jnp.minimum(jnp.maximum(share, FEWEST_TRIES), _MOST_TRIES).astype(jnp.int32)

"""Input for the front end's benchmarks."""

import jax
import jax.numpy as jnp

from benchmarks import timing

_GAUSSIAN_SIGMA = 32768 * 10 ** (-15 / 20) / 2**0.5


def count() -> int:
    return 2**26 if timing.on_gpu() else 2**20


def gaussian(*shape: int) -> jax.Array:
    """int16 `[*shape, 2]`, with an rms magnitude 15 dB below full scale."""
    parts = jnp.round(_GAUSSIAN_SIGMA * jax.random.normal(jax.random.key(0), (*shape, 2)))
    return jnp.clip(parts, -32768, 32767).astype(jnp.int16)


def corners(*shape: int) -> jax.Array:
    """Every part at a limit of int16, which makes an FFT overflow."""
    return jnp.where(gaussian(*shape) < 0, jnp.int16(-32768), jnp.int16(32767))


def rate(num_samples: int, seconds: float) -> str:
    """In G samples/s."""
    return f"{num_samples / seconds / 1e9:.3g}"

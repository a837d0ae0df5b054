"""A slot received through a channel that cuPHY's default filters suit."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex64, PRNGKeyArray

from jaxphy.nr.grid.group import UeGroup
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
from jaxphy.nr.slot.pilots import dmrs_grid

_PATH_DELAYS = np.linspace(0, 0.8e-6, 9)


@functools.partial(jax.jit, static_argnames="num_antennas")
def simulate_slot(
    key: PRNGKeyArray,
    group: UeGroup,
    num_antennas: int,
    noise_var: float,
    timing_offset: float = 0.0,
    subcarrier_spacing: float = 30e3,
) -> tuple[Complex64[Array, "antenna 14 subcarrier"], Complex64[Array, "antenna layer subcarrier"]]:
    """Return the received DM-RS of one group's allocation, and the channel.

    Each antenna hears each layer at unit power, over nine equal Rayleigh paths within 0.8 µs.
    """
    path_key, noise_key = jax.random.split(key)
    shape = (num_antennas, group.num_layers, len(_PATH_DELAYS))
    gains = jax.random.normal(path_key, shape, jnp.complex64) / math.sqrt(len(_PATH_DELAYS))
    slopes = (_PATH_DELAYS.astype(np.float32) + timing_offset) * subcarrier_spacing
    turns = jnp.outer(slopes, jnp.arange(SUBCARRIERS_PER_PRB * group.num_prb, dtype=jnp.float32))
    paths = jnp.exp(-2j * math.pi * turns.astype(jnp.complex64))
    channel = jnp.matmul(gains, paths, precision=lax.Precision.HIGHEST)

    signal = jnp.sum(channel[:, :, None] * dmrs_grid(group)[None], axis=1)
    noise = jax.random.normal(noise_key, signal.shape, jnp.complex64)
    return signal + jnp.sqrt(noise_var) * noise, channel

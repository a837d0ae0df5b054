"""From estimates at the DM-RS positions to every symbol of the slot."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Complex64

from jaxphy._core import checks
from jaxphy.nr.grid.group import UeGroup, check_group
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT


def interpolate_time(h: ArrayLike, group: UeGroup) -> Complex64[Array, "... 14 subcarrier"]:
    """Spread `[..., position, subcarrier]` estimates over the 14 symbols, as cuPHY's model does.

    Each symbol lies on the line through the two nearest positions, also beyond the first and the
    last. A double symbol counts at its first symbol, and a lone position is held for the slot.
    """
    check_group(group)
    estimates = checks.array("h", h)
    expected = (len(group.dmrs.positions), SUBCARRIERS_PER_PRB * group.num_prb)
    if estimates.shape[-2:] != expected:
        raise ValueError(
            f"h must end in the group's [position, subcarrier] = {expected}, got shape "
            f"{estimates.shape}; pass the `h` of estimate_channel's result"
        )
    return _interpolate(estimates, group.dmrs.positions)


@functools.partial(jax.jit, static_argnames="positions")
def _interpolate(h: Array, positions: tuple[int, ...]) -> Array:
    h = h.astype(jnp.complex64)
    if len(positions) == 1:
        return jnp.repeat(h, SYMBOLS_PER_SLOT, axis=-2)

    edges = (0, *positions[1:-1], SYMBOLS_PER_SLOT)
    segments = []
    for index in range(len(positions) - 1):
        symbols = np.arange(edges[index], edges[index + 1])
        progress = (symbols - positions[index]) / (positions[index + 1] - positions[index])
        weight = lax.expand_dims(progress.astype(np.complex64), (*range(h.ndim - 2), h.ndim - 1))
        before, after = h[..., index, None, :], h[..., index + 1, None, :]
        segments.append((1 - weight) * before + weight * after)
    return jnp.concatenate(segments, axis=-2)

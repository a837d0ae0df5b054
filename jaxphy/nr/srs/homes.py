"""Where on the circle of delays each of the ports that share a comb and a sequence should appear.

A cyclic shift looks like a delay, so each listed port has a home there. Delays are in turns per
subcarrier, in which a cyclic prefix is 0.07.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float32, Int32

EARLY_SHARE = 0.3  # of the gap between two homes, which goes to the later one
_EARLIEST, _LATEST = -0.08, 0.1  # that a port is looked for, from its home
_HOME_WIDTH = 0.003
_CONTESTED = (0.35, 0.7)  # the nearest home's cost over the next one's, as doubt grows


class Homes(NamedTuple):
    """For each cyclic shift, counted from the UE's own."""

    in_use: Bool[Array, " shift"]
    delay: Float32[Array, " shift"]  # at which a port there appears, if it comes when expected

    @property
    def num_ports(self) -> Array:
        return sum(self.in_use.astype(jnp.int32), jnp.int32(0))


class Division(NamedTuple):
    """Of the cells among the homes. A row is a cyclic shift."""

    offsets: Float32[Array, "shift cell"]  # after the home
    nearest: Int32[Array, " cell"]  # −1 where no port is looked for
    second: Int32[Array, " cell"]
    contest: Float32[Array, " cell"]  # from 0 to 1: how well the second would fit too


def find_homes(
    comb: int,
    num_shifts: int,
    is_neighbour: Bool[Array, " other"],
    is_self: Bool[Array, " other"],
    shifts: Int32[Array, " other"],
    delays: Float32[Array, " other"],
    own_delay: Float32[Array, ""],
) -> Homes:
    """From the other ports' cyclic shifts, counted from the UE's own, and their expected delays.

    The ports of a UE share one profile, so each port's neighbours are among the others. Those that
    appear within half a shift of each other share a home.
    """
    place = shifts + (own_delay - delays) * (comb * num_shifts)
    place -= num_shifts * jnp.round(place / num_shifts)
    nearest = jnp.round(place)
    nearest = jnp.where((nearest == 0) & ~is_self, jnp.where(place < 0, -1, 1), nearest)
    shift = np.arange(num_shifts, dtype=np.float32)
    lives = is_neighbour & (nearest % num_shifts == shift[:, None])
    count = jnp.sum(lives, axis=1, dtype=jnp.float32)
    place = jnp.sum(jnp.where(lives, place - nearest, 0), axis=1) / jnp.maximum(count, 1) + shift
    return Homes((count > 0) | (shift == 0), own_delay - place / (comb * num_shifts))


def divide(comb: int, delays: Array | np.ndarray, homes: Homes) -> Division:
    period = 1 / comb
    offsets = _LATEST - wrap(_LATEST + homes.delay[:, None] - delays, period)
    cost = jnp.maximum(-offsets / EARLY_SHARE, offsets / (1 - EARLY_SHARE))
    cost = jnp.where(homes.in_use[:, None] & (offsets > _EARLIEST), cost, 1)
    least = next_least = jnp.ones(len(delays), jnp.float32)
    nearest = second = jnp.full(len(delays), -1, jnp.int32)
    # Unrolled, as each reduction would be a kernel of its own on a GPU.
    for shift, own in enumerate(cost):
        second = jnp.where(own < least, nearest, jnp.where(own < next_least, shift, second))
        nearest = jnp.where(own < least, shift, nearest)
        least, next_least = jnp.minimum(least, own), jnp.clip(own, least, next_least)
    contest = jnp.where(second < 0, 0, ramp((least + 1e-3) / (next_least + 1e-3), *_CONTESTED))
    return Division(offsets, nearest, second, contest)


def near_homes(homes: Homes, division: Division) -> Float32[Array, " cell"]:
    """From 0 to 1: whether a port that is on time, with a short channel, has an echo there."""
    shape = bell(division.offsets, _HOME_WIDTH) ** 2
    return jnp.where(homes.in_use[:, None], shape, 0).max(axis=0)


def is_row(division: Division, shifts: Int32[Array, " cell"]) -> Bool[Array, "shift cell"]:
    return shifts == np.arange(len(division.offsets), dtype=np.int32)[:, None]


def of_rows(shifts: Int32[Array, " cell"], values: Float32[Array, "shift #cell"]) -> Array:
    """For each cell, the value in its row, or 0 for row −1."""
    return sum((jnp.where(shifts == i, row, 0) for i, row in enumerate(values)), jnp.float32(0))


def wrap(delay: Array, period: float) -> Array:
    """`delay % period`, which takes a GPU a loop."""
    return delay - period * jnp.floor(delay / period)


def ramp(value: Array, low: float, high: float) -> Array:
    return jnp.clip((value - low) / (high - low), 0, 1)


def soft_step(ratio: Array, order: int) -> Array:
    """From 0 to 1, and a half at a ratio of 1. The limit keeps the gradient within float32."""
    odds = jnp.minimum(ratio, 10 ** (12 / order)) ** order
    return odds / (1 + odds)


def bell(distance: Array, width: Array | float) -> Array:
    return 1 / (1 + (distance / width) ** 2)

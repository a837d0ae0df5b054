"""Successive-cancellation list decoding in XLA, with the min-sum rule.

A path is kept as the channel's levels, with the signs flipped wherever its decisions so far encode
to a one. Seen that way all its earlier inputs are zeros, frozen or not. So one descent through the
code's tree gives both the next input's level and the path's discrepancy, and frozen inputs need no
step. No shape depends on the code.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int32

from jaxphy._core.batching import most_of_entries
from jaxphy.nr.coding.packed import WIDTH, take
from pallas_kernels.shared import polar
from pallas_kernels.shared.polar import LIST_SIZE
from pallas_kernels.shared.sizes import ceil_div
from pallas_kernels.shared.transforms import varying_like


class Survivors(NamedTuple):
    """The best path that passes the CRC, or else the best of all."""

    message: Int32[Array, "segment element"]  # packed, the first bit on top
    discrepancy: Int32[Array, " segment"]
    crc_ok: Bool[Array, " segment"]


class _Paths(NamedTuple):
    """Sorted, the best first."""

    levels: Int32[Array, "path width"]
    message: Int32[Array, "path element"]
    checks: Int32[Array, " path"]
    discrepancy: Int32[Array, " path"]
    num_bits: Int32[Array, ""]


def decode_lists(
    levels: Int32[Array, "segment width"],
    steps: Int32[Array, "segment step"],
    num_steps: Int32[Array, " segment"],
) -> Survivors:
    return jax.vmap(_decode)(*varying_like((levels, steps, num_steps), (levels, steps, num_steps)))


def _decode(levels: Array, steps: Array, num_steps: Array) -> Survivors:
    def advance(number: Array, paths: _Paths) -> _Paths:
        extended = _extend(paths, take(steps, number))
        return jax.tree.map(lambda x, y: jnp.where(number < num_steps, x, y), extended, paths)

    start = _Paths(
        levels=jnp.broadcast_to(levels, (LIST_SIZE, len(levels))),
        message=jnp.zeros((LIST_SIZE, ceil_div(len(steps), WIDTH)), jnp.int32),
        checks=jnp.full(LIST_SIZE, polar.DEAD, jnp.int32).at[0].set(0),
        discrepancy=jnp.zeros(LIST_SIZE, jnp.int32),
        num_bits=jnp.int32(0),
    )
    count = most_of_entries(num_steps)
    paths = lax.fori_loop(jnp.int32(0), count, advance, varying_like(start, levels))
    crc_ok = ~polar.has_failed(paths.checks)
    best = lax.argmax(crc_ok, 0, jnp.int32)
    return Survivors(*(take(x, best) for x in (paths.message, paths.discrepancy, crc_ok)))


def _extend(paths: _Paths, step: Array) -> _Paths:
    """Give each path both values of the next input, and keep the better half."""
    position = polar.position_of(step)
    level, so_far = _descend(paths.levels, position)
    path, bit = (lax.broadcasted_iota(jnp.int32, (LIST_SIZE, 2), axis) for axis in (0, 1))
    checks = polar.checks_after(paths.checks[:, None], step, bit)
    discrepancy = so_far[:, None] + polar.against_zero((1 - 2 * bit) * level)
    keys = jnp.sort(polar.key_of(discrepancy, checks, path, bit).ravel(), stable=False)
    discrepancy, path, bit = polar.split_key(keys[:LIST_SIZE])

    is_reached = lax.broadcasted_iota(jnp.int32, paths.levels.shape, 1) & ~position == 0
    levels = take(paths.levels, path)
    is_next = lax.broadcasted_iota(jnp.int32, paths.message.shape, 1) == paths.num_bits >> 5
    new_bit = bit * polar.num_message_bits(step) << (~paths.num_bits & WIDTH - 1)
    return _Paths(
        levels=jnp.where(is_reached & (bit[:, None] == 1), -levels, levels),
        message=take(paths.message, path) | jnp.where(is_next, new_bit[:, None], 0),
        checks=take(checks, path, bit),
        discrepancy=discrepancy,
        num_bits=paths.num_bits + polar.num_message_bits(step),
    )


def _descend(levels: Array, position: Array) -> tuple[Array, Array]:
    """The level of an input if all before it are zeros, and the discrepancy of those zeros."""
    discrepancy = jnp.zeros(LIST_SIZE, jnp.int32)
    while (half := levels.shape[1] // 2) > 0:
        first, second = levels[:, :half], levels[:, half:]
        earlier, is_later = polar.sum_of_two(first, second), position & half != 0
        passed = polar.against_zero(earlier).sum(axis=1, dtype=jnp.int32)
        discrepancy += jnp.where(is_later, passed, 0)
        levels = jnp.where(is_later, first + second, earlier)
    return levels, discrepancy

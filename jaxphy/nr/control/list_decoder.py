"""Successive-cancellation list decoding in XLA, with the min-sum rule.

A path sees the channel's levels with the signs flipped wherever its decisions so far encode to a
one. Seen that way all its earlier inputs are zeros, frozen or not. So one descent through the
code's tree gives both the next input's level and the path's discrepancy, and frozen inputs need no
step. The descent's upper part is the same for a *run* of 32 inputs, and is done once for those.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int32

from jaxphy._core.batching import any_entry, most_of_entries
from jaxphy.nr.coding.packed import WIDTH, take
from pallas_kernels.shared import polar
from pallas_kernels.shared.polar import LIST_SIZE, RUN_LENGTH
from pallas_kernels.shared.sizes import ceil_div
from pallas_kernels.shared.transforms import varying_like


class Survivors(NamedTuple):
    """The best path that passes the CRC, or else the best of all."""

    message: Int32[Array, "segment element"]  # packed, the first bit on top
    discrepancy: Int32[Array, " segment"]
    crc_ok: Bool[Array, " segment"]


class _Paths(NamedTuple):
    """Sorted, the best first."""

    levels: Int32[Array, "path column"]  # at the root of the current run's tree
    before_run: Int32[Array, " path"]  # discrepancy
    flips: Int32[Array, "path column"]  # the codeword so far, a bit for each row of 32
    message: Int32[Array, "path element"]
    checks: Int32[Array, " path"]
    discrepancy: Int32[Array, " path"]
    num_bits: Int32[Array, ""]


def decode_lists(
    levels: Int32[Array, "segment width"],
    steps: Int32[Array, "segment step"],
    num_steps: Int32[Array, " segment"],
) -> Survivors:
    operands = levels, steps, num_steps
    return jax.vmap(_decode)(*varying_like(operands, operands))


def _decode(channel: Array, steps: Array, num_steps: Array) -> Survivors:
    def advance(number: Array, paths: _Paths) -> _Paths:
        step = take(steps, number)
        run, previous = (polar.run_of(x) for x in (step, take(steps, number - 1)))
        levels, before_run = lax.cond(
            any_entry((number == 0) | (run != previous)),
            lambda: _enter_run(channel, paths.flips, run),
            lambda: (paths.levels, paths.before_run),
        )
        extended = _extend(paths._replace(levels=levels, before_run=before_run), step)
        return jax.tree.map(lambda x, y: jnp.where(number < num_steps, x, y), extended, paths)

    zeros, columns = jnp.zeros(LIST_SIZE, jnp.int32), jnp.zeros((LIST_SIZE, RUN_LENGTH), jnp.int32)
    message = jnp.zeros((LIST_SIZE, ceil_div(len(steps), WIDTH)), jnp.int32)
    checks = zeros.at[1:].set(polar.DEAD)
    start = _Paths(columns, zeros, columns, message, checks, zeros, jnp.int32(0))
    count = most_of_entries(num_steps)
    paths = lax.fori_loop(jnp.int32(0), count, advance, varying_like(start, channel))
    crc_ok = ~polar.has_failed(paths.checks)
    best = lax.argmax(crc_ok, 0, jnp.int32)
    return Survivors(*(take(x, best) for x in (paths.message, paths.discrepancy, crc_ok)))


def _enter_run(channel: Array, flips: Array, run: Array) -> tuple[Array, Array]:
    rows = channel.reshape(1, -1, RUN_LENGTH)
    signs = 1 - 2 * (flips[:, None] >> lax.broadcasted_iota(jnp.int32, rows.shape, 1) & 1)
    return _descend((signs * rows).reshape(LIST_SIZE, -1), run * RUN_LENGTH, RUN_LENGTH)


def _extend(paths: _Paths, step: Array) -> _Paths:
    """Give each path both values of the next input, and keep the better half."""
    position = polar.position_of(step)
    level, in_run = _descend(paths.levels, position, 1)
    path, bit = (lax.broadcasted_iota(jnp.int32, (LIST_SIZE, 2), axis) for axis in (0, 1))
    checks = polar.checks_after(paths.checks[:, None], step, bit)
    discrepancy = (paths.before_run + in_run)[:, None] + polar.against_zero((1 - 2 * bit) * level)
    keys = jnp.sort(polar.key_of(discrepancy, checks, path, bit).ravel(), stable=False)
    discrepancy, path, bit = polar.split_key(keys[:LIST_SIZE])

    # The input reaches the bits whose column and row have ones only where its position has.
    index = jnp.arange(RUN_LENGTH, dtype=jnp.int32)
    flip = jnp.where(index[None] & ~position == 0, bit[:, None], 0)
    rows = lax.reduce_or(jnp.where(index & ~polar.run_of(step) == 0, 1 << index, 0), (0,))
    is_next = lax.broadcasted_iota(jnp.int32, paths.message.shape, 1) == paths.num_bits >> 5
    new_bit = bit * polar.num_message_bits(step) << (~paths.num_bits & WIDTH - 1)
    return _Paths(
        levels=(1 - 2 * flip) * take(paths.levels, path),
        before_run=take(paths.before_run, path),
        flips=take(paths.flips, path) ^ flip * rows,
        message=take(paths.message, path) | jnp.where(is_next, new_bit[:, None], 0),
        checks=take(checks, path, bit),
        discrepancy=discrepancy,
        num_bits=paths.num_bits + polar.num_message_bits(step),
    )


def _descend(levels: Array, position: Array, width: int) -> tuple[Array, Array]:
    """The levels of the subtree of some width that holds an input, if all inputs before that tree
    are zeros, and the discrepancy of those zeros.
    """
    discrepancy = jnp.zeros_like(levels[:, 0])
    while (half := levels.shape[1] // 2) >= width:
        first, second = levels[:, :half], levels[:, half:]
        earlier, is_later = polar.sum_of_two(first, second), position & half != 0
        passed = polar.against_zero(earlier).sum(axis=1, dtype=jnp.int32)
        discrepancy += jnp.where(is_later, passed, 0)
        levels = jnp.where(is_later, first + second, earlier)
    return levels, discrepancy

"""List decoding of a polar code, with a block for each segment and a warp for each path.

The steps are those of the XLA version. Lane j holds bits j, j + 32, ... of the codeword, so a
descent through the code's tree runs first through its registers, and then across the warp. The
first part is the same for all 32 inputs of a *run*, and is done once for those.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels import lanes, launch
from pallas_kernels.shared import polar
from pallas_kernels.shared.polar import LIST_SIZE
from pallas_kernels.shared.sizes import LANES_PER_WARP, ceil_div
from pallas_kernels.shared.transforms import Shape, batchable

_NUM_LANES = LIST_SIZE * LANES_PER_WARP
_NUM_CANDIDATES = 2 * LIST_SIZE
_VECTOR = 4


class _Path(NamedTuple):
    """A lane's share."""

    level: Array  # at the root of the current run's tree, as if all decisions were zeros
    before_run: Array  # discrepancy
    flips: Array  # the codeword so far, a bit for each register
    message: Array  # one element


class _Exchange(NamedTuple):
    """Shared memory. Each array has two halves for steps in turn, so a step needs one barrier."""

    paths: Any
    keys: Any
    checks: Any


class _State(NamedTuple):
    path: _Path
    checks: Array
    discrepancy: Array
    num_bits: Array
    run: Array
    step: Array


def decode_lists(levels: Array, steps: Array, num_steps: Array) -> tuple[Array, ...]:
    """The message, discrepancy and CRC's verdict of each segment, as the XLA version gives them."""
    count, num_elements = len(levels), ceil_div(steps.shape[1], 32)
    results = [((count, num_elements), jnp.int32), ((count,), jnp.int32), ((count,), jnp.bool_)]
    shared = _Exchange(_NUM_LANES * len(_Path._fields), _NUM_CANDIDATES, _NUM_CANDIDATES)

    def start(batch: Shape, *operands: Array) -> tuple[Array, ...]:
        return launch.run(
            _decode,
            operands,
            [jax.ShapeDtypeStruct(*result) for result in results],
            batch=batch,
            num_blocks=count,
            num_lanes=_NUM_LANES,
            shared=[jax.ShapeDtypeStruct((2 * size,), jnp.int32) for size in shared],
            name="decode_polar",
        )

    return batchable(start)(levels, steps, num_steps)


def _decode(segment: Array, *refs: Any) -> None:
    levels, steps, num_steps, messages, discrepancies, crc_ok, *shared = refs
    exchange, lane, max_steps = _Exchange(*shared), lanes.lane_in_warp(), steps.shape[1]
    rows = LANES_PER_WARP * lanes.iota((levels.shape[1] // LANES_PER_WARP,))
    channel = lanes.gather(levels.at[segment], rows + lane)

    def load_step(number: Array) -> Array:
        return lanes.gather(steps.at[segment], lanes.spread(jnp.minimum(number, max_steps - 1)))

    def advance(number: Array, state: _State) -> _State:
        following = load_step(number + 1)  # It arrives while this step runs.
        run = polar.run_of(state.step)
        path = lanes.branch(
            run != state.run, lambda: _enter_run(state.path, channel, run), lambda: state.path
        )
        extended = _extend(state._replace(path=path, run=run), exchange, number & 1)
        return extended._replace(step=following)

    zero = lanes.spread(jnp.int32(0))
    checks = polar.DEAD * jnp.minimum(lanes.warp_index(), 1)
    start = _State(_Path(*[zero] * 4), checks, zero, zero, zero - 1, load_step(jnp.int32(0)))
    state = lanes.loop(jnp.minimum(lanes.scalar(num_steps, segment), max_steps), advance, start)

    is_best = _is_first_to_pass(state.checks, exchange.keys)
    is_stored = is_best & (lane < messages.shape[1])
    lanes.scatter(messages.at[segment], lane, state.path.message, is_stored)
    lanes.scatter(discrepancies, segment, state.discrepancy, is_best & (lane == 0))
    lanes.scatter(crc_ok, segment, ~polar.has_failed(state.checks), is_best & (lane == 0))


def _enter_run(path: _Path, channel: Array, run: Array) -> _Path:
    """Descend through the registers."""
    levels = channel * (1 - 2 * (path.flips >> lanes.iota(channel.shape[:1]) & 1))
    discrepancy = jnp.zeros_like(run)
    while (half := len(levels) // 2) > 0:
        first, second = lanes.unstack(lanes.rearrange(lambda _, x: x.reshape(2, -1), levels))
        earlier, is_later = polar.sum_of_two(first, second), run & half != 0
        discrepancy += lanes.choose(is_later, lanes.fold(jnp.add, polar.against_zero(earlier)), 0)
        levels = lanes.choose(is_later, first + second, earlier)
    return path._replace(level=lanes.unstack(levels)[0], before_run=discrepancy)


def _descend_in_run(path: _Path, position: Array) -> tuple[Array, Array]:
    """Across the warp. All lanes get the input's level, and the path's discrepancy before it."""
    lane, level, discrepancy = lanes.lane_in_warp(), path.level, path.before_run
    for half in (16, 8, 4, 2, 1):
        other = lanes.shuffle(level, lane ^ half)
        earlier, is_later = polar.sum_of_two(level, other), position & half != 0
        discrepancy += lanes.choose(is_later & (lane < half), polar.against_zero(earlier), 0)
        level = lanes.choose(is_later, level + other, earlier)
    return level, lanes.warp_total("add", discrepancy)


def _extend(state: _State, exchange: _Exchange, half: Array) -> _State:
    """Each warp offers its path with both bits, and takes over the candidate of its own rank."""
    lane, warp, position = lanes.lane_in_warp(), lanes.warp_index(), polar.position_of(state.step)
    first_lane, first_candidate = _NUM_LANES * half, _NUM_CANDIDATES * half
    own = _VECTOR * (first_lane + lanes.lane_index())
    lanes.scatter_vector(exchange.paths, own, state.path)
    level, so_far = _descend_in_run(state.path, position)
    bit = lane & 1
    checks = polar.checks_after(state.checks, state.step, bit)
    key = polar.key_of(so_far + polar.against_zero((1 - 2 * bit) * level), checks, warp, bit)
    lanes.scatter(exchange.checks, first_candidate + 2 * warp + bit, checks, lane < 2)
    lanes.scatter(exchange.keys, first_candidate + 2 * warp + bit, key, lane < 2)
    _wait_for_all_paths()

    discrepancy, parent, bit = polar.split_key(_key_of_rank(exchange.keys, first_candidate, warp))
    taken = _VECTOR * (first_lane + LANES_PER_WARP * parent + lane)
    path = _Path(*lanes.gather_vector(exchange.paths, taken, _VECTOR))
    # The input reaches the bits whose lane and register have ones only where its position has.
    flip = lanes.choose(lane & ~position == 0, bit, 0)
    registers = lanes.ballot(lane & ~state.run == 0).astype(jnp.int32)
    is_message = polar.num_message_bits(state.step)
    new_bit = lanes.choose(lane == state.num_bits >> 5, bit * is_message, 0)
    return state._replace(
        path=path._replace(
            level=(1 - 2 * flip) * path.level,
            flips=path.flips ^ flip * registers,
            message=path.message | new_bit << (~state.num_bits & 31),
        ),
        checks=lanes.gather(exchange.checks, first_candidate + 2 * parent + bit),
        discrepancy=discrepancy,
        num_bits=state.num_bits + is_message,
    )


def _key_of_rank(keys: Any, first: Array, rank: Array) -> Array:
    """Each lane counts the keys below one of them. No two are equal."""
    own = lanes.gather(keys, first + (lanes.lane_index() & _NUM_CANDIDATES - 1))
    starts = first + _VECTOR * lanes.iota((_NUM_CANDIDATES // _VECTOR,))
    parts = lanes.gather_vector(keys, starts, _VECTOR)
    is_below = lanes.choose(lanes.stack(parts) < own, 1, 0)
    count = lanes.fold(jnp.add, lanes.fold(jnp.add, is_below))
    return lanes.warp_total("max", lanes.choose(count == rank, own, 0))


def _is_first_to_pass(checks: Array, scratch: Any) -> Array:
    """Whether this warp has the best path that passes the CRC, or else the best of all."""
    order = lanes.choose(polar.has_failed(checks), LIST_SIZE, 0) + lanes.warp_index()
    _wait_for_all_paths()
    lanes.scatter(scratch, lanes.warp_index(), order, lanes.lane_in_warp() == 0)
    _wait_for_all_paths()
    return lanes.warp_all(order <= lanes.gather(scratch, lanes.lane_index() & LIST_SIZE - 1))


def _wait_for_all_paths() -> None:
    lanes.team_barrier(jnp.int32(0), jnp.int32(_NUM_LANES))

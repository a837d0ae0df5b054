"""Layered min-sum decoding. A block takes two code words, and a lane one check at a time.

The core's beliefs stay in shared memory. What the checks remember would not fit beside them, so it
goes to global memory, where each lane reads back only what it wrote.
"""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pallas_kernels import lanes, launch
from pallas_kernels.launch import LANES_PER_BLOCK, WARPS_PER_BLOCK
from pallas_kernels.ldpc import checks
from pallas_kernels.ldpc.code import Code, Effort, Layers
from pallas_kernels.sizes import ceil_div


class _Refs(NamedTuple):
    channel: Any  # [column, z]
    edges: Any  # [edge, 2] in the order of the schedule: where the column starts, and its shift
    result: Any  # [message column, z]
    counts: Any  # [2]
    memory: Any  # [row, word, round, lane] for each degree in turn
    beliefs: Any  # shared: [core column, z]
    votes: Any  # shared: [warp]


def decode(code: Code, effort: Effort, levels: Array) -> tuple[Array, Array]:
    """From int16 `[word, n]`, return the message bits' levels and each word's iterations."""
    num_words, length = levels.shape
    num_pairs = ceil_div(num_words, 2)
    # An odd word out is paired with one that settles at once.
    even = jnp.pad(levels, ((0, num_words % 2), (0, 0)), constant_values=1)
    halves = even.astype(jnp.float16)
    wide = lax.bitcast_convert_type(halves, jnp.uint16).astype(jnp.uint32)
    low, high = jnp.unstack(wide.reshape(num_pairs, 2, length), axis=1)

    order = np.concatenate([layers.rows for layers in code.schedule])
    edges = [(code.lifting_size * column, shift) for r in order for column, shift in code.rows[r]]
    memory_size = sum(len(layers.rows) * _memory_per_row(code, layers) for layers in code.schedule)
    result, counts, _ = launch.run(
        functools.partial(_decode_pair, code, effort),
        [low | high << 16, np.array([edges], np.int32)],
        [
            jax.ShapeDtypeStruct((code.num_message_bits,), jnp.uint32),
            jax.ShapeDtypeStruct((2,), jnp.int32),
            jax.ShapeDtypeStruct((memory_size,), jnp.uint32),
        ],
        batch=(num_pairs,),
        num_blocks=1,
        shared=[
            jax.ShapeDtypeStruct((code.num_core_columns * code.lifting_size,), jnp.uint32),
            jax.ShapeDtypeStruct((WARPS_PER_BLOCK,), jnp.uint32),
        ],
        name="decode_ldpc",
    )
    apart = (result[:, None] >> np.array([[[0], [16]]], np.uint32)).astype(jnp.uint16)
    beliefs = lax.bitcast_convert_type(apart, jnp.float16).astype(jnp.int16)
    beliefs = beliefs.reshape(2 * num_pairs, code.num_message_bits)
    return beliefs[:num_words], counts.ravel()[:num_words]


def _num_rounds(code: Code) -> int:
    return ceil_div(code.lifting_size, LANES_PER_BLOCK)


def _memory_per_row(code: Code, layers: Layers) -> int:
    return checks.memory_size(layers.columns.shape[1]) * _num_rounds(code) * LANES_PER_BLOCK


def _decode_pair(code: Code, effort: Effort, _: Array, *all_refs: Any) -> None:
    refs = _Refs(*all_refs)
    _in_chunks(
        refs.beliefs.shape[0],
        lambda i, ok: lanes.scatter(refs.beliefs, i, lanes.gather(refs.channel, i, ok), ok),
    )
    lanes.barrier()

    # Facts about the two words are kept in their sign bits.
    def iterate(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        count, active = carry
        unsettled, first_edge, first_memory = lanes.spread(jnp.uint32(0)), 0, 0
        for layers in code.schedule:
            update = functools.partial(
                _update_row, code, refs, layers, first_edge, first_memory, count > 0
            )
            unsettled = lanes.loop(len(layers.rows), update, unsettled)
            first_edge += len(layers.rows) * len(code.rows[layers.rows[0]])
            first_memory += len(layers.rows) * _memory_per_row(code, layers)

        count += 1
        staying = active & _in_any_lane(refs.votes, unsettled) if effort.early_stop else active
        staying = jnp.where(count < effort.num_iterations, staying, jnp.uint32(0))
        leaving = active ^ staying
        lanes.if_any(leaving != 0, lambda _: _report(refs, active, leaving, count), None)
        return count, staying

    start = lanes.spread(jnp.int32(0)), lanes.spread(jnp.uint32(checks.SIGNS))
    lanes.while_any(lambda carry: carry[1] != 0, iterate, start)


def _update_row(
    code: Code,
    refs: _Refs,
    layers: Layers,
    first_edge: int,
    first_memory: int,
    remembers: Array,
    row: Array,
    unsettled: Array,
) -> Array:
    """Set a word's sign bit in `unsettled` if a check fails, or a bit flips or ends at zero."""
    size, num_rounds, degree = code.lifting_size, _num_rounds(code), layers.columns.shape[1]
    lane, num_words = lanes.lane_index(), checks.memory_size(degree)
    edge = first_edge + row * (degree + layers.have_own_column)
    starts, shifts = lanes.gather_vector(refs.edges, 2 * (edge + lanes.iota((degree,))), 2)

    # All rounds' reads of global memory go first, so that they are waited for once.
    own_memory = first_memory + row * _memory_per_row(code, layers) + lane
    slots = LANES_PER_BLOCK * np.arange(num_words * num_rounds).reshape(num_words, num_rounds)
    queues = lanes.gather_changing(refs.memory, own_memory + lanes.constants(slots.T), 1, remembers)
    if layers.have_own_column:
        each_z = lane + LANES_PER_BLOCK * lanes.iota((num_rounds, 1))
        own_start = lanes.gather(refs.edges, 2 * (edge + degree))
        queues.append(lanes.gather(refs.channel, own_start + each_z, _below(each_z, size)))

    def update_check(round_: Array, carry: tuple[list[Array], Array]) -> tuple[list[Array], Array]:
        queues, unsettled = carry
        memory, *own = (lanes.rearrange(lambda _, x: x[0], queue) for queue in queues)
        z = lane + LANES_PER_BLOCK * round_
        exists = _below(z, size)
        turned = (shifts + z).astype(jnp.uint32)
        places = starts + jnp.minimum(turned, turned - size).astype(jnp.int32)

        before = lanes.gather(refs.beliefs, places, exists)
        inputs = lanes.on_halves("subtract", before, checks.recall(memory, degree))
        inputs = lanes.rearrange(lambda xp, *parts: xp.concatenate(parts), inputs, *own)
        messages, memory = checks.update(inputs, code.max_level, degree)
        after = lanes.on_halves("add", inputs, messages)
        in_core = lanes.rearrange(lambda _, x: x[:degree], after)
        lanes.scatter(refs.beliefs, places, in_core, exists)
        slot = own_memory + LANES_PER_BLOCK * round_ + lanes.constants(slots[:, 0])
        lanes.scatter(refs.memory, slot, memory)

        doubts = before ^ in_core
        if not layers.have_own_column:
            doubts |= lanes.on_halves("multiply_add", after, after, -0.5)
        found = lanes.fold(operator.xor, after) | lanes.fold(operator.or_, doubts)
        unsettled |= found if exists is None else jnp.where(exists, found, jnp.uint32(0))
        advanced = [lanes.rearrange(lambda xp, x: xp.roll(x, -1, axis=0), q) for q in queues]
        return advanced, unsettled

    _, unsettled = lanes.loop(num_rounds, update_check, (queues, unsettled))
    lanes.barrier()
    return unsettled


def _in_any_lane(votes: Any, bits: Array) -> Array:
    in_warp = lanes.warp_reduce(operator.or_, bits)
    lanes.scatter(votes, lanes.warp_index(), in_warp, lanes.lane_in_warp() == 0)
    lanes.barrier()
    return lanes.fold(operator.or_, lanes.gather(votes, lanes.iota((WARPS_PER_BLOCK,))))


def _report(refs: _Refs, active: Array, leaving: Array, count: Array) -> None:
    """Write the result of the active words. One that left earlier keeps what it had then."""
    frozen = ((active ^ checks.SIGNS) >> 15) * 0xFFFF

    def merge(index: Array, exists: Array) -> None:
        (kept,) = lanes.gather_changing(refs.result, index, 1, exists & (frozen != 0))
        fresh = lanes.gather(refs.beliefs, index, exists)
        lanes.scatter(refs.result, index, kept & frozen | fresh & ~frozen, exists)

    _in_chunks(refs.result.shape[0], merge)
    half = lanes.lane_index() & 1
    leaves = (leaving >> (15 + 16 * half).astype(jnp.uint32)) & 1 == 1
    lanes.scatter(refs.counts, half, count, leaves & (lanes.lane_index() < 2))
    lanes.barrier()


def _in_chunks(length: int, step: Any) -> None:
    """Call `step(indices, exist)` to cover a range, with several loads in flight."""
    depth = min(16, ceil_div(length, LANES_PER_BLOCK))

    def take(chunk: Array, _: None) -> None:
        index = lanes.lane_index() + LANES_PER_BLOCK * (depth * chunk + lanes.iota((depth,)))
        step(index, index < length)

    lanes.loop(ceil_div(length, depth * LANES_PER_BLOCK), take, None)


def _below(z: Array, size: int) -> Array | None:
    return z < size if size % LANES_PER_BLOCK else None

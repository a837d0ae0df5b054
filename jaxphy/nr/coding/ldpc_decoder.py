"""What the decoder's kernel does, in XLA. It takes as many words at a time as fit in its lanes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int32

from jaxphy.nr.coding import crc, min_sum
from jaxphy.nr.coding.layout import Layout
from jaxphy.nr.coding.packed import WIDTH, put, take
from jaxphy.nr.coding.rate_recovery import keep, quantize, recover
from jaxphy.nr.coding.side_by_side import SideBySide
from pallas_kernels.shared.ldpc.code import (
    CODE_BLOCK_CRC,
    CODE_BLOCK_CRC_LENGTH,
    LONG_BLOCK_CRC,
    MAX_LIFTING_SIZE,
    CrcTables,
    Effort,
    Findings,
    Word,
    num_message_columns,
)
from pallas_kernels.shared.sizes import ceil_div
from pallas_kernels.shared.transforms import varying_like

# A CPU is fastest on what fits in its caches, and anything else on as much as possible.
_CPU_LANES = MAX_LIFTING_SIZE
_OTHER_LANES = 1024 * MAX_LIFTING_SIZE


class _Result(NamedTuple):
    """A word as it was when it stopped, in each of its lanes."""

    is_one: Bool[Array, "column lane"]
    outcome: Int32[Array, " lane"]  # as in `Findings`
    sum_of_terms: Int32[Array, " lane"]  # for the transport block's CRC


@jax.numpy_rank_promotion("allow")
def decode(
    powers: CrcTables,
    effort: Effort,
    remembers_passes: bool,
    may_combine: bool,
    layout: Layout,
    words: Int32[Array, "word field"],
    llr: Array,
    flips: Array,
    soft: Array,
    findings: Findings,
) -> tuple[Array, Findings]:
    """Return the new `soft` and `findings`. Words come in the layout's order."""
    capacities = layout.capacities
    most = _CPU_LANES if jax.default_backend() == "cpu" else _OTHER_LANES
    widest = capacities.max_lifting_size
    lane = jnp.arange(min(ceil_div(most, widest), len(words)) * widest, dtype=jnp.int32)

    def decode_some(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        first, soft, bits, reports = carry
        leader = Word(*take(words, first))
        num_words = jnp.minimum(
            len(lane) // leader.lifting_size, take(layout.code_ends, first) - first
        )
        z, index = jnp.divmod(lane, num_words)
        word = Word(*lax.optimization_barrier(tuple(take(words, first + index).T)))
        lanes = SideBySide(word, z, num_words, capacities.largest_graph)
        position = lanes.message_positions

        has_passed = jnp.zeros_like(lanes.exist)
        if remembers_passes:
            # A word that has passed has its message in its buffer, as infinities.
            has_passed = lanes.exist & (word.combines != 0) & jnp.isinf(take(soft, word.first_soft))
        is_fresh = lanes.exist & ~has_passed
        recovered = recover(lanes, llr, flips, soft if may_combine else None, is_fresh)
        soft, levels = keep(lanes, recovered, soft, is_fresh), quantize(lanes, recovered)
        if remembers_passes:
            signs = jnp.sign(take(soft, word.first_soft + position)).astype(jnp.int16)
            levels = levels.at[: len(signs)].set(jnp.where(has_passed, signs, levels[: len(signs)]))

        levels = lax.optimization_barrier(levels)
        code = min_sum.lift(leader, recovered.num_columns, lanes)
        is_one, outcome, sum_of_terms = _converge(
            lanes, code, levels, powers.terms, effort, has_passed, recovered.spoiled
        )
        bit = word.first_bit + position
        ones = (is_one & lanes.exist & (position < word.num_bits)).astype(jnp.uint32)
        bits = bits.at[bit >> 5].add(ones << (~bit & WIDTH - 1).astype(jnp.uint32), mode="drop")
        if remembers_passes:
            keeps = lanes.exist & (outcome & 1 == 1) & (word.first_soft >= 0)
            certain = jnp.where(is_one, -jnp.inf, jnp.inf)
            soft = put(
                soft, word.first_soft + position, certain, keeps & (position < word.message_length)
            )
        reports = put(reports, first + index, jnp.stack([outcome, sum_of_terms], axis=-1), z == 0)
        return first + num_words, soft, bits, reports

    start = jnp.int32(0), soft, findings.bits, jnp.zeros((len(words), 2), jnp.int32)
    start = varying_like(start, (words, llr, flips, soft))
    _, soft, bits, reports = lax.while_loop(
        lambda c: c[0] < layout.num_code_blocks, decode_some, start
    )

    word, (outcomes, sums) = Word(*words.T), reports.T
    # A lone word's own CRC is the block's.
    sums = jnp.where(word.crc == CODE_BLOCK_CRC, sums, 0)
    shares = crc.times_power(sums, jnp.full_like(sums, LONG_BLOCK_CRC), word.crc_exponent, powers)
    failures = findings.syndromes.at[word.row].min((~outcomes & 1) << 31, mode="drop")
    syndromes = failures | crc.sum_by_row(shares, word.row, len(failures))
    return soft, Findings(bits, findings.outcomes.at[word.number].set(outcomes), syndromes)


class _Progress(NamedTuple):
    memory: min_sum.Memory
    num_iterations: Int32[Array, ""]
    due: Bool[Array, " lane"]  # to have the CRC checked


def _converge(
    lanes: SideBySide,
    code: min_sum.Code,
    levels: Array,
    terms: Any,
    effort: Effort,
    has_passed: Array,
    spoiled: Array,
) -> _Result:
    num_columns = num_message_columns(lanes.largest_graph)

    def examine(carry: tuple[Array, _Progress, _Result]) -> tuple[Array, _Progress, _Result]:
        active, progress, result = carry

        def iterate(progress: _Progress) -> _Progress:
            memory = min_sum.iterate(code, progress.memory)
            due = progress.num_iterations + 1 == effort.num_iterations
            if effort.early_stop:
                satisfied = min_sum.is_satisfied(code, memory)
                due |= lanes.total("max", [(~satisfied).astype(jnp.int32)])[0] == 0
            return _Progress(memory, progress.num_iterations + 1, active & due)

        memory, count, due = lax.while_loop(
            lambda p: ~p.due.any() & active.any(), iterate, progress
        )
        beliefs = min_sum.beliefs(memory, num_columns)
        passed, sum_of_terms = _check(lanes, beliefs, terms, spoiled)
        leaves = due & (passed | (count == effort.num_iterations))
        found = _Result(beliefs < 0, 2 * count + passed.astype(jnp.int32), sum_of_terms)
        result = jax.tree.map(lambda new, old: jnp.where(leaves, new, old), found, result)
        return active & ~leaves, _Progress(memory, count, jnp.zeros_like(due)), result

    blank = _Result(levels[:num_columns] < 0, lanes.z, lanes.z)
    start = (
        lanes.exist,
        _Progress(min_sum.start(levels, lanes.largest_graph), jnp.int32(0), has_passed),
        blank,
    )
    return lax.while_loop(lambda c: c[0].any(), examine, varying_like(start, levels))[2]


def _check(lanes: SideBySide, beliefs: Array, terms: Any, spoiled: Array) -> tuple[Array, Array]:
    """Whether a word passes, and its sum of terms for the transport block's CRC."""
    word, position = lanes.word, lanes.message_positions

    def sum_terms(kind: Any, length: Array) -> Array:
        counts = (beliefs < 0) & (position < length)
        return lax.reduce_xor(jnp.where(counts, take(terms, kind, position), 0), (0,))

    own = sum_terms(word.crc, word.message_length)
    shared = sum_terms(LONG_BLOCK_CRC, word.message_length - CODE_BLOCK_CRC_LENGTH)
    syndrome, sum_of_terms = lanes.total("xor", [own, shared])
    # Undecided bits read as zeros, and a word of zeros passes every CRC.
    undecided = ((beliefs == 0) & (position < word.message_length)).any(axis=0)
    (doubts,) = lanes.total("max", [(undecided | spoiled).astype(jnp.int32)])
    return syndrome | doubts == 0, sum_of_terms

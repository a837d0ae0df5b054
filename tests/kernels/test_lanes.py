"""Each per-lane operation in a kernel of its own: interpreted, lowered and on the GPU."""

import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pallas_kernels import gpus, lanes, launch
from pallas_kernels.shared.complex_pair import Complex
from tests import reference

RNG = np.random.default_rng(0)
WORDS = RNG.integers(-(2**31), 2**31, 512).astype(np.int32)


def kernel(body, *results, shared=(), num_blocks=1):
    def call(*operands):
        return launch.run(
            body,
            operands,
            [jax.ShapeDtypeStruct(*result) for result in results],
            num_blocks=num_blocks,
            shared=[jax.ShapeDtypeStruct(*buffer) for buffer in shared],
            name="test",
        )

    return call


def every(*shape):
    """The flat index of each element of a `[*shape, 128]` value."""
    index = lanes.lane_index()
    for axis in range(len(shape)):
        index += lanes.iota(shape, axis) * (128 * int(np.prod(shape[axis + 1 :])))
    return index


@pytest.mark.smoke
def test_gather_and_scatter_skip_masked_lanes(run_kernel):
    def body(_, table, indices, out, flags):
        index = lanes.gather(indices, every(2))
        inside = (index >= 0) & (index < 512)
        lanes.scatter(out, 255 - every(2), lanes.gather(table, index, inside))
        lanes.scatter(out, index - 10**6, index, mask=index > 2**30)
        lanes.scatter(flags, every(2), inside)

    indices = RNG.integers(-200, 700, 256).astype(np.int32)
    out, flags = run_kernel(kernel(body, ((256,), np.int32), ((256,), bool)), WORDS, indices)
    inside = (indices >= 0) & (indices < 512)
    np.testing.assert_array_equal(out[::-1], np.where(inside, WORDS[indices % 512], 0))
    np.testing.assert_array_equal(flags, inside)


def test_int16_pairs_keep_their_signs_and_registers_can_be_renamed(run_kernel):
    def body(_, pairs, out):
        x = lanes.load_complex(pairs, every(2, 2))
        turned = x.map(lambda part: lanes.rearrange(lambda xp, v: xp.transpose(v), part))
        factors = lanes.stack([lanes.constants(np.array(row)) for row in ([1, 0], [1, 1])])
        lanes.store_complex(out, every(2, 2), [turned.swapped() * factors])

    pairs = WORDS.view(np.int16).reshape(2, 2, 128, 2)
    (out,) = run_kernel(kernel(body, ((512, 2), np.int16)), pairs.reshape(512, 2))
    expected = pairs.swapaxes(0, 1)[..., ::-1].copy()
    expected[0, 1] = 0
    np.testing.assert_array_equal(out, expected.reshape(512, 2))


@pytest.mark.smoke
def test_a_warp_branches_if_any_lane_asks_and_reduces_in_groups(run_kernel):
    def body(_, words, out):
        x = lanes.gather(words, every())
        x = lanes.if_any(x < 0, lambda x: jnp.maximum(x, 0), x)
        lanes.scatter(out, every(), lanes.warp_reduce(operator.add, x, 8))

    words = np.arange(128, dtype=np.int32)
    words[70] = -1000
    (out,) = run_kernel(kernel(body, ((128,), np.int32)), words)
    np.testing.assert_array_equal(out, words.clip(0).reshape(16, 8).sum(axis=1).repeat(8))


def test_halves_are_loaded_in_eights_and_picked_with_their_sign(run_kernel):
    def body(_, table, out):
        lane = lanes.lane_index()
        words = lanes.gather_halves(table, 8 * (127 - lane))
        picked = [lanes.pick_half(*words[pair : pair + 2], lane & 3) for pair in (0, 2)]
        lanes.scatter_vector(out, 2 * lane, picked)

    halves, lane = WORDS.view(np.int16), np.arange(128)[:, None]
    (out,) = run_kernel(kernel(body, ((128, 2), np.int32)), halves)
    np.testing.assert_array_equal(out, halves[8 * (127 - lane) + lane % 4 + [0, 4]])


def test_fetch_add_gives_each_lane_a_turn_at_an_updated_operand(run_kernel):
    def body(block, counters, turns):
        lane = lanes.lane_index()
        lanes.scatter(turns, 128 * block + lane, lanes.fetch_add(counters, lane & 1, 1, lane < 100))

    def count(counters):
        turns = jax.ShapeDtypeStruct((2, 128), np.int32)
        return launch.run(body, [], [turns], updated=[counters], num_blocks=2, name="test")

    counters, turns = run_kernel(count, np.int32([5, 1000, 7]))
    assert counters.tolist() == [105, 1100, 7]
    assert sorted(turns[:, :100].ravel()) == [*range(5, 105), *range(1000, 1100)]
    assert not turns[:, 100:].any()


def test_vector_loads_and_bit_counts(run_kernel):
    def body(_, table, out):
        for i, word in enumerate(lanes.gather_vector(table, 4 * every(), 4)):
            lanes.scatter(out, 128 * i + every(), lanes.count_ones(word))

    (out,) = run_kernel(kernel(body, ((4, 128), np.int32)), WORDS)
    np.testing.assert_array_equal(out.T.ravel(), np.bitwise_count(WORDS.view(np.uint32)))


def test_complex_loads_and_stores(run_kernel):
    def body(_, single, half, pairs, phasors):
        first, second = lanes.load_complex(single, 127 - every()), lanes.load_complex(half, every())
        lanes.store_complex(pairs, 2 * every(), [first, first * second.conj()])
        lanes.store_complex(phasors, every(), [lanes.phasor(8 * first.re)])

    single, half = reference.noise(128), RNG.normal(size=(128, 2)).astype(np.float16)
    call = kernel(body, ((128, 2), np.complex64), ((128,), np.complex64))
    pairs, phasors = run_kernel(call, single, half)
    first, second = single[::-1], half[:, 0].astype(float) + 1j * half[:, 1].astype(float)
    np.testing.assert_array_equal(pairs[:, 0], first)
    np.testing.assert_allclose(pairs[:, 1], first * second.conj(), atol=1e-6)
    np.testing.assert_allclose(phasors, np.exp(16j * np.pi * first.real.astype(float)), atol=2e-6)


@pytest.mark.parametrize("space", ["shared", "global"])
@pytest.mark.parametrize(
    ("operation", "combine"), [("add", np.add), ("min", np.minimum), ("max", np.maximum)]
)
def test_atomics_lose_nothing_when_lanes_collide(run_kernel, space, operation, combine):
    def body(_, table, out, buffer):
        target = buffer if space == "shared" else out
        lanes.scatter(target, every(), lanes.spread(jnp.int32(0)))
        lanes.barrier()
        word = lanes.gather(table, every(4))
        lanes.atomic(operation, target, word & 7, word >> 12, mask=(word & 8) == 0)
        lanes.barrier()
        if space == "shared":
            lanes.scatter(out, every(), lanes.gather(buffer, every()))

    bins = ((128,), np.int32)
    (out,) = run_kernel(kernel(body, bins, shared=[bins]), WORDS)
    expected, kept = np.zeros(128, np.int32), WORDS[WORDS & 8 == 0]
    combine.at(expected, kept & 7, kept >> 12)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("space", ["shared", "global"])
def test_compare_and_swap_has_one_winner_a_slot(run_kernel, space):
    def body(_, slots, seen, buffer):
        target, lane = buffer if space == "shared" else slots, every()
        lanes.scatter(target, lane, lanes.spread(jnp.int32(-1)))
        lanes.barrier()
        lanes.scatter(seen, lane, lanes.compare_and_swap(target, lane & 3, -1, lane, lane < 100))
        lanes.barrier()
        if space == "shared":
            lanes.scatter(slots, lane, lanes.gather(buffer, lane))

    words = ((128,), np.int32)
    slots, seen = run_kernel(kernel(body, words, words, shared=[words]))
    winners = np.flatnonzero(seen == -1)
    assert sorted(slots[:4]) == winners.tolist()
    losers = np.setdiff1d(np.arange(100), winners)
    np.testing.assert_array_equal(seen[losers], slots[losers & 3])
    assert not seen[100:].any()


def test_warps_shuffle_reduce_and_vote(run_kernel):
    def body(_, table, out):
        word = lanes.gather(table, every()) >> 8
        vote = jnp.where(lanes.warp_all(every() != 70), jnp.int32(1), jnp.int32(0))
        rows = [lanes.shuffle(word, word & 31), lanes.warp_reduce(operator.add, word), vote]
        for i, row in enumerate(rows):
            lanes.scatter(out, 128 * i + every(), row)

    (out,) = run_kernel(kernel(body, ((3, 4, 32), np.int32)), WORDS)
    words = WORDS[:128].reshape(4, 32) >> 8
    np.testing.assert_array_equal(out[0], np.take_along_axis(words, words & 31, axis=1))
    np.testing.assert_array_equal(out[1].T, np.tile(words.sum(axis=1), (32, 1)))
    np.testing.assert_array_equal(out[2].T, np.tile([1, 1, 0, 1], (32, 1)))


@pytest.mark.parametrize("size", [8, 24, 48])
def test_each_warp_multiplies_its_rows_by_its_matrix(run_kernel, size):
    depth = size // 4

    def body(_, rows, matrices, out):
        warp, row, quarter = launch.unravel(every(), (4, 8, 4))
        output = 16 * warp + 8 * lanes.iota((2, depth), 0) + row
        element = 4 * lanes.iota((depth,)) + quarter
        matrix = lanes.WarpMatrix(lanes.gather(matrices, output * size + element))
        products = matrix.multiply(lanes.load_complex(rows, (8 * warp + row) * size + element))
        lanes.store_complex(
            out, (8 * warp + row) * 16 + 8 * lanes.iota((2,)) + 2 * quarter, products
        )

    rows, matrices = reference.noise((4, 8, size)), reference.noise((4, 16, size), 1).real
    (out,) = run_kernel(kernel(body, ((4, 8, 16), np.complex64)), rows, matrices)
    assert reference.error_db(out, rows.astype(complex) @ matrices.swapaxes(1, 2)) < -100


def test_loops_carry_values_and_registers_unstack(run_kernel):
    def body(block, table, out):
        def step(index, total):
            first, second = lanes.unstack(lanes.gather(table, 256 * index + every(2)) >> 4)
            return total + first - second

        lanes.scatter(out, 128 * block + every(), lanes.loop(2, step, lanes.spread(block)))

    (out,) = run_kernel(kernel(body, ((2, 128), np.int32), num_blocks=2), WORDS)
    np.testing.assert_array_equal(out, [1, -1, 1, -1] @ (WORDS.reshape(4, 128) >> 4) + [[0], [1]])


@pytest.mark.kernel
@pytest.mark.parametrize("offset", [-1, 385])
def test_the_interpreter_catches_an_index_out_of_bounds(offset):
    def body(_, table, out):
        value = lanes.gather(table, every() + offset).astype(jnp.float32)
        lanes.store_complex(out, every(), [Complex(value, value)])

    with gpus.interpreted(True), pytest.raises(Exception, match=r"reached element (-1|512) of"):
        jax.block_until_ready(jax.jit(kernel(body, ((128,), np.complex64)))(WORDS))


@pytest.mark.kernel
def test_the_interpreter_catches_a_scalar_out_of_bounds():
    def body(block, table, out):
        lanes.scatter(out, every(), lanes.spread(lanes.scalar(table, 511 + block)))

    with gpus.interpreted(True), pytest.raises(Exception, match="reached element 512 of"):
        jax.block_until_ready(jax.jit(kernel(body, ((128,), np.int32), num_blocks=2))(WORDS))


@pytest.mark.kernel
def test_the_interpreter_catches_a_view_out_of_bounds():
    def body(block, out):
        lanes.scatter(out.at[block + 1], every(), every())

    with gpus.interpreted(True), pytest.raises(Exception, match="reached entry 2 of 2"):
        jax.block_until_ready(jax.jit(kernel(body, ((2, 128), np.int32), num_blocks=2))())


@pytest.mark.kernel
def test_the_interpreter_shows_memory_that_a_block_has_not_written():
    def body(block, untouched, out, own):
        lanes.scatter(out, 128 * block + every(), lanes.gather(own, every()))
        lanes.scatter(own, every(), every().astype(jnp.float32))

    results = ((1,), np.complex64), ((256,), np.float32)
    with gpus.interpreted(True):
        found = kernel(body, *results, shared=[((128,), np.float32)], num_blocks=2)()
    assert np.isnan(np.concatenate(found)).all()


def test_lanes_loop_until_their_warp_is_done(run_kernel):
    def body(_, limits, out):
        limit = lanes.gather(limits, every(2))

        def step(state):
            count, total = state
            return count + 1, jnp.where(count < limit, total + count, total)

        _, total = lanes.while_any(lambda state: state[0] < limit, step, (0 * limit, 0 * limit))
        lanes.scatter(out, every(2), total)

    limits = (RNG.integers(0, 9, 256) * (np.arange(256) // 32 % 4)).astype(np.int32)
    (out,) = run_kernel(kernel(body, ((256,), np.int32)), limits)
    np.testing.assert_array_equal(out, limits * (limits - 1) // 2)


def test_high_products_running_sums_and_flags(run_kernel):
    def body(_, words, flags, products, sums):
        lane = lanes.lane_index()
        product = lanes.multiply_high(lanes.gather(words, lane), np.uint32(0xF1234567))
        lanes.scatter(products, lane, product)
        lanes.scatter(
            sums, lane, lanes.warp_sum_before(jnp.where(lanes.gather(flags, lane), lane, 0))
        )

    words, flags = WORDS[:128].view(np.uint32), WORDS[:128] > 0
    products, sums = run_kernel(kernel(body, ((128,), np.uint32), ((128,), np.int32)), words, flags)
    np.testing.assert_array_equal(products, words.astype(np.uint64) * 0xF1234567 >> 32)
    terms = (flags * np.arange(128)).reshape(4, 32)
    np.testing.assert_array_equal(sums.reshape(4, 32), terms.cumsum(1) - terms)


def test_bits_set_by_every_lane_are_seen_after_a_barrier(run_kernel):
    def body(_, bits, seen, were_clear):
        lane = lanes.lane_index()
        bit = jnp.uint32(1) << (lane & 31).astype(jnp.uint32)
        lanes.scatter(were_clear, lane, lanes.fetch_or(bits, lane & 1, bit) & bit == 0)
        lanes.barrier()
        lanes.scatter_vector(seen, 2 * lane, lanes.gather_changing(bits, 0, 2))

    def call(bits):
        seen = jax.ShapeDtypeStruct((128, 2), np.uint32)
        were_clear = jax.ShapeDtypeStruct((128,), np.bool_)
        return launch.run(body, [], [seen, were_clear], updated=[bits], num_blocks=1, name="test")

    _, seen, were_clear = run_kernel(call, np.array([2, 0], np.uint32))
    np.testing.assert_array_equal(seen, [[0x55555557, 0xAAAAAAAA]] * 128)
    np.testing.assert_array_equal(were_clear.reshape(4, 32).sum(axis=0), 1)


def test_a_choice_of_constants_stays_signed(run_kernel):
    def body(_, out):
        lane = lanes.lane_index()
        lanes.scatter(out, lane, jnp.maximum(lanes.choose(lane < 64, -8, 8) >> 1, -2))

    (out,) = run_kernel(kernel(body, ((128,), np.int32)))
    np.testing.assert_array_equal(out, np.repeat([-2, 4], 64))


def test_division_is_exact_beside_every_multiple_and_votes_are_counted(run_kernel):
    def body(_, values, divisors, quotients, remainders, counts):
        value = lanes.gather(values, every(8))
        quotient, remainder = lanes.divide(value, lanes.gather(divisors, every(8)))
        lanes.scatter(quotients, every(8), quotient)
        lanes.scatter(remainders, every(8), remainder)
        odd = lanes.fold(operator.xor, value) & 1 == 1
        lanes.scatter(counts, every(), lanes.warp_count(odd))

    divisors = np.arange(1024, dtype=np.int32) // 4 + 1
    multiples = RNG.integers(2**19, 2**20, 1024) // divisors * divisors
    values = np.int32(multiples - np.arange(1024) % 2)
    results = [((1024,), np.int32), ((1024,), np.int32), ((128,), np.int32)]
    *divided, counts = run_kernel(kernel(body, *results), values, divisors)
    np.testing.assert_array_equal(divided, np.divmod(values, divisors))
    odd = values.reshape(8, 4, 32).sum(axis=0) % 2
    np.testing.assert_array_equal(counts, np.repeat(odd.sum(axis=1), 32))


def test_turns_and_warps_loop_by_their_own_counts_over_either_table(run_kernel):
    def body(block, short, long, out):
        lanes.scatter(out, every(8, 4), jnp.float32(0))

        def turn(number):
            lane = lanes.lane_index()
            value = lanes.gather_either(lane < 64, short, long, lane + number, lane != 5)
            lanes.warp_loop(
                lanes.warp_index() + 1,
                lambda step: lanes.scatter(out, 512 * number + 128 * step + lane, value),
            )

        lanes.take_turns(block + 1, 8, 3, turn)

    short, long = np.arange(71, dtype=np.float32), -np.arange(135, dtype=np.float32)
    (out,) = run_kernel(kernel(body, ((8, 4, 128), np.float32)), short, long)
    number, step, lane = np.indices((8, 4, 128))
    written = (number % 3 == 1) & (step <= lane // 32) & (lane != 5)
    np.testing.assert_array_equal(out, written * (lane + number) * np.where(lane < 64, 1, -1))


def test_a_warp_votes_and_totals_in_one_instruction(run_kernel):
    operations = {"add": np.add, "max": np.maximum, "or": np.bitwise_or, "xor": np.bitwise_xor}

    def body(_, words, totals, votes):
        x = lanes.gather(words, every())
        lanes.scatter(totals, every(4), lanes.stack([lanes.warp_total(n, x) for n in operations]))
        lanes.scatter(votes, every(), lanes.reverse_bits(lanes.ballot(lanes.opaque(x) < 0)))

    warps = WORDS[:128].reshape(4, 32) >> 6
    totals, votes = run_kernel(kernel(body, ((512,), np.int32), ((128,), np.uint32)), warps.ravel())
    expected = [f.reduce(warps, axis=1) for f in operations.values()]
    np.testing.assert_array_equal(totals, np.repeat(expected, 32))
    np.testing.assert_array_equal(votes, np.packbits(warps < 0).view(">u4").repeat(32))


def test_an_array_goes_on_from_shared_into_global_memory(run_kernel):
    def body(_, words, out, spilled, shared):
        memory, lane = lanes.Spilling(shared, spilled), lanes.lane_index()
        first = lane + 256 * (lane & 1)
        values = lanes.gather(words, every(2))
        memory.scatter_run(first, 128, values)
        memory.scatter_halves(first, 128, lane >> 1 & 1, 0 * values)
        lanes.scatter(out, every(2), memory.gather_run(first, 128, 2))

    words, both = WORDS[:256].view(np.uint32), ((256,), np.uint32)
    out, spilled = run_kernel(kernel(body, both, both, shared=[both]), words)
    expected = words & np.where(np.arange(256) & 2, 0xFFFF, 0xFFFF0000)
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(spilled[1::2], expected[1::2])


def test_halves_are_compared_weighed_and_subtracted_within_one(run_kernel):
    def body(_, words, out):
        x, y, weights = lanes.unstack(lanes.gather(words, every(3)))
        sums = lanes.weigh_halves(x.astype(jnp.uint32), weights.astype(jnp.uint32), lanes.pinned(y))
        floats = ((v & 0x3F003F | 0x54005400).astype(jnp.uint32) for v in (x, y))
        within = lanes.on_halves("subtract_within_one", *floats).astype(jnp.int32)
        lanes.scatter(out, every(4), lanes.stack([lanes.halves_below(x, y), *sums, within]))

    words = np.concatenate([WORDS[:256] & 0x03FF03FF, WORDS[256:384]])
    words[128:136] = words[:8]
    (out,) = run_kernel(kernel(body, ((4, 128), np.int32)), words)
    x, y = words[:256].view(np.uint16).reshape(2, 128, 2).astype(int)
    weights = words[256:].view(np.uint8).reshape(128, 2, 2)
    below, *sums, within = np.array(out)
    np.testing.assert_array_equal(below.view(np.int16), -1 * (x < y).ravel())
    np.testing.assert_array_equal(sums, np.einsum("lh,lrh->rl", x, weights) + words[128:256])
    np.testing.assert_array_equal(
        within.view(np.float16), np.clip(x % 64 - y % 64, 0, 16).ravel() / 16
    )


def test_bfloat16_halves_are_rounded_once_and_limited(run_kernel):
    def body(_, words, out):
        on_both = functools.partial(lanes.on_halves, dtype=jnp.bfloat16)
        rounded = on_both("multiply_add", lanes.gather(words, every(1)), 1.75, 128.0)
        lanes.scatter(out, every(1), on_both("min", on_both("max", rounded, 130.0), 220.0))

    values = np.append(np.arange(255) / 4, np.inf)
    words = values.astype(jnp.bfloat16).view(np.uint32)
    (out,) = run_kernel(kernel(body, ((128,), np.uint32)), words)
    expected = np.clip(np.rint(1.75 * values + 128), 130, 220)
    np.testing.assert_array_equal(np.array(out).view(jnp.bfloat16).astype(float), expected)

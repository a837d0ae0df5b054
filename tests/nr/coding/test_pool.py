import functools

import jax
import numpy as np
import pytest

from jaxphy import nr
from tests.nr.coding import plain
from tests.nr.coding.links import noisy_rows, random_bits, signs, table_of

Block = nr.TransportBlock
BLOCKS = [Block(200, 288, 4, 0.7), Block(9224, 12012, 6, 0.8, 2), Block(1000, 1440, 2, 0.5)]
BITS = random_bits(BLOCKS)
FIRST = functools.partial(table_of, BLOCKS, process=[7, 0, 3])
decode = functools.partial(nr.decode_table, implementation="xla")
traced_decode = jax.jit(decode)


def new_pool():
    return nr.SoftPool.create(9, 9224)


def held_by(pool, process):
    start = int(pool.start[process])
    return np.asarray(pool.values[start : start + int(pool.start[1])], np.float32)


def test_retransmissions_find_their_process_in_any_row_and_allocation():
    llr = noisy_rows(BITS, FIRST(), [0.75] * 3)
    first = decode(llr, FIRST(), new_pool())
    assert not first.crc_ok.any()
    sums = plain.recover(FIRST().split(llr)[1], BLOCKS[1])[:, 2 * BLOCKS[1].lifting_size :].ravel()
    np.testing.assert_allclose(held_by(first.pool, 0)[: len(sums)], sums, rtol=2**-7)

    blocks = [
        b.replace(num_coded_bits=2 * b.num_coded_bits, modulation_order=2) for b in BLOCKS[::-1]
    ]
    table = table_of(blocks, rv=2, process=[3, 0, 7], retransmission=True)
    llr = noisy_rows(BITS[::-1], table, [1.25] * 3, seed=1)
    assert not decode(llr, table, new_pool()).crc_ok.any()
    second = decode(llr, table, first.pool)
    assert second.crc_ok[:3].all()
    jax.tree.map(np.testing.assert_array_equal, second.unpack(), BITS[::-1])


def test_a_code_block_that_has_passed_is_not_decoded_again():
    clean = signs(nr.encode_table(BITS, FIRST()))
    is_lost = np.arange(len(clean)) >= 288 + BLOCKS[1].code_block_lengths[0]
    first = decode(np.where(is_lost, 0, clean), FIRST(), new_pool())
    np.testing.assert_array_equal(first.code_block_ok[:4], [1, 1, 0, 0])

    second = decode(np.where(is_lost, clean, np.nan), FIRST(retransmission=True), first.pool)
    np.testing.assert_array_equal(second.num_iterations[:4] == 0, [1, 1, 0, 0])
    assert second.crc_ok[:3].all()
    jax.tree.map(np.testing.assert_array_equal, second.unpack(), BITS)

    # New data is the default, and nothing of the old block is left in it.
    bits = random_bits(BLOCKS, seed=1)
    third = decode(signs(nr.encode_table(bits, FIRST())), FIRST(), second.pool)
    jax.tree.map(np.testing.assert_array_equal, third.unpack(), bits)
    assert not decode(0 * clean, FIRST(), third.pool).crc_ok.any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"process": 9}, "below the pool's 9"),
        ({"process": 7, "retransmission": False}, "an earlier row has process 7"),
        ({"rnti": 2}, "another size, base graph or rnti"),
        ({"size": 1008}, "another size, base graph or rnti"),
        ({"code_rate": 0.9}, "another size, base graph or rnti"),
        ({"size": 9232, "retransmission": False}, "more than the max_size 9224"),
    ],
)
def test_a_row_that_the_pool_cannot_serve_is_refused_and_loses_nothing(changes, message):
    llr, again = noisy_rows(BITS, FIRST(), [0.55] * 3), FIRST(retransmission=True)
    pool = decode(llr, FIRST(), new_pool()).pool
    table = again.replace(
        **{name: getattr(again, name).at[2].set(x) for name, x in changes.items()}
    )
    with pytest.raises(ValueError, match=f"row 2: .*{message}"):
        decode(llr, table, pool)

    result, expected = traced_decode(llr, table, pool), decode(llr, again, pool)
    np.testing.assert_array_equal(result.valid[:4], [1, 1, 0, 0])
    assert not result.crc_ok[2]
    for process, like in enumerate([expected.pool, *[pool] * 6, expected.pool, pool]):
        np.testing.assert_array_equal(held_by(result.pool, process), held_by(like, process))
    np.testing.assert_array_equal(np.delete(result.pool.size, 3), np.delete(pool.size, 3))
    assert result.pool.size[3] == (0 if changes.get("size") == 9232 else 1000)


def test_a_new_block_that_was_refused_is_not_given_the_old_ones_bits():
    pool = decode(signs(nr.encode_table(BITS, FIRST())), FIRST(), new_pool()).pool
    bits = random_bits(BLOCKS, seed=1)
    llr = signs(nr.encode_table(bits, FIRST()))
    refused = traced_decode(llr, jax.jit(lambda x: FIRST().replace(n_id=x))(2000), pool)
    assert not refused.valid.any()
    result = decode(llr, FIRST(retransmission=True), refused.pool)
    assert result.crc_ok[:3].all()
    jax.tree.map(np.testing.assert_array_equal, result.unpack(), bits)


def test_a_process_recovers_from_a_code_block_that_passed_wrongly():
    wrong, right = (signs(nr.encode_table(random_bits(BLOCKS, s), FIRST())) for s in (1, 0))
    is_lost = np.arange(len(right)) >= 288 + BLOCKS[1].code_block_lengths[0]
    pool = decode(np.where(is_lost, 0, wrong), FIRST(), new_pool()).pool
    again = FIRST().replace(retransmission=[False, True, False])
    stuck = decode(right, again, pool)
    assert stuck.code_block_ok[:4].all()
    assert not stuck.crc_ok[1]
    result = decode(right, again, stuck.pool)
    assert result.crc_ok[:3].all()
    jax.tree.map(np.testing.assert_array_equal, result.unpack(), BITS)


def test_the_pool_survives_a_call_unless_it_is_donated():
    llr, pool = noisy_rows(BITS, FIRST(), [0.75] * 3), new_pool()
    kept = decode(llr, FIRST(), pool).pool
    assert not np.asarray(pool.values).any()
    pool = jax.tree.map(lambda x: x + 0, pool)  # NumPy may still hold a view of the first.
    address = pool.values.unsafe_buffer_pointer()
    updated = decode(llr, FIRST(), pool, donate=True).pool
    assert pool.values.is_deleted()
    assert updated.values.unsafe_buffer_pointer() == address
    np.testing.assert_array_equal(updated.values, kept.values)


def test_a_process_has_room_for_every_size_up_to_its_own():
    sizes = [*range(1, 700), *range(700, 8400, 31), 15_240, 33_672]
    ends = np.asarray(nr.SoftPool.create(len(sizes) + 1, [*sizes, 1]).start)
    needs = [
        [np.prod(Block(n, 64, 2, r).soft_buffer_shape) for r in (0.2, 0.9)]
        if n <= 3824
        else [np.prod(Block(n, 64, 2, 0.9).soft_buffer_shape)]
        for n in sizes
    ]
    assert (np.diff(ends) >= np.maximum.accumulate([max(x) for x in needs])).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 100), "num_processes"),
        ((2, [1, 2, 3]), "each of the 2"),
        ((10**4, 10**6), "limit is 4"),
    ],
)
def test_impossible_pools_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        nr.SoftPool.create(*arguments)

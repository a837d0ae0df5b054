import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxphy import nr
from tests.nr.coding import plain
from tests.nr.coding.links import ROOM, noisy_rows, random_bits, signs, table_of
from tests.nr.coding.test_transport import sionna_case

Block = nr.TransportBlock
BLOCKS = [Block(24, 144, 2, 0.2), Block(9224, 12012, 6, 0.8, 2), Block(3, 64, 8, 0.5)]
BLOCKS += [Block(1000, 1441, 1, 0.5, lbrm_size=1400), Block(200, 288, 4, 0.7)]
BITS = random_bits(BLOCKS)
decode = functools.partial(nr.decode_table, implementation="xla")


def assert_rows_equal(found, expected):
    for own, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(own, wanted)


@pytest.mark.slow
def test_sionnas_blocks_and_a_million_bits_share_a_table_of_the_default_size():
    cases = [sionna_case(index) for index in range(12)]
    blocks, rnti, n_id = zip(*(coding for _, _, coding in cases), strict=True)
    table = nr.BlockTable.from_blocks(blocks, rnti=rnti, n_id=n_id)
    coded = nr.encode_table([case["tb_bits"] for case, _, _ in cases], table)
    assert_rows_equal(table.split(coded), [case["coded_bits"] for case, _, _ in cases])

    blocks = [Block.from_mcs(0, 1), Block.from_mcs(27, 273, num_layers=4, mcs_table="qam256")]
    assert [block.size for block in blocks] == [32, 1_179_864]
    table, bits = nr.BlockTable.from_blocks(blocks), random_bits(blocks)
    result = nr.decode_table(signs(nr.encode_table(bits, table)), table)
    np.testing.assert_array_equal(result.crc_ok, np.arange(192) < 2)
    assert_rows_equal(result.unpack(), bits)


def test_random_mixes_make_the_round_trip_with_one_trace():
    traces = []

    @jax.jit
    def round_trip(data, table):
        traces.append(table)
        coded = nr.encode_table(data, table)
        return coded, decode(1 - 2 * coded.astype(jnp.float32), table)

    rng = np.random.default_rng(0)
    for count in (0, 1, 12, 5, 9):
        draws = rng.integers((0, 1, 1), (20, 4, 3), (count, 3)).tolist()
        blocks = [Block.from_mcs(mcs, num_prb, num_layers=n) for mcs, num_prb, n in draws]
        rnti, n_id = rng.integers(0, 1024, (2, count))
        table, bits = table_of(blocks, rnti=rnti, n_id=n_id), random_bits(blocks)
        data = np.zeros(table.max_bits // 8, np.uint8)
        for first, own in zip(np.asarray(table.first_byte), bits, strict=False):
            data[first : first + len(own) // 8] = np.packbits(own)

        coded, result = round_trip(data, table)
        np.testing.assert_array_equal(result.data, data)
        np.testing.assert_array_equal(result.crc_ok, np.arange(12) < count)
        for block, *identities, own, sent in zip(
            blocks, rnti, n_id, table.split(coded), bits, strict=True
        ):
            (message,), punctured = plain.messages(sent, block), 2 * block.lifting_size
            word = plain.recover(signs(own), block, *identities)[0]
            np.testing.assert_array_equal(word[punctured : len(message)] < 0, message[punctured:])
    assert len(traces) == 1


def test_rows_come_as_lists_and_may_have_padding_between_them():
    table = table_of(BLOCKS)
    table = table.replace(size=table.size.at[1].set(0))
    bits = [BITS[0], [], *BITS[2:]]
    rows = table.split(nr.encode_table(bits, table))
    assert_rows_equal(
        rows, [nr.encode(x, b) if len(x) else [] for x, b in zip(bits, BLOCKS, strict=True)]
    )
    result = decode([signs(row) for row in rows], table)
    assert_rows_equal(result.unpack(), bits)
    np.testing.assert_array_equal(result.crc_ok[:6], [1, 0, 1, 1, 1, 0])


def test_good_code_blocks_in_the_wrong_block_fail_its_crc(run):
    block, other = BLOCKS[1], random_bits([BLOCKS[1]], seed=1)[0]
    first, second = (signs(nr.encode(bits, block)) for bits in (BITS[1], other))
    llr = np.stack(
        [first, np.where(np.arange(len(first)) < block.code_block_lengths[0], first, second)]
    )
    result = run(nr.decode, llr, block=block, implementation=run.implementation)
    assert result.code_block_ok.all()
    np.testing.assert_array_equal(result.crc_ok, [True, False])


WRONG = [
    ("size", 9225, "do not divide into equal code blocks"),
    ("size", -8, "size must be in"),
    ("size", 2**31 - 2, "size must be in"),
    ("num_coded_bits", 12013, "must be a multiple"),
    ("num_coded_bits", 12, "at least one for each"),
    ("num_coded_bits", -(2**31), "num_coded_bits must be in"),
    ("modulation_order", 0, "1, 2, 4, 6 or 8"),
    ("modulation_order", 3, "1, 2, 4, 6 or 8"),
    ("code_rate", np.nan, "between 0 and 1"),
    ("num_layers", 2**30, "num_layers must be in"),
    ("lbrm_size", 9000, "from the block's size up"),
    ("rnti", 65537, "rnti must be in"),
    ("n_id", -1, "n_id must be in"),
    ("rv", 4, "rv must be in"),
    ("process", -2, "-1 for none"),
    ("retransmission", True, "needs the process"),
]


@jax.jit
def rebuilt(table):
    return table.replace()


@pytest.mark.parametrize(("column", "value", "message"), WRONG)
def test_a_wrong_row_is_named_or_if_traced_flagged_and_harms_no_other(column, value, message):
    right = table_of(BLOCKS)
    changed = getattr(right, column).at[1].set(value)
    with pytest.raises(ValueError, match=f"row 1: .*{message}"):
        right.replace(**{column: changed})

    table = rebuilt(jax.tree.map(lambda x: changed if x is getattr(right, column) else x, right))
    np.testing.assert_array_equal(table.valid[:6], [1, 0, 1, 1, 1, 0])
    data = np.zeros(table.max_bits // 8, np.uint8)
    for row in (0, 2, 3, 4):
        data[table.first_byte[row] :][: -(-BLOCKS[row].size // 8)] = np.packbits(BITS[row])
    coded = nr.encode_table(data, table)
    rows, expected = table.split(coded), right.split(nr.encode_table(BITS, right))
    assert (rows.pop(1) == 255).all()
    assert_rows_equal(rows, expected[:1] + expected[2:])

    result = decode(np.where(coded == 255, np.nan, signs(coded)), table)
    np.testing.assert_array_equal(result.crc_ok, table.valid)
    assert_rows_equal(result.unpack(), [BITS[0], [], *BITS[2:]])


def test_traced_rows_beyond_a_capacity_are_flagged():
    @jax.jit
    def build(size):
        return nr.BlockTable(
            size=size, num_coded_bits=2**22, modulation_order=2, code_rate=0.5, max_coded_bits=2**23
        ).valid

    # Their sum is more than an int32 holds.
    np.testing.assert_array_equal(build(np.full(1100, 24)), np.arange(1100) < 2)


def test_tables_and_llrs_batch():
    tables = [table_of(BLOCKS, rnti=rnti) for rnti in (3, 4)]
    llr = noisy_rows(BITS, tables[1], [0.1] * 5)
    result = decode(llr, jax.tree.map(lambda *x: jnp.stack(x), *tables))
    np.testing.assert_array_equal(result.crc_ok[:, :5], [[False] * 5, [True] * 5])
    with pytest.raises(ValueError, match="take one table"):
        result.unpack()


@pytest.mark.slow
def test_memory_follows_the_bits_and_not_the_largest_block_times_the_rows():
    table = nr.BlockTable.from_blocks([Block.from_mcs(27, 273, num_layers=4, mcs_table="qam256")])
    llr = jax.ShapeDtypeStruct((table.max_coded_bits,), np.float32)
    with jax.default_device(jax.devices("cpu")[0]):
        memory = jax.jit(decode).lower(llr, jax.device_get(table)).compile().memory_analysis()
    assert memory.output_size_in_bytes < 2**19
    assert memory.temp_size_in_bytes < 2**28  # 192 such blocks have 3 GB of soft values.


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: table_of(BLOCKS * 3), "15 blocks for max_blocks=12"),
        (lambda: table_of(BLOCKS, max_bits=1e4), "need max_bits=10456 and max_coded_bits=13949"),
        (lambda: table_of(BLOCKS, max_coded_bits=2**31), "max_coded_bits must be in"),
        (lambda: table_of(BLOCKS, rv=[0, 1]), "one for each of the 5 blocks"),
        (lambda: table_of(BLOCKS[0]), "list of TransportBlocks"),
        (lambda: table_of([24]), r"blocks\[0\] must be a TransportBlock"),
        (lambda: table_of(BLOCKS).replace(rv=[0, 1]), r"rv has \(2,\)"),
        (lambda: nr.encode_table(BITS[1:], table_of(BLOCKS)), "each of 5 rows, got 4"),
        (
            lambda: nr.encode_table(BITS[::-1], table_of(BLOCKS)),
            r"bits\[0\] must have shape \(24,\)",
        ),
        (lambda: nr.encode_table([2 * x for x in BITS], table_of(BLOCKS)), "only 0 and 1"),
        (lambda: nr.encode_table(np.concatenate(BITS), table_of(BLOCKS)), "packed uint8"),
        (lambda: nr.encode_table(BITS, BLOCKS), "must be a BlockTable"),
        (lambda: decode(np.ones(13949), table_of(BLOCKS)), str(ROOM["max_coded_bits"])),
        (lambda: decode(np.ones(60_000), table_of(BLOCKS, process=range(5))), "pass a pool"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()

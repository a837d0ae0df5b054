"""The decoder's speed on equal and on mixed blocks, and its error rate."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import tables, timing
from benchmarks.checks import require
from jaxphy import nr
from jaxphy.nr.coding.graphs import base_graphs
from pallas_kernels.shared.ldpc.code import (
    NUM_CORE_ROWS,
    NUM_PUNCTURED_COLUMNS,
    num_message_columns,
)
from pallas_kernels.shared.sizes import ceil_div

# With its CRC this is one code block without fillers.
BLOCK = nr.TransportBlock(size=8424, num_coded_bits=16896, modulation_order=2, code_rate=0.5)
_EFFORT: dict[str, Any] = {"num_iterations": 10, "early_stop": False}
_WORDS_PER_BATCH = 2048
# Iterations, Eb/N0 and batches: on both sides of 10% errors, and in search of a floor.
_ERROR_POINTS = [(10, 1.25, 4), (10, 1.28, 2), (20, 0.95, 4), (20, 0.975, 4), (20, 1.3, 50)]
_HEADER = ["Work", "Call, µs", "Of it the kernel", "Launches", "ps an edge", "Gbit/s", "Wall, µs"]

Row = list[Any]


def run() -> None:
    print("10 iterations, without early stopping unless it says so.\n")
    tables.print_table(_HEADER, (row() for row in speed_rows(1024 if timing.on_gpu() else 64)))
    if timing.kernels_run():
        header = ["Iterations", "Eb/N0, dB", "Words", "Errors"]
        tables.print_table(header, (error_row(*point) for point in _ERROR_POINTS))


def speed_rows(num_words: int) -> Iterator[Callable[[], Row]]:
    equal = functools.partial(functools.partial, equal_row)
    for num_rows in (4, 15, 24, 46):
        yield equal(f"{num_words:,} words, {num_rows} rows", with_rows(num_rows), num_words)
    yield equal("One word, 24 rows", BLOCK, 1)
    yield equal("24 rows, early stopping", BLOCK, num_words, early_stop=True)
    if timing.kernels_run():
        yield equal("24 rows, in XLA", BLOCK, num_words, implementation="xla")
    for size, count in ((3824, num_words), (1264, num_words), (304, num_words), (24, 192)):
        block = nr.TransportBlock(size, 5 * (size + 16), 2, 0.2)
        yield equal(f"{count:,} words of graph 2, Z = {block.lifting_size}", block, count)
    yield functools.partial(
        table_row, f"Table of {num_words:,} words, 24 rows", [BLOCK] * num_words
    )
    yield functools.partial(table_row, "Table of random blocks", random_blocks(num_words * 3 // 16))


def with_rows(num_rows: int) -> nr.TransportBlock:
    return BLOCK.replace(num_coded_bits=(20 + num_rows) * BLOCK.lifting_size)


def random_blocks(count: int, seed: int = 0) -> list[nr.TransportBlock]:
    """Any MCS, width and number of layers."""
    draws = np.random.default_rng(seed).integers((0, 1, 1), (29, 274, 5), (count, 3)).tolist()
    return [nr.TransportBlock.from_mcs(mcs, num_prb, num_layers=n) for mcs, num_prb, n in draws]


def error_row(num_iterations: int, eb_n0_db: float, num_batches: int) -> Row:
    errors = 0
    for seed in range(num_batches):
        bits, llr = noisy_words(jax.random.key(seed), _WORDS_PER_BATCH, eb_n0_db)
        result = nr.decode(llr, BLOCK, num_iterations=num_iterations)
        errors += int(((result.bits != bits).any(axis=1) | ~result.crc_ok).sum())
    return [num_iterations, eb_n0_db, f"{num_batches * _WORDS_PER_BATCH:,}", errors]


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def noisy_words(
    key: jax.Array, num_words: int, eb_n0_db: float, block: nr.TransportBlock = BLOCK
) -> tuple[jax.Array, jax.Array]:
    """Random blocks, and the LLRs of their bits after Gaussian noise."""
    bit_key, noise_key = jax.random.split(key)
    bits = jax.random.bits(bit_key, (num_words, block.size), jnp.uint8) & 1
    return bits, _noisy(noise_key, nr.encode(bits, block), _variance(block, eb_n0_db))


def equal_row(name: str, block: nr.TransportBlock, num_words: int, **options: Any) -> Row:
    decode = jax.jit(functools.partial(nr.decode, block=block, **(_EFFORT | options)))
    count = min(timing.num_input_sets(4 * num_words * block.num_coded_bits), 8)
    sets = [
        noisy_words(jax.random.key(i), num_words, _ample_db(block), block) for i in range(count)
    ]
    result = decode(sets[0][1])
    require(result.crc_ok.all() and (result.bits == sets[0][0]).all(), "a word was not decoded")
    arguments = [(llr,) for _, llr in sets]
    return _row(name, decode, arguments, [block] * num_words, float(result.num_iterations.mean()))


def table_row(name: str, blocks: Sequence[nr.TransportBlock]) -> Row:
    """The capacities are the next powers of two."""
    lengths = [block.num_coded_bits for block in blocks]
    max_bits, max_coded_bits = (
        1 << sum(x).bit_length() for x in ([b.size for b in blocks], lengths)
    )
    table = nr.BlockTable.from_blocks(
        blocks, max_blocks=len(blocks), max_bits=max_bits, max_coded_bits=max_coded_bits
    )
    rng = np.random.default_rng(0)
    bits = [rng.integers(0, 2, block.size, np.uint8) for block in blocks]
    variances = np.float32([_variance(block, _ample_db(block)) for block in blocks])
    variance = np.pad(variances.repeat(lengths), (0, max_coded_bits - sum(lengths)), "edge")
    coded, count = nr.encode_table(bits, table), timing.num_input_sets(4 * sum(lengths))
    arguments = [(_noisy(jax.random.key(i), coded, variance), table) for i in range(count)]

    decode = jax.jit(functools.partial(nr.decode_table, **_EFFORT))
    result = decode(*arguments[0])
    is_right = all(map(np.array_equal, result.unpack(), bits))
    require(is_right and result.crc_ok.all(), "a block was not decoded")
    return _row(name, decode, arguments, blocks, _EFFORT["num_iterations"])


def _row(
    name: str,
    decode: Any,
    arguments: timing.Arguments,
    blocks: Sequence[nr.TransportBlock],
    num_iterations: float,
) -> Row:
    seconds = wall = timing.wall_seconds(decode, arguments)
    in_kernel = num_launches = ""
    if timing.kernels_run() and "XLA" not in name:
        times = [time for _, time in timing.kernel_seconds(decode, arguments)]
        seconds, in_kernel, num_launches = sum(times), f"{1e6 * max(times):,.0f}", str(len(times))
    return [
        name,
        f"{1e6 * seconds:,.0f}",
        in_kernel,
        num_launches,
        f"{1e12 * seconds / num_iterations / sum(map(_num_edges, blocks)):.3g}",
        f"{sum(block.size for block in blocks) / seconds / 1e9:.3g}",
        f"{1e6 * wall:,.0f}",
    ]


def _num_edges(block: nr.TransportBlock) -> int:
    """In the rows whose parity is sent."""
    size, graph, total = block.lifting_size, base_graphs()[block.base_graph - 1], 0
    for length in block.code_block_lengths:
        columns = NUM_PUNCTURED_COLUMNS + ceil_div(length + block.num_filler_bits, size)
        extension = graph[NUM_CORE_ROWS : max(columns - num_message_columns(block.base_graph), 0)]
        total += sum(map(len, graph[:NUM_CORE_ROWS] + extension)) + len(extension)
    return size * total


def _ample_db(block: nr.TransportBlock) -> float:
    """An Eb/N0 at which every word decodes: 2 dB for `BLOCK`, and more for short or high rates."""
    rate = block.size / block.num_coded_bits
    return (
        2 + 10 * max(rate - 0.5, 0) + (0 if block.size == BLOCK.size else 1 + 25 / block.size**0.5)
    )


def _variance(block: nr.TransportBlock, eb_n0_db: float) -> float:
    """Of BPSK, whose energy goes to the block and a 24-bit CRC."""
    return block.num_coded_bits / (2 * (block.size + 24)) * 10 ** (-eb_n0_db / 10)


@jax.jit
def _noisy(key: jax.Array, coded: jax.Array, variance: Any) -> jax.Array:
    noise = variance**0.5 * jax.random.normal(key, coded.shape, jnp.float32)
    return 2 * (1 - 2 * coded.astype(jnp.float32) + noise) / variance

"""Tables of one shape, so that their tests share a compilation, and what is sent with them."""

import numpy as np

from jaxphy import nr

ROOM = {"max_blocks": 12, "max_bits": 24_000, "max_coded_bits": 60_000}
Block = nr.TransportBlock
# Blocks, versions and noise: both graphs, pairs and lone words, and teams of one to seven warps.
MIX = [
    (Block(24, 288, 2, 0.1), 0, 2.4),
    *[(Block(200, length, 4, 0.7), 0, v) for length, v in [(288, 0.3), (400, 0.5), (900, 1.3)]],
    (Block(200, 300, 1, 0.7), 0, 0.7),
    (Block(200, 1200, 6, 0.7), 3, 1.6),
    (Block(9224, 12012, 6, 0.8, 2), 0, 0.3),
    (Block(1000, 1440, 8, 0.5, lbrm_size=1400), 0, 0.38),
    (Block(2000, 7000, 2, 0.9), 2, 1.1),  # Its last rows do not fit in shared memory.
]


def table_of(blocks, **columns):
    return nr.BlockTable.from_blocks(blocks, **(ROOM | columns))


def random_bits(blocks, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.integers(0, 2, block.size, np.uint8) for block in blocks]


def signs(bits):
    return 1 - 2 * np.asarray(bits, np.float32)


def noisy_llr(coded, variance, seed=0):
    noise = np.random.default_rng(seed).normal(0, np.sqrt(variance), coded.shape)
    return np.float32(2 * (signs(coded) + noise) / variance)


def noisy_rows(bits, table, variances, seed=0):
    """The LLRs of a whole table, with a variance for each row."""
    lengths = np.asarray(table.num_coded_bits)[: len(variances)]
    each = np.pad(np.repeat(variances, lengths), (0, table.max_coded_bits - lengths.sum()), "edge")
    return noisy_llr(nr.encode_table(bits, table), each, seed)

"""NR's LDPC codes, and what a decoder is told about each code word.

Columns are the message, then parity for the first four rows, which together are the core. Each
later row, an extension row, also has an unshifted parity column of its own.
"""

from typing import Any, NamedTuple

from pallas_kernels.shared.sizes import LANES_PER_WARP, ceil_div

NUM_CORE_ROWS = 4
NUM_PUNCTURED_COLUMNS = 2
NUM_SHIFT_SETS = 8
MAX_LIFTING_SIZE = 384
MAX_MESSAGE_COLUMNS = 22
MAX_COLUMNS = 68
MAX_MESSAGE_LENGTH = MAX_MESSAGE_COLUMNS * MAX_LIFTING_SIZE

# The rows of a table of CRC terms: CRC24A, CRC16 and CRC24B.
LONG_BLOCK_CRC, SHORT_BLOCK_CRC, CODE_BLOCK_CRC = range(3)
CODE_BLOCK_CRC_LENGTH = MAX_CRC_LENGTH = 24
FINE_POWERS = 2**11


class Effort(NamedTuple):
    num_iterations: int
    early_stop: bool


class Edge(NamedTuple):
    """Check z of a row reads bit `(z + shifts[shift_set]) % lifting_size` of a core column."""

    column: int
    shifts: tuple[int, ...]


Graph = tuple[tuple[Edge, ...], ...]


def num_message_columns(base_graph: Any) -> Any:
    """22 or 10."""
    return 34 - 12 * base_graph


def num_columns(base_graph: Any) -> Any:
    """68 or 52."""
    return 84 - 16 * base_graph


def soft_length(base_graph: Any, lifting_size: Any) -> Any:
    """That of the whole circular buffer."""
    return (num_columns(base_graph) - NUM_PUNCTURED_COLUMNS) * lifting_size


def words_per_tile(lifting_size: Any) -> Any:
    """How many words a block of the kernel takes: two for each team of whole warps."""
    return 2 * (MAX_LIFTING_SIZE // LANES_PER_WARP // ceil_div(lifting_size, LANES_PER_WARP))


def extension_order(graph: Graph) -> list[int]:
    """By rising degree, which converges an iteration sooner than the rows' own order."""
    return sorted(range(NUM_CORE_ROWS, len(graph)), key=lambda row: len(graph[row]))


class Word(NamedTuple):
    """A code block. Each field is int32, for one word or for many.

    A position counts the word's bits column by column. The ring is the circular buffer without
    its fillers, so that a transmission is one run around it.
    """

    number: Any  # its place among the results
    row: Any
    base_graph: Any
    lifting_size: Any
    shift_set: Any
    message_length: Any  # with its CRC, and without fillers
    crc: Any
    crc_exponent: Any  # of x, by which its sum of terms counts in the transport block's CRC
    first_bit: Any  # in the table's bits
    num_bits: Any  # of the transport block, so without any CRC
    ring_length: Any
    ring_start: Any
    modulation_order: Any
    first_coded_bit: Any
    num_coded_bits: Any
    first_flip: Any  # in the scrambling sequences
    first_soft: Any  # in the soft buffers; negative for none
    combines: Any  # 1 if its soft buffer holds earlier transmissions


class CrcTables(NamedTuple):
    """Remainders of powers of x, as int32."""

    terms: Any  # [CRC, p]: x⁻ᵖ, which bit p of a word adds
    fine: Any  # [CRC, n + j]: xⁿ⁺ʲ, for n below `FINE_POWERS` and j below a CRC's length
    coarse: Any  # [CRC, n, j]: the same for n times `FINE_POWERS`


class Findings(NamedTuple):
    """What a decoder fills in. All start as zeros."""

    bits: Any  # uint32, the first on top
    outcomes: Any  # [word]: twice its iterations, plus 1 if it passed
    syndromes: Any  # [row]: the transport block's remainder; negative if a word failed

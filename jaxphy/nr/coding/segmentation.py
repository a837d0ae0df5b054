"""How a transport block is cut into code blocks (TS 38.212 §5.2.2 and §6.2).

`xp` is NumPy or `jax.numpy`, and the values are integers or int32 arrays.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxphy.nr.coding.graphs import LIFTING_SETS
from jaxphy.nr.coding.sizes import MAX_SMALL_SIZE
from pallas_kernels.shared.ldpc.code import (
    CODE_BLOCK_CRC_LENGTH,
    MAX_LIFTING_SIZE,
    num_message_columns,
)
from pallas_kernels.shared.sizes import ceil_div

MAX_BITS = 2**22  # The largest slot holds 1.5 million.
MIN_LBRM_SIZE = 24
_NEXT_LIFTING_SIZE = np.array(
    [min(size for size in LIFTING_SETS if size >= n) for n in range(MAX_LIFTING_SIZE + 1)], np.int32
)


class Segments(NamedTuple):
    size_with_crc: Any
    num_code_blocks: Any
    message_length: Any  # of one code block, with its CRC and without fillers
    lifting_size: Any


def choose_base_graph(xp: Any, size: Any, code_rate: Any) -> Any:
    is_short = (size <= 292) | ((size <= MAX_SMALL_SIZE) & (code_rate <= 0.67))
    return 1 + xp.asarray(is_short | (code_rate <= 0.25), "int32")


def rate_for_graph(xp: Any, base_graph: Any) -> Any:
    """A code rate that picks this graph, for every size that can have it."""
    return xp.where(base_graph == 1, np.float32(0.75), np.float32(0.25))


def segment(xp: Any, size: Any, base_graph: Any) -> Segments:
    total = size + 16 + 8 * xp.asarray(size > MAX_SMALL_SIZE, "int32")
    columns = num_message_columns(base_graph)
    most = columns * MAX_LIFTING_SIZE
    own_crc = CODE_BLOCK_CRC_LENGTH * xp.asarray(total > most, "int32")
    count = ceil_div(total, most - own_crc)
    length = total // count + own_crc
    for limit, fewer in ((640, 1), (560, 1), (192, 2)):
        columns -= fewer * xp.asarray((base_graph == 2) & (total <= limit), "int32")
    return Segments(total, count, length, xp.asarray(_NEXT_LIFTING_SIZE)[ceil_div(length, columns)])

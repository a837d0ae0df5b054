"""The LDPC codes of TS 38.212 §5.3.2: two base graphs, each with 51 lifting sizes."""

import functools

from jaxphy.nr.coding.tables import table
from pallas_kernels.ldpc.code import Code, Edge

NUM_MESSAGE_COLUMNS = {1: 22, 2: 10}
NUM_ROWS = {1: 46, 2: 42}
NUM_PUNCTURED_COLUMNS = 2
# Each lifting size, with the set that gives its shifts (Table 5.3.2-1).
LIFTING_SETS = {
    first << doublings: index
    for index, first in enumerate((2, 3, 5, 7, 9, 11, 13, 15))
    for doublings in range(8)
    if first << doublings <= 384
}


@functools.cache
def lifted(base_graph: int, lifting_size: int, num_rows: int | None = None) -> Code:
    """The code of a graph's first `num_rows`, or of all."""
    rows: list[list[Edge]] = [[] for _ in range(NUM_ROWS[base_graph])]
    for entry in table(f"ldpc_base_graph_{base_graph}"):
        shift = int(entry[f"shift_set_{LIFTING_SETS[lifting_size]}"]) % lifting_size
        rows[int(entry["row"])].append(Edge(int(entry["column"]), shift))
    return Code(lifting_size, NUM_MESSAGE_COLUMNS[base_graph], tuple(map(tuple, rows[:num_rows])))

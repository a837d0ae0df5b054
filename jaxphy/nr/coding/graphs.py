"""The LDPC codes of TS 38.212 §5.3.2: two base graphs, each with 51 lifting sizes."""

import functools

from jaxphy._files.tables import table
from pallas_kernels.shared.ldpc.code import (
    MAX_LIFTING_SIZE,
    NUM_CORE_ROWS,
    NUM_SHIFT_SETS,
    Edge,
    Graph,
    num_columns,
    num_message_columns,
)

# Each lifting size, with the set that gives its shifts (Table 5.3.2-1).
LIFTING_SETS = {
    first << doublings: index
    for index, first in enumerate((2, 3, 5, 7, 9, 11, 13, 15))
    for doublings in range(8)
    if first << doublings <= MAX_LIFTING_SIZE
}


@functools.cache
def base_graphs() -> tuple[Graph, ...]:
    return _read_graph(1), _read_graph(2)


def _read_graph(number: int) -> Graph:
    first_parity = num_message_columns(number)
    rows: list[list[Edge]] = [[] for _ in range(num_columns(number) - first_parity)]
    for entry in table(__package__, f"ldpc_base_graph_{number}"):
        if (column := int(entry["column"])) < first_parity + NUM_CORE_ROWS:
            shifts = (int(entry[f"shift_set_{index}"]) for index in range(NUM_SHIFT_SETS))
            rows[int(entry["row"])].append(Edge(column, tuple(shifts)))
    return tuple(map(tuple, rows))

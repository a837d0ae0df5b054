"""What each lane of a block can do on its own, which Pallas does not offer.

A per-lane value is an array `[..., 128]`. The last axis runs over the block's lanes, 32 to a warp,
and each leading element is one register. Values broadcast along leading axes only. Indices count
elements from the start of a ref, whatever its shape.

Every operation is PTX on the GPU and has a plain-JAX twin for the interpreter. The twins fail on
an index out of bounds; the GPU does not check.
"""

from pallas_kernels.lanes.arithmetic import (
    count_ones,
    divide,
    multiply_high,
    on_halves,
    phasor,
    pick_bytes,
    pick_half,
    reciprocal,
)
from pallas_kernels.lanes.control import (
    either,
    if_any,
    lane_read_anew,
    loop,
    take_turns,
    warp_loop,
    while_any,
)
from pallas_kernels.lanes.matrix import WarpMatrix
from pallas_kernels.lanes.memory import (
    atomic,
    barrier,
    compare_and_swap,
    fetch_add,
    fetch_or,
    gather,
    gather_changing,
    gather_either,
    gather_halves,
    gather_vector,
    load_complex,
    scalar,
    scatter,
    scatter_vector,
    store_complex,
)
from pallas_kernels.lanes.mosaic import spread
from pallas_kernels.lanes.values import (
    choose,
    constants,
    fold,
    iota,
    lane_in_warp,
    lane_index,
    rearrange,
    stack,
    unstack,
    warp_index,
)
from pallas_kernels.lanes.warp import shuffle, warp_all, warp_count, warp_reduce, warp_sum_before

__all__ = [
    "WarpMatrix",
    "atomic",
    "barrier",
    "choose",
    "compare_and_swap",
    "constants",
    "count_ones",
    "divide",
    "either",
    "fetch_add",
    "fetch_or",
    "fold",
    "gather",
    "gather_changing",
    "gather_either",
    "gather_halves",
    "gather_vector",
    "if_any",
    "iota",
    "lane_in_warp",
    "lane_index",
    "lane_read_anew",
    "load_complex",
    "loop",
    "multiply_high",
    "on_halves",
    "phasor",
    "pick_bytes",
    "pick_half",
    "rearrange",
    "reciprocal",
    "scalar",
    "scatter",
    "scatter_vector",
    "shuffle",
    "spread",
    "stack",
    "store_complex",
    "take_turns",
    "unstack",
    "warp_all",
    "warp_count",
    "warp_index",
    "warp_loop",
    "warp_reduce",
    "warp_sum_before",
    "while_any",
]
